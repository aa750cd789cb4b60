"""The held-out losses of many ridge penalties, from one decomposition a split."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from bayesaudit.data.folds import Folds
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.inference.linear.penalised import forecast_variance
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.workflows.validation.candidates import Source
from bayesaudit.workflows.validation.parallel import results_of
from bayesaudit.workflows.validation.summaries import CrossProduct, Summaries

# A decomposition loses this many times the rounding error. A worse problem is fitted on its own.
_WORST_CONDITION = 1e6

type _Pair = tuple[SufficientStatistics, SufficientStatistics | CrossProduct]


def ridge_losses(
    source: Source,
    summaries: Mapping[Folds, Summaries],
    every: Sequence[Folds],
    penalties: Sequence[float],
    loss: str,
) -> Matrix:
    """Shape (sets of folds, penalties): the mean ``squared`` or ``log`` loss; NaN where unsafe."""
    lam, has_intercept = np.array(penalties), source.dataset.design.has_intercept

    def pair(folds: Folds, split: int) -> _Pair:
        if source.is_fixed:
            return summaries[folds].training(split), summaries[folds].testing(split)
        _, train, test = source.split(folds.train(split), folds.test(split))
        return SufficientStatistics.of_rows(train), SufficientStatistics.of_rows(test)

    def losses(batch: Sequence[tuple[Folds, int]]) -> list[Matrix]:
        alike = itertools.groupby(itertools.starmap(pair, batch), lambda both: both[0].factor.shape)
        return [_losses(list(each), lam, has_intercept, loss) for _, each in alike]

    splits = [(folds, split) for folds in every for split in range(len(folds))]
    # Splits are decomposed in stacks whose working arrays fit the cache.
    size = max(1, CELLS_IN_CACHE // 4 // (source.width * (source.width + len(lam))))
    batches = list(itertools.batched(splits, size))
    done = results_of(losses, batches, threads=(source.is_fixed and len(batches) > 3) or None)
    sizes = np.array([len(folds) for folds in every])
    totals = np.add.reduceat(np.concatenate(list(itertools.chain(*done))), sizes.cumsum() - sizes)
    return totals / sizes[:, None]


def _losses(pairs: Sequence[_Pair], lam: Vector, has_intercept: bool, loss: str) -> Matrix:
    """For S splits whose factors have one shape. Arrays run over splits first and λ last."""
    trains = [train for train, _ in pairs]
    factors = np.array([train.of_columns(has_intercept) for train in trains])
    width = factors.shape[2] - 1
    left, squares, pulls = _decomposed(factors[:, :width, :width], lam.min())
    signals, spreads = left.mT @ factors[:, :width, width:], squares[..., None] + lam
    slopes = pulls @ (signals / spreads)
    # Each fit passes through the training means, or else through zero.
    fixed = np.array([train.offset if has_intercept else -train.origin for train in trains])
    levels = fixed[:, None, width:] - fixed[:, None, :width] @ slopes
    coefficients = np.concatenate([levels, slopes, -np.ones_like(levels)], axis=1)
    losses = np.array(list(map(_mean_squares, pairs, coefficients)))
    if loss == "log":
        counts, responses = np.array([[train.count] for train in trains]), factors[..., width:] ** 2
        misfit = responses[:, width:].sum(axis=1) + np.square(lam * signals / spreads).sum(axis=1)
        spare = counts - has_intercept - (squares[..., None] / spreads).sum(axis=1)
        variance = forecast_variance(misfit, spare, counts, responses.sum(axis=1))
        variance = np.where(variance > 0, variance, np.nan)
        losses = (losses / variance + np.log(variance) + LOG_2PI) / 2
    return np.where(_condition(spreads) < _WORST_CONDITION**2, losses, np.nan)


def _decomposed(factors: Array, least: float) -> tuple[Array, Matrix, Array]:
    """U, s² and V·s, of factors U·s·Vᵀ that have no more rows than columns."""
    # Eigenvalues take half the time of an SVD, but square the condition number.
    with np.errstate(over="ignore", invalid="ignore"):
        products = factors @ factors.mT
    if np.isfinite(products).all():
        squares, left = np.linalg.eigh(products)
        if (_condition(np.abs(squares) + least) < _WORST_CONDITION).all():
            return left, squares, factors.mT @ left
    left, values, right = np.linalg.svd(factors, full_matrices=False)
    return left, values**2, right.mT * values[:, None]


def _condition(spreads: Array) -> Array:
    return spreads.max(axis=1, initial=0.0) / spreads.min(axis=1, initial=np.inf)


def _mean_squares(pair: _Pair, coefficients: Matrix) -> Vector:
    """Of the test rows' [1, Z − origin] @ coefficients, about the training rows' origin."""
    train, test = pair
    if isinstance(test, CrossProduct):
        return np.vecdot(coefficients.T, coefficients.T @ test.matrix) / test.size
    return np.square(test.factor_about(train.origin) @ coefficients).sum(axis=0) / test.count
