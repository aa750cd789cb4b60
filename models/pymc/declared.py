"""A family that gives only its PyMC declaration. Everything else is read from that."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pymc as pm

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Request, Rows
from bayesaudit.models.context import outside_model_block
from bayesaudit.models.distributions.predictive import Simulated
from bayesaudit.models.layout import Draws, Layout, count_draws
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.problem import Model, Problem
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.state import State, fields_of
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector
from bayesaudit.numerics.logspace import log_mean_exp

_MIN_REPLICATES = 4000


@dataclass(frozen=True)
class DeclaredModel(Model):
    """A regression of any likelihood. A subclass writes `declare`, and nothing more."""

    formula: str

    @abstractmethod
    def declare(self, design: Design, rows: Rows, training: SufficientStatistics) -> pm.Model:
        """The model on ``rows``, with one observed variable that holds their responses.

        ``rows`` may be new ones, so a default prior takes its scales from ``training``, which is of
        the training rows' predictors and then their responses.
        """

    @property
    def request(self) -> Request:
        return Request("regression", self.formula)

    def bind(self, dataset: Dataset) -> DeclaredProblem:
        training = SufficientStatistics.of_rows(dataset.rows())
        return DeclaredProblem(self, dataset.design, dataset, training, training.count)

    def restored(self, design: Design, statistics: State, prior: None) -> DeclaredProblem:
        training = SufficientStatistics(**statistics)
        return DeclaredProblem(self, design, None, training, training.count)


@dataclass(frozen=True, eq=False)
class DeclaredProblem(Problem):
    """Any rows are scored and simulated by declaring the model on them."""

    model: DeclaredModel
    design: Design
    dataset: Dataset | None
    training: SufficientStatistics
    row_count: int

    def __getstate__(self) -> State:
        """Without what is cached, which holds graphs."""
        return fields_of(self)

    def state(self) -> tuple[SufficientStatistics, None]:
        return self.training, None

    @property
    def title(self) -> str:
        return f"{type(self.model).__name__}: {self.model.formula}"

    @property
    def layout(self) -> Layout:
        return self._prior.layout

    @property
    def n_rows(self) -> int:
        return self.row_count

    def to_pymc(self) -> pm.Model:
        return self.model.declare(self.design, self.rows, self.training)

    @cached_property
    def declared(self) -> PyMCProblem:
        """The declaration on the training rows."""
        return self._declared_on(self.rows)

    @cached_property
    def _prior(self) -> PyMCProblem:
        """The declaration on one stand-in row, which a fit without its rows can make too."""
        typical = self.training.origin[None, : len(self.design.columns)]
        return self._declared_on(Rows(typical, None, pd.RangeIndex(1)))

    @outside_model_block()
    def _declared_on(self, rows: Rows) -> PyMCProblem:
        if rows.response is None:
            rows = replace(rows, response=np.zeros((len(rows), len(self.design.responses))))
        return PyMCProblem.of(self.model.declare(self.design, rows, self.training))

    def atoms(self) -> Mask | None:
        return None if self.dataset is None else self.declared.atoms()

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        # By NumPy: each new number of rows would otherwise be compiled.
        declared = self._declared_on(rows)
        scores = declared.graphs.batch(declared.graphs.log_likelihoods)
        free = [draws[name] for name in declared.names]
        return scores(count_draws(draws), free, declared.fixed)[0]

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        declared = self._declared_on(rows)
        return declared.replicate(draws, declared.rows, rng)

    def predictive(self, draws: Draws, rows: Rows) -> Simulated:
        def log_density(response: Matrix) -> Vector:
            return log_mean_exp(self.log_likelihood(draws, replace(rows, response=response)), 0)

        repeats = -(-_MIN_REPLICATES // count_draws(draws))
        many = {name: values.repeat(repeats, axis=0) for name, values in draws.items()}
        # A fixed seed, so that a fit predicts the same each time that it is asked.
        return Simulated(self.replicate(many, rows, np.random.default_rng(0)), log_density)

    def check_evidence(self) -> None:
        self._prior.check_evidence()

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        return self._prior.draw_prior(rng, size)

    def prior_marginals(self) -> list[Marginal]:
        return self._prior.prior_marginals()

    def log_prior(self, draws: Draws) -> Vector:
        return self._prior.log_prior(draws)

    def log_top_prior(self, draws: Draws) -> Vector:
        return self._prior.log_top_prior(draws)

    def with_rows(self, rows: Rows) -> Self:
        return replace(self, dataset=Dataset.of(self.design, rows), row_count=len(rows))
