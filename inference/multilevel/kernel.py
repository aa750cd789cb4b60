"""The compiled density of a latent Gaussian model, in the coordinates of a `Transport`.

Each block of a *table* follows from its own coordinates and the blocks before it: the scales, the
terms with few levels, the other global parameters, and the terms with many. Global parameters stand
there in a basis of their own. After those blocks come the tape's outputs: the log prior, β and the
shapes.
"""

import math

import numpy as np

from bayesaudit.inference.multilevel import programs
from bayesaudit.inference.multilevel.conditional import conditional, conditional_gradient
from bayesaudit.inference.multilevel.rows import BLOCK_ROWS, add_sparse, row_pass
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.compilation import compiled
from bayesaudit.numerics.native import count_parts, kernel, part, uncounted
from bayesaudit.numerics.vectors import add, add_dots, add_rows, copy, dot, fill

SIZES, ROWS, LOADINGS, OUTPUTS, GLOBALS, RESIDUAL, FIRST_TERM = range(7)
"""The parts of the kernel's data."""


@compiled
def _cut(work: Vector, size: int) -> tuple[Vector, Vector]:
    return work[:size], work[size:]


@compiled
def _residual_parts(data: Vector, size: int) -> tuple[Vector, Matrix, Matrix, Vector, Vector]:
    """The fields of a `ResidualMap`."""
    top, stretches = int(part(data, 0)[0]), part(data, 4)
    mixing, axes = part(data, 2).reshape(top, top), part(data, 3).reshape(len(stretches), size)
    return part(data, 1), mixing, axes, stretches, part(data, 5)


@compiled
def _spread(data: Vector, at: int) -> tuple[int, int, Vector]:
    """Where a term's coordinates lie, and its row of the `ResidualMap`'s spreads."""
    spreads, bounds = part(data, 6), part(data, 7)
    width = len(spreads) // (len(bounds) - 1)
    return int(bounds[at]), int(bounds[at + 1]), spreads[at * width : (at + 1) * width]


@compiled
def _residual_map(data: Vector, point: Vector, white: Vector) -> float:
    """Set ``white``, and return the part of the log Jacobian that varies."""
    shift, mixing, axes, stretches, skews = _residual_parts(data, len(point))
    top, total = len(mixing), 0.0
    fill(white, 0.0)
    add_dots(white, mixing, point)
    for at in range(len(part(data, 7)) - 1):
        start, stop, slopes = _spread(data, at)
        add(white[start:stop], math.exp(dot(slopes, point)), point[start:stop])
        total += (stop - start) * dot(slopes, point)
    for at in range(len(axes)):
        add(white, (stretches[at] - 1) * dot(axes[at], white), axes[at])
    add(white, 1.0, shift)
    for at in range(len(skews)):
        root = math.sqrt(1 + point[at] ** 2)
        add(white[:top], skews[at] * (root - 1), mixing[:, at])
        total += math.log(1 + skews[at] * point[at] / root)
    return total


@compiled
def _residual_gradient(data: Vector, point: Vector, by_white: Vector, gradient: Vector) -> None:
    _, mixing, axes, stretches, skews = _residual_parts(data, len(point))
    top = len(mixing)
    fill(gradient[:top], 0.0)
    add_rows(gradient[:top], by_white, mixing)
    copy(gradient[top:], by_white[top:])
    for at in range(len(axes)):
        add(gradient, (stretches[at] - 1) * dot(axes[at], by_white), axes[at])
    for at in range(len(skews)):
        root = math.sqrt(1 + point[at] ** 2)
        slope = 1 + skews[at] * point[at] / root
        gradient[at] = slope * gradient[at] + skews[at] / (slope * root**3)
    for at in range(len(part(data, 7)) - 1):
        start, stop, slopes = _spread(data, at)
        own = gradient[start:stop]
        add(own, math.expm1(dot(slopes, point)), own)
        add(gradient[: len(slopes)], dot(own, point[start:stop]) + stop - start, slopes)


@compiled
def _term_sizes(term: Vector) -> tuple[int, int, int, int, int, int, int]:
    """r, q and J; where its effects, coordinates and loading begin; and where its work does."""
    s = part(term, 0)
    return int(s[0]), int(s[1]), int(s[2]), int(s[3]), int(s[4]), int(s[5]), int(s[6])


@compiled
def _term_work(term: Vector, work: Vector) -> tuple[Matrix, Matrix, Array]:
    """The linear term, the effects on the levels' own axes, and what `conditional` keeps."""
    r, q, levels, _, _, _, start = _term_sizes(term)
    pair, rest = _cut(work[start:], 2 * r * levels)
    kept = rest[: (r + 2 * q + 3) * q * levels].reshape(r + 2 * q + 3, q, levels)
    return pair[: r * levels].reshape(r, levels), pair[r * levels :].reshape(r, levels), kept


