"""A model's own names, dimensions and coordinates, for summaries and for ArviZ."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pymc as pm

from bayesaudit.models.layout import Circle, Exported, Layout, Variable
from bayesaudit.models.pymc.bambi_models import centred_intercepts
from bayesaudit.numerics.arrays import Array


@dataclass(frozen=True)
class Naming:
    """A copy of what the model calls its axes."""

    dims: Mapping[str, tuple[str | None, ...]]
    coords: Mapping[str, tuple[Any, ...]]
    centred: tuple[str, ...] = ()
    """Intercepts that Bambi would report on another origin."""

    @classmethod
    def of(cls, model: pm.Model) -> Naming:
        """As the model stands now."""
        dims = {name: tuple(own or ()) for name, own in model.named_vars_to_dims.items()}
        coords = {dim: tuple(labels) for dim, labels in model.coords.items() if labels is not None}
        return cls(dims, coords, centred_intercepts(model))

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
        return Layout(tuple(variables), coords)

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
