"""Made-up rows that exercise an estimator. A version stores them, so they hold no row of the user's."""

import numpy as np
import pandas as pd

from calibrant.domain.features import UNSEEN, Feature, FeatureSchema, Row, Value, odd_values
from calibrant.estimators.schema import columns_of

_PLAIN_ROWS = 32
_ODD_ROWS = 32
_SAMPLE_ROWS = 5000  # enough to place the quantiles


def plain_rows(schema: FeatureSchema, sample: pd.DataFrame) -> list[Row]:
    """Rows of known categories and of numbers in the sample's range, each column drawn on its own."""
    rng = np.random.default_rng(0)
    sample = sample.iloc[:: max(1, len(sample) // _SAMPLE_ROWS)]
    numbers = FeatureSchema(tuple(Feature(f.name, "number") for f in schema.features if f.kind == "number"))
    observed = dict(zip(numbers.names, columns_of(sample, numbers), strict=True))
    columns = [
        _draw_numbers(observed[f.name].astype(np.float64), rng) if f.kind == "number" else _draw_texts(f, rng)
        for f in schema.features
    ]
    return list(map(list, zip(*columns, strict=True)))


def _draw_numbers(values: np.ndarray, rng: np.random.Generator) -> list[Value]:
    values = values[~np.isnan(values)]
    if not len(values):
        return [1.0] * _PLAIN_ROWS
    drawn = np.quantile(values, rng.uniform(0.02, 0.98, _PLAIN_ROWS))
    # Three digits are too few to be anyone's exact amount, and keep small counts and codes whole.
    whole = np.all(values == np.floor(values))
    return [float(f"{number:.3g}") for number in (np.round(drawn) if whole else drawn)]


def _draw_texts(feature: Feature, rng: np.random.Generator) -> list[Value]:
    choices = feature.categories or (UNSEEN,)
    return [choices[i % len(choices)] for i in rng.permutation(max(len(choices), _PLAIN_ROWS))[:_PLAIN_ROWS]]


def with_value(row: Row, position: int, value: Value) -> Row:
    return [*row[:position], value, *row[position + 1 :]]


def probe_rows(schema: FeatureSchema, sample: pd.DataFrame) -> list[Row]:
    """Plain rows first, then rows with gaps and unseen categories wherever the schema takes them."""
    rng = np.random.default_rng(1)
    plain = plain_rows(schema, sample)
    odd = [list(row) for row in plain[:_ODD_ROWS]]
    for position, feature in enumerate(schema.features):
        if values := odd_values(feature):
            for turn, row in enumerate(rng.choice(len(odd), size=6, replace=False)):
                odd[row][position] = values[turn % len(values)]
    return plain + odd
