"""The two models of `calibrant demo`, made through the operations that users call."""
