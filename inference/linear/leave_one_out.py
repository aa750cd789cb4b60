"""Exact leave-one-out scores from the leverages, with the prior held fixed.

At a node, a row with residual e and leverage h has the held-out error e/(1 − h), of variance
σ²/(1 − h). Leaving it out also moves the nodes' weights, which each kind of noise allows for.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.models.distributions.scale_mixture import standard_log_density
from bayesaudit.models.linear.noise_posterior import (
    ConjugateNoise,
    LatticeNoise,
    NoisePosterior,
    in_groups,
)
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.passes import summary_without
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, for_each_block, row_blocks
from bayesaudit.numerics.linear_algebra import triangular
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp

# Where a subtraction leaves less than this share, too few digits remain, so the row is refitted.
FRAGILE = 1e-5
# From here on σ is known so well that a few nodes serve nearly every row.
_MIN_ROWS_TO_SHARE = 5000
# The most that a row's exponent may change over those nodes, if Gauss's rule is to hold.
_MAX_EXPONENT_CHANGE = 0.095
# Past this, the product with the rows is nearly all the work, however the rest is done.
_MAX_RANK_TO_SHARE = 200
# A row with more leverage, or more of the residual, can change which widths count.
_MAX_LEVERAGE, _MAX_SHARE = 0.1, 0.5


def leverage_scores(noise: NoisePosterior, statistics: SufficientStatistics, rows: Rows) -> Matrix:
    """The held-out and the fitted scores of training rows, shaped (2, n).

    NaN where too few digits remain.
    """
    if len(rows) < _MIN_ROWS_TO_SHARE or noise.spectrum.rank > _MAX_RANK_TO_SHARE:
        return _with_each_leverage(noise, rows)
    scores = _with_shared_leverage(noise, statistics, rows)
    others = np.flatnonzero(~np.isfinite(scores[0] + scores[1]))
    scores[:, others] = _with_each_leverage(noise, rows.take(others))
    return scores


def _with_shared_leverage(
    noise: NoisePosterior, statistics: SufficientStatistics, rows: Rows
) -> Matrix:
    """The scores of ordinary rows, from one triangular product a block. NaN for any other row.

    A million rows are scored in little more time than it takes to read them.
    """
    spectrum = noise.spectrum
    variances, widths, weights = noise.few_nodes(3 if len(rows) > 200_000 else 4)
    means, spreads = spectrum.given(variances, widths, spectrum.rank)
    # One leverage serves every node. A row's score is then off by at most drift × h (1 + score²)².
    shares, steps = spreads / variances, np.log(variances) - weights @ np.log(variances)
    drift = np.abs((shares * steps) @ weights / (shares @ weights)).max(initial=0.0) / 2
    if widths[0] != widths[-1]:
        drift += ((shares / (shares @ weights)[:, None] - 1) ** 2 @ weights).max()

    # Applied to [X − origin, 1], these rows give each node's fit, then a vector whose square is h.
    coefficients, nodes = spectrum.coefficients, len(variances)
    basis = np.vstack([coefficients.basis[coefficients.slopes], coefficients.level_basis])
    centre = np.append(coefficients.centre[coefficients.slopes], coefficients.level)
    basis, origin = basis[:, : spectrum.rank], coefficients.origin[:-1]
    root = triangular((basis * np.sqrt(shares @ weights)).T)
    product, constants = np.hsplit(np.vstack([centre + (basis @ means).T, root]), [-1])
    constants = constants[:, 0]
    # Columns that lie near zero lose no digits without their origin, which saves a pass.
    factor, at_zero = statistics.factor, constants - product @ origin
    is_near = np.abs(origin) * factor[0, 0] < 10 * statistics.sizes(True)[:-1]
    is_shifted = not (is_near.all() and at_zero[nodes:] @ at_zero[nodes:] < 1)
    constants = constants if is_shifted else at_zero
    # ‖Ax + c‖² is ‖Ax‖² + 2cᵀAx + ‖c‖². A first row for those two terms saves another.
    product = np.vstack([2 * constants[nodes:] @ product[nodes:], product[: nodes + len(origin)]])
    constants = np.append(constants[nodes:] @ constants[nodes:], constants[:nodes])[:, None]
    # The triangle's lower half needs only half of the columns.
    top, half = len(constants), min(len(origin), len(root)) // 2
    upper, lower = product[: top + half], product[top + half :, half:].copy()
    scores = np.empty((2, len(rows)))

    def fill(block: slice) -> None:
        predictors = rows.predictors[block]
        linear, leverages = np.empty((top, len(predictors))), np.empty(len(predictors))
        # The product wants to stay in the cache; the rest wants few, long calls.
        for part in row_blocks(len(predictors), len(product), 2 * CELLS_IN_CACHE):
            shifted = (predictors[part] - origin if is_shifted else predictors[part]).T
            both = np.empty((len(product), shifted.shape[1]))
            np.matmul(upper, shifted, out=both[: top + half])
            np.matmul(lower, shifted[half:], out=both[top + half :])
            np.einsum("ij,ij->j", both[top:], both[top:], out=leverages[part])
            np.add(both[:top], constants, out=linear[:, part])
        leverages += linear[0]
        errors = (rows.observed[block, 0] - coefficients.origin[-1]) - linear[1:]
        if rows.weights is not None:
            leverages *= rows.weights[block]
            errors *= np.sqrt(rows.weights[block])
        with np.errstate(all="ignore"):
            error_bound = drift * leverages * (1 + errors[0] ** 2 / variances[0]) ** 2
            one_minus_h = np.where(
                (leverages < _MAX_LEVERAGE) & (error_bound < 1e-10), 1 - leverages, np.nan
            )
            if isinstance(noise, ConjugateNoise):
                scores[:, block] = _under_student(noise, errors[0], one_minus_h)
            else:
                scores[:, block] = _over_few_nodes(variances, weights, errors, one_minus_h)

    for_each_block(fill, row_blocks(len(rows), len(constants), CELLS_IN_CACHE))
    return scores if rows.weights is None else scores + np.log(rows.weights) / 2


def _over_few_nodes(
    variances: Vector, weights: Vector, errors: Matrix, one_minus_h: Vector
) -> tuple[Vector, Vector]:
    """`_under_normal` by Gauss's rule: good to 1e-10 where a row's density barely moves with σ."""
    sds = np.sqrt(2 * np.pi * variances)
    inflation, deflation = 1 / one_minus_h, 1 / (2 - one_minus_h)
    squares = errors**2 * (0.5 / variances[:, None])
    exponents = squares * inflation
    low, high = sds.argmin(), sds.argmax()
    change = np.abs(exponents[low] - exponents[high] + np.log(sds[low] / sds[high]))
    inverses = (weights * sds) @ np.exp(exponents, out=exponents) * np.sqrt(inflation)
    densities = (weights / sds) @ np.exp(squares * -deflation, out=squares) * np.sqrt(deflation)
    return np.where(change < _MAX_EXPONENT_CHANGE, -np.log(inverses), np.nan), np.log(densities)


def _with_each_leverage(noise: NoisePosterior, rows: Rows) -> Matrix:
    """The scores of any rows, with their own leverage at every node."""
    spectrum, result = noise.spectrum, np.empty((2, len(rows)))
    is_fragile = np.zeros(len(rows), dtype=bool)
    leading = np.argmax(noise.widths == noise.likeliest_width)

    def fill(block: slice) -> None:
        deletion = _Deletion(spectrum, rows.take(block))
        errors, one_minus_h = deletion.given(noise.variances, noise.widths)
        with np.errstate(all="ignore"):
            if isinstance(noise, ConjugateNoise):
                scores = _under_student(noise, errors[:, 0], one_minus_h[:, 0])
            else:
                scores = _under_normal(noise, errors, one_minus_h)
        if isinstance(noise, LatticeNoise):
            is_fragile[block] = deletion.holds_of_the_residual(1 - FRAGILE)
            if len(spectrum.widths) > 1:
                scores[0, deletion.holds_of_the_residual(_MAX_SHARE)] = np.nan
        result[:, block] = scores + deletion.log_scale
        is_fragile[block] |= deletion.is_exposed(one_minus_h[:, leading])

    width = max(len(spectrum.gains), len(noise.variances))
    # With many columns the product is the cost, and it gains from tall blocks.
    cells = CELLS_IN_CACHE if spectrum.rank <= _MAX_RANK_TO_SHARE else max(1 << 20, 256 * width)
    for_each_block(fill, row_blocks(len(rows), width, cells))
    is_odd = ~np.isfinite(result).all(axis=0)
    result[1] = np.inf if noise.reaches_zero else np.where(is_odd, np.nan, result[1])
    if isinstance(noise, LatticeNoise):
        for group in in_groups(np.flatnonzero(is_odd & ~is_fragile)):
            result[0, group] = _over_own_lattice(noise, _Deletion(spectrum, rows.take(group)))
    result[0, is_fragile | ~np.isfinite(result[0])] = np.nan
    return result


class _Deletion:
    """Some training rows, as least squares sees them. Shrinkage then only adds to each term."""

    def __init__(self, spectrum: Spectrum, rows: Rows) -> None:
        self.spectrum, seen = spectrum, slice(spectrum.rank)
        offsets, loadings = spectrum.coefficients.fitted(rows.predictors, spectrum.rank)
        response = (rows.observed[:, 0] - spectrum.coefficients.origin[-1]) - offsets
        self.loadings, self.log_scale = loadings, np.zeros(1)
        if rows.weights is not None:
            self.loadings *= np.sqrt(rows.weights[:, None])
            response, self.log_scale = response * np.sqrt(rows.weights), np.log(rows.weights) / 2
        self.squares = self.loadings**2
        self.gains = spectrum.gains[seen]
        self.estimates = spectrum.signals[seen] / self.gains
        self.is_saturated = spectrum.count == spectrum.rank
        self.error = self.one_minus_h = np.zeros(len(rows))
        if not self.is_saturated:
            self.one_minus_h = np.maximum(1 - self.squares @ self.gains**-2, 0.0)
            self.error = (response - self.loadings @ self.estimates) * (self.one_minus_h > 0)

    def given(self, variances: Vector, widths: Vector | float) -> tuple[Matrix, Matrix]:
        """Each row's residual and its 1 − h at each node, shaped (n, G)."""
        penalties = self.spectrum.penalties(variances, widths, len(self.gains))
        shrinkage = penalties / (penalties + self.gains[:, None] ** 2)
        errors = self.loadings @ (self.estimates[:, None] * shrinkage)
        one_minus_h = self.squares @ (shrinkage / self.gains[:, None] ** 2)
        errors += self.error[:, None]
        one_minus_h += self.one_minus_h[:, None]
        return errors, one_minus_h

    def is_exposed(self, one_minus_h: Vector) -> Mask:
        """Rows whose leverage is 1 to within rounding."""
        return one_minus_h <= (0.0 if self.is_saturated else FRAGILE)

    def holds_of_the_residual(self, share: float) -> Mask:
        """Rows without which the least sum of squares would lose more than this share."""
        is_most = self.error**2 > share * self.spectrum.residual * self.one_minus_h
        return is_most & (self.one_minus_h > 1e-9)


