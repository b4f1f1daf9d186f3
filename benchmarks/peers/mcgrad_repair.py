"""For each run pickled to stdin, MCGrad's probabilities after a default fit on the segment."""

import pickle
import sys
import warnings
from contextlib import redirect_stdout

import pandas as pd
from mcgrad.methods import MCGrad

COLUMNS = {"prediction_column_name": "probability", "categorical_feature_column_names": ["segment"]}


def repaired(fit_rows, new_rows):
    calibrator = MCGrad()
    calibrator.fit(pd.DataFrame(fit_rows), label_column_name="label", **COLUMNS)
    return calibrator.predict(pd.DataFrame(new_rows), **COLUMNS).tolist()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with redirect_stdout(sys.stderr):
        answers = [repaired(*run) for run in pickle.load(sys.stdin.buffer)]
    pickle.dump(answers, sys.stdout.buffer)
