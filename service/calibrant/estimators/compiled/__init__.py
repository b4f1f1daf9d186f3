"""Flattens a fitted estimator to arrays, and scores rows from them in one numba call.

`transformers` and `models` translate scikit-learn's objects into the terms of `plan`; `program` and `nodes`
pack a plan into arrays; `kernel` runs them; `scorer` feeds it, and compares it with scikit-learn.
"""
