"""Regression beside scikit-learn and statsmodels, and how its time grows with the levels."""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import bayesaudit as ba
from benchmarks.harness import Row, Timing, correlated_regression, timed, timed_once


def penalties_and_evidence() -> Iterator[Row]:
    from sklearn.linear_model import ARDRegression, BayesianRidge, Lasso

    data = correlated_regression(1_000_000, 50)
    alpha = 0.05
    jobs = [
        (ba.priors.Lasso(2 * len(data[1]) * alpha), Lasso(alpha, precompute=True, tol=1e-8), 2),
        (ba.priors.EmpiricalBayes(), BayesianRidge(), 10),
        (ba.priors.ARD(), ARDRegression(threshold_lambda=1e12), 5),
    ]
    for prior, peer, target in jobs:
        model = ba.LinearRegression(prior=prior)
        ours = timed(lambda model=model: ba.fit(model, data).summary()["mean"])
        theirs = timed(lambda peer=peer: peer.fit(*data).coef_)
        gap = np.abs(ours.result.to_numpy()[1:-1] - theirs.result).max()
        job, note = f"{type(prior).__name__}, 10⁶ × 50", f"slopes agree to {gap:.0e}"
        yield Row(job, type(peer).__name__, theirs, ours, target, note=note)


def intervals() -> Iterator[Row]:
    import statsmodels.formula.api as smf

    for columns in (3, 10):
        predictors, response = correlated_regression(300_060, columns)
        table = pd.DataFrame(predictors).add_prefix("x")
        formula = f"y ~ {' + '.join(table)}"
        few, new = table.assign(y=response).iloc[:60], table.iloc[60:]
        peer, fit = smf.ols(formula, few).fit(), ba.fit(ba.LinearRegression(formula), few)
        theirs = timed(lambda peer=peer, new=new: peer.get_prediction(new).summary_frame())
        ours = timed(partial(fit.predict, new))
        gap = (ours.result.iloc[:1000] - fit.predict(new.iloc[:1000])).abs().max(axis=None)
        job = f"exact intervals for 300,000 rows, from a fit on 60 × {columns}"
        note = f"within {gap:.0e} of solving each row"
        yield Row(job, "statsmodels' summary_frame", theirs, ours, target=2, note=note)


def many_levels() -> Iterator[Row]:
    """Five rows a level. The ratio is 1 where the time grows as the square of the levels."""

    def whole_job(levels: int) -> None:
        rng = np.random.default_rng(0)
        codes = np.append(np.arange(levels), rng.integers(levels, size=4 * levels))
        x, noise = rng.normal(size=(2, len(codes)))
        table = pd.DataFrame({"y": x + rng.normal(size=levels)[codes] + noise, "x": x, "g": codes})
        fit = ba.fit(ba.LinearRegression("y ~ x + C(g)"), table)
        fit.summary(), fit.log_evidence(), fit.predict(table), fit.loo()

    smallest = timed(partial(whole_job, 1000))
    for levels in (3000, 10_000):
        allowed = Timing(smallest.seconds * (levels / 1000) ** 2)
        ours = timed_once(partial(whole_job, levels))
        job = f"fit, summary, evidence, predict and LOO, {levels:,} levels"
        note = ""
        if levels == 3000:  # Tracing slows it, so it is a run of its own.
            tracemalloc.start()
            whole_job(levels)
            note = f"{tracemalloc.get_traced_memory()[1] / 1e9:.2f} GB at most"
            tracemalloc.stop()
        yield Row(job, "1,000 levels, times the square", allowed, ours, target=1, note=note)


JOBS = [penalties_and_evidence, intervals, many_levels]
