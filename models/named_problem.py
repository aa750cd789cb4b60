"""The problem of a model that holds its own data, live or as a saved fit keeps it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.encoding import Encoded
from bayesaudit.formula.rows import Rows
from bayesaudit.models.distributions.predictive import Predictive, Simulated
from bayesaudit.models.layout import Draws
from bayesaudit.models.new_data import NewRows, named, with_responses
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Matrix, Vector

if TYPE_CHECKING:
    from bayesaudit.models.pymc.predictor import Predictor


class NamedProblem(Problem):
    """New data are read by the names of the model's inputs, and become `NewRows`.

    A subclass that has a formula overrides `encode`, to turn a table into those inputs first.
    """

    @property
    @abstractmethod
    def predictor(self) -> Predictor:
        """What works on `NewRows`."""

    @abstractmethod
    def saved(self, *, with_rows: bool) -> Problem:
        """The `SavedProblem` that stands for it in a file."""

    def pieces(self, data: Any, *, response: bool) -> Iterable[Any]:
        return [data]

    def encode(self, data: Any, *, response: bool) -> Encoded:
        return self.predictor.encode(data, response=response)

    def with_response(self, data: Any, encoded: Encoded, values: Matrix) -> Any:
        return with_responses(named(data), encoded, values)

    def holding(self, data: Any) -> NoReturn:
        raise InputError(
            "A pm.Model holds its own data, so leave data out. To check a loaded fit against its "
            "rows, open it with ba.load(path, model=model) while the model holds them."
        )

    def predictive(self, draws: Draws, rows: Rows) -> Predictive:
        if isinstance(rows, NewRows):
            return self.predictor.predictive(draws, rows)
        return Simulated(self.replicate(draws, rows, np.random.default_rng(0)))

    def log_density(self, draws: Draws, rows: Rows) -> Vector:
        if isinstance(rows, NewRows):
            return self.predictor.log_density(draws, rows)
        return super().log_density(draws, rows)
