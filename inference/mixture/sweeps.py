"""Compiled Gibbs sweeps: labels given the parameters, then parameters given the labels."""

import math

import numpy as np

from bayesaudit.inference.mixture.kernels import (
    Triple,
    accumulate_statistics,
    cholesky_in_place,
    compiled,
    covariance_of,
    log_sd_prior,
    log_wishart_kernel,
    solve_in_place,
)
from bayesaudit.models.mixture.prior import PriorArrays
from bayesaudit.models.mixture.shape import Shape
from bayesaudit.numerics.arrays import Array, Matrix, Vector


def sweep_seconds(shape: Shape, n_rows: int) -> float:
    """A rough cost of one sweep. Plans use this and never a clock, so that seeds repeat."""
    per_component = 400 + 100 * shape.spans + 15 * shape.size**2 + shape.size**3 / 4
    per_row = 2.5 + shape.components * (0.4 + 0.09 * (shape.n_features + shape.dimension))
    return 1e-9 * (shape.components * per_component + n_rows * per_row)


@compiled
def sweep(
    columns: Matrix,
    prior: PriorArrays,
    precision: Matrix | None,
    forms: Array | None,
    state: Triple,
    thin: int,
    rng: np.random.Generator,
    kept: Matrix,
) -> None:
    """Move one chain's state in place, and flatten it into ``kept`` every ``thin`` sweeps.

    Under the usual priors the means' ``precision`` and the sds' ``forms`` are None, and the code
    for them is never compiled.
    """
    flat = state[0].reshape(-1), state[1].reshape(-1), state[2].reshape(-1)
    uniforms = np.empty(columns.shape[1])
    for draw in range(len(kept)):
        for _ in range(thin):
            for row in range(len(uniforms)):
                uniforms[row] = rng.random()
            moments = accumulate_statistics(columns, state, uniforms)[1]
            _draw_weights(state[0], prior[0], moments[0], rng)
            _draw_covariances(prior, forms, state, moments, rng)
            if precision is None:
                _draw_conjugate_means(prior, state, moments, rng)
            else:
                _draw_independent_means(prior[3], precision, state, moments, rng)
        position = 0
        for part in flat:
            for value in part:
                kept[draw, position] = value
                position += 1


@compiled
def sweep_each(
    columns: Matrix,
    prior: PriorArrays,
    precision: Matrix | None,
    forms: Array | None,
    states: Triple,
    thin: int,
    rng: np.random.Generator,
    kept: Array,
    first: int,
    last: int,
) -> None:
    """`sweep` for every chain in turn. On few rows, a call from Python costs as much as ten."""
    for chain in range(len(kept)):
        state = states[0][chain], states[1][chain], states[2][chain]
        sweep(columns, prior, precision, forms, state, thin, rng, kept[chain][first:last])


@compiled
def _draw_weights(
    log_weights: Vector, concentration: float, counts: Vector, rng: np.random.Generator
) -> None:
    log_total = -np.inf
    for k in range(len(counts)):
        alpha = concentration + counts[k]
        log_weights[k] = math.log(rng.standard_gamma(alpha + 1)) + math.log1p(-rng.random()) / alpha
        log_total = np.logaddexp(log_total, log_weights[k])
    for k in range(len(counts)):
        log_weights[k] -= log_total


@compiled
def _draw_covariances(
    prior: PriorArrays,
    forms: Array | None,
    state: Triple,
    moments: Triple,
    rng: np.random.Generator,
) -> None:
    """With the means integrated out under a conjugate prior, and given them otherwise."""
    _, kappa, df, prior_mean, scales = prior
    (_, means, whiteners), (counts, sums, squares) = state, moments
    (groups, blocks, size, _), spans = whiteners.shape, squares.shape[1]
    scatter = np.empty((size, size))
    for group, block in np.ndindex(groups, blocks):
        count = 0.0
        for a, b in np.ndindex(size, size):
            scatter[a, b] = scales[block, a, b] if forms is None else 0.0
        # The components and spans that share this block.
        for k in range(group, len(counts), groups):
            if not counts[k]:
                continue
            for span in range(block, spans, blocks):
                count += counts[k]
                for a, b in np.ndindex(size, size):
                    entry, i, j = squares[k, span, a, b], span * size + a, span * size + b
                    if kappa:
                        gap_i = sums[k, i] / counts[k] + means[k, i] - prior_mean[i]
                        gap_j = sums[k, j] / counts[k] + means[k, j] - prior_mean[j]
                        entry += kappa * counts[k] / (kappa + counts[k]) * gap_i * gap_j
                        entry -= sums[k, i] * sums[k, j] / counts[k]
                    scatter[a, b] += entry
        if forms is None:
            cholesky_in_place(scatter)
            _draw_whitener(df + count, scatter, whiteners[group, block], rng)
        else:
            for trust in (1.0, 0.0):
                _metropolis(whiteners[group, block], count, scatter, forms[block], trust, rng)


