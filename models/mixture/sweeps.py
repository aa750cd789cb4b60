"""Compiled Gibbs sweeps: labels given the parameters, then parameters given the labels.

Importing this loads Numba, so import it late.
"""

import math

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.models.mixture.gathering import Triple, compiled, gather, inner
from bayesaudit.models.mixture.prior import PriorArrays
from bayesaudit.models.mixture.small_matrices import (
    cholesky,
    inverse,
    log_sd_prior,
    log_wishart_kernel,
    product,
    transposed,
)


@compiled
def record(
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
            moments = gather(columns, state, uniforms)[1]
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


@inner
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


@inner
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
    groups, blocks, size, _ = whiteners.shape
    scatters, pooled_counts = np.zeros(whiteners.shape), np.zeros((groups, blocks))
    for k in range(len(counts)):
        for span in range(squares.shape[1] if counts[k] else 0):
            pooled_counts[k % groups, span % blocks] += counts[k]
            for a in range(span * size, (span + 1) * size):
                for b in range(span * size, (span + 1) * size):
                    entry = squares[k, span, a % size, b % size]
                    if kappa:
                        gap_a = sums[k, a] / counts[k] + means[k, a] - prior_mean[a]
                        gap_b = sums[k, b] / counts[k] + means[k, b] - prior_mean[b]
                        entry += kappa * counts[k] / (kappa + counts[k]) * gap_a * gap_b
                        entry -= sums[k, a] * sums[k, b] / counts[k]
                    scatters[k % groups, span % blocks, a % size, b % size] += entry
    for group in range(groups):
        for block in range(blocks):
            whitener, scatter = whiteners[group, block], scatters[group, block]
            count = pooled_counts[group, block]
            if forms is not None:
                _metropolis(whitener, count, scatter, forms[block], 1.0, rng)
                _metropolis(whitener, count, scatter, forms[block], 0.0, rng)
            else:
                scale = _sum_of(1.0, scales[block], 1.0, scatter)
                _assign(whitener, _draw_whitener(df + count, scale, rng))


@inner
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
    size = len(whitener)
    inertia = 2.0 * size + 1 + (1 - trust) * size * (count + size)
    df = inertia + trust * count
    root = inverse(whitener)
    covariance = product(root, transposed(root))
    outward = _sum_of(inertia, covariance, trust, scatter)
    proposed = _draw_whitener(df, outward, rng)
    root = inverse(proposed)
    proposed_covariance = product(root, transposed(root))
    back = _sum_of(inertia, proposed_covariance, trust, scatter)
    log_ratio = (
        log_wishart_kernel(proposed, count, scatter)
        + log_sd_prior(proposed_covariance, forms)[0]
        - _log_proposal(proposed, df, outward)
        - log_wishart_kernel(whitener, count, scatter)
        - log_sd_prior(covariance, forms)[0]
        + _log_proposal(whitener, df, back)
    )
    if math.log1p(-rng.random()) < log_ratio:
        _assign(whitener, proposed)


@inner
def _draw_conjugate_means(
    prior: PriorArrays, state: Triple, moments: Triple, rng: np.random.Generator
) -> None:
    _, kappa, _, prior_mean, _ = prior
    (_, means, whiteners), (counts, sums, _) = state, moments
    (groups, blocks, size, _), steps = whiteners.shape, np.empty(means.shape[1])
    for k in range(len(counts)):
        strength = kappa + counts[k]
        for a in range(len(steps)):
            row, first = whiteners[k % groups, a // size % blocks, a % size], a - a % size
            steps[a] = rng.standard_normal() / math.sqrt(strength)
            for b in range(first, a):
                steps[a] -= row[b - first] * steps[b]
            steps[a] /= row[a - first]
            centre = (counts[k] * means[k, a] + sums[k, a] + kappa * prior_mean[a]) / strength
            means[k, a] = centre + steps[a]


@inner
def _draw_independent_means(
    prior_mean: Vector,
    prior_precision: Matrix,
    state: Triple,
    moments: Triple,
    rng: np.random.Generator,
) -> None:
    (_, means, whiteners), (counts, sums, _) = state, moments
    (groups, blocks, size, _), dimension = whiteners.shape, means.shape[1]
    for k in range(len(counts)):
        precision, pull = prior_precision.copy(), np.zeros((dimension, 1))
        for a in range(dimension):
            whitener, first = whiteners[k % groups, a // size % blocks], a - a % size
            for b in range(dimension):
                pull[a, 0] += prior_precision[a, b] * (prior_mean[b] - means[k, b])
            for b in range(size):
                for c in range(size):
                    entry = whitener[c, a - first] * whitener[c, b]
                    precision[a, first + b] += counts[k] * entry
                    pull[a, 0] += entry * sums[k, first + b]
        colouring = inverse(cholesky(precision))
        white = product(colouring, pull)
        for a in range(dimension):
            drawn = white[a, 0] + rng.standard_normal()
            for b in range(a + 1):
                means[k, b] += colouring[a, b] * drawn


@inner
def _draw_whitener(df: float, scale: Matrix, rng: np.random.Generator) -> Matrix:
    """Of an inverse-Wishart draw, by Bartlett's decomposition in reverse order."""
    bartlett = np.zeros(scale.shape)
    for a in range(len(scale)):
        square = 2 * rng.standard_gamma((df - len(scale) + 1 + a) / 2)
        bartlett[a, a] = math.sqrt(max(square, 1e-200))
        for b in range(a):
            bartlett[a, b] = rng.standard_normal()
    return product(bartlett, inverse(cholesky(scale)))


@inner
def _log_proposal(whitener: Matrix, df: float, scale: Matrix) -> float:
    """The inverse-Wishart's log density, but for a constant that depends on df alone."""
    value, root = log_wishart_kernel(whitener, df + len(scale) + 1, scale), cholesky(scale)
    for a in range(len(scale)):
        value += df * math.log(root[a, a])
    return value


@inner
def _sum_of(first_weight: float, first: Matrix, second_weight: float, second: Matrix) -> Matrix:
    total = np.empty(first.shape)
    for a in range(len(first)):
        for b in range(len(first)):
            total[a, b] = first_weight * first[a, b] + second_weight * second[a, b]
    return total


@inner
def _assign(target: Matrix, source: Matrix) -> None:
    """As ``target[:] = source``, which takes seconds longer to compile."""
    for a in range(len(target)):
        for b in range(len(target)):
            target[a, b] = source[a, b]
