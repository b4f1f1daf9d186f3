"""Scoring cases, and looking up, exporting and erasing the stored ones."""
