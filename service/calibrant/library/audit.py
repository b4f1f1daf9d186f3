"""The steps of a check, which the library and the command share."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Protocol

import narwhals as nw
import pyarrow as pa

from calibrant.analysis.check.report import check_report
from calibrant.datafiles.column import Column
from calibrant.datafiles.memory import table_of
from calibrant.datasets import roles
from calibrant.datasets.labelled import COLUMNS_TRIED, NO_SCORE, REPEATED, Labelled, classes_in, none_left
from calibrant.domain.arrays import Ints
from calibrant.errors import InvalidInput
from calibrant.library import reduction
from calibrant.library.reduction import Part
from calibrant.schemas.check import CheckReport
from calibrant.schemas.fitting import Design
from calibrant.stats.design import Moment, design_effect
from calibrant.stats.ranking import ranking_of
from calibrant.values.labels import FALSE_WORDS, TRUE_WORDS, Classes
from calibrant.values.names import Columns

MOST_ROWS = 50_000  # that leave the engine
MOST_SPELLINGS = 1000  # of a target's two classes; a column with more is no target
# The sample's size varies by about 200, and the slices for the ranks come back too.
_SAMPLE_ROWS = MOST_ROWS - reduction.SLICES - 2000
_PRIME, _MULTIPLIER = 2**31 - 1, 1_327_217_885  # the second is the golden ratio of the first


@dataclass(frozen=True)
class Request:
    """What to check. `weight` and `group` are looked for if None, and not if "none"."""

    score: str
    target: str
    time: str | None
    weight: str | None
    group: str | None
    positive: str | None
    tolerance: float

    def __post_init__(self) -> None:
        if not 1 <= self.tolerance <= 100:
            raise InvalidInput(
                "`tolerance` is an odds ratio from 1 to 100, such as 1.2.", value=self.tolerance
            )

    def columns(self, header: Columns) -> dict[str, str]:
        """Returns the named columns by their role, as the header spells them."""
        asked = {"score": self.score, "target": self.target, "time": self.time}
        found = {role: header.find(name) for role, name in asked.items() if name is not None}
        given = {"weight": roles.named(header, self.weight), "group": roles.named(header, self.group)}
        found |= {role: name for role, name in given.items() if name is not None}
        if len(set(found.values())) < len(found):
            raise InvalidInput("`score_column`, `target` and the other options must name different columns.")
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
    classes: Classes

    def parts(self) -> Iterable[Part]: ...

    def sample(self, share: float) -> tuple[pa.Table, dict[str, pa.ChunkedArray]]:
        """Returns the used rows whose hash is under `share`: a part's columns, and the others."""

    def grouped(self, column: str) -> Iterable[Part]:
        """Returns the parts with this column as their `group`."""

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
    sample = _examine(rows, request, share_to_draw(labels))
    assert sample.scores is not None
    counted = sample.counted or sample.weights is None
    effect, copies, parts = 1.0, 0, rows.parts
    if sample.groups is not None:
        key = sample.group_column or rows.columns["score"]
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
    return check_report(
        sums,
        ranking,
        Design(weight_column=sample.weight_column, group_column=sample.group_column),
        request.tolerance,
        effect=effect,
        counted=counted,
        score_column=rows.columns["score"],
        target=rows.columns["target"],
        positive_class=rows.classes.positive,
    )


def _examine(rows: Rows, request: Request, share: float) -> Labelled:
    """Draws the sample, and finds the weights and groups in it by the rules that a fit goes by."""
    drawn, others = rows.sample(share)
    own = {name: drawn[role] for role, name in rows.columns.items() if role in ("score", "time", "weight")}
    table = table_of(own | others)
    spare = [name for name in others if name not in rows.columns.values()]
    sample = Labelled(table, drawn["label"].to_numpy() == 1, drawn["score"].to_numpy(), share=share)
    weight, group = (rows.columns.get(role, getattr(request, role)) for role in ("weight", "group"))
    return sample.weighted(weight, spare, table.columns).grouped(group, spare, ())
