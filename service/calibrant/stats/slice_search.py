"""A beam search for the few conditions on features under which the residuals lean furthest one way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints

_BINS = 32
_MOST_CATEGORIES = 60  # rarer ones are never named
_MOST_CONDITIONS = 3
_BEAM = 4
_FEWEST_ROWS = 25
_LEAST_INFORMATION = 1.0  # about one expected case of the rarer class
# What a chi-square must gain to be worth one more condition, and one more bound or category within it.
_CONDITION_COST, _TERM_COST = 8.0, 5.0
# Trimming the edges of a strong slice gains more by chance, so each term also costs this share of it.
_TERM_SHARE = 0.06


@dataclass(frozen=True)
class Column:
    """A feature or a segment tag: an array of floats with NaN for a gap, or texts with None for one."""

    name: str
    values: Floats | Sequence[str | None]
    is_segment: bool = False


@dataclass(frozen=True)
class Condition:
    """It is met by one of `among`, by a number within the bounds, and by a gap if `missing` is set."""

    name: str
    is_segment: bool = False
    among: tuple[str, ...] = ()
    at_least: float | None = None
    below: float | None = None
    missing: bool = False


@dataclass(frozen=True)
class Binned:
    """A column as small codes. The last code is that of a gap, and for texts the one before is "others"."""

    column: Column
    codes: Ints
    exact: Ints  # equal only where the values are
    cuts: Floats | None  # for numbers: code i is from cuts[i] and below cuts[i + 1]
    categories: tuple[str, ...] = ()

    @property
    def is_number(self) -> bool:
        return self.cuts is not None

    @property
    def gap(self) -> int:
        return len(self.categories) + 1 if self.cuts is None else len(self.cuts) - 1

    @cached_property
    def size(self) -> int:
        """How many codes occur."""
        return int(np.count_nonzero(np.bincount(self.codes)))

    @cached_property
    def ranges(self) -> tuple[Floats, Floats]:
        """Every range of a number's codes, and the gaps alone, as rows of 0 and 1; and each one's terms."""
        start, stop = np.triu_indices(self.gap + 2, 1)
        keep = (stop <= self.gap) | (start == self.gap)
        start, stop, code = start[keep, None], stop[keep, None], np.arange(self.gap + 1)
        sets, has_two_bounds = (start <= code) & (code < stop), (start > 0) & (stop < self.gap)
        return sets.astype(np.float64), has_two_bounds.ravel().astype(np.float64) + 1


@dataclass(frozen=True)
class Choice:
    """Some of one column's codes."""

    binned: Binned
    chosen: Bools
    terms: float
    chi_square: float  # of the whole slice, at the time when this was chosen

    def rows(self, among: Ints | slice = slice(None)) -> Bools:
        return self.chosen[self.binned.codes[among]]

    def opposite(self) -> "Choice":
        """The other codes that occur, where a condition can name them; otherwise itself."""
        binned = self.binned
        others = ~self.chosen & (np.bincount(binned.codes, minlength=binned.gap + 1) > 0)
        unnameable = self.terms > 1 if binned.is_number else others[-2]
        return self if unnameable else replace(self, chosen=others)

    def condition(self) -> Condition:
        binned, codes = self.binned, np.flatnonzero(self.chosen[:-1])
        condition = Condition(binned.column.name, binned.column.is_segment, missing=bool(self.chosen[-1]))
        if binned.cuts is None:
            return replace(condition, among=tuple(sorted(binned.categories[code] for code in codes)))
        if not len(codes):
            return condition
        low, high = float(binned.cuts[codes[0]]), float(binned.cuts[codes[-1] + 1])
        below = high if high < math.inf else None
        return replace(condition, at_least=low if codes[0] or below is None else None, below=below)


def bin_column(column: Column) -> Binned:
    values = column.values
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        cuts = _cuts(values[~np.isnan(values)])
        codes = np.searchsorted(cuts, values, side="right") - 1  # NaN sorts last
        return Binned(column, codes, np.unique(values, return_inverse=True)[1], cuts)
    number = {text: at for at, text in enumerate(dict.fromkeys([None, *values]))}
    exact = np.fromiter(map(number.__getitem__, values), np.int64, len(values))
    counts, texts = np.bincount(exact), list(number)
    named = np.argsort(-counts[1:], kind="stable")[:_MOST_CATEGORIES] + 1
    code = np.full(len(counts), len(named))
    code[named], code[0] = np.arange(len(named)), len(named) + 1
    return Binned(column, code[exact], exact, None, tuple(str(texts[at]) for at in named))


