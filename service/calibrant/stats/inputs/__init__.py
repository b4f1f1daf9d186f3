"""Finding the inputs that have broken, without labels."""
