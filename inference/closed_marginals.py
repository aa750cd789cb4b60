"""The mean, sd and central interval of conjugate marginals, stacked along a new first axis."""

import numpy as np

from bayesaudit.numerics.arrays import Array, Matrix, Vector


def dirichlet_marginals(concentrations: Vector, interval: float) -> Matrix:
    """Each share is a beta."""
    from scipy.special import betaincinv

    own, total = concentrations, concentrations.sum()
    sds = np.sqrt(own * (total - own) / (total + 1)) / total
    limits = (betaincinv(own, total - own, (1 + side * interval) / 2) for side in (-1, 1))
    return np.array([own / total, sds, *limits])


def student_marginals(df: Array, centres: Array, scales: Array, interval: float) -> Array:
    """The sd is infinite up to two degrees of freedom."""
    from scipy.special import stdtrit

    sds = scales * np.where(df > 2, np.sqrt(df / np.maximum(df - 2, 1e-100)), np.inf)
    limits = (centres + scales * stdtrit(df, (1 + side * interval) / 2) for side in (-1, 1))
    return np.array([centres, sds, *limits])
