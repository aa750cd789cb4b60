"""Each family's compiled log likelihood, as a function of every row's linear predictor η.

A kernel's point is η and then the shape parameters. It returns the sum over the rows, each times
its frequency. Its second argument is longer than a gradient by n: there it leaves each row's own
value, less what `RowLikelihood.constants` holds. ``psi`` is the digamma function.
"""

import math

import numpy as np

from bayesaudit.numerics.arrays import Vector
from bayesaudit.numerics.compilation import cfunc, jit
from bayesaudit.numerics.elementary import exp, log, log1p, log_gamma, log_normal_cdf, softplus
from bayesaudit.numerics.native import KERNEL_SIGNATURE, part

_likelihood = cfunc(KERNEL_SIGNATURE, error_model="numpy", fastmath={"reassoc", "contract"})
_FAR = 1e100
"""The cut points beyond the first and the last category."""


@jit
def _rows(data: Vector, results: Vector) -> tuple[int, Vector, Vector, Vector, Vector]:
    """n; the responses, sizes and frequencies; and the place for the rows' values."""
    y = part(data, 0)
    return len(y), y, part(data, 1), part(data, 2), results[len(results) - len(y) :]


@_likelihood
def gaussian(point: Vector, gradient: Vector, data: Vector) -> float:
    n, y, sizes, frequencies, values = _rows(data, gradient)
    inverse, log_sd, total, by_sd = 1 / point[n], log(point[n]), part(data, 3)[0], 0.0
    for i in range(n):
        z = (y[i] - point[i]) * sizes[i] * inverse
        values[i] = value = -0.5 * z * z - log_sd
        gradient[i] = frequencies[i] * z * sizes[i] * inverse
        total += frequencies[i] * value
        by_sd += frequencies[i] * (z * z - 1)
    gradient[n] = by_sd * inverse
    return total


@_likelihood
def student_t(point: Vector, gradient: Vector, data: Vector) -> float:
    n, y, sizes, frequencies, values = _rows(data, gradient)
    inverse, df, total, by_sd, by_df = 1 / point[n], point[n + 1], part(data, 3)[0], 0.0, 0.0
    (above, psi_above), (below, psi_below) = log_gamma((df + 1) / 2), log_gamma(df / 2)
    height = above - below - 0.5 * log(df / 2) + log(inverse)
    height_by_df = 0.5 * (psi_above - psi_below - 1 / df)
    for i in range(n):
        z = (y[i] - point[i]) * sizes[i] * inverse
        log_term, weighted = log1p(z * z / df), (df + 1) * z / (df + z * z)
        values[i] = value = height - 0.5 * (df + 1) * log_term
        gradient[i] = frequencies[i] * weighted * sizes[i] * inverse
        total += frequencies[i] * value
        by_sd += frequencies[i] * (weighted * z - 1)
        by_df += frequencies[i] * (height_by_df + 0.5 * (weighted * z / df - log_term))
    gradient[n], gradient[n + 1] = by_sd * inverse, by_df
    return total


@_likelihood
def binomial_logit(point: Vector, gradient: Vector, data: Vector) -> float:
    n, y, sizes, frequencies, values = _rows(data, gradient)
    total = part(data, 3)[0]
    for i in range(n):
        normaliser, p = softplus(point[i])
        values[i] = value = y[i] * point[i] - sizes[i] * normaliser
        gradient[i] = frequencies[i] * (y[i] - sizes[i] * p)
        total += frequencies[i] * value
    return total


@_likelihood
def binomial_probit(point: Vector, gradient: Vector, data: Vector) -> float:
    n, y, sizes, frequencies, values = _rows(data, gradient)
    total = part(data, 3)[0]
    for i in range(n):
        failures = sizes[i] - y[i]
        log_p, p_score = log_normal_cdf(point[i]) if y[i] else (0.0, 0.0)
        log_q, q_score = log_normal_cdf(-point[i]) if failures else (0.0, 0.0)
        values[i] = value = y[i] * log_p + failures * log_q
        gradient[i] = frequencies[i] * (y[i] * p_score - failures * q_score)
        total += frequencies[i] * value
    return total


