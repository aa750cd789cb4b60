"""Autocorrelation: whether neighbouring rows err alike."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayesaudit.numerics.arrays import Positions, Vector
from bayesaudit.workflows.checks import advice
from bayesaudit.workflows.checks.patterns import bends
from bayesaudit.workflows.checks.report import Check
from bayesaudit.workflows.checks.residuals import Residuals
from bayesaudit.workflows.checks.sample import Sample, names_a_time

MIN_CORRELATION = 0.1
"""Below it, standard errors are off by under a tenth."""
_MIN_PAIRS, _NEARLY_ALL = 7, 0.9


def autocorrelation(residuals: Residuals, sample: Sample, level: float) -> Check | None:
    """Durbin and Watson's test, in the rows' own order and in that of any time."""
    from scipy.special import ndtri

    pairs = np.flatnonzero(np.diff(sample.positions) == 1)
    if len(pairs) < _MIN_PAIRS or sample.rows.frequencies is not None:
        return None
    orders = _orders(residuals, sample, pairs)
    if not orders:
        summary = f"The rows are sorted by '{residuals.name}', so their order can show nothing."
        return Check(True, summary)

    errors = residuals.unexplained(residuals.pearson)
    tests = {name: _lag_one(residuals, errors, *each) for name, each in orders.items()}
    # Sorting by other columns can make signs alternate. Only in time does that count.
    sizes = {name: each if name is None else np.abs(each) for name, each in tests.items()}
    name = max(sizes, key=lambda each: sizes[each][1])
    limit = -ndtri(level / sum(1 if each is None else 2 for each in orders))
    where = "the rows' own order" if name is None else f"the order of '{name}'"
    summary = f"In {where}, neighbouring residuals correlate at {tests[name][0]:z.2f}"
    if not (sizes[name][1] > limit and sizes[name][0] > MIN_CORRELATION):
        return Check(True, f"{summary}, which is slight or within chance.")

    # Innovations may alternate because the errors' memory is longer than AR(1)'s.
    is_narrow = tests[name][0] > 0
    wrong = "are too narrow" if is_narrow else "may be wrong" if sample.has_ar1 else "are too wide"
    certain = f"{summary}, so the intervals {wrong}."
    bend = max(bends(residuals, sample), key=lambda each: each.size, default=None)
    if bend and bend.p_value < level:
        is_cured = _lag_one(residuals, bend.left, *orders[name])[1] < 1
        if is_cured or bend.share > _NEARLY_ALL:
            remedy = advice.for_a_bend(residuals, sample, bend.along)
            return Check(False, f"{certain} A missing curve would explain it.", remedy)
    if name is not None:
        return Check(False, certain, advice.for_a_series(residuals, sample, name))
    if remedy := _for_row_order(residuals, sample, errors, pairs):
        return Check(False, certain, remedy)
    summary += ", so the intervals may be too narrow."
    return Check(False, summary, advice.for_an_unknown_order(residuals, sample))


def _orders(
    residuals: Residuals, sample: Sample, pairs: Positions
) -> dict[str | None, tuple[Positions, Positions]]:
    """Pairs of neighbours: by the name of a time, or under None as the rows lie."""
    if node := sample.design.formula.autoregression:
        series = sample.groups[node.by.text] if node.by else np.zeros(len(residuals))
        order = np.lexsort([np.asarray(sample.rows.times), series])
        is_next = np.diff(series[order]) == 0
        return {node.operands[0].text: (order[:-1][is_next], order[1:][is_next])}
    time, orders = sample.time, dict[str | None, tuple[Positions, Positions]]()
    if time is not None and _is_sorted(sample.numbers[time]):
        return {time: (pairs, pairs + 1)}
    if time is not None and len(sample.rows) > 0.8 * sample.n_read:
        order = np.argsort(sample.numbers[time], kind="stable")
        orders[time] = order[:-1], order[1:]
    if not _follows_response(residuals.observed, sample, pairs):
        orders[None] = pairs, pairs + 1
    return orders


def _lag_one(residuals: Residuals, errors: Vector, first: Positions, second: Positions) -> Vector:
    """The pairs' correlation, less what fitting alone gives, and that over its exact sd."""
    basis, df = residuals.basis, residuals.df
    shifted = np.zeros_like(basis)  # A·Q, where eᵀAe is the sum of the pairs' products
    shifted[first] += basis[second] / 2
    shifted[second] += basis[first] / 2
    inner = basis.T @ shifted
    mean = -np.trace(inner) / df
    squares = len(first) / 2 - 2 * np.sum(shifted**2) + np.sum(inner**2)
    variance = 2 * (squares - df * mean**2) / (df * (df + 2))
    products = errors[first] * errors[second] / (errors @ errors)
    if residuals.is_discrete:  # Two rare events side by side would outweigh all the rest.
        variance = max(variance, products @ products)
    excess = products.sum() - mean
    return np.array([excess * len(errors) / (len(first) + 1), excess / np.sqrt(variance)])


