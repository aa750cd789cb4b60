"""scikit-learn's estimators as candidates for cross-validation."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data import tables
from bayesaudit.errors import InputError
from bayesaudit.models.distributions.predictive import LabelPredictive, Predictive, Simulated
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.workflows.validation import densities
from bayesaudit.workflows.validation.forecasts import Candidate, Forecast
from bayesaudit.workflows.validation.outcomes import Outcome


def is_estimator(model: Any) -> bool:
    """Whether it follows scikit-learn's interface."""
    return hasattr(model, "get_params") and hasattr(model, "fit") and not isinstance(model, type)


def takes_missing(estimator: Any) -> bool:
    """Whether it, or a step of it such as an imputer, accepts missing predictors."""
    parts = [estimator, *estimator.get_params().values()]
    return any(_tag(part, "allow_nan") for part in parts)


def _tag(part: Any, name: str) -> bool:
    from sklearn.base import BaseEstimator
    from sklearn.utils import get_tags

    return isinstance(part, BaseEstimator) and getattr(get_tags(part).input_tags, name)


class EstimatorCandidate(Candidate):
    """A regressor or classifier on ``(X, y)``, or a density estimator on ``X``."""

    def __init__(self, estimator: Any, data: Any) -> None:
        from sklearn.base import is_classifier

        self.estimator, self.doubts, self.targets = estimator, [], None
        if isinstance(data, tuple):
            self.inputs, scored = data
            self.targets = np.asarray(scored)[:, 0] if scored.shape[1] == 1 else np.asarray(scored)
        elif data is not None and hasattr(estimator, "score_samples"):
            self.inputs = scored = data
        else:
            raise InputError(
                f"{type(estimator).__name__} needs the data as a pair (X, y), such as "
                "(table[['a', 'b']], table['y'])."
            )
        frame = pd.DataFrame(scored, copy=False)
        classes: tuple[Any, ...] = ()
        if is_classifier(estimator):
            codes, labels = pd.factorize(frame.iloc[:, 0].to_numpy(), sort=True)
            values, classes = codes[:, None].astype(float), tuple(labels.tolist())
        else:
            try:
                values = frame.to_numpy(dtype=np.float64)
            except (TypeError, ValueError):
                raise InputError(f"{type(estimator).__name__} needs a numeric response.") from None
        names = tuple(map(str, frame.columns)) if isinstance(scored, pd.DataFrame) else ("y",)
        self.values, sds = values, values.std(axis=0)
        self._sds = np.where(sds > 0, sds, 1.0)
        self.outcome = Outcome(len(values), names, names, classes, values, frame.index)

    def forecast(self, train: Positions, test: Positions, rng: np.random.Generator) -> Forecast:
        from sklearn.base import clone

        fitted = clone(self.estimator)
        unseeded = [
            name
            for name, value in fitted.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        fitted.set_params(**{name: int(rng.integers(2**31)) for name in unseeded})
        training, inputs = (tables.take(self.inputs, rows) for rows in (train, test))
        if _tag(fitted, "pairwise"):
            training, inputs = (tables.take(part.T, train).T for part in (training, inputs))
        try:
            fitted.fit(training, None if self.targets is None else self.targets[train])
        except ValueError as error:
            raise InputError(f"{type(fitted).__name__} can't be fitted: {error}") from error
        observed = self.values[test]
        return Forecast(
            observed,
            lambda: self._log_density(fitted, inputs, observed),
            lambda: self._predictive(fitted, inputs, observed),
        )

    def _predictive(self, fitted: Any, inputs: Any, observed: Matrix) -> Predictive:
        classes = self.outcome.classes
        if self.targets is None:
            raise InputError("A density estimator gives only a density. Use loss='log'.")
        if not classes:
            return Simulated(np.reshape(fitted.predict(inputs), (1, *observed.shape)))
        # A class that training never saw has probability zero.
        probabilities, labels = np.zeros((len(observed), len(classes))), pd.Index(classes)
        is_calibrated = hasattr(fitted, "predict_proba")
        if is_calibrated:
            probabilities[:, labels.get_indexer(fitted.classes_)] = fitted.predict_proba(inputs)
        else:
            probabilities[np.arange(len(observed)), labels.get_indexer(fitted.predict(inputs))] = 1
        with np.errstate(divide="ignore"):
            return LabelPredictive(classes, np.log(probabilities), is_calibrated)

    def _log_density(self, fitted: Any, inputs: Any, observed: Matrix) -> Vector:
        name = type(fitted).__name__
        if self.targets is None:
            return densities.of_inputs(fitted, inputs, self._sds)
        if self.outcome.classes:
            if not hasattr(fitted, "predict_proba"):
                raise InputError(f"{name} gives no probabilities. Use loss='zero_one'.")
            return self._predictive(fitted, inputs, observed).log_density(observed)
        return densities.of_response(fitted, inputs, observed, self._sds)
