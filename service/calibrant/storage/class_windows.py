"""What is read of all a model's classes at once: their sums over a window, and the labels that name none."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sqlalchemy import literal_column, select

from calibrant.domain.monitoring import UnknownLabels
from calibrant.domain.outcome import standing_of
from calibrant.domain.selection import Selection, class_stream
from calibrant.domain.tally import Tally, slots_as_read
from calibrant.domain.times import DAY, ceil_to, floor_to
from calibrant.storage import cases, tables, vectors
from calibrant.storage.changes import UNKNOWN_CLASS
from calibrant.storage.database import Connection
from calibrant.storage.ledger import history_from
from calibrant.storage.windows import read_tally
from calibrant.values.labels import label_key

_MOST_UNKNOWN = 1000  # cases that are read for their label's text


def read_class_tallies(
    connection: Connection, selection: Selection, classes: int, first: cases.Position | None
) -> list[Tally]:
    """As `read_tally` for each class, but the rows of the window's partial days are read only once."""
    since, until = selection.since, selection.until
    start = None if since is None else ceil_to(since + (first is not None and since == first[0]), DAY)
    end = None if until is None else floor_to(until, DAY)
    edges = [(since, start), (end, until)]
    if start is not None and end is not None and start > end:
        edges, end = [(since, until)], start
    days = selection.during(start, end)
    tallies = [read_tally(connection, replace(days, segment=class_stream(each))) for each in range(classes)]
    for edge in edges:
        if edge[0] != edge[1]:
            for index, tally in _from_rows(connection, selection.during(*edge), classes, first):
                tallies[index] += tally
    return tallies


def _from_rows(
    connection: Connection, selection: Selection, classes: int, first: cases.Position | None
) -> Iterator[tuple[int, Tally]]:
    query = select(cases.as_scored(selection, "probabilities"), tables.cases.c.label_class)
    query = query.where(*cases.matching(selection), *([cases.starting_at(first)] if first else []))
    query = cases.in_order(query, newest_first=False).execution_options(yield_per=cases.CHUNK_ROWS)
    with connection.execute(query) as result:
        for chunk in cases.scan_cases(connection, selection, first):
            packed, named = zip(*result.fetchmany(len(chunk)), strict=True)
            labels = np.array([UNKNOWN_CLASS if each is None else each for each in named])
            for index, column in enumerate(vectors.unpack(packed, classes).T):
                has = ~np.isnan(column)  # an older version may lack the class
                stream = chunk.take(has).against_the_rest(column[has, None], labels[has], np.array([index]))
                slots, values = (each.ravel() for each in stream.all_summands())
                yield index, Tally.from_slots(slots_as_read(selection.flagged_are_treated)[slots], values)


def read_unknown_labels(connection: Connection, selection: Selection, later: range) -> UnknownLabels | None:
    """`later` has the classes that the model has gained since the selected versions were made."""
    columns = tables.cases.c
    # The 0 is no parameter, or a planner could not tell that the partial index holds these rows.
    query = select(columns.predicted_at, columns.reports).where(
        *cases.matching(selection), columns.label == literal_column("0")
    )
    query = query.order_by(columns.predicted_at.desc()).limit(_MOST_UNKNOWN)
    found = [
        connection.execute(query.where(columns.label_class == each)).all() for each in (UNKNOWN_CLASS, *later)
    ]
    if not (rows := [row for each in found for row in each]):
        return None
    spellings: dict[str, str] = {}
    names = (str(standing_of(history_from(reports)).label) for _, reports in rows)
    counts = Counter(spellings.setdefault(label_key(name), name) for name in names)
    return UnknownLabels(min(time for time, _ in rows), counts, _MOST_UNKNOWN in map(len, found))
