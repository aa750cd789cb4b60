"""Gaussian mixtures against scikit-learn and PyMC."""

import logging
import os
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bayesaudit as ba
from bayesaudit.inference.mixture.relabelling import relabelling
from benchmarks.harness import Row, Timing, least_ess, timed, timed_once
from tests import published

ITERATIONS = 20
PEER = {"cores": os.cpu_count(), "random_seed": 0, "progressbar": False}


def drawn(rows: int, weights: Any, means: Any, covariances: Any) -> Any:
    """Rows of a mixture."""
    rng = np.random.default_rng(0)
    labels = rng.choice(len(weights), rows, p=weights)
    values = rng.standard_normal((rows, len(means[0])))
    for k, root in enumerate(np.linalg.cholesky(covariances)):
        values[labels == k] = means[k] + values[labels == k] @ root.T
    return values


def iterations(rows: int, columns: int, components: int, target: float) -> Iterator[Row]:
    """One start on each side; the peer's is its cheapest, and ours is all that `ba.fit` does."""
    from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

    lags = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    means = np.random.default_rng(1).normal(0, 2, (components, columns))
    data = drawn(rows, np.full(components, 1 / components), means, [0.9**lags] * components)
    settings = {"max_iter": ITERATIONS, "tol": 0}
    for method, peer in (("em", GaussianMixture), ("vb", BayesianGaussianMixture)):
        estimator = peer(
            n_components=components, init_params="k-means++", random_state=0, **settings
        )
        model = ba.GaussianMixture(components)
        with warnings.catch_warnings(action="ignore"):
            theirs = timed(lambda estimator=estimator: estimator.fit(data), repeats=1)
            ours = timed(
                lambda model=model, method=method: ba.fit(
                    model, data, method=method, restarts=1, seed=0, **settings
                )
            )
        assert ours.result.n_iterations == estimator.n_iter_ == ITERATIONS
        scores = estimator.score(data), ours.result.log_density(data).mean()
        yield Row(
            f"{ITERATIONS} iterations of {method.upper()}, {rows:,} × {columns}, K = {components}",
            f"scikit-learn {peer.__name__}",
            theirs,
            ours,
            target,
            note="log density a row: theirs {:.3f}, ours {:.3f}".format(*scores),
        )


def narrow_iterations() -> Iterator[Row]:
    yield from iterations(200_000, 4, 8, target=10)


def wide_iterations() -> Iterator[Row]:
    yield from iterations(50_000, 32, 10, target=2)


def posterior() -> Iterator[Row]:
    import arviz as az
    import pymc as pm

    data = published.old_faithful()[0].to_numpy(float)
    model = ba.GaussianMixture(2)
    declared, units = model.to_pymc(data), model.on(data).units
    logging.getLogger("pymc").setLevel(logging.ERROR)

    def effective(draws: Any) -> float:
        chains = {name: each.reshape(4, -1, *each.shape[1:]) for name, each in draws.items()}
        return least_ess(az.from_dict({"posterior": chains}))

    with warnings.catch_warnings(action="ignore"):
        theirs = timed(lambda: pm.sample(model=declared, chains=4, **PEER), repeats=1)
    ours = timed(lambda: ba.fit(model, data, seed=0))
    sampled = {
        name: np.concatenate(theirs.result.posterior[name].values)
        for name in ours.result.posterior.draws
    }
    sampled = units.reordered(sampled, relabelling(units.components(sampled)))
    yield Row(
        "posterior ESS/s by auto, Old Faithful, K = 2",
        "pm.sample, relabelled",
        theirs,
        ours,
        target=30,
        work=(effective(sampled), effective(ours.result.posterior.draws)),
    )


def evidence() -> Iterator[Row]:
    import pymc as pm

    data = published.galaxies()[0].to_numpy(float)
    prior = ba.priors.Normal(20, 100, noise=ba.priors.InverseGamma(3, 20))
    model, values = ba.GaussianMixture(3, prior=prior), data / 1000
    declared = model.to_pymc(values)
    logging.getLogger("pymc").setLevel(logging.ERROR)

    def by_smc() -> list[float]:
        # Its default particles. They fall short of ±0.1, so the ratio understates our lead.
        tree = pm.sample_smc(model=declared, chains=2, **PEER)
        stages = tree.sample_stats["log_marginal_likelihood"].values
        return [pd.Series(np.hstack(chain), dtype=float).dropna().iloc[-1] for chain in stages]

    with warnings.catch_warnings(action="ignore"):
        theirs = timed(by_smc, repeats=1)
    ours = timed(lambda: ba.fit(model, values, seed=0).log_evidence())
    assert ours.result.se < 0.05
    yield Row(
        "evidence to ±0.1 nats, galaxies, K = 3",
        "pm.sample_smc",
        theirs,
        ours,
        target=10,
        note=f"theirs {np.mean(theirs.result):.2f} ± {np.ptp(theirs.result) / 2:.2f}, "
        f"ours {ours.result.value:.2f} ± {ours.result.se:.2f}",
    )


def chosen_count(name: str, data: Any, expected: int, target: float) -> Row:
    from sklearn.mixture import GaussianMixture

    models = {count: ba.GaussianMixture(count) for count in range(1, 7)}
    # Ten starts on a million rows take minutes, and ten times as long as one.
    starts, clock = (1, timed_once) if len(data) > 100_000 else (10, partial(timed, repeats=1))

    def by_bic() -> int:
        fits = {count: GaussianMixture(count, n_init=starts, random_state=0) for count in models}
        return min(fits, key=lambda count: fits[count].fit(data).bic(data))

    with warnings.catch_warnings(action="ignore"):
        theirs = clock(by_bic)
        ours = clock(lambda: ba.compare(models, data, by="evidence", seed=0))
    assert ours.result.best == expected
    assert all(fit.verdict != "reject" for fit in ours.result.fits.values())
    return Row(
        f"choose among 1 to 6 components, {name}",
        "scikit-learn's BIC, " + ("ten starts" if starts == 10 else "ten times one start"),
        Timing(theirs.seconds * 10 / starts),
        ours,
        target,
        note=f"theirs chose {theirs.result}, ours {ours.result.best}",
    )


def counting() -> Iterator[Row]:
    from sklearn.datasets import load_iris

    yield chosen_count("iris", load_iris().data, 2, target=0.2)
    for rows in (10_000, 100_000, 1_000_000):
        data = drawn(rows, np.full(4, 0.25), 8 * np.eye(4), [np.eye(4)] * 4)
        yield chosen_count(f"{rows:,} × 4", data, 4, target=2)


JOBS = [narrow_iterations, wide_iterations, posterior, evidence, counting]
