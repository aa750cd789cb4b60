"""Simulation-based calibration of a hand-written PyMC model."""

from collections.abc import Iterator

import numpy as np

import bayesaudit as ba
from benchmarks.harness import Row, Timing, correlated_regression, timed

SIMULATIONS, PEER_SIMULATIONS = 200, 10


def calibration() -> Iterator[Row]:
    import pymc as pm

    predictors, response = correlated_regression(100, 3)
    with pm.Model() as model:
        observed = pm.Data("observed", response)
        expected = pm.Normal("intercept") + predictors @ pm.Normal("slopes", shape=3)
        pm.StudentT("y", nu=5, mu=expected, sigma=pm.HalfNormal("sd"), observed=observed)

    ours = timed(lambda: ba.calibrate(model, method="nuts", simulations=SIMULATIONS, seed=0))

    def loop() -> None:
        for simulated in pm.draw(model["y"], PEER_SIMULATIONS, random_seed=0):
            pm.set_data({"observed": np.asarray(simulated)}, model=model)
            pm.sample(
                500,
                chains=2,
                cores=2,
                model=model,
                progressbar=False,
                compute_convergence_checks=False,
            )

    theirs = Timing(timed(loop).seconds * SIMULATIONS / PEER_SIMULATIONS)
    note = f"the peer's time is scaled up from {PEER_SIMULATIONS} simulations"
    job = f"`ba.calibrate`, {SIMULATIONS} simulations by NUTS"
    yield Row(job, "a loop over pm.sample", theirs, ours, 10, note=note)


JOBS = [calibration]
