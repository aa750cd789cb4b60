"""Panels on how a method behaved: its chains, or its optimiser's path."""

from collections.abc import Collection, Iterable

import numpy as np

from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Evidence
from bayesaudit.numerics.arrays import Vector
from bayesaudit.reports import chain_plots
from bayesaudit.reports.page import Panel, attempted
from bayesaudit.workflows.pages.headlines import spoken
from bayesaudit.workflows.results import Result

_MAX_TRACES, _MAX_DRAWS, _MIN_DRAWS = 3, 2000, 10
_VARIATIONAL = ("advi", "fullrank_advi", "vb")
_MIN_BFMI = 0.3
_LEVELS_OFF = "It should level off. If it is still rising, raise max_iter."


def convergence_panels(fits: Collection[Result], evidence: Evidence | None) -> list[Panel]:
    """Whichever of traces, ranks, energies and ELBOs they have. ``evidence`` bounds the ELBO."""
    return [
        *(panel for fit in fits for panel in attempted("Traces", _chain_panels, fit)),
        *(panel for fit in fits for panel in attempted("Energy", _energy_panels, fit)),
        *attempted("The ELBO's path", _elbo_panels, fits, evidence),
    ]


def _chain_panels(fit: Result) -> list[Panel]:
    """Trace and rank plots of the few parameters that mixed worst; none without chains."""
    diagnostics = fit.posterior.diagnostics
    if diagnostics is None:
        return []
    assert isinstance(fit.posterior, SampledPosterior)
    draws, labels = fit.posterior.by_chain(), fit.problem.layout.labels
    ess = np.fmin(diagnostics.ess_bulk, diagnostics.ess_tail)
    usable = np.flatnonzero(np.isfinite(ess) & np.isfinite(draws).all(axis=(0, 1)))
    if not usable.size or draws.shape[1] < _MIN_DRAWS:
        return []
    order = fit.problem.layout.worst_first(-ess)
    worst = np.sort(order[np.isin(order, usable)][:_MAX_TRACES])
    step = -(-draws.shape[1] // _MAX_DRAWS)
    chains = {labels[position]: draws[:, ::step, position] for position in worst}
    diverging = fit.solution.sample_stats.get("diverging")
    if diverging is not None:
        starts = np.arange(0, draws.shape[1], step)
        diverging = np.logical_or.reduceat(diverging.astype(bool), starts, axis=1)

    text = "One colour for each chain. They should overlap, with no drift and no flat stretches."
    if diverging is not None and diverging.any():
        text += " A black tick marks a divergence."
    if len(worst) < len(labels):
        text += f" These {len(worst)} have the fewest effective draws, free parameters first."
    if step > 1:
        text += f" One draw in {step} is shown."
    traces = tuple(
        (f"The chains of {name}, draw by draw", chain_plots.trace_tile(name, values, diverging))
        for name, values in chains.items()
    )
    panels = [Panel(f"Traces of {spoken(fit.method)}", text, tiles=traces)]
    if len(draws) > 1:
        ranks = tuple(
            (f"Each chain's ranks of {name}, less uniform", chain_plots.rank_tile(name, values))
            for name, values in chains.items()
        )
        text = (
            "How far each chain's ranks among all the draws are from uniform. Lines near zero mean "
            "that the chains agree. Black dots mark larger gaps, which matter if r_hat is high too."
        )
        panels.append(Panel(f"Ranks of {spoken(fit.method)}", text, tiles=ranks))
    return panels


def _energy_panels(fit: Result) -> list[Panel]:
    """The energy plot of a Hamiltonian sampler; none for other methods."""
    energy = np.asarray(fit.solution.sample_stats.get("energy", [[]]), dtype=np.float64)
    if energy.shape[1] < _MIN_DRAWS or not (np.isfinite(energy).all() and energy.std(1).all()):
        return []
    bfmi = ((np.diff(energy) ** 2).mean(axis=1) / energy.var(axis=1, ddof=1)).min()
    advice = (
        f"which passes: it should be at least {_MIN_BFMI}."
        if bfmi >= _MIN_BFMI
        else f"below {_MIN_BFMI}: reparameterise the model, as by non-centring a hierarchy."
    )
    text = (
        "The two shapes should be alike. If the steps are much the narrower, the sampler is slow "
        f"to reach the tails. BFMI measures this. The worst chain's is {bfmi:.2f}, {advice}"
    )
    figure = chain_plots.energy_figure(energy)
    alt = "The distribution of the sampler's energy, and of its steps in energy"
    return [Panel(f"Energy of {spoken(fit.method)}", text, figure, alt=alt)]


def _elbo_panels(fits: Iterable[Result], evidence: Evidence | None) -> list[Panel]:
    paths = _paths(fit for fit in fits if fit.method in _VARIATIONAL)
    if not paths:
        return []
    text, ceiling = _LEVELS_OFF, None
    if evidence is not None and not (evidence.failure or evidence.is_bound):
        ceiling = evidence.value
        text += (
            " The gap that remains below the log evidence is the approximation's own error, which "
            "no more iterations can close."
        )
    figure = chain_plots.objective_figure(paths, "ELBO", ceiling)
    alt = f"The ELBO of {', '.join(paths)} at each iteration"
    return [Panel("The ELBO's path", text, figure, alt=alt)]


def objective_panels(fit: Result) -> list[Panel]:
    """The path of an optimiser that is not variational."""
    if fit.method in _VARIATIONAL or not (paths := _paths([fit])):
        return []
    figure = chain_plots.objective_figure(paths, "objective", None)
    alt = f"The objective of {fit.method} at each iteration"
    return [Panel("The optimiser's path", _LEVELS_OFF, figure, alt=alt)]


def _paths(fits: Iterable[Result]) -> dict[str, Vector]:
    paths = {fit.method: fit.solution.objective_path for fit in fits}
    return {
        name: path for name, path in paths.items() if path is not None and np.isfinite(path).any()
    }
