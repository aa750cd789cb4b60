"""The commands that start from a saved fit."""

import argparse
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

import bayesaudit as ba
from bayesaudit.cli.inputs import data_of, loss_of
from bayesaudit.cli.outputs import announce, write_csv
from bayesaudit.errors import InputError, check_fraction, suggestion
from bayesaudit.io.inputs import source_of


def predict(options: argparse.Namespace) -> None:
    """``bayesaudit predict``."""
    check_fraction("--interval", options.interval)
    fit = ba.load(options.file)
    given = {
        "loss": None if options.loss is None else loss_of(options.loss),
        "reject_below": options.reject_below,
        "reject_cost": options.reject_cost,
    }
    rules = {name: rule for name, rule in given.items() if rule is not None}
    if options.mean and rules:
        raise InputError("--mean makes no decisions. Leave it out, or --loss and --reject-….")
    write_csv(predicted_rows(fit, options, rules, options.interval, options.mean), options.out)


def report(options: argparse.Namespace) -> None:
    """``bayesaudit report``."""
    fit = ba.load(options.file)
    options.verdicts = {"the fit": fit.verdict}
    announce(fit.to_html(options.html, data=data_of(options)))


def predicted_rows(
    fit: ba.Fit,
    options: argparse.Namespace,
    rules: Mapping[str, Any],
    interval: float = 0.95,
    is_mean: bool = False,
) -> Iterator[pd.DataFrame]:
    """A row for each row of DATA, block by block: its kept columns, then predictions."""
    wanted = fit.problem.design.selection(response=fit.problem.predicts_from_response)
    # A column that is only copied, such as an identifier, must keep its leading zeros.
    copied = tuple(name for name in options.keep if name not in wanted.names)
    wanted = dataclasses.replace(
        wanted, names=wanted.names + copied, verbatim=copied, keeps_empty_rows=True
    )
    source = source_of(data_of(options), wanted)
    assert source is not None
    for block in source.frames():
        for name in options.keep:
            if name not in block:
                raise InputError(f"--keep: there is no column '{name}'. {suggestion(name, block)}")
        parts = [block[options.keep], *_predictions(fit, block, rules, interval, is_mean)]
        yield pd.concat(parts, axis=1)


def _predictions(
    fit: ba.Fit, data: pd.DataFrame, rules: Mapping[str, Any], interval: float, is_mean: bool
) -> list[pd.DataFrame]:
    is_mixture = fit.problem.predicts_from_response
    if is_mean or not (is_mixture or fit.problem.design.classes):
        if rules:
            raise InputError(
                "--loss, --reject-below and --reject-cost are for a fit that predicts classes, but "
                f"this one predicts numbers ({fit.problem.title}). Leave them out."
            )
        table = fit.predict(data, interval, kind="mean" if is_mean else "response")
        if table.columns.nlevels > 1:
            table.columns = [f"{statistic}[{output}]" for statistic, output in table.columns]
        return [table]
    if not (fit.problem.gives_probabilities or rules):
        return [fit.predict(data).to_frame("decision")]
    probabilities = fit.predict_proba(data)
    decisions = ba.decide(probabilities, **rules)
    if is_mixture and not rules:
        decisions = decisions["decision"].to_frame("cluster")
    return [decisions, probabilities.rename(columns=lambda label: f"p[{label}]")]
