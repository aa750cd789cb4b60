"""The expected response or its slope, with every row set to a cell's values, averaged over rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from bayesaudit.limits import check_limit
from bayesaudit.models.layout import count_draws
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.progress import timer_shown
from bayesaudit.workflows.answers.cells import FEWER
from bayesaudit.workflows.answers.counterfactual import Counterfactual, separable, written
from bayesaudit.workflows.answers.estimates import DRAWS, in_blocks, summarised
from bayesaudit.workflows.answers.extra_terms import Addend, ExtraTerms
from bayesaudit.workflows.answers.population import Population
from bayesaudit.workflows.answers.regressions import Regression
from bayesaudit.workflows.answers.responses import Response, on_scale
from bayesaudit.workflows.answers.row_average import Linear, RowSample, row_total

MAX_WEIGHTS, MAX_DRAWN_MEANS = 100_000_000, 5000
_STEP = 1e-5
_NARROWEST = 1e-12
"""The central interval whose ends are the median."""


@dataclass(frozen=True, eq=False)
class Averages:
    """One for each cell and output."""

    response: Response
    weights: Matrix
    """The average row of the design, or of its derivative, for each cell. Only a regression's."""
    draws: Array | None
    """Shape (cells, m, draws). None where the averages are ``weights`` times the coefficients."""

    def drawn(self, cells: Positions | slice = slice(None)) -> Array:
        """Shape (cells, m, draws)."""
        if self.draws is not None:
            return self.draws[cells]
        assert isinstance(self.response, Regression)
        return (self.weights[cells] @ self.response.coefficients).swapaxes(0, 1)

    def summary(
        self,
        later: Positions,
        earlier: Positions | None,
        interval: float,
        log_units: Vector | float | None = None,
    ) -> tuple[Array, Mask]:
        """Of some cells less others, shaped (n, m, columns); and which the data leave open.

        With ``log_units``, it is of the exponential of that multiple of each difference. Such a
        ratio is skewed, so its median is a last column.
        """
        response, undetermined = self.response, np.zeros(len(later), bool)

        def summary(block: slice) -> Array:
            first, second = later[block], None if earlier is None else earlier[block]
            exact_at = None
            if isinstance(response, Regression):
                weights = self.weights[first] - (0.0 if second is None else self.weights[second])
                undetermined[block] = response.undetermined(weights)
                exact_at = partial(response.linear, weights) if self.draws is None else None
            if exact_at is not None and log_units is None:
                return exact_at(interval)
            draws = self.drawn(first) - (0.0 if second is None else self.drawn(second))
            if log_units is None:
                return summarised(draws, interval)
            units = np.reshape(log_units, (-1, 1))
            table = summarised(np.exp(units * draws), interval, 1.0)
            if exact_at is None:
                median = np.median(draws, axis=-1, keepdims=True)
            else:  # Quantiles pass through exp exactly.
                exact, median = exact_at(interval), exact_at(_NARROWEST)[..., 2:3]
                table[..., 2:4], table[..., 4] = np.exp(units * exact[..., 2:4]), exact[..., 4]
            return np.concatenate([table, np.exp(units * median)], axis=-1)

        return in_blocks(summary, len(later), max(self.weights.shape[1], DRAWS)), undetermined


@timer_shown("Averaging")
def averages(
    population: Population, cells: pd.DataFrame, along: str | None = None, scale: str = "difference"
) -> Averages:
    """Of each row's expected response on a `scale`, or of its derivative ``along`` a column."""
    response, design = population.response, population.design
    is_linear = response.is_linear and scale == "difference"
    drawn = len(cells) * len(response.outputs) * (not is_linear)
    check_limit("The number of means that are found from draws", drawn, MAX_DRAWN_MEANS, FEWER)
    if not isinstance(response, Regression):
        return _evaluated(population, cells, along, scale)
    extras = ExtraTerms.of(response, list(cells), along, population.groups)
    read = extras.variables.union(design.variables).difference(cells)
    check_limit("Combinations × coefficients", len(cells) * response.n_weights, MAX_WEIGHTS, FEWER)
    weights, count = np.zeros((len(cells), response.n_weights)), 0.0
    names, totals = [name for name in response.columns if name in read], dict[int, Array]()
    # A row's gradient has an entry for each input and output.
    for block, counts in population.blocks(names, 2 * len(response.outputs) ** 2):
        count, addends = count + counts.sum(), extras.on(block, cells)
        for run, rows, own in separable(design, block, cells):
            found = Counterfactual.of(design, rows, own, along)
            weights[run, : response.width] += found.totals(counts)
        if is_linear:
            each = [_add_linear(row, addends(at, along), counts) for at, row in enumerate(weights)]
        else:
            inputs = partial(_cell_inputs, response, extras, block, cells, along)
            each = _totals(response, inputs, counts, scale, is_slope=along is not None)
        totals |= {at: totals.get(at, 0.0) + own for at, own in enumerate(each) if own is not None}
    linear = Averages(response, weights / count, None)
    if not totals:
        return linear
    draws = linear.drawn() if is_linear else np.zeros((len(cells), *totals[0].shape))
    for cell, total in totals.items():
        draws[cell] += total / count
    return Averages(response, linear.weights, draws)


