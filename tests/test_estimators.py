import numpy as np
import pandas as pd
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


def test_labels_types_and_masks_reach_the_model():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=30), "g": pd.Categorical([1, 2, 3] * 10)})
    y = X.a + 5 * (X.g == 2) + rng.normal(size=30)
    means = {"g[T.3]": 0, "g[T.2]": 5, "a": 1, "Intercept": 0}
    prior = ba.priors.NormalInverseGamma(means, 1, 2, 1)
    expected = ba.fit(ba.LinearRegression(prior=prior), (X, y)).predict(X)["mean"]
    np.testing.assert_allclose(ba.BayesianRegressor(prior).fit(X, y).predict(X), expected)
    with pytest.raises(ba.InputError, match="different orders"):
        ba.BayesianRegressor().fit(X, y[::-1])
    with pytest.raises(ValueError, match="same order"):
        ba.BayesianRegressor().fit(X, y.to_numpy()).predict(X[["g", "a"]])
    masked = np.ma.masked_equal(X[["a"]].mask(X.index.to_series() == 4, -999, axis=0), -999)
    with pytest.warns(ba.InferenceWarning, match="1 of 30"):
        regressor = ba.BayesianRegressor().fit(masked, y)
    assert regressor.coef_ == pytest.approx(
        ba.BayesianRegressor().fit(X[["a"]].drop(4), y.drop(4)).coef_
    )
    with pytest.warns(ba.InferenceWarning, match="1 of 30"):
        assert ba.BayesianMixture().fit_predict(masked)[3:6].tolist() == [0, -1, 0]
