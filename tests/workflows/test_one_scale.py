"""A probability is never ranked against a density."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from sklearn.linear_model import BayesianRidge

import bayesaudit as ba
from bayesaudit.models.pymc.problem import PyMCProblem

COUNTS = np.repeat([0, 1, 2], [114, 5, 1])
FEW, AMOUNTS = np.array([0, 1, 2, 3]), np.array([0.0, 0.4, 1.0, 3.0])
ALL, NONE = [True] * 4, [False] * 4


def model_of(likelihood, values):
    with pm.Model() as model:
        likelihood(pm.LogNormal("a", 0, 1), values)
    return model


def poisson(a, y):
    pm.Poisson("y", a, observed=y)


def normal(a, y):
    pm.Normal("y", 0, a, observed=y)


def censored(a, y):
    pm.Censored("y", pm.Exponential.dist(a), None, 3, observed=y)


def rounded(a, y):
    def dist(sd, size):
        return pm.math.round(pm.Normal.dist(0, sd, size=size))

    pm.CustomDist("y", a, dist=dist, observed=y)


def written(logp):
    return lambda a, y: pm.CustomDist("y", a, logp=logp, observed=y)


@pytest.mark.parametrize(
    ("likelihood", "values", "expected"),
    [
        (poisson, FEW * 1.0, ALL),
        (normal, FEW, NONE),
        (normal, AMOUNTS * 1e9, NONE),
        (normal, AMOUNTS * 1e-9, NONE),
        (rounded, FEW, ALL),
        (censored, AMOUNTS, [False, False, False, True]),
        (
            lambda a, y: pm.Censored("y", pm.Normal.dist(0, a), 0, 300, observed=y),
            AMOUNTS * 100,
            [True, False, False, True],
        ),
        (lambda a, y: pm.Censored("y", pm.Poisson.dist(a), None, 3.0, observed=y), FEW, ALL),
        (lambda a, y: pm.ZeroInflatedPoisson("y", 0.5, a, observed=y), FEW, ALL),
        (lambda a, y: pm.HurdleGamma("y", 0.5, a, 1, observed=y), AMOUNTS, [True, *NONE[1:]]),
        (lambda a, y: pm.HurdleLogNormal("y", 0.5, 0, a, observed=y), FEW, [True, *NONE[1:]]),
        (lambda a, y: pm.TruncatedNormal("y", 0, a, lower=0, upper=3, observed=y), AMOUNTS, NONE),
        (lambda a, y: pm.Laplace("y", 1, a, observed=y), AMOUNTS, NONE),
        (lambda a, y: pm.Dirichlet("y", [a, a], observed=y), [[0.3, 0.7]] * 4, NONE),
        (written(lambda y, a: pm.logp(pm.Poisson.dist(1000 * a), y)), FEW + 1000, ALL),
        (written(lambda y, a: y * np.log(a) - (y + 1) * np.log1p(a)), FEW, ALL),
        (written(lambda y, a: pm.logp(pm.Normal.dist(50, 3 * a), y)), FEW, NONE),
        (written(lambda y, a: np.log(a) * (FEW < 3) - a * y), AMOUNTS, [*NONE[1:], True]),
    ],
)
def test_the_rows_that_have_a_probability_are_found(likelihood, values, expected):
    assert PyMCProblem.of(model_of(likelihood, values)).atoms().tolist() == expected


@pytest.mark.parametrize("by", ["loo", "evidence", "cv"])
@pytest.mark.parametrize(
    ("likelihood", "values", "other"),
    [
        (poisson, COUNTS, normal),
        (poisson, COUNTS, ba.GaussianMean("y")),
        (censored, AMOUNTS, ba.LinearRegression("y ~ 1")),
    ],
)
def test_a_probability_beside_a_density_is_refused(by, likelihood, values, other):
    other = model_of(other, values) if callable(other) else other
    models = {"density": other, "mass": model_of(likelihood, values)}
    with pytest.raises(ba.InputError, match="'mass' gives a probability where 'density' gives"):
        ba.compare(models, pd.DataFrame({"y": values}), by=by)


def test_nested_cross_validation_refuses_it_of_an_estimator_too():
    models = {"counts": model_of(poisson, COUNTS), "line": BayesianRidge()}
    with pytest.raises(ba.InputError, match="not on one scale"):
        ba.nested_cv(models, (np.arange(120), COUNTS))


def test_the_squared_loss_compares_them_and_gives_no_evidence():
    with pm.Model() as counts:
        pm.Poisson("y", pm.Gamma("rate", 1, 1), observed=COUNTS)
    models = {"counts": counts, "mean": ba.GaussianMean()}
    table = ba.compare(models, COUNTS, by="cv", loss="squared", folds=2, seed=0).table
    assert np.isfinite(table["elpd"]).all()
    assert table[["log_evidence", "probability"]].isna().all(axis=None)
