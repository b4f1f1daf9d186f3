"""From a model's daily sums to its verdict and reports."""
