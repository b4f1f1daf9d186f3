"""From labelled scores to a calibrator, a threshold and their evaluation."""
