"""Expected responses that only the model can work out, row by row and draw by draw."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.design import Design
from bayesaudit.formula.evaluation import Scope, Use
from bayesaudit.formula.expressions import Column, column_source
from bayesaudit.formula.rows import Rows
from bayesaudit.io.columns import DataTable
from bayesaudit.io.inputs import table_of
from bayesaudit.numerics.arrays import Array, Mask, Vector
from bayesaudit.workflows.answers.responses import Response


class Generative(Response):
    """Of a `GaussianClassifier`."""

    def of_rows(self, rows: Rows) -> Array:
        codes = map(self.design.classes.index, self.outputs)
        each = (replace(rows, response=np.full((len(rows), 1), float(code))) for code in codes)
        return np.exp([self._score(own).T for own in each])

    @cached_property
    def _score(self) -> Any:
        return self.fit.problem.scorer(self.draws)


class Declared(Response):
    """Of a `pm.Model` with one observed variable."""

    @cached_property
    def _predictor(self) -> Any:
        return self.fit.problem.predictor  # type: ignore[attr-defined]

    @cached_property
    def outputs(self) -> tuple[Any, ...]:
        return tuple(range(self._predictor.n_expected))

    def of_rows(self, rows: Rows) -> Array:
        return self._predictor.expected(self.draws, rows).T


class Bambi(Declared):
    """Its design says only which columns are read, and which of them are categories."""

    @property
    def _spec(self) -> Any:
        return self.fit.problem.model.spec

    @property
    def _inputs(self) -> Any:
        return self.fit.problem.inputs  # type: ignore[attr-defined]

    @cached_property
    def training_data(self) -> pd.DataFrame:
        return self._spec.data[self._inputs.columns(response=True)].dropna()

    @cached_property
    def design(self) -> Design:
        names, categories = self._inputs.predictors()
        levels = {name: tuple(self._levels(name)) for name in categories}
        terms = tuple((column_source(name),) for name in names)
        response, classes = (column_source(self._spec.response_term.name),), self._inputs.classes
        design = Design("regression", response, terms, True, classes=classes, levels=levels)
        return replace(
            design, booleans=table_of(self.training_data).booleans(design.predictor_uses)
        )

    @cached_property
    def outputs(self) -> tuple[Any, ...]:
        return Response.outputs.fget(self)  # type: ignore[attr-defined]

    @property
    def is_probability(self) -> bool:
        return super().is_probability or self._spec.family.name in ("binomial", "beta")

    def of_frame(self, frame: pd.DataFrame) -> Array:
        scope, given = Scope(table_of(frame), None, {}), {}
        for name in self.design.levels:
            levels = self._levels(name)
            places = np.array([*levels.values()])[scope.codes(Column(name), tuple(levels))]
            given[name] = self.training_data[name].array.take(places)
        ones = {name: 1 for name in self._inputs.columns(response=False) if name not in frame}
        return self.of_rows(
            self.fit.problem.encode(frame.assign(**given, **ones), response=False).rows
        )

    def count_uses(self, table: DataTable) -> list[Use]:
        trials = set(self._inputs.columns(response=False)).difference(self.columns)
        return [(name, False) for name in trials if name in table]

    def counts(self, table: DataTable, kept: Mask | None) -> Vector:
        counts = super().counts(table, kept)
        for name, _ in self.count_uses(table):
            counts = counts * Scope(table, kept, {}).modelled(Column(name))
        return counts

    def check_scale(self, scale: str) -> None:
        if scale != "difference" and self._inputs.transforms_response:
            raise InputError(
                f"scale='{scale}' is for a response as it stands, and this model is of "
                f"{self.name}. Use scale='difference', or ba.GLM."
            )

    def check_groups(self, groups: str, fixed: list[str], along: str | None) -> None:
        terms = [term.term for term in self._inputs.terms if hasattr(term.term, "factor")]
        terms = [term for term in terms if not term.factor.var_names.issubset(fixed)]
        if terms and groups == "population":
            raise InputError("A Bambi fit's rows keep their own group effects. Use ba.GLM.")
        asked = [term.name for term in terms if not term.var_names.isdisjoint([*fixed, along])]
        if asked and groups == "auto":
            raise InputError(
                f"{quoted(asked)} gives each group its own effect, and in a Bambi fit those can't "
                "be integrated out. For the population's effect use fit.hypothesis or ba.GLM; for "
                "the average over just these groups, pass groups='own'."
            )

    def _levels(self, name: str) -> dict[Any, int]:
        """Each level of a column in order, and a training row that has it."""
        labels = table_of(self.training_data).labels(name)
        codes, rows = np.unique(labels.codes, return_index=True)
        pairs = [(labels.values[code], int(row)) for code, row in zip(codes, rows, strict=True)]
        return dict(pairs if labels.is_ordered else sorted(pairs))
