"""The number to report under a loss, for predictive distributions of numbers."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, check_choice, check_fraction
from bayesaudit.models.distributions.predictive import LabelPredictive, NumericPredictive
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks

type Loss = Callable[[Array, Array], Array]

# Expectations are sums over normal scores z of the quantile at Φ(z), which is smooth in z. So a
# few exact quantiles, which may be costly, are interpolated to a grid fine enough for a kink.
_KNOTS = np.linspace(-7.0, 7.0, 41)
_SCORES = np.linspace(-7.0, 7.0, 4097)
_WEIGHTS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()


def best_numbers(
    predictive: NumericPredictive, loss: Any, quantile: float | None
) -> tuple[Matrix, Matrix]:
    """Each row's and output's best number and its expected loss, both shaped (n, m)."""
    if loss is None:
        loss = "squared" if quantile is None else "quantile"
    if not callable(loss):
        if not isinstance(loss, str):
            raise InputError(
                "A loss matrix is for classes. For a number, loss is 'squared', 'absolute', "
                "'quantile' or a function of (truth, decision)."
            )
        check_choice("loss", loss, ("squared", "absolute", "quantile"))
    if loss == "quantile":
        check_fraction("quantile", quantile)
    elif quantile is not None:
        raise InputError("quantile goes with loss='quantile'. Leave one of the two out.")
    if loss == "squared":
        mean, sd = predictive.moments()
        return mean, sd**2
    if not callable(loss):
        best, risk = _best_quantile(predictive, quantile or 0.5)
        return best, 2 * risk if loss == "absolute" else risk
    knots, loss = _knots(predictive), _on_arrays(loss)
    shape, knots = knots.shape[:2], knots.reshape(-1, len(_KNOTS))
    found = np.empty((2, len(knots)))
    for block in row_blocks(len(knots), len(_SCORES)):
        found[:, block] = _minimise(loss, _outcomes(knots[block]))
    return found[0].reshape(shape), found[1].reshape(shape)


def _best_quantile(predictive: NumericPredictive, level: float) -> tuple[Matrix, Matrix]:
    """The quantile q and its expected pinball loss, level · (mean − q) + E max(q − y, 0)."""
    from scipy.special import ndtr, ndtri

    best = predictive.quantile(level)
    if isinstance(predictive, LabelPredictive):
        gaps = np.maximum(best - np.array(predictive.labels), 0)
        shortfall = (gaps * np.exp(predictive.log_probabilities)).sum(axis=1, keepdims=True)
    else:
        # Below q the integrand has no kink, so Gauss-Legendre needs few nodes.
        top = ndtri(level)
        half = (top + np.hypot(top, _KNOTS[-1])) / 2
        nodes, weights = np.polynomial.legendre.leggauss(18)
        scores = top + half * (nodes - 1)
        weights *= half * np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi)
        shortfall = np.zeros_like(best)
        for score, weight in zip(scores, weights, strict=True):
            shortfall += weight * (best - predictive.quantile(float(ndtr(score))))
    return best, level * (predictive.moments()[0] - best) + shortfall


def _knots(predictive: NumericPredictive) -> Array:
    from scipy.special import ndtr

    return np.stack([predictive.quantile(float(ndtr(score))) for score in _KNOTS], axis=-1)


def _outcomes(knots: Matrix) -> Matrix:
    """The quantiles at every score, interpolated on a scale that tames heavy tails."""
    from scipy.interpolate import CubicSpline

    middle = len(_KNOTS) // 2
    median, spread = knots[:, [middle]], knots[:, [middle + 5]] - knots[:, [middle - 5]]
    spread = np.where(spread > 0, spread, 1.0)
    curve = CubicSpline(_KNOTS, np.arcsinh((knots - median) / spread), axis=1)
    return median + spread * np.sinh(curve(_SCORES))


def check_loss_function(loss: Callable[..., Any]) -> None:
    """Refuse a function that can't be called with a truth and a decision."""
    try:
        inspect.signature(loss).bind("truth", "decision")
    except TypeError:
        raise InputError("A loss function takes two arguments: loss(truth, decision).") from None
    except ValueError:  # a built-in that does not show its signature
        pass


def _on_arrays(loss: Callable[..., Any]) -> Loss:
    """The user's function, made to take arrays if it was written for two numbers."""
    check_loss_function(loss)
    probe = np.array([[1.0, 2.0, 3.0], [2.0, 3.0, 4.0]])
    try:
        with np.errstate(all="ignore"):
            if np.shape(loss(probe, probe[:, 1:2])) == probe.shape:
                return loss
    except (TypeError, ValueError):
        pass
    return np.vectorize(loss, otypes=[np.float64])


def _minimise(loss: Loss, truths: Matrix) -> tuple[Vector, Vector]:
    """The least expected loss of each row: a scan of its range, then a search near the best."""
    from scipy.optimize.elementwise import bracket_minimum, find_minimum

    median = truths[:, len(_SCORES) // 2]
    spread = truths[:, len(_SCORES) * 4 // 7] - median

    def risk(steps: Vector, rows: Array) -> Vector:
        """The expected loss of the decision that lies ``steps`` spreads above the median."""
        decisions = median[rows] + spread[rows] * steps
        with np.errstate(all="ignore"):
            return np.asarray(loss(truths[rows], decisions[:, None]), dtype=np.float64) @ _WEIGHTS

    rows, scan = np.arange(len(truths)), np.linspace(-4.0, 4.0, 17)
    risks = np.column_stack([risk(np.full(len(rows), step), rows) for step in scan])
    start = scan[np.where(np.isnan(risks), np.inf, risks).argmin(axis=1)]
    around = bracket_minimum(
        risk, start, xl0=start - 0.5, xr0=start + 0.5, args=(rows,), maxiter=60
    )
    found = find_minimum(
        risk, around.bracket, args=(rows,), tolerances={"xatol": 1e-6, "xrtol": 1e-9}
    )
    if not (around.success.all() and np.isfinite(found.f_x).all()):
        raise InputError(
            "The expected loss has no finite minimum. loss(truth, decision) must be finite for "
            "every value that the predictive distribution allows, and rise for a bad decision."
        )
    return median + spread * found.x, found.f_x
