"""The labelled rows of a table, and what its other columns say of their weights and groups."""
