"""The two steps that every verb takes: bind a model to its data, then solve and judge it."""

import sys
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.errors import InputError, within_memory
from bayesaudit.inference.diagnostics.reference import judged_alone
from bayesaudit.inference.methods import family_methods
from bayesaudit.inference.solve import solve
from bayesaudit.io.inputs import Data
from bayesaudit.models.problem import Model, Problem
from bayesaudit.numerics.seeds import draw_seed
from bayesaudit.progress import timer_shown
from bayesaudit.workflows.origin import Origin
from bayesaudit.workflows.pymc_arguments import InitVals, VarNames, names_of, prepared
from bayesaudit.workflows.results import Result

if TYPE_CHECKING:
    import bambi
    import pymc as pm

type AnyModel = Model | pm.Model | bambi.Model
"""What a ``model`` argument takes."""
_HOLDS_DATA = {
    "pymc": "A pm.Model holds its own data. Leave data out, or use pm.set_data first.",
    "bambi": "A bambi.Model holds its own data. Leave data out, or make the model on those rows.",
}


@within_memory()
@timer_shown("Fitting")
def fit_problem(
    problem: Problem,
    method: str,
    rng: np.random.Generator,
    /,
    initvals: InitVals = None,
    var_names: VarNames = None,
    origin: Origin | None = None,
    **options: Any,
) -> Result:
    """Solve and judge a problem, without warning."""
    started = time.perf_counter()
    problem = prepared(problem, initvals, var_names)
    method, solution = solve(problem, method, rng, **options)
    solution = judged_alone(problem, method, solution, rng)
    seconds, shown = time.perf_counter() - started, names_of(var_names)
    return Result(
        problem, method, solution, draw_seed(rng), seconds, options, var_names=shown, origin=origin
    )


@within_memory()
@timer_shown("Reading the data")
def problem_of(model: AnyModel | None, data: Data | None, *, accelerate: bool = True) -> Problem:
    """Bind whatever a ``model`` argument takes to its data."""
    if model is None:
        raise InputError("No model was given. Pass one, or call this inside `with model:`.")
    if isinstance(model, Model):
        if data is None:
            raise InputError(f"{type(model).__name__} needs data: a DataFrame, a path or arrays.")
        return model.on(data)
    if not (library := library_of(model)):
        if type(model).__name__ == "DiscreteNetwork":
            raise InputError("A DiscreteNetwork has nothing to fit. Use its query method.")
        raise InputError(
            "model must be a model such as ba.LinearRegression('y ~ x'), a pm.Model or Bambi's, "
            f"not {model if isinstance(model, str | type) else type(model).__name__!r}."
        )
    if data is not None:
        raise InputError(_HOLDS_DATA[library])
    return family_methods(library).problem_of(model, accelerate=accelerate)  # type: ignore[union-attr]


def is_pymc_model(model: Any) -> bool:
    """Whether this is a `pm.Model`, decided without importing PyMC."""
    return library_of(model) == "pymc"


def library_of(model: Any) -> str | None:
    """``pymc`` or ``bambi`` for one of their models, decided without importing either."""
    loaded = (name for name in _HOLDS_DATA if sys.modules.get(name))
    return next((name for name in loaded if isinstance(model, sys.modules[name].Model)), None)
