"""Small targets and problems in plain NumPy, whose answers are known."""

import numpy as np
from scipy import signal

from bayesaudit.inference.target import Target


class Formula(Target):
    """A target from a vectorised log density. It has no gradient."""

    def __init__(self, log_density):
        self.log_density = log_density

    def constrain(self, points):
        return {"x": points}

    def log_jacobian(self, points):
        return np.zeros(len(points)), np.zeros_like(points)


def normal_chains(rng, shape, correlation=0.0):
    """Stationary AR(1) chains of standard normals, shaped (chains, draws, d)."""
    noise = rng.standard_normal(shape)
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=1)
