"""Timing beside a peer. A group is a module with ``JOBS``: functions that yield `Row`s."""

import math
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A small parent, because a child's peak memory starts from its parent's.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
unit = 1 if sys.platform == "darwin" else 1024
print(f"\\n{unit * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}", end="")
"""


@dataclass(frozen=True)
class Timing:
    """The best of several calls, the first call, and what the best call returned."""

    seconds: float
    first_seconds: float = math.nan
    result: Any = None


@dataclass(frozen=True)
class Row:
    """One job, done by a peer and by bayesaudit."""

    job: str
    peer: str
    theirs: Timing
    ours: Timing
    target: float
    """The least ratio that is wanted."""
    work: tuple[float, float] = (1.0, 1.0)
    """What the peer and we got done, where that differs: the effective draws, for ESS/s."""
    note: str = ""

    @property
    def ratio(self) -> float:
        return (self.work[1] / self.ours.seconds) / (self.work[0] / self.theirs.seconds)


def timed(call: Callable[[], Any], repeats: int = 5, budget: float = 3.0) -> Timing:
    """Call once to warm up, then up to ``repeats`` more times within ``budget`` seconds."""
    runs: list[tuple[float, Any]] = []
    while len(runs) < 2 or (len(runs) <= repeats and sum(run[0] for run in runs[1:]) < budget):
        started = time.perf_counter()
        result = call()
        runs.append((time.perf_counter() - started, result))
    seconds, result = min(runs[1:], key=lambda run: run[0])
    return Timing(seconds, runs[0][0], result)


def timed_once(call: Callable[[], Any]) -> Timing:
    """For a job too long to repeat, once a smaller one has done the importing."""
    started = time.perf_counter()
    result = call()
    return Timing(time.perf_counter() - started, result=result)


def timed_process(*command: str, repeats: int = 5) -> Timing:
    """Time a whole process. Its result is its standard output."""
    return timed(
        lambda: subprocess.run(command, check=True, capture_output=True, text=True).stdout, repeats
    )


def with_peak_memory(*command: str) -> tuple[str, int]:
    """A process's standard output, and the most bytes that it held."""
    printed = subprocess.check_output([sys.executable, "-c", _PEAK, *command], text=True)
    output, _, peak = printed.rpartition("\n")
    return output, int(peak)


def least_ess(tree: Any) -> float:
    """The least bulk effective sample size in a DataTree's posterior, as ArviZ finds it."""
    import arviz as az

    sizes = az.ess(tree, method="bulk").to_dataset()
    return min(float(values.min()) for values in sizes.values())


def correlated_regression(
    rows: int, columns: int, seed: int = 0
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Predictors that are AR(0.9) across the columns, and a response with unit noise."""
    rng = np.random.default_rng(seed)
    lags = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    predictors = rng.standard_normal((rows, columns)) @ np.linalg.cholesky(0.9**lags).T
    return predictors, 1 + predictors @ rng.standard_normal(columns) + rng.standard_normal(rows)
