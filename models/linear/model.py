"""`LinearRegression` and `GaussianMean`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, cast

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, check_positive
from bayesaudit.formula.design import Design
from bayesaudit.formula.expressions import column_source
from bayesaudit.formula.rows import Request
from bayesaudit.models.glm.binding import bound
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.linear.base import GaussianModel, GaussianProblem
from bayesaudit.models.linear.empirical_bayes import EmpiricalBayesProblem
from bayesaudit.models.linear.grouped import GroupedProblem
from bayesaudit.models.linear.grouped_prior import GroupedPrior, jzs_prior, named_prior
from bayesaudit.models.linear.hierarchical import HierarchicalProblem
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.penalised import LqProblem, RidgeProblem
from bayesaudit.models.linear.prior import regression_prior
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.multivariate.binding import problem_of
from bayesaudit.models.priors import Prior
from bayesaudit.models.priors.jzs import JZS
from bayesaudit.models.priors.penalties import Penalty
from bayesaudit.models.priors.precision import ARD, EmpiricalBayes, Hierarchical
from bayesaudit.models.problem import Problem
from bayesaudit.models.state import State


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
        if isinstance(prior, JZS | Mapping):
            make: Any = jzs_prior if isinstance(prior, JZS) else named_prior
            own = make(prior, parameters, design, statistics)
            grouped = GroupedProblem if isinstance(own, GroupedPrior) else LinearProblem
            return grouped(self, design, statistics, parameters, own)
        kind = LinearProblem
        if isinstance(prior, Penalty):
            if not (prior.q == 2 and prior.lam):
                return LqProblem(self, design, statistics, parameters)
            kind = RidgeProblem
        definite = regression_prior(prior, self.noise_sd, parameters.names, design, statistics)
        return kind(self, design, statistics, parameters, definite)


@dataclass(frozen=True)
class LinearRegression(_Regression):
    """Linear regression: response = design · coefficients + Gaussian noise.

    The posterior, the evidence and the leave-one-out scores are exact under every prior except
    `Lasso` and `Lq`, at any number of rows.

    Parameters
    ----------
    formula : str, optional
        Such as ``"y ~ x + group"``. Without one, the data are ``(X, y)`` and an intercept is added.
    prior : one of `ba.priors`, or a dict of them by parameter or term, optional
        The default is weak, and does not depend on the columns' units, origins or coding.
    noise_sd : float, or a sequence or mapping of one for each output, optional
        The noise's sd, where it is known. Otherwise it is a parameter.
    noise : {"full", "diagonal", "isotropic"}, optional
        The noise covariance of several outputs. By default it is full, or diagonal under a penalty
        or a prior that has no form for full noise.
    weights : str, optional
        The name of a column of precisions: a row's noise variance is σ² / weight.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
    >>> fit.summary().loc["flipper_length_mm", ["mean", "sd"]].astype(float).round(1).tolist()
    [50.1, 1.5]
    """

    formula: str | None = None
    _: KW_ONLY
    prior: Prior | None = None
    noise_sd: float | Sequence[float] | Mapping[str, float] | None = None
    noise: Literal["full", "diagonal", "isotropic"] | None = None
    weights: str | None = None

    def __post_init__(self) -> None:
        if self.formula is not None and not isinstance(self.formula, str):
            raise InputError(f"formula must be text such as 'y ~ x', not {self.formula!r}.")
        super().__post_init__()

    @property
    def request(self) -> Request:
        return Request("regression", self.formula, weights=self.weights, is_multilevel=True)

    def bind(self, dataset: Dataset) -> Problem:
        if not dataset.design.is_multilevel:
            return super().bind(dataset)
        return bound(self, "gaussian", "identity", dataset, self.noise_sd)

    def restored(self, design: Design, statistics: State, prior: State) -> Problem:
        if not design.is_multilevel:
            return super().restored(design, statistics, prior)
        return GLMProblem.restored(self, design, statistics, prior)

    def title(self, design: Design) -> str:
        return f"Linear regression: {self.formula or f'{len(design.columns)} predictors'}"

    def parameters(self, design: Design) -> Parameters:
        return Parameters(design.coefficients, cast("float | None", self.noise_sd))


@dataclass(frozen=True)
class GaussianMean(_Regression):
    """The mean of Gaussian values: of one column, or of a list of columns as a vector.

    Parameters
    ----------
    column : str or sequence of str, optional
        Without one, the data are a single array.
    minus : str, optional
        A column to subtract from it in each row, as in a paired test.
    prior : one of `ba.priors`, or a dict of them by parameter, optional
        The default is weak, and does not depend on the values' units or origin.
    noise_sd : float, or a sequence or mapping of one for each column, optional
        The values' sd, where it is known. The fit's ``pseudo_observations`` then says how many
        rows the prior is worth.
    noise : {"full", "diagonal", "isotropic"}, optional
        The covariance of a vector, as in `LinearRegression`.

    Examples
    --------
    >>> fit = ba.fit(ba.GaussianMean("body_mass_g"), ba.example("penguins").dropna())
    >>> round(fit.summary().loc["mean", "mean"])
    4207
    """

    column: str | Sequence[str] | None = None
    _: KW_ONLY
    minus: str | None = None
    prior: Prior | None = None
    noise_sd: float | Sequence[float] | Mapping[str, float] | None = None
    noise: Literal["full", "diagonal", "isotropic"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.column, list):
            object.__setattr__(self, "column", tuple(self.column))
        is_pair = isinstance(self.column, str) and isinstance(self.minus, str)
        if self.minus is not None and (not is_pair or self.column == self.minus):
            raise InputError(
                "A paired difference takes the names of two columns, as in GaussianMean('after', "
                f"minus='before'), not {self.column!r} and {self.minus!r}."
            )

    @property
    def request(self) -> Request:
        if self.minus is not None:
            after, before = column_source(str(self.column)), column_source(self.minus)
            return Request("regression", f"I({after} - {before}) ~ 1")
        columns = (self.column,) if isinstance(self.column, str) else self.column
        return Request("values", columns=None if columns is None else tuple(columns))

    def title(self, design: Design) -> str:
        return f"Gaussian mean: {', '.join(design.responses)}"

    def parameters(self, design: Design) -> Parameters:
        return Parameters(("mean",), cast("float | None", self.noise_sd), is_mean=True)
