"""The inner scores of many ridge penalties, from one decomposition a split."""

from collections.abc import Iterator, Sequence

import numpy as np

from bayesaudit.data.arrays import Vector
from bayesaudit.data.folds import Folds
from bayesaudit.models.factors import triangular
from bayesaudit.models.linear.penalised import forecast_variance
from bayesaudit.models.logspace import LOG_2PI
from bayesaudit.models.priors.penalties import Lq, Ridge
from bayesaudit.models.summary import Summary
from bayesaudit.workflows.validation.candidates import BuiltIn, Candidate
from bayesaudit.workflows.validation.merging import Summaries
from bayesaudit.workflows.validation.running import on_summaries

# The penalised problem loses this many times the rounding error. A worse one is fitted on its own.
_WORST_CONDITION = 1e6


def ridge_penalty(candidate: Candidate) -> float | None:
    """λ, if the candidate is the plain MAP of a ridge regression with one output."""
    if not isinstance(candidate, BuiltIn) or candidate.method not in ("auto", "map"):
        return None
    model, design = candidate.model, candidate.source.dataset.design
    prior, is_known = getattr(model, "prior", None), getattr(model, "noise_sd", None) is not None
    is_plain = design.columns and len(design.responses) == 1 and design.weights is None
    if isinstance(prior, Ridge | Lq) and prior.q == 2 and prior.lam and is_plain:
        return None if is_known or candidate.options else prior.lam
    return None


def ridge_losses(
    summaries: Summaries, folds: Folds, penalties: Sequence[float], loss: str
) -> Vector:
    """Each penalty's mean of the splits' ``squared`` or ``log`` losses; NaN where it is unsafe."""
    has_intercept, each = summaries.source.dataset.design.has_intercept, []
    for train, test in _summaries_of_splits(summaries, folds):
        with on_summaries(len(train.origin)):
            each.append(_losses(train, test, np.array(penalties), has_intercept, loss))
    return np.mean(each, axis=0)


def _summaries_of_splits(summaries: Summaries, folds: Folds) -> Iterator[tuple[Summary, Summary]]:
    source, splits = summaries.source, range(len(folds))
    if source.is_fixed:
        tests = (summaries.testing(folds, split) for split in splits)
        return zip(summaries.training(folds, splits), tests, strict=True)
    encoded = (source.split(folds.train(split), folds.test(split)) for split in splits)
    return ((Summary.of_rows(train), Summary.of_rows(test)) for _, train, test in encoded)


def _losses(train: Summary, test: Summary, lam: Vector, has_intercept: bool, loss: str) -> Vector:
    origin = train.origin * has_intercept
    factor = train.centred if has_intercept else triangular(train.factor_about(origin)[:, 1:])
    width = len(origin) - 1
    factor = np.vstack([factor, np.zeros(width + 1)])  # The factor of one centred row is empty.
    left, singular, right = np.linalg.svd(factor[:, :width], full_matrices=False)
    signal, spread = left.T @ factor[:, -1], singular[:, None] ** 2 + lam
    slopes = right.T @ ((singular * signal)[:, None] / spread)
    level = (train.offset[-1] - train.offset[:-1] @ slopes) * has_intercept
    residuals = test.factor_about(origin) @ np.vstack([level, slopes, -np.ones_like(lam)])
    losses = np.square(residuals).sum(axis=0) / test.count
    if loss == "log":
        unfitted = np.square(factor[:, -1] - left @ signal).sum()
        squares = unfitted + lam**2 * (signal**2 @ spread**-2)
        total = float(factor[:, -1] @ factor[:, -1])
        spare = train.count - has_intercept - singular**2 @ (1 / spread)
        variance = forecast_variance(squares, spare, train.count, total)
        variance = np.where(variance > 0, variance, np.nan)
        losses = (losses / variance + np.log(variance) + LOG_2PI) / 2
    return np.where(spread[0] < _WORST_CONDITION**2 * spread[-1], losses, np.nan)
