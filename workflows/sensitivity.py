"""`sensitivity`: what the prior drives, by power-scaling (Kallioinen et al. 2023)."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, quoted
from bayesaudit.inference.loo.psis import reliable_k, smoothed_rows, smoothed_weights
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.solve import solve
from bayesaudit.models.layout import Draws, count_draws, thinned
from bayesaudit.models.problem import Model
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.logspace import log_mean_exp
from bayesaudit.progress import timer_shown
from bayesaudit.reports.check_plots import sensitivity_figure, width_figure
from bayesaudit.reports.page import Panel
from bayesaudit.workflows.results import (
    Result,
    check_has_posterior,
    check_posterior,
    held_draws,
    rng_for,
    usable_evidence,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


THRESHOLD = 0.05
"""ArviZ's limit: above it, a parameter counts as sensitive."""
WIDTHS = (0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 10.0)
_POWERS = (0.99, 1 / 0.99)
_CONFLICT, _PRIOR_DRIVEN, _FINE = "prior-data conflict", "driven by the prior", "fine"


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """How much the answer depends on the prior.

    Attributes
    ----------
    table : DataFrame
        By parameter: its sensitivity to the ``prior`` and to the ``likelihood``, and a
        ``diagnosis``.
    evidence : DataFrame
        By the prior's ``width``, as a multiple of its own: the ``log_evidence`` and its ``change``.
        Empty where there is no evidence, and NaN where it can't be estimated at that width.
    advice : list of str
        What to make of the two, in plain words.
    """

    table: pd.DataFrame
    evidence: pd.DataFrame
    advice: list[str]
    _order: Positions
    """The table's rows, the most sensitive free parameters first."""

    def plot(self) -> Figure:
        """Each parameter's sensitivity to the prior against that to the likelihood."""
        return sensitivity_figure(self.table, THRESHOLD)

    def panels(self) -> list[Panel]:
        """Its part of a report."""
        table = self.table.iloc[self._order].rename_axis("parameter")
        panels = [Panel("What the prior drives", self.advice[0], table=table)]
        if len(changes := self.evidence["change"].dropna()) > 1:
            alt = "The change in log evidence against the prior's width"
            title = "Evidence against the prior's width"
            panels.append(Panel(title, self.advice[-1], width_figure(changes), alt=alt))
        return panels

    def __repr__(self) -> str:
        tables = [self.table] if self.evidence.empty else [self.table, self.evidence]
        shown = (table.to_string(max_rows=30, float_format="{:.3f}".format) for table in tables)
        return "\n".join([*self.advice, *shown])


@timer_shown("Prior sensitivity")
def sensitivity(fit: Result) -> Sensitivity:
    """Find the parameters that the prior drives or contests, and how the evidence depends on it.

    Parameters
    ----------
    fit : Fit
        One with a posterior that is not rejected.

    Returns
    -------
    Sensitivity

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
    >>> ba.sensitivity(fit).table.loc["flipper_length_mm", "diagnosis"]
    'fine'
    """
    if not isinstance(fit, Result):
        raise InputError(f"sensitivity takes a fit from ba.fit, not {type(fit).__name__}.")
    problem = fit.problem
    check_has_posterior(fit, "sensitivity")
    check_posterior(fit, "A study of the prior")
    draws = thinned(held_draws(fit)[0], 4000)
    factors = [problem.log_top_prior(draws), problem.total_log_likelihood(draws)]
    values = problem.layout.flatten(draws)
    prior, likelihood = (_power_sensitivity(values, factor) for factor in factors)
    diagnosis = np.where(likelihood >= THRESHOLD, _CONFLICT, _PRIOR_DRIVEN)
    columns = {
        "prior": prior,
        "likelihood": likelihood,
        "diagnosis": np.where(prior >= THRESHOLD, diagnosis, _FINE),
    }
    table = pd.DataFrame(columns, index=problem.layout.labels)
    evidence = _by_width(fit, draws)
    order = problem.layout.worst_first(prior)
    advice = _advice(table["diagnosis"].iloc[order])
    if (prior >= THRESHOLD).any():  # separable classes or collinear columns may be the cause
        advice = " ".join([*(finding.reason for finding in problem.findings()), advice])
    return Sensitivity(table, evidence, [advice, *_evidence_advice(evidence["change"])], order)


