"""What only a generative classifier can do, because it models p(x) too."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, quoted
from bayesaudit.inference.gaussian_classifier.posterior import ExactPosterior, normalised
from bayesaudit.inference.solution import Posterior, Solution
from bayesaudit.io.inputs import whole
from bayesaudit.numerics.arrays import Matrix
from bayesaudit.numerics.logspace import log_sum_exp

if TYPE_CHECKING:
    from bayesaudit.models.gaussian_classifier.problem import GaussianClassifierProblem


def members_of(problem: GaussianClassifierProblem, posterior: Posterior) -> dict[str, Any]:
    """The extra members of a fit."""
    design = problem.design

    def exact() -> ExactPosterior:
        if not isinstance(posterior, ExactPosterior):
            raise InputError("This needs the exact posterior. Fit with method='exact'.")
        return posterior

    def outlier_score(data: Any) -> pd.Series:
        """−ln p(x) for each row: the higher, the less it looks like any class."""
        encoded = problem.encode(data, response=False)
        every = np.ones_like(problem.used)
        scores = -log_sum_exp(exact().log_joint(encoded.rows.predictors, every), 0)
        return pd.Series(encoded.spread(scores), index=encoded.index, name="outlier_score")

    def predict_proba_partial(data: Any) -> pd.DataFrame:
        """Each class's probability from whichever predictors a row has; the rest integrate out."""
        loaded = whole(data, design.selection(response=False))
        if isinstance(loaded, pd.DataFrame):
            absent = [name for name in design.variables if name not in map(str, loaded.columns)]
            if len(absent) < len(design.variables):
                loaded = loaded.assign(**dict.fromkeys(absent, np.nan))
        encoded = design.encode(loaded, response=False, keep_missing=True)
        joint = exact().log_joint_of_present(encoded.rows.predictors)
        values = np.exp(normalised(design.classes, joint).log_probabilities)
        return pd.DataFrame(encoded.spread(values), encoded.index, list(design.classes))

    def with_class_priors(priors: Any) -> tuple[GaussianClassifierProblem, Solution]:
        """A fit for a population whose classes have these shares: a dict, or a list in order."""
        exact()
        changed = dataclasses.replace(problem, class_priors=_checked(priors, design.classes))
        return changed, changed.exact()

    members: dict[str, Any] = {}
    if isinstance(posterior, ExactPosterior):
        members["class_priors"] = pd.Series(posterior.shares, list(design.classes), copy=True)
    functions = (outlier_score, predict_proba_partial, with_class_priors)
    return members | {function.__name__: function for function in functions}


def _checked(priors: Any, classes: tuple[Any, ...]) -> Matrix:
    if isinstance(priors, Mapping | pd.Series):
        given = dict(priors.items())
        if set(given) != set(classes):
            raise InputError(
                f"The class priors name {quoted(given)}, but the classes are {quoted(classes)}. "
                "Give each class one share."
            )
        priors = [given[label] for label in classes]
    try:
        shares = np.array(priors, dtype=np.float64)
    except (TypeError, ValueError):
        shares = np.empty(0)
    if shares.shape != (len(classes),) or not (shares.min() > 0 and abs(shares.sum() - 1) < 1e-6):
        raise InputError(
            f"The class priors must be {len(classes)} shares above zero that sum to 1, for "
            f"{quoted(classes)}, not {priors!r}."
        )
    return shares / shares.sum()
