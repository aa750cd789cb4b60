"""Penalised and maximum-evidence regression, beside scikit-learn."""

from collections.abc import Iterator

import numpy as np

import bayesaudit as ba
from benchmarks.harness import Row, correlated_regression, timed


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


JOBS = [penalties_and_evidence]
