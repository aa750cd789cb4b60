"""Observed variables that PyMC scores as a whole, taken apart into rows.

A time series' row is a step, given the earlier ones. A multivariate normal's or Student-t's is an
entry, given all the others (Bürkner, Gabry and Vehtari 2021).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import pymc as pm
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.math import Sum
from pytensor.tensor.random.op import RNGConsumerOp

from bayesaudit.models.pymc.distributions import family
from bayesaudit.models.pymc.tensors import Tensor, operation

_SUMMED_OVER_TIME = ("AutoRegressive", "EulerMaruyama", "GARCH11", "RandomWalk")
_ELLIPTICAL = ("KroneckerNormal", "MvNormal", "MvStudentT")


def lags(rv: Tensor) -> int:
    """How many of a time series' first values come from its initial distribution."""
    return getattr(rv.owner.op, "ar_order", 1)


def by_step(rv: Tensor, term: Tensor, length: int, size: Callable[[Tensor], int]) -> Tensor | None:
    """Each step's share of ``term``, the log density; None unless ``rv`` is one time series."""
    name = family(rv.owner.op)
    is_loop = name == "Derived" and rv.ndim == 1 and _is_recursive(rv)
    if term.ndim == 1 and (is_loop or name == "KalmanFilter"):
        return term
    if term.ndim or name not in _SUMMED_OVER_TIME:
        return None
    steps = pt.concatenate(list(_summands(term)))
    # A multivariate initial distribution has one term for all its values.
    if (lacking := length - size(steps)) not in (0, lags(rv) - 1):
        return None
    return pt.specify_shape(pt.concatenate([pt.zeros(lacking), steps]), (length,))


def _summands(term: Tensor) -> Iterator[Tensor]:
    """PyMC writes each of these densities as the initial one plus a sum over the steps."""
    if term.owner and isinstance(operation(term.owner), scalar.Add):
        for part in term.owner.inputs:
            yield from _summands(part)
    else:
        yield (
            term.owner.inputs[0] if term.owner and isinstance(term.owner.op, Sum) else term
        ).ravel()


def _is_recursive(rv: Tensor) -> bool:
    """Whether a `pm.CustomDist` is a loop that draws each value given earlier ones."""
    loops = (
        n.op for n in toposort(getattr(rv.owner.op, "inner_outputs", [])) if isinstance(n.op, Scan)
    )
    return any(
        loop.info.n_sit_sot + loop.info.n_mit_sot
        and any(isinstance(node.op, RNGConsumerOp) for node in toposort(loop.inner_outputs))
        for loop in loops
    )


@dataclass(frozen=True, eq=False)
class CorrelatedVector:
    """One observed vector of a multivariate normal or Student-t, of which some entries count."""

    residuals: Tensor
    scale: Tensor
    nu: Tensor | None
    """The degrees of freedom; None for a normal."""

    @classmethod
    def of(
        cls, rv: Tensor, values: Tensor, given: Callable[[list[Tensor]], list[Tensor]]
    ) -> "CorrelatedVector | None":
        """None for any other variable. ``given`` puts graphs in terms of the model's parameters."""
        op = rv.owner.op
        if (name := family(op)) not in _ELLIPTICAL or values.ndim != 1:
            return None
        parameters, nu = given(list(op.dist_params(rv.owner))), None
        if name == "MvStudentT":
            nu, *parameters = parameters
        mean, scale, *factors = parameters
        if name == "KroneckerNormal":
            scale = reduce(pt.linalg.kron, factors) + scale**2 * pt.eye(values.type.shape[0])
        length = values.type.shape[0]
        return cls(values - mean, pt.specify_shape(scale, (length, length)), nu)

    def marginal(self, mask: Tensor) -> Tensor:
        """Terms whose sum over the entries that count is their log density."""
        root, whitened = self._whitened(mask)
        count, squares = mask.sum().astype("float64"), (whitened**2).sum()
        if (nu := self.nu) is None:
            total = -(squares + count * math.log(math.tau)) / 2
        else:
            total = pt.gammaln((nu + count) / 2) - pt.gammaln(nu / 2)
            total -= (count * pt.log(nu * math.pi) + (nu + count) * pt.log1p(squares / nu)) / 2
        total = pt.switch(pt.isnan(total), -math.inf, total - pt.log(pt.diag(root)).sum())
        return pt.full(mask.type.shape, total / pt.maximum(count, 1))

    def conditionals(self, mask: Tensor) -> Tensor:
        """Each entry's log density, given all the others that count."""
        root, whitened = self._whitened(mask)
        # One solve gives the precision of an entry that counts, and the regression of any other.
        columns = pt.switch(mask[None], pt.eye(mask.type.shape[0]), self.scale * mask[:, None])
        solved = pt.linalg.solve_triangular(root, columns, lower=True)
        norms, products = (solved**2).sum(axis=0), whitened @ solved
        errors = pt.switch(mask, products / norms, self.residuals - products)
        variances = pt.switch(mask, 1 / norms, pt.diag(self.scale) - norms)
        if self.nu is None:
            return pm.logp(pm.Normal.dist(0, pt.sqrt(variances)), errors)
        squares = (whitened**2).sum() - pt.switch(mask, products**2 / norms, 0)
        nu = self.nu.astype("float64") + mask.sum() - mask
        sigma = pt.sqrt(variances * (self.nu + squares) / nu)
        return pm.logp(pm.StudentT.dist(nu, mu=0, sigma=sigma), errors)

    def _whitened(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The Cholesky factor and whitened residuals. Entries that don't count are set apart."""
        scale = pt.switch(mask[:, None] & mask, self.scale, pt.eye(mask.type.shape[0]))
        root = pt.linalg.cholesky(scale)
        return root, pt.linalg.solve_triangular(root, self.residuals * mask, lower=True)
