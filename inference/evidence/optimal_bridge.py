"""The optimal bridge between a posterior and a proposal (Meng and Wong 1996).

The error is Frühwirth-Schnatter's (2004), with the chains' effective size in place of their length.
"""

import math

import numpy as np

from bayesaudit.inference.diagnostics.convergence import ess_mean
from bayesaudit.numerics.arrays import Matrix, Vector


def optimal_bridge(at_draws: Matrix, at_proposals: Vector) -> tuple[float, float]:
    """The log evidence and its standard error, from values of ln(posterior / proposal).

    ``at_draws`` is shaped (chains, draws); ``at_proposals`` holds independent draws' values.
    """
    finite = at_draws[np.isfinite(at_draws)]
    if not (finite.size and np.isfinite(at_proposals).any()):
        return math.nan, math.inf
    value = float(np.median(finite))
    log_odds = math.log(_effective_size(np.tanh(at_draws - value)) / len(at_proposals))
    for _ in range(1000):
        # Each term is the chance that its point came from the other sample.
        from_proposals = np.exp(-np.logaddexp(0, value - at_proposals - log_odds))
        from_draws = np.exp(-np.logaddexp(0, at_draws + log_odds - value))
        if not (from_proposals.any() and from_draws.any()):
            return math.nan, math.inf
        step = math.log(from_proposals.mean()) - math.log(from_draws.mean()) - log_odds
        value += step
        if abs(step) < 1e-9:
            break
    variance = (from_proposals / from_proposals.mean()).var() / len(from_proposals)
    variance += (from_draws / from_draws.mean()).var() / _effective_size(from_draws)
    return value, math.sqrt(variance)


def _effective_size(values: Matrix) -> float:
    size = float(ess_mean(values[:, :, None])[0]) if np.ptp(values) else math.nan
    return min(size, values.size) if size > 0 else values.size
