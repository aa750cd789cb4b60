"""`save` and `load`. The format is described in docs/saving.md."""

from __future__ import annotations

import dataclasses
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesaudit
from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError, within_memory
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.solution import Evidence, Posterior, Solution
from bayesaudit.inference.solve import run
from bayesaudit.io.files import existing
from bayesaudit.io.writing import FIT_GROUP, SAVED_FIT
from bayesaudit.models.findings import Finding
from bayesaudit.models.named_problem import NamedProblem
from bayesaudit.models.problem import Model, Problem
from bayesaudit.models.state import State
from bayesaudit.progress import timer_shown
from bayesaudit.workflows.arviz_export import posterior_groups, saved_groups
from bayesaudit.workflows.checks.report import Checks
from bayesaudit.workflows.checks.run import checks_of
from bayesaudit.workflows.origin import Origin
from bayesaudit.workflows.results import Result, draw_size, evidence_or_cause, held_draws
from bayesaudit.workflows.storage import format_1, given_rows, netcdf, pymc_fits
from bayesaudit.workflows.storage.fingerprint import fingerprint_of

FORMAT = 2
"""Raise it, and add a migration, whenever a key of the saved document changes its meaning."""
_MAX_DRAWN_CELLS = 1_000_000
"""A closed form's draws are in the file for ArviZ alone, so a wide one gets fewer."""


