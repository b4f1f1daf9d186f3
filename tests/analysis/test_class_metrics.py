import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss

from calibrant.analysis.class_metrics import class_metrics_of
from calibrant.stats.metrics import quality_of

NAMES = list("abcde")


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(2000, len(NAMES)))
    return softmax(1.5 * logits, axis=1), (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_metrics_are_scikit_learns(rows, weighted):
    probabilities, labels = rows
    weights = np.random.default_rng(1).uniform(0.1, 9, len(labels)) if weighted else None
    found = class_metrics_of(NAMES, probabilities, labels, weights)
    assert found.log_loss == pytest.approx(log_loss(labels, probabilities, sample_weight=weights))
    assert found.brier == pytest.approx(brier_score_loss(labels, probabilities, sample_weight=weights))
    top = probabilities.argmax(axis=1)
    assert found.accuracy == pytest.approx(accuracy_score(labels, top, sample_weight=weights))
    eces = [quality_of(probabilities[:, k], labels == k, weights).error.ece for k in range(len(NAMES))]
    assert [row.ece for row in found.by_class] == pytest.approx(eces)
    assert found.classwise_ece == pytest.approx(np.mean(eces))
    confidence = probabilities.max(axis=1)
    assert found.top_label_ece == pytest.approx(quality_of(confidence, top == labels, weights).error.ece)
    assert (found.labelled, found.unknown) == (len(labels), 0)
    assert len(found.by_coverage) > 10
    for point in found.by_coverage:
        kept = confidence >= point.threshold
        assert point.coverage == pytest.approx(np.average(kept, weights=weights))
        within = None if weights is None else weights[kept]
        assert point.accuracy == pytest.approx(accuracy_score(labels[kept], top[kept], sample_weight=within))


def test_an_unknown_class_is_a_class_of_probability_zero_but_has_no_log_loss(rows):
    probabilities, labels = rows
    labels[:100] = -1
    found = class_metrics_of(NAMES, probabilities, labels)
    assert found.unknown == 100
    assert found.brier == pytest.approx(brier_score_loss(labels, np.pad(probabilities, ((0, 0), (1, 0)))))
    assert found.log_loss == pytest.approx(log_loss(labels[100:], probabilities[100:]))
    assert found.accuracy == pytest.approx(np.mean(probabilities.argmax(axis=1) == labels))
