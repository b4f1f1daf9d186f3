"""CPU time of the compiled scorer on boosters of 300 trees, beside each library's fastest call.

    python -m benchmarks.kernel

The libraries get a ready matrix and one thread; the scorer's time includes making its matrix from rows.
Each figure is the best of several rounds over different rows.
"""

import time

import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification
from xgboost import XGBClassifier

from tests.support.estimators import served

GROUPS, ROWS, ROUNDS = (1, 8, 32, 256), 2048, 7


def microseconds_a_row(score, rows, size):
    groups, times = [rows[at : at + size] for at in range(0, len(rows), size)], []
    for _ in range(ROUNDS):
        started = time.thread_time()
        for group in groups:
            score(group)
        times.append(time.thread_time() - started)
    return min(times) / len(rows) * 1e6


def boosters():
    matrix, labels = make_classification(20_000, 20, n_informative=12, flip_y=0.1, random_state=0)
    frame = pd.DataFrame(matrix).add_prefix("x")
    xgboost = XGBClassifier(n_estimators=300, n_jobs=1).fit(frame, labels)
    booster = xgboost.get_booster()
    yield xgboost, frame, lambda rows: booster.inplace_predict(rows, validate_features=False)
    lightgbm = LGBMClassifier(n_estimators=300, n_jobs=1, verbose=-1).fit(frame, labels)
    yield lightgbm, frame, lambda rows: lightgbm.booster_.predict(rows, num_threads=1)


def main():
    print(f"{'µs a row, in groups of':28}", *(f"{size:7}" for size in GROUPS))
    for model, frame, own in boosters():
        _, scorer = served(model, frame)
        assert scorer.path == "compiled", scorer.reason
        matrix = frame.to_numpy()[:ROWS].copy()
        for name, score, rows in (("compiled", scorer.score, matrix.tolist()), ("library", own, matrix)):
            figures = (f"{microseconds_a_row(score, rows, size):7.1f}" for size in GROUPS)
            print(f"{type(model).__name__ + ', ' + name:28}", *figures)


if __name__ == "__main__":
    main()
