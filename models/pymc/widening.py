"""The log prior of a `pm.Model` when its coefficients and means are spread wider or narrower."""

import math

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.distribution import support_point
from pytensor import scalar
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import toposort
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot

from bayesaudit.errors import InputError
from bayesaudit.models.pymc.distributions import family
from bayesaudit.models.pymc.evaluation import evaluated
from bayesaudit.models.pymc.graphs import Graphs
from bayesaudit.models.pymc.tensors import Tensor, operation, plain, quietly

_STANDARD = {
    **dict.fromkeys(("Cauchy", "Laplace", "Logistic", "Normal", "StudentT"), {-2: 0, -1: 1}),
    "ZeroSumNormal": {0: 1},
}
"""The values of the parameters, by position, that make each distribution standard."""


def widened_terms(graphs: Graphs, factor: float) -> list[Tensor]:
    """`Graphs.log_priors`, with some variables stretched about their centres, still normalised.

    Those are the unbounded variables at the top of the model; failing that, all unbounded ones;
    failing that, the positive ones, which stretch about zero.
    """
    top = top_level(graphs)
    unbounded = [rv for rv, transform in graphs.transforms.items() if _is_unbounded(transform)]
    unbounded = [rv for rv in unbounded if rv not in graphs.summed]
    at_top = [rv for rv in unbounded if rv in top]
    positive = [rv for rv, transform in graphs.transforms.items() if transform is transforms.log]
    if not (chosen := at_top or unbounded or positive):
        raise InputError("Every variable of this model is bounded, so its prior has no width.")
    terms, sizes = [], dict(zip(graphs.free, graphs.coordinate_sizes, strict=True))
    with quietly():
        for rv, value, term in zip(graphs.free, graphs.parameters, graphs.log_priors, strict=True):
            if rv in chosen:
                centre = 0.0 if rv in positive else _centre(graphs, rv)
                shrunk = pt.specify_shape(centre + (value - centre) / factor, value.type.shape)
                term = clone_replace(term, {value: shrunk.astype(value.dtype)}).sum()
                term -= np.float64(sizes[rv] * math.log(factor))
            terms.append(term)
    return terms


def top_level(graphs: Graphs) -> list[Tensor]:
    """The variables whose priors the user chose: not the lower levels of a hierarchy.

    A non-centred offset is such a level. It has unit scale, and is multiplied by other variables.
    """
    sources = {value: {rv} for rv, value in zip(graphs.free, graphs.parameters, strict=True)}
    linear = set(sources)
    scaled: set[Tensor] = set()
    for node in toposort(graphs.terms):
        if not (moving := [part for part in node.inputs if part in sources]):
            continue
        reached = set().union(*(sources[part] for part in moving))
        sources |= dict.fromkeys(node.outputs, reached)
        is_product = isinstance(operation(node), scalar.Mul | Dot | Einsum)
        if len(reached) > 1 and is_product:
            scaled.update(*(sources[part] for part in moving if part in linear))
        elif len(reached) == 1 and (is_product or not isinstance(node.op, Elemwise)):
            linear.update(node.outputs if linear.issuperset(moving) else ())
    return [rv for rv in graphs.roots if not (rv in scaled and _is_standard(graphs, rv))]


def _is_standard(graphs: Graphs, rv: Tensor) -> bool:
    """Whether it is unbounded, centred on zero and of unit scale."""
    kind = family(rv.owner.op)
    if kind not in _STANDARD:
        return False
    parameters = rv.owner.op.dist_params(rv.owner)
    values = evaluated([plain(each) for each in parameters], {})
    return all((values[at] == value).all() for at, value in _STANDARD[kind].items())


def _is_unbounded(transform: object) -> bool:
    """A zero sum and an order both survive a stretch."""
    is_zero_sum = isinstance(transform, transforms.ZeroSumTransform)
    return transform is None or transform is transforms.ordered or is_zero_sum


def _centre(graphs: Graphs, rv: Tensor) -> Tensor:
    try:
        return graphs.given([support_point(rv)])[0]
    except NotImplementedError:
        raise InputError(f"The prior of '{rv.name}' has no centre to be widened about.") from None
