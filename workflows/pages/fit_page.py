"""The page and the figure of one fit."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesaudit.errors import InputError, check_choice, suggestion, within_memory
from bayesaudit.inference.diagnostics.verdicts import ESS_LIMITS, R_HAT_LIMITS
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Posterior
from bayesaudit.inference.solve import solve
from bayesaudit.io.inputs import Data
from bayesaudit.io.writing import PAGE
from bayesaudit.progress import timer_shown
from bayesaudit.reports.page import Page, Panel, attempted
from bayesaudit.reports.posterior_plots import density_grid, estimate_figure
from bayesaudit.workflows.calibrate import Calibration
from bayesaudit.workflows.checks.run import is_large_graph
from bayesaudit.workflows.pages import convergence, marginals
from bayesaudit.workflows.pages.check_panels import check_panels
from bayesaudit.workflows.pages.effect_panels import effect_panels
from bayesaudit.workflows.pages.families import plots_for
from bayesaudit.workflows.pages.headlines import fit_brief
from bayesaudit.workflows.pages.predictive_plots import has_large_draws
from bayesaudit.workflows.pages.reproduction import reproduction_panels
from bayesaudit.workflows.results import (
    Result,
    printed_summary,
    rng_for,
    uses_prior,
    with_training_rows,
)
from bayesaudit.workflows.sensitivity import sensitivity as study_prior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_ESTIMATES, _MAX_STUDIED, _MAX_CELLS_RESCORED = 40, 500, 1_000_000
_BY_NAME = "fit.plot(parameters=[...]) draws any that you name."


def fit_figure(
    fit: Result, *, parameters: str | Sequence[str] | None = None, **options: Any
) -> Figure:
    """The family's own figure; or the posteriors of the ``parameters``, if any are named."""
    plots = plots_for(fit)
    known = ["parameters", *inspect.signature(plots.figure).parameters]
    for name in options.keys() - set(known):
        raise InputError(f"This fit's plot has no option '{name}'. {suggestion(name, known)}")
    if parameters is None and (figure := plots.figure(**options)) is not None:
        return figure
    labels = fit.problem.layout.labels
    is_point = fit.posterior.is_point
    if parameters is not None:
        names = [parameters] if isinstance(parameters, str) else list(parameters)
        for name in names or [""]:
            check_choice("parameters", name, labels)
        positions = [labels.index(name) for name in names]
    elif is_point:
        positions = marginals.first_positions(fit, _MAX_ESTIMATES)
    else:
        positions = marginals.first_positions(fit)
    if is_point:
        return estimate_figure(fit.summary(var_names=[labels[at] for at in positions])["mean"])
    return density_grid(marginals.parameters(fit.problem, {fit.method: fit.posterior}, positions))


@within_memory()
@timer_shown("Writing the page")
def write_fit(
    fit: Result,
    path: str | Path,
    *,
    data: Data | None = None,
    calibration: Calibration | None = None,
    sensitivity: bool | None = None,
) -> Path:
    """See `Fit.to_html`."""
    PAGE.check(path)
    calibrated = calibration_panels(calibration)
    fit = fit if data is None else with_training_rows(fit, data)
    checks = check_panels(fit)  # first, so that the brief tells of all the rows
    exact, brief = _exact_fit(fit), fit_brief(fit, fit.evidence)
    posteriors = attempted("Posteriors", _density_panels, fit, exact)
    sections = {
        "Effects": attempted("Effects", effect_panels, fit),
        "Parameters": [summary_panel(fit, "Summary"), *posteriors],
        "The fit": family_panels(fit),
        "Model checks": checks,
        "Convergence": [
            *convergence.convergence_panels([fit], exact.evidence if exact else None),
            *attempted("The optimiser's path", convergence.objective_panels, fit),
        ],
        "Priors": prior_panels(fit),
        "Prior sensitivity": sensitivity_panels(fit, sensitivity),
        "Calibration": calibrated,
        "To reproduce": reproduction_panels(fit.origin, fit.model),
    }
    return Page("Fit", brief, sections).write(path)