@_likelihood
def binomial_cloglog(point: Vector, gradient: Vector, data: Vector) -> float:
    n, y, sizes, frequencies, values = _rows(data, gradient)
    total = part(data, 3)[0]
    for i in range(n):
        hazard, failures = exp(point[i] if point[i] < 600.0 else 600.0), sizes[i] - y[i]
        q = exp(-hazard)
        # p / hazard, by its series where 1 − q has lost digits.
        series = 1 - hazard / 2 * (1 - hazard / 3 * (1 - hazard / 4 * (1 - hazard / 5)))
        log_p = point[i] + log(series) if hazard < 3e-3 else log1p(-q)
        p_score = q / series if hazard < 3e-3 else hazard * q / (1 - q)
        values[i] = value = y[i] * log_p - failures * hazard
        gradient[i] = frequencies[i] * (y[i] * p_score - failures * hazard)
        total += frequencies[i] * value
    return total


@_likelihood
def poisson(point: Vector, gradient: Vector, data: Vector) -> float:
    n, y, _, frequencies, values = _rows(data, gradient)
    total = part(data, 3)[0]
    for i in range(n):
        mean = exp(point[i])
        values[i] = value = y[i] * point[i] - mean
        gradient[i] = frequencies[i] * (y[i] - mean)
        total += frequencies[i] * value
    return total


@_likelihood
def negative_binomial(point: Vector, gradient: Vector, data: Vector) -> float:
    n, y, _, frequencies, values = _rows(data, gradient)
    shape, total, by_shape = point[n], part(data, 3)[0], 0.0
    log_shape, (below, psi_below) = log(shape), log_gamma(shape)
    for i in range(n):
        log_odds, count = point[i] - log_shape, y[i] + shape
        (normaliser, p), (above, psi_above) = softplus(log_odds), log_gamma(count)
        score = y[i] - count * p
        values[i] = value = above - below + y[i] * log_odds - count * normaliser
        gradient[i] = frequencies[i] * score
        total += frequencies[i] * value
        by_shape += frequencies[i] * (psi_above - psi_below - normaliser - score / shape)
    gradient[n] = by_shape
    return total


@_likelihood
def zero_inflated_poisson(point: Vector, gradient: Vector, data: Vector) -> float:
    n, y, _, frequencies, values = _rows(data, gradient)
    extra, total, by_extra = point[n], part(data, 3)[0], 0.0
    log_ordinary = log1p(-extra)
    for i in range(n):
        mean = exp(point[i])
        by_chance = exp(-mean)
        p_zero = extra + (1 - extra) * by_chance
        is_zero = y[i] == 0
        values[i] = value = log(p_zero) if is_zero else log_ordinary + y[i] * point[i] - mean
        share = (1 - extra) * by_chance / p_zero if is_zero else 1.0
        gradient[i] = frequencies[i] * (y[i] - share * mean)
        total += frequencies[i] * value
        by_extra += frequencies[i] * ((1 - by_chance) / p_zero if is_zero else -1 / (1 - extra))
    gradient[n] = by_extra
    return total


@_likelihood
def gamma(point: Vector, gradient: Vector, data: Vector) -> float:
    n, y, _, frequencies, values = _rows(data, gradient)
    shape, total, by_shape = point[n], part(data, 3)[0], 0.0
    log_shape, (normaliser, psi) = log(shape), log_gamma(shape)
    for i in range(n):
        log_y = log(y[i])
        ratio = exp(log_y - point[i])
        each = log_shape + log_y - point[i] - ratio
        values[i] = value = shape * each - normaliser - log_y
        gradient[i] = frequencies[i] * shape * (ratio - 1)
        total += frequencies[i] * value
        by_shape += frequencies[i] * (each + 1 - psi)
    gradient[n] = by_shape
    return total


