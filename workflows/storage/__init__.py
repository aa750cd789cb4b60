"""Saved fits: a netCDF file of ArviZ's groups, with one more group that restores the fit."""

from __future__ import annotations

import dataclasses
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.files import existing
from bayesaudit.data.rows import Rows
from bayesaudit.data.writing import FIT_GROUP, SAVED_FIT
from bayesaudit.errors import InputError, within_memory
from bayesaudit.models.blocks import row_blocks
from bayesaudit.models.labelled import Labelled
from bayesaudit.models.problem import Model
from bayesaudit.workflows.fit import Fit, draw_size, held_draws
from bayesaudit.workflows.storage.records import packed, unpacked

FORMAT = 1
"""Raise it, and migrate in `load`, whenever a saved record is renamed or its fields change."""
_MOST_DRAWN_CELLS = 1_000_000
"""A closed form's draws are in the file for ArviZ alone, so a wide one gets fewer."""


@within_memory()
def save(fit: Fit, path: str | Path, *, rows: bool = False) -> Path:
    """See `Fit.save`. An earlier file at ``path`` stays whole until the new one is complete."""
    import xarray as xr

    from bayesaudit.workflows.arviz_export import posterior_groups

    SAVED_FIT.check(path)
    if not isinstance(fit.problem.model, Model):
        raise InputError(
            "A fit of a pm.Model can't be saved whole, because the model is code. Keep its draws "
            "with fit.to_arviz().to_netcdf(path), and restore it with ba.from_pymc(model, draws)."
        )
    state = np.frombuffer(packed(_state(fit, with_rows=rows)), np.uint8)
    own = xr.Dataset({"state": ("byte", state)}, attrs={"format": FORMAT})
    width = draw_size(fit)
    draws, chains = held_draws(fit, each=min(max(_MOST_DRAWN_CELLS // (4 * width), 100), 1000))
    tree = xr.DataTree.from_dict({**posterior_groups(fit, draws, chains), FIT_GROUP: own})
    return SAVED_FIT.write(path, [tree.to_netcdf(engine="h5netcdf")])


def load(path: str | Path) -> Fit:
    """Open a fit that `Fit.save` wrote. Nothing in the file is run as code."""
    archive = _archive(existing(path))
    try:
        state = unpacked(archive)
        rows = state.pop("rows")
        fit = Fit(**state)
        if rows is not None:
            dataset = Dataset.of(fit.problem.design, rows)
            fit = fit.on(dataclasses.replace(state["problem"], dataset=dataset))
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ImportError,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(f"The saved fit '{path}' is damaged: {error}") from error
    return dataclasses.replace(fit, dropped_earlier=fit.dropped_earlier - fit.problem.n_dropped)


def check_same_rows(fingerprint: tuple[float, ...], blocks: Iterable[Rows]) -> None:
    """Refuse rows other than those that a loaded fit was made on. Their order is free."""
    if not fingerprint:
        return
    saved, given = np.reshape(fingerprint, (2, -1)), np.reshape(_fingerprint(blocks), (2, -1))
    if (np.abs(given - saved) > 1e-6 * saved[1] + 1e-12 * np.abs(saved[0])).any():
        raise InputError(
            "data is not what this fit was made on: its means and sds differ. Pass the training "
            "data, or use log_density for new rows."
        )


def _fingerprint(blocks: Iterable[Rows]) -> tuple[float, ...]:
    """The mean of each column, then the sd of each."""
    origin, sums, count = None, np.zeros((2, 1)), 0
    pieces = (
        rows.take(part)
        for rows in blocks
        for part in row_blocks(len(rows), 1 + rows.predictors.shape[1])
    )
    for rows in pieces:
        values = np.hstack([rows.predictors, rows.observed])
        origin = values[0].copy() if origin is None else origin
        values -= origin
        sums = sums + np.array([values.sum(axis=0), np.einsum("ij,ij->j", values, values)])
        count += len(values)
    means, squares = sums / count
    return tuple(np.append(origin + means, np.sqrt(np.abs(squares - means**2))).tolist())


def _state(fit: Fit, *, with_rows: bool) -> dict[str, Any]:
    """The fit's fields, with all that was left to be computed later computed now."""
    try:
        evidence: Any = fit.evidence or fit.log_evidence()
    except InputError as refusal:
        evidence = str(refusal)
    solution = dataclasses.replace(
        fit.solution, evidence=evidence, findings=fit.findings, importance=None
    )
    problem, dataset = fit.problem, fit.problem.dataset
    if isinstance(problem, Labelled) and not with_rows:
        problem, solution = problem.without_rows(solution)
    fingerprint = fit.fingerprint
    # A borrowed array that has changed since is no reason to lose the fit.
    with suppress(InputError):
        if dataset is not None and dataset.in_memory:
            fingerprint = _fingerprint([dataset.rows()])
    return {
        "problem": problem,
        "method": fit.method,
        "solution": solution,
        "seed": fit.seed,
        "seconds": fit.seconds,
        "options": dict(fit.options),
        "dropped_earlier": fit.n_dropped,
        "fingerprint": fingerprint,
        "rows": fit.problem.rows if with_rows else None,
    }


def _archive(path: Path) -> bytes:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            version = int(np.ravel(file[FIT_GROUP].attrs["format"])[0])
            if version > FORMAT:
                raise InputError(
                    f"'{path}' is in format {version}, newer than this release's {FORMAT}. "
                    "Upgrade bayesaudit to open it."
                )
            return file[FIT_GROUP]["state"][:].tobytes()
    except (OSError, KeyError, RuntimeError) as error:
        is_cut = isinstance(error, OSError) and h5py.is_hdf5(path)
        cause = "is truncated or damaged" if is_cut else "is not a fit that fit.save wrote"
        raise InputError(f"'{path}' {cause}.") from error
