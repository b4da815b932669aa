import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import eventsnn as es
from eventsnn.training.estimator import TieWarning


@parametrize_with_checks([es.SpikingClassifier(16, epochs=5, learning_rate=0.02, threads=1)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_defaults_learn_an_unscaled_table_with_named_classes():
    wine = load_wine()
    x, held_x, y, held_y = train_test_split(wine.data, wine.target_names[wine.target], random_state=0)

    model = es.SpikingClassifier().fit(x, y)

    assert model.score(held_x, held_y) > 0.93
    chip = es.quantize(model.network_, es.Dataset(x, y, model.classes_))
    assert_array_equal(np.array(chip.classes)[es.predict(chip, held_x)], model.predict(held_x))


def test_a_grid_search_over_a_pipeline_finds_the_trained_network():
    pipeline = make_pipeline(PCA(3), es.SpikingClassifier(16, learning_rate=0.02))
    grid = {"spikingclassifier__epochs": [0, 15], "spikingclassifier__encoder": [None, es.PopulationCode()]}

    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss", error_score="raise")
    x, y = load_iris(return_X_y=True)

    assert search.fit(x, y).best_params_["spikingclassifier__epochs"] == 15
    assert search.best_estimator_.score(x, y) > 0.9


def test_a_tie_goes_to_the_commonest_class_with_a_warning():
    model = es.SpikingClassifier(16, epochs=0).fit([[0], [1], [2]], ["a", "b", "b"])

    with pytest.warns(TieWarning, match="1 of 1 samples"):
        assert model.predict([[0]]) == ["b"]


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"encoder": es.Delta()}, "one for tables"),
        ({"training": {"epochs": 3}}, "holds 'epochs'"),
        ({"network": "deep"}, "dictionary"),
        ({"network": {"tau_men": 5}}, "tau_mem"),
    ],
)
def test_wrong_parameters_are_named(parameters, words):
    with pytest.raises(es.Error, match=words):
        es.SpikingClassifier(**parameters).fit([[0], [1]], [0, 1])
