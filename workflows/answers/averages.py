"""The expected response or its slope, with every row set to a cell's values, averaged over rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.workflows.answers.counterfactual import Counterfactual, separable
from bayesaudit.workflows.answers.population import Population
from bayesaudit.workflows.answers.responses import Response
from bayesaudit.workflows.answers.row_average import Linear, row_total


@dataclass(frozen=True, eq=False)
class Averages:
    """One for each cell and output."""

    weights: Matrix
    """Shape (cells, P): the average row of the design, or of its derivative."""
    draws: Array | None
    """Shape (cells, m, draws). None where the averages are ``weights`` times the coefficients."""


def averages(
    population: Population, cells: pd.DataFrame, along: str | None = None, scale: str = "difference"
) -> Averages:
    """Of each row's expected response on a `scale`, or of its derivative ``along`` a column."""
    response, design = population.response, population.design
    is_linear = response.is_linear and scale == "difference"
    names = [name for name in design.variables if name not in cells]
    weights, count = np.zeros((len(cells), response.width)), 0.0
    shape = len(cells), len(response.outputs)
    draws = None if is_linear else np.zeros((*shape, response.coefficients.shape[-1]))
    for block, counts in population.blocks(names):
        count += counts.sum()
        for run, rows, own in separable(design, block, cells):
            designs = [Counterfactual.of(design, rows, own, along)]
            weights[run] += designs[0].totals(counts)
            if draws is not None:
                designs += [Counterfactual.of(design, rows, own)] if along else []
                for cell, total in enumerate(draws[run]):
                    total += _total(response, designs, cell, counts, scale)
    return Averages(weights / count, None if draws is None else draws / count)


def _total(
    response: Response, designs: list[Counterfactual], cell: int, counts: Vector, scale: str
) -> Matrix:
    """``designs`` holds the design, after its derivative if a slope is wanted."""
    inputs = [
        Linear([(each.rows, each.coefficients(cell, values))])
        for each in designs
        for values in response.coefficients
    ]

    def function(values: Array) -> Array:
        if len(designs) == 1:
            return response.expected(values, scale)
        change, eta = np.split(values, 2)
        return response.slope(eta, change, scale)

    return row_total(function, inputs, counts)
