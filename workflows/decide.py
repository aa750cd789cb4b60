"""From probabilities to the action with the least expected loss, or to no action."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesaudit.data.tables import by_label, row_labels
from bayesaudit.errors import InputError, quoted, suggestion
from bayesaudit.io.inputs import Data
from bayesaudit.models.distributions.predictive import LabelPredictive, NumericPredictive
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.workflows.loss_matrices import loss_matrix
from bayesaudit.workflows.point_decisions import best_numbers
from bayesaudit.workflows.predictions import by_output, probability_table
from bayesaudit.workflows.results import Result

# Wide enough for probabilities that were rounded to a few digits or held in single precision.
_SUM_TOLERANCE = 2e-3

type LossLike = str | pd.DataFrame | Mapping[Any, Any] | ArrayLike | Callable[..., ArrayLike]
"""What a ``loss`` argument takes: a name, a matrix, or a function of the truth and the decision."""


class DecisionOptions(TypedDict, total=False):
    """The options of `Fit.decide`."""

    loss: LossLike | None
    quantile: float | None
    reject_below: float | None
    reject_cost: float | None


def decide(
    probabilities: pd.DataFrame | pd.Series | Mapping[Any, ArrayLike] | ArrayLike,
    *,
    loss: LossLike | None = None,
    reject_below: float | None = None,
    reject_cost: float | None = None,
) -> pd.DataFrame:
    """Choose, for each row, the action with the least expected loss.

    Parameters
    ----------
    probabilities : DataFrame or array-like
        One row for each case and one column for each class, as `predict_proba` gives it. A Series,
        dict or vector is the distribution of one case.
    loss : matrix, dict or function, optional
        A row for each true class and a column for each action, and there may be more actions than
        classes. A DataFrame, or a dict of dicts, is matched by name; a plain matrix is in the order
        of the classes; a function of (true class, chosen class) fills a square one. By default
        every mistake costs 1.
    reject_below : float, optional
        Reject a row whose largest probability is at or below this.
    reject_cost : float, optional
        Reject a row whose least expected loss is at or above this.

    Returns
    -------
    DataFrame
        ``decision``, missing where rejected, and ``expected_loss``. That of a rejected row is
        ``reject_cost`` if one is given, and otherwise what the best action would have cost.

    Examples
    --------
    >>> ba.decide({"ill": 0.2, "well": 0.8}, loss=[[0, 10], [1, 0]])["decision"].item()
    'ill'
    """
    _check_within("reject_below", reject_below, 0, 1)
    frame = _as_frame(probabilities)
    values = _checked_probabilities(frame)
    if loss is None or (isinstance(loss, str) and loss == "zero_one"):
        actions, expected = frame.columns, 1 - values
    else:
        losses = loss_matrix(loss, list(frame.columns))
        actions, expected = losses.columns, values @ losses.to_numpy()
    chosen, least = expected.argmin(axis=1), expected.min(axis=1)
    is_rejected = _costs_more(least, reject_cost)
    if reject_below is not None:
        is_rejected |= _at_most(values.max(axis=1), reject_below)
    chosen[is_rejected | np.isnan(least)] = -1
    if reject_cost is not None:
        least[is_rejected] = reject_cost
    decisions = _named(actions, chosen, frame.index)
    return pd.DataFrame({"decision": decisions, "expected_loss": least}, index=frame.index)


def _as_frame(probabilities: Any) -> pd.DataFrame:
    if isinstance(probabilities, pd.DataFrame):
        return probabilities
    if isinstance(probabilities, pd.Series):
        return pd.DataFrame([probabilities.to_numpy()], columns=probabilities.index)
    try:
        if isinstance(probabilities, Mapping):
            rows = row_labels(tuple(probabilities.values()))
            columns = {
                name: np.ravel(by_label(f"The probability of '{name}'", one, rows))
                for name, one in probabilities.items()
            }
            return pd.DataFrame(columns, index=rows)
        if isinstance(probabilities, list | tuple):
            classes = row_labels(tuple(probabilities))
            cases = [by_label("A case's probabilities", one, classes) for one in probabilities]
            return pd.DataFrame(np.atleast_2d(cases), columns=classes)
        return pd.DataFrame(np.atleast_2d(probabilities))
    except InputError:
        raise
    except ValueError:
        raise InputError(
            "probabilities must have one row for each case and one column for each class."
        ) from None


def _checked_probabilities(frame: pd.DataFrame) -> Matrix:
    """The probabilities as numbers. A row of NaN, from a missing predictor, stays as it is."""
    try:
        values = frame.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        raise InputError("probabilities must be numbers, such as predict_proba gives.") from None
    if frame.columns.has_duplicates or frame.columns.empty:
        raise InputError(f"probabilities needs one column a class, not [{quoted(frame.columns)}].")
    with np.errstate(invalid="ignore"):
        is_valid = (values.min(axis=1) >= 0) & (abs(values.sum(axis=1) - 1) <= _SUM_TOLERANCE)
    is_wrong = ~is_valid & ~np.isnan(values).all(axis=1)
    if is_wrong.any():
        first = is_wrong.argmax()
        raise InputError(
            f"The probabilities in row {frame.index[first]} are {quoted(values[first], 6)}: they "
            "must not be negative, and must sum to 1. Give one row for each case and one column "
            "for each class; for two classes, that is np.column_stack([1 - p, p])."
        )
    return values


def _check_within(name: str, value: object, least: float, most: float) -> None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if value is not None and not (is_number and least <= value <= most):  # type: ignore[operator]
        raise InputError(f"{name} must be a number from {least} to {most}, not {value!r}.")


def _at_most(values: Vector, limit: float) -> Any:
    """``values <= limit``, where a tie that rounding has broken, as in 1 − 0.8, is a tie."""
    return values <= limit + 4 * np.finfo(np.float64).eps * abs(limit)


def _costs_more(expected_loss: Vector, reject_cost: float | None) -> Any:
    """Where rejecting is at least as cheap as acting."""
    _check_within("reject_cost", reject_cost, -np.inf, np.inf)
    if reject_cost is None or reject_cost == np.inf:
        return np.zeros(expected_loss.shape, dtype=bool)
    return _at_most(-expected_loss, -reject_cost)


def _named(actions: pd.Index, chosen: Positions, index: pd.Index) -> pd.Series:
    """The chosen actions, missing at −1. Whole numbers and booleans stay what they are."""
    names = actions.to_flat_index()
    if names.dtype.kind in "iub" and (chosen < 0).any():
        names = names.astype(object)
    return pd.Series(names.array.take(chosen, allow_fill=True), index, dtype=names.dtype)


def decide_for_fit(
    fit: Result,
    data: Data,
    *,
    loss: LossLike | None = None,
    quantile: float | None = None,
    reject_below: float | None = None,
    reject_cost: float | None = None,
    **unknown: Any,
) -> pd.DataFrame:
    """See `Fit.decide`."""
    for name in unknown:
        known = list(DecisionOptions.__annotations__)
        raise InputError(f"decide has no option '{name}'. {suggestion(name, known)}")
    encoded = fit.problem.encode(data, response=fit.problem.predicts_from_response)
    predictive = fit.posterior.predictive(encoded.rows)
    asks_for_number = quantile is not None or (isinstance(loss, str) and loss != "zero_one")
    if isinstance(predictive, LabelPredictive) and not asks_for_number:
        probabilities = probability_table(fit.problem, encoded, predictive)
        return decide(probabilities, loss=loss, reject_below=reject_below, reject_cost=reject_cost)
    if not isinstance(predictive, NumericPredictive):
        raise InputError("This fit predicts classes. Give it a loss matrix, or no loss at all.")
    if reject_below is not None:
        raise InputError("reject_below is for classes. For a number, use reject_cost.")
    best, least = best_numbers(predictive, loss, quantile)
    is_rejected = _costs_more(least, reject_cost)
    if reject_cost is not None:
        best, least = np.where(is_rejected, np.nan, best), np.where(is_rejected, reject_cost, least)
    table = encoded.spread(np.hstack([best, least]))
    return by_output(fit.problem, encoded, table, ["decision", "expected_loss"])
