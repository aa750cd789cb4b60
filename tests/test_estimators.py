import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bayesaudit as ba


@pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")
@pytest.mark.parametrize("name", ["BayesianRegressor", "BayesianMixture"])
def test_scikit_learns_own_checks_pass(name):
    results = check_estimator(getattr(ba, name)(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


def test_the_regressor_in_a_pipeline_is_the_default_model():
    rng = np.random.default_rng(0)
    X = rng.normal(5, 3, size=(40, 2))
    y = X @ [1.0, -2.0] + rng.normal(size=40)
    fit = ba.fit(ba.LinearRegression(), (X, y))
    steps = make_pipeline(StandardScaler(), ba.BayesianRegressor()).fit(X, y)
    predicted = np.column_stack(steps.predict(X, return_std=True))
    np.testing.assert_allclose(predicted, fit.predict(X)[["mean", "sd"]])
    alone = ba.BayesianRegressor().fit(X, y)
    np.testing.assert_allclose([alone.intercept_, *alone.coef_], fit.summary()["mean"][:3])


@pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")
def test_a_search_over_the_mixture_finds_two_clusters():
    labels = np.arange(120) % 2
    X = np.random.default_rng(0).normal(size=(120, 2)) + 12 * labels[:, None] * [1, 0]
    steps = make_pipeline(StandardScaler(), ba.BayesianMixture(method="vb", random_state=0))
    search = GridSearchCV(steps, {"bayesianmixture__n_components": [1, 2]}, cv=2).fit(X)
    assert list(search.predict(X)) == list(labels)
    assert search.best_estimator_[-1].covariances_.shape == (2, 2, 2)
