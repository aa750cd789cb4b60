"""Pictures of prior and posterior predictive checks, and LOO-PIT. `workflows.checks` judges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.diagnostics.uniformity import EcdfDifference
from bayesaudit.inference.loo.psis import reliable_k, smoothed_rows
from bayesaudit.models.layout import Draws
from bayesaudit.models.problem import Problem
from bayesaudit.models.saved_problem import SavedProblem
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.reports import check_plots
from bayesaudit.reports.page import Panel, attempted
from bayesaudit.reports.tables import number
from bayesaudit.workflows.checks.run import is_large_graph
from bayesaudit.workflows.checks.source import check_draw_size
from bayesaudit.workflows.results import Result, check_posterior, draw_size, rng_for, uses_prior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_ROWS, _MIN_ROWS, _MAX_OUTPUTS = 1000, 8, 2
_DRAWS, _FEWER_DRAWS, _MAX_CLASSES = 1000, 300, 30
_MANY_NUMBERS = 1000
_POSTERIOR, _PIT, _PRIOR = "Posterior predictive check", "LOO-PIT", "Prior predictive check"
_SHOWS = {
    _POSTERIOR: "The distribution of {} in the data and in simulations from the posterior",
    _PIT: "How far the leave-one-out probabilities of {} are from uniform",
    _PRIOR: "The distribution of {} in the data and in simulations from the prior",
}


@dataclass(frozen=True, eq=False)
class _Output:
    """One response: its observed values (n,), and simulated ones (draws, n)."""

    name: str
    observed: Vector
    simulated: Matrix
    classes: Sequence[object]
    rows: Array
    """The positions of its values among the checked rows."""

    def panel(self, kind: str, text: str, figure: Figure | None = None) -> Panel:
        return Panel(f"{kind}: {self.name}", text, figure, alt=_SHOWS[kind].format(self.name))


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
    return attempted("Predictive checks", _drawn, fit, fit.problem.dataset)


def _drawn(fit: Result, dataset: Dataset) -> list[Panel]:
    check_draw_size(fit)
    rng = rng_for(fit, "checks")
    checks = _Checks(fit, dataset.sample(_MAX_ROWS, rng), rng)
    kinds = {_POSTERIOR: checks.posterior, _PIT: checks.pit, _PRIOR: checks.prior}
    with np.errstate(all="ignore"):  # A vague prior can overflow, and constant data have no skew.
        return [panel for kind, make in kinds.items() for panel in attempted(kind, make)]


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

    def posterior(self) -> list[Panel]:
        fit, rows = self.fit, self.rows
        text = "The data, over data sets simulated from the fitted model. They should look alike."
        if len(rows) < fit.n_rows:
            text += f" This uses {len(rows):,} of the {fit.n_rows:,} rows, chosen at random."
        if (count := len(fit.problem.response_parts(rows))) > _MAX_OUTPUTS:
            text += f" Only the first {_MAX_OUTPUTS} of the {count:,} responses are drawn."
        return [each.panel(_POSTERIOR, text, _figure(each, 0.001)) for each in self._simulated[1]]

    def pit(self) -> list[Panel]:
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
            return [numeric[0].panel(_PIT, f"Not drawn: the rows depend on one another. {scores}")]
        check_posterior(self.fit, _PIT)
        self.fit.problem.check_leave_one_out()
        log_likelihood = self.fit.problem.log_likelihood(draws, self.rows)
        weights, pareto_k = smoothed_rows(-log_likelihood.T.copy())
        return [_pit_check(output, weights.T, pareto_k, self.rng) for output in numeric]

    def prior(self) -> list[Panel]:
        if not uses_prior(self.fit):
            return []
        problem, rng = self.fit.problem, self.rng
        outputs = _outputs(problem, problem.draw_prior(rng, _FEWER_DRAWS), self.rows, rng)
        return [_prior_check(output) for output in outputs]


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


def _prior_check(output: _Output) -> Panel:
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
    return output.panel(_PRIOR, text, _figure(output, 0.05))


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
) -> Panel:
    unstable = pareto_k[output.rows] > reliable_k(len(weights))
    if unstable.mean() > 0.25:
        text = (
            f"Not drawn: {unstable.sum():,} of {len(unstable):,} rows each move the posterior too "
            "far to be left out by reweighting. Use ba.cross_validate to score held-out rows."
        )
        return output.panel(_PIT, text)
    pit = loo_pit(output.observed, output.simulated, weights[:, output.rows], rng)
    half, most = ((np.abs(pit - 0.5) < share / 2).mean() for share in (0.5, 0.9))
    text = (
        "Where each row falls in its prediction from the other rows. The 50% intervals hold "
        f"{half:.0%} of the rows, and the 90% intervals hold {most:.0%}. "
    )
    text += "Where predictions are calibrated, the line stays near or within the band."
    return output.panel(_PIT, text, check_plots.pit_figure(EcdfDifference.of(pit)))
