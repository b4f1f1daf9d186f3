"""Stored predictions, newest first, with what it takes to score them again."""

import numpy as np
from sqlalchemy import func, null, select, tuple_

from calibrant.domain.rows import StoredRows
from calibrant.domain.selection import Selection
from calibrant.storage.cases import Position, in_order, matching
from calibrant.storage.database import Connection
from calibrant.storage.labelled import Labelled
from calibrant.storage.tables import cases
from calibrant.storage.vectors import unpack

_PAGE_ROWS = 10_000
_PAGE_ROWS_WITH_FEATURES = 2_000


def read_page(
    connection: Connection, rows: Labelled | Selection, after: Position | None, *, features: bool = False
) -> StoredRows | None:
    """Returns the next rows that are older than `after`, or None if there are no more."""
    conditions = rows.conditions() if isinstance(rows, Labelled) else matching(rows)
    if after is not None:
        conditions.append(tuple_(cases.c.predicted_at, cases.c.seq) < tuple_(*after))
    columns = {
        "labels": func.coalesce(cases.c.label, 0),
        "scores": cases.c.score,
        "times": cases.c.predicted_at,
        "seqs": cases.c.seq,
        "versions": cases.c.version,
        "probabilities": cases.c.probability,
        "decisions": cases.c.decision,
        "amounts": cases.c.amount,
        "holdout_weights": func.coalesce(cases.c.holdout_weight, 1.0),
        "shadow_versions": func.coalesce(cases.c.shadow_version, 0),
        "shadow_scores": cases.c.shadow_score,
        "segments": cases.c.segments,
        "features": cases.c.features if features else null(),
    }
    # With many classes. A shadow's scores serve only a candidate, which is what features are read for too.
    vectors = {"scores": cases.c.scores, "shadow_scores": cases.c.shadow_scores if features else null()}
    label_class = func.coalesce(cases.c.label_class, -1)
    query = in_order(
        select(*columns.values(), label_class, *vectors.values()).where(*conditions), newest_first=True
    )
    found = connection.execute(query.limit(_PAGE_ROWS_WITH_FEATURES if features else _PAGE_ROWS)).all()
    if not found:
        return None
    empty, (*values, classes, scores, shadow_scores) = vars(StoredRows()), zip(*found, strict=True)
    arrays = {name: np.array(each, empty[name].dtype) for name, each in zip(columns, values, strict=True)}
    if any(scores):
        arrays |= {"classes": np.array(classes, np.int64), "scores": unpack(scores)}
    if any(shadow_scores):
        arrays["shadow_scores"] = unpack(shadow_scores)
    shared = {text: text for text in arrays["segments"]}  # most rows repeat a few texts
    arrays["segments"] = np.array([shared[text] for text in arrays["segments"]], object)
    return StoredRows(**arrays, candidate_scores=arrays["scores"])
