"""The compiled pass over the rows, which the log density and the Gibbs sampler share.

Importing it loads Numba, so import it late. Arrays are laid out as `shape` describes.
"""

import math
from typing import Any

import numba
import numpy as np

from bayesaudit.inference.mixture.simd import WIDTH, filled, load, store, summed
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.compilation import jit
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.numerics.native import aligned

type Triple = tuple[Array, Array, Array]

compiled = jit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
inner = numba.njit(error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=True)
"""For functions that only compiled code may call, which then compile sooner."""
_BLOCK = 8 * WIDTH
"""Rows at a time: they stay in the first-level cache, and a product of 8 totals is finite."""
_TAYLOR = tuple(1 / math.factorial(power) for power in range(8, -1, -1))
_NEGLIGIBLE = -40.0
"""A log share that rounding would lose beside the largest."""


@compiled
def accumulate_statistics(columns: Matrix, state: Triple, uniforms: Vector) -> tuple[float, Triple]:
    """The log likelihood, and each component's count, sum and products about its mean.

    Rows are shared out by their responsibilities, or given labels drawn with ``uniforms``.
    """
    log_weights, means, whiteners = state
    (count, dimension), (groups, blocks, size, _) = means.shape, whiteners.shape
    counts, sums = np.zeros(count), np.zeros((count, dimension))
    squares = np.zeros((count, dimension // size, size, size))
    constants, maps = np.zeros(count), np.zeros((count, dimension, 1 + size))
    for k in range(count):
        constants[k] = log_weights[k] - dimension * LOG_2PI / 2
        for a in range(dimension):
            row, place = whiteners[k % groups, a // size % blocks, a % size], a % size
            constants[k] += math.log(row[place])
            for b in range(place + 1):
                maps[k, a, 0] -= row[b] * means[k, a - place + b]
                maps[k, a, 1 + b] = row[b]
    length = min(_BLOCK, -(-columns.shape[1] // WIDTH) * WIDTH)
    values, gaps = _scratch(dimension + 2, length), _scratch(dimension + 1, length)
    shares, log_likelihood, is_drawn = _scratch(count, length), 0.0, len(uniforms) > 0
    for start in range(0, columns.shape[1], _BLOCK):
        rows = min(_BLOCK, columns.shape[1] - start)
        for a in range(dimension + is_drawn):
            source = columns[a, start:] if a < dimension else uniforms[start:]
            for i in range(rows):
                values[a, i] = source[i]
        for i in range(length):
            values[dimension + 1, i] = i < rows
        log_likelihood += _share_out(values, rows, constants, maps, is_drawn, shares)
        _add_moments(values, rows, means, shares, gaps, (counts, sums, squares))
    return log_likelihood, (counts, sums, squares)


@inner
def _share_out(
    values: Matrix, rows: int, constants: Vector, maps: Array, is_drawn: bool, shares: Matrix
) -> float:
    """Fill ``shares`` for one block, and return its log likelihood.

    ``values`` holds its columns, its uniforms, and 1 for a row or 0 for padding. ``maps[k, a]``
    holds the constant and the slopes of component k's whitened column a.
    """
    count, dimension, width = maps.shape
    is_diagonal, peaks, totals = width == 2, filled(0.0), filled(1.0)
    for i in range(0, rows, WIDTH):
        peak, total, is_open = filled(-np.inf), filled(0.0), load(values, dimension + 1, i)
        for k in range(count):
            distance = filled(0.0)
            for a in range(dimension):
                white, first = filled(maps[k, a, 0]), a if is_diagonal else 0
                for b in range(a - first + 1):
                    white = white + maps[k, a, 1 + b] * load(values, first + b, i)
                distance = distance + white * white
            score = constants[k] - 0.5 * distance
            store(shares, k, i, score)
            peak = max(score, peak)
        for k in range(count):
            share = _exp(load(shares, k, i) - peak)
            store(shares, k, i, share)
            total = total + share
        peaks, totals = peaks + is_open * peak, totals * max(is_open * total, 1.0)
        if is_drawn:
            # A row goes to the component whose share uses up its uniform, and is then closed.
            left = total * load(values, dimension, i)
            for k in range(count):
                left = left - load(shares, k, i)
                was_open, is_open = is_open, is_open * (left > 0.0)
                store(shares, k, i, was_open - is_open)
        else:
            scale = is_open / total
            for k in range(count):
                store(shares, k, i, scale * load(shares, k, i))
    # Each total is at most K, so one logarithm serves many rows.
    log_likelihood, product = summed(peaks), 1.0
    store(values, dimension, 0, totals)  # The uniforms are spent, so their place is free.
    for i in range(WIDTH):
        product *= values[dimension, i]
        if product > 1e200:
            log_likelihood, product = log_likelihood + math.log(product), 1.0
    return log_likelihood + math.log(product)


@inner
def _add_moments(
    values: Matrix, rows: int, means: Matrix, shares: Matrix, gaps: Matrix, moments: Triple
) -> None:
    """Add one block to the moments. ``gaps`` is scratch: x − mean, and last a column × shares."""
    (counts, sums, squares), (count, dimension) = moments, means.shape
    is_full = squares.shape[2] > 1
    for k in range(count):
        part = filled(0.0)
        for i in range(0, rows, WIDTH):
            part = part + load(shares, k, i)
        if not summed(part):
            continue
        counts[k] += summed(part)
        for a in range(dimension):
            linear, square, mean = filled(0.0), filled(0.0), means[k, a]
            for i in range(0, rows, WIDTH):
                gap = load(values, a, i) - mean
                pull = gap * load(shares, k, i)
                linear, square = linear + pull, square + pull * gap
                if is_full:
                    store(gaps, a, i, gap)
                    store(gaps, dimension, i, pull)
            place = a if is_full else 0
            sums[k, a] += summed(linear)
            squares[k, a - place, place, place] += summed(square)
            for b in range(place):
                part = filled(0.0)
                for i in range(0, rows, WIDTH):
                    part = part + load(gaps, dimension, i) * load(gaps, b, i)
                squares[k, 0, a, b] = squares[k, 0, b, a] = squares[k, 0, a, b] + summed(part)


@inner
def _scratch(objective: int, length: int) -> Matrix:
    """Zeros whose rows each begin a cache line, and are a little too long to share cache sets."""
    return aligned(objective * (length + 8), 0).reshape((objective, length + 8))


@inner
def _exp(x: Any) -> Any:
    """Of lanes that are at most 0, within 1e-14: a short series for x / 64, squared six times."""
    small, value = max(x, _NEGLIGIBLE) * (1 / 64), filled(0.0)
    for coefficient in _TAYLOR:
        value = value * small + coefficient
    for _ in range(6):
        value = value * value
    return value * (x > _NEGLIGIBLE)
