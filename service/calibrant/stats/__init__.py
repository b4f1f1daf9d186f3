"""Statistics: arrays in, frozen dataclasses out. No I/O and no clock."""
