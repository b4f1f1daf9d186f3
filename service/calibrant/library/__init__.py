"""`calibrant.check` and `calibrant.calibrate`: the analysis on arrays and data frames, with no database."""
