"""Outcomes from a file or a `text/csv` body."""

from calibrant.datafiles.reading import table_from_csv
from calibrant.domain.times import to_datetime
from calibrant.schemas.base import MAX_ITEMS
from calibrant.schemas.outcomes import Outcome


def outcomes_from_csv(body: bytes) -> list[Outcome]:
    """Columns `id` and `label`, and optionally `observed_at` and `treated`. Others are ignored."""
    table = table_from_csv(body, ["id", "label", "observed_at", "treated"], MAX_ITEMS)
    absent = [None] * len(table)
    ids = table.ids(["id"])
    treated = table.flags("treated") if table.find_optional("treated") else absent
    only_treated = table.find_optional("treated") and not table.find_optional("label")
    labels = absent if only_treated else table.text("label")
    times = table.optional_times("observed_at", past=True) if table.find_optional("observed_at") else absent
    return [
        Outcome(id=id_, label=label, observed_at=None if time is None else to_datetime(time), treated=flag)
        for id_, label, time, flag in zip(ids, labels, times, treated, strict=True)
    ]
