"""Keeping probabilities true by small daily steps, and replaying what that would have done."""