def summary_panel(fit: Result, title: str) -> Panel:
    """The table of a fit's parameters."""
    table = printed_summary(fit).dropna(axis=1, how="all").rename_axis("parameter")
    text = "Each parameter's posterior mean and sd, and the central interval that holds 95% of it."
    if fit.posterior.is_point:
        text = "The estimates are under 'mean'."
        if "sd" in table:
            text += " Their standard errors and 95% confidence intervals follow."
    if "median" in table:
        text += " Where the sd is inf, the tails are too heavy for one: read the median."
    if "r_hat" in table:
        text += (
            f" Chains have converged when r_hat is below {R_HAT_LIMITS[0]}, and ess_bulk and "
            f"ess_tail are above {ESS_LIMITS[0]}. mcse_mean is the mean's Monte Carlo error."
        )
    return Panel(title, text, table=table)


def family_panels(fit: Result) -> list[Panel]:
    """The plots that only this kind of model has."""
    return attempted("Plots of the fit", plots_for(fit).panels)


def prior_panels(fit: Result) -> list[Panel]:
    """The table of `Fit.prior`, unless the method ignores the prior."""
    title, text = "The priors that were used", "Each parameter on its own, before these data."
    if getattr(fit.model, "prior", "") is None:
        text += " They are the default, which takes its scales from the data."
    if not uses_prior(fit):
        return []
    return attempted(title, lambda: [Panel(title, text, table=fit.prior.rename_axis("parameter"))])


def sensitivity_panels(fit: Result, is_wanted: bool | None) -> list[Panel]:
    """What the prior drives, or why that can't be said."""
    if is_wanted is False or fit.posterior.is_point:
        return []
    if is_wanted is None and _is_costly_to_study(fit):
        text = (
            "It weighs every row and parameter under every draw. Call "
            "to_html(path, sensitivity=True) for it."
        )
        return [Panel("Left out to save time", text)]
    return attempted("Not available", lambda: study_prior(fit).panels())


def calibration_panels(calibration: Calibration | None) -> list[Panel]:
    """Those of a result of `ba.calibrate`, if one is given."""
    if calibration is None:
        return []
    if not isinstance(calibration, Calibration):
        raise InputError("calibration must be a result of ba.calibrate(model, data, method=...).")
    return attempted("Calibration", calibration.panels)


def _is_costly_to_study(fit: Result) -> bool:
    parameters = len(fit.problem.layout.labels)
    # A built-in closed form scores its summary, and all else scores each row.
    rows = 0 if methods_for(fit.problem).has_closed_form else fit.n_rows
    return (
        is_large_graph(fit)
        or has_large_draws(fit)
        or parameters > _MAX_STUDIED
        or rows * max(parameters, 10) > _MAX_CELLS_RESCORED
    )


def _exact_fit(fit: Result) -> Result | None:
    """The closed form to lay an approximation over, if there is one."""
    methods = methods_for(fit.problem)
    is_own_point = fit.posterior.is_point and fit.method in methods.solvers()
    if fit.method == "exact" or is_own_point or not methods.has_closed_form:
        return None
    try:
        return Result(fit.problem, *solve(fit.problem, "exact", rng_for(fit, "page")))
    except InputError:
        return None


def _density_panels(fit: Result, exact: Result | None) -> list[Panel]:
    posteriors: Mapping[str, Posterior] = {fit.method: fit.posterior}
    text = "The darker part is the 95% interval."
    if exact is not None:
        posteriors = {"exact": exact.posterior, **posteriors}
        text = "This fit, over the exact posterior in grey."
    elif fit.posterior.is_point:
        return []
    count, positions = len(fit.problem.layout.labels), marginals.first_positions(fit)
    if exact is None and not isinstance(fit.posterior, SampledPosterior) and has_large_draws(fit):
        return [Panel("Posteriors", f"Too many to draw here. {_BY_NAME}")]
    if count > len(positions):
        text += f" These are {len(positions)} of the {count:,} parameters. {_BY_NAME}"
    shown = marginals.parameters(fit.problem, posteriors, positions)
    return [marginals.density_panel("Posteriors", text, shown)]
