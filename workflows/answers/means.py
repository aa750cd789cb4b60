"""The expected response: of given rows, and averaged over rows that are set to each level."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import check_fraction, quoted, warn
from bayesaudit.formula.encoding import Encoded
from bayesaudit.io.inputs import Data
from bayesaudit.numerics.arrays import Array, Mask
from bayesaudit.workflows.answers.averages import averages
from bayesaudit.workflows.answers.cells import At, Cells, Columns, column_names
from bayesaudit.workflows.answers.estimates import COLUMNS
from bayesaudit.workflows.answers.families import response_of
from bayesaudit.workflows.answers.population import Population
from bayesaudit.workflows.answers.responses import Response
from bayesaudit.workflows.predictions import STATISTICS, by_pieces
from bayesaudit.workflows.results import Result


def predict_mean(fit: Result, data: Data, interval: float = 0.95) -> pd.DataFrame:
    """See `Fit.predict`."""
    check_fraction("interval", interval)
    response = response_of(fit, "intervals for the mean", needs_formula=False)
    outputs, undetermined = response.outputs, list[Any]()

    def tabulate(encoded: Encoded) -> pd.DataFrame:
        rows = encoded.rows
        undetermined.extend(rows.index[response.undetermined_rows(rows)])
        flat = response.predicted(rows, interval).mT.reshape(len(rows), 4 * len(outputs))
        columns = pd.MultiIndex.from_product([STATISTICS, outputs]) if outputs[1:] else STATISTICS
        return pd.DataFrame(encoded.spread(flat), encoded.index, columns, copy=False)

    table = by_pieces(fit.problem, data, tabulate)
    _warn_of_prior(undetermined)
    return table


def marginal_means(
    fit: Result,
    columns: Columns = None,
    at: At = None,
    data: Data | None = None,
    interval: float = 0.95,
    groups: str = "auto",
) -> pd.DataFrame:
    """See `Fit.marginal_means`."""
    check_fraction("interval", interval)
    response = response_of(fit, "marginal means")
    population = Population(response, data, groups)
    cells = Cells.of(population, column_names(response, columns, "columns"), at)
    found = averages(population, cells.table)
    table, undetermined = found.summary(np.arange(len(cells.table)), None, interval)
    overall: dict[Any, pd.Index] = {None: pd.Index(["overall"])}
    return labelled(response, table[..., :4], cells.shown or overall, undetermined)


def labelled(
    response: Response, table: Array, levels: Mapping[Any, pd.Index], undetermined: Mask
) -> pd.DataFrame:
    """A table shaped (n, m, columns), whose n rows are the combinations of these levels."""
    named = [values.rename(name) for name, values in levels.items()]
    _warn_of_prior(_product(named)[undetermined].tolist())
    if len(response.outputs) > 1:
        named.append(
            pd.Index(response.outputs, name="class" if response.is_probability else "output")
        )
    flat = table.reshape(-1, table.shape[-1])
    return pd.DataFrame(flat, index=_product(named), columns=(*COLUMNS, "median")[: flat.shape[1]])


def _product(levels: list[pd.Index]) -> pd.Index:
    """The levels keep their own order, so that the index counts as sorted."""
    if len(levels) == 1:
        return levels[0]
    codes = np.indices([len(each) for each in levels]).reshape(len(levels), -1)
    return pd.MultiIndex(levels, codes.tolist(), names=[each.name for each in levels])


def _warn_of_prior(labels: list[Any]) -> None:
    if labels:
        names = [", ".join(map(str, each)) if isinstance(each, tuple) else each for each in labels]
        warn(
            f"The data do not determine {quoted(names, most=6)}: no training row has some "
            "combination of values that this needs, or columns are collinear. The prior fills the "
            "gap. Drop the interaction or the column, or keep to combinations that were observed."
        )
