"""Stacking: the weights whose averaged predictive density scores best (Yao et al. 2018)."""

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Vector

_MAX_STEPS = 200
_NEGLIGIBLE = 1e-7


def stacking_weights(log_densities: Matrix) -> Vector:
    """Maximise Σᵢ ln Σₖ wₖ p(yᵢ | model k) over the simplex, from scores shaped (n, K).

    The weights that maximise mean(ln Pw) − Σw over w ≥ 0 sum to 1 by themselves. A primal-dual
    interior-point method finds them, and gives identical models equal shares.
    """
    by_model = np.ascontiguousarray(log_densities.T)  # so that every sum runs along a long axis
    highest = by_model.max(axis=0)
    usable = np.isfinite(highest)
    densities = np.exp(by_model.compress(usable, axis=1) - highest[usable])
    count, n_rows = densities.shape
    weights, slack = np.full(count, 1 / count), np.ones(count)
    for _ in range(_MAX_STEPS if n_rows else 0):
        shares = densities / (weights @ densities)
        gradient = 1 - shares.mean(axis=1)
        gap = weights @ slack
        if gap < 1e-12 and np.abs(gradient - slack).max() < 1e-9:
            break
        barrier = max(0.1 * gap, 1e-13) / count / weights
        curvature = shares @ shares.T / n_rows + np.diag(slack / weights)
        step = np.linalg.solve(curvature, barrier - gradient)
        slack_step = barrier - slack - slack / weights * step
        fastest_fall = -min((step / weights).min(), (slack_step / slack).min())
        length = 0.95 / max(fastest_fall, 0.95)
        weights, slack = weights + length * step, slack + length * slack_step
    weights[weights < _NEGLIGIBLE] = 0.0
    return weights / weights.sum()
