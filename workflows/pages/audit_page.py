"""The page and the figure of an audit."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesaudit.inference.diagnostics.verdicts import MEAN_LIMITS, SD_REJECTED, SD_TRUSTED
from bayesaudit.inference.methods import methods_for
from bayesaudit.io.writing import PAGE
from bayesaudit.progress import timer_shown
from bayesaudit.reports import posterior_plots
from bayesaudit.reports.page import Page, Panel, attempted
from bayesaudit.workflows.calibrate import Calibration
from bayesaudit.workflows.pages import convergence, fit_page, marginals
from bayesaudit.workflows.pages.check_panels import check_panels
from bayesaudit.workflows.pages.headlines import audit_brief, spoken
from bayesaudit.workflows.pages.reproduction import reproduction_panels
from bayesaudit.workflows.results import AuditResult, Result, named_positions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_SHOWN = 9
_OVERLAID = "Each posterior over the reference"


def audit_figure(audit: AuditResult[Result]) -> Figure:
    """Each method's posterior over the reference's, for the parameters where they differ most."""
    return posterior_plots.density_grid(_overlays(audit))


@timer_shown("Writing the page")
def write_audit(
    audit: AuditResult[Result],
    path: str | Path,
    *,
    calibration: Calibration | None = None,
    sensitivity: bool | None = None,
) -> Path:
    """See `Audit.to_html`."""
    PAGE.check(path)
    calibrated, reference = fit_page.calibration_panels(calibration), audit.reference
    checks = check_panels(reference)
    # A sampler that is both the reference and under audit is shown as it ran under audit.
    fits = {reference.method: reference, **audit.fits}.values()
    summary = fit_page.summary_panel(reference, f"Parameters, by {spoken(reference.method)}")
    sections = {
        "The methods": _method_panels(audit),
        "Convergence": convergence.convergence_panels(fits, reference.evidence),
        "The reference": [summary, *fit_page.family_panels(reference)],
        "Model checks": checks,
        "Priors": fit_page.prior_panels(reference),
        "Prior sensitivity": fit_page.sensitivity_panels(reference, sensitivity),
        "Calibration": calibrated,
        "To reproduce": reproduction_panels(
            reference.origin and reference.origin.part(""), reference.model
        ),
    }
    return Page("Audit", audit_brief(audit), sections).write(path)


def _method_panels(audit: AuditResult[Result]) -> list[Panel]:
    table, reference = audit.table.rename_axis("method"), spoken(audit.reference.method)
    text = (
        f"Each method against {reference}, at the parameter where it does worst. mean_error is in "
        "reference sds, sd_ratio is 1 when the uncertainty is right, and evidence_error is in "
        "nats. An ELBO is a lower bound, so its error should be negative."
    )
    if "predictive_error" in table:
        text += " predictive_error is the typical error of the log predictive density."
    return [
        Panel("Distance from the reference", text, table=table),
        *attempted("Errors of the means and sds", _error_panels, table),
        *attempted(_OVERLAID, _overlay_panels, audit),
    ]


def _error_panels(table: pd.DataFrame) -> list[Panel]:
    panels = []
    if len(errors := table["mean_error"].dropna()):
        text = (
            f"Trusted within {MEAN_LIMITS[0]} sd, and rejected beyond {MEAN_LIMITS[1]}. Verdicts "
            "allow for Monte Carlo error."
        )
        figure = posterior_plots.mean_error_figure(errors, MEAN_LIMITS)
        alt = "Each method's largest error in a mean, over the limits of the verdicts"
        panels.append(Panel("Are the means right?", text, figure, alt=alt))
    if len(ratios := table["sd_ratio"].dropna()):
        text = "Below 1, a method is surer than the data allow. A point estimate has no sd."
        figure = posterior_plots.sd_ratio_figure(ratios, SD_TRUSTED, SD_REJECTED)
        alt = "Each method's worst ratio of sds, over the limits of the verdicts"
        panels.append(Panel("Is the uncertainty right?", text, figure, alt=alt))
    return panels


def _overlay_panels(audit: AuditResult[Result]) -> list[Panel]:
    reference = spoken(audit.reference.method)
    shown, count = _overlays(audit), len(audit.reference.problem.layout.labels)
    text = f"The grey shape is {reference}. A curve that runs off the top is far too narrow."
    if len(shown) < count:
        text += f" Of {count:,} parameters, these are the {len(shown)} where the methods do worst."
    return [marginals.density_panel(_OVERLAID, text, shown)]


def _overlays(audit: AuditResult[Result]) -> list[posterior_plots.Parameter]:
    reference = audit.reference
    judged = {
        method: methods_for(reference.problem).aligned(fit.posterior, reference.posterior)
        for method, fit in audit.fits.items()
    }
    truth = reference.posterior.marginals(0.95)
    worst_gaps = np.zeros(len(truth.mean))
    for posterior in judged.values():
        theirs = posterior.marginals(0.95)
        with np.errstate(all="ignore"):
            gaps = np.abs([(theirs.mean - truth.mean) / truth.sd, np.log(theirs.sd / truth.sd)])
        worst_gaps = np.fmax(worst_gaps, np.fmax(*gaps))
    worst = reference.problem.layout.worst_first(worst_gaps)
    positions = sorted(worst[np.isin(worst, named_positions(reference))][:_MAX_SHOWN].tolist())
    name = "exact" if reference.method == "exact" and "exact" not in judged else "reference"
    posteriors = {name: reference.posterior} | judged
    return marginals.parameters(reference.problem, posteriors, positions)
