"""Use cases. Each reads from storage, calls `analysis`, and writes, in its own transactions."""
