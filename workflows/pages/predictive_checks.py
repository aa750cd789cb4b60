"""Does the model suit the data? Prior and posterior predictive checks, and LOO-PIT."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.data.rows import Rows
from bayesaudit.errors import InputError
from bayesaudit.inference.pareto import reliable_k, smoothed_weights
from bayesaudit.models.blocks import row_blocks
from bayesaudit.models.layout import Draws, count_draws
from bayesaudit.models.problem import Problem
from bayesaudit.models.sampled import PointEstimate
from bayesaudit.reports import check_plots
from bayesaudit.reports.page import Panel
from bayesaudit.reports.tables import number
from bayesaudit.workflows.fit import Fit
from bayesaudit.workflows.fitting import is_pymc_model
from bayesaudit.workflows.pages.headlines import listed
from bayesaudit.workflows.uniformity import chance_band

_MOST_ROWS, _DRAWS, _MOST_OUTPUTS, _LEAST_ROWS = 1000, 1000, 4, 8
_MANY_ROWS, _FEWER_DRAWS = 20_000, 300
_RARE = 0.002
"""Several features are tried in both tails, so each must be this rare to be worth a word."""
_BANDS = (0.05, 0.25, 0.75, 0.95)


@dataclass(frozen=True, eq=False)
class Check:
    """A panel, and one sentence for the top of the page if the check failed."""

    panel: Panel
    doubt: str | None = None


@dataclass(frozen=True, eq=False)
class _Output:
    """One response: its observed values (n,), and simulated ones (draws, n)."""

    name: str
    observed: Vector
    simulated: Matrix
    classes: Sequence[object]
    rows: Array
    """The positions of its values among the checked rows."""


def model_checks(fit: Fit) -> tuple[list[Panel], list[str]]:
    """The checks that this fit allows, on a sample of its rows, and a sentence for each failure."""
    with np.errstate(all="ignore"):  # A vague prior can overflow, and constant data have no skew.
        checks = _checks(fit)
    return [check.panel for check in checks], [check.doubt for check in checks if check.doubt]


def is_large_graph(fit: Fit) -> bool:
    """Whether each draw is costly: a user's graph computes all its rows, however few are wanted."""
    return is_pymc_model(fit.problem.model) and fit.n_rows > _MANY_ROWS


def _checks(fit: Fit) -> list[Check]:
    problem, rng = fit.problem, fit.rng("checks")
    if problem.dataset is None:
        text = (
            "This fit was saved without its rows, so it can't be checked against them. Pass the "
            "training data to the report, or save the fit with its rows."
        )
        return [Check(Panel("Predictive checks", text))]
    rows = problem.dataset.sample(_MOST_ROWS, rng)
    note = ""
    if len(rows) < fit.n_rows:
        note = f" This uses {len(rows):,} of the {fit.n_rows:,} rows, chosen at random."
    count = _FEWER_DRAWS if is_large_graph(fit) else _DRAWS
    draws = fit.posterior.sample(rng, count)
    try:
        outputs = _outputs(problem, draws, rows, rng)
    except InputError as error:
        return [Check(Panel("Predictive checks", str(error)))]
    checks = [_posterior_check(output, note) for output in outputs]
    if not isinstance(fit.posterior, PointEstimate):
        numeric = [each for each in outputs if not each.classes and len(each.rows) >= _LEAST_ROWS]
        if numeric:
            weights, pareto_k = held_out_weights(problem.log_likelihood(draws, rows))
            checks += [_pit_check(output, weights, pareto_k, rng) for output in numeric]
    # Least squares and its kin ignore the prior.
    if fit.method not in ("ml", "sgd"):
        try:
            outputs = _outputs(problem, problem.draw_prior(rng, count), rows, rng)
        except InputError as error:
            return [*checks, Check(Panel("Prior predictive check", str(error)))]
        checks += [_prior_check(output) for output in outputs]
    return checks


def held_out_weights(log_likelihood: Matrix) -> tuple[Matrix, Vector]:
    """Weights (draws, n) that take each row out of the posterior, and each row's Pareto k."""
    weights, pareto_k = zip(*(smoothed_weights(-row) for row in log_likelihood.T), strict=True)
    return np.array(weights).T, np.array(pareto_k)


def held_out_pit(
    observed: Vector, simulated: Matrix, weights: Matrix, rng: np.random.Generator
) -> Vector:
    """The weighted share of simulated values below each observed one. Ties count at random."""
    below = (weights * (simulated < observed)).sum(axis=0)
    return below + rng.random(len(observed)) * (weights * (simulated == observed)).sum(axis=0)


def _outputs(problem: Problem, draws: Draws, rows: Rows, rng: np.random.Generator) -> list[_Output]:
    parts = problem.response_parts(rows)[:_MOST_OUTPUTS]
    shown = 1 + max((column for _, _, column in parts), default=0)
    # A few draws at a time, since every output is simulated and only a few are kept.
    simulated = np.empty((count_draws(draws), len(rows), shown))
    for block in row_blocks(len(simulated), rows.observed.size, 1 << 20):
        some = {name: values[block] for name, values in draws.items()}
        simulated[block] = problem.replicate(some, rows, rng)[..., :shown]
    classes = problem.design.classes or ()
    return [
        _Output(name, rows.observed[own, column], simulated[:, own, column], classes, own)
        for name, own, column in parts
    ]