def _is_sorted(values: Vector) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _follows_response(observed: Vector, sample: Sample, pairs: Positions) -> bool:
    """Whether the rows are sorted by it, throughout or within the levels of categories."""
    if sample.design.classes:  # They may come in any order.
        observed = pd.factorize(sample.rows.observed[:, 0])[0].astype(float)
    elif (trials := sample.rows.trials) is not None:
        observed = observed / trials
    inside = np.isin(np.arange(len(observed) - 1), pairs)
    for codes in (*sample.categories.values(), *sample.groups.values()):
        inside &= np.diff(codes) == 0
    times = (values for name, values in sample.numbers.items() if names_a_time(name))
    if any(np.mean(np.diff(values)[inside] > 0) > _NEARLY_ALL for values in times):
        return False
    # A table may also be sorted by a category that the model lacks, and start afresh at each level.
    signs = np.sign(np.diff(observed)[inside])
    is_in_cells = 0.5 < inside.mean() < len(pairs) / len(inside)
    return _is_sorted(observed) or bool(
        is_in_cells and abs(signs.sum()) >= (2 * _NEARLY_ALL - 1) * np.abs(signs).sum()
    )


def _for_row_order(residuals: Residuals, sample: Sample, errors: Vector, pairs: Positions) -> str:
    """Rows may be in order of a group, of a time within groups, or of a time that is not used."""
    unused = {name: column for name, column in sample.unused.items() if not column.hasnans}
    runs = {}
    for name, column in unused.items():
        if column.dtype.kind in "iubf" or isinstance(column.iloc[0], str):
            codes = pd.factorize(column)[0]
            if 1 <= codes.max() < len(codes) / 2 and _is_sorted(codes):
                runs[name] = codes
    times = {name: values for name, values in sample.numbers.items() if names_a_time(name)}
    times |= {
        name: pd.to_numeric(column).to_numpy(float)
        for name, column in unused.items()
        if column.dtype.kind == "M" or (column.dtype.kind in "iuf" and names_a_time(name))
    }
    clock = next((name for name, values in times.items() if (np.diff(values) > 0).all()), None)
    for name, codes in sorted(runs.items(), key=lambda item: item[1].max()):
        left = errors - (np.bincount(codes, errors) / np.bincount(codes))[codes]
        # Any runs of rows take up much of a slow drift, so beside a time they must take up all.
        most = 0.5 * errors[pairs] @ errors[pairs + 1] if clock is None else 0.1 * left @ left
        if left[pairs] @ left[pairs + 1] < most:
            return advice.for_a_group(residuals, sample, name)
    if clock is not None:
        return advice.for_a_series(residuals, sample, clock)
    for name, values in times.items():
        for by, codes in (sample.groups | sample.categories | runs).items():
            if (
                _is_sorted(pd.factorize(codes)[0])
                and (np.diff(values)[np.diff(codes) == 0] > 0).all()
            ):
                return advice.for_a_series(residuals, sample, name, by)
    return ""
