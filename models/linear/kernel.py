"""A regression's log density from its spectrum: a gradient costs nothing in n, and little in k."""

import math

import numba
import numpy as np

from bayesaudit.data.arrays import Vector
from bayesaudit.models.native import kernel
from bayesaudit.models.priors.noise import log_sd_density

_log_sd_density = numba.njit(cache=True)(log_sd_density)


@kernel
def log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    """``data`` is laid out by `CompressedTarget`."""
    size, n_flat, scales_with_noise, follows_noise = int(data[0]), int(data[1]), data[2], data[3]
    count, residual, log_sd, log_sd_scale, value = data[4], data[5], data[6], data[7], data[8]
    gains, signals, centres, widths, misfits = data[15:].reshape(5, size)
    is_known = len(point) == size
    if not is_known:
        log_sd += log_sd_scale * point[size]
    variance = math.exp(2 * log_sd)
    prior_variance = variance if scales_with_noise else 1.0

    value -= count * log_sd + residual / variance / 2
    by_log_sd = residual / variance - count
    for j in range(size):
        prior_precision = 1 / prior_variance if j >= n_flat else 0.0
        centre, width, misfit = centres[j], widths[j], misfits[j]
        drift = 0.0  # how fast z moves with ln σ while the point stays
        if follows_noise:
            penalty = variance * prior_precision
            precision = gains[j] ** 2 + penalty
            centre, width = gains[j] * signals[j] / precision, math.sqrt(variance / precision)
            misfit = signals[j] * penalty / precision
            shrinkage = 0.0 if scales_with_noise else penalty / precision
            drift = (1 - shrinkage) * width * point[j] - 2 * shrinkage * centre
            value += math.log(width)
            by_log_sd += 1 - shrinkage
        z, error = centre + width * point[j], misfit - gains[j] * width * point[j]
        value -= (error * error / variance + prior_precision * z * z) / 2
        by_z = gains[j] * error / variance - prior_precision * z
        gradient[j] = width * by_z
        by_log_sd += error * error / variance + by_z * drift
        if scales_with_noise and j >= n_flat:
            value -= log_sd
            by_log_sd += prior_precision * z * z - 1
    if is_known:
        return value
    log_prior, its_slope = _log_sd_density(data[9:15], np.float64(log_sd))
    gradient[size] = log_sd_scale * (by_log_sd + its_slope)
    return value + log_prior
