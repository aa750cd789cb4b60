"""The survey's models and their simulated data."""

import functools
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
