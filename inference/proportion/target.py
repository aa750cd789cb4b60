"""A proportion's density on the log odds, for the engines."""

import math

import numpy as np

from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws
from bayesaudit.models.priors.beta import Beta
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.native import kernel


@kernel
def _log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    a, b, shift, scale, constant = data[0], data[1], data[2], data[3], data[4]
    odds = shift + scale * point[0]
    tail = math.log1p(math.exp(-abs(odds)))
    log_success, log_failure = min(odds, 0.0) - tail, min(-odds, 0.0) - tail
    gradient[0] = scale * (a * math.exp(log_failure) - b * math.exp(log_success))
    return constant + a * log_success + b * log_failure


class ProportionTarget(Target):
    """The log odds, shifted and scaled."""

    kernel = _log_density

    def __init__(self, prior: Beta, successes: int, failures: int) -> None:
        a, b = prior.a + successes, prior.b + failures
        self._shift, self._scale = math.log(a / b), math.sqrt(1 / a + 1 / b)
        constant = math.log(self._scale) - prior.log_normaliser
        self.start = np.zeros(1)
        self.data = np.array([a, b, self._shift, self._scale, constant])

    def constrain(self, points: Matrix) -> Draws:
        return {"p": np.exp(-np.logaddexp(0, -self._shift - self._scale * points[:, 0]))}

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        odds = self._shift + self._scale * points
        values = math.log(self._scale) - np.logaddexp(0, odds) - np.logaddexp(0, -odds)
        return values[:, 0], -self._scale * np.tanh(odds / 2)
