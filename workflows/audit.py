"""`audit`: every method beside the exact answer, or beside a sampler that passed its checks."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from bayesaudit.errors import InputError, quoted, warn
from bayesaudit.inference.diagnostics.reference import Reference
from bayesaudit.inference.external import FITTERS
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.solution import Solution
from bayesaudit.inference.solve import adopted, available_methods, check_method, solve
from bayesaudit.io.inputs import Data
from bayesaudit.models.problem import Model, Problem
from bayesaudit.numerics.seeds import definite_seed, draw_seed, generator, named_stream
from bayesaudit.progress import with_progress
from bayesaudit.workflows.base_fit import Fit
from bayesaudit.workflows.calibrate import Calibration
from bayesaudit.workflows.family_fits import as_fit
from bayesaudit.workflows.fitting import AnyModel, problem_of
from bayesaudit.workflows.origin import Origin
from bayesaudit.workflows.pages.audit_page import audit_figure, write_audit
from bayesaudit.workflows.pages.headlines import audit_brief
from bayesaudit.workflows.pymc_arguments import (
    InitVals,
    RandomSeed,
    VarNames,
    like_pm_sample,
    names_of,
    prepared,
)
from bayesaudit.workflows.results import AuditResult, Result, announced, usable_evidence

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = ["mean_error", "sd_ratio", "log_evidence", "evidence_error", "seconds", "verdict"]


class Audit(AuditResult[Fit]):
    """How far each method is from the reference.

    Attributes
    ----------
    table : DataFrame
        By method: the largest error of a mean in reference sds, the sd ratio furthest from 1, the
        log evidence and its error, the seconds taken, and the verdict.
    reference : Fit
        The fit that is used as truth.
    fits : dict
        Each method's `Fit`.
    failures : dict
        Why, for each method that could give no answer. It is rejected, and has no fit.
    """

    def plot(self) -> Figure:
        """Each method's posterior over the reference's."""
        return audit_figure(self)

    def to_html(
        self,
        path: str | Path,
        *,
        calibration: Calibration | None = None,
        sensitivity: bool | None = None,
    ) -> Path:
        """Write one self-contained page on the audit.

        Parameters
        ----------
        path : str or Path
            Where to write it.
        calibration : Calibration, optional
            A result of `ba.calibrate` to include.
        sensitivity : bool, optional
            Whether to study the prior. By default, if that is quick.

        Returns
        -------
        Path
            Of the page.
        """
        return write_audit(self, path, calibration=calibration, sensitivity=sensitivity)

    def __repr__(self) -> str:
        return audit_brief(self).text()

    def _repr_html_(self) -> str:
        return audit_brief(self).html()


@like_pm_sample
def audit(
    model: AnyModel | None = None,
    data: Data | None = None,
    *,
    methods: Sequence[str] | None = None,
    draws: Mapping[str, Any] | None = None,
    seed: int | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool | None = None,
    initvals: InitVals = None,
    var_names: VarNames = None,
    accelerate: bool = True,
) -> Audit:
    """Fit a model by several methods, and judge each against the exact answer where one exists.

    Otherwise the reference is a long run of a sampler. If that fails its own diagnostics, the audit
    warns and trusts nothing.

    Parameters
    ----------
    model : Model, pm.Model or bambi.Model, optional
        A built-in model such as `LinearRegression`, or a PyMC model. By default, that of the
        enclosing ``with model:`` block.
    data : Data, optional
        A table, a path, an array or ``(X, y)``. A `pm.Model` holds its own.
    methods : sequence of str, optional
        By default, the approximate methods that suit the model. PyMC's own fitters have names such
        as ``pymc.advi``. Give ``[]`` to audit ``draws`` alone.
    draws : dict, optional
        Draws that were made elsewhere, by the name of their row. Each is a DataTree, its
        ``posterior`` group, or a dict of arrays shaped (chain, draw, ...). For a built-in model
        they are of ``model.to_pymc(data)``.
    seed : int, optional
        Makes the result repeatable.
    random_seed : optional
        PyMC's name for ``seed``. Give only one of the two.
    progressbar : bool, optional
        By default, slow work shows one on a terminal.
    initvals : dict or list of dict, optional
        For a `pm.Model`: values of its variables at which the search for modes begins.
    var_names : str or list of str, optional
        The variables that summaries, pages and exported draws show. The verdict covers all.
    accelerate : bool, default True
        False runs the graph of a `pm.Model` exactly as it was written.

    Returns
    -------
    Audit

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> model = ba.LinearRegression("body_mass_g ~ flipper_length_mm")
    >>> ba.audit(model, penguins, methods=["advi"], seed=0).table["verdict"].to_dict()
    {'advi': 'reject'}
    """
    seed = definite_seed(seed)
    asked = {"methods": methods, "draws": draws, "initvals": initvals, "var_names": var_names}
    origin = Origin.of("audit", data, seed, asked | ({} if accelerate else {"accelerate": False}))
    rng = generator(seed)
    problem = prepared(problem_of(model, data, accelerate=accelerate), initvals, var_names)
    chosen = _chosen(problem, methods, has_draws=draws is not None)
    # Each method has its own stream, so its result does not depend on which others run.
    root = draw_seed(rng)
    given = {} if draws is None else _adopted(problem, draws, chosen, root)
    rows, fits, failures = {}, {}, {}
    started = time.perf_counter()
    truth = Reference.of(problem, rng)
    seconds = time.perf_counter() - started
    found, own = (problem, truth.method, truth.solution, root, seconds), origin.part(".reference")
    reference = as_fit(Result(*found, var_names=names_of(var_names), origin=own))
    for method in with_progress([*chosen, *given], len(chosen) + len(given), "Audit"):
        try:
            fits[method], rows[method] = _examine(reference, truth, method, root, given.get(method))
        except InputError as error:
            failures[method], rows[method] = str(error), {"verdict": "reject"}
    if reference.verdict == "reject":
        warn(f"The audit has no reference, so it trusts nothing. {' '.join(reference.reasons[:2])}")
    else:
        announced(reference)
    table = pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="method"))
    extra = [column for column in table if column not in _COLUMNS]
    return Audit(
        table.reindex(columns=[*_COLUMNS[:2], *extra, *_COLUMNS[2:]]), reference, fits, failures
    )


def _chosen(problem: Problem, methods: Any, *, has_draws: bool) -> list[str]:
    available = available_methods(problem)
    if methods is None:
        chosen = [each for each in methods_for(problem).audited_methods if each in available]
        if chosen or has_draws:
            return chosen
        raise InputError(f"{problem.title} has no approximate method to audit. Use ba.fit.")
    chosen = list(methods) if is_list_like(methods) else [methods]
    if not (chosen or has_draws):
        raise InputError("methods is empty. Name at least one, or leave it out for all.")
    for method in chosen:
        if method != "auto":
            check_method(problem, method)
    return list(dict.fromkeys(chosen))


def _adopted(problem: Problem, draws: Any, chosen: list[str], seed: int) -> dict[str, Solution]:
    """Read before anything is run, so that draws of another model are refused at once."""
    is_named = isinstance(draws, dict) and all(isinstance(name, str) for name in draws)
    if not (is_named and (draws or chosen)):
        raise InputError('draws must be a dict that names each row, such as {"mine": idata}.')
    if taken := [name for name in draws if name in (*chosen, "exact", "reference")]:
        raise InputError(f"{quoted(taken)} already names a result here. Rename those draws.")
    given = {}
    for name, idata in draws.items():
        try:
            given[name] = adopted(problem, idata, named_stream(seed, name))
        except InputError as error:
            raise InputError(f"In draws['{name}']: {error}") from None
    return given


def _examine(
    reference: Fit, truth: Reference, method: str, seed: int, given: Solution | None
) -> tuple[Fit, dict[str, Any]]:
    """Run one method, unless its result is given, and give its fit and its row of the table."""
    problem, rng = reference.problem, named_stream(seed, method)
    started = time.perf_counter()
    # A copy has nothing cached, such as the mode, so that each method pays for what it needs.
    own = replace(problem) if isinstance(problem.model, Model) else problem  # type: ignore[type-var]
    solution = given or solve(own, method, rng)[1]
    seconds = time.perf_counter() - started
    # The evidence is of the draws as they are: a verdict against the reference must not veto it.
    evidence = Result(problem, method, solution).evidence
    solution = replace(solution, evidence=evidence or solution.evidence)

    solution, row = truth.judged(solution, is_external=given is not None or method in FITTERS)
    fit = as_fit(
        Result(
            problem,
            method,
            solution,
            draw_seed(rng),
            seconds,
            var_names=reference.var_names,
            origin=reference.origin and reference.origin.part(f".fits[{method!r}]"),
        )
    )
    if evidence is not None and not evidence.failure:
        row["log_evidence"] = evidence.value
        if exact := usable_evidence(reference):
            row["evidence_error"] = evidence.value - exact.value
    return fit, {**row, "seconds": np.nan if given else seconds, "verdict": fit.verdict}
