"""Predictions as tables that keep the rows and index of their input."""

from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data.encoding import Encoded
from bayesaudit.errors import InputError
from bayesaudit.models.predictive import LabelPredictive, NumericPredictive, Predictive
from bayesaudit.models.problem import Problem
from bayesaudit.models.solution import Posterior

STATISTICS = ("mean", "sd", "lower", "upper")


def predict(problem: Problem, posterior: Posterior, data: Any, interval: float) -> Any:
    """A DataFrame of predictive statistics, or a Series of labels."""
    encoded = problem.encode(data, response=problem.predicts_from_response)
    return tabulate(problem, encoded, posterior.predictive(encoded.rows), interval)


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
    outputs = problem.design.responses if table.shape[1] > len(STATISTICS) else None
    columns = pd.MultiIndex.from_product([STATISTICS, outputs]) if outputs else list(STATISTICS)
    return pd.DataFrame(table, index=encoded.index, columns=columns)


def predict_proba(problem: Problem, posterior: Posterior, data: Any) -> pd.DataFrame:
    """A DataFrame of probabilities, one column a label."""
    encoded = problem.encode(data, response=problem.predicts_from_response)
    return probability_table(problem, encoded, posterior.predictive(encoded.rows))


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
