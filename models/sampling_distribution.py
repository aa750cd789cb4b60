"""p(rows | parameters): what scoring, prediction and simulation need of a problem."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.models.layout import Draws, count_draws
from bayesaudit.models.training_data import TrainingData
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector
from bayesaudit.numerics.blocks import for_each_block, row_blocks
from bayesaudit.numerics.logspace import log_sum_exp

if TYPE_CHECKING:
    from bayesaudit.formula.rows import Rows
    from bayesaudit.models.distributions.predictive import Predictive


class SamplingDistribution(TrainingData):
    """`DeclaredProblem` reads all of it from a declaration. A family may write it out for speed."""

    @property
    def predicts_from_response(self) -> bool:
        """True where `predict` labels a row by its response, as a mixture does."""
        return False

    @property
    def gives_probabilities(self) -> bool:
        """False for a rule that only labels rows, as a discriminant does."""
        return True

    @property
    def lags(self) -> int:
        """How many rows start a time series, whose rows depend on earlier ones; else 0."""
        return 0

    @property
    def has_dependent_rows(self) -> bool:
        """If so a row's `log_likelihood` is given other rows, and what `replicate` draws is not."""
        return False

    def check_leave_one_out(self) -> None:
        """Raise `InputError` if a row can't be left out."""
        return

    @abstractmethod
    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        """Shape (draws, n). Callers pass the rows in blocks."""

    def scorer(self, draws: Draws) -> Callable[[Rows], Matrix]:
        """`log_likelihood` for block after block. Override where the draws take preparing."""
        return lambda rows: self.log_likelihood(draws, rows)

    def log_density(self, draws: Draws, rows: Rows) -> Vector:
        """The log of each row's likelihood, averaged over the draws."""
        count, score = count_draws(draws), self.scorer(draws)
        total = np.empty(len(rows))

        def fill(block: slice) -> None:
            total[block] = log_sum_exp(score(rows.take(block)), 0)

        for_each_block(fill, row_blocks(len(rows), count))
        return total - np.log(count)

    def total_log_likelihood(self, draws: Draws) -> Vector:
        """The sum over the training rows, shape (draws,). Override where a summary gives it."""
        rows, count = self.rows, count_draws(draws)
        total, score = np.zeros(count), self.scorer(draws)
        for block in row_blocks(len(rows), count):
            total += score(rows.take(block)).sum(axis=1)
        return total

    @abstractmethod
    def predictive(self, draws: Draws, rows: Rows) -> Predictive:
        """Each row's distribution, averaged over the draws."""

    @abstractmethod
    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        """New responses, shaped (draws, n, m)."""

    def replicate_in_blocks(
        self, draws: Draws, rows: Rows, rng: np.random.Generator, outputs: int | None = None
    ) -> Array:
        """The first ``outputs`` of `replicate`, whose working arrays can dwarf its result."""
        replicates = np.empty((count_draws(draws), *rows.observed[:, :outputs].shape))
        for block in row_blocks(len(replicates), rows.observed.size):
            some = {name: values[block] for name, values in draws.items()}
            replicates[block] = self.replicate(some, rows, rng)[..., :outputs]
        return replicates

    def simulated(self, draws: Draws, rng: np.random.Generator) -> Rows:
        """Training rows as the model would make them, given one draw of the parameters."""
        response = self.replicate(draws, self.rows, rng)[0].astype(np.float64)
        return dataclasses.replace(self.rows, response=response)

    def is_representable(self, rows: Rows) -> bool:
        """False if double precision has changed `simulated` rows, as by rounding a share to 1."""
        return True

    def atoms(self) -> Mask | None:
        """Which training rows have a probability and not a density, if the family does not say."""
        return None
