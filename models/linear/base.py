"""What all models with Gaussian noise share, whatever their prior and number of outputs."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from bayesaudit.data.collinearity import collinearity_notes
from bayesaudit.data.dataset import Dataset, extend
from bayesaudit.data.level_statistics import statistics_of
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.data.updating import joined
from bayesaudit.errors import InputError, check_choice, check_positive
from bayesaudit.formula.design import Design
from bayesaudit.formula.recoding import recoding_matrix
from bayesaudit.formula.rows import Rows
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.priors.arguments import split_labels
from bayesaudit.models.priors.gaussian import Flat
from bayesaudit.models.priors.named import frozen
from bayesaudit.models.priors.penalties import Penalty
from bayesaudit.models.problem import Model, Problem
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Array, Matrix

_NOISES = ("full", "diagonal", "isotropic")


class GaussianModel(Model):
    """A model with Gaussian noise, which sees its rows only through their sufficient statistics."""

    prior: Any
    noise_sd: Any
    noise: str | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior", frozen(self.prior))
        if self.noise is not None:
            check_choice("noise", self.noise, _NOISES)
        if isinstance(self.noise_sd, int | float):  # a vector is checked against the outputs
            check_positive("noise_sd", self.noise_sd)
        # As plain values, which can be saved.
        sds, labels = split_labels("noise_sd", self.noise_sd)
        object.__setattr__(self, "noise_sd", dict(zip(labels, sds, strict=True)) if labels else sds)

    @abstractmethod
    def title(self, design: Design) -> str:
        """One line for reprs and reports."""

    @abstractmethod
    def parameters(self, design: Design) -> Parameters:
        """Its parameters, when it has one output."""

    def bind(self, dataset: Dataset) -> Problem:
        statistics = statistics_of(dataset)
        return self.from_statistics(dataset.design, statistics, dataset, dataset.n_dropped)

    def from_statistics(
        self,
        design: Design,
        statistics: SufficientStatistics,
        dataset: Dataset | None = None,
        dropped: int = 0,
    ) -> GaussianProblem:
        """The model on rows known by their statistics, with a default prior derived from them."""
        problem = self._problem(design, statistics)
        # Nobody else has seen it yet, and a copy would lose what it has already worked out.
        vars(problem).update(dataset=dataset, dropped=dropped)
        return problem

    @abstractmethod
    def _problem(self, design: Design, statistics: SufficientStatistics) -> GaussianProblem: ...

    def restored(self, design: Design, statistics: State, prior: State) -> Problem:
        return self.from_statistics(design, SufficientStatistics(**statistics)).with_prior(prior)


@dataclass(frozen=True, eq=False)
class GaussianProblem(Problem):
    """A problem that sees its rows through the sufficient statistics of [predictors, responses]."""

    model: GaussianModel
    design: Design
    statistics: SufficientStatistics
    _: KW_ONLY
    dataset: Dataset | None = None
    dropped: int = 0

    @property
    def title(self) -> str:
        return self.model.title(self.design)

    @property
    def n_rows(self) -> int:
        return self.statistics.count

    @property
    def n_dropped(self) -> int:
        return self.dropped

    @abstractmethod
    def point(self, coefficients: Matrix, noise_root: Matrix) -> Draws:
        """One draw, from coefficients shaped (m, P) and a root of the noise covariance, (m, m)."""

    def residual_rows(self, coefficients: Array) -> Array:
        """A few rows with the cross-product of the n residuals: (draws, m, P) to (draws, ·, m)."""
        origin, factor = self.statistics.origin, self.statistics.factor
        width = len(self.design.columns)
        intercepts, slopes = np.split(coefficients, [int(self.design.has_intercept)], axis=-1)
        levels = intercepts.sum(axis=-1) + slopes @ origin[:width] - origin[width:]
        shifted = np.concatenate([levels[..., None], slopes], axis=-1)
        fitted = np.tensordot(shifted, factor[:, : width + 1], (-1, -1))
        return factor[:, width + 1 :] - fitted.mT

    def findings(self) -> tuple[Finding, ...]:
        if (size := len(self.design.coefficients)) > self.n_rows:
            reasons = [f"{self.n_rows} rows can't determine {size} coefficients by themselves."]
        else:
            reasons = collinearity_notes(self.design, self.statistics)
        return tuple(Finding("caution", reason) for reason in reasons)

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
            self, statistics=SufficientStatistics.of_rows(rows), dataset=dataset, dropped=0
        )

    def updated(self, data: Any) -> Problem:
        batch = extend(self.design, data)
        statistics = self.statistics
        if batch.design.columns != self.design.columns:
            statistics = statistics.widened(recoding_matrix(self.design, batch.design))
        statistics = statistics.merged(statistics_of(batch))
        dataset, dropped = joined(self.dataset, batch), self.dropped + batch.n_dropped
        return self.model.from_statistics(batch.design, statistics, dataset, dropped)

    def state(self) -> tuple[SufficientStatistics, State]:
        return self.statistics, self.prior_state()

    def prior_state(self) -> State:
        """What the prior took from the rows. A later release might derive it otherwise."""
        return {}

    def with_prior(self, state: State) -> Self:
        """The same problem under the prior that `prior_state` gave."""
        return self
