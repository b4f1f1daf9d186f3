"""What tracking would have served, beside never recalibrating and a weekly refit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from calibrant.analysis.fit.choice import choose_thresholds
from calibrant.analysis.health import wording
from calibrant.analysis.tracking.replay import NEVER, Look, PastCases, Start, replay
from calibrant.analysis.tracking.thresholds import corrected_rule, corrected_sweep
from calibrant.analysis.traffic import Traffic
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.correction import REACH, Correction
from calibrant.domain.decision import Action, Choice, losses
from calibrant.domain.rows import ScoredRows
from calibrant.domain.tally import State
from calibrant.domain.threshold import Prices, ThresholdRule
from calibrant.domain.times import DAY, format_duration, to_datetime
from calibrant.errors import InvalidInput
from calibrant.schemas.tracking import BacktestDay, BacktestSummary, StrategyFigures
from calibrant.stats.calibrators import fit_calibrator
from calibrant.stats.metrics import log_losses, quality_of
from calibrant.stats.thresholds import Sweep
from calibrant.stats.tracking import DailyLabels
from calibrant.stats.weights import count_strata, stratum_of, weigh

MOST_CASES, LONGEST_DAYS = 20_000_000, 3653
_REFIT_EVERY, _REFIT_DAYS, _FEWEST_TO_REFIT = 7, 30, 10
_TRAFFIC_DAYS = 7  # as for a server, a cap on flags is held on the last week's predictions
_WORTH_SAYING = 0.001  # of the log loss
_USUAL_WAIT = 7  # days from the first label to the first mature one


@dataclass(frozen=True)
class Decisions:
    """How probabilities become flags. A stored version also has its own choice, a sweep and amounts."""

    rule: ThresholdRule
    choice: Choice | None = None
    sweep: Sweep | None = None  # of the fit rows
    amounts: Floats | None = None  # of each case; NaN where it has none

    def amounts_of(self, rows: slice) -> Floats:
        return np.full(rows.stop - rows.start, np.nan) if self.amounts is None else self.amounts[rows]

    def prices(self, cases: int) -> Prices | None:
        """A case without an amount counts as one with the median amount."""
        if not self.rule.has_costs:
            return None
        amounts = self.amounts_of(slice(0, cases))
        typical = 0.0 if np.isnan(amounts).all() else float(np.nanmedian(amounts))
        return self.rule.prices(np.nan_to_num(amounts, nan=typical))


@dataclass(frozen=True)
class Served:
    """What one strategy gave each case."""

    probability: Floats
    actions: Ints | None
    versions: int

    @property
    def flagged(self) -> Bools | None:
        return None if self.actions is None else np.asarray(self.actions == Action.FLAG)


@dataclass(frozen=True)
class Backtest:
    summary: BacktestSummary
    tracking: Served


def backtest(
    cases: PastCases, start: Start, decisions: Decisions | None, label_delay: int | None
) -> Backtest:
    """`label_delay` is only reported: each case says when its label became known."""
    _check_span(cases)
    judged = _Judged.of(cases, start)
    looks, tracked, refitted = [], [], []
    refit: Correction | None = None
    first_learnt = int(cases.times[-1])
    for number, look in enumerate(replay(cases, start)):
        if number % _REFIT_EVERY == 0:
            refit = _refit(look.labels) or refit
        if len(look.labels.days):
            first_learnt = min(first_learnt, look.at)
        looks.append(look._replace(labels=_NO_LABELS))  # each holds a year of sums
        tracked.append(look.correction)
        refitted.append(refit)
    calibrated = start.reference is not None and start.reference.calibrated
    never, tracking, weekly = (
        _serve(cases, looks, corrections, decisions, calibrated)
        for corrections in ([None] * len(looks), tracked, refitted)
    )
    baseline = quality_of(*judged.of_strategy(never)).log_loss
    prices = decisions.prices(len(cases.times)) if decisions else None
    figures = [judged.figures(each, baseline, prices) for each in (never, tracking, weekly)]
    change = figures[1].log_loss_change
    paused = Counter(look.pause.cause for look in looks if look.pause)
    summary = BacktestSummary(
        verdict="no_gain" if abs(change) < _WORTH_SAYING else "helps" if change < 0 else "hurts",
        summary=_in_words(figures[1], figures[2], paused.total())
        + _wait_for_labels(cases, start, first_learnt, label_delay),
        label_delay=None if label_delay is None else format_duration(label_delay),
        cases=len(cases.times),
        labelled=int((judged.weights > 0).sum()),
        since=to_datetime(cases.times[0]),
        until=to_datetime(cases.times[-1]),
        never=figures[0],
        tracking=figures[1],
        weekly_refit=figures[2],
        paused_days=paused,
        days=[
            judged.day(look, never, tracking, weekly) for look in looks if look.rows.stop > look.rows.start
        ],
    )
    return Backtest(summary, tracking)


_NO_LABELS = DailyLabels(np.empty(0, np.int64), *np.empty((3, 0, 0)))


def check_size(cases: int) -> None:
    """Call it before the cases are brought into memory."""
    if cases > MOST_CASES:
        raise InvalidInput(
            f"A backtest holds its cases in memory and takes at most {MOST_CASES:,}, but there are "
            f"{cases:,}. Backtest a random sample of the rows, or their last year."
        )


def _check_span(cases: PastCases) -> None:
    days = int(cases.times[-1] // DAY - cases.times[0] // DAY) + 1 if len(cases.times) else 0
    if days < 2:
        raise InvalidInput(
            "A backtest needs predictions from several days, since tracking learns from one day for the next."
        )
    if days > LONGEST_DAYS:
        first, last = (wording.date(int(time)) for time in cases.times[[0, -1]])
        raise InvalidInput(
            f"The predictions run from {first} to {last}, and a backtest covers at most ten years. Check "
            "their times, or leave out the oldest."
        )


def _refit(labels: DailyLabels) -> Correction | None:
    """Fits Platt's map to the newest month of the labels that tracking had. None if they are too few."""
    recent = labels.days > labels.days.max(initial=0) - _REFIT_DAYS
    labelled, positives, expected = (
        each[recent].sum(axis=0) for each in (labels.labelled, labels.positives, labels.expected)
    )
    if min(positives.sum(), (labelled - positives).sum()) < _FEWEST_TO_REFIT:
        return None
    used = labelled > 0
    log_odds = np.clip(logit(np.minimum(expected[used] / labelled[used], 1)), -REACH, REACH)
    classes = np.repeat([True, False], len(log_odds))
    weights = np.append(positives[used], (labelled - positives)[used])
    fit = fit_calibrator("sigmoid", np.tile(log_odds, 2), classes, bounded=False, weights=weights)
    return Correction(fit.c, fit.a - 1)


