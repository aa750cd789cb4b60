"""Each variable's unconstrained coordinates: PyMC's, except for angles and LKJ covariances."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.transforms import Transform
from pytensor import scalar
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant, equal_computations
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Reshape, Shape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayesaudit.models.layout import wrapped
from bayesaudit.models.pymc.distributions import family
from bayesaudit.models.pymc.evaluation import Evaluator
from bayesaudit.models.pymc.tensors import COPYING, Tensor, before, operation
from bayesaudit.numerics.arrays import Array

_EDGE = 0.3
"""The scale of the window's logistic edges, in radians."""
_KEEPING = (Alloc, AdvancedSubtensor, DimShuffle, Reshape, SpecifyShape, Subtensor, ViewOp)
_SHIFTING = (scalar.Add, scalar.Sub, scalar.Neg, scalar.Identity)


def transform_of(model: pm.Model, rv: Tensor) -> Any:
    """The model's own, except where PyMC's default would hide a part of the posterior."""
    declared, kind = model.rvs_to_transforms[rv], family(rv.owner.op)
    if kind == "LKJCholeskyCov" and isinstance(declared, transforms.CholeskyCovPacked):
        return PartialCorrelations(int(Evaluator({})(rv.owner.inputs[1])))
    if kind == "Uniform" and is_default(declared, rv):
        others = [each for each in (*model.basic_RVs, *model.potentials) if each is not rv]
        return phase_transform(rv, others) or declared
    return declared


def default_transform(rv: Tensor) -> Any:
    """The transform that PyMC gives it unasked."""
    return transforms._default_transform(rv.owner.op, rv)


def is_default(transform: Any, rv: Tensor) -> bool:
    """Whether this does what `default_transform` does."""
    default = default_transform(rv)
    if transform is default or transform is None or default is None:
        return transform is default
    return equal_computations(
        *([each.forward(rv, *rv.owner.inputs)] for each in (transform, default))
    )


def steps_of(transform: Any) -> list[Any]:
    """The transforms in a chain, or else the one."""
    return list(getattr(transform, "transform_list", [transform]))


class Circular(Transform):
    """PyMC's circular transform, onto the turn about any ``middle``.

    On PyMC's scale an angle's density repeats for ever. Here it is multiplied by a window whose
    copies, a turn apart, sum to one. That leaves the angle's posterior as it was, and gives it one
    mode and a finite integral, wherever on the circle it lies.
    """

    name = "circular"
    ndim_supp = 0

    def __init__(self, middle: float) -> None:
        self.middle = np.float64(middle)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        # By comparisons, which the accelerator can read. The window leaves nothing further out.
        turns = [
            side * (side * (value - self.middle) > seam).astype(value.dtype)
            for side in (-1.0, 1.0)
            for seam in (np.pi, 3 * np.pi)
        ]
        return value - np.float64(math.tau) * pt.add(*turns)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.as_tensor(value)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.zeros_like(value)


def is_circular(transform: object) -> bool:
    """True of PyMC's, of that in `pymc.dims`, and of `Circular`."""
    return getattr(transform, "name", None) == "circular"


def is_angle(graph: Tensor) -> bool:
    """Whether a deterministic is the direction of a vector."""
    node = before(graph, COPYING).owner
    return node is not None and isinstance(operation(node), scalar.ArcTan2)


def phase_transform(rv: Tensor, users: Sequence[Tensor]) -> Circular | None:
    """For a variable that is uniform on one turn, and that ``users`` take only as an angle."""
    if family(rv.owner.op) != "Uniform" or not isinstance(rv, pt.TensorVariable):
        return None
    limits = rv.owner.op.dist_params(rv.owner)
    if not all(isinstance(part, Constant) for part in graph_inputs(limits)):
        return None
    lower, upper = map(Evaluator({}), limits)
    if np.ptp(lower) or not np.allclose(upper - lower, math.tau, rtol=1e-6):
        return None
    turning, is_used = {rv}, False
    for node in toposort(users):
        if turning.isdisjoint(node.inputs) or isinstance(node.op, Shape):
            continue
        op = operation(node)
        if isinstance(op, _KEEPING + _SHIFTING):
            turning.update(node.outputs)
        elif isinstance(op, scalar.Sin | scalar.Cos) or (
            family(op) == "VonMises" and node.inputs[-1] not in turning
        ):
            is_used = True
        else:
            return None
    return Circular(np.min(lower) + math.pi) if is_used and turning.isdisjoint(users) else None


def log_window(offsets: Tensor) -> Tensor:
    """The log probability that the offset, less logistic noise, is within half a turn of zero."""
    edges = pt.softplus((offsets - np.pi) / _EDGE) + pt.softplus((-offsets - np.pi) / _EDGE)
    return np.log1p(-np.exp(-math.tau / _EDGE)) - edges


def unrolled(angles: Array, centres: Array) -> Array:
    """Each angle on a turn that is drawn as the window weighs it."""
    return wrapped(angles, centres + np.random.default_rng(0).logistic(0, _EDGE, angles.shape))


class PartialCorrelations(Transform):
    """A packed Cholesky factor, from each row's log sd and the atanh of its partial correlations.

    Those are independent under the prior of `pm.LKJCholeskyCov` (Lewandowski, Kurowicka and Joe
    2009). PyMC leaves the entries below the diagonal as they are, so they shrink with their row's
    sd. NUTS then misses most of the mass at small sds, without a divergence, and the evidence comes
    out low.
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
