"""What the compiled log density and Gibbs sweeps share: the pass over the rows, and small algebra.

Arrays are laid out as `Shape` describes. On one block, a call to LAPACK costs more than the work.
"""

import math

import numpy as np

from bayesaudit.models.priors.noise import log_sd_density
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.compilation import jit
from bayesaudit.numerics.elementary import exp_minus
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.numerics.native import aligned

type Triple = tuple[Array, Array, Array]

compiled = jit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
_vectorised = compiled(fastmath={"reassoc", "contract", "nsz"})
_log_sd_density = compiled(log_sd_density)
_BLOCK = 256
"""Rows at a time. They stay in the first-level cache, and each loop over them is SIMD."""
_FACTORS = 32
"""So many rows' totals, each at most K, have a finite product and share one logarithm."""


@_vectorised
def accumulate_statistics(columns: Matrix, state: Triple, uniforms: Vector) -> tuple[float, Triple]:
    """The log likelihood, and each component's count, sum and products about its mean.

    Rows are shared out by their responsibilities, or given labels drawn with ``uniforms``.
    """
    log_weights, means, whiteners = state
    (count, dimension), (groups, blocks, size, _) = means.shape, whiteners.shape
    counts, sums = np.zeros(count), np.zeros((count, dimension))
    squares, constants = np.zeros((count, dimension // size, size, size)), np.empty(count)
    for k in range(count):
        constants[k] = log_weights[k] - dimension * LOG_2PI / 2
        for a in range(dimension):
            constants[k] += math.log(whiteners[k % groups, a // size % blocks, a % size, a % size])
    shares = aligned(count * _BLOCK, 0).reshape((count, _BLOCK))
    work = aligned((size + 1) * _BLOCK, 0).reshape((size + 1, _BLOCK))
    log_likelihood = 0.0
    for start in range(0, columns.shape[1], _BLOCK):
        rows = min(_BLOCK, columns.shape[1] - start)
        _score(columns, start, rows, constants, state, shares, work)
        log_likelihood += _share_out(shares, rows, uniforms[start:], work)
        _add_moments(columns, start, rows, means, shares, (counts, sums, squares), work)
    return log_likelihood, (counts, sums, squares)


@_vectorised
def _score(
    columns: Matrix,
    start: int,
    rows: int,
    constants: Vector,
    state: Triple,
    scores: Matrix,
    work: Matrix,
) -> None:
    """Fill ``scores`` with ln w + ln N. ``work`` takes x − μ, and last one whitened column."""
    _, means, whiteners = state
    groups, blocks, size, _ = whiteners.shape
    white = work[size]
    for k in range(len(means)):
        constant = constants[k]
        for i in range(rows):
            scores[k, i] = constant
        for a in range(len(columns)):
            group, block, place = k % groups, a // size % blocks, a % size
            values, mean = columns[a, start:], means[k, a]
            entry = whiteners[group, block, place, place]
            for i in range(rows):
                work[place, i] = gap = values[i] - mean
                white[i] = entry * gap
            for b in range(place):
                entry = whiteners[group, block, place, b]
                for i in range(rows):
                    white[i] += entry * work[b, i]
            for i in range(rows):
                scores[k, i] -= 0.5 * white[i] * white[i]


@_vectorised
def _share_out(shares: Matrix, rows: int, uniforms: Vector, work: Matrix) -> float:
    """Turn scores into responsibilities or drawn labels. Returns the rows' log likelihood."""
    largest, totals, log_likelihood = work[0], work[1], 0.0
    for i in range(rows):
        largest[i], totals[i] = shares[0, i], 0.0
    for k in range(1, len(shares)):
        for i in range(rows):
            largest[i] = max(shares[k, i], largest[i])
    for k in range(len(shares)):
        for i in range(rows):
            shares[k, i] = share = exp_minus(largest[i] - shares[k, i])
            totals[i] += share
    for i in range(rows):
        log_likelihood += largest[i]
    for first in range(0, rows, _FACTORS):
        product, some = 1.0, totals[first:rows]
        for i in range(min(_FACTORS, len(some))):
            product *= some[i]
        log_likelihood += math.log(product)
    if len(uniforms):
        # A row goes to the component whose share uses up its uniform, and is then closed.
        is_open, left = largest, totals
        for i in range(rows):
            is_open[i], left[i] = 1.0, totals[i] * uniforms[i]
        for k in range(len(shares)):
            for i in range(rows):
                left[i] -= shares[k, i]
                stays_open = is_open[i] * (left[i] > 0)
                shares[k, i], is_open[i] = is_open[i] - stays_open, stays_open
    else:
        for i in range(rows):
            totals[i] = 1 / totals[i]
        for k in range(len(shares)):
            for i in range(rows):
                shares[k, i] *= totals[i]
    return log_likelihood


@_vectorised
def _add_moments(
    columns: Matrix, start: int, rows: int, means: Matrix, shares: Matrix, to: Triple, work: Matrix
) -> None:
    """``work`` takes x − μ, and last one column of that times the shares."""
    (counts, sums, squares), size = to, len(work) - 1
    weighted = work[size]
    for k in range(len(means)):
        count = 0.0
        for i in range(rows):
            count += shares[k, i]
        if not count:
            continue
        counts[k] += count
        for a in range(len(columns)):
            values, mean, place = columns[a, start:], means[k, a], a % size
            linear, square = 0.0, 0.0
            for i in range(rows):
                work[place, i] = gap = values[i] - mean
                weighted[i] = part = shares[k, i] * gap
                linear, square = linear + part, square + part * gap
            sums[k, a] += linear
            squares[k, a - place, place, place] += square
            for b in range(place):
                product = squares[k, 0, a, b]
                for i in range(rows):
                    product += weighted[i] * work[b, i]
                squares[k, 0, a, b] = squares[k, 0, b, a] = product


@compiled
def cholesky_in_place(matrix: Matrix) -> None:
    """Overwrite the lower triangle with its Cholesky factor."""
    for a in range(len(matrix)):
        for b in range(a + 1):
            rest = matrix[a, b]
            for c in range(b):
                rest -= matrix[a, c] * matrix[b, c]
            # Rounding can wipe out a pivot that is tiny beside its diagonal entry.
            least = 1e-16 * matrix[a, a]
            matrix[a, b] = rest / matrix[b, b] if b < a else math.sqrt(max(rest, least))


@compiled
def solve_in_place(row: Vector, factor: Matrix, length: int) -> None:
    """Overwrite a row vector, which is zero beyond ``length``, with row · factor⁻¹."""
    for a in range(length - 1, -1, -1):
        row[a] /= factor[a, a]
        for b in range(a):
            row[b] -= row[a] * factor[a, b]


@compiled
def covariance_of(whitener: Matrix) -> Matrix:
    """(WᵀW)⁻¹."""
    factor, covariance = np.zeros(whitener.shape), np.zeros(whitener.shape)
    for a in range(len(factor)):
        factor[a, a] = 1.0
        solve_in_place(factor[a], whitener, a + 1)
        for b in range(a + 1):
            for c in range(b + 1):
                covariance[a, b] += factor[a, c] * factor[b, c]
            covariance[b, a] = covariance[a, b]
    return covariance


@compiled
def log_wishart_kernel(whitener: Matrix, power: float, scatter: Matrix) -> float:
    """ln of |Σ|^(−power/2) exp(−tr(scatter Σ⁻¹)/2)."""
    value = 0.0
    for a in range(len(whitener)):
        value += power * math.log(whitener[a, a])
        for b in range(a + 1):
            for c in range(a + 1):
                value -= 0.5 * whitener[a, b] * scatter[b, c] * whitener[a, c]
    return value


@compiled
def log_sd_prior(covariance: Matrix, forms: Matrix) -> tuple[float, Vector]:
    """A block's log density under `MixturePrior.forms`, and its derivative in each variance."""
    value, gradient = 0.0, np.empty(len(forms))
    for a in range(len(forms)):
        part, derivative = _log_sd_density(forms[a], math.log(covariance[a, a]) / 2)
        value, gradient[a] = value + part, derivative / (2 * covariance[a, a])
    return value, gradient
