"""For each day pickled to stdin, the columns on which NannyML alerts.

It runs univariate drift, and the checks of missing, unseen and out-of-range values. A chunk is a day, and
every other setting is the default.
"""

import os
import pickle
import sys
import warnings

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"

import nannyml
import pandas as pd

FIRST_DAY = pd.Timestamp("2025-01-01")
CHUNKS = {"timestamp_column_name": "chunk_day", "chunk_period": "D"}


def alerts(reference, days, name, is_number):
    """The places in `days` of those that alert on this column."""
    parts = [pd.DataFrame({name: day[name], "place": at}) for at, day in enumerate(days) if name in day]
    analysis = pd.concat(parts, ignore_index=True)
    analysis["chunk_day"] = FIRST_DAY + pd.to_timedelta(analysis["place"], "D")
    own = nannyml.NumericalRangeCalculator if is_number else nannyml.UnseenValuesCalculator
    found = set()
    for calculator in (nannyml.UnivariateDriftCalculator, nannyml.MissingValuesCalculator, own):
        fitted = calculator(column_names=[name], **CHUNKS).fit(reference[[name, "chunk_day"]].copy())
        chunks = fitted.calculate(analysis.copy()).filter(period="analysis").to_df()
        starts = chunks[next(column for column in chunks if column[-1] == "start_date")]
        alerted = chunks[[column for column in chunks if column[-1] == "alert"]].eq(True).any(axis=1)
        found |= set((starts[alerted] - FIRST_DAY).dt.days)
    return found


def main():
    warnings.simplefilter("ignore")
    reference, reference_days, days, numbers = pickle.load(sys.stdin.buffer)
    frame = pd.DataFrame(reference).assign(chunk_day=pd.to_datetime(reference_days, unit="D"))
    found = {name: alerts(frame, days, name, name in numbers) for name in reference}
    named = [{name for name in found if at in found[name]} for at in range(len(days))]
    pickle.dump(named, sys.stdout.buffer)


if __name__ == "__main__":
    main()
