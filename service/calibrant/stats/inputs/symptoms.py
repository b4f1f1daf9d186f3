"""Which of a feature's values look broken, one row at a time."""

import math
import zlib
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.features import Feature, Value
from calibrant.domain.inputs import FeatureProfile, Quantiles, Symptom, Usual

MARGIN = 1.25  # a size within this factor of a usual one is no sign of another unit
FENCE = 0.5  # how far beyond the usual range a value must lie, in units of that range
LONG_RUN = 30
ANY_VALUE = -1  # in place of a checksum
_WIDEST = 8  # sizes count as small or large from this factor, or a long tail would hide a factor of 100


class Values:
    """One feature's values, in the order of time."""

    def __init__(self, feature: Feature, values: Sequence[Value]) -> None:
        self.feature = feature
        self.distinct = list(dict.fromkeys(values))
        place = {value: at for at, value in enumerate(self.distinct)}
        self.codes: Ints = np.fromiter(map(place.__getitem__, values), np.int64, len(values))
        self.missing: Bools = self.codes == place.get(None, -1)
        self.missing |= self.codes == place.get(feature.gap_category, -1)

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def numbers(self) -> Floats:
        return np.array(self.distinct, np.float64)[self.codes]

    @cached_property
    def unseen(self) -> Bools:
        known = frozenset(self.feature.categories)
        is_new: Bools = np.array([each not in known for each in self.distinct], bool)[self.codes]
        return is_new & ~self.missing

    def checksum(self, code: int) -> int:
        """One byte: enough to tell whether a value has stayed the same, and too little to tell what it is."""
        return zlib.crc32(str(self.distinct[code]).encode(errors="replace")) % 256

    def commonest(self, rows: Bools) -> tuple[int, float]:
        """The code of the commonest value among `rows`, which must have one, and its share of them."""
        counts = np.bincount(self.codes[rows])
        return int(counts.argmax()), float(counts.max() / counts.sum())

    @cached_property
    def long_runs(self) -> list[tuple[int, int, int]]:
        """The code, first row and end of each long run of one value."""
        edges = np.flatnonzero(np.diff(self.codes, prepend=-1, append=-1))
        long = np.flatnonzero((np.diff(edges) >= LONG_RUN) & ~self.missing[edges[:-1]])
        return [(int(self.codes[edges[at]]), int(edges[at]), int(edges[at + 1])) for at in long]

    @property
    def handovers(self) -> int:
        """How often one long run gives way to another, as with a weekday or a sorted file."""
        return sum(start - end < 3 and a != b for (a, _, end), (b, start, _) in pairwise(self.long_runs))


def quantiles_of(numbers: Floats) -> Quantiles | None:
    """None where every value is a gap or 0."""
    numbers = np.sort(numbers[~np.isnan(numbers)])
    sizes = np.sort(np.abs(numbers[numbers != 0]))
    if not len(sizes):
        return None
    wanted = [(numbers, 0.005), (numbers, 0.995), (sizes, 0.1), (sizes, 0.5), (sizes, 0.9)]
    low, high, small, middle, large = (float(each[round(share * (len(each) - 1))]) for each, share in wanted)
    return Quantiles(low, high, max(small, middle / _WIDEST), middle, min(large, middle * _WIDEST))


def span_of(quantiles: Quantiles) -> float:
    """The usual range. It is never small beside the values, or a year would leave it on 1 January."""
    return max(quantiles.high - quantiles.low, quantiles.large / 2)


def symptoms_of(values: Values, profile: FeatureProfile, usual: Usual) -> dict[Symptom, tuple[Bools, Bools]]:
    """For each symptom but "stuck": the rows that show it, and the rows that could."""
    present = ~values.missing
    found: dict[Symptom, tuple[Bools, Bools]] = {"missing": (values.missing, np.ones(len(values), bool))}
    if values.feature.categories:
        found["unseen"] = values.unseen, present
    if (fit := profile.quantiles) is not None:
        numbers, (lower, higher, smaller, larger) = values.numbers, usual.growth
        sizes, span = np.abs(numbers), span_of(fit)
        low, high = fit.low - (lower + FENCE) * span, fit.high + (higher + FENCE) * span
        if fit.low > 0:  # then a fall shows as a ratio, long before it is half the range
            low = max(low, (fit.low - lower * span) / (1 + FENCE))
        sized = sizes > 0
        found["larger"] = sizes > fit.large * math.exp(larger) * MARGIN, sized
        found["smaller"] = sized & (sizes < fit.small / math.exp(smaller) / MARGIN), sized
        found["outside"] = (numbers < low) | (numbers > high), present
    return found
