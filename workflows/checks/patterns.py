"""Patterns along a predictor: a bend in the residuals, or a change in their spread."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.workflows.checks import advice
from bayesaudit.workflows.checks.report import Check
from bayesaudit.workflows.checks.residuals import Residuals, mid_ranks, whitener
from bayesaudit.workflows.checks.sample import Sample
from bayesaudit.workflows.checks.source import MAX_COLUMNS

_DEGREES, _ROWS_A_DEGREE = (2, 8), 5
MIN_BEND, MIN_SPREAD = 0.01, 0.025
"""Shares of variance below which a pattern is too slight to matter. The second is what sds of 1
and 1.3, in two halves of the rows, give."""
_MAX_LEVELS, _MAX_CROSSED, _MAX_CROSSED_LEVELS = 50, 6, 6


@dataclass(frozen=True, eq=False)
class Bend:
    """A polynomial in the ranks of a predictor, or an interaction, fitted to the residuals."""

    along: str | tuple[str, str] | None
    """None for the fitted values."""
    p_value: float
    share: float
    left: Vector
    """The residuals that remain."""

    @property
    def size(self) -> float:
        """To choose among bends by. One along a predictor is easier to mend."""
        return self.share * (0.5 if self.along is None else 1)


def nonlinearity(residuals: Residuals, sample: Sample, level: float) -> Check | None:
    """A score test of smooth curves in each number and in the fitted values, and of pairs."""
    if not (found := bends(residuals, sample, with_pairs=True)):
        return None
    least = MIN_BEND
    if residuals.is_discrete:  # A rare event says little, so a large bend explains a small share.
        least *= min(1.0, 4 * float(np.mean(residuals.slopes**2)))
    clear = [each for each in found if each.p_value * len(found) < level and each.share > least]
    if not clear:
        return Check(True, "The residuals show no missing curve or interaction.")
    worst = max(clear, key=lambda each: each.size)
    summary = f"{_spoken_bend(worst.along)} explains {worst.share:.0%} of what the model leaves."
    return Check(False, summary, advice.for_a_bend(residuals, sample, worst.along))


def bends(residuals: Residuals, sample: Sample, *, with_pairs: bool = False) -> list[Bend]:
    """One for each predictor and degree that the design does not already span."""
    from scipy.special import fdtrc

    errors, found = residuals.unexplained(residuals.pearson), []
    order = slice(None) if sample.time is None else np.argsort(sample.numbers[sample.time])
    for name, columns in chain(
        _polynomials(residuals, sample), _pairs(sample) if with_pairs else ()
    ):
        columns = columns * residuals.slopes[:, None]
        added = residuals.unexplained(columns)
        if isinstance(name, str) and residuals.design.shape[1] < len(sample.design.columns):
            # A wide model's slopes were drawn, and one that its prior shrinks is no bend.
            line = residuals.unexplained(sample.numbers[name] * residuals.slopes)
            added -= np.outer(line, line @ added / (line @ line or 1.0))
        added = added @ whitener(added, np.linalg.norm(columns, axis=0))
        if not 0 < (size := added.shape[1]) <= residuals.df - 3:
            continue
        left = errors - added @ (signal := added.T @ errors)
        df, squares = residuals.df - size, left**2
        noise = squares.sum() / df
        # Errors that are larger where the curve is least held, or alike in neighbours, mimic one.
        reach = np.vecdot(added, added)
        inflation = max(1.0, reach @ squares / (size * squares.mean()))
        inflation *= max(1.0, _run_length(left[order], added[order], len(left) - df))
        if residuals.is_discrete:
            noise, df = max(noise * inflation, 1.0), 10**6
        else:
            noise *= inflation
        p_value = fdtrc(size, df, signal @ signal / size / noise)
        found.append(Bend(name, p_value, float(signal @ signal / (errors @ errors)), left))
    return found


def _run_length(errors: Vector, columns: Matrix, n_fitted: int) -> float:
    """What AR(1) errors multiply the variance of orthonormal columns' coefficients by."""
    count, correlation = len(errors), errors[1:] @ errors[:-1] / (errors @ errors)
    # Fitting lowers it, and what chance could give is let go.
    correlation += (1 + correlation) * n_fitted / count - 1 / np.sqrt(count)
    product = np.clip(correlation, 0, 0.95) * np.sum(columns[1:] * columns[:-1]) / columns.shape[1]
    return (1 + product) / (1 - product)


