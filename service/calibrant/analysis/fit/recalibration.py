"""A new calibrator for the active estimator, from labelled production rows."""

import hashlib
import math
from dataclasses import dataclass, replace

import numpy as np

from calibrant.analysis.fit.by_segment import with_offsets
from calibrant.analysis.fit.calibration import FitResult, calibrate_classes, choose_method, rule_for
from calibrant.analysis.fit.choice import choose_thresholds
from calibrant.analysis.fit.evaluation import HeldOut, Provenance, evaluate
from calibrant.analysis.fit.sample import Sample
from calibrant.analysis.fit.versions import draft_version
from calibrant.analysis.gate.rows import GateRows
from calibrant.analysis.traffic import Traffic, WeightedRows, describe_rows
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.estimator import scoring_of
from calibrant.domain.rows import StoredRows, confidence
from calibrant.domain.times import to_datetime
from calibrant.domain.version import FitRows, Version
from calibrant.errors import Conflict
from calibrant.schemas.fitting import Method
from calibrant.stats.batches import split_in_time
from calibrant.stats.calibrators import fit_calibrator
from calibrant.stats.design import as_independent
from calibrant.stats.extrapolation import corrected, labels_for
from calibrant.stats.fingerprints import fingerprint_of, scrambled
from calibrant.stats.splits import FOLDS

# As in a first fit. Under drift the newest rows are those that the fit misses most, so the gate gets no more.
_GATE_SHARE = 1 / FOLDS
# With fewer of either class, a fit's own error in the odds passes a third, and it repairs little.
_FEWEST_TO_FIT = 50
_WORTH_A_NOTE = 0.01  # fewer cases without labels than this share of the rows are just a thin tail


@dataclass(frozen=True)
class LabelWindow:
    """The mature labels that a recalibration may use."""

    rows: StoredRows  # oldest first
    description: str
    immature: int  # labels that are newer than the window because they do not count yet
    overlap: float = 1.0  # how many rows count as one, where cases are scored repeatedly

    def split(self, for_gate: int) -> tuple[StoredRows, StoredRows, FitRows]:
        """Returns the rows to fit on, those for the gate, and how to tell them apart later.

        The newest fifth goes to the gate, or another share if a part would have too few of a class.
        """
        labels = self.rows.labels
        for side, (name, found) in zip(("positives", "negatives"), self.rows.sides().items(), strict=True):
            if found < _FEWEST_TO_FIT + for_gate:
                raise self._too_few(side, name, found, for_gate)

        def bounds(order: Ints) -> tuple[int, int]:
            places = np.flatnonzero(labels[order]), np.flatnonzero(~labels[order])
            earliest = max(each[_FEWEST_TO_FIT - 1] + 1 for each in places)
            return earliest, min(each[-for_gate] for each in places)

        keys, fifth = scrambled(self.rows.seqs), round(len(labels) * (1 - _GATE_SHARE))
        order, cut, since, until = split_in_time(
            self.rows.times, keys, lambda order: int(np.clip(fifth, *bounds(order)))
        )
        if cut < bounds(order)[0]:
            raise Conflict(
                f"In the window ({self.description}), one class is nearly all older than the other, so "
                "neither the fit nor the gate would be fair. Check that both are reported, and the policy's "
                "`label_maturity`.",
                code="too_few_labels",
            )
        fit_rows = FitRows(since, int(keys[order[cut]]), tie_until=until)
        return self.rows.take(order[:cut]), self.rows.take(order[cut:]), fit_rows

    def gate_rows(self, fitted: WeightedRows[StoredRows], held: WeightedRows[StoredRows]) -> GateRows:
        notes = [f"The calibrator was fitted on the older rows of the window ({self.description})."]
        if fitted.unchecked_cases > _WORTH_A_NOTE * len(fitted.rows):
            notes.append(
                "Where cases have no usable labels, it keeps the active version's curve, corrected as the "
                "other labels show."
                if fitted.rows.classes is None
                else "Where cases have no usable labels, it carries on the curve that the other labels show."
            )
        return GateRows(held, describe_rows(held.rows), "Wait for more labels.", notes=notes)

    def _too_few(self, side: str, name: str, found: int, for_gate: int) -> Conflict:
        labels, lacking = len(self.rows), _FEWEST_TO_FIT + for_gate - found
        more_labels = math.ceil(lacking * labels / found) if found else None
        at_this_rate = "" if more_labels is None else f", or about {more_labels:,} more labels at this rate"
        waiting = f" Another {self.immature:,} labels are not mature yet." if self.immature else ""
        return Conflict(
            f"Recalibrating needs {lacking:,} more {name}{at_this_rate}. It takes {_FEWEST_TO_FIT} to fit "
            f"and {for_gate:,} for the gate. The window ({self.description}) has {found:,} among "
            f"{labels:,} mature, untreated labels of the active version's scores.{waiting} Wait, or give a "
            "longer `window`.",
            code="too_few_labels",
            extra={f"{side}_needed": lacking, "labels_needed": more_labels},
        )


