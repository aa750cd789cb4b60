"""The log density that a fitted scikit-learn estimator gives to rows, where it gives one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError
from bayesaudit.models.distributions.scale_mixture import standard_log_density
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks

_STEP = 1e-4
"""Of a central difference, relative to the value or to its column's spread."""


def of_inputs(fitted: Any, inputs: Any, sds: Vector) -> Vector:
    """The density of the rows as they were given. ``sds`` are of their columns."""
    from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
    from sklearn.pipeline import Pipeline

    if hasattr(fitted, "best_estimator_"):
        return of_inputs(fitted.best_estimator_, inputs, sds)
    if isinstance(fitted, Pipeline):
        log_jacobian = np.zeros(len(inputs))
        for _, step in fitted.steps[:-1]:
            if step not in (None, "passthrough"):
                inputs, sds, change = _transformed(step, inputs, sds)
                log_jacobian += change
        return of_inputs(fitted[-1], inputs, sds) + log_jacobian
    if isinstance(fitted, BayesianGaussianMixture):
        # Its own score is an expected log density, whose exponential integrates to less than one.
        plain = GaussianMixture(fitted.n_components, covariance_type=fitted.covariance_type)
        vars(plain).update({key: part for key, part in vars(fitted).items() if key.endswith("_")})
        fitted = plain
    if not _is_normalised(fitted):
        raise InputError(
            f"The score_samples of {fitted!r} is not known to be a log density, so it can't be a "
            "log loss. Use a density estimator, such as GaussianMixture or KernelDensity; one of "
            "your own must inherit DensityMixin."
        )
    return np.asarray(fitted.score_samples(inputs))


def _is_normalised(fitted: Any) -> bool:
    from sklearn.base import DensityMixin
    from sklearn.decomposition import PCA, FactorAnalysis
    from sklearn.neighbors import KernelDensity

    if isinstance(fitted, KernelDensity):
        # scikit-learn's constant is wrong for other metrics, and for the cosine in even dimensions.
        is_miscounted = fitted.kernel == "cosine" and fitted.n_features_in_ % 2 == 0
        return fitted.metric in ("euclidean", "l2") and not is_miscounted
    return isinstance(fitted, DensityMixin | PCA | FactorAnalysis)


def of_response(fitted: Any, inputs: Any, response: Matrix, sds: Vector) -> Vector:
    """A regressor's predictive density, noise included. ``sds`` are of the responses."""
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.pipeline import Pipeline

    if hasattr(fitted, "best_estimator_"):
        return of_response(fitted.best_estimator_, inputs, response, sds)
    if isinstance(fitted, Pipeline):
        inputs = fitted[:-1].transform(inputs) if len(fitted) > 1 else inputs
        return of_response(fitted[-1], inputs, response, sds)
    if isinstance(fitted, TransformedTargetRegressor):
        response, sds, log_jacobian = _transformed(fitted.transformer_, response, sds)
        return of_response(fitted.regressor_, inputs, np.asarray(response), sds) + log_jacobian
    if hasattr(fitted, "log_density"):
        return fitted.log_density(inputs, response)
    name, remedy = type(fitted).__name__, "Use loss='squared' or loss='absolute'."
    for part in fitted.get_params().values():
        if isinstance(part, GaussianProcessRegressor | TransformedTargetRegressor):
            raise InputError(f"{name} hides the noise of its {type(part).__name__}. {remedy}")
    try:
        mean, sd = np.reshape(fitted.predict(inputs, return_std=True), (2, *response.shape))
    except (TypeError, ValueError):
        raise InputError(
            f"{name} gives no predictive distribution, which the log loss needs. {remedy}"
        ) from None
    if isinstance(fitted, GaussianProcessRegressor):
        # Its sd leaves out alpha, the noise variance, which is in units of the normalised response.
        if np.ptp(fitted.alpha):
            raise InputError(f"{name} has an alpha for each training row, not new ones. {remedy}")
        sd = np.sqrt(sd**2 + np.mean(fitted.alpha) * fitted._y_train_std**2)
    return (standard_log_density((response - mean) / sd, np.inf) - np.log(sd)).sum(axis=1)


def _transformed(step: Any, given: Any, sds: Vector) -> tuple[Any, Vector, Vector]:
    """What a step makes of some rows and of their columns' sds, and each row's log Jacobian."""

    def forward(rows: Matrix) -> Matrix:
        named = pd.DataFrame(rows, columns=given.columns) if hasattr(given, "columns") else rows
        return np.asarray(step.transform(named), dtype=np.float64)

    values, result = np.asarray(given, dtype=np.float64), step.transform(given)
    refusal = InputError(
        f"{type(step).__name__} is not a smooth, invertible map of these rows, so a density after "
        "it is no density of the data. Leave it out, or apply it beforehand for every model."
    )
    if np.shape(result) != values.shape or not hasattr(step, "inverse_transform"):
        raise refusal
    back = np.asarray(step.inverse_transform(result), dtype=np.float64)
    if not np.allclose(back, values, rtol=1e-6, atol=1e-5 * sds):
        raise refusal
    steps = _STEP * np.abs(values).clip(_STEP * sds, sds)
    log_jacobians, moved = np.empty((2, len(values))), []
    for block in row_blocks(len(values), values.shape[1] ** 2):
        for at, size in enumerate((2, 1)):
            jacobians = _jacobians(forward, values[block], size * steps[block])
            log_jacobians[at, block] = np.linalg.slogdet(jacobians)[1]
        moved.append(np.linalg.norm(jacobians * sds[:, None], axis=1))
    if not np.isfinite(log_jacobians).all() or np.ptp(log_jacobians, axis=0).max() > 1e-2:
        raise refusal
    return result, np.median(np.vstack(moved), axis=0), log_jacobians[1]


def _jacobians(forward: Callable[[Matrix], Matrix], rows: Matrix, steps: Matrix) -> Array:
    """Shape (n, inputs, outputs), by central differences."""
    width = rows.shape[1]
    above, below = (rows[:, None] + sign * steps[:, None] * np.eye(width) for sign in (1, -1))
    rise = forward(above.reshape(-1, width)) - forward(below.reshape(-1, width))
    return rise.reshape(above.shape) / (above - below).sum(axis=2, keepdims=True)
