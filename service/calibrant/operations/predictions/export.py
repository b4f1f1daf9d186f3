"""A model's predictions, with their outcomes and features, as a file."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from pydantic_core import from_json, to_json

from calibrant.datafiles.column import LARGEST_EXACT_INTEGER
from calibrant.datafiles.source import batch_rows
from calibrant.datafiles.spool import Spool
from calibrant.datafiles.writing import Kind, check_destination, write_table
from calibrant.domain.decision import Action
from calibrant.domain.model import Model
from calibrant.domain.outcome import standing_of
from calibrant.domain.selection import Selection
from calibrant.domain.times import to_micros
from calibrant.errors import InvalidInput
from calibrant.operations.predictions.answers import Answer, stored_answers
from calibrant.operations.progress import Progress
from calibrant.operations.registry.serving import load_model
from calibrant.operations.remote import Store, call
from calibrant.schemas.base import Reply, Time
from calibrant.storage import cases, registry, vectors
from calibrant.storage.database import Database
from calibrant.storage.ledger import history_from
from calibrant.values.names import name_key

_CASE_COLUMNS: dict[str, Kind] = {
    "id": "text",
    "label": "text",
    "observed_at": "time",
    "treated": "boolean",
    "predicted_at": "time",
    "version": "integer",
    "score": "number",
    "probability": "number",
    "decision": "boolean",
}
# Each group is written only if some case has the stored field that it is listed under.
_OPTIONAL_COLUMNS: dict[str, dict[str, Kind]] = {
    "amount": {"expected_loss": "number", "threshold": "number", "amount": "number"},
    "holdout_weight": {"holdout": "boolean", "holdout_weight": "number"},
    "review_threshold": {"review": "boolean", "review_threshold": "number"},
    "shadow_version": {
        "shadow_version": "integer",
        "shadow_score": "number",
        "shadow_probability": "number",
        "shadow_decision": "boolean",
    },
}
_PAGE_ROWS = 5000
# Callers may send any keys. Those past this many share one column of JSON, so the file stays a table.
_MOST_KEYS = 2000

_Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]


class ExportCounts(Reply):
    model: str
    rows: int = 0
    labelled: int = 0


def export_cases(
    store: Store,
    model_name: str,
    out: Path,
    progress: Progress,
    since: datetime | None = None,
    until: datetime | None = None,
) -> ExportCounts:
    """Oldest first. It takes two passes, since a file's first line must name every feature."""
    check_destination(out)
    if since and until and since >= until:
        raise InvalidInput("`since` must be before `until`.")
    model = call(store, load_model, model_name)
    counts = ExportCounts(model=model.name)
    segments, features, used = _Keys(), _Keys(), set[str]()
    with Spool[list[cases.StoredCase]]() as pages:
        for page in _pages(store, model.name, since, until):
            for case in page:
                segments.note(case.segments)
                features.note(case.features)
            used.update(name for name in _OPTIONAL_COLUMNS if any(getattr(c, name) is not None for c in page))
            counts.rows += len(page)
            counts.labelled += sum(case.label is not None for case in page)
            pages.add(page)
            progress("Reading", None)
        model = call(store, load_model, model.name)  # it may have gained a class meanwhile
        optional = _class_columns(model.class_names, with_shadow="shadow_version" in used) | {
            k: v for name, group in _OPTIONAL_COLUMNS.items() if name in used for k, v in group.items()
        }
        columns = _columns(optional, segments, features)
        thresholds = call(store, read_version_thresholds, model.name)

        def row_of(case: cases.StoredCase, answer: Answer) -> list[Any]:
            known = _decided(model, case, answer) if optional else {}
            extras = (
                *map(known.get, optional),
                *segments.cells(case.segments),
                *features.cells(case.features),
            )
            return [*_cells(model, case), *extras]

        step = batch_rows(len(columns))
        with write_table(out, columns) as write:
            for number, page in enumerate(pages, 1):
                for start in range(0, len(page), step):
                    part = page[start : start + step]
                    write(list(map(row_of, part, stored_answers(model, thresholds, part))))
                progress("Writing", number / pages.chunks)
    return counts


def _pages(
    store: Store, name: str, since: datetime | None, until: datetime | None
) -> Iterator[list[cases.StoredCase]]:
    """A transaction a page: one long one would keep SQLite from trimming its log."""
    after = None
    while page := call(store, read_export_page, name, since, until, after):
        yield page
        # Given an earlier `since` too, SQLite would start each page's search of the index there.
        since, after = None, page[-1].position


def read_export_page(
    database: Database, name: str, since: Time | None, until: Time | None, after: tuple[_Int64, _Int64] | None
) -> list[cases.StoredCase]:
    span = (to_micros(end) if end else None for end in (since, until))
    with database.read() as connection:
        selection = Selection(registry.get_model(connection, name).id).during(*span)
        return cases.page_cases(connection, selection, limit=_PAGE_ROWS, after=after)


def read_version_thresholds(database: Database, name: str) -> dict[int, float]:
    with database.read() as connection:
        versions = registry.list_versions(connection, registry.get_model(connection, name).id)
    return {each.number: each.threshold for each in versions}


