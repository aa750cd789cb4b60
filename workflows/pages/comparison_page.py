"""The page and the figure of a comparison."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from bayesaudit.progress import timer_shown
from bayesaudit.reports.page import Page, Panel, attempted
from bayesaudit.reports.validation_plots import difference_figure, gap_figure, share_figure
from bayesaudit.workflows.comparison.odds import leading_odds
from bayesaudit.workflows.pages.check_panels import check_panels
from bayesaudit.workflows.pages.families import plots_for
from bayesaudit.workflows.pages.fit_page import family_panels, prior_panels, summary_panel
from bayesaudit.workflows.pages.headlines import comparison_brief
from bayesaudit.workflows.pages.reproduction import reproduction_panels
from bayesaudit.workflows.results import ComparisonResult, Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_DRAWN = 30


def comparison_figure(comparison: ComparisonResult[Result]) -> Figure:
    """Each model's distance from the best, by its criterion. Numeric names lie along an axis."""
    table, by_evidence = comparison.table, comparison.by == "evidence"
    if table.index.dtype.kind not in "if":
        return (_evidence_figure if by_evidence else _prediction_figure)(table.head(_MAX_DRAWN))
    if not by_evidence:
        gaps = pd.DataFrame({"gap": table["elpd_diff"], "se": table["dse"]})
        return gap_figure({"": gaps}, "elpd", in_nats=bool(table["weight"].notna().any()))
    gaps = _evidence_gaps(table).dropna().to_frame("gap")
    gaps["se"] = [comparison.fits[name].log_evidence().se for name in gaps.index]
    return gap_figure({"": gaps}, "log evidence")


@timer_shown("Writing the page")
def write_comparison(comparison: ComparisonResult[Result], path: str | Path) -> Path:
    """Write a comparison's page."""
    best = comparison.fits.get(comparison.best)
    checks = [] if best is None else check_panels(best)
    brief = comparison_brief(comparison)
    text = (
        "Best first. elpd is the log probability of held-out rows, and log_evidence that of all "
        "the data under the prior: higher is better for both. elpd_diff is the gap to the best "
        "model, and dse its standard error."
    )
    text += f" The figures show the first {_MAX_DRAWN}." * (len(brief.table) > _MAX_DRAWN)
    ranking = [Panel("Scores", text, table=brief.table)]
    if odds := leading_odds(comparison):
        text = (
            f"How many times more probable the data are under '{odds.names[0]}' than under "
            f"'{odds.names[1]}', as the priors of both models' coefficients are made narrower or "
            "wider. Between 1/3 and 3, it settles nothing."
        )
        ranking.append(Panel("The Bayes factor", text, table=odds.table()))
    ranking += attempted("Plots of the scores", _score_panels, comparison.table)
    sections = {"The ranking": ranking}
    if best is not None:
        ranking += attempted("Plots of the models", plots_for(best).comparison_panels, comparison)
        sections["The fits"] = [_fits_panel(comparison)]
        summary = summary_panel(best, str(comparison.best))
        sections["The best model"] = [summary, *family_panels(best)]
        sections["Model checks"] = checks
        sections["Priors of the best model"] = prior_panels(best)
    sections["To reproduce"] = reproduction_panels(comparison._origin, comparison._entries)
    return Page("Comparison", brief, sections).write(path)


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
    return difference_figure(_evidence_gaps(table), None, "log evidence, less the largest")


def _evidence_gaps(table: pd.DataFrame) -> pd.Series:
    # An evidence without a probability failed, or is on another scale.
    evidence = table["log_evidence"].where(table["probability"].notna())
    return evidence - evidence.max()


def _fits_panel(comparison: ComparisonResult[Result]) -> Panel:
    fits = {
        name: comparison.fits[name] for name in comparison.table.index if name in comparison.fits
    }
    rows = [(fit.problem.title, fit.method, fit.verdict) for fit in fits.values()]
    table = pd.DataFrame(rows, pd.Index(fits, name="model"), ["definition", "method", "verdict"])
    return Panel("How each was fitted", "A score is only as good as its fit.", table=table)
