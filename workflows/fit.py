"""`fit`: from a model, data and a method to a judged result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from bayesaudit.io.inputs import Data
from bayesaudit.numerics.seeds import definite_seed, generator
from bayesaudit.workflows.base_fit import Fit
from bayesaudit.workflows.family_fits import (
    ClassifierFit,
    MixtureFit,
    PyMCFit,
    RegressionFit,
    as_fit,
)
from bayesaudit.workflows.fitting import AnyModel, fit_problem, problem_of
from bayesaudit.workflows.origin import Origin
from bayesaudit.workflows.pymc_arguments import InitVals, RandomSeed, VarNames, like_pm_sample
from bayesaudit.workflows.results import announced

if TYPE_CHECKING:
    import pymc as pm

    from bayesaudit.models.discriminant.model import LinearDiscriminant
    from bayesaudit.models.gaussian_classifier.model import GaussianClassifier
    from bayesaudit.models.linear.model import GaussianMean, LinearRegression
    from bayesaudit.models.logistic.model import LogisticRegression
    from bayesaudit.models.mixture.model import GaussianMixture


@overload
def fit(
    model: LinearRegression | GaussianMean,
    data: Data,
    *,
    method: str = ...,
    seed: int | None = ...,
    **options: Any,
) -> RegressionFit: ...
@overload
def fit(
    model: GaussianMixture, data: Data, *, method: str = ..., seed: int | None = ..., **options: Any
) -> MixtureFit: ...
@overload
def fit(
    model: LogisticRegression | GaussianClassifier | LinearDiscriminant,
    data: Data,
    *,
    method: str = ...,
    seed: int | None = ...,
    **options: Any,
) -> ClassifierFit: ...
@overload
def fit(
    model: pm.Model | None = ...,
    data: None = ...,
    *,
    method: str = ...,
    seed: int | None = ...,
    **options: Any,
) -> PyMCFit: ...
@overload
def fit(
    model: AnyModel,
    data: Data | None = ...,
    *,
    method: str = ...,
    seed: int | None = ...,
    **options: Any,
) -> Fit: ...
@like_pm_sample
def fit(
    model: AnyModel | None = None,
    data: Data | None = None,
    *,
    method: str = "auto",
    seed: int | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool | None = None,
    initvals: InitVals = None,
    var_names: VarNames = None,
    **options: Any,
) -> Fit:
    """Fit a model and judge the result. Anything but the verdict ``trust`` also warns.

    Parameters
    ----------
    model : Model, pm.Model or bambi.Model, optional
        A built-in model such as `LinearRegression`, or a PyMC model. By default, that of the
        enclosing ``with model:`` block.
    data : Data, optional
        A table, a path, an array or ``(X, y)``. A `pm.Model` holds its own.
    method : str, default "auto"
        Such as ``exact``, ``nuts``, ``smc``, ``advi``, ``fullrank_advi``, ``laplace`` or ``map``.
        ``auto`` is exact wherever the model allows it. ``pymc.nuts``, ``pymc.advi`` and the like
        run PyMC's own fitters.
    seed : int, optional
        Makes the result repeatable.
    random_seed : optional
        PyMC's name for ``seed``. Give only one of the two.
    progressbar : bool, optional
        By default, slow work shows one on a terminal.
    initvals : dict or list of dict, optional
        For a `pm.Model`: values of its variables at which the search for modes begins.
    var_names : str or list of str, optional
        The variables that summaries, pages and exported draws show. The verdict covers all.
    **options
        They go to the method, such as ``draws`` for ``nuts``. For a `pm.Model`,
        ``accelerate=False`` runs the graph exactly as it was written.

    Returns
    -------
    Fit
        Of the family's own subclass.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
    >>> fit.summary().loc["flipper_length_mm", "mean"].round().item()
    50.0
    """
    seed = definite_seed(seed)
    given = {"method": method, "initvals": initvals, "var_names": var_names} | options
    origin, rng = Origin.of("fit", data, seed, given), generator(seed)
    problem = problem_of(model, data, accelerate=options.pop("accelerate", True))
    result = fit_problem(problem, method, rng, initvals, var_names, origin=origin, **options)
    return announced(as_fit(result))
