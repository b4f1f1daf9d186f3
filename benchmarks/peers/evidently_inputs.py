"""For each day pickled to stdin, the columns that Evidently's DataDriftPreset says have drifted."""

import os
import pickle
import sys
import warnings

os.environ["DO_NOT_TRACK"] = "1"

import pandas as pd
from evidently import DataDefinition, Dataset, Report
from evidently.presets import DataDriftPreset


def drifted(reference, day, numbers):
    # It refuses a column that is all gaps, and its error names the column.
    named = {name for name in day if day[name].isna().all()}
    if columns := [name for name in day if name not in named]:
        definition = DataDefinition(
            numerical_columns=[name for name in columns if name in numbers],
            categorical_columns=[name for name in columns if name not in numbers],
        )
        sets = (Dataset.from_pandas(each[columns], data_definition=definition) for each in (day, reference))
        tests = Report([DataDriftPreset()], include_tests=True).run(*sets).dict()["tests"]
        failed = [test["metric_config"]["params"] for test in tests if test["status"] == "FAIL"]
        named |= {each["column"] for each in failed if "column" in each}
    return named


def main():
    warnings.simplefilter("ignore")
    reference, _, days, numbers = pickle.load(sys.stdin.buffer)
    reference = pd.DataFrame(reference)
    pickle.dump([drifted(reference, pd.DataFrame(day), numbers) for day in days], sys.stdout.buffer)


if __name__ == "__main__":
    main()
