"""A GLM's parameters: as arrays, and by the names that its draws and its summary use."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.multilevel import RandomEffects
from bayesaudit.models.glm.predictor import LatentValues
from bayesaudit.models.layout import Draws, Layout, Variable, count_draws
from bayesaudit.numerics.arrays import Array, Matrix


@dataclass(frozen=True, eq=False)
class Parameters:
    """A term with the key ``g`` has the variables ``g_sd``, ``g_cor`` and ``g_effects``."""

    coefficients: tuple[str, ...]
    terms: tuple[RandomEffects, ...]
    shapes: tuple[str, ...]
    known: Mapping[str, float]
    """The shapes that are no parameters."""
    n_cuts: int
    has_ar1: bool

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """For each term, a name of its own that PyMC and netCDF allow."""
        keys: list[str] = []
        for term in self.terms:
            key = re.sub(r"\W+", "_", term.name).strip("_") or "group"
            while key in (*keys, "noise", "coefficients"):
                key += "_" + re.sub(r"\W+", "_", term.effects[0]).strip("_")
            keys.append(key)
        return tuple(keys)

    @cached_property
    def layout(self) -> Layout:
        variables = [Variable("coefficients", self.coefficients, ("coefficient",))]
        coords: dict[str, tuple[Any, ...]] = {"coefficient": self.coefficients}
        variables *= bool(self.coefficients)
        if self.n_cuts:
            coords["boundary"] = tuple(range(self.n_cuts))
            labels = tuple(f"cut[{k}]" for k in range(self.n_cuts))
            variables.append(Variable("cut", labels, ("boundary",)))
        effects = []
        for key, term in zip(self.keys, self.terms, strict=True):
            each, level, pair = f"{key}_term", f"{key}_level", f"{key}_pair"
            coords[each] = term.effects
            coords[level] = tuple(range(term.n_levels)) if term.is_smooth else term.levels
            bar = "" if term.is_smooth else f" | {term.name}"
            labels = tuple(f"sd({name}{bar})" for name in term.effects)
            variables.append(Variable(f"{key}_sd", labels, (each,)))
            if pairs := tuple(map(", ".join, combinations(term.effects, 2))):
                coords[pair] = pairs
                labels = tuple(f"cor({names}{bar})" for names in pairs)
                variables.append(Variable(f"{key}_cor", labels, (pair,)))
            effects.append(Variable(f"{key}_effects", (), (each, level), shown=()))
        scalars = [name for name in self.shapes if name not in self.known] + ["ar1"] * self.has_ar1
        variables += [Variable(name, (name,)) for name in scalars]
        layout, seen = Layout((*variables, *effects), coords), set()
        for label in layout.labels:
            if label in seen:
                raise InputError(
                    f"Two parameters would be named '{label}'. Remove the repeated term (a group "
                    "term has an intercept unless it starts with 0 +), or rename the column."
                )
            seen.add(label)
        return layout

    def beta(self, draws: Draws) -> Matrix:
        return draws["coefficients"] if self.coefficients else np.empty((count_draws(draws), 0))

    def shapes_in(self, draws: Draws) -> Matrix:
        if self.n_cuts:
            return draws["cut"]
        shapes = np.empty((count_draws(draws), len(self.shapes)))
        for at, name in enumerate(self.shapes):
            shapes[:, at] = self.known[name] if name in self.known else draws[name]
        return shapes

    def loading(self, draws: Draws, key: str) -> Array:
        sds = draws[f"{key}_sd"]
        matrix = np.tile(np.eye(sds.shape[1]), (len(sds), 1, 1))
        if sds.shape[1] > 1:
            first, second = np.triu_indices(sds.shape[1], 1)
            matrix[:, second, first] = draws[f"{key}_cor"]
        return sds[:, :, None] * semidefinite_cholesky(matrix)

    def values(self, draws: Draws) -> LatentValues:
        return LatentValues(
            self.beta(draws),
            self.shapes_in(draws),
            tuple(self.loading(draws, key) for key in self.keys),
            tuple(draws[f"{key}_effects"] for key in self.keys),
            draws["ar1"] if self.has_ar1 else None,
        )

    def draws_of(self, values: LatentValues) -> Draws:
        """The reverse of `values`. A loading may be any root of its covariance."""
        beta, shapes, loadings, effects, ar1 = values
        found: dict[str, Any] = {"coefficients": beta, "cut": shapes, "ar1": ar1}
        found |= {name: shapes[:, at] for at, name in enumerate(self.shapes)}
        for key, loading, own in zip(self.keys, loadings, effects, strict=True):
            sds = np.linalg.norm(loading, axis=-1)
            unit = loading / np.where(sds, sds, 1.0)[..., None]
            first, second = np.triu_indices(sds.shape[1], 1)
            correlations = (unit[:, first] * unit[:, second]).sum(axis=-1)
            found |= {f"{key}_sd": sds, f"{key}_cor": correlations, f"{key}_effects": own}
        return {each.name: found[each.name] for each in self.layout.variables}


def semidefinite_cholesky(matrices: Array) -> Array:
    """From their lower triangles. A correlation may be ±1, as at a maximum of the likelihood."""
    factor = np.zeros_like(matrices)
    for at in range(matrices.shape[-1]):
        left = matrices[:, at:, at] - np.vecdot(factor[:, at:, :at], factor[:, at, None, :at])
        pivot = np.sqrt(np.maximum(left[:, :1], 0))
        np.divide(left, pivot, out=factor[:, at:, at], where=pivot > 0)
    return factor
