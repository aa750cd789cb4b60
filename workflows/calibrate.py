"""`calibrate`: simulation-based calibration (Talts et al. 2018).

Draw parameters from the prior and data from them, then fit. If the method is right, the rank of
the true value among the posterior's draws is uniform.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, check_count, warn
from bayesaudit.formula.rows import Rows, copies_of
from bayesaudit.inference.diagnostics.uniformity import EcdfDifference
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.solve import run
from bayesaudit.io.inputs import Data
from bayesaudit.models.findings import Verdict
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Array, Matrix
from bayesaudit.numerics.seeds import generator
from bayesaudit.progress import with_progress
from bayesaudit.reports.check_plots import rank_ecdfs
from bayesaudit.reports.page import Panel
from bayesaudit.workflows.fitting import AnyModel, problem_of
from bayesaudit.workflows.pymc_arguments import RandomSeed, like_pm_sample, prepared

if TYPE_CHECKING:
    from matplotlib.figure import Figure


DRAWS = 99
"""Each rank is among this many draws, thinned from the fit, so it runs from 0 to 99."""
P_LIMITS = (0.005, 0.0001)
"""The p-value over all parameters: trusted above the first, rejected below the second."""
LIKELIHOOD = "log likelihood"
"""Ranked beside the parameters: it exposes a method that ignores the data or their correlation."""

_MAX_SHOWN = 12
_MAX_REDRAWN = 1000
_SHORTER_RUNS = {"nuts": {"draws": 500, "chains": 2}}


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """Whether a method's posteriors are right, on average over the prior.

    Attributes
    ----------
    method : str
        The method that was checked.
    ranks : DataFrame
        One row a simulation and one column a parameter: the true value's rank, from 0 to 99.
    table : DataFrame
        By parameter: the ``p_value`` of uniform ranks, how often the central 90% interval held the
        truth (``coverage``), and the truth's mean rank as a fraction (``mean_rank``, ideally ½).
    verdict : {"trust", "caution", "reject"}
        On the method, for this model.
    reasons : list of str
        Why, in plain words.
    """

    method: str
    ranks: pd.DataFrame
    table: pd.DataFrame
    verdict: Verdict
    reasons: list[str]

    def plot(self) -> Figure:
        """The ranks' distribution function less the uniform one, for the worst parameters."""
        worst = self.table["p_value"].nsmallest(_MAX_SHOWN).index
        shares = (self.ranks.loc[:, self.ranks.columns.isin(worst)] + 0.5) / (DRAWS + 1)
        return rank_ecdfs(
            {str(name): EcdfDifference.of(column.to_numpy()) for name, column in shares.items()}
        )

    def panels(self) -> list[Panel]:
        """Its part of a report."""
        reading = (
            "Each line should stay in its band. One that rises and then dips means intervals that "
            "are too narrow; a single hump or trough means bias."
        )
        title = f"Calibration of '{self.method}': {self.verdict}"
        alt = "How far the ranks of the true values are from uniform, for each parameter"
        return [
            Panel(title, " ".join(self.reasons), table=self.table),
            Panel("Ranks of the true values", reading, self.plot(), alt=alt),
        ]

    def __repr__(self) -> str:
        head = f"Calibration of '{self.method}' over {len(self.ranks)} simulations: {self.verdict}"
        table = self.table.to_string(max_rows=30, float_format="{:.3g}".format)
        return "\n".join([head, *(f"  - {reason}" for reason in self.reasons), table])


