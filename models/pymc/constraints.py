"""What reshapes the declared prior: a variable's transform, or a `pm.Potential`."""

import math
import re
from collections.abc import Callable
from typing import Literal

import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.custom import default_not_implemented
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs

from bayesaudit.errors import InputError
from bayesaudit.models.pymc.distributions import SCALAR, families, family, may_have_negative_sds
from bayesaudit.models.pymc.graphs import Graphs
from bayesaudit.models.pymc.tensors import Tensor, plain
from bayesaudit.models.pymc.transforms import default_transform, is_circular, is_default, steps_of

_SURFACES = {"Dirichlet": "simplex", "InverseWishart": "cholesky-cov", "ZeroSumNormal": "zerosum"}
_RANGES = {type(transforms.log): (0.0, math.inf), type(transforms.logodds): (0.0, 1.0)}

type Role = Literal["prior", "likelihood", "unclear"]

_WORDS: dict[Role, str] = {
    "prior": "(log|hyper)?priors?",
    "likelihood": "(log)?lik(e|elihoods?)?",
}


def is_restricted(graphs: Graphs, rv: Tensor) -> bool:
    """Whether its transform may not reach all of its support, as one that the user gave may not."""
    transform = graphs.declared_transforms[rv]
    is_own = transform is None or is_default(transform, rv)
    return not (is_own or stated_support(graphs, rv)) or may_have_negative_sds(rv)


def stated_support(graphs: Graphs, rv: Tensor) -> tuple[float, float] | None:
    """The range of its transform, if that is all that a hand-written density has for a support."""
    draw = getattr(rv.owner.op, "_random_fn", None)
    # With a random method of its own, the mass that the transform leaves is found from draws.
    if not getattr(draw, "__qualname__", "").startswith(default_not_implemented.__name__):
        return None
    return _RANGES.get(type(graphs.declared_transforms[rv]))


def is_exchangeable(graphs: Graphs, rv: Tensor) -> bool:
    """Whether its only constraint is an ordering of independent, like entries: 1 in K! pass."""
    *before, last = steps_of(graphs.transforms[rv])
    default = default_transform(rv)
    if not isinstance(last, transforms.Ordered) or not (parameters := _entrywise(rv)):
        return False
    if last.positive and (before or default is not transforms.log):
        return False
    if len(before) > 1 or (before and not is_default(before[0], rv)):
        return False
    return all(
        parameter.ndim == 0
        or parameter.type.shape[-1] == 1
        or (isinstance(parameter, Constant) and (parameter.data == parameter.data[..., :1]).all())
        for parameter in parameters
    )


def _entrywise(rv: Tensor) -> list[Tensor]:
    """The parameters of a distribution whose entries depend on nothing else; otherwise none."""
    op = rv.owner.op
    if family(op) in SCALAR:
        return list(op.dist_params(rv.owner))
    if family(getattr(op, "base_rv_op", None)) in SCALAR:
        return rv.owner.inputs[2:]  # After the generator and the size.
    return []


def is_reached(graphs: Graphs, rv: Tensor, value: Tensor) -> Tensor:
    """Whether the variable's transform can give this value."""
    transform, inputs = graphs.transforms[rv], rv.owner.inputs
    again = transform.backward(transform.forward(value, *inputs), *inputs)
    return pt.isclose(plain(again), plain(value))


def check_transforms(graphs: Graphs) -> None:
    """Refuse transforms under which the declared density has no finite integral."""
    for rv, size in zip(graphs.free, graphs.coordinate_sizes, strict=True):
        steps = steps_of(graphs.transforms[rv])
        if steps[1:] and any(map(is_circular, steps)):
            raise InputError(
                f"'{rv.name}' is circular and has another transform too, under which its density "
                "repeats for ever, so there is no evidence to find. Give it default_transform="
                "pm.distributions.transforms.Interval(-np.pi, np.pi)."
            )
        # By name, since `pymc.dims` has transforms of its own, and no way to ask for them.
        own = _SURFACES.get(families(rv, ())[0])
        own = getattr(default_transform(rv), "name", own)
        keeps_default = own is not None and own in (getattr(step, "name", "") for step in steps)
        if 0 < size < math.prod(graphs.parameter_of(rv).type.shape) and not keeps_default:
            raise InputError(
                f"The transform of '{rv.name}' confines it to a surface on which its prior is "
                "not normalised, so the model has no evidence. Use a distribution on that "
                "surface, such as pm.ZeroSumNormal or pm.Dirichlet."
            )


def roles_of(graphs: Graphs, is_constraint: Callable[[Tensor], bool]) -> dict[str, Role]:
    """Whether each potential is part of the prior or of the likelihood.

    The posterior is the same either way, but a prior must be normalised and a likelihood must not
    be. A graph can't tell a penalty from data, so a role is given only where stated or forced.
    """
    roles: dict[str, Role] = {}
    for name, potential in graphs.potentials.items():
        role = _stated(name)
        # A limit that the rows set, as on a shift below all of them, may be their support.
        if not role and not _may_weigh_rows(graphs, potential) and is_constraint(potential):
            role = "prior"
        roles[name] = role or "unclear"
    others = [name for name, role in roles.items() if role != "prior"]
    if len(others) == 1 and not graphs.observed:
        roles[others[0]] = "likelihood"
    return roles


def _may_weigh_rows(graphs: Graphs, potential: Tensor) -> bool:
    """Whether it holds an observed variable, or any array with an axis as long as one's rows."""
    shapes = (mask.type.shape for mask in graphs.masks)
    lengths = {length for shape in shapes for length in (*shape[:1], math.prod(shape))} - {1}
    return any(
        part in graphs.observations or not lengths.isdisjoint(getattr(part.type, "shape", ()))
        for part in graph_inputs([potential])
    )


def _stated(name: str) -> Role | None:
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name.split("::")[-1])]
    found = [role for role, form in _WORDS.items() if any(re.fullmatch(form, w) for w in words)]
    return found[0] if len(found) == 1 else None
