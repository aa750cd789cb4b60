"""What a GLM's offsets, splines and group effects add to η, when rows are set to a cell's values.

A group term is either kept, each row with its own level's effects, or integrated out over the
population of levels. By default it is integrated out where it involves a column that is set or
varied: the levels' own slopes are then deviations from the effect that was asked for, and keeping
them would give the effect in just these levels, with too narrow an interval for any others.
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesaudit.formula.design import Design
from bayesaudit.formula.expressions import Node, Offset
from bayesaudit.formula.multilevel import RandomEffects
from bayesaudit.io.inputs import table_of
from bayesaudit.numerics.arrays import Array, Matrix, Positions
from bayesaudit.workflows.answers.counterfactual import Counterfactual, written
from bayesaudit.workflows.answers.glm import Generalised
from bayesaudit.workflows.answers.responses import Response
from bayesaudit.workflows.answers.slopes import Slope, SlopeScope, has_slope
from bayesaudit.workflows.results import rng_for


@dataclass(frozen=True, eq=False)
class Addend:
    """``matrix @ values``: (n, q), or (1, q) where all rows are alike, and (q, draws)."""

    matrix: Any
    values: Matrix
    to: Literal["eta", "variance"] = "eta"
    start: int | None = None
    """Where its values lie among the coefficients. A new level's effects do not."""


@dataclass(frozen=True, eq=False)
class _Term:
    variables: frozenset[str]
    addends: Callable[[pd.DataFrame, str | None], Iterator[Addend]]
    """Of some rows, or of their derivative along a column."""


@dataclass(frozen=True, eq=False)
class ExtraTerms:
    """Those of one question. A model that is no GLM has none."""

    terms: tuple[_Term, ...] = ()
    has_variance: bool = False

    @classmethod
    def of(
        cls, response: Response, fixed: Collection[str], along: str | None, groups: str
    ) -> ExtraTerms:
        """Where the ``fixed`` columns are set, and a slope is taken ``along`` another, if any."""
        if not isinstance(response, Generalised):
            return cls()
        offsets = (node for node in response.design.formula.extra_nodes if isinstance(node, Offset))
        terms = [
            _Term(frozenset(node.variables), functools.partial(_offset, response, node.operands[0]))
            for node in offsets
        ]
        has_variance = False
        for term in _effect_terms(response):
            grouping = {*term.grouping.variables} if term.grouping else set()
            is_asked = not term.variables.union(grouping).isdisjoint([*fixed, along])
            is_kept = groups == "own" or (groups == "auto" and not is_asked)
            if is_kept or term.effects.is_smooth or grouping.issubset(fixed):
                terms.append(_Term(term.variables.union(grouping), term.kept))
            elif not response.is_linear:
                terms.append(_Term(term.variables, term.integrated))
                has_variance = True
        return cls(tuple(terms), has_variance)

    @property
    def variables(self) -> set[str]:
        """The columns that they read."""
        return {name for term in self.terms for name in term.variables}

    def on(
        self, rows: pd.DataFrame, cells: pd.DataFrame
    ) -> Callable[[int, str | None], list[Addend]]:
        """From a cell's position to its addends. What no cell changes is encoded once."""
        shared = functools.cache(lambda term, along: [*term.addends(rows, along)])

        def addends(cell: int, along: str | None) -> list[Addend]:
            found = []
            for term in self.terms:
                if term.variables.isdisjoint(cells):
                    found += shared(term, along)
                elif term.variables.issubset(cells):
                    found += term.addends(cells.iloc[cell : cell + 1], along)
                else:
                    found += term.addends(written(rows, cells, cell), along)
            return found

        return addends


