from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import decomposition, ensemble, mixture, neighbors, preprocessing, svm
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import BayesianRidge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

import bayesaudit as ba
from bayesaudit.workflows.validation import densities

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.lognormal(0, 0.4, (60, 2)) * [1e3, 0.1], columns=["a", "b"])
Y = np.exp(X.a / 1e3 + RNG.normal(0, 0.3, 60))
Gaussian, Scaler = partial(mixture.GaussianMixture, reg_covar=0), preprocessing.StandardScaler


def losses(model, data):
    return ba.cross_validate(model, data, folds=KFold(3), seed=0).pointwise


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(Scaler(), Gaussian()),
        make_pipeline(Scaler().set_output(transform="pandas"), "passthrough", Gaussian()),
        make_pipeline(preprocessing.MinMaxScaler(), decomposition.PCA(whiten=True), Gaussian()),
        make_pipeline(make_pipeline(Scaler()), make_pipeline(Scaler(), Gaussian())),
        GridSearchCV(make_pipeline(Scaler(), Gaussian()), {"gaussianmixture__tol": [0.1]}, cv=2),
    ],
)
def test_an_affine_step_leaves_a_gaussians_density_as_it_was(model):
    np.testing.assert_allclose(losses(model, X), losses(Gaussian(), X), atol=1e-6)


def test_a_logarithm_gains_its_jacobian():
    logged = make_pipeline(preprocessing.FunctionTransformer(np.log, np.exp), Gaussian())
    expected = losses(Gaussian(), np.log(X)) + np.log(X).sum(axis=1)
    np.testing.assert_allclose(losses(logged, X), expected, atol=1e-6)
    target = TransformedTargetRegressor(BayesianRidge(), func=np.log, inverse_func=np.exp)
    expected = losses(BayesianRidge(), (X, np.log(Y))) + np.log(Y)
    np.testing.assert_allclose(losses(target, (X, Y)), expected, atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        mixture.BayesianGaussianMixture(n_components=3, random_state=0),
        make_pipeline(Scaler(), neighbors.KernelDensity(kernel="epanechnikov")),
        make_pipeline(Scaler(), decomposition.PCA(1, whiten=True)),
        decomposition.FactorAnalysis(1),
    ],
)
def test_what_is_scored_integrates_to_one(model):
    rows, line = np.random.default_rng(1).normal(0, [1, 2], (20, 2)), np.arange(-15, 15, 0.1)
    grid = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    log_density = densities.of_inputs(model.fit(rows), grid, rows.std(axis=0))
    assert np.exp(log_density).sum() * 0.01 == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ensemble.IsolationForest(n_estimators=2), "not known to be a log density"),
        (make_pipeline(Scaler(), svm.OneClassSVM()), "not known to be a log density"),
        (neighbors.KernelDensity(metric="manhattan"), "not known to be a log density"),
        (make_pipeline(decomposition.PCA(1), Gaussian()), "PCA is not a smooth, invertible"),
        (make_pipeline(preprocessing.Normalizer(), mixture.GaussianMixture()), "invertible"),
        (make_pipeline(preprocessing.MinMaxScaler(clip=True), Gaussian()), "invertible"),
    ],
)
def test_a_score_that_is_no_density_of_the_rows_is_refused(model, message):
    with pytest.raises(ba.InputError, match=message):
        losses(model, X)


@pytest.mark.parametrize("is_normalised", [False, True])
def test_a_gaussian_process_predicts_with_its_noise(is_normalised):
    x, y, kernel = X[["b"]].to_numpy(), Y.to_numpy(), kernels.RBF(0.1)
    process = GaussianProcessRegressor(kernel, alpha=0.3, optimizer=None, normalize_y=is_normalised)
    centre, scale = (y[20:].mean(), y[20:].std()) if is_normalised else (0, 1)
    covariance = scale**2 * (kernel(x) + 0.3 * np.eye(60))

    def joint(rows):
        return stats.multivariate_normal(None, covariance[np.ix_(rows, rows)]).logpdf(
            y[rows] - centre
        )

    expected = joint(np.r_[20:60]) - joint(np.r_[0, 20:60])
    assert losses(make_pipeline(process), (x, y))[0] == pytest.approx(expected)
    stacked = ensemble.StackingRegressor([("a", BayesianRidge())], process, cv=2)
    with pytest.raises(ba.InputError, match="hides the noise"):
        losses(stacked, (x, y))
