"""Arrays out of whatever ArviZ holds, matched to a model's variables by names and labels."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import convert_to_dataset, convert_to_datatree

from bayesaudit.errors import InputError, quoted
from bayesaudit.inference.sampling.nutpie_link import STATISTICS
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.numerics.arrays import Array

MIN_DRAWS = 4
"""In each chain."""


def posterior_of(idata: Any) -> xr.Dataset:
    """Its ``posterior`` group, with the dimensions ``chain`` and ``draw``."""
    try:
        posterior = _by_chain(convert_to_dataset(idata))
    except (ValueError, TypeError, OSError):
        raise InputError(
            "The draws must have a 'posterior' group, as the result of pm.sample does, or be that "
            "group, or a dict of arrays shaped (chain, draw, ...)."
        ) from None
    if "draw" not in posterior.dims:
        raise InputError("The draws must have the dimensions 'chain' and 'draw'.")
    return posterior


def free_draws(problem: PyMCProblem, posterior: xr.Dataset) -> Draws:
    """Those of the free variables alone, from which all else is worked out."""
    shapes = {name: problem.graphs.shapes[name] for name in problem.names}
    layout = problem.naming.layout(shapes, problem.names, {})
    draws = draws_of(problem.declared_draws(posterior), layout)
    return {name: draws[name] for name in problem.names}


def draws_of(posterior: xr.Dataset, layout: Layout) -> Draws:
    """A copy of each variable's draws, with its axes and their labels in the layout's order."""
    if missing := [each.name for each in layout.variables if each.name not in posterior]:
        raise InputError(
            f"There are no draws of the model's variable {quoted(missing)}, only of "
            f"{quoted(posterior.data_vars) or 'nothing'}. Sample this model, without var_names."
        )
    return {
        each.name: _values(posterior[each.name], {dim: layout.coords[dim] for dim in each.dims})
        for each in layout.variables
    }


def check_length(posterior: xr.Dataset) -> None:
    """Refuse chains that are too short for any diagnostic."""
    if (length := posterior.sizes["draw"]) < MIN_DRAWS:
        raise InputError(f"{length} draws a chain are too few to judge. Take at least {MIN_DRAWS}.")


def statistics_of(idata: Any, posterior: xr.Dataset) -> dict[str, Array]:
    """The sampler's statistics under ArviZ's names, which nutpie's are not."""
    if "sample_stats" not in (tree := convert_to_datatree(idata)).children:
        return {}
    held = _by_chain(tree["sample_stats"].to_dataset())
    sizes = {dim: posterior.sizes[dim] for dim in ("chain", "draw")}
    return {
        ours: np.array(held[name].transpose(*sizes))
        for theirs, ours in STATISTICS.items()
        for name in (theirs, ours)
        if name in held and dict(held[name].sizes) == sizes
    }


def _by_chain(group: xr.Dataset) -> xr.Dataset:
    """`az.extract` stacks the chains, and selecting one drops their dimension."""
    if "sample" in group.dims:
        group = group.unstack("sample")
    return group if "chain" in group.dims else group.expand_dims("chain")


def _values(variable: xr.DataArray, axes: dict[str, tuple[Any, ...]]) -> Array:
    name, expected = variable.name, tuple(map(len, axes.values()))
    if not {"chain", "draw"} <= set(variable.dims):
        raise InputError(f"The draws of '{name}' must have the dimensions 'chain' and 'draw'.")
    # An axis that has another name than the model's is known by its position.
    others = [dim for dim in variable.dims if dim not in ("chain", "draw", *axes)]
    order = [dim if dim in variable.dims or not others else others.pop(0) for dim in axes]
    variable = variable.transpose("chain", "draw", *order, ..., missing_dims="ignore")
    if variable.shape[2:] != expected:
        raise InputError(
            f"The draws of '{name}' have shape {variable.shape[2:]}, but the model's variable has "
            f"{expected}. Pass the model, with the data, that was sampled."
        )
    for own, (dim, labels) in zip(order, axes.items(), strict=True):
        variable = variable.isel({own: _positions(variable, own, dim, labels)})
    values = np.array(variable, dtype=np.float64, order="C")
    if not np.isfinite(values).all():
        raise InputError(f"Some draws of '{name}' are missing or infinite.")
    return values.reshape(values.shape[0] * values.shape[1], *expected)


def _positions(variable: xr.DataArray, own: str, dim: str, labels: tuple[Any, ...]) -> Any:
    """Where each of the model's labels lies along an axis. A file may hold them as text."""
    if own not in variable.indexes:
        return slice(None)
    held, wanted = ([str(label) for label in each] for each in (variable.indexes[own], labels))
    is_numbered = held == [str(at) for at in range(len(held))]
    if held == wanted or (is_numbered and own != dim):
        return slice(None)
    if set(held) == set(wanted) and len(set(held)) == len(held):
        return pd.Index(held).get_indexer(wanted)
    if is_numbered or set(held).isdisjoint(wanted):
        return slice(None)
    raise InputError(
        f"The draws of '{variable.name}' are labelled {quoted(held, most=6)} along '{own}', but "
        f"the model has {quoted(wanted, most=6)}. Pass the model, with the data, that was sampled."
    )
