"""Unconstrained coordinates for `pm.LKJCholeskyCov` in which its prior has no funnel.

PyMC leaves the entries below the diagonal as they are, so they shrink with their row's sd. NUTS
then misses most of the mass at small sds, without a divergence, and the evidence comes out low.
"""

import math

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform

from bayesaudit.models.pymc.evaluation import Tensor


class PartialCorrelations(Transform):
    """A packed Cholesky factor, from each row's log sd and the atanh of its partial correlations.

    Those are independent under the prior (Lewandowski, Kurowicka and Joe 2009).
    """

    name = "partial-correlations"
    ndim_supp = 1

    def __init__(self, n: int) -> None:
        self._n, (self._rows, self._columns) = n, np.tril_indices(n)
        self._on_diagonal = self._rows == self._columns
        self._diagonal = np.flatnonzero(self._on_diagonal)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        lengths = pt.exp(value[self._diagonal[self._rows]] + self._log_shares(value))
        return lengths * pt.switch(self._on_diagonal, 1.0, pt.tanh(value))

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        squares = pt.zeros((self._n, self._n + 1))[self._rows, self._columns].set(value**2)
        onwards = pt.sqrt(pt.cumsum(squares[:, ::-1], axis=1)[:, ::-1])
        partials = pt.arcsinh(value / onwards[self._rows, self._columns + 1])
        return pt.switch(self._on_diagonal, pt.log(onwards[self._rows, 0]), partials)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        shares = self._log_shares(value)
        of_sds = (self._rows + 1) * value - shares
        return pt.switch(self._on_diagonal, of_sds, shares + 2 * _log_sech(value)).sum()

    def _log_shares(self, value: Tensor) -> Tensor:
        """The log of the share of its row's length that the entries before each one leave."""
        steps = pt.switch(self._on_diagonal, 0.0, _log_sech(value))
        before = pt.cumsum(steps) - steps
        return before - before[np.arange(len(self._rows)) - self._columns]


def _log_sech(value: Tensor) -> Tensor:
    return np.float64(math.log(2)) + value - pt.softplus(2 * value)
