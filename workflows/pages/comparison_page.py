"""The page and the figure of a comparison."""

from __future__ import annotations

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from bayesaudit.reports.comparison_plots import difference_figure, share_figure
from bayesaudit.reports.page import Page, Panel, Section, attempted
from bayesaudit.workflows.pages.fit_page import family_panels, summary_panel
from bayesaudit.workflows.pages.headlines import comparison_brief
from bayesaudit.workflows.pages.predictive_checks import model_checks
from bayesaudit.workflows.panels import comparison_panels
from bayesaudit.workflows.results import ComparisonResult, Result

_MAX_DRAWN = 30


def comparison_figure(comparison: ComparisonResult[Result]) -> Figure:
    """Each model's distance from the best, by the criterion that ranked them."""
    table = comparison.table.head(_MAX_DRAWN)
    return _evidence_figure(table) if comparison.by == "evidence" else _prediction_figure(table)


def write_comparison(comparison: ComparisonResult[Result], path: str | Path) -> Path:
    """Write a comparison's page."""
    brief = comparison_brief(comparison)
    text = (
        "Best first. elpd is the log probability of held-out rows, and log_evidence that of all "
        "the data under the prior: higher is better for both. elpd_diff is the gap to the best "
        "model, and dse its standard error."
    )
    text += f" The figures show the first {_MAX_DRAWN}." * (len(brief.table) > _MAX_DRAWN)
    ranking = [Panel("Scores", text, table=brief.table)]
    ranking += attempted("Plots of the scores", _score_panels, comparison.table)
    sections, doubts = [Section("The ranking", ranking)], list[str]()
    if (best := comparison.fits.get(comparison.best)) is not None:
        checks, doubts = model_checks(best)
        summary = summary_panel(best, best.summary(), str(comparison.best))
        own = attempted("Plots of the models", comparison_panels, best.problem, comparison)
        sections = [
            Section("The ranking", ranking + own),
            Section("The fits", [_fits_panel(comparison)]),
            Section("The best model", [summary, *family_panels(best)]),
            Section("Model checks", checks),
        ]
    return Page("Comparison", brief, sections, doubts).write(path)


def _score_panels(whole: pd.DataFrame) -> list[Panel]:
    table, panels = whole.head(_MAX_DRAWN), []
    if table["elpd_diff"].notna().any():
        text = "A model whose thin bar reaches zero can't be told from the best on these data."
        alt = "Each model's held-out score less the best one's, with its standard error"
        panels.append(Panel("Which predicts best?", text, _prediction_figure(table), alt=alt))
    if table["probability"].notna().any():
        text = (
            "A gap of 3 is odds of 20 to 1, and a gap of 5 is 150 to 1. Unlike prediction, the "
            "evidence depends on how wide the priors are."
        )
        alt = "Each model's log evidence less the largest"
        panels.append(Panel("Which made the data?", text, _evidence_figure(table), alt=alt))
    meanings = {"weight": "stacking weight", "probability": "posterior probability"}
    shares = table[list(meanings)].dropna(axis=1, how="all").rename(columns=meanings)
    if not shares.empty:
        text = (
            "Stacking weights blend the models to predict best. Probabilities suppose that one of "
            "the models is true, and that all were equally likely beforehand."
        )
        alt = f"Each model's {' and '.join(shares.columns)}"
        panels.append(Panel("How much does each count?", text, share_figure(shares), alt=alt))
    return panels


def _prediction_figure(table: pd.DataFrame) -> Figure:
    return difference_figure(table["elpd_diff"], table["dse"], "elpd, less the best")


def _evidence_figure(table: pd.DataFrame) -> Figure:
    # An evidence without a probability failed, or is on another scale.
    evidence = table["log_evidence"].where(table["probability"].notna())
    return difference_figure(evidence - evidence.max(), None, "log evidence, less the largest")


def _fits_panel(comparison: ComparisonResult[Result]) -> Panel:
    fits = {
        name: comparison.fits[name] for name in comparison.table.index if name in comparison.fits
    }
    rows = [(fit.problem.title, fit.method, fit.verdict) for fit in fits.values()]
    table = pd.DataFrame(rows, pd.Index(fits, name="model"), ["definition", "method", "verdict"])
    return Panel("How each was fitted", "A score is only as good as its fit.", table=table)