def _serve(
    cases: PastCases,
    looks: Sequence[Look],
    corrections: Sequence[Correction | None],
    decisions: Decisions | None,
    calibrated: bool,
) -> Served:
    probability, actions = cases.probability.copy(), np.zeros(len(cases.times), np.int64)
    choice, active, versions = decisions.choice if decisions else None, None, 0
    for look, correction in zip(looks, corrections, strict=True):
        is_new, active = correction != active, correction
        versions += is_new
        if correction:
            probability[look.rows] = correction(cases.probability[look.rows])
        if decisions:
            if is_new or choice is None:
                choice = _choose(cases, look, correction, replace(decisions, choice=choice), calibrated)
            actions[look.rows] = choice.actions(probability[look.rows], decisions.amounts_of(look.rows))
    return Served(probability, actions if decisions else None, versions)


def _choose(
    cases: PastCases, look: Look, correction: Correction | None, decisions: Decisions, calibrated: bool
) -> Choice:
    """On the first day nothing has been served, so a cap is held on that day's own probabilities."""
    end = look.rows.start or look.rows.stop
    first = int(cases.times.searchsorted(cases.times[end - 1] - _TRAFFIC_DAYS * DAY, side="right"))
    days = int(cases.times[end - 1] // DAY - cases.times[first] // DAY) + 1
    scores, amounts = cases.probability[first:end], decisions.amounts_of(slice(first, end))
    recent = ScoredRows(np.zeros(len(scores), np.bool_), scores, scores, amounts=amounts)
    traffic, calibrator = (
        Traffic(recent, len(recent) / min(days, _TRAFFIC_DAYS)),
        Calibrator("none", correction=correction),
    )
    rule, sweep = decisions.rule, decisions.sweep
    if correction and sweep:
        rule = corrected_rule(rule, calibrated=calibrated)
        sweep = corrected_sweep(sweep, Correction(), correction, calibrated=calibrated)
    return choose_thresholds(rule, calibrator, sweep or traffic.cases(calibrator), traffic, decisions.choice)


@dataclass(frozen=True)
class _Judged:
    """The labels that the strategies are judged on. A case without one has no weight."""

    labels: Bools
    weights: Floats

    @classmethod
    def of(cls, cases: PastCases, start: Start) -> "_Judged":
        labelled = np.isin(cases.state, [State.NEGATIVE, State.POSITIVE])
        if start.policy.missing_label == "negative":
            labelled |= cases.state == State.UNLABELLED
        mature = cases.times < start.mature_until
        if not (labelled := labelled & mature).any():
            raise InvalidInput("No prediction has a label that counts, so there is nothing to judge by.")
        strata = stratum_of(cases.probability, cases.decision)
        per_label = weigh(count_strata(strata[mature]), count_strata(strata[labelled])).per_label.ravel()[
            strata
        ]
        weights = per_label * labelled
        return cls(cases.state == State.POSITIVE, weights if weights.any() else labelled.astype(np.float64))

    def of_strategy(self, served: Served) -> tuple[Floats, Bools, Floats]:
        known = self.weights > 0
        return served.probability[known], self.labels[known], self.weights[known]

    def figures(self, served: Served, baseline: float, prices: Prices | None) -> StrategyFigures:
        quality, cost = quality_of(*self.of_strategy(served)), None
        if prices and served.actions is not None:
            cost = float(
                np.average(
                    losses(served.actions, self.labels.astype(np.float64), prices), weights=self.weights
                )
            )
        return StrategyFigures(
            log_loss=quality.log_loss,
            log_loss_change=quality.log_loss / baseline - 1,
            brier=quality.brier,
            ece=quality.error.ece,
            cost_per_case=cost,
            flags=None if served.flagged is None else int(served.flagged.sum()),
            versions=served.versions,
        )

    def day(self, look: Look, *strategies: Served) -> BacktestDay:
        labels, weights = self.labels[look.rows], self.weights[look.rows]
        served = [each.probability[look.rows] for each in strategies]
        observed, never, tracking, weekly = (
            float(weights @ each / weights.sum()) if weights.any() else None
            for each in (labels.astype(np.float64), *served)
        )
        totals = [float(weights @ log_losses(each, labels)) for each in served]
        return BacktestDay(
            start=to_datetime(look.at),
            cases=len(labels),
            labelled=int((weights > 0).sum()),
            observed=observed,
            never=never,
            tracking=tracking,
            weekly_refit=weekly,
            tracking_saved=totals[0] - totals[1],
            weekly_refit_saved=totals[0] - totals[2],
            paused=look.pause.cause if look.pause else None,
        )


def _in_words(tracking: StrategyFigures, weekly: StrategyFigures, paused_days: int) -> str:
    versions, change = wording.counted(tracking.versions, "version"), tracking.log_loss_change
    if not tracking.versions:
        text = "Tracking would not have helped: it would have made no version."
    elif change <= -_WORTH_SAYING:
        text = f"Tracking would have {_effect(change)}, with {versions}."
    else:
        text = f"Tracking would not have helped: its {versions} would have {_effect(change)}."
    better = ", which is better" if weekly.log_loss_change < min(change, 0) - _WORTH_SAYING else ""
    text += f" A weekly refit would have {_effect(weekly.log_loss_change)}{better}."
    if paused_days:
        text += f" Tracking would have been paused on {wording.counted(paused_days, 'day')}."
    return text


def _wait_for_labels(cases: PastCases, start: Start, first_learnt: int, label_delay: int | None) -> str:
    """Says why tracking began late or never, which would otherwise pass for a model that needs none."""
    first_known = int(cases.known_at[cases.state != State.TREATED].min(initial=NEVER))
    if cases.times[-1] < first_known < NEVER and start.policy.missing_label == "ignore":
        loaded = " If the labels were loaded afterwards, give the label delay that they really had."
        return f" No label was known before the last prediction.{loaded if label_delay is None else ''}"
    if (waited := (first_learnt - first_known) // DAY) > _USUAL_WAIT and start.policy.label_maturity is None:
        return (
            f" No label counted for {waited} days after the first was known, because others were still "
            "missing. A server waits less if its policy states the label maturity."
        )
    return ""


def _effect(change: float) -> str:
    if abs(change) < _WORTH_SAYING:
        return "left the log loss as it was"
    return f"{'cut' if change < 0 else 'raised'} the log loss by {abs(change):.1%}"
