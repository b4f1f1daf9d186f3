"""Calibrated probabilities, their outcomes, and a verdict on whether they still hold."""
