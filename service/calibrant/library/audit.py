"""The steps of a check, which the library and the command share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn, Protocol

import narwhals as nw
import numpy as np
import pyarrow as pa

from calibrant.analysis.check.classes import JudgedClass
from calibrant.analysis.check.report import check_report
from calibrant.analysis.check.sums import DailySums
from calibrant.datafiles.column import Column
from calibrant.datafiles.memory import table_of
from calibrant.datasets import roles
from calibrant.datasets.class_scores import too_many_classes
from calibrant.datasets.labelled import COLUMNS_TRIED, NO_SCORE, REPEATED, Labelled, classes_in, none_left
from calibrant.domain.arrays import Ints
from calibrant.errors import InvalidInput
from calibrant.library import reduction
from calibrant.library.class_columns import CLASSES_A_PASS, ClassColumns, class_roles
from calibrant.library.reduction import Part
from calibrant.schemas.check import CheckReport
from calibrant.schemas.fitting import Design
from calibrant.stats.design import Moment, design_effect
from calibrant.stats.ranking import ranking_of
from calibrant.values.labels import FALSE_WORDS, MAX_CLASSES, TRUE_WORDS, Classes, label_key
from calibrant.values.names import Columns

MOST_ROWS = 50_000  # that leave the engine
MOST_SPELLINGS = 1000  # of a target's classes; a column with more is no target
_PART_ROWS = 250_000  # enough to make a query's fixed cost small
# The sample's size varies by about 200, and the slices for the ranks come back too.
_SAMPLE_ROWS = MOST_ROWS - reduction.SLICES - 2000
_PRIME, _MULTIPLIER = 2**31 - 1, 1_327_217_885  # the second is the golden ratio of the first


@dataclass(frozen=True)
class Request:
    """What to check. `weight` and `group` are looked for if None, and not if "none"."""

    score: str | tuple[str, ...]  # one column, or one for each of many classes
    target: str
    time: str | None
    weight: str | None
    group: str | None
    positive: str | None
    tolerance: float
    classes: tuple[str, ...] = ()  # those of the score columns, where their names do not tell

    def __post_init__(self) -> None:
        if not 1 <= self.tolerance <= 100:
            raise InvalidInput(
                "`tolerance` is an odds ratio from 1 to 100, such as 1.2.", value=self.tolerance
            )
        if len(self.class_roles) > MAX_CLASSES:
            raise too_many_classes(f"`score_columns` has {len(self.score):,} columns")
        if not isinstance(self.score, str) and len(self.score) < 2:
            raise InvalidInput("`score_columns` must name one column for each class.")
        if self.class_roles and self.positive is not None:
            raise InvalidInput(
                "`positive` sets one class against the rest, so give only that class's column, with "
                "`score_column`."
            )
        if self.classes and not len(self.class_roles) == len(self.classes) == len(
            {*map(label_key, self.classes)}
        ):
            raise InvalidInput("`classes` must name a different class for each column of scores.")

    @property
    def class_roles(self) -> list[str]:
        return [] if isinstance(self.score, str) else class_roles(len(self.score))

    @property
    def scores(self) -> dict[str, str]:
        """Returns the score columns by their role."""
        if isinstance(self.score, str):
            return {"score": self.score}
        return dict(zip(self.class_roles, self.score, strict=True))

    @property
    def part_rows(self) -> int:
        """A pass over many classes repeats each row."""
        return _PART_ROWS // min(len(self.scores), CLASSES_A_PASS)

    def columns(self, header: Columns) -> dict[str, str]:
        """Returns the named columns by their role, as the header spells them."""
        asked = self.scores | {"target": self.target, "time": self.time}
        found = {role: header.find(name) for role, name in asked.items() if name is not None}
        given = {"weight": roles.named(header, self.weight), "group": roles.named(header, self.group)}
        found |= {role: name for role, name in given.items() if name is not None}
        if len(set(found.values())) < len(found):
            scores = "`score_columns`" if self.class_roles else "`score_column`"
            raise InvalidInput(f"{scores}, `target` and the other options must name different columns.")
        return found

    def others(self, header: Columns) -> dict[str, str]:
        """Returns the columns that may tell of weights or groups, each with its name in a sample."""
        named = self.columns(header)
        spare = [name for name in header.names if name not in named.values()]
        likely = (
            name
            for name in spare[COLUMNS_TRIED:]
            if roles.is_named_as_key(name) or roles.is_named_as_weight(name)
        )
        others = [*spare[:COLUMNS_TRIED], *likely, *([named["group"]] if "group" in named else [])]
        return {name: f"other_{place}" for place, name in enumerate(others)}


class Rows(Protocol):
    """Rows that can be read again and again. `reduction` says what a part is."""

    columns: dict[str, str]
    classes: Classes | ClassColumns

    def parts(self) -> Iterable[Part]: ...

    def sample(self, share: float) -> tuple[pa.Table, dict[str, pa.ChunkedArray]]:
        """Returns the used rows whose hash is under `share`: a part's columns, and the others."""

    def grouped(self, column: str | None) -> Iterable[Part]:
        """Returns the parts with this column, or else the score, as their `group`."""

    def merged(self, groups: Iterable[Part]) -> Iterable[Part]:
        """Takes each part's sums by group, and returns parts in which each group appears once."""


def share_to_draw(labels: int) -> float:
    return 1.0 if labels <= MOST_ROWS else _SAMPLE_ROWS / labels


def row_hash(position: nw.Expr | Ints) -> Any:
    """Returns a number from 0 to 1 that follows no order of the rows, and is the same at each run."""
    square = (position % _PRIME) * (position % _PRIME) % _PRIME
    return square * _MULTIPLIER % _PRIME / _PRIME