def _posterior_check(output: _Output, note: str) -> Check:
    text = "The data, over data sets simulated from the fitted model. "
    misses = _misses(output)
    doubt = None
    if misses:
        doubt = f"The model does not reproduce the {listed(misses, 'or')} of '{output.name}'."
        text += (
            f"{doubt} Look for a missing predictor or for wrong rows, or try a transformed "
            "response or another likelihood."
        )
    else:
        features = "class shares" if output.classes else "mean, spread, skew and extremes"
        text += f"The simulations reproduce the {features} of the data."
    title = f"Posterior predictive check: {output.name}"
    alt = f"The distribution of {output.name} in the data and in simulations from the posterior"
    return Check(Panel(title, text + note, _figure(output, 0.001), alt=alt), doubt)


def _misses(output: _Output) -> list[str]:
    """The features in which the data are more extreme than nearly all simulations."""
    features: dict[str, Callable[[Matrix], Vector]] = {
        f"share of '{name}'": lambda values, at=at: (values == at).mean(axis=1)  # type: ignore[misc]
        for at, name in enumerate(output.classes)
    } or {
        "mean": lambda values: values.mean(axis=1),
        "spread": lambda values: values.std(axis=1),
        "skew": lambda values: (
            ((values - values.mean(axis=1, keepdims=True)) ** 3).mean(axis=1)
            / values.std(axis=1) ** 3
        ),
        "smallest value": lambda values: values.min(axis=1),
        "largest value": lambda values: values.max(axis=1),
    }
    misses = []
    for name, feature in features.items():
        observed, simulated = feature(output.observed[None])[0], feature(output.simulated)
        if max((simulated > observed).mean(), (simulated < observed).mean()) > 1 - _RARE:
            misses.append(name)
    return misses


def _prior_check(output: _Output) -> Check:
    text = "The data, over data sets simulated from the prior alone. "
    doubt = None
    if output.classes:
        text += "A weak prior allows a wide range of shares for every class."
    elif (finite := output.simulated[np.isfinite(output.simulated)]).size:
        least, lower, upper, largest = np.quantile(finite, [_RARE, 0.05, 0.95, 1 - _RARE])
        text += (
            f"Nine in ten of the simulated values lie between {number(lower, spread=upper - lower)}"
            f" and {number(upper, spread=upper - lower)}. "
        )
        if not least <= np.median(output.observed) <= largest:
            doubt = f"The prior all but rules out the observed values of '{output.name}'."
            text += f"{doubt} Check its units, and move or widen it."
        elif upper - lower > 100 * np.ptp(output.observed) > 0:
            text += (
                "That is over 100 times the range of the data. So vague a prior lowers the "
                "evidence, and distorts Bayes factors: narrow it to values that could occur."
            )
        else:
            text += "If values that could occur lie far outside that range, widen the prior."
    else:
        text += "Every simulated value overflowed: narrow the prior."
    title = f"Prior predictive check: {output.name}"
    alt = f"The distribution of {output.name} in the data and in simulations from the prior"
    return Check(Panel(title, text, _figure(output, 0.05), alt=alt), doubt)


def _figure(output: _Output, tail: float) -> Figure:
    """The data's shares over those of the simulations, less ``tail`` of them at either end."""
    observed, simulated = output.observed, output.simulated
    if output.classes:
        common = np.sort(
            np.argsort(-np.bincount(observed.astype(int), None, len(output.classes)))[:30]
        )
        names = [output.classes[at] for at in common]
        shares = np.stack([(simulated == at).mean(axis=1) for at in common], axis=1)
        seen = np.array([(observed == at).mean() for at in common])
        bands = np.quantile(shares, _BANDS, axis=0)
        return check_plots.share_check(output.name, names, seen, bands)
    edges = _edges(observed, simulated[np.isfinite(simulated)], tail)
    shares = np.array([np.histogram(values, edges)[0] for values in (observed, *simulated)])
    shares = shares / len(observed)
    bands = np.quantile(shares[1:], _BANDS, axis=0)
    return check_plots.histogram_check(output.name, edges, shares[0], bands)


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
) -> Check:
    title = f"LOO-PIT: {output.name}"
    unstable = pareto_k[output.rows] > reliable_k(len(weights))
    if unstable.mean() > 0.25:
        text = (
            f"Not drawn: {unstable.sum():,} of {len(unstable):,} rows each move the posterior too "
            "far to be left out by reweighting. Use ba.cross_validate to score held-out rows."
        )
        return Check(Panel(title, text))
    pit = held_out_pit(output.observed, output.simulated, weights[:, output.rows], rng)
    grid = np.linspace(0, 1, 101)
    excess = np.searchsorted(np.sort(pit), grid, side="right") / len(pit) - grid
    excess[[0, -1]] = 0
    band = chance_band(len(pit), grid)
    half, most = ((np.abs(pit - 0.5) < share / 2).mean() for share in (0.5, 0.9))
    text = (
        "Where each row falls in its prediction from the other rows. The 50% intervals hold "
        f"{half:.0%} of the rows, and the 90% intervals hold {most:.0%}. "
    )
    doubt = None
    if ((excess < band[0] - 1e-9) | (excess > band[1] + 1e-9)).any():
        doubt = f"The predictive intervals of '{output.name}' are not calibrated."
        text += (
            "The line leaves the band, so the predictions have the wrong shape or width. Try a "
            "transformed response, more predictors, or a likelihood with heavier tails."
        )
    else:
        text += "The line stays in the band, as it does when predictions are calibrated."
    meaning = "probability below the held-out value"
    figure = check_plots.uniformity_figure(grid, excess, band, meaning)
    alt = f"How far the leave-one-out probabilities of {output.name} are from uniform"
    return Check(Panel(title, text, figure, alt=alt), doubt)
