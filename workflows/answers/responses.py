"""What a model expects of a row's response, under each draw."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.evaluation import Use
from bayesaudit.formula.rows import Rows
from bayesaudit.io.columns import DataTable
from bayesaudit.io.inputs import Data
from bayesaudit.models.layout import Draws, count_draws
from bayesaudit.numerics.arrays import Array, Mask, Vector
from bayesaudit.workflows.answers.estimates import in_blocks, posterior_draws, summarised
from bayesaudit.workflows.results import Result


@dataclass(frozen=True, eq=False)
class Response(ABC):
    """A row has m expected values: one, or one for each output or class."""

    fit: Result

    @property
    def design(self) -> Design:
        return self.fit.problem.design

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of the data that it depends on."""
        return self.design.variables

    @property
    def outputs(self) -> tuple[Any, ...]:
        """The m responses or classes. Of two classes, only the second."""
        classes = self.design.classes
        return classes[len(classes) == 2 :] or self.design.responses

    @property
    def name(self) -> str:
        """What is expected, in words."""
        if not self.design.classes:
            return ", ".join(self.design.responses)
        which = f" = '{self.outputs[0]}'" if len(self.outputs) == 1 else ""
        return f"P({self.design.responses[0]}{which})"

    @property
    def is_probability(self) -> bool:
        return bool(self.design.classes)

    @property
    def is_linear(self) -> bool:
        """Whether the expected values are linear in the coefficients."""
        return False

    @property
    def training_data(self) -> Data | None:
        """Where the model holds its own."""
        return None

    @cached_property
    def draws(self) -> Draws:
        return self.fit.posterior.balanced_draws or posterior_draws(self.fit)

    @abstractmethod
    def of_rows(self, rows: Rows) -> Array:
        """Shape (m, n, draws)."""

    def of_frame(self, frame: pd.DataFrame) -> Array:
        """The same, for complete rows whose dates are in days."""
        return self.of_rows(self.design.in_days.encode(frame, response=False).rows)

    def predicted(self, rows: Rows, interval: float) -> Array:
        """Each row's summary, shaped (n, m, 4)."""

        def summary(block: slice) -> Array:
            return summarised(self.of_rows(rows.take(block)).swapaxes(0, 1), interval)[..., :4]

        if not len(rows):
            return np.empty((0, len(self.outputs), 4))
        return in_blocks(summary, len(rows), count_draws(self.draws) * len(self.outputs))

    def undetermined_rows(self, rows: Rows) -> Mask:
        """Those whose expected response the training rows leave open."""
        return np.zeros(len(rows), bool)

    def check_scale(self, scale: str) -> None:
        """Refuse a ratio that would mislead."""
        return

    def check_groups(self, groups: str, fixed: list[str], along: str | None) -> None:
        """Where the model works out each row itself: speak up if group effects should not stay."""
        return

    def count_uses(self, table: DataTable) -> list[Use]:
        """The columns that `counts` reads."""
        return []

    def counts(self, table: DataTable, kept: Mask | None) -> Vector:
        """How many observations each row stands for. A weight is a precision, and no count."""
        return np.ones(len(table) if kept is None else np.count_nonzero(kept))


def on_scale(means: Array, scale: str) -> Array:
    """The scale on which an effect is a difference: the log for a ratio, the logit for odds."""
    if scale == "difference":
        return means
    if means.min() <= 0 or (scale == "odds_ratio" and means.max() >= 1):
        wanted = "above zero" if scale == "ratio" else "between 0 and 1"
        raise InputError(
            f"scale='{scale}' needs expected responses {wanted}, and under this posterior they "
            f"run from {means.min():.3g} to {means.max():.3g}. Use scale='difference', or a model "
            "that keeps them in range, such as one of log(y) or a GLM."
        )
    return np.log(means) if scale == "ratio" else np.log(means) - np.log1p(-means)
