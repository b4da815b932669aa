import numpy as np
from numpy.testing import assert_allclose
from sklearn.metrics import multilabel_confusion_matrix, precision_recall_fscore_support

import eventsnn as es
from eventsnn.analysis.metrics import class_metrics


def test_metrics_equal_scikit_learns_with_unanswered_samples_and_odd_classes():
    random = np.random.default_rng(0)
    labels = random.integers(0, 4, 200)
    # Class 3 is never predicted, class 4 never occurs, and class 5 does neither.
    answers = random.choice([-1, 0, 1, 2, 4], 200)
    populations = {"input": es.Input(6), "output": es.Rate(6, "linear")}
    network = es.Network(populations, [es.Projection("input", "output", np.eye(6))], encoder=es.Constant(1))

    found = class_metrics(es.evaluate(network, es.Dataset(np.eye(7)[answers, :6], labels)))

    expected = precision_recall_fscore_support(labels, answers, labels=range(6), zero_division=0)
    for name, values in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        assert_allclose(found[name], values)
    negatives = multilabel_confusion_matrix(labels, answers, labels=range(6))[:, 0]
    assert_allclose(found["specificity"], negatives[:, 0] / negatives.sum(axis=1))
    assert_allclose(found["macro"]["f1"], expected[2][:5].mean())
