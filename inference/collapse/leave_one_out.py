"""Exact leave-one-out scores: closed forms at each node, with the nodes reweighted for each row."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import special

from bayesaudit.inference.collapse.conjugate import ConjugatePair, ObservedCounts
from bayesaudit.inference.collapse.gaussians import GaussianLikelihood
from bayesaudit.inference.collapse.quadrature import Grid
from bayesaudit.inference.collapse.route import route_for
from bayesaudit.inference.collapse.structure import Structure
from bayesaudit.inference.collapse.system import System
from bayesaudit.inference.solution import LeaveOneOut
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import for_each_block, row_blocks
from bayesaudit.numerics.logspace import log_sum_exp

type Scores = Callable[[slice], tuple[Matrix, Matrix]]
"""Some rows' log densities, shaped (nodes, rows): given the other rows, and given all."""

_MAX_REFITS = 20
_BLOCK_CELLS = 1 << 20, 1 << 22
# A row that alone determines a coefficient leaves no digits in 1 − leverage.
_MIN_LEVERAGE_COMPLEMENT = 1e-7
_TAIL_SHARE, _COARSE_ERROR = 1e-6, 0.01
_MIN_DENSE_SHARE = 0.1


def leave_one_out(problem: PyMCProblem, system: System, grid: Grid) -> LeaveOneOut | None:
    """None where some row has no closed form, or too many would need a grid of their own."""
    scorers: dict[object, Scores] = {
        rv: functools.partial(gaussian_scores, system, grid.nodes, grid.weights, likelihood)
        for rv, likelihood in system.structure.likelihoods.items()
    }
    for pair in system.pairs:
        if pair.family != "Dirichlet-multinomial":
            priors = system.values(grid.nodes, pair.prior)
            scorers |= {
                rv: functools.partial(_counts, pair, priors, counted)
                for rv, counted in pair.observed.items()
            }
    observed = system.structure.reader.observed
    if len(scorers) < len(observed):
        return None
    # Every block factorises afresh at every node, so a costly factor is given more rows.
    cells = int(np.clip(len(grid.nodes) * system.cost / 50, *_BLOCK_CELLS))
    parts = [
        _mixed(grid, scorers[rv], int(mask.sum()), cells) for rv, (_, mask) in observed.items()
    ]
    held_out, fitted = np.hstack(parts)
    if len(doubtful := np.flatnonzero(~np.isfinite(held_out))) > _MAX_REFITS:
        return None
    for row in doubtful:
        refit = route_for(problem.with_rows(problem.rows.take(np.arange(len(fitted)) != row))).grid
        if refit is None:
            return None
        held_out[row] = grid.log_integral - refit.log_integral
    return LeaveOneOut(held_out, fitted)


def _mixed(grid: Grid, scores: Scores, count: int, cells: int) -> Matrix:
    """Shape (2, rows). A held-out score is NaN if the grid does not suit the rows that remain."""
    found, log_weights = np.empty((2, count)), np.log(grid.weights)[:, None]
    # Weight that moves to the edge shows that, without the row, there is more beyond it.
    max_at_edge = _TAIL_SHARE + 10 * grid.weights[grid.at_edge].sum()

    def fill(block: slice) -> None:
        with np.errstate(all="ignore"):
            held_out, fitted = scores(block)
            totals = log_sum_exp(log_weights - held_out, axis=0)
            shares = np.exp(log_weights - held_out - totals)
        is_sound = grid.resolves(shares, _COARSE_ERROR) & (grid.at_edge @ shares < max_at_edge)
        found[:, block] = np.where(is_sound, -totals, np.nan), log_sum_exp(log_weights + fitted, 0)

    for_each_block(fill, row_blocks(count, len(grid.nodes), cells))
    return found


def gaussian_scores(
    system: System,
    nodes: Matrix,
    weights: Vector,
    likelihood: GaussianLikelihood,
    rows: slice | Positions,
) -> tuple[Matrix, Matrix]:
    """`Scores` at weighted values of the scales, with the coefficients integrated out."""
    term, constants = likelihood.term, likelihood.row_constants[rows]
    means, variances = system.moments(nodes, term.residuals.take(np.r_[rows]))
    scales, groups = np.unique(term.noise[rows], return_inverse=True)
    noise = system.values(nodes, scales)[:, groups] ** 2
    complement = np.maximum(1 - variances / noise, _MIN_LEVERAGE_COMPLEMENT)
    held_out = constants - (means**2 / (noise * complement) + np.log(noise / complement)) / 2
    held_out[:, weights @ (complement == _MIN_LEVERAGE_COMPLEMENT) > _TAIL_SHARE] = np.nan
    return held_out, constants - (means**2 / (noise + variances) + np.log(noise + variances)) / 2


def gaussian_scorer(structure: Structure, points: Matrix) -> Callable[[Positions], Matrix]:
    """The log likelihood of any rows, shaped (points, rows), without compiling the graph."""
    term, constants = structure.observed.term, structure.observed.row_constants
    residuals = term.residuals.widened()
    slots = np.unique(np.concatenate([residuals.indices, term.noise]))
    residuals, noise = residuals[:, slots], np.searchsorted(slots, term.noise)
    values = np.ascontiguousarray(structure.reader.tape.values(points, slots).T)

    def score(wanted: Positions) -> Matrix:
        rows = residuals[wanted]
        is_dense = rows.nnz > _MIN_DENSE_SHARE * rows.shape[0] * rows.shape[1]
        scales, groups = np.unique(noise[wanted], return_inverse=True)
        scores = (rows.toarray() if is_dense else rows) @ values / values[scales][groups]
        scores *= -0.5 * scores
        scores += constants[wanted, None] - np.log(values[scales])[groups]
        return scores.T

    return score


def _counts(
    pair: ConjugatePair, priors: Array, counted: ObservedCounts, block: slice
) -> tuple[Matrix, Matrix]:
    entries, own = counted.entries[block], counted.counts[block]

    def predicted(others: Matrix) -> Matrix:
        (a, b), (count, rest) = np.moveaxis(priors[:, entries] + others, -1, 0), own.T
        if pair.family == "gamma-Poisson":
            return _log_rising(a, count) - a * np.log1p(rest / b) - count * np.log(b + rest)
        return _log_rising(a, count) + _log_rising(b, rest) - _log_rising(a + b, count + rest)

    totals, constants = pair.totals[entries], counted.constants[block]
    return constants + predicted(totals - own), constants + predicted(totals)


def _log_rising(start: Matrix, steps: Array) -> Matrix:
    """ln Γ(start + steps) − ln Γ(start), by way of a function that is accurate for a huge start."""
    some = np.maximum(steps, 1)
    return np.where(steps > 0, special.gammaln(some) - special.betaln(start, some), 0.0)
