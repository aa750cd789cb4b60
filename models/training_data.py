"""A problem's rows: what comparison, cross-validation and prediction need of it."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesaudit.data.dataset import pieces, reopened
from bayesaudit.errors import InputError
from bayesaudit.models.layout import Exported
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions

if TYPE_CHECKING:
    from bayesaudit.data.dataset import Dataset
    from bayesaudit.formula.design import Design
    from bayesaudit.formula.encoding import Encoded
    from bayesaudit.formula.rows import Rows


class TrainingData(ABC):
    """Only ``dataset`` may hold the user's rows; a saved fit leaves it out."""

    design: Design
    dataset: Dataset | None
    saved_rows: Exported | None = None
    """ArviZ's groups of data, where a loaded fit has those and no ``dataset``."""

    @property
    @abstractmethod
    def n_rows(self) -> int:
        """How many rows were used."""

    @property
    def rows(self) -> Rows:
        """The training rows, in memory."""
        if self.dataset is None:
            raise InputError("This fit does not hold its rows. Fit it again, or pass them as data.")
        return self.dataset.rows()

    @property
    def n_dropped(self) -> int:
        """How many rows were left out for a missing value."""
        return 0 if self.dataset is None else self.dataset.n_dropped

    def pieces(self, data: Any, *, response: bool) -> Iterable[Any]:
        """New data in runs of rows that fit in memory once they are encoded."""
        return pieces(self.design, data, response=response)

    def encode(self, data: Any, *, response: bool) -> Encoded:
        """New data as rows of this design."""
        return self.design.encode(data, response=response)

    def with_response(self, data: Any, encoded: Encoded, values: Matrix) -> Any:
        """A copy of new data whose encoded rows have these responses, shaped (n, m)."""
        return self.design.with_response(data, values, is_training=False)

    def holding(self, data: Any) -> Self:
        """The same problem, with its training rows attached again after loading."""
        dataset = reopened(self.design, data)
        if (count := dataset.n_rows) != self.n_rows:
            raise InputError(
                f"data has {count:,} usable rows, but the fit was made on {self.n_rows:,}. "
                "Pass the training data, or use log_density for new rows."
            )
        return dataclasses.replace(self, dataset=dataset)  # type: ignore[type-var]

    @property
    def outcome(self) -> tuple[str, ...]:
        """The columns that its likelihood scores. Models compare only where these agree."""
        return self.design.response_columns

    @property
    def evidence_outcome(self) -> tuple[str, ...]:
        """The columns that its evidence covers: more, for a generative classifier."""
        return self.outcome

    def response_parts(self, rows: Rows) -> list[tuple[str, Positions, int]]:
        """Each observed quantity: its name, and its rows and column in ``rows.observed``."""
        every_row = np.arange(len(rows))
        return [(name, every_row, column) for column, name in enumerate(self.design.responses)]

    def exported(self, groups: Mapping[str, Array]) -> Exported:
        """Name the groups that have rows, for ArviZ.

        ``observed_data`` is shaped (n, m), ``log_likelihood`` (chain, draw, n) and
        ``posterior_predictive`` (chain, draw, n, m). The last two may be absent.
        """
        outputs = self.design.responses
        name = outputs[0] if len(outputs) == 1 else "response"
        if "/" in name or name in ("chain", "draw", "row"):
            name = "response"
        named, dims = {}, {}
        for group, values in groups.items():
            has_outputs = group != "log_likelihood"
            is_vector = has_outputs and len(outputs) > 1
            named[group] = {name: values[..., 0] if has_outputs and not is_vector else values}
            dims[group] = {name: ("row", "output") if is_vector else ("row",)}
        index = self.rows.index
        labels = index if index.is_unique and index.nlevels == 1 else np.arange(len(index))
        return Exported(named, dims, {"row": np.asarray(labels), "output": np.array(outputs)})

    @abstractmethod
    def with_rows(self, rows: Rows) -> Self:
        """The same design and prior, held fixed, on other rows: for refits and calibration."""

    def without(self, left_out: Mask) -> Self:
        """The same prior, with some training rows left out: one copy of each that has more."""
        rows = self.rows
        if rows.frequencies is None:
            return self.with_rows(rows.take(~left_out))
        frequencies = np.maximum(rows.frequencies - left_out, 0.0)
        return self.with_rows(dataclasses.replace(rows, frequencies=frequencies))
