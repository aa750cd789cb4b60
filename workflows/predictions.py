"""Predictions as tables that keep the rows and index of their input."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, check_fraction
from bayesaudit.formula.encoding import Encoded
from bayesaudit.io.inputs import Data
from bayesaudit.models.distributions.predictive import (
    LabelPredictive,
    NumericPredictive,
    Predictive,
)
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Matrix
from bayesaudit.progress import timer_shown
from bayesaudit.workflows.results import Result

STATISTICS = ("mean", "sd", "lower", "upper")


def predict(result: Result, data: Data, interval: float) -> Any:
    """See `Fit.predict`."""
    check_fraction("interval", interval)
    return _predicted(result, data, partial(tabulate, interval=interval))


def predict_proba(result: Result, data: Data) -> pd.DataFrame:
    """See `Fit.predict_proba`."""
    return _predicted(result, data, probability_table)


def _predicted(result: Result, data: Data, table: Callable[..., Any]) -> Any:
    problem, predictive = result.problem, result.posterior.predictive
    return by_pieces(problem, data, lambda part: table(problem, part, predictive(part.rows)))


def log_density(result: Result, data: Data) -> pd.Series:
    """See `Fit.log_density`."""

    def scores(encoded: Encoded) -> pd.Series:
        values = encoded.spread(result.posterior.log_density(encoded.rows))
        return pd.Series(values, index=encoded.index, name="log_density")

    return by_pieces(result.problem, data, scores, response=True)


@timer_shown("Predicting")
def by_pieces(
    problem: Problem, data: Data, work: Callable[[Encoded], Any], *, response: bool = False
) -> Any:
    """The tables that ``work`` makes of the encoded rows, in runs if their design is large."""
    response = response or problem.predicts_from_response
    runs = problem.pieces(data, response=response)
    parts = [work(problem.encode(run, response=response)) for run in runs]
    return parts[0] if len(parts) == 1 else pd.concat(parts)


def tabulate(problem: Problem, encoded: Encoded, predictive: Predictive, interval: float) -> Any:
    """What `predict` returns, for a predictive of the encoded rows."""
    if not isinstance(predictive, NumericPredictive):
        assert isinstance(predictive, LabelPredictive)
        codes = np.full(len(encoded.index), -1)
        codes[encoded.kept] = predictive.log_probabilities.argmax(axis=1)
        labels = pd.Index(predictive.labels).array
        if not encoded.kept.all() and labels.dtype.kind in "biu":
            labels = pd.array(list(labels))  # whole numbers and booleans that can be missing
        return pd.Series(labels.take(codes, allow_fill=True), index=encoded.index, name="label")
    table = encoded.spread(predictive.statistics(interval))
    return by_output(problem, encoded, table, STATISTICS)


def by_output(
    problem: Problem, encoded: Encoded, table: Matrix, statistics: Sequence[str]
) -> pd.DataFrame:
    """A table of each statistic for every output in turn. A sole output is not named."""
    outputs = encoded.outputs or problem.design.responses * (table.shape[1] > len(statistics))
    columns = pd.MultiIndex.from_product([statistics, outputs]) if outputs else list(statistics)
    return pd.DataFrame(table, index=encoded.index, columns=columns)


def probability_table(problem: Problem, encoded: Encoded, predictive: Predictive) -> pd.DataFrame:
    """What `predict_proba` returns, for a predictive of the encoded rows."""
    if not isinstance(predictive, LabelPredictive):
        raise InputError(f"{problem.title} predicts numbers, not classes. Use predict instead.")
    if not predictive.is_calibrated:
        raise InputError(
            f"{problem.title} gives labels only. For probabilities, use LogisticRegression or "
            "GaussianClassifier."
        )
    probabilities = encoded.spread(np.exp(predictive.log_probabilities))
    return pd.DataFrame(probabilities, index=encoded.index, columns=list(predictive.labels))
