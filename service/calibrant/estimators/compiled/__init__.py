"""Flattens a fitted estimator to arrays, and scores rows from them in one numba call.

`transformers`, `models` and `boosters` translate the libraries' objects into the terms of `plan`, and
`compiler` checks the result against the library. The other modules need no library: `array_file` stores a
plan as `records`, which `soundness` checks; `program` and `nodes` pack it; `kernel` runs it for `scorer`.
"""