def _log_inverses(errors: Matrix, one_minus_h: Matrix, variances: Vector) -> Matrix:
    """−ln p(yᵢ | rest) at each node. Its exponential's posterior mean is 1/p(yᵢ | rest)."""
    return (errors**2 / (one_minus_h * variances) + np.log(variances / one_minus_h) + LOG_2PI) / 2


def _under_normal(noise: NoisePosterior, errors: Matrix, one_minus_h: Matrix) -> Matrix:
    """The held-out and the fitted scores, shaped (2, n). NaN where a lattice is too short."""
    inverses = noise.log_weights + _log_inverses(errors, one_minus_h, noise.variances)
    held_out = -log_sum_exp(inverses)
    if isinstance(noise, LatticeNoise):
        held_out[noise.is_unsafe(np.exp(inverses + held_out[:, None]))] = np.nan
    spreads = noise.variances * (2 - one_minus_h)
    fitted = noise.log_weights - (errors**2 / spreads + np.log(spreads) + LOG_2PI) / 2
    return np.array([held_out, log_sum_exp(fitted)])


def _under_student(noise: ConjugateNoise, errors: Vector, one_minus_h: Vector) -> Matrix:
    df = noise.df - 1
    remaining = 2 * noise.scale - errors**2 / one_minus_h
    remaining = np.where(remaining > FRAGILE * noise.scale, remaining, np.nan)
    scale = np.sqrt(remaining / df / one_minus_h)
    held_out = np.full_like(scale, np.nan)
    if df > 0:
        held_out = standard_log_density(errors / one_minus_h / scale, df) - np.log(scale)
    scale = np.sqrt(noise.variances[0] * (2 - one_minus_h))
    return np.array([held_out, standard_log_density(errors / scale, noise.df) - np.log(scale)])


