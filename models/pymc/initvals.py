"""`pm.sample`'s ``initvals``, as points of the unconstrained scale."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, first_line, quoted
from bayesaudit.models.pymc.graphs import Graphs
from bayesaudit.models.pymc.tensors import Tensor, quietly
from bayesaudit.numerics.arrays import Vector

_STRATEGIES = ("prior", "support_point")


def transformed_names(graphs: Graphs) -> dict[str, Tensor]:
    """The free variables by the names of their unconstrained values, such as ``sigma_log__``."""
    return {f"{rv.name}_{way.name}__": rv for rv, way in graphs.declared_transforms.items() if way}


def starting_point(graphs: Graphs, initvals: Mapping[str, Any]) -> Vector:
    """Values of what is not a free variable are passed over: `pm.find_MAP` gives those too."""
    named = [rv for rv in graphs.free if rv.name in initvals]
    given = {rv: _checked(graphs, rv, initvals[rv.name]) for rv in named}
    if entries := [name for name in initvals if name.endswith("]") and name not in graphs.shapes]:
        raise InputError(f"initvals takes whole variables, not entries such as {quoted(entries)}.")
    try:
        with quietly():
            for name, rv in transformed_names(graphs).items():
                if name in initvals and rv not in given:
                    value = np.asarray(initvals[name], dtype=rv.dtype)
                    given[rv] = graphs.declared_transforms[rv].backward(value, *rv.owner.inputs)
            point = graphs.start(given)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"PyMC can't start from the initvals of {quoted(initvals)}: "
            f"{first_line(error)} Give each variable's own name and value."
        ) from None
    if outside := graphs.not_finite_at(point):
        raise InputError(
            f"The initvals of {quoted(outside)} must be finite, lie strictly inside the "
            "variable's support, and keep any order."
        )
    return point


def _checked(graphs: Graphs, rv: Tensor, value: Any) -> Any:
    if isinstance(value, str) and value in _STRATEGIES:
        return value
    shape = graphs.shapes[rv.name]
    try:
        return np.broadcast_to(np.asarray(value, dtype=rv.dtype), shape).copy()
    except (TypeError, ValueError):
        raise InputError(
            f"The initvals of '{rv.name}' must be numbers of shape {shape}, or one of "
            f"{quoted(_STRATEGIES)}, not {value!r:.60}."
        ) from None
