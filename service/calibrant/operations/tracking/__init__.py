"""The steps that a server takes for a tracked model, and backtests of files and stored models."""
