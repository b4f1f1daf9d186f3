"""Reading by column gives what reading each row does."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibrant.domain.features import Feature, FeatureSchema
from calibrant.domain.identity import digest_of, digests_of
from calibrant.errors import InvalidInput

SCHEMA = FeatureSchema(
    (
        Feature("number", "number"),
        Feature("needed", "number", accepts_gaps=False),
        Feature("plan", "category", ("1", "none", "pro"), gap_words=("na",), gap_category="none"),
        Feature("closed", "category", ("1", "pro"), accepts_gaps=False, accepts_unseen=False),
        Feature("text", "category"),
    )
)
ODD = [None, 0, -0.0, 1.0, True, "", "2.5", " PRO", "na", "new", 3.4e38, 4e38, 10**400, math.nan, [1]]
RECORDS = st.builds(
    dict.__or__,
    st.fixed_dictionaries(dict.fromkeys(SCHEMA.names, st.sampled_from([1, "1", 1.0]))),
    st.dictionaries(st.sampled_from(SCHEMA.names), st.sampled_from(ODD), max_size=2),
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(RECORDS, min_size=1, max_size=4))
def test_binding_by_column_agrees_with_binding_each_record(records):
    expected = []
    for record in records:
        try:
            expected.append(SCHEMA.bind(record))
        except InvalidInput as refusal:
            problems = refusal.errors
            with pytest.raises(InvalidInput) as caught:
                SCHEMA.bind_all(records)
            assert (caught.value.extra["item"], caught.value.errors) == (len(expected), problems)
            return
    rows, unseen = SCHEMA.bind_all(records)
    assert repr(rows) == repr([each.row for each in expected])  # which tells 1 from 1.0, and -0.0 from 0.0
    assert unseen == {row: each.unseen for row, each in enumerate(expected) if each.unseen}


@settings(derandomize=True, deadline=None)
@given(st.lists(st.none() | st.text() | st.floats(allow_nan=False, allow_infinity=False)))
def test_the_quick_digests_are_the_stored_ones(row):
    values = [row, *row, *(1.5 * 10.0**power for power in range(-40, 39)), "".join(map(chr, range(200)))]
    assert digests_of(values) == list(map(digest_of, values))