@compiled
def _metropolis(
    whitener: Matrix,
    count: float,
    scatter: Matrix,
    forms: Matrix,
    trust: float,
    rng: np.random.Generator,
) -> None:
    """One step for a covariance whose prior is not inverse-Wishart.

    With ``trust`` 1 it proposes from nearly the likelihood. With 0 it takes a short step from
    where it is, which still moves when the prior disagrees with the rows.
    """
    size, proposed, log_ratio = len(whitener), np.zeros(whitener.shape), 0.0
    inertia = 2.0 * size + 1 + (1 - trust) * size * (count + size)
    df = inertia + trust * count
    for sign, here, there in ((-1.0, whitener, proposed), (1.0, proposed, whitener)):
        covariance = covariance_of(here)
        scale = inertia * covariance + trust * scatter
        factor = scale.copy()
        cholesky_in_place(factor)
        if sign < 0:
            _draw_whitener(df, factor, proposed, rng)
        # The target here, and the inverse-Wishart that would lead from here to there.
        value = log_wishart_kernel(here, count, scatter) + log_sd_prior(covariance, forms)[0]
        value += log_wishart_kernel(there, df + size + 1, scale)
        for a in range(size):
            value += df * math.log(factor[a, a])
        log_ratio += sign * value
    if math.log1p(-rng.random()) < log_ratio:
        for a in range(size):
            for b in range(a + 1):
                whitener[a, b] = proposed[a, b]


@compiled
def _draw_conjugate_means(
    prior: PriorArrays, state: Triple, moments: Triple, rng: np.random.Generator
) -> None:
    _, kappa, _, prior_mean, _ = prior
    (_, means, whiteners), (counts, sums, _) = state, moments
    (groups, blocks, size, _), steps = whiteners.shape, np.empty(means.shape[1])
    for k in range(len(counts)):
        updated_kappa = kappa + counts[k]
        for a in range(len(steps)):
            row, first = whiteners[k % groups, a // size % blocks, a % size], a - a % size
            steps[a] = rng.standard_normal() / math.sqrt(updated_kappa)
            for b in range(first, a):
                steps[a] -= row[b - first] * steps[b]
            steps[a] /= row[a - first]
            centre = (counts[k] * means[k, a] + sums[k, a] + kappa * prior_mean[a]) / updated_kappa
            means[k, a] = centre + steps[a]


@compiled
def _draw_independent_means(
    prior_mean: Vector,
    prior_precision: Matrix,
    state: Triple,
    moments: Triple,
    rng: np.random.Generator,
) -> None:
    (_, means, whiteners), (counts, sums, _) = state, moments
    (groups, blocks, size, _), dimension = whiteners.shape, means.shape[1]
    precision, step = np.empty((dimension, dimension)), np.empty(dimension)
    for k in range(len(counts)):
        for a in range(dimension):
            group, block, first, step[a] = k % groups, a // size % blocks, a - a % size, 0.0
            for b in range(dimension):
                precision[a, b] = prior_precision[a, b]
                step[a] += prior_precision[a, b] * (prior_mean[b] - means[k, b])
            for b, c in np.ndindex(size, size):
                entry = whiteners[group, block, c, a - first] * whiteners[group, block, c, b]
                precision[a, first + b] += counts[k] * entry
                step[a] += entry * sums[k, first + b]
        # With precision = L Lᵀ, the mean moves by L⁻ᵀ (L⁻¹ gradient + noise).
        cholesky_in_place(precision)
        for a in range(dimension):
            for b in range(a):
                step[a] -= precision[a, b] * step[b]
            step[a] /= precision[a, a]
        for a in range(dimension):
            step[a] += rng.standard_normal()
        solve_in_place(step, precision, dimension)
        for a in range(dimension):
            means[k, a] += step[a]


@compiled
def _draw_whitener(df: float, factor: Matrix, whitener: Matrix, rng: np.random.Generator) -> None:
    """Of an inverse-Wishart, from its scale's Cholesky factor, by Bartlett's method in reverse."""
    for a in range(len(factor)):
        square = 2 * rng.standard_gamma((df - len(factor) + 1 + a) / 2)
        whitener[a, a] = math.sqrt(max(square, 1e-200))
        for b in range(a):
            whitener[a, b] = rng.standard_normal()
        solve_in_place(whitener[a], factor, a + 1)