def _over_own_lattice(noise: LatticeNoise, deletion: _Deletion) -> Vector:
    """The held-out scores of rows without which σ lies beyond the posterior's lattice."""
    grid = noise.lattice_for(
        lambda variances, width: _log_inverses(*deletion.given(variances, width), variances)
    )
    cancelled = np.abs(noise.log_density(grid.nodes[grid.log_values.argmax(axis=1)]))
    is_sound = grid.is_resolved & (cancelled < 1 / FRAGILE)
    return np.where(is_sound, noise.log_evidence - grid.log_integrals + deletion.log_scale, np.nan)


def refitted(posterior: Any, rows: Rows, is_fragile: Mask) -> Vector:
    """Some rows' scores by plain refits, of any posterior that has a ``statistics`` field."""
    sound, fragile = summary_without(rows, is_fragile), rows.take(is_fragile)
    scores = np.empty(len(fragile))
    for position in range(len(fragile)):
        is_row = np.arange(len(fragile)) == position
        rest = sound.merged(SufficientStatistics.of_rows(fragile.take(~is_row)))
        try:
            refit = dataclasses.replace(posterior, statistics=rest)
            scores[position] = refit.log_density(fragile.take(is_row))[0]
        except InputError as error:
            raise InputError(
                f"Row {fragile.index[position]!r} has no leave-one-out score, because the other "
                f"rows have no proper posterior. {error}"
            ) from None
    return scores