def _cuts(values: Floats) -> Floats:
    """The lowest value, then quantiles with as few digits as keep them apart, then infinity."""
    if not len(values):
        return np.array([math.inf])
    ordered = np.sort(values)
    cuts = np.unique(ordered)
    if len(cuts) > 2 * _BINS:
        quantiles = np.unique(ordered[np.arange(_BINS) * len(ordered) // _BINS])
        # The next value up gives a common value, such as 0, a bin of its own.
        common = np.searchsorted(ordered, quantiles, "right") - np.searchsorted(ordered, quantiles)
        after = cuts[np.minimum(np.searchsorted(cuts, quantiles) + 1, len(cuts) - 1)]
        cuts = np.union1d(quantiles, after[common > len(ordered) / _BINS])
        digits = np.ceil(-np.log10(np.diff(cuts) / 2)).astype(int)
        rounded = [round(float(cut), int(each)) for cut, each in zip(cuts[1:], digits, strict=True)]
        cuts = np.unique([cuts[0], *rounded])
    return np.append(cuts, math.inf)


def search(columns: Sequence[Binned], rows: Ints, residuals: Floats, variances: Floats) -> list[Choice]:
    """The best slice of `rows`, over which the residuals must add up to 0. Empty if none stands out."""
    total = float(variances[rows].sum())

    def additions(chosen: list[Choice], candidates: Sequence[Binned]) -> list[list[Choice]]:
        """`chosen` with the best condition on each candidate, best first."""
        inside = rows
        for each in chosen:
            inside = inside[each.rows(inside)]
        sums = residuals[inside], variances[inside]
        unused = [each for each in candidates if all(each is not other.binned for other in chosen)]
        found = [_best_choice(each, each.codes[inside], *sums, total) for each in unused]
        return sorted(([*chosen, each] for each in found if each), key=_worth, reverse=True)

    def refined(chosen: list[Choice]) -> list[Choice]:
        """Each condition is chosen again given the others, since the first was chosen without them."""
        for _ in chosen:
            chosen = max([chosen, *additions(chosen[1:], [chosen[0].binned])], key=_worth)
        return chosen

    beam = additions([], columns)[:_BEAM]
    best = list(beam)
    for _ in range(_MOST_CONDITIONS - 1):
        beam = [refined(longer) for chosen in beam for longer in additions(chosen, columns)[:1]]
        best += beam
    winner = max(best, key=_worth, default=[])
    return winner if winner and _worth(winner) > 0 else []


def _worth(chosen: list[Choice]) -> float:
    terms = sum(each.terms for each in chosen)
    return float(_less_terms(chosen[-1].chi_square, terms)) - (_CONDITION_COST - _TERM_COST) * len(chosen)


def _less_terms(chi_square: Floats | float, terms: Floats | float) -> Floats | float:
    # Beyond three terms the share stops growing, or a long list of categories could never be a slice.
    return chi_square * (1 - _TERM_SHARE) ** np.minimum(terms, 3) - _TERM_COST * terms


def _best_choice(
    binned: Binned, codes: Ints, residuals: Floats, variances: Floats, total: float
) -> Choice | None:
    counts, sums, information = (
        np.bincount(codes, each, binned.gap + 1).astype(np.float64) for each in (None, residuals, variances)
    )
    sets, terms = binned.ranges if binned.is_number else _category_sets(sums, information)
    size, inside = sets @ counts, sets @ information
    usable = (size >= _FEWEST_ROWS) & (size < len(codes))
    usable &= np.minimum(inside, total - inside) >= _LEAST_INFORMATION
    if not usable.any():
        return None
    sets, terms, inside = sets[usable], terms[usable], inside[usable]
    chi_squares = (sets @ sums) ** 2 / (inside * (1 - inside / total))
    best = np.argmax(_less_terms(chi_squares, terms))
    return Choice(binned, sets[best] > 0, float(terms[best]), float(chi_squares[best]))


def _category_sets(sums: Floats, information: Floats) -> tuple[Floats, Floats]:
    """The categories that lean furthest up, and those that lean furthest down, one more at a time."""
    nameable = np.flatnonzero((information > 0) & (np.arange(len(sums)) != len(sums) - 2))
    order = nameable[np.argsort(sums[nameable] / np.sqrt(information[nameable]))]
    single = np.eye(len(sums))[order]
    sets = np.vstack([single.cumsum(axis=0), single[::-1].cumsum(axis=0)])
    return sets, sets.sum(axis=1)
