"""Recording labels, from a request or a file."""