@dataclass(frozen=True)
class Spellings(Column):
    """A target's distinct texts, each with the first row that has it, or 0 where rows have no numbers."""

    times: dict[str, int] = field(default_factory=dict)

    def counts(self) -> dict[str, int]:
        return {text: self.times[text] for text in super().counts()}

    def refuse(self, index: int, rule: str) -> NoReturn:
        if self.rows[index]:
            super().refuse(index, rule)
        raise InvalidInput(f"Column {self.name!r}: {self.cells[index].as_py()!r} {rule}.")

    def refuse_too_many(self, request: Request) -> NoReturn:
        """Only the first `MOST_SPELLINGS` were kept."""
        if not request.class_roles:
            self.classes(request.positive)
        raise InvalidInput(
            f"Column {self.name!r} holds over {MOST_SPELLINGS:,} values; name the column of classes with "
            "`target`."
        )

    def classes(self, positive: str | None) -> Classes:
        words = {text.casefold() for text in self.without_gap_words().counts()}
        is_one_class = words and (words <= FALSE_WORDS or words <= TRUE_WORDS)
        # Unlike a fit, an audit can do with one class: rare positives may not have happened yet.
        if is_one_class and (positive or "1").casefold() in TRUE_WORDS:
            return Classes("1", "0")
        # True names the class 1, as it does in an outcome.
        for flags in (TRUE_WORDS, FALSE_WORDS):
            if positive in ("true", "false") and positive in flags and positive not in words:
                positive = min(words & flags, default=positive)
        return classes_in(self, positive)


def audit(rows: Rows, request: Request) -> CheckReport:
    """Rows with no label or no score are counted, and otherwise left out."""
    sums = reduction.daily_sums(rows.parts(), rows.columns)
    moments = sums.by_class()
    if not (labels := round(moments[..., Moment.ROWS].sum())):
        raise none_left(" or ".join(sums.skipped) or NO_SCORE)
    drawn, others = rows.sample(share := share_to_draw(labels))
    sample = _examine(rows, request, drawn, others, share)
    assert sample.scores is not None
    counted = sample.counted or sample.weights is None
    effect, copies, parts = 1.0, 0, rows.parts
    if sample.groups is not None:
        key = sample.group_column
        groups = rows.merged(reduction.group_sums(part, moments) for part in rows.grouped(key))
        effect, copies = reduction.compare_groups(groups)
        if copies and request.time is None and not sample.counted:
            parts = lambda: reduction.without_copies(rows.grouped(key), groups)  # noqa: E731
            once = reduction.daily_sums(parts(), rows.columns)
            sums, effect = replace(once, skipped=once.skipped | {REPEATED: copies}), 1.0
            labels, sample = labels - copies, sample.each_case_once(())
    assert sample.scores is not None
    if sample.share == 1:
        effect = design_effect(sample.scores, sample.labels, sample.weights, sample.groups)
        ranking = ranking_of(sample.scores, sample.labels, sample.weights)
    else:
        ranking = reduction.ranking(parts(), sample.scores if labels > MOST_ROWS else None)
    many = rows.classes if isinstance(rows.classes, ClassColumns) else None
    judged = []
    if many:
        effects = _class_effects(many, drawn, sample, effect)
        judge = partial(JudgedClass.of, tolerance=request.tolerance, counted=counted, classes=len(many.names))
        streams = zip(many.names, _class_sums(many, parts), effects, strict=True)
        judged = [judge(name, each, effect=own) for name, each, own in streams]
    return check_report(
        sums,
        ranking,
        Design(weight_column=sample.weight_column, group_column=sample.group_column),
        request.tolerance,
        effect=effect,
        counted=counted,
        classes=judged,
        unknown_classes=many.unknown if many else (),
        score_column=rows.columns.get("score"),
        score_columns=[rows.columns[role] for role in request.class_roles],
        target=rows.columns["target"],
        positive_class=rows.classes.positive if isinstance(rows.classes, Classes) else None,
    )


def _class_sums(classes: ClassColumns, parts: Callable[[], Iterable[Part]]) -> Iterator[DailySums]:
    for start in range(0, len(classes.names), CLASSES_A_PASS):
        indexes = range(len(classes.names))[start : start + CLASSES_A_PASS]
        yield from reduction.daily_sums_by_stream(classes.against_rest(part, indexes) for part in parts())


def _class_effects(classes: ClassColumns, drawn: pa.Table, sample: Labelled, top: float) -> Iterator[float]:
    """Returns each class's design effect. A customer may keep to one class while the top class varies."""
    for index in range(len(classes.names)):
        if sample.groups is None:
            yield top
            continue
        rows = reduction.collect(classes.against_rest(reduction.as_part(drawn), [index]))
        seen = design_effect(
            rows["score"].to_numpy(), rows["label"].to_numpy() == 1, sample.weights, sample.groups
        )
        # A sample holds that share of a row's companions. It is a rough guide, so `top` is the least.
        yield seen if sample.share == 1 else max(1 + (seen - 1) / sample.share, top)


def _examine(
    rows: Rows, request: Request, drawn: pa.Table, others: dict[str, pa.ChunkedArray], share: float
) -> Labelled:
    """Finds the weights and groups in the sample, by the rules that a fit goes by."""
    own = {name: drawn[role] for role, name in rows.columns.items() if role not in ("target", "group")}
    table = table_of(own | others)
    spare = [name for name in others if name not in rows.columns.values()]
    sample = Labelled(table, drawn["label"].to_numpy() == 1, drawn["score"].to_numpy(), share=share)
    if request.class_roles:
        sample = replace(sample, classes=drawn["label_class"].to_numpy().astype(np.int64))
    weight, group = (rows.columns.get(role, getattr(request, role)) for role in ("weight", "group"))
    return sample.weighted(weight, spare, table.columns).grouped(group, spare, ())
