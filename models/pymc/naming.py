"""A model's own names, dimensions and coordinates, for summaries and for ArviZ."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor import scalar
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, toposort

from bayesaudit.errors import quoted
from bayesaudit.models.layout import Circle, Exported, Layout, Variable
from bayesaudit.models.pymc.tensors import operation
from bayesaudit.numerics.arrays import Array

_BAMBI_ROWS = "__obs__"


@dataclass(frozen=True)
class Naming:
    """A copy of what the model calls its axes."""

    dims: Mapping[str, tuple[str | None, ...]]
    coords: Mapping[str, tuple[Any, ...]]
    centred: tuple[str, ...] = ()
    """Intercepts that Bambi would report on another origin."""
    reported: tuple[str, ...] = ()
    """If any are named, they are the model's parameters, in order. The others are hidden."""

    @classmethod
    def of(cls, model: pm.Model) -> Naming:
        """As the model stands now."""
        dims = {name: tuple(own or ()) for name, own in model.named_vars_to_dims.items()}
        coords = {dim: tuple(labels) for dim, labels in model.coords.items() if labels is not None}
        return cls(dims, coords, _centred_intercepts(model))

    def layout(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        free: tuple[str, ...],
        circles: Mapping[str, Circle],
    ) -> Layout:
        """Variables of these shapes, labelled as ArviZ labels them."""
        coords: dict[str, Any] = {}
        variables = []
        for name, shape in shapes.items():
            axes = self._axes(name, shape)
            cells = itertools.product(*(map(str, labels) for labels in axes.values()))
            stem = f"{name} (centred)" if name in self.centred else name
            labels = tuple(f"{stem}[{', '.join(cell)}]" if cell else stem for cell in cells)
            variables.append(
                Variable(
                    name, labels, tuple(axes), is_derived=name not in free, circle=circles.get(name)
                )
            )
            coords |= {dim: tuple(own) for dim, own in axes.items()}
        return Layout(self._reported(variables) if self.reported else tuple(variables), coords)

    def _reported(self, variables: list[Variable]) -> tuple[Variable, ...]:
        rest = {each.name: each for each in variables}
        shown = [rest.pop(name) for name in self.reported if name in rest]
        return (
            *(replace(each, is_derived=_BAMBI_ROWS in each.dims) for each in shown),
            *(replace(each, labels=(), shown=(), is_hidden=True) for each in rest.values()),
        )

    def exported(self, groups: Mapping[str, Mapping[str, Array]]) -> Exported:
        """These groups with their dimensions. All but the data lead with chain and draw."""
        dims: dict[str, dict[str, tuple[str, ...]]] = {group: {} for group in groups}
        coords: dict[str, Any] = {}
        for group, variables in groups.items():
            for name, values in variables.items():
                axes = self._axes(name, values.shape[0 if group.endswith("_data") else 2 :])
                dims[group][name] = tuple(axes)
                coords |= {dim: list(labels) for dim, labels in axes.items() if dim in self.coords}
        return Exported(groups, dims, coords)

    def _axes(self, name: str, shape: tuple[int, ...]) -> dict[str, Any]:
        axes: dict[str, Any] = {}
        given = itertools.chain(self.dims.get(name, ()), itertools.repeat(None))
        for axis, (length, dim) in enumerate(zip(shape, given, strict=False)):
            labels = self.coords.get(dim or "", range(length))
            own = dim if dim and dim not in axes and len(labels) == length else f"{name}_dim_{axis}"
            axes[own] = labels if len(labels) == length else range(length)
        return axes


def _centred_intercepts(model: pm.Model) -> tuple[str, ...]:
    """The variables of a Bambi model to which a product with centred columns is added.

    Bambi centres the predictors in its graph, and corrects the intercept only after its own fit.
    """
    if _BAMBI_ROWS not in model.coords:
        return ()
    found = []
    for node in toposort([*model.observed_RVs, *model.potentials]):
        if isinstance(operation(node), scalar.Add):
            first, added = (
                list(ancestors(part, model.free_RVs)) for part in (node.inputs[:1], node.inputs[1:])
            )
            own = [rv.name for rv in model.free_RVs if rv in first]
            designs = (p.data for p in added if isinstance(p, Constant) and p.type.ndim == 2)
            if len(own) == 1 and any(map(_is_centred, designs)):
                found += own
    return tuple(found)


def centring_note(intercepts: tuple[str, ...]) -> str:
    """What the user must know of those."""
    return (
        f"Bambi centred the predictors, so {quoted(intercepts)} is the value at their means, not "
        "at zero as in Bambi's own fit. The summary labels it 'centred', and Bambi's predict would "
        "misread its draws. For the usual intercept, pass the bambi.Model itself."
    )


def _is_centred(design: object) -> bool:
    if not isinstance(design, np.ndarray) or not design.size:
        return False
    return bool((np.abs(design.mean(axis=0)) <= 1e-5 * np.abs(design).max(axis=0) + 1e-9).all())
