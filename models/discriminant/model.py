"""`LinearDiscriminant`: the classifier that gives labels and nothing else."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Request, Rows
from bayesaudit.inference.methods import Solver
from bayesaudit.inference.sampled import PointEstimate
from bayesaudit.inference.solution import Solution
from bayesaudit.models.classes import (
    ClassSummaries,
    SummarisedProblem,
    check_classes,
    class_counts,
    contrast_layout,
    pooled,
    summarise_classes,
)
from bayesaudit.models.distributions.predictive import LabelPredictive
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.problem import Model
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Matrix
from bayesaudit.numerics.linear_algebra import safe_cholesky, triangular_inverse

_NO_PROBABILITIES = (
    "LinearDiscriminant gives labels only: it has no probabilities, likelihood or prior. Use "
    "GaussianClassifier(covariance='shared') or LogisticRegression, or score its labels with "
    "ba.cross_validate(..., loss='zero_one')."
)


@dataclass(frozen=True)
class LinearDiscriminant(Model):
    """Fisher's discriminant: the class whose linear score is highest. It has no probabilities.

    The scores come from the classes' means, their pooled covariance and their shares of the rows.
    They are reported against the first of ``fit.classes``, whose score is zero.
    """

    formula: str | None = None

    @property
    def request(self) -> Request:
        return Request("classification", self.formula)

    def bind(self, dataset: Dataset) -> DiscriminantProblem:
        design, summaries = dataset.design, summarise_classes(dataset)
        check_classes(design, class_counts(summaries))
        return DiscriminantProblem(self, design, dataset, dataset.n_dropped, summaries)

    def restored(self, design: Design, statistics: list[State], prior: None) -> DiscriminantProblem:
        summaries = tuple(SufficientStatistics(**each) for each in statistics)
        return DiscriminantProblem(self, design, None, 0, summaries)


@dataclass(frozen=True, eq=False)
class DiscriminantProblem(SummarisedProblem):
    """A linear discriminant on its data."""

    @property
    def title(self) -> str:
        return f"{self.titled('Linear discriminant')} (scores against '{self.design.classes[0]}')"

    @functools.cached_property
    def layout(self) -> Layout:
        return contrast_layout(self.design.classes, ("Intercept", *self.design.columns))

    def solvers(self) -> Mapping[str, Solver]:
        return {"ml": _solve}

    @property
    def default_method(self) -> str:
        return "ml"

    @property
    def posterior_method(self) -> None:
        return None

    @property
    def is_differentiable(self) -> bool:
        return False

    def predictive(self, draws: Draws, rows: Rows) -> LabelPredictive:
        weights = draws["coefficients"].reshape(len(self.summaries) - 1, -1)
        scores = np.zeros((len(self.summaries), len(rows)))
        scores[1:] = weights[:, 1:] @ rows.predictors.T + weights[:, :1]
        return LabelPredictive(self.design.classes, scores.T, is_calibrated=False)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(_NO_PROBABILITIES)

    to_pymc = log_likelihood = replicate = draw_prior = check_evidence = _refuse

    def state(self) -> tuple[ClassSummaries, None]:
        return self.summaries, None


def _solve(problem: DiscriminantProblem, rng: np.random.Generator) -> Solution:
    has_rows = class_counts(problem.summaries) > 0
    weights = np.zeros((len(has_rows), len(problem.design.columns) + 1))
    weights[has_rows] = _weights(tuple(one for one in problem.summaries if one.count))
    # A class with no rows always scores below the first that has some.
    weights[~has_rows, 0] = -1.0
    weights = weights[1:] - weights[0]
    return Solution(
        PointEstimate(problem, {"coefficients": weights.reshape(1, -1)}), _NO_PROBABILITIES
    )


def _weights(summaries: ClassSummaries) -> Matrix:
    """Shape (K, 1 + d): each class's intercept and slopes, less the first class's."""
    counts, first = class_counts(summaries), summaries[0]
    gaps = np.array([one.mean_less(first) for one in summaries])
    whitening = _whitening(summaries)
    slopes = gaps @ whitening @ whitening.T * counts.sum()
    intercepts = np.log(counts / counts[0]) - np.vecdot(slopes, first.mean + gaps / 2)
    return np.column_stack([intercepts, slopes])


def _whitening(summaries: ClassSummaries) -> Matrix:
    """W such that W·Wᵀ inverts the scatter within the classes."""
    within = np.vstack([summary.centred for summary in summaries])
    # The usual case, three times as fast: every direction varies within the classes.
    rounding = np.max([summary.rounding for summary in summaries], axis=0)
    factor = safe_cholesky(within.T @ within)
    if factor is not None and (factor.diagonal() > len(summaries) * rounding).all():
        return triangular_inverse(factor.T).T
    # Directions in which no row differs are dropped first. Among the rest, one with no spread
    # within the classes separates them perfectly: it must dominate, where a pseudo-inverse
    # would ignore it.
    everything = pooled(summaries)
    sizes = everything.sizes(True)
    scales = 1 / np.where(sizes, sizes, np.inf)
    _, spread, directions = np.linalg.svd(everything.centred * scales, full_matrices=False)
    kept = spread > 1e-10
    basis = scales[:, None] * directions[kept].T / spread[kept]
    within = within @ basis
    variances, axes = np.linalg.eigh(within.T @ within)
    return basis @ axes / np.sqrt(variances.clip(1e-12))
