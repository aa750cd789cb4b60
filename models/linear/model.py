"""`LinearRegression` and `GaussianMean`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, check_choice, check_positive
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Request
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.prior import belief_of
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.linear.summarised import Summarised
from bayesaudit.models.priors.arguments import labelled
from bayesaudit.models.priors.learned import ARD, EmpiricalBayes, Hierarchical
from bayesaudit.models.priors.penalties import Penalty
from bayesaudit.models.problem import Model, Problem
from bayesaudit.models.state import State

_NOISES = ("full", "diagonal", "isotropic")


class GaussianModel(Model):
    """A model with Gaussian noise, which sees its rows only through their summary."""

    prior: Any
    noise_sd: Any
    noise: str | None

    def __post_init__(self) -> None:
        if self.noise is not None:
            check_choice("noise", self.noise, _NOISES)
        if isinstance(self.noise_sd, int | float):  # a vector is checked against the outputs
            check_positive("noise_sd", self.noise_sd)
        sds, labels = labelled("noise_sd", self.noise_sd)  # As plain values, which can be saved.
        object.__setattr__(self, "noise_sd", dict(zip(labels, sds, strict=True)) if labels else sds)

    @abstractmethod
    def title(self, design: Design) -> str:
        """One line for reprs and reports."""

    @abstractmethod
    def parameters(self, design: Design) -> Parameters:
        """Its parameters, when it has one output."""

    def bind(self, dataset: Dataset) -> Problem:
        summary = dataset.reduce(SufficientStatistics.of_rows, SufficientStatistics.merged)
        return self.from_summary(dataset.design, summary, dataset, dataset.n_dropped)

    def from_summary(
        self,
        design: Design,
        summary: SufficientStatistics,
        dataset: Dataset | None = None,
        dropped: int = 0,
    ) -> Summarised:
        """The model on summarised rows, with a default prior derived from them."""
        problem = self._problem(design, summary)
        # Nobody else has seen it yet, and a copy would lose what it has already worked out.
        vars(problem).update(dataset=dataset, dropped=dropped)
        return problem

    def _problem(self, design: Design, summary: SufficientStatistics) -> Summarised:
        if len(design.responses) > 1:
            from bayesaudit.models.multivariate.binding import problem_of

            return problem_of(self, design, summary)
        if self.noise_sd is not None:
            check_positive("noise_sd", self.noise_sd)
        prior, parameters = self.prior, self.parameters(design)
        if isinstance(prior, EmpiricalBayes | ARD):
            from bayesaudit.models.linear.learned import LearnedProblem

            return LearnedProblem.of(self, design, summary)
        if isinstance(prior, Hierarchical):
            if design.columns:
                from bayesaudit.models.linear.hierarchical import HierarchicalProblem

                return HierarchicalProblem.of(self, design, summary)
            prior = None  # With no slopes, the default prior is all that is left of it.
        kind = LinearProblem
        if isinstance(prior, Penalty):
            from bayesaudit.models.linear.penalised import LqProblem, RidgeProblem

            if not (prior.q == 2 and prior.lam):
                return LqProblem(self, design, summary, parameters)
            kind = RidgeProblem
        belief = belief_of(prior, self.noise_sd, parameters.names, design, summary)
        return kind(self, design, summary, parameters, belief)

    def restored(self, design: Design, statistics: State, prior: State) -> Problem:
        return self.from_summary(design, SufficientStatistics(**statistics)).with_prior(prior)


@dataclass(frozen=True)
class LinearRegression(GaussianModel):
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
class GaussianMean(GaussianModel):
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
