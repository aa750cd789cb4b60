"""Parameters on a circle.

On PyMC's scale their density repeats for ever. Here it is multiplied by a window whose copies, a
turn apart, sum to one. That leaves the angle's posterior as it was, and gives it one peak and a
finite integral, wherever on the circle it lies.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform
from pytensor import scalar
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, Shape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayesaudit.models.layout import wrapped
from bayesaudit.models.pymc.distributions import family
from bayesaudit.models.pymc.evaluation import Evaluator, Tensor
from bayesaudit.numerics.arrays import Array, Matrix, Vector

_EDGE = 0.3
"""The scale of the window's logistic edges, in radians."""
_MAX_STARTS = 4
_KEEPING = (Alloc, AdvancedSubtensor, DimShuffle, Reshape, SpecifyShape, Subtensor, ViewOp)
_SHIFTING = (scalar.Add, scalar.Sub, scalar.Neg, scalar.Identity)


class Circular(Transform):
    """PyMC's circular transform, onto the turn about any ``middle``."""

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
    while graph.owner:
        operation = getattr(graph.owner.op, "scalar_op", graph.owner.op)
        if not isinstance(operation, scalar.Identity | ViewOp):
            return isinstance(operation, scalar.ArcTan2)
        graph = graph.owner.inputs[0]
    return False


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
        operation = node.op.scalar_op if isinstance(node.op, Elemwise) else node.op
        if isinstance(operation, _KEEPING + _SHIFTING):
            turning.update(node.outputs)
        elif isinstance(operation, scalar.Sin | scalar.Cos) or (
            family(operation) == "VonMises" and node.inputs[-1] not in turning
        ):
            is_used = True
        else:
            return None
    return Circular(np.min(lower) + math.pi) if is_used and turning.isdisjoint(users) else None


def log_window(offsets: Tensor) -> Tensor:
    """The log probability that the offset, less logistic noise, is within half a turn of zero."""
    edges = pt.softplus((offsets - np.pi) / _EDGE) + pt.softplus((-offsets - np.pi) / _EDGE)
    return np.log1p(-np.exp(-math.tau / _EDGE)) - edges


def highest_mode(
    evaluate: Callable[[Matrix], tuple[Vector, Matrix]], start: Vector, draws: Matrix | None
) -> Vector:
    """Roughly, from the start and the best ``draws``. It only places the windows."""

    from scipy.optimize import minimize

    def loss(point: Vector) -> tuple[float, Vector]:
        (value,), (gradient,) = evaluate(point[None])
        return (-value, -gradient) if np.isfinite(value + gradient.sum()) else (1e300, 0 * point)

    # Off the start, which may be just opposite the mode, where the gradient is zero.
    starts = [start + np.random.default_rng(0).normal(0, 0.01, len(start))]
    if draws is not None:
        starts += list(draws[np.argsort(-evaluate(draws)[0])[:_MAX_STARTS]])
    ends = [
        minimize(loss, x, jac=True, method="L-BFGS-B", options={"maxiter": 100}) for x in starts
    ]
    return min(ends, key=lambda end: end.fun).x


def unrolled(angles: Array, centres: Array) -> Array:
    """Each angle on a turn that is drawn as the window weighs it."""
    return wrapped(angles, centres + np.random.default_rng(0).logistic(0, _EDGE, angles.shape))
