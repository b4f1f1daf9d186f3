"""One use case a file. An operation owns its transactions."""
