"""Training recipes, stored estimators and the scorers that run them."""
