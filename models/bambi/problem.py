"""`BambiProblem`: the problem of a Bambi model's declaration, which reads new rows by formula."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesaudit.data import tables
from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.design import Design
from bayesaudit.formula.encoding import Encoded
from bayesaudit.formula.rows import Rows
from bayesaudit.models.bambi.declaration import Declaration
from bayesaudit.models.bambi.inputs import Inputs
from bayesaudit.models.bambi.prediction import prediction_graph
from bayesaudit.models.distributions.predictive import LabelPredictive, Predictive
from bayesaudit.models.layout import Draws
from bayesaudit.models.pymc.naming import Naming
from bayesaudit.models.pymc.predictor import Predictor
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.saved_problem import SavedProblem
from bayesaudit.numerics.arrays import Matrix

_MAX_EXAMPLE_ROWS = 50


@dataclass(frozen=True, eq=False)
class BambiProblem(PyMCProblem):
    """Its draws also hold the variables that Bambi samples and does not report."""

    model: Declaration

    @staticmethod
    def naming_of(model: Declaration) -> Naming:
        return replace(Naming.of(model), centred=(), reported=model.reported)

    @property
    def title(self) -> str:
        spec = self.model.spec
        return f"Bambi model ({spec.family.name}): {'; '.join(spec.formula.get_all_formulas())}"

    @property
    def given_model(self) -> Any:
        return self.model.source

    @property
    def n_dropped(self) -> int:
        return len(self.model.spec.data) - len(self.observations.table)

    @cached_property
    def design(self) -> Design:  # type: ignore[override]
        return replace(super().design, classes=self.inputs.classes)

    def started_at(self, starts: Sequence[Mapping[str, Any]]) -> Self:
        """As in Bambi's own fit, a starting intercept is that at the predictors' means."""
        renamed = self.model.renamed
        return super().started_at([{renamed.get(k, k): v for k, v in s.items()} for s in starts])

    def declared_draws(self, posterior: xr.Dataset) -> xr.Dataset:
        is_declared = all(name in posterior for name in self.names)
        return posterior if is_declared else self.model.sampled(posterior)

    def saved(self, *, with_rows: bool) -> SavedProblem:
        """It is known again by its declaration, and not by the graph that predicts."""
        saved = PyMCProblem(**self.__getstate__()).saved(with_rows=with_rows)
        return replace(saved, description=saved.description | {"title": self.title})

    @cached_property
    def predictor(self) -> Predictor:
        self.inputs.check_by_row(self._example)
        arrays = self.inputs.of(self._example, response=True)
        graph = prediction_graph(self.model, arrays)
        responses = {rv.name: graph.rvs_to_values[rv].data for rv in graph.observed_RVs}
        point = dict(zip(self.names, self.graphs.first, strict=True))
        lengths = {dim: length.get_value() for dim, length in graph.dim_lengths.items()}
        return Predictor.of(graph, list(responses), point, arrays | responses | lengths)

    def encode(self, data: Any, *, response: bool) -> Encoded:
        frame, columns = _frame(data), self.inputs.columns(response=response)
        if lacking := [name for name in columns if name not in frame]:
            raise InputError(
                f"The data have no column {quoted(lacking)}, which the model's formula reads."
            )
        frame, predictor = frame[columns], self.predictor
        kept = frame.notna().all(axis=1).to_numpy(copy=True)
        # Bambi's formulas can't be evaluated on no rows.
        arrays = self.inputs.of(frame[kept] if kept.any() else self._example, response=response)
        arrays = {name: values[: kept.sum()] for name, values in arrays.items()}
        encoded = predictor.encode(arrays, response=response)
        kept[kept.copy()] = encoded.kept
        outputs = encoded.outputs if len(encoded.outputs) > 1 else ()
        rows = replace(encoded.rows, index=frame.index[kept])
        return replace(encoded, rows=rows, index=frame.index, kept=kept, outputs=outputs)

    def predictive(self, draws: Draws, rows: Rows) -> Predictive:
        found = super().predictive(draws, rows)
        if isinstance(found, LabelPredictive) and self.inputs.classes:
            return LabelPredictive(self.inputs.classes, found.log_probabilities)
        return found

    def with_response(self, data: Any, encoded: Encoded, values: Matrix) -> pd.DataFrame:
        is_count = not self.graphs.observed[0].dtype.startswith("float")
        values = values.astype(np.int64) if is_count else values
        return self.inputs.with_response(_frame(data), encoded.spread(values))

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.model.spec)

    @cached_property
    def _example(self) -> pd.DataFrame:
        """The first training rows, and never all of them."""
        complete = self.model.spec.data[self.inputs.columns(response=True)].dropna()
        return complete[: min(_MAX_EXAMPLE_ROWS, len(complete) - 1)]


def _frame(data: Any) -> pd.DataFrame:
    if not isinstance(frame := tables.load(data), pd.DataFrame):
        raise InputError("A Bambi model reads columns by name. Pass a DataFrame, a dict or a file.")
    return frame
