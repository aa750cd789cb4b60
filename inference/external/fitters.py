"""PyMC's and pymc-extras' own fitters, run on a problem's declaration with their own defaults."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesaudit.errors import InputError, check_count
from bayesaudit.inference.approximation.gaussian import DRAWS
from bayesaudit.inference.external.draws import solution_of
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.solution import Evidence, Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.problem import Problem
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.pymc.tensors import quietly
from bayesaudit.numerics.arrays import Vector

_ELBO_STEPS = 100
"""The loss of one step is of one draw, so the ELBO is the mean of the last few."""
_MAX_RISE = 1.0
"""In nats, beyond five standard errors, from the last tenth of the steps but one to the last."""


@dataclass(frozen=True)
class _Answer:
    idata: Any
    approximation: tuple[str, Evidence | str] | None = None
    """See `solution_of`."""
    findings: tuple[Finding, ...] = ()


def run(problem: Problem, method: str, rng: np.random.Generator, /, **options: Any) -> Solution:
    """The options go to the fitter as they are. Whatever it raises becomes an `InputError`."""
    declared = methods_for(problem).declaration()
    usual: dict[str, Any] = {"random_seed": int(rng.integers(2**31)), "progressbar": False}
    if method != "pymc.smc" and (starts := _initvals(declared)):
        usual["start" if method.endswith("advi") else "initvals"] = starts
    try:
        with _silenced():
            answer = _FITTERS[method](model=on_its_rows(declared), **usual | options)
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0].rstrip(". ")
        remedy = "Check its options, or use" if options else "Use"
        raise InputError(f"'{method}' failed with {cause}. {remedy} method='auto'.") from error
    solution = solution_of(problem, declared, answer.idata, rng, answer.approximation)
    return solution.with_findings(*answer.findings)


def _initvals(declared: PyMCProblem) -> dict[str, Any]:
    """The starting values that the user gave. An angle's is our own, and is kept back."""
    graphs = declared.graphs
    own = graphs.to_parameters.once([declared.start], declared.fixed)
    usual = graphs.to_parameters.once([graphs.start()], declared.fixed)
    return {
        rv.name: value
        for rv, value, default in zip(graphs.free, own, usual, strict=True)
        if rv not in graphs.windows and not np.array_equal(value, default)
    }


@contextmanager
def _silenced() -> Iterator[None]:
    """The verdict takes the place of their logs and warnings."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with quietly():
            yield
    finally:
        logging.disable(level)


def on_its_rows(declared: PyMCProblem) -> pm.Model:
    """The model, or a copy where its observations were simulated or some are held out."""
    model, observations = declared.to_pymc(), declared.observations
    data, values = declared.graphs.snapshot()
    same = partial(np.array_equal, equal_nan=True)
    if not all(map(same, data[: len(data) - len(declared.graphs.windows)], declared.data)):
        raise InputError("The model's data have changed since this fit. Fit the model again.")
    if all(map(same, values, observations.values)) and all(map(np.all, observations.masks)):
        return model
    if declared.has_dependent_rows and not all(map(np.all, observations.masks)):
        raise InputError("PyMC's fitters can't hold out part of a series. Use method='auto'.")
    # `pm.observe` refuses a model with initial values, so it is given a view without them.
    view, starts = object.__new__(type(model)), model.rvs_to_initial_values
    vars(view).update(vars(model), rvs_to_initial_values=dict.fromkeys(starts))
    given = dict(zip(observations.names, observations.values, strict=True))
    with pm.observe(view, given) as copy:
        for rv, start in starts.items():
            copy.rvs_to_initial_values[copy[rv.name]] = start
        for at, (name, mask) in enumerate(zip(given, observations.masks, strict=True)):
            if not mask.all():
                held_out = pt.switch(mask, 0.0, pm.logp(copy[name], given[name]))
                pm.Potential(f"held_out_{at}", -held_out.sum())
    return copy


def _nuts(*, chains: int = 4, **options: Any) -> _Answer:
    """PyMC runs fewer chains on a machine with few cores, and the verdict would depend on that."""
    return _Answer(pm.sample(chains=chains, **options))


def _variational(method: str, *, draws: int = DRAWS, **options: Any) -> _Answer:
    check_count("draws", draws, least=10)
    fitted = pm.fit(method=method, **options)
    with options["model"]:
        idata = fitted.sample(draws, random_seed=options["random_seed"])
    elbos = -np.asarray(fitted.hist)
    return _Answer(idata, (method, _elbo(elbos[-_ELBO_STEPS:])), _rise_findings(elbos))


def _elbo(last: Vector) -> Evidence | str:
    if len(last) < _ELBO_STEPS or not np.isfinite(last).all():
        return "PyMC recorded too few finite values of the ELBO."
    error = float(last.std(ddof=1)) / math.sqrt(len(last))
    return Evidence(float(last.mean()), error, "PyMC's ELBO, a lower bound", is_bound=True)


def _rise_findings(elbos: Vector) -> tuple[Finding, ...]:
    if (steps := len(elbos) // 10) < 10:
        return ()
    gains = elbos[-steps:] - elbos[-2 * steps : -steps]
    if not gains.mean() > _MAX_RISE + 5 * gains.std() / math.sqrt(steps):
        return ()
    reason = f"It stopped after {len(elbos):,} steps, with its ELBO still rising. Raise n."
    return (Finding("caution", reason),)


def _map(**options: Any) -> _Answer:
    return _Answer(pm.find_MAP(**{"jitter": False, "return_inferencedata": True} | options))


def _laplace(*, draws: int = DRAWS, **options: Any) -> _Answer:
    from pymc_extras import fit_laplace

    check_count("draws", draws, least=10)
    why = "fit_laplace gives no evidence. Use method='laplace'."
    return _Answer(fit_laplace(draws=draws, **options), ("laplace", why))


def _pathfinder(**options: Any) -> _Answer:
    from pymc_extras import fit_pathfinder

    if "draws" in options:
        options["num_draws"] = options.pop("draws")
    why = "Pathfinder gives no evidence. Use method='auto'."
    return _Answer(fit_pathfinder(**options), ("pathfinder", why))


_FITTERS: dict[str, Callable[..., _Answer]] = {
    "pymc.nuts": _nuts,
    "pymc.smc": lambda **options: _Answer(pm.sample_smc(**options)),
    "pymc.advi": partial(_variational, "advi"),
    "pymc.fullrank_advi": partial(_variational, "fullrank_advi"),
    "pymc.map": _map,
    "pymc.laplace": _laplace,
    "pymc.pathfinder": _pathfinder,
}