def unequal_variance(residuals: Residuals, sample: Sample, level: float) -> Check | None:
    """Fligner and Killeen's scores of the residuals' sizes, against predictors and the fit."""
    from scipy.special import fdtrc, ndtri

    if residuals.is_discrete:
        return None
    free, sizes = residuals.is_free, np.abs(residuals.studentised)
    scores = ndtri((1 + mid_ranks(sizes)) / 2)
    scores -= scores.mean()
    # Rows that share a coefficient have residuals of like size, as two in one cell do exactly.
    n_independent = np.sum(1 - residuals.leverages[free])
    candidates = [*_polynomials(residuals, sample, (1, 4))]
    candidates += [
        (name, np.eye(count)[codes])
        for name, codes in sample.categories.items()
        if 1 < (count := codes.max() + 1) <= min(_MAX_LEVELS, len(scores) / 3)
    ]
    tested = []
    for name, columns in candidates:
        centred = columns[free] - columns[free].mean(axis=0)
        basis = centred @ whitener(centred, np.linalg.norm(columns, axis=0))
        if (size := basis.shape[1]) and (df := n_independent - 1 - size) >= 2:
            trend = basis @ (basis.T @ scores)
            share = trend @ trend / (scores @ scores)
            p_value = fdtrc(size, df, share / size / ((1 - share) / df))
            tested.append((p_value, share - size / len(scores), name, trend))
    if not tested:
        return None
    clear = [each for each in tested if each[0] * len(tested) < level and each[1] > MIN_SPREAD]
    if not clear:
        return Check(True, "The residuals' spread is steady along the predictors and the fit.")
    _, _, name, trend = max(clear, key=lambda each: each[1])
    low, high = np.quantile(trend, [0.2, 0.8])
    narrow, wide = sizes[trend <= low + 1e-9], sizes[trend >= high - 1e-9]
    if high - low < 1e-9:  # One small group stands apart.
        narrow, wide = sizes[trend < 0], sizes[trend > 0]
    summary = (
        f"The residuals' spread changes with {_spoken(name)}, by a factor of about "
        f"{wide.mean() / narrow.mean():.1f}, so some intervals are too narrow and others too wide."
    )
    return Check(False, summary, advice.for_unequal_variance(residuals, sample))


def _polynomials(
    residuals: Residuals, sample: Sample, degrees: tuple[int, int] = _DEGREES
) -> Iterator[tuple[str | None, Matrix]]:
    """Legendre's, in ranks, so that no far row and no choice of scale decides a test."""
    variables = dict[str | None, Vector](sample.numbers.items())
    is_the_one_predictor = len(variables) == len(sample.design.columns) == 1
    if not is_the_one_predictor or residuals.family == "pymc":
        fitted = residuals.fitted - residuals.fitted.min()
        # Rows of one cell must tie, whatever the rounding.
        variables[None] = np.round(fitted / (fitted.max() or 1.0), 9)
    for name, values in variables.items():
        ranks = mid_ranks(values)
        most = min(len(np.unique(ranks)) - 1, max(len(ranks) // _ROWS_A_DEGREE, degrees[0]))
        columns = np.polynomial.legendre.legvander(2 * ranks - 1, min(degrees[1], most))
        for degree in sorted({min(each, most) for each in degrees} - {0}):
            yield name, np.asarray(columns[:, : degree + 1], np.float64)


def _pairs(sample: Sample) -> Iterator[tuple[tuple[str, str], Matrix]]:
    """The interactions that the model lacks, among its first few main effects."""
    design, effects = sample.design, dict[str, Matrix]()
    if len(design.columns) > min(MAX_COLUMNS, len(sample.rows) - 6):
        return  # The main effects were drawn, and would leak into their products.
    for text in design.terms:
        node, codes = design.formula.factors.get(text), sample.categories.get(text)
        if len(effects) == _MAX_CROSSED or node is None or len(node.variables) != 1:
            continue
        if codes is not None and codes.max() < _MAX_CROSSED_LEVELS:
            effects[text] = np.eye(codes.max() + 1)[codes, 1:]
        elif codes is None and len(design.terms[text]) == 1:
            effects[text] = mid_ranks(sample.rows.predictors[:, design.terms[text][0]])[:, None]
    crossed = [{name for node in term for name in node.variables} for term in design.term_nodes]
    for (a, first), (b, second) in combinations(effects.items(), 2):
        names = {design.formula.factors[text].variables[0] for text in (a, b)}
        if not any(names <= each for each in crossed):
            products = (first - first.mean(0))[:, :, None] * (second - second.mean(0))[:, None]
            yield (a, b), products.reshape(len(first), -1)


def _spoken_bend(along: str | tuple[str, str] | None) -> str:
    if isinstance(along, tuple):
        return f"An interaction of '{along[0]}' and '{along[1]}'"
    return f"A curve in {_spoken(along)}"


def _spoken(name: str | None) -> str:
    return "the fitted values" if name is None else f"'{name}'"
