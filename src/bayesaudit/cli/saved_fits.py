"""The commands that start from a saved fit."""

import argparse

import pandas as pd

import bayesaudit as ba
from bayesaudit.cli.inputs import data_of, loss_of
from bayesaudit.cli.outputs import memberships, probability_columns, with_kept, write_csv
from bayesaudit.data.sources import whole
from bayesaudit.errors import InputError
from bayesaudit.workflows.fit import Fit


def predict(options: argparse.Namespace) -> None:
    """``bayesaudit predict``."""
    fit = ba.load(options.file)
    wanted = fit.problem.design.wanted(response=fit.problem.predicts_from_response)
    data = whole(data_of(options), wanted.and_the_rest() if options.keep else wanted)
    write_csv(with_kept(_predictions(fit, data, options), data, options.keep), options.out)


def report(options: argparse.Namespace) -> None:
    """``bayesaudit report``."""
    ba.load(options.file).to_html(options.html, data=data_of(options))


def _predictions(fit: Fit, data: pd.DataFrame, options: argparse.Namespace) -> pd.DataFrame:
    rules = {
        "loss": None if options.loss is None else loss_of(options.loss),
        "reject_below": options.reject_below,
        "reject_cost": options.reject_cost,
    }
    has_rules = any(rule is not None for rule in rules.values())
    if not has_rules:
        predicted = fit.predict(data, options.interval)
        if isinstance(predicted, pd.DataFrame):
            return predicted
        if fit.problem.predicts_from_response:
            return memberships(fit.predict_proba(data))
    try:
        probabilities = fit.predict_proba(data)
    except InputError:
        if has_rules:
            raise
        return predicted.to_frame("decision")  # A discriminant has labels, and no more.
    return pd.concat(
        [ba.decide(probabilities, **rules), probability_columns(probabilities)], axis=1
    )