@like_pm_sample
def calibrate(
    model: AnyModel | None = None,
    data: Data | None = None,
    *,
    method: str,
    simulations: int = 200,
    seed: int | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool | None = None,
    **options: Any,
) -> Calibration:
    """Check a method on data sets simulated from the prior, at the predictors of ``data``.

    Anything but the verdict ``trust`` also warns.

    Parameters
    ----------
    model : Model, pm.Model or bambi.Model, optional
        A built-in model such as `LinearRegression`, or a PyMC model. By default, that of the
        enclosing ``with model:`` block.
    data : Data, optional
        A default prior is derived from it once and then held fixed; an improper one is refused.
    method : str
        The method to check. It must give a posterior, not a point.
    simulations : int, default 200
        At least 20.
    seed : int, optional
        Makes the result repeatable.
    random_seed : optional
        PyMC's name for ``seed``. Give only one of the two.
    progressbar : bool, optional
        By default, slow work shows one on a terminal.
    **options
        They go to the method.

    Returns
    -------
    Calibration

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> model = ba.LinearRegression("body_mass_g ~ flipper_length_mm")
    >>> ba.calibrate(model, penguins, method="exact", simulations=40, seed=0).verdict
    'trust'
    """
    check_count("simulations", simulations, least=20)
    rng = generator(seed)
    problem = problem_of(model, data, accelerate=options.pop("accelerate", True))
    problem = prepared(problem, options.pop("initvals", None))
    if (frequencies := problem.rows.frequencies) is not None:  # Each copy gets its own response.
        copies = problem.rows.take(copies_of(frequencies))
        problem = problem.with_rows(replace(copies, frequencies=None))
    method = methods_for(problem).default_method if method == "auto" else method
    options = _SHORTER_RUNS.get(method, {}) | options
    ranks, refusals, redrawn = [], [], 0
    for stream in with_progress(rng.spawn(simulations), simulations, "Calibration"):
        truth = problem.draw_prior(stream, 1)
        try:
            truth, rows, skipped = _simulated(problem, truth, stream)
            redrawn += skipped
            ranks.append(_ranks(problem, truth, rows, method, stream, options))
        except InputError as error:
            # Skipping a data set for what it holds leaves the ranks of the others uniform.
            refusals.append(error)
            if len(refusals) > simulations / 2 or len(refusals) == 10 + 10 * len(ranks):
                raise
    frame = pd.DataFrame(ranks, columns=[*problem.layout.labels, LIKELIHOOD])
    result = _judged(problem.layout, method, frame.rename_axis("simulation"), rng)
    if refusals:
        result.reasons.append(f"{len(refusals)} simulated data sets had no fit. {refusals[0]}")
    if redrawn:
        result.reasons.append(
            f"{redrawn} data sets were drawn again, as double precision could not hold a value."
        )
    if result.verdict != "trust":
        warn(f"{result.verdict.capitalize()} ({method}): {result.reasons[0]}")
    return result


def _simulated(problem: Problem, truth: Draws, rng: np.random.Generator) -> tuple[Draws, Rows, int]:
    """Parameters and their rows, and how many pairs were passed over for their rounding."""
    for skipped in range(_MAX_REDRAWN):
        rows = problem.simulated(truth, rng)
        if not np.isfinite(rows.observed).all():
            break
        if problem.is_representable(rows):
            return truth, rows, skipped
        truth = problem.draw_prior(rng, 1)
    raise InputError("The prior is so wide that simulated data overflow. Narrow it.")


def _ranks(
    problem: Problem,
    truth: Draws,
    rows: Rows,
    method: str,
    rng: np.random.Generator,
    options: dict[str, Any],
) -> Array:
    simulated = problem.with_rows(rows)
    posterior = run(simulated, method, rng, **options).posterior
    if posterior.is_point:
        raise methods_for(problem).no_posterior(method, "ranks")

    def quantities(draws: Any) -> Matrix:
        flat = problem.layout.flatten(methods_for(problem).label_free(draws))
        return np.column_stack([flat, simulated.total_log_likelihood(draws)])

    drawn, true = quantities(posterior.sample(rng, DRAWS)), quantities(truth)
    # Ties are broken at random, so a quantity that can't vary has uniform ranks too.
    return (drawn < true).sum(axis=0) + rng.integers((drawn == true).sum(axis=0) + 1)


def _judged(
    layout: Layout, method: str, ranks: pd.DataFrame, rng: np.random.Generator
) -> Calibration:
    from arviz_stats.base import array_stats

    shares = (ranks + rng.uniform(size=ranks.shape)) / (DRAWS + 1)
    table = pd.DataFrame(
        {
            "p_value": array_stats.uniformity_test(shares.to_numpy().T)[0],
            "coverage": ((shares - 0.5).abs() < 0.45).mean(),
            "mean_rank": shares.mean(),
        }
    )
    adjusted = np.minimum(table["p_value"].to_numpy() * len(table), 1.0)
    grades = np.digitize(adjusted, P_LIMITS, right=True)
    # The log likelihood comes last, after the layout's labels.
    at = layout.culprit(-adjusted[:-1], grades[:-1]) if adjusted[:-1].min() <= adjusted[-1] else -1
    worst, overall = table.iloc[at], adjusted[at]
    if overall > P_LIMITS[0]:
        reason = f"The ranks of all {len(table)} quantities are consistent with being uniform."
        return Calibration(method, ranks, table, "trust", [reason])
    if abs(worst["mean_rank"] - 0.5) > abs(worst["coverage"] - 0.9):
        fault = f"its estimates are too {'low' if worst['mean_rank'] > 0.5 else 'high'}"
    else:
        fault = f"its intervals are too {'narrow' if worst['coverage'] < 0.9 else 'wide'}"
    reason = (
        f"The ranks of '{worst.name}' are not uniform (p = {max(overall, 1e-16):.1g}): {fault}, "
        f"and 90% intervals held the truth {worst['coverage']:.0%} of the time. Use a more exact "
        "method for this model."
    )
    verdict: Verdict = "caution" if overall > P_LIMITS[1] else "reject"
    return Calibration(method, ranks, table, verdict, [reason])
