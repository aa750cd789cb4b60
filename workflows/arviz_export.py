"""A fit as ArviZ's DataTree."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.models.layout import Draws, count_draws, thinned
from bayesaudit.numerics.arrays import Array
from bayesaudit.numerics.blocks import for_each_block, row_blocks
from bayesaudit.workflows.results import Result, held_draws, named_positions, rng_for

if TYPE_CHECKING:
    import xarray as xr

MAX_CELLS = 20_000_000
"""Draws × rows, above which those groups are made only on request."""


def posterior_groups(fit: Result, draws: Draws, chains: int) -> dict[str, xr.Dataset]:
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


def saved_groups(fit: Result) -> dict[str, xr.Dataset]:
    """The observed and constant data of a `pm.Model` that was saved with its rows."""
    if (rows := fit.problem.saved_rows) is None:
        return {}
    return {
        group: _dataset(variables, rows.dims[group], rows.coords, is_sampled=False).copy(deep=True)
        for group, variables in rows.groups.items()
    }


def data_tree(fit: Result, *, log_likelihood: bool | None, predictive: bool | None) -> xr.DataTree:
    """See `Fit.to_arviz`."""
    import xarray as xr

    draws, chains = held_draws(fit)
    if isinstance(fit.posterior, SampledPosterior):
        draws = {name: values.copy() for name, values in draws.items()}
    groups, problem = posterior_groups(fit, draws, chains), fit.problem
    hidden = [each.name for each in problem.layout.variables if each.is_hidden]
    groups["posterior"] = groups["posterior"].drop_vars(hidden)
    if fit.var_names:
        named = dict.fromkeys(np.array(problem.layout.owners)[named_positions(fit)].tolist())
        groups["posterior"] = groups["posterior"][list(named)]
    lead = (chains, count_draws(draws) // chains)
    if not fit.posterior.is_point and (names := problem.prior_terms):
        terms, like = functools.cache(functools.partial(_log_priors, fit)), np.zeros((1, 1))
        lazy = {name: _lazy(terms, name, lead, like) for name in names}
        groups["log_prior"] = _dataset(lazy, {}, {}, is_sampled=True)
    is_held = problem.dataset is not None and problem.dataset.in_memory
    if not (is_held or log_likelihood or predictive):
        return xr.DataTree.from_dict(groups | saved_groups(fit))
    rows = problem.rows
    is_small = count_draws(draws) * rows.observed.size <= MAX_CELLS
    # One draw shows the names, shapes and types that the costly groups will have.
    outline = {"observed_data": rows.observed.copy()}
    # `az.loo` would take a time series' steps for rows that can be left out.
    if (is_small and not problem.lags) if log_likelihood is None else log_likelihood:
        outline["log_likelihood"] = np.zeros((1, 1, len(rows)))
    if is_small if predictive is None else predictive:
        try:
            first = problem.replicate(thinned(draws, 1), rows, rng_for(fit, "predictive"))
            outline["posterior_predictive"] = np.array([first], np.float64)
        except InputError:
            if predictive:
                raise
    exported = problem.exported(outline)
    for group, variables in exported.groups.items():
        if is_sampled := group in _MAKERS:
            made = functools.cache(functools.partial(_made, fit, group))
            variables = {name: _lazy(made, name, lead, each) for name, each in variables.items()}
        groups[group] = _dataset(variables, exported.dims[group], exported.coords, is_sampled)
    for group, is_asked in zip(_MAKERS, (log_likelihood, predictive), strict=True):
        if is_asked and group in groups:
            groups[group].load()
    return xr.DataTree.from_dict(groups)


def _scores(fit: Result, draws: Draws) -> Array:
    rows, score = fit.problem.rows, fit.problem.scorer(draws)
    scores = np.empty((count_draws(draws), len(rows)))

    def fill(block: slice) -> None:
        scores[:, block] = score(rows.take(block))

    for_each_block(fill, row_blocks(len(rows), len(scores)))
    return scores


def _replicates(fit: Result, draws: Draws) -> Array:
    return fit.problem.replicate_in_blocks(draws, fit.problem.rows, rng_for(fit, "predictive"))


_MAKERS = {"log_likelihood": _scores, "posterior_predictive": _replicates}


def _made(fit: Result, group: str) -> Mapping[str, Array]:
    # The tree's own draws are the user's to change, so they are fetched again.
    draws, chains = held_draws(fit)
    values = _by_chain(_MAKERS[group](fit, draws), chains)
    return fit.problem.exported({group: values}).groups[group]


def _log_priors(fit: Result) -> Mapping[str, Array]:
    draws, chains = held_draws(fit)
    terms = zip(fit.problem.prior_terms, fit.problem.log_prior_terms(draws), strict=True)
    return {name: _by_chain(values, chains) for name, values in terms}


@functools.cache
def _lazy_classes() -> tuple[Any, Any]:
    """Defined on first use, because they extend xarray's."""
    from xarray.backends import BackendArray
    from xarray.core import indexing

    @dataclass(frozen=True, eq=False)
    class Computed(BackendArray):
        """An array that is computed when it is first read, as if it lay in a file."""

        values: Callable[[], Array]
        shape: tuple[int, ...]
        dtype: np.dtype[Any]

        def __getitem__(self, key: Any) -> Any:
            basic = indexing.IndexingSupport.BASIC
            return indexing.explicit_indexing_adapter(
                key, self.shape, basic, self.values().__getitem__
            )

    class Copyable(indexing.CopyOnWriteArray):
        """Pickles and deep copies get their own numbers. xarray's would go on sharing the fit's."""

        __slots__ = ()

        def __reduce__(self) -> tuple[Any, ...]:
            return indexing.NumpyIndexingAdapter, (np.asarray(self),)

        def __deepcopy__(self, memo: Any) -> Any:
            return indexing.NumpyIndexingAdapter(np.array(self))

    return Computed, Copyable


def _lazy(
    made: Callable[[], Mapping[str, Array]], name: str, lead: tuple[int, int], like: Array
) -> Any:
    """One variable of a group, wrapped as `xr.open_dataset` wraps a file's."""
    from xarray.core import indexing

    computed, copyable = _lazy_classes()
    array = computed(lambda: made()[name], (*lead, *like.shape[2:]), like.dtype)
    return indexing.MemoryCachedArray(copyable(indexing.LazilyIndexedArray(array)))


def _by_chain(values: Array, chains: int) -> Array:
    return values.reshape(chains, len(values) // chains, *values.shape[1:])


def _dataset(variables: Any, dims: Any, coords: Any, is_sampled: bool) -> xr.Dataset:
    import xarray as xr

    lead = ("chain", "draw") if is_sampled else ()
    dataset = xr.Dataset(
        {name: ((*lead, *dims.get(name, ())), values) for name, values in variables.items()}
    )
    return dataset.assign_coords(
        {dim: storable(coords.get(dim, range(size))) for dim, size in dataset.sizes.items()}
    )


def storable(labels: Any) -> Array:
    """Labels of a type that netCDF holds: as they are, or else as text, or else their positions."""
    values = np.asarray(pd.Index(labels, tupleize_cols=False).infer_objects())
    if values.dtype.kind in "biufmM":
        return values
    text = np.array([str(label) for label in values], dtype=str)
    is_faithful = len(set(text)) == len(set(values))
    return text if is_faithful else np.arange(len(text))