@dataclass(frozen=True, eq=False)
class _Effects:
    """One term's exchangeable effects."""

    response: Generalised
    effects: RandomEffects
    key: str
    start: int
    source: Node | Design
    """Its spline, or the design of what stands before its bar."""

    @functools.cached_property
    def grouping(self) -> Node | None:
        at, groupings = self.effects.group, self.response.design.formula.groupings
        return None if at is None else list(groupings.values())[at]

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        """The columns that multiply its effects."""
        if isinstance(self.source, Node):
            return frozenset(self.source.operands[0].variables)
        return frozenset(self.source.variables if self.effects.columns else ())

    def kept(self, rows: pd.DataFrame, along: str | None) -> Iterator[Addend]:
        term, covariates = self.effects, self._covariates(rows, along)
        count, width = max(len(term.levels), 1), covariates.shape[1]
        values = self.response.coefficients[0, self.start : self.start + count * width]
        if self.grouping is None:
            yield Addend(covariates, values, start=self.start)
            return
        scope = self._scope(rows)
        codes = scope.codes(self.grouping, term.levels, takes_new=not term.is_smooth)
        is_new = codes >= count
        strides = (width, 1) if term.is_smooth else (1, count)
        matrix = _by_level(covariates * ~is_new[:, None], codes * ~is_new, count, *strides)
        yield Addend(matrix, values, start=self.start)
        if is_new.any():
            new, places = np.unique(codes[is_new] - count, return_inverse=True)
            codes[~is_new], codes[is_new] = 0, places
            labels = scope.labels(self.grouping).values
            drawn = np.concatenate([self._new_effects(labels[at]) for at in new])
            yield Addend(_by_level(covariates * is_new[:, None], codes, len(new), width, 1), drawn)

    def integrated(self, rows: pd.DataFrame, along: str | None) -> Iterator[Addend]:
        own = self._covariates(rows, None)
        other = own if along is None else 2 * self._covariates(rows, along)
        covariances = (self._loading @ self._loading.mT).reshape(len(self._loading), -1).T
        yield Addend(
            (own[:, :, None] * other[:, None]).reshape(len(own), -1), covariances, "variance"
        )

    @functools.cached_property
    def _loading(self) -> Array:
        return self.response.problem.parameters.loading(self.response.draws, self.key)

    def _new_effects(self, label: Any) -> Matrix:
        """Shape (r, draws): the same for a level wherever it is met."""
        rng = rng_for(self.response.fit, f"{self.key} {zlib.crc32(str(label).encode())}")
        return np.vecdot(self._loading, rng.standard_normal(self._loading.shape[:2])[:, None]).T

    def _scope(self, rows: pd.DataFrame) -> SlopeScope:
        return SlopeScope(table_of(rows), None, self.response.design.state)

    def _covariates(self, rows: pd.DataFrame, along: str | None) -> Matrix:
        if isinstance(self.source, Node):
            values = _values(self._scope(rows), self.source, along)
            size = self.effects.covariates.stop - self.effects.covariates.start
            return np.broadcast_to(values, (size, len(rows))).T
        if not self.effects.columns:
            return np.full((len(rows), 1), float(along is None))
        whole = Counterfactual.of(self.source, rows, rows.iloc[:1, :0], along)
        names = self.source.coefficients
        chosen = np.eye(len(names))[:, [names.index(name) for name in self.effects.effects]]
        return whole.rows @ whole.coefficients(0, chosen)


def _effect_terms(response: Generalised) -> Iterator[_Effects]:
    design, parameters, start = response.design, response.problem.parameters, response.width
    sources: list[Node | Design] = []
    for group, slopes in zip(design.formula.group_terms, design.slope_designs, strict=True):
        count = 1 if group.is_correlated else slopes.has_intercept + len(slopes.columns)
        sources += [replace(slopes, state=design.state)] * count
    sources += design.formula.smooths
    for term, key, source in zip(parameters.terms, parameters.keys, sources, strict=True):
        yield _Effects(response, term, key, start, source)
        start += len(term.effects) * term.n_levels


def _offset(
    response: Generalised, node: Node, rows: pd.DataFrame, along: str | None
) -> Iterator[Addend]:
    values = _values(SlopeScope(table_of(rows), None, response.design.state), node, along)
    ones = response.coefficients[0, -1:]
    yield Addend(np.reshape(values, (-1, 1)), ones, start=response.coefficients.shape[1] - 1)


def _values(scope: SlopeScope, node: Node, along: str | None) -> Array:
    if along is None:
        return scope.modelled(node)
    return scope.modelled(Slope.of(node, along)) if has_slope(node, along) else np.zeros(1)


def _by_level(covariates: Matrix, codes: Positions, count: int, level: int, effect: int) -> Any:
    """Each row's covariates in its own level's columns, given the strides of those."""
    from scipy.sparse import csr_array

    n, width = covariates.shape
    columns = level * codes[:, None] + effect * np.arange(width)
    return csr_array(
        (covariates.ravel(), columns.ravel(), width * np.arange(n + 1)), (n, count * width)
    )
