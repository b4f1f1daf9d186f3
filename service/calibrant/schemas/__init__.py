"""The wire contract. Loads no numerical library, because the client imports it."""
