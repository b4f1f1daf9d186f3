"""UCI Bank Marketing (Moro, Rita and Cortez): sales calls in date order, whose success rate rises tenfold."""

import pandas as pd

from tests.support.shared_data import data_file

TARGET = "y"
TIME = "called_at"


def load_bank():
    """The fit rows and the rows to replay. Both have the features, TARGET (yes or no) and TIME (UTC)."""
    calls = pd.read_csv(data_file("bank-full.csv.gz"), sep=";")
    month = pd.to_datetime(calls["month"], format="%b").dt.month
    year = 2008 + (month.diff() < 0).cumsum()  # the file has no year
    calls[TIME] = pd.to_datetime({"year": year, "month": month, "day": calls["day"]}, utc=True)
    calls = calls.drop(columns=["duration", "month", "day"])  # a call's duration gives its outcome away
    for_fit = (year == 2008) & (calls.index % 3 != 2)
    return calls[for_fit], calls[~for_fit]
