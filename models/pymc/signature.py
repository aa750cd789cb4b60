"""Digests by which a model is known again in another process. They hold none of its code."""

import hashlib
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.type import RandomType

from bayesaudit.models.pymc.distributions import families, family
from bayesaudit.models.pymc.tensors import Tensor, quietly
from bayesaudit.models.pymc.transforms import steps_of


class Digests:
    """Of graphs: their operations and constants, but not their shapes.

    ``named`` variables count by name alone. Other data count by their ``values``, or else by those
    that they hold now.
    """

    def __init__(self, named: Mapping[Tensor, Any], values: Mapping[str, Any]) -> None:
        self._known = {variable: digest(name) for variable, name in named.items()}
        self._values = values

    def __call__(self, variable: Tensor) -> str:
        for node in toposort([variable], blockers=self._known):
            own = self.of_node(node)
            for at, output in enumerate(node.outputs):
                self._known.setdefault(output, digest(own, at))
        return self._known.get(variable) or self._of_input(variable)

    def of_node(self, node: Any) -> str:
        """Without a distribution's size, which may be the number of rows."""
        op = node.op
        is_sized = hasattr(op, "size_param") and getattr(op, "extended_signature", True)
        size = op.size_param(node) if is_sized else None
        inputs = [self(part) for part in node.inputs if part is not size]
        if isinstance(op, HasInnerGraph) and (not is_sized or family(op) == "Derived"):
            inner = Digests({part: at for at, part in enumerate(op.inner_inputs)}, self._values)
            return digest(family(op), *inputs, *map(inner, op.inner_outputs))
        properties = [getattr(op, name) for name in getattr(op, "__props__", ())]
        return digest(family(op), re.sub(r" at 0x\w+", "", f"{op} {properties}"), *inputs)

    def _of_input(self, variable: Tensor) -> str:
        if isinstance(variable, Constant):
            return digest(variable.data)
        if isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType):
            return digest(self._values.get(variable.name, variable.get_value(borrow=True)))
        return digest(None)


def digest(*parts: Any) -> str:
    """Of arrays, and of plain values."""
    total = hashlib.sha256()
    for part in parts:
        if hasattr(part, "tocoo"):
            part = digest(*part.tocoo().coords, part.tocoo().data)
        if isinstance(part, np.ndarray | np.generic) and part.dtype.kind in "biuf":
            total.update(np.ascontiguousarray(part, np.float64).data)
            part = part.shape
        total.update(repr(part).encode())
    return total.hexdigest()[:24]


def signature(
    model: pm.Model, values: Mapping[str, Any], free_data: Collection[Tensor]
) -> dict[str, str]:
    """A digest of each variable's own definition. ``free_data`` may hold anything."""
    digests = Digests({each: each.name for each in [*model.basic_RVs, *free_data]}, values)
    found = {each.name: digests(each) for each in [*model.potentials, *model.deterministics]}
    for rv in model.basic_RVs:
        parts = [digests.of_node(rv.owner), families(rv, model.basic_RVs), rv in model.free_RVs]
        parts += [type(each).__name__ for each in steps_of(model.rvs_to_transforms.get(rv))]
        if isinstance(rv.owner.op, CustomDistRV):  # Its density is not in its graph.
            with quietly():
                parts.append(digests(pm.logp(rv, rv.type(), warn_rvs=False)))
        found[rv.name] = digest(*parts)
    return found