@_likelihood
def beta(point: Vector, gradient: Vector, data: Vector) -> float:
    n, y, _, frequencies, values = _rows(data, gradient)
    precision, total, by_precision = point[n], part(data, 3)[0], 0.0
    normaliser, psi = log_gamma(precision)
    for i in range(n):
        p, q = softplus(point[i])[1], softplus(-point[i])[1]
        log_y, log_rest = log(y[i]), log1p(-y[i])
        (a, psi_a), (b, psi_b) = log_gamma(p * precision), log_gamma(q * precision)
        value = normaliser - a - b + (p * precision - 1) * log_y + (q * precision - 1) * log_rest
        values[i], by_a, by_b = value, log_y - psi_a, log_rest - psi_b
        gradient[i] = frequencies[i] * precision * p * q * (by_a - by_b)
        total += frequencies[i] * value
        by_precision += frequencies[i] * (psi + p * by_a + q * by_b)
    gradient[n] = by_precision
    return total


@jit
def _bounded(cuts: Vector) -> Vector:
    bounds = np.empty(len(cuts) + 2)
    bounds[0], bounds[-1] = -_FAR, _FAR
    for at in range(len(cuts)):
        bounds[at + 1] = cuts[at]
    return bounds


@_likelihood
def ordinal_logit(point: Vector, gradient: Vector, data: Vector) -> float:
    """F(b) − F(a) = F(b) (1 − F(a)) (1 − exp(a − b)), whose last factor is free of η."""
    n, y, _, frequencies, values = _rows(data, gradient)
    bounds, total = _bounded(point[n:]), part(data, 3)[0]
    log_gaps, by_bound = np.empty(len(bounds) - 1), np.zeros(len(bounds))
    counts, by_lower = np.zeros(len(log_gaps)), np.empty(n)
    for at in range(len(log_gaps)):
        log_gaps[at] = math.log(-math.expm1(bounds[at] - bounds[at + 1]))
    for i in range(n):
        k = np.uint64(y[i])
        by_lower[i], gradient[i] = bounds[k] - point[i], point[i] - bounds[k + np.uint64(1)]
    for i in range(n):
        (lower, p_lower), (upper, p_upper) = softplus(by_lower[i]), softplus(gradient[i])
        values[i], by_lower[i], gradient[i] = -lower - upper, p_lower, p_upper
    for i in range(n):
        k = np.uint64(y[i])
        values[i] += log_gaps[k]
        counts[k] += frequencies[i]
        by_bound[k] -= frequencies[i] * by_lower[i]
        by_bound[k + np.uint64(1)] += frequencies[i] * gradient[i]
        gradient[i] = frequencies[i] * (by_lower[i] - gradient[i])
        total += frequencies[i] * values[i]
    for at in range(1, len(log_gaps)):
        below = counts[at - 1] / math.expm1(bounds[at] - bounds[at - 1])
        above = counts[at] / math.expm1(bounds[at + 1] - bounds[at])
        gradient[n + at - 1] = by_bound[at] + below - above
    return total


@_likelihood
def ordinal_probit(point: Vector, gradient: Vector, data: Vector) -> float:
    n, y, _, frequencies, values = _rows(data, gradient)
    bounds, total = _bounded(point[n:]), part(data, 3)[0]
    by_bound = np.zeros(len(bounds))
    for i in range(n):
        k = int(y[i])
        # Mirrored into the lower tail, where the difference keeps its digits.
        is_mirrored = bounds[k] + bounds[k + 1] > 2 * point[i]
        sign, near, far = (-1.0, k, k + 1) if is_mirrored else (1.0, k + 1, k)
        log_near, near_score = log_normal_cdf(sign * (bounds[near] - point[i]))
        log_far, far_score = log_normal_cdf(sign * (bounds[far] - point[i]))
        share = -math.expm1(log_far - log_near)
        values[i], weight = log_near + math.log(share), frequencies[i] * sign / share
        by_near, by_far = weight * near_score, -weight * far_score * exp(log_far - log_near)
        by_bound[near] += by_near
        by_bound[far] += by_far
        gradient[i] = -by_near - by_far
        total += frequencies[i] * values[i]
    for k in range(1, len(bounds) - 1):
        gradient[n + k - 1] = by_bound[k]
    return total
