"""A PyMC workflow whose answers can be trusted.

Each public name is imported on first use, so that a script pays only for what it calls.
"""

import importlib
from typing import Any

from bayesaudit.errors import InferenceWarning, InputError

_HOMES = {
    "LinearRegression": "models.linear.model",
    "GaussianMean": "models.linear.model",
    "GaussianMixture": "models.mixture.model",
    "LogisticRegression": "models.logistic.model",
    "GaussianClassifier": "models.gaussian_classifier.model",
    "LinearDiscriminant": "models.discriminant.model",
    "Proportion": "models.proportion.model",
    "DiscreteNetwork": "models.network.model",
    "Fit": "workflows.fit",
    "fit": "workflows.fitting",
    "from_pymc": "workflows.from_pymc",
    "load": "workflows.storage",
    "audit": "workflows.audit",
    "compare": "workflows.compare",
    "cross_validate": "workflows.cross_validate",
    "nested_cv": "workflows.cross_validate",
    "select": "workflows.select",
    "bias_variance": "workflows.bias_variance",
    "calibrate": "workflows.calibrate",
    "sensitivity": "workflows.sensitivity",
    "decide": "workflows.decide",
    "BayesianRegressor": "estimators",
    "BayesianMixture": "estimators",
    "read": "data.files",
    "example": "data.examples",
}

__all__ = ["InferenceWarning", "InputError", "priors", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "priors":
        return importlib.import_module("bayesaudit.models.priors")
    if name not in _HOMES:
        raise AttributeError(f"module 'bayesaudit' has no attribute '{name}'")
    globals()[name] = getattr(importlib.import_module(f"bayesaudit.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