@within_memory()
@timer_shown("Saving")
def save(fit: Result, path: str | Path, *, rows: bool = False) -> Path:
    """See `Fit.save`. An earlier file at ``path`` stays whole until the new one is complete."""
    import xarray as xr

    SAVED_FIT.check(path)
    each = min(max(_MAX_DRAWN_CELLS // (4 * draw_size(fit)), 100), 1000)
    checks = checks_of(fit, quick=True)
    # Checks that could not run are left to a loaded fit that has the rows.
    kept = (checks if rows else checks.without_rows()) if checks.by_name else None
    provenance = {"checks": kept, "origin": fit.origin and fit.origin.settled()}
    if isinstance(fit.problem, NamedProblem):
        fit = pymc_fits.without_model(fit, _settled(fit), with_rows=rows)
        document = _document(fit) | pymc_fits.state_of(fit)
    else:
        solution = _settled(fit)
        solution = solution if rows else methods_for(fit.problem).without_rows(solution)
        document = _document(dataclasses.replace(fit, solution=solution))
        document |= _built_in_state(fit, with_rows=rows)
    groups = posterior_groups(fit, *held_draws(fit, each=each)) | saved_groups(fit)
    held: dict[str, Any] = {}
    # Draws and sampler statistics are read back from ArviZ's own groups.
    for name, owner, key in (
        ("posterior", document["posterior"] or {}, "draws"),
        ("sample_stats", document, "sample_stats"),
    ):
        if owner.get(key):
            owner[key] = {variable: values.data for variable, values in groups[name].items()}
            held |= {f"{name}/{variable}": values for variable, values in owner[key].items()}
    groups |= netcdf.groups_of(document | provenance, held, FIT_GROUP)
    groups[FIT_GROUP].attrs["format"] = FORMAT
    return SAVED_FIT.write(path, [xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf")])


def load(path: str | Path) -> Result:
    """Open a fit that `Fit.save` wrote. Nothing in the file is run as code."""
    import h5py

    try:
        file = h5py.File(existing(path), "r")
        version = int(np.ravel(file[FIT_GROUP].attrs["format"])[0])
    except (OSError, KeyError, RuntimeError) as error:
        is_cut = isinstance(error, OSError) and h5py.is_hdf5(existing(path))
        cause = "is truncated or damaged" if is_cut else "is not a fit that fit.save wrote"
        raise InputError(f"'{path}' {cause}.") from error
    with file:
        if version > FORMAT:
            raise InputError(
                f"'{path}' is in format {version}, newer than this release's {FORMAT}. "
                "Upgrade bayesaudit to open it."
            )
        try:
            if version == 1:
                return _fit(format_1.migrated(file[FIT_GROUP]["state"][:].tobytes()))
            document = netcdf.document_in(file, FIT_GROUP)
            if draws := (document["posterior"] or {}).get("draws"):
                draws |= {name: np.concatenate(by_chain) for name, by_chain in draws.items()}
            return _fit(document)
        except _DAMAGE as error:
            raise InputError(f"The saved fit '{path}' is damaged: {error}") from error


_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OSError,
    RuntimeError,
    zipfile.BadZipFile,
)


def _settled(fit: Result) -> Solution:
    """With what was left to be computed later computed now."""
    return dataclasses.replace(fit.solution, evidence=evidence_or_cause(fit), findings=fit.findings)


def _document(fit: Result) -> State:
    """What is saved of every fit."""
    solution, posterior = fit.solution, fit.posterior
    return {
        "design": fit.problem.design,
        "method": fit.method,
        "options": {name: value for name, value in fit.options.items() if netcdf.is_plain(value)},
        "var_names": fit.var_names,
        "seed": fit.seed,
        "seconds": fit.seconds,
        "n_dropped": fit.n_dropped,
        "posterior": posterior.kind and {"kind": posterior.kind, **posterior.state()},
        "evidence": solution.evidence,
        "findings": solution.findings,
        "details": solution.details,
        "sample_stats": solution.sample_stats,
        "objective_path": solution.objective_path,
        "fingerprint": fit.fingerprint,
    }


def _built_in_state(fit: Result, *, with_rows: bool) -> State:
    problem, dataset, fingerprint = fit.problem, fit.problem.dataset, fit.fingerprint
    statistics, prior = problem.state()
    # A borrowed array that has changed since is no reason to lose the fit.
    with suppress(InputError):
        if dataset is not None and dataset.in_memory:
            fingerprint = fingerprint_of([dataset.rows()])
    return {
        "model": {"name": type(fit.model).__name__, "arguments": fit.model},
        "statistics": statistics,
        "prior": prior,
        "fingerprint": fingerprint,
        "rows": _rows_state(problem.rows) if with_rows else None,
        "given_rows": given_rows.state_of(dataset) if with_rows and dataset is not None else None,
    }


def _rows_state(rows: Rows) -> State:
    labels = rows.index.to_numpy()
    return vars(rows) | {
        "index": labels if labels.dtype.kind in "biufmM" else list(map(str, labels))
    }


def _built_in_problem(document: State) -> Problem:
    model, design = _model(**document["model"]), Design(**document["design"])
    problem = model.restored(design, document["statistics"], document["prior"])
    if rows := document["rows"]:
        index = pd.Index(rows["index"])
        dataset = Dataset.of(design, Rows(**rows | {"index": index}))
        dataset.raw_tables = given_rows.restored(document.get("given_rows"), index)
        problem = dataclasses.replace(problem, dataset=dataset)  # type: ignore[type-var]
    return problem


def _fit(document: State) -> Result:
    is_own = document["model"]["name"] != pymc_fits.NAME
    problem, scores = (
        (_built_in_problem(document), None) if is_own else pymc_fits.restored(document)
    )
    evidence = document["evidence"]
    solution = Solution(
        _posterior(problem, document),
        evidence if isinstance(evidence, str) else Evidence(**evidence),
        tuple(Finding(**each) for each in document["findings"]),
        *(document[key] for key in ("details", "sample_stats", "objective_path")),
    )
    rest = (document[key] for key in ("seed", "seconds", "options", "n_dropped", "fingerprint"))
    fit = Result(problem, document["method"], solution, *rest)
    checks, origin = document.get("checks"), document.get("origin")
    return dataclasses.replace(
        fit,
        saved_scores=scores,
        var_names=tuple(document.get("var_names", ())),
        saved_checks=checks and Checks.restored(checks),
        origin=origin and Origin(**origin),
    )


def _model(name: str, arguments: State) -> Model:
    """A public model, or a family that the program has defined."""
    kinds: list[Any] = [Model]
    for kind in kinds:
        kinds += kind.__subclasses__()
    found = getattr(bayesaudit, name, None) or {each.__name__: each for each in kinds}.get(name)
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise ValueError(f"'{name}' is not a known model")
    return found(**arguments)


def _posterior(problem: Problem, document: State) -> Posterior:
    if state := document["posterior"]:
        methods_for(problem)  # imports the family's own kinds
        return Posterior.KINDS[state.pop("kind")].restored(problem, state)
    rng = np.random.default_rng(document["seed"])
    return run(problem, document["method"], rng, **document["options"]).posterior
