"""Adding a correction for each value of a segment tag to a calibrator that was fitted to all cases."""

from collections import Counter, defaultdict
from dataclasses import replace

from scipy.special import expit, logit

from calibrant.domain.arrays import Floats
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.rows import StoredRows
from calibrant.domain.segment_offsets import SegmentOffsets, digest_of_tag
from calibrant.domain.times import DAY
from calibrant.errors import InvalidInput
from calibrant.schemas.base import MAX_MONITORED_SEGMENTS
from calibrant.stats.segment_offsets import fit_offsets


def with_offsets(
    overall: Calibrator, key: str, rows: StoredRows, weights: Floats | None, overlap: float
) -> Calibrator:
    """`overlap` is how many rows count as one, where cases are scored repeatedly."""
    if overall.method in ("none", "temperature"):
        raise InvalidInput(
            f"Corrections by segment need a map that can move the level, which {overall.method} cannot. "
            "Choose another `calibration`, or drop the corrections with `overall`."
        )
    probability, values = overall(rows.scores), rows.values_of(key)
    fitted = fit_offsets(
        probability, rows.labels, values, days=rows.times // DAY, weights=weights, design_effect=overlap
    )
    offsets = {digest_of_tag(f"{key}={value}"): offset for value, offset in sorted(fitted.by_value.items())}
    by_segment = SegmentOffsets(key, offsets)
    by_segment = replace(by_segment, mean_offsets=_mean_offsets(by_segment, rows))
    return replace(_rescaled(overall, fitted.slope, fitted.shift), by_segment=by_segment)


def _rescaled(overall: Calibrator, slope: float, shift: float) -> Calibrator:
    if overall.method == "isotonic":
        knots = expit(slope * logit(overall.knot_probabilities) + shift)
        return replace(overall, knot_probabilities=tuple(knots.tolist()))
    return replace(overall, a=slope * overall.a, b=slope * overall.b, c=slope * overall.c + shift)


def _mean_offsets(by_segment: SegmentOffsets, rows: StoredRows) -> dict[str, float]:
    counts: Counter[str] = Counter()
    sums: defaultdict[str, float] = defaultdict(float)
    for tags, offset in zip(rows.tags(), by_segment.of_cases(rows.tags()).tolist(), strict=True):
        for tag in (f"{key}={value}" for key, value in (tags or {}).items() if key != by_segment.key):
            counts[tag] += 1
            sums[tag] += offset
    commonest = counts.most_common(MAX_MONITORED_SEGMENTS)
    return {digest_of_tag(tag): sums[tag] / count for tag, count in commonest if sums[tag]}
