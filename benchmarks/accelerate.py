"""A user's own PyMC models, unchanged, beside `pm.sample`."""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from benchmarks.harness import Row, Timing, correlated_regression, least_ess, timed


def regression(prior: str = "normal") -> Any:
    import pymc as pm

    predictors, response = correlated_regression(20_000, 20)
    with pm.Model() as model:
        if prior == "normal":
            slopes = pm.Normal("slopes", 0, 2.5, shape=20)
        else:
            slopes = pm.StudentT("slopes", nu=4, mu=0, sigma=2.5, shape=20)
        mean = pm.Normal("intercept", 0, 10) + predictors @ slopes
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=response)
    return model


def varying_intercepts() -> Any:
    import pymc as pm

    rng = np.random.default_rng(0)
    group, x = rng.integers(100, size=50_000), rng.normal(size=50_000)
    response = 1 + rng.normal(size=100)[group] + 0.5 * x + rng.normal(size=50_000)
    with pm.Model() as model:
        # Centred, which with 500 rows a group is the form that suits the peer.
        a = pm.Normal("a", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=100)
        mean = a[group] + pm.Normal("b", 0, 5) * x
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=response)
    return model


def growth_curve() -> Any:
    import pymc as pm

    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, 2000)
    response = 3 * (1 - np.exp(-0.8 * x)) + rng.normal(0, 0.3, 2000)
    with pm.Model() as model:
        mean = pm.Normal("limit", 0, 5) * (1 - pm.math.exp(-pm.LogNormal("rate") * x))
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=response)
    return model


def _beside_pymc(job: str, declare: Callable[[], Any], target: float) -> Row:
    """Each call gets a model that it has not seen, and ends with ArviZ's ESS of its draws."""
    import pymc as pm

    models = [declare() for _ in range(8)]
    settings = {"chains": 4, "cores": os.cpu_count(), "random_seed": 1, "progressbar": False}

    def ours() -> tuple[float, str]:
        fit = ba.fit(models.pop(), seed=1)
        return least_ess(fit.to_arviz()), fit.method

    peer, own = timed(lambda: least_ess(pm.sample(model=models.pop(), **settings)), 1), timed(ours)
    size, method = own.result
    return Row(job, "pm.sample", peer, own, target, (peer.result, size), f"by {method}")


def hand_written_regression() -> Iterator[Row]:
    yield _beside_pymc("a hand-written regression, 20,000 × 20, ESS/s", regression, 100)


def student_priors() -> Iterator[Row]:
    job = "a hand-written regression with Student-t priors, 20,000 × 20, ESS/s"
    yield _beside_pymc(job, lambda: regression("student"), 2)


def groups() -> Iterator[Row]:
    job = "varying intercepts and a slope, 50,000 rows, 100 groups, ESS/s"
    yield _beside_pymc(job, varying_intercepts, 10)


def not_recognised() -> Iterator[Row]:
    """The attempt is timed on its own, since it is smaller than a sampler's run-to-run noise."""
    from bayesaudit.workflows.fitting import problem_of

    model = growth_curve()
    plain = timed(lambda: ba.fit(model, seed=1, accelerate=False))
    attempts = []
    for _ in range(5):
        problem = problem_of(model, None)
        started = time.perf_counter()
        if methods_for(problem).has_closed_form or problem.route.joint or problem.route.collapsed:
            raise AssertionError("This model was meant to be left as it is.")
        attempts.append(time.perf_counter() - started)
    ours = Timing(plain.seconds + min(attempts), plain.first_seconds + attempts[0])
    note = f"the attempt takes {1000 * min(attempts):.0f} ms"
    yield Row("a model that is not recognised", "accelerate=False", plain, ours, 1 / 1.1, note=note)


JOBS = [hand_written_regression, student_priors, groups, not_recognised]
