"""For each run pickled to stdin and each setting, the rows of the top slice of the log loss, or None.

sliceline takes categories, so each number is cut at its quintiles. It runs with its defaults, and with two
conditions at most and more weight on error than on size, without which a tenth of the rows is too few.
"""

import pickle
import sys

import numpy as np
import pandas as pd
from sliceline.slicefinder import Slicefinder

SETTINGS = [{}, {"alpha": 0.95, "max_l": 2}]


def top_slice(values, losses, settings):
    frame = pd.DataFrame(values)
    for name in frame.select_dtypes("number"):
        frame[name] = pd.qcut(frame[name], 5, labels=False, duplicates="drop")
    codes = np.column_stack([pd.factorize(frame[name])[0] for name in frame])
    finder = Slicefinder(verbose=False, **settings).fit(codes, np.array(losses))
    return finder.transform(codes)[:, 0].astype(bool).tolist() if len(finder.top_slices_) else None


if __name__ == "__main__":
    pickle.dump(
        [[top_slice(*run, each) for each in SETTINGS] for run in pickle.load(sys.stdin.buffer)],
        sys.stdout.buffer,
    )
