"""Pictures of prior and posterior predictive checks, and LOO-PIT. `workflows.checks` judges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.diagnostics.uniformity import EcdfDifference
from bayesaudit.inference.loo.psis import reliable_k, smoothed_rows
from bayesaudit.models.layout import Draws
from bayesaudit.models.problem import Problem
from bayesaudit.models.saved_problem import SavedProblem
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.reports import check_plots
from bayesaudit.reports.page import FAILURES, Panel, unavailable
from bayesaudit.reports.tables import number
from bayesaudit.workflows.checks.run import MAX_QUICK_GRAPH
from bayesaudit.workflows.fitting import is_pymc_model
from bayesaudit.workflows.results import Result, check_posterior, draw_size, rng_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_ROWS, _MIN_ROWS, _MAX_OUTPUTS = 1000, 8, 2
_DRAWS, _FEWER_DRAWS, _MAX_CLASSES = 1000, 300, 30
_MANY_NUMBERS = 1000
_MAX_NUMBERS = 200_000
"""In one draw. The draws of a check, and the copies that it makes, then take a few gigabytes."""
_POSTERIOR, _PIT, _PRIOR = "Posterior predictive check", "LOO-PIT", "Prior predictive check"
_SHOWS = {
    _POSTERIOR: "The distribution of {} in the data and in simulations from the posterior",
    _PIT: "How far the leave-one-out probabilities of {} are from uniform",
    _PRIOR: "The distribution of {} in the data and in simulations from the prior",
}


@dataclass(frozen=True, eq=False)
class _Check:
    """One check of one response."""

    name: str
    text: str
    draw: Callable[[], Figure] | None = None


@dataclass(frozen=True, eq=False)
class _Output:
    """One response: its observed values (n,), and simulated ones (draws, n)."""

    name: str
    observed: Vector
    simulated: Matrix
    classes: Sequence[object]
    rows: Array
    """The positions of its values among the checked rows."""


def predictive_panels(fit: Result) -> list[Panel]:
    """Those that this fit allows, on a sample of its rows."""
    if fit.problem.dataset is None:
        text = (
            "This fit was saved without its rows, so they can't be drawn. Pass the "
            "training data to the report, or save the fit with its rows."
        )
        if isinstance(fit.problem, SavedProblem):
            text = (
                "The file holds no code, so nothing can be simulated. Open it with "
                "ba.load(path, model=model) while the model holds the training data."
            )
        return [Panel("Predictive checks", text)]
    if (size := draw_size(fit)) > _MAX_NUMBERS:
        text = f"One draw of the parameters holds {size:,} numbers: too many to simulate from here."
        return [Panel("Predictive checks", text)]
    rng = rng_for(fit, "checks")
    rows = fit.problem.dataset.sample(_MAX_ROWS, rng)
    checks, panels = _Checks(fit, rows, rng), list[Panel]()
    kinds = {_POSTERIOR: checks.posterior, _PIT: checks.pit, _PRIOR: checks.prior}
    with np.errstate(all="ignore"):  # A vague prior can overflow, and constant data have no skew.
        for kind, make in kinds.items():
            try:
                panels += [_panel(kind, check) for check in make()]
            except FAILURES as error:
                panels.append(unavailable(kind, error))
    return panels


def is_large_graph(fit: Result) -> bool:
    """Whether each draw is costly: a user's graph computes all its rows, however few are wanted."""
    return is_pymc_model(fit.problem.model) and fit.n_rows > MAX_QUICK_GRAPH


def has_large_draws(fit: Result) -> bool:
    """Whether one draw holds many numbers."""
    return draw_size(fit) > _MANY_NUMBERS


@dataclass(frozen=True, eq=False)
class _Checks:
    """The checks of one fit on some of its rows. Each may fail without the others."""

    fit: Result
    rows: Rows
    rng: np.random.Generator

    @cached_property
    def _simulated(self) -> tuple[Draws, list[_Output]]:
        is_costly = is_large_graph(self.fit) or has_large_draws(self.fit)
        draws = self.fit.posterior.sample(self.rng, _FEWER_DRAWS if is_costly else _DRAWS)
        return draws, _outputs(self.fit.problem, draws, self.rows, self.rng)

    def posterior(self) -> list[_Check]:
        fit, rows, note = self.fit, self.rows, ""
        if len(rows) < fit.n_rows:
            note = f" This uses {len(rows):,} of the {fit.n_rows:,} rows, chosen at random."
        if (count := len(fit.problem.response_parts(rows))) > _MAX_OUTPUTS:
            note += f" Only the first {_MAX_OUTPUTS} of the {count:,} responses are drawn."
        return [_posterior_check(output, note) for output in self._simulated[1]]

    def pit(self) -> list[_Check]:
        draws, outputs = self._simulated
        numeric = [each for each in outputs if not each.classes and len(each.rows) >= _MIN_ROWS]
        if not numeric or self.fit.posterior.is_point:
            return []
        if (problem := self.fit.problem).has_dependent_rows:
            scores = (
                "It is a time series, so fit.loo() gives leave-future-out scores, one step ahead."
                if problem.lags
                else "fit.loo() scores each entry given all the others."
            )
            return [_Check(numeric[0].name, f"Not drawn: the rows depend on one another. {scores}")]
        check_posterior(self.fit, _PIT)
        self.fit.problem.check_leave_one_out()
        log_likelihood = self.fit.problem.log_likelihood(draws, self.rows)
        weights, pareto_k = smoothed_rows(-log_likelihood.T.copy())
        return [_pit_check(output, weights.T, pareto_k, self.rng) for output in numeric]

    def prior(self) -> list[_Check]:
        if self.fit.method in ("ml", "sgd"):  # Least squares and its kin ignore the prior.
            return []
        problem, rng = self.fit.problem, self.rng
        outputs = _outputs(problem, problem.draw_prior(rng, _FEWER_DRAWS), self.rows, rng)
        return [_prior_check(output) for output in outputs]


