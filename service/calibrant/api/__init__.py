"""HTTP routes, errors, access control and metrics."""
