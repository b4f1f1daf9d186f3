"""What a server keeps alive between requests."""
