"""Every model in the catalogue, accelerated and by plain `pm.sample`. It takes some minutes.

Run ``python -m benchmarks.accelerate_validation [TEXT]`` for the models whose names hold TEXT.
"""

import logging
import sys
import warnings

import arviz as az
import numpy as np
import pymc as pm

import bayesaudit as ba
from tests.inference.collapse.catalogue import NEAR_MISSES, RECOGNISED, Case

MAX_ERRORS = 4.5


def errors(case: Case) -> tuple[str, float, float]:
    """Our method, and the largest gaps in a mean and in an sd, in Monte Carlo standard errors."""
    fit = ba.fit(case.model(), seed=0, target_accept=0.95)
    tree = pm.sample(
        model=case.model(), chains=4, random_seed=0, target_accept=0.95, progressbar=False
    )
    ours = fit.summary().loc[case.labels]
    theirs = az.summary(tree, round_to="none").loc[case.labels]
    own_error = ours["sd"] / np.sqrt(ours.get("ess_bulk", np.inf))
    mean_gap, sd_gap = (
        float((abs(ours[name] - theirs[name]) / np.hypot(theirs[f"mcse_{name}"], own_error)).max())
        for name in ("mean", "sd")
    )
    return fit.method, mean_gap, sd_gap


def main() -> int:
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    print("| model | method | mean, in MCSE | sd, in MCSE |\n|---|---|---|---|")
    worst = 0.0
    for name, case in (RECOGNISED | NEAR_MISSES).items():
        if "".join(sys.argv[1:2]) in name:
            method, *gaps = errors(case)
            print(f"| {name} | {method} | {gaps[0]:.1f} | {gaps[1]:.1f} |", flush=True)
            worst = max(worst, *gaps)
    return int(worst > MAX_ERRORS)


if __name__ == "__main__":
    sys.exit(main())
