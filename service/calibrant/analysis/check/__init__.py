"""The audit of scores and labels that belong to no stored model."""
