"""The parts of a validation report."""
