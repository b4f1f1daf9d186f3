"""Tuning the garbage collector, for processes that are Calibrant's own."""

import gc


def collect_garbage_rarely() -> None:
    """A large request or file makes objects by the hundred thousand. The default scans them every 700."""
    gc.set_threshold(50_000)
