"""The log density and its gradient, compiled once for every covariance type and prior.

`target` lays out the point and the data. Importing this loads Numba, so import it late.
"""

import math

import numpy as np

from bayesaudit.inference.mixture.accumulate import accumulate_statistics
from bayesaudit.inference.mixture.small_matrices import (
    covariance_of,
    log_sd_prior,
    log_wishart_kernel,
)
from bayesaudit.models.priors.noise import FORM_SIZE
from bayesaudit.numerics.arrays import Vector
from bayesaudit.numerics.native import kernel


@kernel
def log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    """ln p(parameters, rows) + ln|Jacobian|."""
    # The data. A κ of 0 means independent means, and forms mean sds that are not inverse-gamma.
    count, dimension, groups, blocks = int(data[0]), int(data[1]), int(data[2]), int(data[3])
    size, n_rows, has_forms = int(data[4]), int(data[5]), int(data[6])
    concentration, kappa, df, value = data[7], data[8], data[9], data[10]
    at_precision = 11 + dimension
    at_scales = at_precision + (0 if kappa else dimension * dimension)
    at_forms = at_scales + blocks * size * size
    at_columns = at_forms + has_forms * blocks * size * FORM_SIZE
    scales = data[at_scales:at_forms].reshape((blocks, size, size))
    forms = data[at_forms:at_columns].reshape((has_forms * blocks, size, FORM_SIZE))
    columns = data[at_columns:].reshape((dimension, n_rows))

    # The point.
    log_weights, log_total = np.zeros(count), 0.0
    for k in range(count - 1):
        log_weights[k], log_total = point[k], np.logaddexp(log_total, point[k])
    for k in range(count):
        log_weights[k] -= log_total
        value += concentration * log_weights[k]
    at_whiteners = count - 1 + count * dimension
    means = point[count - 1 : at_whiteners].reshape((count, dimension))
    whiteners, position = np.zeros((groups, blocks, size, size)), at_whiteners
    for block in range(groups * blocks):
        for a in range(size):
            for b in range(a + 1):
                entry = math.exp(point[position]) if a == b else point[position]
                whiteners[block // blocks, block % blocks, a, b] = entry
                position += 1

    # The likelihood, and the slopes in the weights.
    log_likelihood, moments = accumulate_statistics(
        columns, (log_weights, means, whiteners), np.empty(0)
    )
    counts, sums, squares = moments
    value += log_likelihood
    for k in range(count - 1):
        expected = math.exp(log_weights[k]) * (n_rows + count * concentration)
        gradient[k] = counts[k] + concentration - expected

    # The means. A conjugate prior acts on one as κ more rows at the prior's mean would.
    from_rows, from_prior = np.zeros(whiteners.shape), np.zeros(whiteners.shape)
    pooled_counts, gaps = np.zeros((groups, blocks)), np.empty(dimension)
    for k in range(count):
        slopes = gradient[count - 1 + k * dimension :]
        for a in range(dimension):
            gaps[a], slopes[a] = data[11 + a] - means[k, a], 0.0
        if not kappa:
            for a, b in np.ndindex(dimension, dimension):
                pull = data[at_precision + a * dimension + b] * gaps[b]
                slopes[a], value = slopes[a] + pull, value - 0.5 * gaps[a] * pull
        for span in range(dimension // size):
            group, block, first = k % groups, span % blocks, span * size
            pooled_counts[group, block] += counts[k]
            for a in range(size):
                whitened = 0.0
                for b in range(size):
                    from_rows[group, block, a, b] += squares[k, span, a, b]
                    from_prior[group, block, a, b] += kappa * gaps[first + a] * gaps[first + b]
                    total = sums[k, first + b] + kappa * gaps[first + b]
                    whitened += whiteners[group, block, a, b] * total
                for b in range(size):
                    slopes[first + b] += whiteners[group, block, a, b] * whitened

    # The covariances, a block at a time.
    sharing = count * dimension // (size * groups * blocks)
    power = (0.0 if has_forms else df + size + 1) + (sharing if kappa else 0)
    position = at_whiteners
    for each in range(groups * blocks):
        group, block = each // blocks, each % blocks
        whitener, scatter = whiteners[group, block], from_prior[group, block]
        if not has_forms:
            for a, b in np.ndindex(size, size):
                scatter[a, b] += scales[block, a, b]
        value += log_wishart_kernel(whitener, power, scatter)
        for a, b in np.ndindex(size, size):
            scatter[a, b] += from_rows[group, block, a, b]
        if has_forms:
            covariance = covariance_of(whitener)
            part, by_variance = log_sd_prior(covariance, forms[block])
            value += part
            for a, b, c in np.ndindex(size, size, size):
                scatter[a, b] += 2 * covariance[a, c] * by_variance[c] * covariance[c, b]
        for a in range(size):
            for b in range(a + 1):
                descent = 0.0
                for c in range(a + 1):
                    descent += whitener[a, c] * scatter[c, b]
                gradient[position + b] = -descent
            position += a
            jacobian = a - 2 * size
            value += jacobian * point[position]
            counted = pooled_counts[group, block] + power + jacobian
            gradient[position] = counted + gradient[position] * whitener[a, a]
            position += 1
    return value if math.isfinite(value) else -math.inf
