"""What all models with Gaussian noise share, whatever their prior and number of outputs."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesaudit.data.collinearity import Dependence
from bayesaudit.data.dataset import Dataset, extend
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.data.updating import joined
from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.design import Design
from bayesaudit.formula.recoding import recoding_matrix
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.least_squares import solve_least_squares
from bayesaudit.inference.linear.stochastic_gradient import solve_by_sgd
from bayesaudit.inference.methods import Solver
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.priors.gaussian import Flat
from bayesaudit.models.priors.penalties import Penalty
from bayesaudit.models.problem import Problem
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Array, Matrix

if TYPE_CHECKING:
    from bayesaudit.models.linear.model import GaussianModel


@dataclass(frozen=True, eq=False)
class Summarised(Problem):
    """A problem that sees its rows through the summary of [predictors, responses]."""

    model: GaussianModel
    design: Design
    summary: SufficientStatistics
    _: KW_ONLY
    dataset: Dataset | None = None
    dropped: int = 0

    @property
    def title(self) -> str:
        return self.model.title(self.design)

    @property
    def n_rows(self) -> int:
        return self.summary.count

    @property
    def n_dropped(self) -> int:
        return self.dropped

    @abstractmethod
    def point(self, coefficients: Matrix, noise_root: Matrix) -> Draws:
        """One draw, from coefficients shaped (m, P) and a root of the noise covariance, (m, m)."""

    def solvers(self) -> Mapping[str, Solver]:
        return {"ml": solve_least_squares, "sgd": solve_by_sgd}

    @property
    def has_closed_form(self) -> bool:
        return "exact" in self.solvers()

    @property
    def default_method(self) -> str:
        return "map" if isinstance(self.model.prior, Penalty) else super().default_method

    def residual_rows(self, coefficients: Array) -> Array:
        """A few rows with the cross-product of the n residuals: (draws, m, P) to (draws, ·, m)."""
        origin, factor, width = self.summary.origin, self.summary.factor, len(self.design.columns)
        intercepts, slopes = np.split(coefficients, [int(self.design.has_intercept)], axis=-1)
        levels = intercepts.sum(axis=-1) + slopes @ origin[:width] - origin[width:]
        shifted = np.concatenate([levels[..., None], slopes], axis=-1)
        fitted = np.tensordot(shifted, factor[:, : width + 1], (-1, -1))
        return factor[:, width + 1 :] - fitted.mT

    def findings(self) -> tuple[Finding, ...]:
        columns, has_intercept = self.design.columns, self.design.has_intercept
        if (size := len(columns) + has_intercept) > self.n_rows:
            reason = f"{self.n_rows} rows can't determine {size} coefficients by themselves."
            return (Finding("caution", reason),)
        if dependent := Dependence.of(self.summary, len(columns), has_intercept).columns:
            reason = (
                f"Constant or collinear columns: {quoted(columns[at] for at in dependent)}. The "
                "data can't separate their coefficients. Consider dropping some."
            )
            return (Finding("caution", reason),)
        return ()

    def check_evidence(self) -> None:
        if isinstance(self.model.prior, Flat | Penalty):
            raise InputError(
                f"{type(self.model.prior).__name__} is an improper prior, so the evidence would "
                "hold an arbitrary constant. Use the default or another proper prior, or compare "
                "by LOO or cross-validation."
            )

    def no_prior_draws(self) -> InputError:
        """The error for drawing from an improper prior."""
        name = type(self.model.prior).__name__
        return InputError(f"{name} is an improper prior, so it has no draws. Use a proper one.")

    def with_rows(self, rows: Rows) -> Self:
        dataset = Dataset.of(self.design, rows)
        return dataclasses.replace(
            self, summary=SufficientStatistics.of_rows(rows), dataset=dataset, dropped=0
        )

    def updated(self, data: Any) -> Problem:
        batch = extend(self.design, data)
        summary = self.summary
        if batch.design.columns != self.design.columns:
            summary = summary.widened(recoding_matrix(self.design, batch.design))
        summary = summary.merged(
            batch.reduce(SufficientStatistics.of_rows, SufficientStatistics.merged)
        )
        dataset, dropped = joined(self.dataset, batch), self.dropped + batch.n_dropped
        return self.model.from_summary(batch.design, summary, dataset, dropped)

    def state(self) -> tuple[SufficientStatistics, State]:
        return self.summary, self.prior_state()

    def prior_state(self) -> State:
        """What the prior took from the rows. A later release might derive it otherwise."""
        return {}

    def with_prior(self, state: State) -> Self:
        """The same problem under the prior that `prior_state` gave."""
        return self
