"""What a model's graph shows of its posterior's shape: log-concavity, funnels and spikes."""

from collections.abc import Sequence
from typing import Any

from pytensor import scalar
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar.math import Sigmoid
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayesaudit.models.pymc.distributions import family
from bayesaudit.models.pymc.graphs import Graphs
from bayesaudit.models.pymc.tensors import COPYING, Tensor, before, operation

_LOCATIONS = dict.fromkeys(("Normal", "MvNormal", "LogNormal", "Cauchy", "Laplace", "Logistic"), 0)
_LOCATIONS |= {"StudentT": 1, "MvStudentT": 1}
_CONCAVE_IN = {
    "Normal": (0, None),
    "MvNormal": (0, None),
    "Bernoulli": (0, Sigmoid),
    "Binomial": (1, Sigmoid),
    "Poisson": (0, scalar.Exp),
}
"""The parameter that may vary, and the inverse link through which it may."""
_LINEAR = (
    *COPYING,
    DimShuffle,
    Sum,
    Reshape,
    SpecifyShape,
    Subtensor,
    AdvancedSubtensor,
    scalar.TrueDiv,
)
"""In their first input."""


def is_log_concave(graphs: Graphs) -> bool:
    """True for a canonical GLM with Gaussian or flat priors of known scale; else not known."""
    if graphs.potentials or any(transform is not None for transform in graphs.transforms.values()):
        return False
    variables = [rv for rv in graphs.variables if _family(rv) != "Flat"]
    if graphs.summed or not all(_family(rv) in _CONCAVE_IN for rv in variables):
        return False
    parts = [part for rv in variables for part in _parameters(rv)]
    moving, affine = affine_parts(graphs.free, parts, graphs.variables)
    for rv in variables:
        varying, link = _CONCAVE_IN[_family(rv)]
        for position, part in enumerate(_parameters(rv)):
            is_allowed = position == varying and _linear_predictor(link, part) in affine
            if part in moving and not is_allowed:
                return False
    return True


def centred_scales(graphs: Graphs) -> dict[str, set[str]]:
    """For each free variable, those on which its prior depends other than for its location."""
    found = {}
    for rv in (each for each in graphs.free if each not in graphs.summed):
        inputs = rv.owner.inputs
        if (location := _LOCATIONS.get(_family(rv))) is not None:
            inputs = [part for at, part in enumerate(_parameters(rv)) if at != location]
        parents = set(ancestors(inputs, blockers=graphs.free)).intersection(graphs.free)
        found[rv.name] = {parent.name for parent in parents if parent not in graphs.summed}
    return found


def _family(rv: Tensor) -> str:
    return family(rv.owner.op)


def _parameters(rv: Tensor) -> list[Tensor]:
    return list(rv.owner.op.dist_params(rv.owner))


def _linear_predictor(link: Any, part: Tensor) -> Tensor | None:
    """The argument of the inverse link, if that is what gave this."""
    part = before(part, (*COPYING, DimShuffle))
    if link is None:
        return part
    return part.owner.inputs[0] if part.owner and isinstance(operation(part.owner), link) else None


def affine_parts(
    sources: list[Tensor], outputs: list[Tensor], blockers: Sequence[Tensor] = ()
) -> tuple[set[Tensor], set[Tensor]]:
    """The parts of the graph that depend on the sources, and those affine in them."""
    moving, affine = set(sources), set(sources)
    for node in toposort(outputs, blockers=blockers):
        varying = [at for at, part in enumerate(node.inputs) if part in moving]
        if not varying or isinstance(node.op, Shape | Shape_i):
            continue
        moving.update(node.outputs)
        op = operation(node)
        is_linear = (
            isinstance(op, scalar.Add | scalar.Sub | scalar.Neg)
            or (len(varying) == 1 and isinstance(op, Dot | scalar.Mul))
            or (varying == [0] and isinstance(op, _LINEAR))
        )
        if is_linear and all(node.inputs[at] in affine for at in varying):
            affine.update(node.outputs)
    return moving, affine
