"""Giving freed memory back to the system."""

import ctypes
import sys


def return_freed_memory() -> None:
    """glibc keeps what a large job has freed, in a separate heap for each thread."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
