"""`backtest`, of a file of scores or of a stored model's cases."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PlainSerializer, PlainValidator

from calibrant.analysis.fit.evaluation import stored_sweep
from calibrant.analysis.tracking.backtest import Decisions, backtest, check_size
from calibrant.analysis.tracking.replay import NEVER, PastCases, Start
from calibrant.datafiles.reading import ReadOptions, stream_table
from calibrant.datafiles.writing import Kind, check_destination, write_table
from calibrant.domain.selection import Selection
from calibrant.domain.tally import State, Sum
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import Conflict, InvalidInput
from calibrant.library.audit import Request
from calibrant.library.chunks import ChunkedRows
from calibrant.library.past_rows import backtest_rows, decisions_by
from calibrant.operations.monitoring.inputs import inputs_at
from calibrant.operations.monitoring.snapshot import open_snapshot
from calibrant.operations.remote import Store, call
from calibrant.schemas.tracking import BacktestSummary
from calibrant.schemas.windows import WindowQuery
from calibrant.storage import past_cases, registry, windows
from calibrant.storage.database import Database

_KINDS: dict[str, Kind] = {
    "id": "text",
    "predicted_at": "time",
    "score": "number",
    "label": "integer",
    "probability": "number",
    "decision": "boolean",
}
_ROWS_AT_ONCE = 50_000

_Column = Annotated[
    NDArray[Any],
    PlainValidator(lambda values: np.array(values, object)),
    PlainSerializer(lambda values: values.tolist(), return_type=list[str | bool | int | float]),
]


def backtest_file(
    path: Path,
    request: Request,
    label_delay: int,
    rule: ThresholdRule,
    reading: ReadOptions | None = None,
    out: Path | None = None,
) -> BacktestSummary:
    decisions = decisions_by(rule)
    if out:
        check_destination(out)
        if out.exists() and path.exists() and out.samefile(path):
            raise InvalidInput("`out` names the file that is being read; choose another name.")
    read = partial(
        stream_table, path, reading, [*filter(None, (*request.scores.values(), request.target, request.time))]
    )
    if not len(first := next(read())):
        raise InvalidInput(f"{path.name} has a header but no rows.")
    with ExitStack() as files:
        served = backtest_rows(ChunkedRows(read, first.header, request, files), label_delay, decisions)
    if out:
        times = np.where(np.isnan(served.scores), np.nan, served.times.astype(object))
        columns = (times, served.scores, served.labels, served.probability, served.flagged)
        _write(out, dict(zip(list(_KINDS)[1:], columns, strict=True)))
    return served.summary


def backtest_model(
    store: Store, name: str, label_delay: int | None = None, out: Path | None = None
) -> BacktestSummary:
    if out:
        check_destination(out)
    summary, columns = call(store, replay_model, name, label_delay, out is not None)
    if out:
        _write(out, columns)
    return summary


def replay_model(
    database: Database, name: str, label_delay: Annotated[int, Field(ge=0, lt=2**62)] | None, with_rows: bool
) -> tuple[BacktestSummary, dict[str, _Column]]:
    """Starts from the first version with the active one's scores: a later fit has seen some of the labels."""
    with open_snapshot(database, WindowQuery(model=name)) as (connection, snapshot):
        model, active, summaries = snapshot.model, snapshot.version, snapshot.lineage.summaries
        if model.class_names:
            raise InvalidInput(
                "A backtest takes two classes. Export the model, and backtest one class's probability "
                "against the rest, with `score_column` and `positive`."
            )
        first = registry.get_version(connection, model.id, active.scores_of)
        same_scores = tuple(number for number, each in summaries.items() if each.scores_of == first.number)
        selection = Selection(model.id, same_scores, flagged_are_treated=model.policy.flagged_are_treated)
        breaks = inputs_at(connection, snapshot).breaks
        check_size(round(windows.read_tally(connection, selection).sums[..., Sum.COUNT].sum()))
    if not (stored := _read_cases(database, selection, with_ids=with_rows)):
        cause = "has no case that `keep_cases` has kept" if model.removed_until else "has scored no case"
        raise Conflict(
            f"The active version of {model.name} {cause}, so there is nothing to replay.",
            code="no_predictions",
        )
    times, state = stored["predicted_at"], stored["state"]
    known_at = stored["observed_at"] if label_delay is None else times + label_delay
    known_at = np.select([state == State.UNLABELLED, state == State.TREATED], [NEVER, times], known_at)
    cases = PastCases(times, first.calibrator(stored["score"]), state, known_at, stored["decision"] == 1)

    fit, maturity = snapshot.fits[first.number], snapshot.maturity
    start = Start(model.policy, fit.reference, fit.ranking, maturity.cutoff, breaks)
    evaluation, rule = first.run_metrics(), active.rule
    choice = first.choice if replace(rule, sweep=first.rule.sweep) == first.rule else None
    decisions = Decisions(
        rule, choice, stored_sweep(evaluation.sweep) if evaluation else None, stored["amount"]
    )
    result = backtest(cases, start, decisions, label_delay)
    rows = {}
    if with_rows:
        labels = np.select([state == State.POSITIVE, state == State.NEGATIVE], [1, 0], np.nan)
        flagged = np.asarray(result.tracking.flagged)
        columns = (times, stored["score"], labels, result.tracking.probability, flagged)
        rows = dict(zip(_KINDS, (stored["id"], *columns), strict=True))
    return result.summary.model_copy(update={"model": model.name, "version": first.number}), rows


def _read_cases(database: Database, selection: Selection, *, with_ids: bool) -> dict[str, NDArray[Any]]:
    """Returns an array for each column, or nothing if there is no case. Each page is a short transaction."""
    pages: list[dict[str, NDArray[Any]]] = []
    last = None
    while True:
        with database.read() as connection:
            page = past_cases.read_page(connection, selection, last)
        if not page:
            return {name: np.concatenate([each[name] for each in pages]) for name in (pages or [{}])[0]}
        last, columns = page[-1], dict(zip(past_cases.PastCase._fields, zip(*page, strict=True), strict=True))
        arrays = {name: np.array(columns[name]) for name in ("predicted_at", "score", "decision", "state")}
        arrays["amount"] = np.array(columns["amount"], np.float64)
        arrays["observed_at"] = np.array([each.observed_at or each.predicted_at for each in page])
        pages.append(arrays | ({"id": np.array(columns["id"], object)} if with_ids else {}))


def _write(out: Path, columns: Mapping[str, NDArray[Any]]) -> None:
    with write_table(out, {name: _KINDS[name] for name in columns}) as write:
        for start in range(0, len(columns["score"]), _ROWS_AT_ONCE):
            part = (_cells(name, values[start : start + _ROWS_AT_ONCE]) for name, values in columns.items())
            write(list(zip(*part, strict=True)))


def _cells(name: str, values: NDArray[Any]) -> Sequence[object]:
    """NaN becomes a gap."""
    cast = {"text": str, "time": int, "integer": int, "number": float, "boolean": bool}[_KINDS[name]]
    return [None if isinstance(each, float) and math.isnan(each) else cast(each) for each in values.tolist()]
