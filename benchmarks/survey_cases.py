"""The survey's models, their simulated data, and their peers."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

import bayesaudit as ba
from benchmarks.harness import correlated_regression


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int = 10
    groups: int = 3
    """Classes, components, outputs or a category's levels."""


@functools.lru_cache(maxsize=1)
def numbers(shape: Shape) -> Any:
    return correlated_regression(shape.rows, shape.columns)


def outputs(shape: Shape) -> Any:
    predictors, rng = numbers(shape)[0], np.random.default_rng(1)
    signal = predictors @ rng.standard_normal((shape.columns, shape.groups))
    return predictors, signal + rng.standard_normal(signal.shape)


def classes(shape: Shape) -> Any:
    predictors, rng = numbers(shape)[0], np.random.default_rng(1)
    scores = predictors @ rng.standard_normal((shape.columns, shape.groups)) / shape.columns**0.5
    return predictors, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def two_classes(shape: Shape) -> Any:
    return classes(replace(shape, groups=2))


def clusters(shape: Shape) -> Any:
    rng = np.random.default_rng(1)
    centres = 4 * rng.standard_normal((shape.groups, shape.columns))
    noise = rng.standard_normal((shape.rows, shape.columns))
    return centres[rng.integers(shape.groups, size=shape.rows)] + noise


def levels(shape: Shape) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    level, x = rng.integers(shape.groups, size=shape.rows), rng.standard_normal(shape.rows)
    y = x + rng.standard_normal(shape.groups)[level] + rng.standard_normal(shape.rows)
    return pd.DataFrame({"y": y, "above": y > 0, "x": x, "level": [f"l{i}" for i in level]})


@dataclass(frozen=True)
class Case:
    """A model and data for it, at any shape."""

    model: Callable[[Shape], Any]
    data: Callable[[Shape], Any]


def regression(prior: Callable[[], Any] = lambda: None, data: Any = numbers, **more: Any) -> Case:
    return Case(lambda _: ba.LinearRegression(prior=prior(), **more), data)


def mixture(covariance: str = "full") -> Case:
    return Case(lambda shape: ba.GaussianMixture(shape.groups, covariance=covariance), clusters)


PENALTY = 20.0
CASES = {
    "regression": regression(),
    "Normal prior": regression(lambda: ba.priors.Normal(0, 10, ba.priors.HalfCauchy(1))),
    "Hierarchical": regression(lambda: ba.priors.Hierarchical(1, 1)),
    "EmpiricalBayes": regression(lambda: ba.priors.EmpiricalBayes()),
    "ARD": regression(lambda: ba.priors.ARD()),
    "Ridge": regression(lambda: ba.priors.Ridge(PENALTY)),
    "Lasso": regression(lambda: ba.priors.Lasso(PENALTY)),
    "Lq": regression(lambda: ba.priors.Lq(PENALTY, 1.5)),
    "outputs": regression(data=outputs),
    "diagonal outputs": regression(data=outputs, noise="diagonal"),
    "levels": Case(lambda _: ba.LinearRegression("y ~ x + level"), levels),
    "mean": Case(lambda _: ba.GaussianMean(), lambda shape: numbers(shape)[1]),
    "vector mean": Case(lambda _: ba.GaussianMean(), lambda shape: numbers(shape)[0]),
    "proportion": Case(lambda _: ba.Proportion(), lambda shape: two_classes(shape)[1]),
    "logistic": Case(lambda _: ba.LogisticRegression(), two_classes),
    "logistic levels": Case(lambda _: ba.LogisticRegression("above ~ x + level"), levels),
    "softmax": Case(lambda _: ba.LogisticRegression(), classes),
    "Gaussian classifier": Case(lambda _: ba.GaussianClassifier(), classes),
    "discriminant": Case(lambda _: ba.LinearDiscriminant(), classes),
    "mixture": mixture(),
    "diagonal mixture": mixture("diagonal"),
    "spherical mixture": mixture("spherical"),
    "tied mixture": mixture("tied"),
}


@dataclass(frozen=True)
class Peer:
    """A scikit-learn estimator, with its options at a shape."""

    module: str
    name: str
    options: Callable[[Shape], dict[str, Any]] = lambda _: {}

    def estimator(self, shape: Shape) -> Any:
        module = importlib.import_module(f"sklearn.{self.module}")
        return getattr(module, self.name)(**self.options(shape))

    def fit(self, shape: Shape, data: Any) -> Any:
        if isinstance(data, pd.DataFrame):
            data = pd.get_dummies(data[["x", "level"]], drop_first=True, dtype=float), data["y"]
        return self.estimator(shape).fit(*(data if isinstance(data, tuple) else (data,)))


def mixture_peer(name: str, covariance: str = "full") -> Peer:
    options = {"covariance_type": covariance, "random_state": 0, "n_init": 10}
    return Peer("mixture", name, lambda shape: {"n_components": shape.groups, **options})


BAYESIAN_RIDGE = Peer("linear_model", "BayesianRidge")
LOGISTIC = Peer(
    "linear_model", "LogisticRegression", lambda _: {"solver": "newton-cholesky", "tol": 1e-6}
)
PEERS = {
    ("regression", "exact"): BAYESIAN_RIDGE,
    ("levels", "exact"): BAYESIAN_RIDGE,
    ("EmpiricalBayes", "exact"): BAYESIAN_RIDGE,
    ("regression", "ml"): Peer("linear_model", "LinearRegression"),
    ("ARD", "exact"): Peer("linear_model", "ARDRegression"),
    ("Ridge", "map"): Peer("linear_model", "Ridge", lambda _: {"alpha": PENALTY}),
    ("Lasso", "map"): Peer(
        "linear_model",
        "Lasso",
        lambda shape: {
            "alpha": PENALTY / 2 / shape.rows,
            "precompute": shape.rows > shape.columns,
            "tol": 1e-8,
            "max_iter": 100_000,
        },
    ),
    ("logistic", "map"): LOGISTIC,
    ("softmax", "map"): LOGISTIC,
    ("Gaussian classifier", "exact"): Peer(
        "discriminant_analysis", "QuadraticDiscriminantAnalysis"
    ),
    ("discriminant", "ml"): Peer(
        "discriminant_analysis", "LinearDiscriminantAnalysis", lambda _: {"solver": "lsqr"}
    ),
    ("mixture", "em"): mixture_peer("GaussianMixture"),
    ("diagonal mixture", "em"): mixture_peer("GaussianMixture", "diag"),
    ("mixture", "vb"): mixture_peer("BayesianGaussianMixture"),
}
"""By case and method: what does the same job."""
