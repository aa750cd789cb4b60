"""The log prior of a `pm.Model` when its coefficients and means are spread wider or narrower."""

import math

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.distribution import support_point
from pytensor.graph.replace import clone_replace

from bayesaudit.errors import InputError
from bayesaudit.models.pymc_model.evaluation import Tensor, quietly
from bayesaudit.models.pymc_model.graphs import Graphs


def widened_terms(graphs: Graphs, factor: float) -> list[Tensor]:
    """`Graphs.log_priors`, with some variables stretched about their centres, still normalised.

    Those are the unbounded variables at the top of the model; failing that, all unbounded ones;
    failing that, the positive ones, which stretch about zero.
    """
    unbounded = [rv for rv, transform in graphs.transforms.items() if _is_unbounded(transform)]
    at_top = [rv for rv in unbounded if rv in graphs.roots]
    positive = [rv for rv, transform in graphs.transforms.items() if transform is transforms.log]
    if not (chosen := at_top or unbounded or positive):
        raise InputError("Every variable of this model is bounded, so its prior has no width.")
    terms, shapes = [], dict(zip(graphs.free, graphs.coordinate_shapes, strict=True))
    with quietly():
        for rv, value, term in zip(graphs.free, graphs.parameters, graphs.log_priors, strict=True):
            if rv in chosen:
                centre = 0.0 if rv in positive else _centre(graphs, rv)
                shrunk = pt.specify_shape(centre + (value - centre) / factor, value.type.shape)
                term = clone_replace(term, {value: shrunk.astype(value.dtype)}).sum()
                term -= np.float64(math.prod(shapes[rv]) * math.log(factor))
            terms.append(term)
    return terms


def _is_unbounded(transform: object) -> bool:
    """A zero sum and an order both survive a stretch."""
    is_zero_sum = isinstance(transform, transforms.ZeroSumTransform)
    return transform is None or transform is transforms.ordered or is_zero_sum


def _centre(graphs: Graphs, rv: Tensor) -> Tensor:
    try:
        return graphs.given([support_point(rv)])[0]
    except NotImplementedError:
        raise InputError(f"The prior of '{rv.name}' has no centre to be widened about.") from None
