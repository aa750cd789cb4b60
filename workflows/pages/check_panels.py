"""The model checks' part of a page: their table, and pictures of the residuals."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.reports import check_plots, style
from bayesaudit.reports.page import Panel, attempted
from bayesaudit.workflows.checks.residuals import Residuals
from bayesaudit.workflows.checks.run import checks_of, responses_of
from bayesaudit.workflows.checks.sample import Sample
from bayesaudit.workflows.pages.predictive_plots import predictive_panels
from bayesaudit.workflows.results import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_DRAWN = 2


def check_panels(fit: Result) -> list[Panel]:
    """Every check's finding, the residuals, and the predictive checks."""
    checks = checks_of(fit)
    table = checks.table().rename(columns={"passed": "outcome"})
    table["outcome"] = np.where(table["outcome"], "passed", "failed")
    text = (
        "Whether the model suits the data. Under 5% of true models fail any. Passing shows only "
        f"that none of these faults is large enough to see. {checks.note}"
    )
    panels = [Panel("What the checks found", text, table=table)] if len(table) else []
    residuals = attempted("Residuals", _residual_panels, fit, "autocorrelation" in checks.failed)
    return [*panels, *residuals, *predictive_panels(fit)]


def residual_figure(fit: Result) -> Figure:
    """The first response's quantile residuals against its fitted values."""
    for _, residuals in _drawn(fit):
        return _against_the_fit(residuals)
    raise InputError("There are too few rows, for so many parameters, to draw residuals.")


def _drawn(fit: Result) -> list[tuple[Sample, Residuals]]:
    found = responses_of(fit)[:_MAX_DRAWN]
    return [(rows.take(rows.is_random), each[0].take(rows.is_random)) for rows, each in found]


def _residual_panels(fit: Result, in_order: bool) -> list[Panel]:
    try:
        responses = _drawn(fit)
    except InputError:  # The banner says why.
        return []
    return [panel for each in responses for panel in _panels(*each, in_order)]


def _scores(residuals: Residuals) -> Vector:
    scores = residuals.studentised
    return scores / np.sqrt(np.mean(scores**2)) if residuals.estimates_scale else scores


def _against_the_fit(residuals: Residuals) -> Figure:
    is_linked = residuals.family not in ("gaussian", "student_t", "pymc")
    along = "linear predictor" if is_linked else f"fitted {residuals.name}"
    return check_plots.residual_figure(
        residuals.fitted[residuals.is_free], _scores(residuals), along
    )


def _panels(sample: Sample, residuals: Residuals, in_order: bool) -> Iterator[Panel]:
    name, scores = residuals.name, _scores(residuals)
    if residuals.family != "mixture" and np.ptp(residuals.fitted) > 0:
        text = (
            "Where each row falls in its fitted distribution, as a normal score. Under the model "
            "they have a mean of 0 and an sd of 1 all along."
        )
        yield Panel(f"Residuals of {name}", text, _against_the_fit(residuals))
    if in_order:
        text = "Long runs on one side of zero mean that rows near each other share their errors."
        places = np.asarray(sample.positions + 1, np.float64)
        along = places if sample.time is None else sample.numbers[sample.time]
        figure = check_plots.residual_figure(along[residuals.is_free], scores, sample.time or "row")
        if sample.design.times.get(sample.time or "") == "dates":
            style.label_dates(figure.axes[0])
        yield Panel(f"Residuals of {name}, in order", text, figure)
    if not residuals.is_binary:
        text = "Sorted residuals. Ends that leave the band mean outliers, skew or the wrong width."
        figure = check_plots.quantile_figure(np.sort(scores), *_order_statistics(len(scores)))
        yield Panel(f"Q-Q plot of {name}", text, figure)


def _order_statistics(count: int) -> tuple[Vector, Matrix]:
    """The medians of sorted normal draws, and limits that each keeps 99.8% of the time."""
    from scipy.special import betaincinv, ndtri

    ranks = np.arange(1, count + 1)
    quantiles = ndtri(betaincinv(ranks, ranks[::-1], [[0.5], [0.001], [0.999]]))
    return quantiles[0], quantiles[1:]
