"""``bayesaudit effects``: contrasts, marginal means and hypotheses, from a new or a saved fit."""

import argparse
import dataclasses
from typing import Any

import pandas as pd

import bayesaudit as ba
from bayesaudit.cli.inputs import data_of, model_of
from bayesaudit.cli.outputs import announce, print_json
from bayesaudit.errors import InputError, check_fraction
from bayesaudit.reports.page import Page, Panel, attempted
from bayesaudit.workflows.answers import plots
from bayesaudit.workflows.pages.headlines import fit_brief


def effects(options: argparse.Namespace) -> None:
    """Print one table: of hypotheses or of means if those are asked for, or else of effects."""
    check_fraction("--interval", options.interval)
    _check_question(options)
    if options.fit is None:
        fit = ba.fit(model_of(options), data_of(options), method=options.method, seed=options.seed)
        data = None
    else:
        fit, data = ba.load(options.fit), data_of(options)
    shared = {"at": dict(options.at), "data": data, "interval": options.interval}
    shared["groups"] = options.groups
    draw: Any = None
    if options.hypothesis:
        title, text = "Hypotheses", "The left side less the right"
        table = shown = _hypotheses(fit, options.hypothesis, options.interval)
    elif options.means:
        columns = [*(options.of or ()), *(options.by or ())]
        title, text = "Marginal means", "With every row set to each level, and averaged"
        table = fit.marginal_means(columns, **shared)
        shown = table.set_axis(_labels(table.index)).rename_axis(", ".join(columns))
        draw = columns and (lambda: fit.plot_means(columns, **shared))
    else:
        scale = options.scale.replace("-", "_")
        table = fit.effects(
            options.of,
            options.by,
            scale,
            reference=options.reference,
            conditional=options.conditional,
            **shared,
        )
        title, text = "Effects", plots.effect_name(fit, scale)
        shown = table.set_axis(plots.effect_labels(fit, table, scale)).rename_axis("effect")
        draw = lambda: plots.drawn_effects(fit, table, scale, options.interval)  # noqa: E731
    text = f"{text[0].upper()}{text[1:]}, with {100 * options.interval:g}% credible intervals."
    brief = dataclasses.replace(fit_brief(fit, None), table=shown)
    options.verdicts = {"the fit": fit.verdict}
    if options.html:
        panels = attempted("Plot", lambda: [Panel("Plot", figure=draw())]) if draw else []
        sections = {title: [Panel("Estimates", text, table=shown), *panels]}
        announce(Page("Effects", brief, sections).write(options.html))
    if options.json:
        fields = {name: getattr(fit, name) for name in ("method", "n_rows", "verdict", "reasons")}
        print_json(fields | {"table": table.set_axis(_labels(table.index))})
    else:
        print(f"{brief.text()}\n\n{text}")
        options.shown = brief.reasons


def _check_question(options: argparse.Namespace) -> None:
    """Refuse an option that would be ignored."""
    defaults = {"scale": "difference", "method": "auto", "groups": "auto"}
    contrasts = ("scale", "reference", "conditional")
    idle = {
        "hypothesis": ("of", "by", "at", "means", "groups", *contrasts),
        "means": contrasts,
        "fit": ("family", "link", "frequencies", "prior", "method", "seed"),
    }
    for given, others in idle.items():
        for name in others if getattr(options, given) else ():
            if (getattr(options, name, None) or None) != defaults.get(name):
                raise InputError(f"--{name} does not go with --{given}. Leave one of them out.")
    if len(dict(options.at)) < len(options.at):
        raise InputError("--at names a column twice. Give its values together, as x=1,2.")


def _hypotheses(fit: ba.Fit, statements: list[str], interval: float) -> pd.DataFrame:
    rows = {}
    for statement in statements:
        found = fit.hypothesis(statement, interval)
        names = ["mean", "sd", "lower", "upper", "probability"]
        names += ["bayes_factor"] * (found.relation == "=")
        rows[statement] = {name: getattr(found, name) for name in names}
    return pd.DataFrame(rows).T.rename_axis("hypothesis")


def _labels(index: pd.Index) -> list[str]:
    return [", ".join(map(str, each)) if index.nlevels > 1 else str(each) for each in index]
