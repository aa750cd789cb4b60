"""A fit as ArviZ's DataTree."""

from typing import Any

import numpy as np
import xarray as xr

from bayesaudit.data.arrays import Array
from bayesaudit.errors import InputError
from bayesaudit.models.blocks import for_each_block, row_blocks
from bayesaudit.models.layout import Draws, count_draws
from bayesaudit.models.problem import Model
from bayesaudit.models.sampled import SampledPosterior
from bayesaudit.workflows.fit import Fit, held_draws

MOST_CELLS = 20_000_000
"""Draws × rows, above which those groups are made only on request."""
MOST_PRODUCTS = 5e10
"""The same for draws × rows × parameters, in the built-in models, whose time grows with that."""


def posterior_groups(fit: Fit, draws: Draws, chains: int) -> dict[str, xr.Dataset]:
    """The groups that hold nothing of the user's rows. They share the memory of ``draws``."""
    layout = fit.problem.layout
    dims = {variable.name: variable.dims for variable in layout.variables}
    shaped = {name: _by_chain(draws[name], chains) for name in dims}
    coords = {dim: list(labels) for dim, labels in layout.coords.items()}
    groups = {"posterior": _dataset(shaped, dims, coords, is_sampled=True)}
    groups["posterior"].attrs = {"inference_library": "bayesaudit", "method": fit.method}
    if statistics := {name: np.array(each) for name, each in fit.solution.sample_stats.items()}:
        groups["sample_stats"] = _dataset(statistics, {}, {}, is_sampled=True)
    return groups


def data_tree(fit: Fit, *, log_likelihood: bool | None, predictive: bool | None) -> xr.DataTree:
    """See `Fit.to_arviz`."""
    draws, chains = held_draws(fit)
    if isinstance(fit.posterior, SampledPosterior):
        draws = {name: values.copy() for name, values in draws.items()}
    groups, problem = posterior_groups(fit, draws, chains), fit.problem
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
    exported = problem.exported(arrays)
    for group, variables in exported.groups.items():
        is_sampled = group not in ("observed_data", "constant_data")
        groups[group] = _dataset(variables, exported.dims[group], exported.coords, is_sampled)
    return xr.DataTree.from_dict(groups)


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