class _Keys:
    """The keys of many JSON objects, as columns."""

    def __init__(self) -> None:
        self._types: dict[str, set[type]] = {}
        self._overflows = False
        self._as_text: list[bool] = []

    def note(self, document: str | None) -> None:
        for key, value in from_json(document).items() if document else ():
            if key not in self._types:
                if len(self._types) == _MOST_KEYS:
                    self._overflows = True
                    continue
                self._types[key] = set()
            too_long = type(value) is int and abs(value) > LARGEST_EXACT_INTEGER
            self._types[key].add(str if too_long else type(value))

    def columns(self) -> list[tuple[str, Kind]]:
        """Call once every object is noted, and before `cells`."""
        columns = [(key, _kind(types)) for key, types in self._types.items()]
        self._as_text = [kind == "text" for _, kind in columns]
        return [*columns, ("others", "text")] if self._overflows else columns

    def cells(self, document: str | None) -> list[Any]:
        values = from_json(document) if document else {}
        cells = [
            _text(values.pop(key, None)) if as_text else values.pop(key, None)
            for key, as_text in zip(self._types, self._as_text, strict=True)
        ]
        return [*cells, _text(values or None)] if self._overflows else cells


def _kind(types: set[type]) -> Kind:
    kinds: list[tuple[set[type], Kind]] = [
        ({str}, "text"),
        ({bool}, "boolean"),
        ({int}, "integer"),
        ({int, float}, "number"),
    ]
    return next((kind for allowed, kind in kinds if types - {type(None)} <= allowed), "text")


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else to_json(value).decode()


def own_columns(names: Sequence[str]) -> list[str]:
    """If a file with these columns is an export, those that are not its callers' features."""
    if not {"predicted_at", "version", "score", "probability", "decision"}.issubset(names):
        return []
    own = {*_CASE_COLUMNS, "case_amount"}
    own.update(*(group for group in _OPTIONAL_COLUMNS.values() if group.keys() <= set(names)))
    if "class" in names:
        classes = [name.removeprefix("score_") for name in names if name.startswith("score_")]
        classes = [name for name in classes if f"probability_{name}" in names]
        own.update(_class_columns(classes, with_shadow=True))
    return [name for name in names if name in own - {"amount"} or name.startswith("segments.")]


def _class_columns(names: Sequence[str], *, with_shadow: bool) -> dict[str, Kind]:
    if not names:
        return {}
    columns: dict[str, Kind] = {"class": "text"}
    columns |= {f"{each}_{name}": "number" for each in ("score", "probability") for name in names}
    return columns | {"shadow_class": "text"} if with_shadow else columns


def _of_classes(model: Model, case: cases.StoredCase) -> dict[str, Any]:
    names, shadow = model.class_names, case.shadow_top_class
    cells: dict[str, Any] = {"shadow_class": None if shadow is None else names[shadow]}
    for prefix, vector in (("score", case.scores), ("probability", case.probabilities)):
        cells |= {f"{prefix}_{name}": value for name, value in vectors.by_name(names, vector or b"").items()}
    return cells


def _label(model: Model, case: cases.StoredCase) -> str | None:
    if case.label is None:
        return None
    if model.class_names:
        return str(standing_of(history_from(case.reports)).label)
    return model.classes.positive if case.label else model.classes.negative


def _columns(optional: dict[str, Kind], segments: _Keys, features: _Keys) -> dict[str, Kind]:
    """A feature called `label` or `ID` gets a prefix, so that importing the file cannot mistake it."""
    inputs = features.columns()
    # A feature called `amount` keeps its name, or a model trained on the export would ask for another.
    is_feature = any(name_key(key) == "amount" for key, _ in inputs)
    columns = _CASE_COLUMNS | {
        "case_amount" if is_feature and name == "amount" else name: kind for name, kind in optional.items()
    }
    reserved = set(map(name_key, columns))
    tags = [(f"segments.{key}", kind) for key, kind in segments.columns()]
    for key, kind in [*tags, *inputs]:
        name = key.strip()
        while not name or name in columns or name_key(name) in reserved:
            name = f"features.{name}"
        columns[name] = kind
    return columns


def _observed_at(case: cases.StoredCase) -> int | None:
    """A mark needs its time too: imported again without one, it would undo a later lifting."""
    if case.label is None and case.treated:
        return max(report.observed_at for report in history_from(case.reports) if not report.is_repeat)
    return case.observed_at


def _decided(model: Model, case: cases.StoredCase, answer: Answer) -> dict[str, Any]:
    """Returns the values of the optional columns. Under `holdout_weight`, the labelled rows stand for all."""
    return (
        case._asdict()
        | answer
        | _of_classes(model, case)
        | {
            "holdout": bool(case.holdout_weight),
            "holdout_weight": 1.0 if case.holdout_weight is None else case.holdout_weight,
            "shadow_decision": None if case.shadow_action is None else case.shadow_action == Action.FLAG,
        }
    )


def _cells(model: Model, case: cases.StoredCase) -> list[Any]:
    return [
        case.id,
        _label(model, case),
        _observed_at(case),
        # Imported again, a false would lift a mark made since.
        True if case.treated or case.holdout_weight == 0 else None,
        case.predicted_at,
        case.version,
        case.score,
        case.probability,
        bool(case.decision and not case.holdout_weight),
    ]
