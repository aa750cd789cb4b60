"""One term's effects from standard normals, by their Gaussian conditional given the scales.

With curvature W and linear term h from the rows, a level's z has precision M = I + ΛᵀWΛ = LLᵀ.
So z = L⁻ᵀ(L⁻¹Λᵀh + v) is centred where the rows are informative and non-centred where they are
not, at every value of Λ. Arrays have the levels on their last axis, along which the loops use SIMD.
"""

import math

from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.compilation import vectorised
from bayesaudit.numerics.elementary import log
from bayesaudit.numerics.vectors import add, add_rows, copy, dot, fill


@vectorised
def _subtract_product(y: Vector, first: Vector, second: Vector) -> None:
    for j in range(len(y)):
        y[j] -= first[j] * second[j]


@vectorised
def _multiply(y: Vector, x: Vector) -> None:
    for j in range(len(y)):
        y[j] *= x[j]


@vectorised
def _solve(factor: Array, x: Matrix, is_transposed: bool) -> None:
    """By L or Lᵀ, in place. The factor's diagonal holds reciprocals."""
    q = len(x)
    for count in range(q):
        b = q - 1 - count if is_transposed else count
        for k in range(b + 1, q) if is_transposed else range(b):
            _subtract_product(x[b], factor[max(b, k), min(b, k)], x[k])
        _multiply(x[b], factor[b, b])


@vectorised
def conditional(
    loading: Matrix, curvature: Array, linear: Matrix, white: Matrix, work: Array, effects: Matrix
) -> float:
    """Set the ``effects`` (r, J), and return −½Σz² plus the log Jacobian.

    ``work`` is shaped (r + 2q + 3, q, J). It is left holding z, L⁻¹Λᵀh, WΛ and L.
    """
    r, q = loading.shape
    z, shift, scaled, factor = work[0], work[1], work[3 : 3 + r], work[3 + r : 3 + r + q]
    total = 0.0
    for b in range(q):
        for i in range(r):
            fill(scaled[i, b], 0.0)
            add_rows(scaled[i, b], loading[:, b], curvature[i])
        for c in range(b + 1):
            entry = factor[b, c]
            fill(entry, 1.0 if b == c else 0.0)
            for i in range(r):
                add(entry, loading[i, b], scaled[i, c])
            for k in range(c):
                _subtract_product(entry, factor[b, k], factor[c, k])
            if c < b:
                _multiply(entry, factor[c, c])
        diagonal = factor[b, b]
        for j in range(len(diagonal)):
            total -= 0.5 * log(diagonal[j])
            diagonal[j] = 1 / math.sqrt(diagonal[j])
        fill(shift[b], 0.0)
        add_rows(shift[b], loading[:, b], linear)
    _solve(factor, shift, False)
    for b in range(q):
        copy(z[b], shift[b])
        add(z[b], 1.0, white[b])
    _solve(factor, z, True)
    for i in range(r):
        fill(effects[i], 0.0)
        add_rows(effects[i], loading[i], z)
    for b in range(q):
        total -= 0.5 * dot(z[b], z[b])
    return total


@vectorised
def conditional_gradient(
    loading: Matrix,
    linear: Matrix,
    work: Array,
    by_effects: Matrix,
    by_white: Matrix,
    by_loading: Matrix,
) -> None:
    """Reverse `conditional`. The gradient in the effects is replaced by that in the linear term."""
    r, q = loading.shape
    z, shift, by_shift, scaled = work[0], work[1], work[2], work[3 : 3 + r]
    factor, by_factor = work[3 + r : 3 + r + q], work[3 + r + q :]
    for b in range(q):
        fill(by_white[b], 0.0)
        add(by_white[b], -1.0, z[b])
        add_rows(by_white[b], loading[:, b], by_effects)
    _solve(factor, by_white, False)
    for b in range(q):
        copy(by_shift[b], by_white[b])
    _solve(factor, by_shift, True)
    for i in range(r):
        for b in range(q):
            by_loading[i, b] = dot(by_effects[i], z[b]) + dot(linear[i], by_shift[b])
        fill(by_effects[i], 0.0)
        add_rows(by_effects[i], loading[i], by_shift)
    for b in range(q):
        for c in range(b + 1):
            fill(by_factor[b, c], 0.0)
            _subtract_product(by_factor[b, c], z[b], by_white[c])
            _subtract_product(by_factor[b, c], by_shift[b], shift[c])
        add(by_factor[b, b], -1.0, factor[b, b])
    for b in range(q - 1, -1, -1):
        for c in range(b, -1, -1):
            # This becomes the gradient in M's entry; twice that on the diagonal.
            entry = by_factor[b, c]
            _multiply(entry, factor[c, c])
            for k in range(c):
                _subtract_product(by_factor[b, k], entry, factor[c, k])
            for i in range(r):
                by_loading[i, b] += dot(entry, scaled[i, c])
            if c < b:
                for k in range(c + 1):
                    _subtract_product(by_factor[c, k], entry, factor[b, k])
                for i in range(r):
                    by_loading[i, c] += dot(entry, scaled[i, b])
