"""`LinearDiscriminant`: the classifier that gives labels and nothing else."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Request, Rows
from bayesaudit.models.classes import (
    ClassStatistics,
    GenerativeProblem,
    check_classes,
    class_counts,
    class_statistics,
    contrast_layout,
)
from bayesaudit.models.distributions.predictive import LabelPredictive
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.problem import Model
from bayesaudit.models.state import State

NO_PROBABILITIES = (
    "LinearDiscriminant gives labels only: it has no probabilities, likelihood or prior. Use "
    "GaussianClassifier(covariance='shared') or LogisticRegression, or score its labels with "
    "ba.cross_validate(..., loss='zero_one')."
)


@dataclass(frozen=True)
class LinearDiscriminant(Model):
    """Fisher's discriminant: the class whose linear score is highest. It has no probabilities.

    The scores come from the classes' means, their pooled covariance and their shares of the rows.
    They are reported against the first of ``fit.classes``, whose score is zero.

    Parameters
    ----------
    formula : str, optional
        ``"class ~ predictors"``. Leave it out to fit a pair of arrays ``(X, y)``.

    Examples
    --------
    >>> import warnings
    >>> penguins = ba.example("penguins").dropna()
    >>> model = ba.LinearDiscriminant("species ~ bill_length_mm + bill_depth_mm")
    >>> with warnings.catch_warnings(action="ignore"):  # a point estimate comes with a caution
    ...     fit = ba.fit(model, penguins)
    >>> fit.predict(penguins.head(2)).tolist()
    ['Adelie', 'Adelie']
    """

    formula: str | None = None

    @property
    def request(self) -> Request:
        return Request("classification", self.formula)

    def bind(self, dataset: Dataset) -> DiscriminantProblem:
        design, statistics = dataset.design, class_statistics(dataset)
        check_classes(design, class_counts(statistics))
        return DiscriminantProblem(self, design, dataset, dataset.n_dropped, statistics)

    def restored(self, design: Design, statistics: list[State], prior: None) -> DiscriminantProblem:
        held = tuple(SufficientStatistics(**each) for each in statistics)
        return DiscriminantProblem(self, design, None, 0, held)


@dataclass(frozen=True, eq=False)
class DiscriminantProblem(GenerativeProblem):
    """A linear discriminant on its data."""

    @property
    def gives_probabilities(self) -> bool:
        return False

    @property
    def title(self) -> str:
        return f"{self.titled('Linear discriminant')} (scores against '{self.design.classes[0]}')"

    @functools.cached_property
    def layout(self) -> Layout:
        return contrast_layout(self.design.classes, ("Intercept", *self.design.columns))

    def predictive(self, draws: Draws, rows: Rows) -> LabelPredictive:
        weights = draws["coefficients"].reshape(len(self.statistics) - 1, -1)
        scores = np.zeros((len(self.statistics), len(rows)))
        scores[1:] = weights[:, 1:] @ rows.predictors.T + weights[:, :1]
        return LabelPredictive(self.design.classes, scores.T, is_calibrated=False)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(NO_PROBABILITIES)

    to_pymc = log_likelihood = replicate = draw_prior = check_evidence = _refuse

    def state(self) -> tuple[ClassStatistics, None]:
        return self.statistics, None
