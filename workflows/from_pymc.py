"""`from_pymc`: evidence, LOO and a verdict for draws that the user already has."""

import dataclasses
from typing import cast

import xarray as xr

from bayesaudit.errors import InputError
from bayesaudit.inference.diagnostics.stationarity import are_stationary
from bayesaudit.inference.diagnostics.verdicts import chain_findings
from bayesaudit.inference.evidence.bridge import bridge_evidence
from bayesaudit.inference.external import reading
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.optimise.search import find_modes
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.numerics.seeds import draw_seed, generator
from bayesaudit.workflows.family_fits import PyMCFit
from bayesaudit.workflows.fitting import AnyModel, library_of, problem_of
from bayesaudit.workflows.pymc_arguments import RandomSeed, like_pm_sample
from bayesaudit.workflows.results import announced

_NOT_STATIONARY = Finding(
    "reject",
    "These draws are not from this model's posterior. They may come from an approximation, or "
    "from before a change to the model or its data. Sample again, or use ba.fit.",
)


@like_pm_sample
def from_pymc(
    pm_model: AnyModel,
    idata: xr.DataTree,
    *,
    seed: int | None = 0,
    random_seed: RandomSeed = None,
    progressbar: bool | None = None,
) -> PyMCFit:
    """Wrap the result of `pm.sample` or `pm.sample_smc` as a fit. Neither argument is modified.

    The draws are judged by their diagnostics, and checked against the model's log density and its
    modes.

    Parameters
    ----------
    pm_model : pymc.Model or bambi.Model
        The model that was sampled, still holding the same data.
    idata : xarray.DataTree
        Its ``posterior`` group must have every free variable, with at least 4 draws a chain.
        Divergences are read from ``sample_stats``, if that is there.
    seed : int or None, default 0
        Fixes the search for modes, and the proposals of the evidence estimate.
    random_seed : optional
        PyMC's name for ``seed``. Give only one of the two.
    progressbar : bool, optional
        By default, slow work shows one on a terminal.

    Returns
    -------
    Fit
        With a verdict, a summary, LOO, and the evidence by bridge sampling.

    Examples
    --------
    >>> import pymc as pm
    >>> kilograms = ba.example("penguins")["body_mass_g"].dropna() / 1000
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("mass", pm.Normal("mean", 4, 1), 0.8, observed=kilograms)
    >>> idata = ba.fit(model, seed=0).to_arviz()  # or pm.sample(model=model)
    >>> fit = ba.from_pymc(model, idata)
    >>> fit.verdict, round(float(fit.summary().loc["mean", "mean"]), 1)
    ('trust', 4.2)
    """
    if not library_of(pm_model):
        kind = type(pm_model).__name__
        raise InputError(f"pm_model must be a pm.Model or a bambi.Model, not {kind!r}.")

    rng, posterior = generator(seed), reading.posterior_of(idata)
    problem = cast(PyMCProblem, problem_of(pm_model, None, accelerate=False))
    if not len(problem.start):
        raise InputError(
            "The model has no continuous variable to sample. ba.fit solves it exactly."
        )
    draws = reading.free_draws(problem, posterior)
    reading.check_length(posterior)
    chains, length = posterior.sizes["chain"], posterior.sizes["draw"]
    points = problem.unconstrain(draws).reshape(chains, length, -1)
    problem = dataclasses.replace(problem, start=points[0, -1])
    target, bridge_seed = methods_for(problem).target(), draw_seed(rng)
    solution = Solution(
        SampledPosterior(problem, problem.completed(draws), chains),
        lambda: bridge_evidence(target, points, bridge_seed),
        find_modes(problem, target, rng).missed_by(points),
        sample_stats=reading.statistics_of(idata, posterior),
    )
    findings = chain_findings(problem, solution)
    if not are_stationary(target, points, rng):
        findings = (
            *(finding for finding in findings if finding.verdict != "trust"),
            _NOT_STATIONARY,
        )
    method = "nuts" if "diverging" in solution.sample_stats else "draws"
    solution = methods_for(problem).adjusted(method, solution, rng).with_findings(*findings)
    return announced(PyMCFit(problem, method, solution, draw_seed(rng)))
