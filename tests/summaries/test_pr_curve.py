import numpy as np
import pytest

from asynclog import AsynclogWarning


@pytest.mark.parametrize("weighted", [False, True])
def test_the_curve_equals_counting_at_each_threshold(log, weighted):
    random = np.random.default_rng(0)
    labels, scores = random.random((20, 25)) < 0.3, random.random((20, 25))
    scores[0, :2] = 0, 1
    weights = random.random(25) if weighted else np.ones(25)
    log.writer.write_pr_curve("pr", 1, labels, scores, weights=weights if weighted else None)
    expected = []
    for threshold in np.linspace(0, 1, 201):
        said = scores >= threshold
        cases = said & labels, said & ~labels, ~said & ~labels, ~said & labels
        tp, fp, tn, fn = ((case * weights).sum() for case in cases)
        expected.append([tp, fp, tn, fn, tp / (tp + fp), tp / (tp + fn)])
    np.testing.assert_allclose(log.value(), np.transpose(expected), atol=1e-9)


def test_a_float32_score_reaches_its_own_threshold(log):
    log.writer.write_pr_curve("pr", 1, [1], np.float32([[0.7]]), num_thresholds=11)
    assert log.value()[0].tolist() == [1] * 8 + [0] * 3


def test_no_positives_gives_zeros_and_no_nan(log):
    log.writer.write_pr_curve("pr", 1, [0, 0], [0.1, 0.6], num_thresholds=3)
    assert log.value().tolist() == [[0] * 3, [2, 1, 0], [0, 1, 2], [0] * 3, [0] * 3, [0] * 3]


def test_nan_scores_are_left_out_with_a_warning(log):
    with pytest.warns(AsynclogWarning, match="1 NaN scores"):
        log.writer.write_pr_curve("pr", 1, [1, 1], [np.nan, 1.000001], num_thresholds=2)
    for tag, scores in [("nan", [np.nan]), ("empty", [])]:
        with pytest.warns(AsynclogWarning, match="skipped"):
            log.writer.write_pr_curve(tag, 1, [1] * len(scores), scores)
    assert log.value()[0].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("labels", "scores", "options", "message"),
    [
        ([0, 1], [-3, 4], {}, "'pr'.*from -3 to 4 look like logits"),
        ([0, 1], [np.nan, np.inf], {}, "logits"),
        ([-1, 1], [0, 1], {}, "not binary"),
        ([0, 2], [0, 1], {}, "not binary"),
        ([0, 1], np.eye(2), {}, "positive class"),
        ([0, 1], [0, 1], {"weights": [1, 2, 3]}, "weights of shape"),
        ([0, 1], [0, 1], {"weights": [1, -1]}, "not negative"),
        ([0, 1], [0, 1], {"num_thresholds": 1}, "from 2 to 100,000"),
        ([0, 1], [0, 1], {"num_thresholds": 10**9}, "from 2 to 100,000"),
    ],
)
def test_bad_input_is_refused(log, labels, scores, options, message):
    log.refuses(message, "write_pr_curve", "pr", 1, labels, scores, **options)