def recalibrated(
    active: Version,
    fitted: WeightedRows[StoredRows],
    held: WeightedRows[StoredRows],
    fit_rows: FitRows,
    method: Method | None,
    traffic: Traffic | None,
    by: str | None = None,
    overlap: float = 1.0,
) -> Version:
    """Returns a draft whose calibrator is fitted on `fitted` and evaluated on `held`.

    `by` is the key of a segment tag whose values get offsets.
    """
    fit, rows, scores = _refit(active, fitted, method, traffic, by, overlap), fitted.rows, held.rows.scores
    description = f"the newest rows, from {to_datetime(held.rows.times.min()):%Y-%m-%d}"
    before, after = (each.calibrator(scores, held.rows.tags()) for each in (active, fit))
    earlier = active.run_metrics()
    provenance = Provenance(
        "recalibrate",
        active.estimator,
        earlier.scoring if earlier else scoring_of(None),
        hashlib.sha256(rows.scores.astype("<f8").tobytes() + rows.outcomes.tobytes()).hexdigest(),
        columns=earlier.data.model_dump(include={"target", "score_column", "score_columns"})
        if earlier
        else {},
    )
    if fit.sample.row_weights is not None:
        provenance.columns["weight_column"] = "holdout_weight"
    weighted = held.cases(fit.calibrator)
    held_out = HeldOut(
        _sample_of(held, active).judged_by(after), description, before, after, fit.choice, weighted=weighted
    )
    evaluation = evaluate(fit, held_out, provenance)
    class_rates = None
    if fitted.weights is not None:
        # The labelled cases are a risky or a safe part of the traffic, and health compares with all of it.
        probability = np.concatenate(
            [each.calibrated(fit.calibrator) for each in (rows, fitted.unchecked) if len(each)]
        )
        evaluation.data.base_rate = float(np.average(confidence(probability), weights=fitted.all_weights))
        class_rates = np.average(probability, axis=0, weights=fitted.all_weights)
    fingerprints = (*active.fit_rows.fingerprints[:1], fingerprint_of(rows.scores, rows.outcomes))
    draft = draft_version(
        fit, evaluation, provenance, replace(fit_rows, fingerprints=fingerprints), class_rates
    )
    return replace(draft, scores_of=active.scores_of)


def _refit(
    active: Version,
    fitted: WeightedRows[StoredRows],
    asked: Method | None,
    traffic: Traffic | None,
    by: str | None,
    overlap: float,
) -> FitResult:
    rows, sample, compared = fitted.rows, _sample_of(fitted, active), None
    if active.class_names:
        calibrator, compared = calibrate_classes(
            sample, rows.scores, asked, bounded=active.calibrator.bounded
        )
        sample = sample.judged_by(calibrator(rows.scores))
    else:
        calibrator = _refit_curve(active.calibrator, fitted, sample, asked)
    if by is not None:
        calibrator = with_offsets(calibrator, by, rows, sample.row_weights, overlap)
    # A sweep that stood in for a calibrator has done its job.
    rule = replace(active.rule, sweep=False) if active.calibrator.method == "none" else active.rule
    cases = fitted.cases(calibrator)
    choice = choose_thresholds(rule_for(rule, calibrator.method), calibrator, cases, traffic, active.choice)
    return FitResult(sample, rows.scores, calibrator, choice, cases, compared)


def _refit_curve(
    active: Calibrator, fitted: WeightedRows[StoredRows], sample: Sample, asked: Method | None
) -> Calibrator:
    rows, bounded, inherited = fitted.rows, active.bounded, active.method
    # Neither of these can move the level, which is what drifts most.
    kept = None if inherited in ("none", "temperature") else inherited
    method = choose_method(asked or kept, rows.scores, rows.labels, bounded=bounded)
    scores, labels = _with_imputed_labels(fitted, active)
    weights = None
    if sample.row_weights is not None:
        imputed = len(labels) - len(rows)
        each = np.full(imputed, fitted.unchecked_cases / max(imputed, 1))
        weights = as_independent(np.append(sample.row_weights, each), labels)
    return fit_calibrator(method, scores, labels, bounded=bounded, weights=weights)


def _sample_of(labelled: WeightedRows[StoredRows], active: Version) -> Sample:
    """Cases that were picked by their score keep their odds at each score, and so need no weights.

    Held-out cases do need them: their amount picked them too, and their share may have changed.
    """
    rows, weights = labelled.rows, None
    if labelled.weights is not None and (rows.holdout_weights != 1).any():
        weights = np.where(labelled.weights > 0, labelled.weights, 1.0)
    return Sample(
        rows.labels,
        rows.times,
        row_weights=weights,
        amounts=rows.amounts,
        class_names=active.class_names,
        classes=rows.classes,
    )


def _with_imputed_labels(fitted: WeightedRows[StoredRows], active: Calibrator) -> tuple[Floats, Bools]:
    """Returns scores and labels to fit on, with imputed ones that hold the curve where real labels lack."""
    scores, labels = fitted.rows.scores, fitted.rows.labels
    if not (count := min(len(fitted.unchecked), len(labels))):
        return scores, labels
    others = np.quantile(fitted.unchecked.scores, (np.arange(count) + 0.5) / count, method="nearest")
    likeliest = corrected(active(others), active(scores), labels, proof=0)
    return np.append(scores, others), np.append(labels, labels_for(likeliest))
