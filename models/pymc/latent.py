"""The free variables that no sampler moves: which are drawn afterwards, and which summed out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import SpecifyShape

from bayesaudit.errors import InputError, first_line, quoted
from bayesaudit.models.pymc.distributions import family, is_normalised, may_have_negative_sds
from bayesaudit.models.pymc.evaluation import Evaluator
from bayesaudit.models.pymc.tensors import COPYING, Tensor, before, depends_on, divisors_in
from bayesaudit.models.pymc.transforms import is_default


def is_discrete(rv: Tensor) -> bool:
    """Whether it takes whole numbers."""
    return not rv.dtype.startswith("float")


def drawn_afterwards(model: pm.Model) -> list[Tensor]:
    """The variables that nothing observed depends on, and that can be drawn given their parents.

    Continuous ones with no discrete ancestor are kept in two cases: where no variable has data,
    since the prior is then what a method is asked to find; and in a deterministic's divisor, whose
    poles are searched for in the sampler's coordinates.
    """
    free = model.free_RVs
    needed = set(ancestors([*model.observed_RVs, *model.potentials]))
    kept = [rv for rv in free if rv in needed or not _can_be_drawn(model, rv)]
    divisors = [each for graph in model.deterministics for each in divisors_in(graph, free)]
    wanted = set(free if needed.isdisjoint(free) else ancestors(divisors))
    discrete = list(filter(is_discrete, free))
    kept += [rv for rv in free if rv in wanted and not depends_on([rv], discrete)]
    needed = set(ancestors(kept))
    return [rv for rv in free if rv not in needed]


def _can_be_drawn(model: pm.Model, rv: Tensor) -> bool:
    """Whether PyMC's draws of it follow the density that it has in the model."""
    kind, transform = family(rv.owner.op), model.rvs_to_transforms[rv]
    if kind == "PartialObserved" and rv.owner.op.ndim_supp:
        return False  # The observed entries of a vector bear on its missing ones.
    if is_discrete(rv):
        return True
    is_whole = (transform is None or is_default(transform, rv)) and not may_have_negative_sds(rv)
    return is_whole and kind != "CAR" and is_normalised(rv, model.basic_RVs, is_free=False)


@contextmanager
def drawing(afterwards: Sequence[Tensor]) -> Iterator[None]:
    """Name the variables whose draws fail."""
    try:
        yield
    except (NotImplementedError, ValueError) as error:
        if not afterwards or isinstance(error, InputError):
            raise
        raise InputError(
            f"Nothing observed depends on {quoted(rv.name for rv in afterwards)}, which is drawn "
            f"after the fit, but that failed ({first_line(error)}). Give it a "
            "random method and parameters that are always valid, or leave it out."
        ) from None


def check_limits(rv: Tensor, change: Sequence[Tensor], free: Sequence[Tensor]) -> None:
    """Refuse a continuous variable whose ``change`` of coordinates depends on a discrete one."""
    parents = set(ancestors(change, blockers=free))
    if names := [each.name for each in free if is_discrete(each) and each in parents]:
        raise InputError(
            f"The limits of '{rv.name}' depend on the discrete variable {quoted(names)}, which "
            f"then can't be summed out. Give '{rv.name}' fixed limits, and scale it in a "
            "pm.Deterministic."
        )


def missing_parts(model: pm.Model, afterwards: list[Tensor]) -> dict[Tensor, Tensor]:
    """Any values for the missing entries that PyMC must be given to score the observed ones."""
    found = {}
    for rv in afterwards:
        if family(rv.owner.op) == "PartialObserved":
            value = Evaluator({})
            seen, mask = value(model.rvs_to_values[rv.owner.outputs[0]]), value(rv.owner.inputs[1])
            found[rv] = pt.constant(np.resize(seen, mask.sum()), dtype=rv.dtype)
    return found


def support(name: str, rv: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest value of a discrete variable."""
    node = before(rv, (*COPYING, DimShuffle, SpecifyShape)).owner
    ends: tuple[Any, Any]
    match family(node.op):
        case "Bernoulli":
            ends = 0, 1
        case "Categorical":
            ends = 0, node.inputs[-1].shape[-1] - 1
        case "Binomial" | "BetaBinomial":
            ends = 0, node.op.dist_params(node)[0]
        case "HyperGeometric":
            ends = 0, node.op.dist_params(node)[2]
        case "DiscreteUniform" | "Truncated":
            ends = node.inputs[-2], node.inputs[-1]
            if family(node.op) == "Truncated" and family(node.op.base_rv_op) != "DiscreteUniform":
                ends = pt.maximum(ends[0], 0), ends[1]
        case _:
            raise unbounded(name)
    return pt.as_tensor(ends[0]), pt.as_tensor(ends[1])


def unbounded(name: str) -> InputError:
    """The refusal of a discrete variable whose values can't be listed."""
    return InputError(
        f"The discrete variable '{name}' can't be summed out, as its values are not a fixed, "
        "finite range. Use Bernoulli, Categorical, DiscreteUniform, Binomial, BetaBinomial or "
        "HyperGeometric with known limits, or give it an upper limit with pm.Truncated."
    )
