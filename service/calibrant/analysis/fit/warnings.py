"""What a user should know about a fit before relying on it."""

from collections.abc import Iterator, Sequence

import numpy as np

from calibrant.analysis.fit.calibration import FitResult
from calibrant.analysis.fit.sample import Sample
from calibrant.domain.decision import Choice
from calibrant.domain.features import FeatureSchema, Row
from calibrant.schemas.fitting import FitWarning, RunMetrics, ThresholdReport
from calibrant.schemas.predictions import MAX_AMOUNT
from calibrant.stats.calibrators import runs_backwards

# With fewer of the rarer class, two standard errors of the level exceed the default tolerance of 1.2.
_FEW = 100
# About where isotonic regression catches up with a sigmoid (Niculescu-Mizil and Caruana 2005).
_FEW_FOR_ISOTONIC = 1000
_FEW_TO_EVALUATE = 20
_AUC_LOSS = 0.002  # more than clipping at the ends can cause
_AUC_NO_USE = 0.53
_ACCURACY_NO_USE = 0.02  # above that of always naming the commonest class
_AUC_TOO_GOOD = 0.999
_MOST_UNSEEN = 0.05
_FEW_OF_A_CLASS = 20
_CLASSES_NAMED = 10

_Found = tuple[str, str]  # a warning's code and detail
_NOT_EVALUATED = "not_evaluated", "No rows could be held out, so nothing is known of this version's quality."


def warnings_for(
    fit: FitResult, held_out: Sample | None, evaluation: RunMetrics, on_fit_rows: ThresholdReport
) -> list[FitWarning]:
    if fit.sample.class_names:
        found = [*_of_classes(fit, held_out, evaluation)]
    else:
        found = [*_of_rows(fit, held_out), *_of_ranking(fit, held_out, evaluation)]
    found += _of_actions(on_fit_rows)
    return [*(FitWarning(code=code, detail=detail) for code, detail in found), *needless_review(fit.choice)]


def needless_review(choice: Choice) -> Iterator[FitWarning]:
    """A review pays most at the largest amount, or where a cap turns flags away."""
    rule = choice.rule
    if rule.review_cost is None or choice.adjustment.flag_charge:
        return
    fp, fn = (float(cost[0]) for cost in rule.costs_of(np.array([MAX_AMOUNT])))
    if rule.review_cost >= (most := fp * fn / (fp + fn)):
        yield FitWarning(
            code="review_never_pays",
            detail=f"No case will be sent to review. It costs {rule.review_cost:,g}, and passing or flagging "
            f"is never expected to cost more than {most:,.4g}. Check `review_cost` and the other costs.",
        )


def unseen_categories(schema: FeatureSchema, rows: Sequence[Row]) -> Iterator[FitWarning]:
    for place, feature in enumerate(schema.features):
        if feature.categories:
            unseen = sum(row[place] is not None and row[place] not in feature.spellings for row in rows)
            if unseen > _MOST_UNSEEN * len(rows):
                yield FitWarning(
                    code="unseen_categories",
                    detail=f"In {unseen:,} of {len(rows):,} rows, {feature.name!r} has a category that the "
                    "estimator never saw. Check that the file spells them as its training data did.",
                )


def saved_by_other_release(release: str | None) -> Iterator[FitWarning]:
    if release is not None:
        yield FitWarning(
            code="library_version",
            detail=f"The estimator was saved by scikit-learn {release}, and another release runs it here. "
            "scikit-learn does not promise the same scores, so compare the AUC with the one you measured.",
        )


def _of_actions(on_fit_rows: ThresholdReport) -> Iterator[_Found]:
    if on_fit_rows.expected_cost is None and on_fit_rows.typical_amount is not None:
        yield (
            "no_amounts",
            "The rows have no amounts, so what the rule costs was not evaluated. A file's amounts are named "
            "with `amount_column`.",
        )
    if on_fit_rows.flag_rate == 0:
        yield "flags_nothing", "No row reaches the threshold, so expect no case to be flagged. See the sweep."
    elif on_fit_rows.flag_rate == 1:
        yield "flags_everything", "Every row reaches the threshold, so expect every case to be flagged."


