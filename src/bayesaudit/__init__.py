"""A PyMC workflow whose answers can be trusted.

Each public name is imported on first use, so that a script pays only for what it calls.
"""

import importlib
from typing import TYPE_CHECKING, Any

from bayesaudit.errors import InferenceWarning, InputError

# For editors and type checkers, which can't follow a lazy import.
if TYPE_CHECKING:
    from bayesaudit.data.examples import example as example
    from bayesaudit.estimators import BayesianMixture as BayesianMixture
    from bayesaudit.estimators import BayesianRegressor as BayesianRegressor
    from bayesaudit.io.files import read as read
    from bayesaudit.models import priors as priors
    from bayesaudit.models.discriminant.model import LinearDiscriminant as LinearDiscriminant
    from bayesaudit.models.gaussian_classifier.model import GaussianClassifier as GaussianClassifier
    from bayesaudit.models.glm.model import GLM as GLM
    from bayesaudit.models.linear.model import GaussianMean as GaussianMean
    from bayesaudit.models.linear.model import LinearRegression as LinearRegression
    from bayesaudit.models.logistic.model import LogisticRegression as LogisticRegression
    from bayesaudit.models.mixture.model import GaussianMixture as GaussianMixture
    from bayesaudit.models.network.model import DiscreteNetwork as DiscreteNetwork
    from bayesaudit.models.proportion.model import Proportion as Proportion
    from bayesaudit.workflows.audit import audit as audit
    from bayesaudit.workflows.base_fit import Fit as Fit
    from bayesaudit.workflows.bias_variance import bias_variance as bias_variance
    from bayesaudit.workflows.calibrate import calibrate as calibrate
    from bayesaudit.workflows.compare import compare as compare
    from bayesaudit.workflows.cross_validate import cross_validate as cross_validate
    from bayesaudit.workflows.cross_validate import nested_cv as nested_cv
    from bayesaudit.workflows.decide import decide as decide
    from bayesaudit.workflows.fit import fit as fit
    from bayesaudit.workflows.from_pymc import from_pymc as from_pymc
    from bayesaudit.workflows.load import load as load
    from bayesaudit.workflows.select import select as select
    from bayesaudit.workflows.sensitivity import sensitivity as sensitivity

_HOMES = {
    "LinearRegression": "models.linear.model",
    "GLM": "models.glm.model",
    "GaussianMean": "models.linear.model",
    "GaussianMixture": "models.mixture.model",
    "LogisticRegression": "models.logistic.model",
    "GaussianClassifier": "models.gaussian_classifier.model",
    "LinearDiscriminant": "models.discriminant.model",
    "Proportion": "models.proportion.model",
    "DiscreteNetwork": "models.network.model",
    "Fit": "workflows.base_fit",
    "fit": "workflows.fit",
    "from_pymc": "workflows.from_pymc",
    "load": "workflows.load",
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
    "read": "io.files",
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