def _add_linear(weights: Vector, addends: list[Addend], counts: Vector) -> Vector | None:
    """Add their sums over the rows to ``weights``. Returns the draws of what has no place there."""
    rest = []
    for each in addends:
        total = (counts if each.matrix.shape[0] > 1 else counts.sum(keepdims=True)) @ each.matrix
        if each.start is None:
            rest.append(total @ each.values)
        else:
            weights[each.start : each.start + len(total)] += total
    return np.sum(rest, axis=0) if rest else None


def _cell_inputs(
    response: Regression,
    extras: ExtraTerms,
    block: pd.DataFrame,
    cells: pd.DataFrame,
    along: str | None,
) -> Iterator[list[Linear]]:
    """For each cell in turn. For a slope, the derivatives come first."""
    orders, addends = [along, None] if along else [None], extras.on(block, cells)
    for run, rows, own in separable(response.design, block, cells):
        designs = [(Counterfactual.of(response.design, rows, own, each), each) for each in orders]
        for at, cell in enumerate(range(len(cells))[run]):
            parts = (_inputs(response, of, at, addends(cell, by), extras) for of, by in designs)
            yield [linear for part in parts for linear in part]


def _inputs(
    response: Regression,
    design: Counterfactual,
    cell: int,
    addends: list[Addend],
    extras: ExtraTerms,
) -> list[Linear]:
    """The linear predictors, and any variance of what is integrated out."""
    ones = design.rows[:, :1]
    products: dict[str, list[tuple[Matrix, Matrix]]] = {"eta": [], "variance": []}
    for each in addends:
        is_alike = each.matrix.shape[0] == 1
        pair = (ones, each.matrix @ each.values) if is_alike else (each.matrix, each.values)
        products[each.to].append(pair)
    etas = [
        Linear([(design.rows, design.coefficients(cell, values)), *products["eta"]])
        for values in response.coefficients
    ]
    return etas + [Linear(products["variance"])] * extras.has_variance


def _totals(
    response: Regression,
    inputs: Callable[[], Iterator[list[Linear]]],
    counts: Vector,
    scale: str,
    *,
    is_slope: bool,
) -> list[Array | None]:
    """Each cell's, shaped (m, draws), all from one sample of the rows."""
    ones, sample = np.ones((len(counts), 1)), RowSample()
    shapes = [Linear([(ones, shape[None])]) for shape in response.shapes]

    def function(values: Array) -> Array:
        if not is_slope:
            return response.expected(values, scale)
        half = (len(values) - len(shapes)) // 2
        return response.slope(values[half:], values[:half], scale)

    found: dict[int, tuple[Array, int]] = {}
    while not found or any(version != sample.version for _, version in found.values()):
        for at, own in enumerate(inputs()):
            if at not in found or found[at][1] != sample.version:
                found[at] = row_total(function, own + shapes, counts, sample), sample.version
        sample.is_settled = True
    return [total for total, _ in found.values()]


def _evaluated(
    population: Population, cells: pd.DataFrame, along: str | None, scale: str
) -> Averages:
    """For a model that is no function of linear predictors: every row under every draw."""
    response = population.response
    response.check_groups(population.groups, list(cells), along)
    totals, count = np.zeros((len(cells), len(response.outputs), count_draws(response.draws))), 0.0
    step = 0.0
    if along is not None:
        values = cells[along] if along in cells else population.column(along)
        step = _STEP * (float(np.ptp(values)) / 10 or float(np.abs(values).max()) or 1.0)
    for block, counts in population.blocks(
        [name for name in response.columns if name not in cells]
    ):
        count += counts.sum()
        for cell, total in enumerate(totals):
            rows = written(block, cells, cell)
            for some in row_blocks(len(rows), total.size, 1 << 22):
                total += counts[some] @ _by_row(response, rows.iloc[some], along, step, scale)
    return Averages(response, np.zeros((len(cells), 0)), totals / count)


def _by_row(
    response: Response, rows: pd.DataFrame, along: str | None, step: float, scale: str
) -> Array:
    here = on_scale(response.of_frame(rows), scale)
    if along is None:
        return here
    x = rows[along].to_numpy(float)
    # Never across zero, where a logarithm or a root ends.
    steps = np.where(x == 0, step, np.minimum(step, 1e-3 * np.abs(x)))
    ahead, behind = (
        (on_scale(response.of_frame(rows.assign(**{along: moved})), scale) - here)
        / (moved - x)[:, None]
        for moved in (x + steps, x - steps)
    )
    # A row that sits on a step has the slope of its smooth side.
    sizes = np.abs(ahead), np.abs(behind)
    is_step = np.maximum(*sizes) > 100 * np.minimum(*sizes)
    return np.where(is_step, np.where(sizes[0] < sizes[1], ahead, behind), (ahead + behind) / 2)