def _of_classes(fit: FitResult, held_out: Sample | None, evaluation: RunMetrics) -> Iterator[_Found]:
    sample, sizes = fit.sample, evaluation.data.classes
    if few := [f"{name!r} has {size}" for name, size in sizes.items() if size < _FEW_OF_A_CLASS]:
        yield (
            "few_of_a_class",
            f"Some classes have too few rows to check their probabilities: {', '.join(few[:_CLASSES_NAMED])}"
            f"{', and others' * (len(few) > _CLASSES_NAMED)}. Recalibrate once more labels have come.",
        )
    if unknown := len(sample) - sum(sizes.values()):
        yield (
            "unknown_classes",
            f"{unknown:,} of the labels name a class that this version has no score for, which no calibrator "
            "can repair. Train or register a version that has it.",
        )
    shares = np.bincount(sample.outcomes + 1, sample.weights)
    if sample.base_rate < shares.max() / shares.sum() + _ACCURACY_NO_USE:
        yield (
            "weak_ranking",
            "The top class is right hardly more often than the commonest class would be. Check that each "
            "score belongs to its class.",
        )
    if sample.labels.all() and len(sample) >= _FEW_OF_A_CLASS * _FEW_TO_EVALUATE:
        yield (
            "suspiciously_good",
            "The top class is right in every row. Check that no input gives the outcome away, and that the "
            "estimator was not trained on these rows.",
        )
    if held_out is None:
        yield _NOT_EVALUATED
    elif len(held_out) < _FEW:
        yield "few_held_out", f"Only {len(held_out)} rows were held out, so their figures are mostly noise."


def _of_rows(fit: FitResult, held_out: Sample | None) -> Iterator[_Found]:
    method, rarer = fit.calibrator.method, fit.sample.rarer_class
    if method == "isotonic" and rarer < _FEW_FOR_ISOTONIC:
        yield (
            "isotonic_few_positives",
            f"Isotonic calibration overfits with only {rarer:,} of the rarer class; it needs about "
            f"{_FEW_FOR_ISOTONIC:,}. Leave out `calibration` for a smoother method.",
        )
    elif method != "none" and rarer < _FEW:
        yield (
            "few_positives",
            f"The calibrator saw only {rarer} of the rarer class, so its probabilities are rough and drift "
            "must be large to show. Recalibrate once more labels have come.",
        )
    if held_out is None:
        yield _NOT_EVALUATED
    elif held_out.rarer_class == 0:
        yield (
            "one_class_held_out",
            "The held-out rows are all of one class, so ranking could not be evaluated.",
        )
    elif held_out.rarer_class < _FEW_TO_EVALUATE:
        yield (
            "few_held_out",
            f"The held-out rows have only {held_out.rarer_class} of the rarer class, so their figures are "
            "mostly noise.",
        )


def _of_ranking(fit: FitResult, held_out: Sample | None, evaluation: RunMetrics) -> Iterator[_Found]:
    before, after = evaluation.metrics_before.roc_auc, evaluation.metrics.roc_auc
    if runs_backwards(fit.scores, fit.sample.labels, fit.sample.fit_weights):
        remedy = (
            "The calibrator turns them round"
            if fit.calibrator.method in ("sigmoid", "temperature")
            else "Set `calibration` to sigmoid to turn them round"
        )
        yield (
            "scores_reversed",
            f"Positives have the lower scores. {remedy}; if that is a surprise, check `positive`.",
        )
    elif len(fit.sweep.thresholds) == 2:
        yield (
            "no_ranking",
            "The scores do not tell the classes apart, so every case gets the same probability.",
        )
    elif before is not None and after is not None and before - after > _AUC_LOSS:
        yield "auc_lowered", f"Calibration lowered AUC from {before:.3f} to {after:.3f} on the held-out rows."
    elif after is not None and after < _AUC_NO_USE and held_out and held_out.rarer_class >= _FEW_TO_EVALUATE:
        yield (
            "weak_ranking",
            f"On the held-out rows the ranking is hardly better than chance (AUC {after:.3f}).",
        )
    if after is not None and after > _AUC_TOO_GOOD and fit.sample.rarer_class >= _FEW:
        yield (
            "suspiciously_good",
            "The held-out rows are ranked almost perfectly. Check that no input gives the outcome away, and "
            "that the estimator was not trained on these rows.",
        )
