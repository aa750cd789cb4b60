"""What a held-out prediction costs, and the standard error of the mean cost."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, check_choice
from bayesaudit.inference.diagnostics.convergence import ess_mean
from bayesaudit.models.distributions.averaged import labelled
from bayesaudit.models.distributions.predictive import (
    LabelPredictive,
    NumericPredictive,
)
from bayesaudit.numerics.arrays import Array, Positions, Vector
from bayesaudit.workflows.loss_matrices import loss_matrix
from bayesaudit.workflows.validation.forecasts import Forecast

NAMES = ("log", "squared", "absolute", "zero_one")
_MAX_JACKKNIFED = 2000
_JACKKNIFE_RUNS = 200

type Measured = tuple[Any, ...]
"""Each row's loss; or, for a user's function, the true values and the predictions to pool."""


@dataclass(frozen=True, eq=False)
class Loss:
    """A named loss, a loss matrix, or a function of the true and the predicted values."""

    given: Any

    def __post_init__(self) -> None:
        if isinstance(self.given, str) or self.given is None:
            check_choice("loss", self.given, NAMES)

    @property
    def name(self) -> str:
        """One of `NAMES`, ``function`` or ``matrix``."""
        if isinstance(self.given, str):
            return self.given
        return "function" if callable(self.given) else "matrix"

    @property
    def title(self) -> str:
        """For people to read."""
        if self.name in NAMES:
            return f"{self.name.replace('_', '-')} loss"
        return getattr(self.given, "__name__", "loss").replace("<lambda>", "loss")

    @property
    def needs_classes(self) -> bool:
        """Whether it has no meaning for numbers."""
        return self.name in ("zero_one", "matrix")

    def check(self, classes: Sequence[Any]) -> None:
        """Refuse, before any fit, a loss that does not suit this kind of response."""
        if self.needs_classes and not classes:
            raise InputError(
                f"The {self.name} loss is for classifiers. Use 'log', 'squared' or 'absolute'."
            )
        if self.name == "absolute" and classes:
            raise InputError("The absolute loss is for numbers. Use 'log' or 'zero_one'.")
        if self.name == "matrix":
            loss_matrix(self.given, classes)

    def measure(self, forecast: Forecast, classes: Sequence[Any]) -> Measured:
        """Score the rows of one split."""
        if self.name == "log":
            return (-forecast.log_density(),)
        predictive, observed = forecast.predictive(), forecast.observed
        if classes:
            return self._of_labels(labelled(predictive, classes), observed[:, 0].astype(np.intp))
        if not isinstance(predictive, NumericPredictive):
            raise InputError("This model gives only a density for each row. Use loss='log'.")
        if self.name == "absolute":
            return (np.abs(observed - predictive.quantile(0.5)).mean(axis=1),)
        mean = predictive.moments()[0]
        if self.name == "squared":
            return (np.square(observed - mean).mean(axis=1),)
        return (observed, mean) if mean.shape[1] > 1 else (observed[:, 0], mean[:, 0])

    def _of_labels(self, predictive: LabelPredictive, truth: Positions) -> Measured:
        chosen, labels = predictive.log_probabilities.argmax(axis=1), pd.Index(predictive.labels)
        if self.name == "zero_one":
            return ((chosen != truth).astype(float),)
        wanted = _second_parameter(self.given) if self.name == "function" else ""
        if self.name == "function" and "prob" not in wanted and "score" not in wanted:
            return labels.to_numpy()[truth], labels.to_numpy()[chosen]
        if self.name == "matrix":
            table = loss_matrix(self.given, predictive.labels)
            losses = table.to_numpy()
            if predictive.is_calibrated:
                chosen = (np.exp(predictive.log_probabilities) @ losses).argmin(axis=1)
            elif (own := table.columns.get_indexer(labels)).min() >= 0:
                chosen = own[chosen]
            else:
                raise InputError("A model without probabilities needs a loss column a class.")
            return (losses[truth, chosen],)
        if not predictive.is_calibrated:
            raise InputError("This model gives labels, not probabilities. Use loss='zero_one'.")
        probabilities = np.exp(predictive.log_probabilities)
        if "score" in wanted and len(labels) == 2:
            return labels.to_numpy()[truth], probabilities[:, labels.argmax()]
        if self.name == "function":
            return labels.to_numpy()[truth], pd.DataFrame(probabilities, columns=labels)
        probabilities[np.arange(len(truth)), truth] -= 1
        # With two classes this is (y − p)², as it is for a proportion and in scikit-learn.
        return (np.square(probabilities).sum(axis=1) / (2 if len(labels) == 2 else 1),)

    def mean(self, splits: Sequence[Measured]) -> float:
        """The mean of the splits' mean losses. A function is given all the splits' rows at once."""
        if self.name == "function":
            return float(self._call(*pooled(splits)).mean())
        return float(np.mean([losses.mean() for (losses,) in splits]))

    def pointwise(
        self, splits: Sequence[Measured], rows: Positions, size: int, groups: Positions | None
    ) -> tuple[Vector, Positions | None]:
        """A loss for each of the splits' ``rows``, and which of all ``size`` rows go together.

        A function that gives one number for all rows, such as a correlation, has no loss for a
        row. It gets the jackknife's pseudo-values, which are those losses where they exist.
        """
        columns = pooled(splits)
        result = self._call(*columns) if self.name == "function" else columns[0]
        if result.ndim:
            return result.reshape(len(result), -1).mean(axis=1), groups
        units = np.arange(size) if groups is None else groups
        if (count := units.max() + 1) > _MAX_JACKKNIFED:
            units = groups = units * _JACKKNIFE_RUNS // count
        blocks = units[rows]
        sizes, values = np.bincount(blocks), np.zeros(blocks.max() + 1)
        for block in np.flatnonzero(sizes * (len(blocks) - sizes)):
            rest = self._call(*(column[blocks != block] for column in columns))
            values[block] = (result - rest) * (len(blocks) / sizes[block] - 1)
        return result + values[blocks] - values[blocks].mean(), groups

    def _call(self, truth: Array, predicted: Any) -> Array:
        result = called_on_rows("loss(true, predicted)", self.given, truth, predicted)
        if result.ndim and (len(result) != len(truth) or result.size > truth.size):
            raise InputError(
                "loss(true, predicted) must return one number for each row, or one for all. "
                f"For {len(truth)} rows it returned shape {result.shape}."
            )
        return result


def called_on_rows(title: str, function: Callable[..., Any], *columns: Any) -> Array:
    """A user's function of all the rows at once, or of each in turn if it can't take arrays."""
    try:
        return np.asarray(function(*(column.copy() for column in columns)), dtype=np.float64)
    except (TypeError, ValueError) as error:
        rows = zip(*map(np.array, columns), strict=True)
        try:
            return np.array([function(*row) for row in rows], dtype=np.float64)
        except (TypeError, ValueError, AttributeError, IndexError):
            raise InputError(f"{title} must return numbers, but it failed: {error}") from error


def _second_parameter(function: Callable[..., Any]) -> str:
    try:
        return list(inspect.signature(function).parameters)[1]
    except (ValueError, IndexError):  # a built-in with no signature, or one that takes *args
        return ""


def pooled(parts: Sequence[Measured]) -> Measured:
    """The rows of several splits or blocks, one after another."""
    return tuple(
        pd.concat(each, ignore_index=True)
        if isinstance(each[0], pd.DataFrame)
        else np.concatenate(each)
        for each in zip(*parts, strict=True)
    )


def standard_error(values: Vector, clusters: Positions | None, is_ordered: bool) -> float:
    """Of the mean of the rows' losses, in which NaN marks a row that was never held out.

    Rows of one cluster may depend on each other in any way, and so may neighbours in time.
    """
    scored = ~np.isnan(values)
    values = values[scored]
    if len(values) < 2 or not np.isfinite(values).all():
        return np.nan
    deviations = values - values.mean()
    if clusters is not None:
        sizes = np.bincount(clusters[scored])
        sums, sizes = np.bincount(clusters[scored], deviations)[sizes > 0], sizes[sizes > 0]
        if len(sizes) < 2:
            return np.nan
        # A large cluster pulls the mean towards itself; this undoes that (Bell and McCaffrey 2002).
        return float(np.sqrt(np.sum(sums**2 / (1 - sizes / len(values)))) / len(values))
    count = float(len(values))
    if is_ordered and count >= 8 and deviations.any():
        count = min(count, float(ess_mean(deviations[None, :, None])[0]))
    return float(deviations.std(ddof=1) / np.sqrt(count))
