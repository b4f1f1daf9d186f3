"""Why the probabilities went wrong, and which repair fits."""
