"""Each of the `MODELS` once, beside `pm.sample`: so whatever is compiled for it is timed too."""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import bayesaudit as ba
from benchmarks.harness import Row, Timing, least_ess

MEDIAN_TARGET, LEAST_TARGET = 15, 1


def first_call(declare: Callable[[], None], sample: Callable[[Any], Any]) -> Timing:
    """Its result is the least effective size among the free variables."""
    import pymc as pm
    import xarray as xr

    with pm.Model() as model:
        declare()
    started = time.perf_counter()
    posterior = sample(model).posterior
    seconds = time.perf_counter() - started
    free = posterior.to_dataset()[[rv.name for rv in model.free_RVs]]
    return Timing(seconds, result=least_ess(xr.DataTree.from_dict({"posterior": free})))


def by_pymc(model: Any) -> Any:
    import pymc as pm

    return pm.sample(model=model, chains=4, cores=os.cpu_count(), random_seed=1, progressbar=False)


def by_bayesaudit(model: Any) -> Any:
    return ba.fit(model, seed=1).to_arviz(log_likelihood=False, predictive=False)


def gallery() -> Iterator[Row]:
    from benchmarks.gallery_models import MODELS

    rows = []
    for name, declare in MODELS.items():
        if not rows:  # Each side first loads its libraries.
            first_call(declare, by_pymc), first_call(declare, by_bayesaudit)
        peer, own = first_call(declare, by_pymc), first_call(declare, by_bayesaudit)
        job = f"{name.replace('_', ' ')}, first call, ESS/s"
        rows.append(Row(job, "pm.sample", peer, own, LEAST_TARGET, (peer.result, own.result)))
        yield rows[-1]
    middle = rows[np.argsort([row.ratio for row in rows])[(len(rows) - 1) // 2]]
    job = f"the median of those {len(rows)} models"
    yield Row(job, "pm.sample", middle.theirs, middle.ours, MEDIAN_TARGET, middle.work)


JOBS = [gallery]
