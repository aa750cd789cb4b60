"""The commands that fit models."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

import bayesaudit as ba
from bayesaudit.cli.inputs import data_of, formula_model, model_of
from bayesaudit.cli.outputs import announce, print_json, write_csv
from bayesaudit.cli.priors import with_own_names
from bayesaudit.cli.saved_fits import predicted_rows
from bayesaudit.errors import InputError, check_fraction
from bayesaudit.reports.page import Brief
from bayesaudit.reports.tables import as_text
from bayesaudit.workflows.checks.run import checks_of
from bayesaudit.workflows.comparison.odds import leading_odds
from bayesaudit.workflows.pages.headlines import audit_brief, comparison_brief, fit_brief
from bayesaudit.workflows.results import Result, members_of


def fit(options: argparse.Namespace) -> None:
    """``bayesaudit fit``."""
    check_fraction("--interval", options.interval)
    sampling = {name: getattr(options, name) for name in ("draws", "tune", "chains")}
    given = {name: value for name, value in sampling.items() if value is not None}
    model, data = model_of(options), data_of(options)
    result = ba.fit(model, data, method=options.method, seed=options.seed, **given)
    evidence = result.evidence and result.log_evidence()
    usable = None if evidence is None or evidence.failure else evidence
    brief = fit_brief(result, evidence, options.interval)
    fields = {
        "method": result.method,
        "n_rows": result.n_rows,
        "n_dropped": result.n_dropped,
        "verdict": result.verdict,
        "reasons": result.reasons,
        "log_evidence": usable.value if usable else None,
        "log_evidence_se": usable.se if usable else None,
        "log_evidence_method": usable.method if usable else None,
        "summary": brief.table,
        **_checks(result),
    }
    options.verdicts = {"the fit": result.verdict}
    _save(result, options)
    _show(result, brief, fields, options)


def audit(options: argparse.Namespace) -> None:
    """``bayesaudit audit``."""
    model, data = model_of(options), data_of(options)
    result = ba.audit(model, data, methods=options.methods, seed=options.seed)
    fields = {
        "reference": result.reference.method,
        "n_rows": result.reference.n_rows,
        "table": result.table,
        "reasons": {method: each.reasons for method, each in result.fits.items()}
        | {method: [why] for method, why in result.failures.items()},
        **_checks(result.reference),
    }
    options.verdicts = {"the reference": result.reference.verdict, **result.table["verdict"]}
    _show(result, audit_brief(result), fields, options)


def compare(options: argparse.Namespace) -> None:
    """``bayesaudit compare``."""
    families = list(dict.fromkeys(options.family or ["linear"]))
    models = {
        formula if len(families) == 1 else f"{family}: {formula}": formula_model(
            family, formula, options
        )
        for family in families
        for formula in options.formula
    }
    if len(models) < 2:
        raise InputError("compare needs two different models. Repeat --formula or --family.")
    data = data_of(options)
    result = ba.compare(with_own_names(models, data), data, by=options.by, seed=options.seed)
    options.verdicts = {name: each.verdict for name, each in result.fits.items()}
    odds = leading_odds(result)
    factor = odds and {
        "for": odds.names[0],
        "against": odds.names[1],
        "log": {width: each.log_value for width, each in odds.by_width.items()},
    }
    _show(result, comparison_brief(result), _ranking(result) | {"bayes_factor": factor}, options)


def cluster(options: argparse.Namespace) -> None:
    """``bayesaudit cluster``."""
    if options.keep and not options.out:
        raise InputError("--keep needs --out CSV.")
    models = mixtures(options.components, options.columns, options.covariance)
    result = ba.compare(models, data_of(options), by=options.by, seed=options.seed)
    best = result.fits[result.best]
    options.verdicts = {result.best: best.verdict}
    if options.out:
        write_csv(predicted_rows(best, options, {}), options.out)
    _save(best, options)
    # A program finds a row by its number of components, and by its covariance if that varies.
    keys = {
        name: f"{model.components} {model.covariance * (len(options.covariance) > 1)}".strip()
        for name, model in models.items()
    }
    clusters = _cluster_table(best)
    fields = _ranking(result) | {
        "table": result.table.rename(index=keys),
        "best": keys[result.best],
        "components": models[result.best].components,
        "covariance": models[result.best].covariance,
        "clusters": clusters,
    }
    _show(result, comparison_brief(result), fields, options)
    if not options.json:
        print(f"\nThe weights and means of {result.best}:\n{as_text(clusters)}")


def mixtures(
    counts: Sequence[int], columns: Sequence[str] | None, covariances: Sequence[str] = ("full",)
) -> dict[str, ba.GaussianMixture]:
    """A named mixture for each number of components and each kind of covariance."""
    models = {}
    for covariance in covariances:
        kind = f", {covariance}" if len(covariances) > 1 else ""
        for count in counts:
            name = f"{count} component{'s' * (count > 1)}{kind}"
            models[name] = ba.GaussianMixture(count, columns, covariance=covariance)
    return models


def _cluster_table(mixture: Result) -> pd.DataFrame:
    """One row a component: its weight, and its mean in each column."""
    names = ["weight", *(f"mean[{name}]" for name in mixture.problem.design.responses)]
    members = members_of(mixture)
    values = np.column_stack([members["weights"], members["means"]])
    return pd.DataFrame(values, columns=names).rename_axis("cluster")


def _ranking(comparison: Any) -> dict[str, Any]:
    names, best = ("best", "by", "n_rows", "notes", "table"), comparison.fits.get(comparison.best)
    fields = {name: getattr(comparison, name) for name in names}
    return fields if best is None else fields | _checks(best)


def _checks(result: Result) -> dict[str, Any]:
    checks = checks_of(result, quick=True)
    table = {
        name: {"passed": each.passed, "finding": each.finding}
        for name, each in checks.by_name.items()
    }
    return {"checks_passed": checks.passed, "checks": table, "checks_note": checks.note or None}


def _save(result: ba.Fit, options: argparse.Namespace) -> None:
    if options.save:
        announce(result.save(options.save, rows=options.save_rows))


def _show(result: Any, brief: Brief, fields: dict[str, Any], options: argparse.Namespace) -> None:
    # Files come first: standard output stays empty if one of them fails.
    if options.html:
        announce(result.to_html(options.html))
    if options.json:
        print_json(fields)
    else:
        print(brief.text())
        options.shown = brief.reasons
