"""A fit as ArviZ's objects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesaudit.data.arrays import Array
from bayesaudit.errors import InputError, quoted, warn
from bayesaudit.inference.pareto import reliable_k
from bayesaudit.models.blocks import for_each_block, row_blocks
from bayesaudit.models.layout import Draws, Exported, count_draws
from bayesaudit.models.problem import Model
from bayesaudit.models.sampled import SampledPosterior
from bayesaudit.models.solution import LeaveOneOut

if TYPE_CHECKING:
    from arviz import ELPDData

    from bayesaudit.workflows.fit import Fit

EXACT_DRAWS = 4000
"""How many independent draws stand for a posterior that is in closed form."""
MOST_CELLS = 20_000_000
"""Draws × rows, above which those groups are made only on request."""
MOST_PRODUCTS = 5e10
"""The same for draws × rows × parameters, in the built-in models, whose time grows with that."""


def held_draws(fit: Fit) -> tuple[Draws, int]:
    """The fit's draws, or independent ones from its closed form, and how many chains they make."""
    posterior = fit.posterior
    if not isinstance(posterior, SampledPosterior):
        # A pm.Model may turn out to be exact although the user asked for a sampler's sizes.
        chains, draws = fit.options.get("chains", 4), fit.options.get("draws", EXACT_DRAWS // 4)
        return posterior.sample(fit.rng("draws"), chains * draws), chains
    # Independent draws are dealt into four chains, since R-hat needs more than one.
    return posterior.draws, posterior.chains or (1 if count_draws(posterior.draws) % 4 else 4)


def posterior_groups(fit: Fit, held: tuple[Draws, int] | None = None) -> dict[str, xr.Dataset]:
    """The groups that hold nothing of the user's rows."""
    draws, chains = held or held_draws(fit)
    layout = fit.problem.layout
    dims = {variable.name: variable.dims for variable in layout.variables}
    shaped = {name: _by_chain(draws[name], chains).copy() for name in dims}
    coords = {dim: list(labels) for dim, labels in layout.coords.items()}
    groups = {"posterior": _dataset(shaped, dims, coords, is_sampled=True)}
    groups["posterior"].attrs = {"inference_library": "bayesaudit", "method": fit.method}
    if statistics := {name: np.array(each) for name, each in fit.solution.sample_stats.items()}:
        groups["sample_stats"] = _dataset(statistics, {}, {}, is_sampled=True)
    return groups


def data_tree(fit: Fit, *, log_likelihood: bool | None, predictive: bool | None) -> xr.DataTree:
    """See `Fit.to_arviz`."""
    draws, chains = held_draws(fit)
    groups, problem = posterior_groups(fit, (draws, chains)), fit.problem
    is_held = problem.dataset is not None and problem.dataset.in_memory
    if not (is_held or log_likelihood or predictive):
        return xr.DataTree.from_dict(groups)
    rows, count = problem.rows, count_draws(draws)
    is_small = count * rows.observed.size <= MOST_CELLS
    if isinstance(problem.model, Model):
        is_small &= len(rows) * sum(values.size for values in draws.values()) <= MOST_PRODUCTS
    arrays = {"observed_data": rows.observed.copy()}
    if is_small if log_likelihood is None else log_likelihood:
        scores, score = np.empty((count, len(rows))), problem.scorer(draws)

        def fill(block: slice) -> None:
            scores[:, block] = score(rows.take(block))

        for_each_block(fill, row_blocks(len(rows), count))
        arrays["log_likelihood"] = _by_chain(scores, chains)
    if is_small if predictive is None else predictive:
        replicates = _replicates(fit, draws, is_required=bool(predictive))
        if replicates is not None:
            arrays["posterior_predictive"] = _by_chain(replicates, chains)
    exported: Exported = problem.exported(arrays)
    for group, variables in exported.groups.items():
        is_sampled = group not in ("observed_data", "constant_data")
        groups[group] = _dataset(variables, exported.dims[group], exported.coords, is_sampled)
    return xr.DataTree.from_dict(groups)


def elpd_data(fit: Fit, scores: LeaveOneOut, labels: pd.Index) -> ELPDData:
    """See `Fit.loo`."""
    import arviz as az

    pointwise, posterior = scores.log_density, fit.posterior
    count = count_draws(posterior.draws) if isinstance(posterior, SampledPosterior) else EXACT_DRAWS
    pareto_k = np.zeros(len(labels)) if scores.pareto_k is None else scores.pareto_k
    if (is_doubtful := pareto_k > reliable_k(count)).any():
        warn(
            f"The leave-one-out scores of rows {quoted(labels[is_doubtful])} are unreliable "
            f"(Pareto k up to {pareto_k.max():.2f}). Use ba.cross_validate."
        )
    coords = {"row": labels.to_flat_index().rename(None)}
    return az.ELPDDataLOO(
        elpd=float(pointwise.sum()),
        se=float(np.sqrt(len(pointwise) * pointwise.var())),
        p=float((scores.fitted_log_density - pointwise).sum()),
        n_samples=count,
        n_data_points=len(pointwise),
        scale="log",
        warning=bool(is_doubtful.any()),
        good_k=reliable_k(count),
        elpd_i=xr.DataArray(pointwise.copy(), coords, dims="row"),
        pareto_k=xr.DataArray(pareto_k.copy(), coords, dims="row"),
    )


def _replicates(fit: Fit, draws: Draws, *, is_required: bool) -> Array | None:
    """A few draws at a time: a family's working arrays can be many times the result."""
    rows, count, rng = fit.problem.rows, count_draws(draws), fit.rng("predictive")
    replicates = np.empty((count, *rows.observed.shape))
    try:
        for block in row_blocks(count, rows.observed.size):
            some = {name: values[block] for name, values in draws.items()}
            replicates[block] = fit.problem.replicate(some, rows, rng)
    except InputError:
        if is_required:
            raise
        return None
    return replicates


def _by_chain(values: Array, chains: int) -> Array:
    return values.reshape(chains, len(values) // chains, *values.shape[1:])


def _dataset(variables: Any, dims: Any, coords: Any, is_sampled: bool) -> xr.Dataset:
    lead = ("chain", "draw") if is_sampled else ()
    dataset = xr.Dataset(
        {name: ((*lead, *dims.get(name, ())), values) for name, values in variables.items()}
    )
    return dataset.assign_coords(
        {dim: coords.get(dim, np.arange(size)) for dim, size in dataset.sizes.items()}
    )
