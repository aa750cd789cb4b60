"""`LogisticRegression`: the discriminative classifier."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Request, Rows
from bayesaudit.limits import check_limit
from bayesaudit.models.classes import check_class_count, check_classes, class_codes
from bayesaudit.models.glm.binding import bound
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.logistic.default_prior import without_outliers
from bayesaudit.models.logistic.prior import CoefficientPrior, LogisticPrior
from bayesaudit.models.logistic.problem import LogisticProblem
from bayesaudit.models.logistic.widths import WidthMixture
from bayesaudit.models.priors.gaussian import Flat, Normal
from bayesaudit.models.priors.named import frozen
from bayesaudit.models.priors.penalties import Ridge
from bayesaudit.models.problem import Model
from bayesaudit.models.state import State

MAX_COEFFICIENTS = 12_000


@dataclass(frozen=True)
class LogisticRegression(Model):
    """Log odds that are linear in the predictors, for two classes or more.

    The coefficients are those of each class against the first of ``fit.classes``. Every fit tests
    whether the classes are separable.

    Parameters
    ----------
    formula : str, optional
        Such as ``"sex ~ body_mass_g + species"``. Without one, the data are a pair ``(X, y)``.
    prior : Normal, Flat, Ridge, or a dict of Normal by coefficient or term, optional
        On the coefficients as written. The default is weak, and does not depend on units or coding.
        With more than two classes, a `Normal` sized for one class applies to each independently.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> model = ba.LogisticRegression("sex ~ body_mass_g + bill_depth_mm")
    >>> fit = ba.fit(model, penguins, seed=1)
    >>> fit.classes
    ('female', 'male')
    >>> fit.predict_proba(penguins.head(2))["male"].round(1).tolist()
    [0.7, 0.2]
    """

    formula: str | None = None
    _: KW_ONLY
    prior: LogisticPrior = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior", frozen(self.prior))
        if not isinstance(self.prior, Normal | Flat | Ridge | Mapping | None):
            raise InputError(
                "A logistic regression's prior is None, a dict by name, ba.priors.Normal, Flat or "
                f"Ridge, not {type(self.prior).__name__}."
            )

    @property
    def request(self) -> Request:
        return Request("classification", self.formula, is_multilevel=True)

    def bind(self, dataset: Dataset) -> LogisticProblem | GLMProblem:
        design = dataset.design
        if design.is_multilevel:
            return bound(self, "bernoulli", "logit", dataset)
        check_class_count(design)
        width = len(design.coefficients)
        if not width:
            raise InputError("The formula has no intercept and no predictor. Add one.")
        size = width * (len(design.classes) - 1)
        check_limit("The number of coefficients", size, MAX_COEFFICIENTS, "Use fewer columns.")
        rows: Rows | Dataset = dataset if dataset.is_out_of_core else dataset.rows()
        counts, summary = (rows if isinstance(rows, Dataset) else Dataset.of(design, rows)).reduce(
            lambda some: (
                np.bincount(class_codes(some), minlength=len(design.classes)),
                SufficientStatistics.of(some.predictors),
            ),
            lambda one, other: (one[0] + other[0], one[1].merged(other[1])),
        )
        check_classes(design, counts)
        whole = None if isinstance(self.prior, Mapping) else self.prior
        bulk = summary if whole else without_outliers(design, rows, summary)
        prior = CoefficientPrior.of(whole, design, bulk)
        problem = LogisticProblem(self, design, dataset, dataset.n_dropped, prior, summary)
        problem = problem.examined(rows, adapts_prior=whole is None)
        if not isinstance(self.prior, Mapping):
            return problem
        prior = problem.prior.with_named(self.prior, design)
        return dataclasses.replace(problem, prior=prior).examined(rows)

    def restored(
        self, design: Design, statistics: State, prior: State
    ) -> LogisticProblem | GLMProblem:
        if design.is_multilevel:
            return GLMProblem.restored(self, design, statistics, prior)
        is_separable, mixture = statistics.pop("is_separable"), prior.pop("mixture")
        definite = CoefficientPrior(**prior, mixture=mixture and WidthMixture(**mixture))
        return LogisticProblem(
            self, design, None, 0, definite, SufficientStatistics(**statistics), is_separable
        )
