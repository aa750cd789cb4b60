"""The held-out losses of many ridge penalties, from one decomposition a split."""

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.inference.linear.penalised import forecast_variance
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.logspace import LOG_2PI

# A decomposition loses this many times the rounding error. A worse problem is fitted on its own.
_MAX_CONDITION = 1e6


def ridge_losses(
    train: SufficientStatistics,
    test: SufficientStatistics,
    lam: Vector,
    has_intercept: bool,
    loss: str,
) -> Vector:
    """One split's mean ``squared`` or ``log`` loss under each penalty; NaN where unsafe."""
    factor = train.of_columns(has_intercept)
    width = factor.shape[1] - 1
    left, squares, right = _decomposed(factor[:width, :width], lam.min())
    rotated, eigenvalues = left.T @ factor[:width, width:], squares[:, None] + lam
    slopes = right @ (rotated / eigenvalues)
    # Each fit passes through the training means, or else through zero.
    fixed = train.offset if has_intercept else -train.origin
    coefficients = np.vstack([fixed[width] - fixed[:width] @ slopes, slopes, -np.ones_like(lam)])
    losses = np.square(test.factor_about(train.origin) @ coefficients).sum(axis=0) / test.count
    if loss == "log":
        response = factor[:, width] ** 2
        rss = response[width:].sum() + np.square(lam * rotated / eigenvalues).sum(axis=0)
        residual_df = train.count - has_intercept - (squares[:, None] / eigenvalues).sum(axis=0)
        variance = forecast_variance(rss, residual_df, train.count, response.sum())
        variance = np.where(variance > 0, variance, np.nan)
        losses = (losses / variance + np.log(variance) + LOG_2PI) / 2
    return np.where(_condition(eigenvalues) < _MAX_CONDITION**2, losses, np.nan)


def _decomposed(factor: Matrix, min_penalty: float) -> tuple[Matrix, Vector, Matrix]:
    """U, s² and V·s, of a factor U·s·Vᵀ that has no more rows than columns."""
    # Eigenvalues take half the time of an SVD, but square the condition number.
    with np.errstate(over="ignore", invalid="ignore"):
        product = factor @ factor.T
    if np.isfinite(product).all():
        squares, left = np.linalg.eigh(product)
        if _condition(np.abs(squares) + min_penalty) < _MAX_CONDITION:
            return left, squares, factor.T @ left
    left, values, right = np.linalg.svd(factor, full_matrices=False)
    return left, values**2, right.T * values


def _condition(eigenvalues: Array) -> Array:
    return eigenvalues.max(axis=0, initial=0.0) / eigenvalues.min(axis=0, initial=np.inf)
