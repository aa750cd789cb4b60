import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import bayesaudit as ba
from bayesaudit.data import dataset
from bayesaudit.data.level_statistics import statistics_of


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    codes = rng.permutation(np.repeat(np.arange(730), rng.integers(1, 4, 730)))
    table = pd.DataFrame(rng.normal(size=(len(codes), 3)), columns=["y", "x", "z"])
    table["y"] += rng.normal(size=730)[codes]
    month, weight = rng.integers(12, size=len(codes)), rng.uniform(0.5, 2, len(codes))
    return table.assign(g=[f"g{code}" for code in codes], month=month, w=weight)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + g + z",
        "y ~ 0 + g",
        "y ~ C(month) + g",
        "y ~ x + C(g, Sum) + z",
        "y ~ 0 + C(g, Sum)",
    ],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_blocks_of_many_levels_give_the_cross_product(table, formula, weights, monkeypatch):
    request = ba.LinearRegression(formula, weights=weights).request
    rows = dataset.prepare(table, request).rows()
    monkeypatch.setattr(dataset, "MAX_ENCODED_CELLS", 0)
    monkeypatch.setattr(dataset, "BLOCK_CELLS", 300_000)
    streamed = dataset.prepare(table, request)
    assert not streamed.in_memory
    found = statistics_of(streamed)
    columns = np.hstack([rows.predictors, rows.observed]) - found.origin
    columns = np.insert(columns, 0, 1.0, axis=1)
    each = table["w"].to_numpy() if weights else np.ones(len(table))
    assert not np.tril(found.factor, -1).any()
    np.testing.assert_allclose(found.factor.T @ found.factor, columns.T * each @ columns, atol=1e-9)
    assert (found.count, found.log_weight) == (len(table), pytest.approx(np.log(each).sum()))


def test_the_posterior_of_many_levels_is_that_of_dense_algebra(table):
    prior = ba.priors.Normal(0, 0.5)
    fit = ba.fit(ba.LinearRegression("y ~ x + g", prior=prior, noise_sd=1.0), table)
    columns = np.insert(fit.problem.rows.predictors, 0, 1.0, axis=1)
    cov = np.linalg.inv(columns.T @ columns + 2 * np.eye(columns.shape[1]))
    np.testing.assert_allclose(fit.summary()["mean"], cov @ columns.T @ table["y"], atol=1e-9)
    np.testing.assert_allclose(fit.summary()["sd"], np.sqrt(cov.diagonal()), rtol=1e-9)
    rows = multivariate_normal(cov=np.eye(len(table)) + columns @ columns.T / 2)
    assert fit.log_evidence().value == pytest.approx(rows.logpdf(table["y"]), abs=1e-7)


def test_a_nested_category_has_the_posterior_of_dense_algebra(table):
    nested = table.assign(h=table["g"].str[:3])
    model = ba.LinearRegression("y ~ x + h + g", prior=ba.priors.Normal(0, 0.5), noise_sd=1.0)
    with pytest.warns(ba.InferenceWarning, match="collinear"):
        fit = ba.fit(model, nested)
    columns = np.insert(fit.problem.rows.predictors, 0, 1.0, axis=1)
    cov = np.linalg.inv(columns.T @ columns + 2 * np.eye(columns.shape[1]))
    np.testing.assert_allclose(fit.summary()["mean"], cov @ columns.T @ table["y"], atol=1e-9)
    np.testing.assert_allclose(fit.summary()["sd"], np.sqrt(cov.diagonal()), rtol=1e-9)
    rows = multivariate_normal(cov=np.eye(len(table)) + columns @ columns.T / 2)
    assert fit.log_evidence().value == pytest.approx(rows.logpdf(table["y"]), abs=1e-7)


@pytest.mark.parametrize("prior", [None, ba.priors.Normal(0, 0.5)])
def test_only_levels_that_tie_may_pass_the_limit_of_dense_algebra(table, prior, monkeypatch):
    monkeypatch.setattr("bayesaudit.models.linear.size.MAX_DENSE_ORDER", 700)
    for formula in ("y ~ x + g", "y ~ x + C(g, Sum)"):
        ba.fit(ba.LinearRegression(formula, prior=prior, noise_sd=1.0), table)
    with pytest.raises(ba.InputError, match=r"would not fit in memory.*\(1 \| g\)"):
        ba.fit(ba.LinearRegression("y ~ x + g", prior=prior, noise_sd=1.0, weights="w"), table)
    ridge = ba.LinearRegression("y ~ x + g", prior=ba.priors.Ridge(1.0), weights="w")
    with pytest.warns(ba.InferenceWarning, match="point estimate"):
        assert len(ba.fit(ridge, table).summary()) > 730
