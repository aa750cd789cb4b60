"""`LinearRegression` and `GaussianMean`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, check_positive
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Request
from bayesaudit.models.linear.base import GaussianModel, GaussianProblem
from bayesaudit.models.linear.empirical_bayes import EmpiricalBayesProblem
from bayesaudit.models.linear.hierarchical import HierarchicalProblem
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.penalised import LqProblem, RidgeProblem
from bayesaudit.models.linear.prior import regression_prior
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.multivariate.binding import problem_of
from bayesaudit.models.priors.learned import ARD, EmpiricalBayes, Hierarchical
from bayesaudit.models.priors.penalties import Penalty


class _Regression(GaussianModel):
    """Chooses the problem that the outputs and the prior call for."""

    def _problem(self, design: Design, statistics: SufficientStatistics) -> GaussianProblem:
        if len(design.responses) > 1:
            return problem_of(self, design, statistics)
        if self.noise_sd is not None:
            check_positive("noise_sd", self.noise_sd)
        prior, parameters = self.prior, self.parameters(design)
        if isinstance(prior, EmpiricalBayes | ARD):
            return EmpiricalBayesProblem.of(self, design, statistics)
        if isinstance(prior, Hierarchical):
            if design.columns:
                return HierarchicalProblem.of(self, design, statistics)
            prior = None  # With no slopes, the default prior is all that is left of it.
        kind = LinearProblem
        if isinstance(prior, Penalty):
            if not (prior.q == 2 and prior.lam):
                return LqProblem(self, design, statistics, parameters)
            kind = RidgeProblem
        belief = regression_prior(prior, self.noise_sd, parameters.names, design, statistics)
        return kind(self, design, statistics, parameters, belief)


@dataclass(frozen=True)
class LinearRegression(_Regression):
    """response = design · coefficients + Gaussian noise.

    Without a ``formula`` it takes ``(X, y)`` and adds an intercept. ``prior`` is one of
    `ba.priors`, or None for a weak default that does not depend on units. ``noise_sd`` fixes the
    noise. With several outputs, ``noise`` is ``"full"``, ``"diagonal"`` or ``"isotropic"``: by
    default full, or diagonal under a penalty or a prior that has no form for full noise.
    ``weights`` names a column of precisions: a row's noise variance is σ² / weight.
    """

    formula: str | None = None
    _: KW_ONLY
    prior: Any = None
    noise_sd: Any = None
    noise: str | None = None
    weights: str | None = None

    def __post_init__(self) -> None:
        if self.formula is not None and not isinstance(self.formula, str):
            raise InputError(f"formula must be text such as 'y ~ x', not {self.formula!r}.")
        super().__post_init__()

    @property
    def request(self) -> Request:
        return Request("regression", formula=self.formula, weights=self.weights)

    def title(self, design: Design) -> str:
        return f"Linear regression: {self.formula or f'{len(design.columns)} predictors'}"

    def parameters(self, design: Design) -> Parameters:
        return Parameters(("Intercept",) * design.has_intercept + design.columns, self.noise_sd)


@dataclass(frozen=True)
class GaussianMean(_Regression):
    """The mean of Gaussian values: of one column, or of a list of columns as a vector.

    Without a ``column`` it takes one array. With a known ``noise_sd``, the fit's
    ``pseudo_observations`` says how many rows the prior is worth. A vector's ``noise`` is
    ``"full"``, ``"diagonal"`` or ``"isotropic"``, as in `LinearRegression`.
    """

    column: str | Sequence[str] | None = None
    _: KW_ONLY
    prior: Any = None
    noise_sd: Any = None
    noise: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.column, list):
            object.__setattr__(self, "column", tuple(self.column))

    @property
    def request(self) -> Request:
        columns = (self.column,) if isinstance(self.column, str) else self.column
        return Request("values", columns=None if columns is None else tuple(columns))

    def title(self, design: Design) -> str:
        return f"Gaussian mean: {', '.join(design.responses)}"

    def parameters(self, design: Design) -> Parameters:
        return Parameters(("mean",), self.noise_sd, is_mean=True)