def _panel(kind: str, check: _Check) -> Panel:
    figure, alt = check.draw() if check.draw else None, _SHOWS[kind].format(check.name)
    return Panel(f"{kind}: {check.name}", check.text, figure, alt=alt)


def loo_pit(
    observed: Vector, simulated: Matrix, weights: Matrix, rng: np.random.Generator
) -> Vector:
    """The weighted share of simulated values below each observed one. Ties count at random."""
    below = (weights * (simulated < observed)).sum(axis=0)
    return below + rng.random(len(observed)) * (weights * (simulated == observed)).sum(axis=0)


def _outputs(problem: Problem, draws: Draws, rows: Rows, rng: np.random.Generator) -> list[_Output]:
    parts = problem.response_parts(rows)[:_MAX_OUTPUTS]
    shown = 1 + max((column for _, _, column in parts), default=0)
    simulated = problem.replicate_in_blocks(draws, rows, rng, shown)
    classes = problem.design.classes or ()
    return [
        _Output(name, rows.observed[own, column], simulated[:, own, column], classes, own)
        for name, own, column in parts
    ]


def _posterior_check(output: _Output, note: str) -> _Check:
    text = "The data, over data sets simulated from the fitted model. They should look alike."
    return _Check(output.name, text + note, partial(_figure, output, 0.001))


def _prior_check(output: _Output) -> _Check:
    text = "The data, over data sets simulated from the prior alone. "
    if output.classes:
        text += "A weak prior allows a wide range of shares for every class."
    elif (finite := output.simulated[np.isfinite(output.simulated)]).size:
        lower, upper = np.quantile(finite, [0.05, 0.95])
        text += (
            f"Nine in ten of the simulated values lie between {number(lower, spread=upper - lower)}"
            f" and {number(upper, spread=upper - lower)}. "
        )
        if upper - lower > 100 * np.ptp(output.observed) > 0:
            text += (
                "That is over 100 times the range of the data. So vague a prior lowers the "
                "evidence, and distorts Bayes factors: narrow it to values that could occur."
            )
        else:
            text += "If values that could occur lie far outside that range, widen the prior."
    else:
        text += "Every simulated value overflowed: narrow the prior."
    return _Check(output.name, text, partial(_figure, output, 0.05))


def _figure(output: _Output, tail: float) -> Figure:
    """The data's shares over those of the simulations, less ``tail`` of them at either end."""
    observed, simulated = output.observed, output.simulated
    if output.classes:
        counts = np.bincount(observed.astype(int), minlength=len(output.classes))
        common = np.sort(np.argsort(-counts)[:_MAX_CLASSES])
        names = [output.classes[at] for at in common]
        shares = np.stack([(simulated == at).mean(axis=1) for at in common], axis=1)
        return check_plots.share_check(output.name, names, counts[common] / len(observed), shares)
    edges = _edges(observed, simulated[np.isfinite(simulated)], tail)
    ordered = np.sort(np.vstack([observed, simulated]))
    shares = np.diff([values.searchsorted(edges) for values in ordered]) / len(observed)
    return check_plots.histogram_check(output.name, edges, shares[0], shares[1:])


def _edges(observed: Vector, simulated: Vector, tail: float) -> Vector:
    reach = np.quantile(simulated, [tail, 1 - tail]) if simulated.size else observed
    least, largest = min(observed.min(), reach.min()), max(observed.max(), reach.max())
    bins = int(np.clip(1.5 * np.sqrt(len(observed)), 8, 30))
    values = np.unique(observed)
    # Bins that held unequal numbers of the values that can occur would show false spikes.
    if (values == values.round()).all() and np.abs(reach).max() < 1e15:
        least, largest = np.floor(least), np.ceil(largest)
        width = np.ceil((largest - least + 1) / bins)
        return np.arange(least - 0.5, largest + width, width)
    margin = max((largest - least) * 0.01, 1e3 * np.spacing(abs(largest)))
    return np.linspace(least - margin, largest + margin, bins + 1)


def _pit_check(
    output: _Output, weights: Matrix, pareto_k: Vector, rng: np.random.Generator
) -> _Check:
    unstable = pareto_k[output.rows] > reliable_k(len(weights))
    if unstable.mean() > 0.25:
        text = (
            f"Not drawn: {unstable.sum():,} of {len(unstable):,} rows each move the posterior too "
            "far to be left out by reweighting. Use ba.cross_validate to score held-out rows."
        )
        return _Check(output.name, text)
    pit = loo_pit(output.observed, output.simulated, weights[:, output.rows], rng)
    ecdf = EcdfDifference.of(pit)
    half, most = ((np.abs(pit - 0.5) < share / 2).mean() for share in (0.5, 0.9))
    text = (
        "Where each row falls in its prediction from the other rows. The 50% intervals hold "
        f"{half:.0%} of the rows, and the 90% intervals hold {most:.0%}. "
    )
    text += "Where predictions are calibrated, the line stays near or within the band."
    return _Check(output.name, text, partial(check_plots.pit_figure, ecdf))
