"""The evidence of a user's own model, from draws that they already have."""

import itertools
import os

import numpy as np
import pymc as pm

import bayesaudit as ba
from benchmarks.harness import Row, timed
from benchmarks.known_evidence import regression


def evidence():
    model, truth = regression(columns=9)
    draws = pm.sample(1000, chains=4, model=model, random_seed=0, progressbar=False)
    seeds, errors = itertools.count(), {"peer": [], "ours": []}

    def peer():
        tree = pm.sample_smc(
            model=model, cores=os.cpu_count(), random_seed=next(seeds), progressbar=False
        )
        paths = [
            np.hstack(np.ravel(path)) for path in tree.sample_stats.log_marginal_likelihood.values
        ]
        last = [path[np.isfinite(path)][-1] for path in (p.astype(float) for p in paths)]
        errors["peer"].append(np.mean(last) - truth)

    def ours():
        fit = ba.from_pymc(model, draws, seed=next(seeds))
        errors["ours"].append(fit.log_evidence().value - truth)

    timings = timed(peer, budget=10), timed(ours)
    theirs, own = (np.sqrt(np.mean(np.square(values))) for values in errors.values())
    yield Row(
        "evidence from 4,000 existing draws, 10 parameters",
        "`pm.sample_smc`",
        *timings,
        target=5,
        note=f"errors {theirs:.2g} and {own:.2g} nats" + ("" if own < theirs else ", **missed**"),
    )


JOBS = [evidence]