@compiled
def _couplings(term: Vector, size: int) -> tuple[Matrix, Vector]:
    """How the linear term moves with the table's first entries, and with its others."""
    return part(term, 3).reshape(len(part(term, 3)) // size, size), part(term, 4)


@compiled
def _rotate(y: Matrix, axes: Vector, x: Matrix, is_back: bool) -> None:
    """Between the levels and the axes that a term is diagonal on. It may have none of its own."""
    levels = x.shape[1]
    for i in range(len(x)):
        if not len(axes):
            copy(y[i], x[i])
            continue
        fill(y[i], 0.0)
        if is_back:
            add_dots(y[i], axes.reshape(levels, levels), x[i])
        else:
            add_rows(y[i], x[i], axes.reshape(levels, levels))


@compiled
def _term(term: Vector, white: Vector, loadings: Vector, table: Vector, work: Vector) -> float:
    r, q, levels, place, own, at, _ = _term_sizes(term)
    linear, effects, kept = _term_work(term, work)
    flat, (dense, sparse) = linear.reshape(r * levels), _couplings(term, r * levels)
    copy(flat, part(term, 2))
    add_rows(flat, table, dense)
    add_sparse(flat, sparse, table, False)
    loading, curvature = (
        loadings[at : at + r * q].reshape(r, q),
        part(term, 1).reshape(r, r, levels),
    )
    coordinates = white[own : own + q * levels].reshape(q, levels)
    total = conditional(loading, curvature, linear, coordinates, kept, effects)
    _rotate(table[place : place + r * levels].reshape(r, levels), part(term, 5), effects, False)
    return total


@compiled
def _term_gradient(
    term: Vector,
    by_white: Vector,
    loadings: Vector,
    by_loadings: Vector,
    by_table: Vector,
    work: Vector,
) -> None:
    r, q, levels, place, own, at, _ = _term_sizes(term)
    linear, by_effects, kept = _term_work(term, work)
    _rotate(
        by_effects, part(term, 5), by_table[place : place + r * levels].reshape(r, levels), True
    )
    loading, by_loading = loadings[at : at + r * q], by_loadings[at : at + r * q]
    by_own = by_white[own : own + q * levels].reshape(q, levels)
    conditional_gradient(
        loading.reshape(r, q), linear, kept, by_effects, by_own, by_loading.reshape(r, q)
    )
    flat, (dense, sparse) = by_effects.reshape(r * levels), _couplings(term, r * levels)
    add_dots(by_table, dense, flat)
    add_sparse(by_table, sparse, flat, True)


@compiled
def _density(point: Vector, gradient: Vector, data: Vector, work: Vector) -> float:
    point, gradient, data, work = (
        uncounted(point),
        uncounted(gradient),
        uncounted(data),
        uncounted(work),
    )
    sizes, n_terms, size = part(data, SIZES), count_parts(data) - FIRST_TERM, len(point)
    n_scales, n_others, n_few, n_loadings = (
        int(sizes[1]),
        int(sizes[2]),
        int(sizes[3]),
        int(sizes[4]),
    )
    place, own, first_output, n_table = int(sizes[5]), int(sizes[6]), int(sizes[7]), int(sizes[8])
    n_globals, for_loadings, for_outputs = (
        n_scales + n_others,
        part(data, LOADINGS),
        part(data, OUTPUTS),
    )
    centre, basis = (
        part(part(data, GLOBALS), 0),
        part(part(data, GLOBALS), 1).reshape(n_others, n_others),
    )
    regression = part(part(data, GLOBALS), 2).reshape(n_others, place)

    white, work = _cut(work, size)
    table, work = _cut(work, n_table)
    parameters, work = _cut(work, n_globals)
    loadings, work = _cut(work, n_loadings)
    by_loadings, work = _cut(work, n_loadings)
    by_parameters, work = _cut(work, n_globals)
    by_table, work = _cut(work, n_table)
    loadings_work, work = _cut(work, programs.work_size(for_loadings))
    outputs_work, work = _cut(work, programs.work_size(for_outputs))
    rows_work, work = _cut(work, 2 * n_table + 3 * BLOCK_ROWS)
    scales, others = parameters[:n_scales], table[place : place + n_others]

    total = sizes[10] + _residual_map(part(data, RESIDUAL), point, white)
    copy(table[:n_scales], white)
    copy(parameters, centre)
    add(scales, 1.0, white)
    programs.run(for_loadings, scales, loadings, loadings_work)
    for at in range(n_terms + 1):
        if at == n_few:
            copy(others, white[own:])
            add_dots(others, regression, table)
            add_dots(parameters[n_scales:], basis, others)
        if at < n_terms:
            total += _term(part(data, FIRST_TERM + at), white, loadings, table, work)

    if len(gradient) > size:
        copy(gradient[:n_globals], parameters)
        for at in range(n_terms):
            term = part(data, FIRST_TERM + at)
            z, start = _term_work(term, work)[2][0], int(part(term, 0)[7])
            _rotate(gradient[start : start + z.size].reshape(z.shape), part(term, 5), z, False)
        return total

    programs.run(for_outputs, parameters, table[first_output:], outputs_work)
    fill(by_table, 0.0)
    fill(by_parameters, 0.0)
    total += table[first_output] + row_pass(
        part(data, ROWS), table, by_table, int(sizes[9]), rows_work
    )
    by_table[first_output] = 1.0
    programs.pull_back(for_outputs, by_parameters, by_table[first_output:], outputs_work)
    for at in range(n_terms, -1, -1):
        if at < n_terms:
            term = part(data, FIRST_TERM + at)
            _term_gradient(term, white, loadings, by_loadings, by_table, work)
        if at == n_few:
            by_others = white[own : own + n_others]
            copy(by_others, by_table[place:])
            add_rows(by_others, by_parameters[n_scales:], basis)
            add_rows(by_table[:place], by_others, regression)
    programs.pull_back(for_loadings, by_parameters[:n_scales], by_loadings, loadings_work)
    copy(white[:n_scales], by_parameters)
    add(white[:n_scales], 1.0, by_table)
    _residual_gradient(part(data, RESIDUAL), point, white, gradient)
    return total if np.isfinite(total) else -np.inf


@kernel
def latent_kernel(point: Vector, gradient: Vector, data: Vector) -> float:
    """Given a second argument that is too long for a gradient, it writes φ and z there instead."""
    return _density(point, gradient, data, np.empty(int(part(data, SIZES)[0])))
