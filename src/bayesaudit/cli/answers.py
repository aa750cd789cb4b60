"""``bayesaudit effects``: contrasts, marginal means and hypotheses, from a new or a saved fit."""

import argparse
import dataclasses
from functools import partial
from typing import Any

import pandas as pd

import bayesaudit as ba
from bayesaudit.cli.inputs import data_of, model_of
from bayesaudit.cli.outputs import announce, print_json
from bayesaudit.errors import InputError, check_fraction
from bayesaudit.reports.page import Page, Panel, attempted
from bayesaudit.workflows.answers import plots
from bayesaudit.workflows.origin import keywords
from bayesaudit.workflows.pages.fit_page import prior_panels
from bayesaudit.workflows.pages.headlines import fit_brief
from bayesaudit.workflows.pages.reproduction import reproduction_panels


def effects(options: argparse.Namespace) -> None:
    """Print one table: of hypotheses or of means if those are asked for, or else of effects."""
    check_fraction("--interval", options.interval)
    _check_question(options)
    if options.fit is None:
        fit = ba.fit(model_of(options), data_of(options), method=options.method, seed=options.seed)
        data = None
    else:
        fit, data = ba.load(options.fit), data_of(options)
    interval, scale = options.interval, options.scale.replace("-", "_")
    asked = {"at": dict(options.at) or None, "data": data, "groups": options.groups}
    asked["interval"] = interval
    draw: Any = None
    if options.hypothesis:
        title, text = "Hypotheses", "The left side less the right"
        table = shown = _hypotheses(fit, options.hypothesis, interval)
        calls = [f"fit.hypothesis({each!r}, {interval})" for each in options.hypothesis]
    elif options.means:
        columns = asked["columns"] = [*(options.of or ()), *(options.by or ())]
        title, text = "Marginal means", "With every row set to each level, and averaged"
        table, calls = fit.marginal_means(**asked), [_call("marginal_means", asked)]
        shown = table.set_axis(_labels(table.index)).rename_axis(", ".join(columns))
        draw = columns and partial(fit.plot_means, **asked)
    else:
        asked |= {name: getattr(options, name) for name in ("by", "reference", "conditional")}
        asked |= {"column": options.of, "scale": scale}
        table, calls = fit.effects(**asked), [_call("effects", asked)]
        title, text = "Effects", plots.effect_name(fit, scale)
        shown = table.set_axis(plots.effect_labels(fit, table, scale)).rename_axis("effect")
        draw = partial(plots.drawn_effects, fit, table, scale, interval)
    text = f"{text[0].upper()}{text[1:]}, with {100 * interval:g}% credible intervals."
    if scale != "difference" and not options.conditional:
        text += " A category's is marginal: --conditional gives the adjusted one."
    brief = dataclasses.replace(fit_brief(fit, None), table=shown)
    options.verdicts = {"the fit": fit.verdict}
    if options.html:
        panels = attempted("Plot", lambda: [Panel("Plot", figure=draw())]) if draw else []
        sections = {
            title: [Panel("Estimates", text, table=shown), *panels],
            "Priors": prior_panels(fit),
            "To reproduce": reproduction_panels(fit.origin, fit.model, *calls),
        }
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


def _call(method: str, options: dict[str, Any]) -> str:
    return f"fit.{method}({', '.join(keywords(options, []))})"


def _labels(index: pd.Index) -> list[str]:
    return [", ".join(map(str, each)) if index.nlevels > 1 else str(each) for each in index]
