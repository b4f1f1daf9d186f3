"""One feature on one day: its breaks, and what the sound rows add to what is usual.

Tests of distributions mark nearly every real day, so this looks for breakage instead: a symptom that suddenly
shows in far more rows than it has of late. Rows within a break teach nothing, so a break never becomes usual.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calibrant.domain.arrays import Bools, Ints
from calibrant.domain.features import Feature, Value
from calibrant.domain.inputs import Evidence, FeatureProfile, FeatureSummary, Sighting, Symptom, Usual
from calibrant.stats.inputs.cusum import Limits, Span, follow
from calibrant.stats.inputs.profile import ENOUGH_ROWS
from calibrant.stats.inputs.stuck import find_stuck
from calibrant.stats.inputs.symptoms import FENCE, MARGIN, Values, quantiles_of, span_of, symptoms_of

# How far a symptom's share must pass the usual one. A change of unit moves most values, a new mix only some.
_RISE: dict[Symptom, float] = {
    "missing": 0.15,
    "unseen": 0.15,
    "outside": 0.25,
    "larger": 0.4,
    "smaller": 0.4,
}
_HIGHEST_USUAL_SHARE = 0.95
_FEWEST_ROWS, _MOST_ROWS = 60, 400  # that a break of every row needs to be noticed
_SUSPECT = 3.0  # rows within a rise of this much may yet prove broken, so they teach nothing
_ROWS_TO_LEARN = 100  # a day with fewer teaches in proportion
_FORGETTING = 0.02  # a day, so that what was usual two months ago has faded


def watch_day(
    feature: Feature,
    profile: FeatureProfile,
    before: FeatureSummary | None,
    column: Sequence[Value],
    times: tuple[Ints, Ints],
) -> tuple[FeatureSummary, list[tuple[Sighting, slice]]]:
    """Gives each sighting with its rows of `column`, which must have at least one.

    `times` gives the start and the end of the time that each row stands for.
    """
    before = before or FeatureSummary(profile.usual)
    values, usual = Values(feature, column), before.usual
    symptoms = symptoms_of(values, profile, usual)
    sound, sightings = np.ones(len(values), bool), []
    evidence: dict[Symptom, Evidence] = {}

    def note(symptom: Symptom, span: Span, shown: Bools, could: Bools, usual_share: float) -> None:
        sound[span.start : None if span.is_open else span.end] = False
        sighting = _sighting(values, profile, symptom, span, shown, could, usual_share)
        sightings.append((sighting, slice(span.start, span.end)))

    stuck = find_stuck(values, profile, usual, before.evidence.get("stuck", Evidence()), times)
    if usual.rows >= ENOUGH_ROWS:
        for span, shown, share in stuck.spans:
            note("stuck", span, shown, ~values.missing, share)
        evidence["stuck"], sound[stuck.suspect_from :] = stuck.evidence, False
        for symptom, (shown, could) in symptoms.items():
            share, carried = usual.shares.get(symptom, 0.0), before.evidence.get(symptom, Evidence())
            if carried == Evidence() and not shown.any():
                continue
            limits = _limits(symptom, share, profile, max(before.rows, len(values)))
            followed = follow(shown, could, limits, carried, times)
            for span in followed.spans:
                note(symptom, span, shown, could, share)
            if followed.evidence.level or followed.evidence.noticed_at is not None:
                evidence[symptom] = followed.evidence
            if followed.evidence.level >= _SUSPECT:
                sound[followed.suspect_from :] = False
    if sound.any():
        usual = _learnt(values, profile, usual, symptoms, sound)
    return FeatureSummary(replace(usual, runs=stuck.runs), evidence, len(values)), sightings


def _limits(symptom: Symptom, share: float, profile: FeatureProfile, rows_a_day: int) -> Limits:
    if share > _HIGHEST_USUAL_SHARE:
        return Limits(_HIGHEST_USUAL_SHARE, math.inf)
    # A whole day's usual cases may come together, at night or at the end of a sorted file.
    rows = min(max(_FEWEST_ROWS, 2 * share * rows_a_day), _MOST_ROWS)
    if symptom in ("larger", "smaller"):  # a 0 is the same in every unit, so only the other rows count
        rows = max(rows * profile.nonzero, _FEWEST_ROWS / 3)
    return Limits(share + min(_RISE[symptom], (1 - share) * 0.7), rows)


def _sighting(
    values: Values,
    profile: FeatureProfile,
    symptom: Symptom,
    span: Span,
    shown: Bools,
    could: Bools,
    usual_share: float,
) -> Sighting:
    within, found = slice(span.start, span.end), span.evidence
    assert found.noticed_at is not None
    rows, factor = int(could[within].sum()), None
    if profile.quantiles and (now := quantiles_of(values.numbers[within])):
        factor = float(f"{min(now.middle / profile.quantiles.middle, 1e300):.2g}")
    share = round(float(shown[within].sum() / max(rows, 1)), 3)
    return Sighting(
        values.feature.name,
        symptom,
        found.since,
        found.noticed_at,
        found.until,
        span.mended_at,
        rows,
        share,
        usual_share,
        factor if symptom in ("larger", "smaller", "outside") else None,
    )


def _learnt(
    values: Values,
    profile: FeatureProfile,
    usual: Usual,
    symptoms: dict[Symptom, tuple[Bools, Bools]],
    sound: Bools,
) -> Usual:
    rows = int(sound.sum())
    is_new = usual.rows < ENOUGH_ROWS  # then it takes the plain mean of all that it has seen
    pace = rows / (rows + usual.rows) if is_new else min(rows / _ROWS_TO_LEARN, 1.0)

    def moved(old: float, today: float, least: float = 0.0) -> float:
        """It rises at once, and falls back slowly."""
        rate = pace if today > old or is_new else pace * _FORGETTING
        return round(max(old + rate * (today - old), least), 4)

    shares = dict(usual.shares)
    for symptom, (shown, could) in symptoms.items():
        if able := int((could & sound).sum()):
            today = float((shown & sound).sum() / able)
            # One standard error less, or the luck of small days would add up.
            today -= 0.0 if is_new else math.sqrt(max(today * (1 - today), 0.25 / able) / able)
            shares[symptom] = moved(shares.get(symptom, 0.0), today, profile.usual.shares.get(symptom, 0.0))
    growth = usual.growth
    if (fit := profile.quantiles) and (now := quantiles_of(values.numbers[sound])):
        span, step = span_of(fit), math.log(MARGIN)
        growth = (
            moved(growth[0], min((fit.low - now.low) / span, growth[0] + FENCE)),
            moved(growth[1], min((now.high - fit.high) / span, growth[1] + FENCE)),
            moved(growth[2], min(math.log(fit.small) - math.log(now.small), growth[2] + step)),
            moved(growth[3], min(math.log(now.large) - math.log(fit.large), growth[3] + step)),
        )
    usual = replace(usual, rows=min(usual.rows + rows, ENOUGH_ROWS), shares=shares, growth=growth)
    return _with_commonest(values, usual, sound & ~values.missing, pace if is_new else pace / 3)


def _with_commonest(values: Values, usual: Usual, rows: Bools, pace: float) -> Usual:
    """Only a value that most rows have can make long runs by chance, so only such a one takes over."""
    if not rows.any():
        return usual
    code, share = values.commonest(rows)
    if values.checksum(code) != usual.commonest:
        if usual.commonest_share < 0.5 < share and pace > 0.1:
            return replace(
                usual, commonest=values.checksum(code), commonest_share=round(max(0.5, share * pace), 4)
            )
        share = min(share, 1 - share)
    return replace(
        usual, commonest_share=round(usual.commonest_share + pace * (share - usual.commonest_share), 4)
    )
