"""Logistic regression and the Gaussian classifier, beside scikit-learn and PyMC."""

import functools
import os
import time
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

import bayesaudit as ba
from benchmarks.harness import Row, Timing, correlated_regression, least_ess, timed, timed_once

ACCURACY = 1e-6
SOLVERS = {"newton-cholesky": 1e-4, "newton-cg": 1e-6, "lbfgs": 1e-8}
"""The tolerance at which each is first tried. It is tightened until the answer is accurate."""


def two_classes(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Correlated predictors, and classes whose log odds have an sd of 2."""
    predictors, signal = correlated_regression(rows, columns)
    logits = 2 * signal / signal.std()
    return predictors, (np.random.default_rng(1).logistic(size=rows) < logits).astype(int)


def logistic_map() -> Iterator[Row]:
    yield beside_the_fastest_solver("10⁶ × 50", two_classes(1_000_000, 50), SOLVERS)


def wide_logistic_map() -> Iterator[Row]:
    """Each solver is tried at the tolerance that it has been seen to need."""
    solvers = {"newton-cholesky": 1e-6, "newton-cg": 1e-8, "lbfgs": 1e-10}
    yield beside_the_fastest_solver("5,000 × 2,000", two_classes(5000, 2000), solvers, repeats=0)


def beside_the_fastest_solver(
    size: str, data: tuple[np.ndarray, np.ndarray], solvers: dict[str, float], repeats: int = 2
) -> Row:
    """Both sides minimise the same objective."""
    from sklearn.linear_model import LogisticRegression

    model = ba.LogisticRegression(prior=ba.priors.Ridge(1.0))

    def peer(solver: str, tol: float) -> np.ndarray:
        fit = LogisticRegression(solver=solver, tol=tol, max_iter=2000).fit(*data)
        return np.concatenate([fit.intercept_, fit.coef_[0]])

    with warnings.catch_warnings(action="ignore", category=ba.InferenceWarning):
        ours = timed(lambda: ba.fit(model, data, method="map").summary()["mean"].to_numpy())
    truth = peer("newton-cholesky", 1e-12)
    error = np.abs(ours.result - truth).max()
    assert error < ACCURACY
    timings = {}
    for solver, loosest in solvers.items():
        for tol in loosest / 10.0 ** np.arange(4):
            call = functools.partial(peer, solver, tol)
            theirs = timed(call, repeats) if repeats else timed_once(call)
            if np.abs(theirs.result - truth).max() < ACCURACY:
                timings[solver] = theirs
                break
    fastest = min(timings, key=lambda solver: timings[solver].seconds)
    return Row(
        f"logistic MAP, {size}, to 1e-6",
        f"scikit-learn's fastest solver, {fastest}",
        timings[fastest],
        ours,
        target=2,
        note=f"our largest error is {error:.0e}",
    )


def separable_classes() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    codes, x, effects = rng.integers(35, size=4500), rng.normal(size=4500), rng.normal(size=35)

    def fit_and_loo(classes: np.ndarray) -> bool:
        table = pd.DataFrame({"y": classes, "x": x, "g": codes})
        fit = ba.fit(ba.LogisticRegression("y ~ x + C(g)"), table, seed=0)
        fit.loo()
        return fit.problem.is_separable

    theirs = timed(lambda: fit_and_loo(rng.logistic(size=4500) < x + effects[codes]), repeats=1)
    ours = timed(lambda: fit_and_loo(effects[codes] > 0), repeats=1)
    assert (theirs.result, ours.result) == (False, True)
    job = "fit and LOO where 35 levels separate the classes, 4,500 rows"
    yield Row(job, "the same size, not separable", theirs, ours, target=0.2)


def logistic_nuts() -> Iterator[Row]:
    import pymc as pm

    data, model = two_classes(20_000, 20), ba.LogisticRegression()
    sample = functools.partial(
        pm.sample, model=model.to_pymc(data), chains=4, cores=os.cpu_count(), quiet=True
    )
    # A whole run takes most of a minute, so a short one does the compiling and the importing.
    sample(draws=10, tune=10, random_seed=0)
    started = time.perf_counter()
    draws = sample(random_seed=1)
    theirs = Timing(time.perf_counter() - started, result=draws)
    ours = timed(lambda: ba.fit(model, data, method="nuts", seed=1))
    tree = ours.result.to_arviz(log_likelihood=False, predictive=False)
    yield Row(
        "logistic NUTS ESS/s, 20,000 × 20",
        "pm.sample on to_pymc",
        theirs,
        ours,
        target=10,
        work=(least_ess(theirs.result), least_ess(tree)),
    )


def gaussian_classifier() -> Iterator[Row]:
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

    predictors, _ = correlated_regression(1_000_000, 20)
    rng = np.random.default_rng(1)
    classes = rng.integers(3, size=len(predictors))
    predictors = predictors * (1 + classes[:, None] / 4) + rng.normal(0, 0.2, (3, 20))[classes]
    peer, model = QuadraticDiscriminantAnalysis(), ba.GaussianClassifier()
    theirs = timed(lambda: peer.fit(predictors, classes).predict_proba(predictors))
    ours = timed(lambda: ba.fit(model, (predictors, classes)).predict_proba(predictors))
    gap = np.abs(ours.result.to_numpy() - theirs.result).max()
    yield Row(
        "GaussianClassifier fit and predict, 10⁶ × 20",
        "QuadraticDiscriminantAnalysis",
        theirs,
        ours,
        target=2,
        note=f"probabilities differ by at most {gap:.0e}",
    )


JOBS = (logistic_map, wide_logistic_map, separable_classes, logistic_nuts, gaussian_classifier)
