"""A likelihood in which each row depends on its own linear predictor η, and on shared shapes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaudit.models.glm import kernels
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.compilation import Compiled, jit
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.numerics.native import call_kernel, packed

FREQUENCIES, REPEATS = "frequencies", "repeats_likelihood"
"""In a declaration: the rows' frequencies, and the potential Σ (frequency − 1)·log likelihood."""


def _log_factorial(counts: Vector) -> Vector:
    from scipy.special import gammaln

    return gammaln(counts + 1)


def _of_location(y: Vector, sizes: Vector) -> Vector:
    return np.log(sizes) - LOG_2PI / 2


def _of_trials(y: Vector, sizes: Vector) -> Vector:
    return _log_factorial(sizes) - _log_factorial(y) - _log_factorial(sizes - y)


def _of_counts(y: Vector, sizes: Vector) -> Vector:
    return -_log_factorial(y)


def _none(y: Vector, sizes: Vector) -> Vector:
    return np.zeros(len(y))


KERNELS: dict[tuple[str, str], tuple[Compiled, Callable[[Vector, Vector], Vector]]] = {
    ("gaussian", "identity"): (kernels.gaussian, _of_location),
    ("student_t", "identity"): (kernels.student_t, _of_location),
    ("binomial", "logit"): (kernels.binomial_logit, _of_trials),
    ("binomial", "probit"): (kernels.binomial_probit, _of_trials),
    ("binomial", "cloglog"): (kernels.binomial_cloglog, _of_trials),
    ("poisson", "log"): (kernels.poisson, _of_counts),
    ("negative_binomial", "log"): (kernels.negative_binomial, _of_counts),
    ("zero_inflated_poisson", "log"): (kernels.zero_inflated_poisson, _of_counts),
    ("gamma", "log"): (kernels.gamma, _none),
    ("beta", "logit"): (kernels.beta, _none),
    ("ordinal", "logit"): (kernels.ordinal_logit, _none),
    ("ordinal", "probit"): (kernels.ordinal_probit, _none),
}
"""By family and link: the kernel, and each row's terms that no parameter enters."""


@dataclass(frozen=True, eq=False)
class RowLikelihood:
    """The shapes are, in order: the noise's sd and the degrees of freedom; ``shape``,
    ``zero_probability`` or ``precision``; or the cut points. A Bernoulli row is a binomial one.
    """

    family: str
    link: str
    response: Vector
    """An ordinal category is its position, from 0."""
    sizes: Vector
    """A binomial row's trials; what divides a Gaussian or Student-t row's sd; otherwise 1."""
    frequencies: Vector

    def __len__(self) -> int:
        return len(self.response)

    @property
    def kernel(self) -> Compiled:
        """See `kernels`."""
        return KERNELS[self.family, self.link][0]

    @cached_property
    def constants(self) -> Vector:
        """What the kernel's values for the rows leave out. Its sum includes them."""
        return KERNELS[self.family, self.link][1](self.response, self.sizes)

    @cached_property
    def data(self) -> Vector:
        """For the `kernel`."""
        total = self.frequencies @ self.constants
        return packed(self.response, self.sizes, self.frequencies, total)

    def take(self, which: slice | Mask | Positions) -> RowLikelihood:
        """Some of the rows."""
        response, sizes, frequencies = self.response, self.sizes, self.frequencies
        return replace(
            self, response=response[which], sizes=sizes[which], frequencies=frequencies[which]
        )

    def evaluate(self, eta: Array, shapes: Array) -> tuple[Array, Array, Array]:
        """At ``eta`` (..., n) and ``shapes`` (..., s): each row's log likelihood, once whatever its
        frequency, and the gradients in η and in the shapes of the sum that counts frequencies.
        """
        batch, n, size = eta.shape[:-1], len(self), np.shape(shapes)[-1]
        points = np.concatenate([eta, np.broadcast_to(shapes, (*batch, size))], -1, dtype=float)
        flat = np.ascontiguousarray(points.reshape(-1, n + size))
        found = _evaluate(self.kernel.address, flat, self.data, n).reshape(*batch, -1)
        return found[..., n + size :] + self.constants, found[..., :n], found[..., n : n + size]

    def curvatures(self, eta: Array, shapes: Array) -> tuple[Array, Array]:
        """Minus the second and the third derivative in each η, with frequencies."""
        if self.family == "gaussian":
            zeros = np.zeros(eta.shape)
            return zeros + self.frequencies * (self.sizes / shapes[..., :1]) ** 2, zeros
        step = 1e-4 * (shapes[..., :1] / self.sizes if self.link == "identity" else 1.0)
        below, at, above = (self.evaluate(eta + k * step, shapes)[1] for k in (-1, 0, 1))
        return (below - above) / (2 * step), (2 * at - below - above) / step**2


@jit(nogil=True)
def _evaluate(address: int, points: Matrix, data: Vector, n: int) -> Matrix:
    found = np.empty((len(points), points.shape[1] + n))
    for at in range(len(points)):
        call_kernel(address, points[at], found[at], data)
    return found
