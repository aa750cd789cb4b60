"""What a PyMC user passes by habit: `pm.sample`'s arguments, and the model of a ``with`` block."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, cast

import numpy as np
from pandas.api.types import is_list_like

from bayesaudit.errors import InputError, suggestion
from bayesaudit.models.context import outside_model_block
from bayesaudit.models.problem import Problem
from bayesaudit.progress import progress_shown, timer_shown

type RandomSeed = int | Collection[int] | np.random.Generator | np.random.RandomState | None
type InitVals = Mapping[Any, Any] | Collection[Mapping[Any, Any] | None] | None
type VarNames = str | Collection[str] | None


def like_pm_sample[F: Callable[..., Any]](verb: F) -> F:
    """Act on the verb's ``random_seed`` and ``progressbar``, and run it outside any ``with`` block.

    That block's model is the default of a first parameter called ``model``.
    """
    takes_model = next(iter(inspect.signature(verb).parameters)) == "model"

    @functools.wraps(verb)
    def call(*arguments: Any, **named: Any) -> Any:
        if (seed := named.pop("random_seed", None)) is not None:
            if named.get("seed") is not None:
                raise InputError("random_seed is another name for seed. Give only one of them.")
            named["seed"] = _seed_of(seed)
        with outside_model_block() as enclosing, progress_shown(named.pop("progressbar", None)):
            if takes_model and not arguments and named.get("model") is None:
                named["model"] = enclosing
            with timer_shown("Working"):
                return verb(*arguments, **named)

    return cast(F, call)


def _seed_of(random_seed: Any) -> Any:
    """PyMC also takes a seed for each chain. Here they seed the whole run together."""
    try:
        rng = np.random.default_rng(random_seed)
        return random_seed if isinstance(random_seed, int | np.integer) else rng
    except (TypeError, ValueError):
        raise InputError(
            "random_seed must be a whole number of at least 0, a list of them or a NumPy "
            f"generator, not {random_seed!r}."
        ) from None


def prepared(problem: Problem, initvals: InitVals = None, var_names: VarNames = None) -> Problem:
    """The problem as these arguments leave it. A name that it lacks is refused."""
    check_names({"initvals": initvals, "var_names": var_names}, [problem])
    if var_names is not None:
        problem = problem.keeping([name.removeprefix("~") for name in names_of(var_names)])
        problem.layout.positions(names_of(var_names))
    return problem.started_at(starts) if (starts := _starts(initvals)) else problem


def check_names(options: Mapping[str, Any], problems: Collection[Problem]) -> None:
    """Refuse a name in ``initvals`` or ``var_names`` that none of the problems has."""
    used = {
        "initvals": [name for start in _starts(options.get("initvals")) for name in start],
        "var_names": [name.removeprefix("~") for name in names_of(options.get("var_names"))],
    }
    for argument, names in used.items():
        known = dict.fromkeys(name for each in problems if names for name in each.known_names)
        for name in names:
            if name not in known:
                raise InputError(f"{argument}: there is no '{name}'. {suggestion(name, known)}")


def own_options(options: Mapping[str, Any], problem: Problem) -> dict[str, Any]:
    """One model's share of the options that several were given: the names that it has."""
    own = {name: value for name, value in options.items() if name not in ("initvals", "var_names")}
    if len(own) == len(options):
        return own
    known = set(problem.known_names)
    own["initvals"] = [
        {name: value for name, value in start.items() if name in known}
        for start in _starts(options.get("initvals"))
        if problem.takes_initvals
    ]
    names = [name for name in names_of(options.get("var_names")) if name.removeprefix("~") in known]
    return own | {"var_names": names or None}


def names_of(var_names: Any) -> tuple[str, ...]:
    """``var_names`` as names, and none if it was not given. A variable stands for its name."""
    if var_names is None:
        return ()
    if not (names := tuple(map(_name, var_names if is_list_like(var_names) else [var_names]))):
        raise InputError("var_names is empty. Name at least one variable, or leave it out for all.")
    return names


def _starts(initvals: Any) -> list[dict[str, Any]]:
    starts = initvals if isinstance(initvals, list | tuple) else [initvals]
    if not all(start is None or isinstance(start, Mapping) for start in starts):
        raise InputError("initvals must be a dict such as {'sigma': 2.0}, or a list of such dicts.")
    return [{_name(key): value for key, value in start.items()} for start in starts if start]


def _name(variable: Any) -> str:
    return str(getattr(variable, "name", variable))
