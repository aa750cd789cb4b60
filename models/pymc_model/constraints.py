"""What a variable's transform does to its prior."""

import math

import pytensor.tensor as pt
from pymc.distributions import transforms
from pytensor.graph.basic import Constant, equal_computations

from bayesaudit.errors import InputError
from bayesaudit.models.pymc_model.evaluation import Tensor
from bayesaudit.models.pymc_model.graphs import Graphs, plain


def is_restricted(graphs: Graphs, rv: Tensor) -> bool:
    """Whether its transform is the user's, and so may not reach all of its support."""
    transform = graphs.transforms[rv]
    return transform is not None and not _same(transform, _default_transform(rv), rv)


def is_exchangeable(graphs: Graphs, rv: Tensor) -> bool:
    """Whether its only constraint is an ordering of independent, like entries: 1 in K! pass."""
    *before, last = _steps(graphs.transforms[rv])
    default, op = _default_transform(rv), rv.owner.op
    if not isinstance(last, transforms.Ordered) or getattr(op, "ndim_supp", None) != 0:
        return False
    if last.positive and (before or default is not transforms.log):
        return False
    if len(before) > 1 or (before and not _same(before[0], default, rv)):
        return False
    return all(
        parameter.ndim == 0
        or parameter.type.shape[-1] == 1
        or (isinstance(parameter, Constant) and (parameter.data == parameter.data[..., :1]).all())
        for parameter in op.dist_params(rv.owner)
    )


def is_reached(graphs: Graphs, rv: Tensor, value: Tensor) -> Tensor:
    """Whether the variable's transform can give this value."""
    transform, inputs = graphs.transforms[rv], rv.owner.inputs
    again = transform.backward(transform.forward(value, *inputs), *inputs)
    return pt.isclose(plain(again), plain(value))


def check_transforms(graphs: Graphs) -> None:
    """Refuse transforms under which the declared density has no finite integral."""
    for rv, parameter, shape in zip(
        graphs.free, graphs.parameters, graphs.coordinate_shapes, strict=True
    ):
        steps = _steps(graphs.transforms[rv])
        if any(isinstance(step, transforms.CircularTransform) for step in steps):
            raise InputError(
                f"'{rv.name}' is circular: on PyMC's scale its density repeats for ever, so "
                "there is no evidence to find. Give it default_transform="
                "pm.distributions.transforms.Interval(-np.pi, np.pi)."
            )
        default = _default_transform(rv)
        keeps_default = type(default) in map(type, steps)
        if math.prod(shape) < math.prod(parameter.type.shape) and not keeps_default:
            raise InputError(
                f"The transform of '{rv.name}' confines it to a surface on which its prior is "
                "not normalised, so the model has no evidence. Use a distribution on that "
                "surface, such as pm.ZeroSumNormal or pm.Dirichlet."
            )


def _default_transform(rv: Tensor) -> object:
    return transforms._default_transform(rv.owner.op, rv)


def _steps(transform: object) -> list[object]:
    return list(getattr(transform, "transform_list", [transform]))


def _same(first: Tensor, second: Tensor, rv: Tensor) -> bool:
    if first is None or second is None:
        return first is second
    forwards = ([transform.forward(rv, *rv.owner.inputs)] for transform in (first, second))
    return first is second or equal_computations(*forwards)