def _power_sensitivity(values: Matrix, log_density: Vector) -> Vector:
    """How each column moves as one factor is raised to a power near 1, as in `az.psense`."""
    from arviz_stats.base import array_stats

    moved, varies = np.zeros(values.shape[1]), np.ptp(values, axis=0) > 0
    if np.ptp(log_density) > 0 and varies.any():
        weights, _ = smoothed_rows(np.outer(np.subtract(_POWERS, 1), log_density))
        columns = np.broadcast_arrays(values.T[varies], *weights)
        moved[varies] = array_stats.power_scale_sense(*columns, *_POWERS, chain_axis=None)
    return moved


def _by_width(fit: Result, draws: Draws) -> pd.DataFrame:
    changes = {}
    if usable_evidence(fit):
        with suppress(InputError):  # the prior has no width to change
            changes = {width: evidence_change(fit, width, draws) for width in WIDTHS}
    change = pd.Series(changes, dtype=float).rename_axis("width")
    return pd.DataFrame({"log_evidence": _log_evidence(fit) + change, "change": change})


def _advice(ordered: pd.Series) -> str:
    sentences = []
    if len(names := ordered.index[ordered == _CONFLICT]):
        sentences.append(
            f"The prior holds {quoted(names, most=5)} back from where the data alone would go. "
            "That is its job where the data set no limit. Otherwise check its centre and units, "
            "or widen it."
        )
    if len(names := ordered.index[ordered == _PRIOR_DRIVEN]):
        sentences.append(
            f"The data say little of {quoted(names, most=5)}, so the prior decides. Make sure that "
            "you believe it, or collect more data."
        )
    return " ".join(sentences) or "The data decide every parameter: the prior hardly matters."


def _evidence_advice(changes: pd.Series) -> list[str]:
    wider = changes[changes.index > 1].dropna()
    if wider.empty:
        return []
    width, change = wider.index[0], wider.iloc[0]
    return [
        f"A prior {width:g} times as wide changes the log evidence by {change:+.2f}. A log Bayes "
        "factor no larger than that rests on the prior's width: compare by LOO as well."
    ]


def evidence_change(fit: Result, width: float, draws: Draws | None = None) -> float:
    """The log Bayes factor of the widened prior: exactly, by reweighting draws, or by a refit.

    Without ``draws`` it is quick: it gives NaN in place of a refit.
    """
    if width == 1:
        return 0.0
    problem, rng = fit.problem, rng_for(fit, "sensitivity")
    widened = problem.widened(width)
    if methods_for(problem).has_closed_form and methods_for(widened).has_closed_form:
        after = Result(widened, *solve(widened, "exact", rng))
        before = fit if fit.method == "exact" else Result(problem, *solve(problem, "exact", rng))
        return _log_evidence(after) - _log_evidence(before)
    may_refit = draws is not None and isinstance(problem.model, Model)  # not a widened pm.Model
    draws = draws or thinned(held_draws(fit)[0], 4000)
    log_ratios = widened.log_prior(draws) - problem.log_prior(draws)
    if smoothed_weights(log_ratios)[1] <= reliable_k(count_draws(draws)):
        return float(log_mean_exp(log_ratios))
    if not may_refit:
        return np.nan
    # Only the evidence is wanted of the refit, and two chains settle that.
    options = {"chains": 2, **fit.options} if fit.method == "nuts" else fit.options
    refit = Result(widened, *solve(widened, fit.method, rng, **options))
    return _log_evidence(refit) - _log_evidence(fit)


def _log_evidence(fit: Result) -> float:
    return evidence.value if (evidence := usable_evidence(fit)) else np.nan
