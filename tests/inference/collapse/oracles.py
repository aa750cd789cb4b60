"""Posteriors by dense linear algebra and brute force, sharing no code with the product."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp


@dataclass(frozen=True)
class Truth:
    """Means and sds in the order in which the oracle was given the parameters."""

    log_evidence: float
    mean: np.ndarray
    sd: np.ndarray


def gaussian(y, design, prior_mean, prior_cov, noise_sd):
    """The evidence and the posterior's mean and variances, in the space of the observations."""
    reach = prior_cov @ design.T
    covariance = design @ reach + np.diag(np.broadcast_to(noise_sd, len(y)) ** 2)
    miss = y - design @ prior_mean
    solved = np.linalg.solve(covariance, np.column_stack([miss, reach.T]))
    log_evidence = -0.5 * (miss @ solved[:, 0] + np.linalg.slogdet(2 * np.pi * covariance)[1])
    variances = np.diag(prior_cov - reach @ solved[:, 1:])
    return log_evidence, prior_mean + reach @ solved[:, 0], variances


def over_scales(given, *axes):
    """``given(*scales)`` is (their log prior, the arguments of `gaussian`). Axes are of logs."""
    logs, means, variances = [], [], []
    for point in itertools.product(*axes):
        log_prior, arguments = given(*np.exp(point))
        log_evidence, mean, variance = gaussian(*arguments)
        logs.append(log_evidence + log_prior + sum(point))
        means.append([*mean, *np.exp(point)])
        variances.append([*variance, *np.zeros(len(point))])
    return _mixed(np.array(logs), np.array(means), np.array(variances), axes)


def brute_force(log_density, *axes):
    """Of a vectorised density on an even grid."""
    points = [each.ravel() for each in np.meshgrid(*axes, indexing="ij")]
    return _mixed(log_density(*(each[:, None] for each in points)), np.transpose(points), 0, axes)


def _mixed(logs, means, variances, axes):
    weights = np.exp(logs - logsumexp(logs))
    mean = weights @ means
    log_cell = sum(np.log(axis[1] - axis[0]) for axis in axes)
    return Truth(
        logsumexp(logs) + log_cell, mean, np.sqrt(weights @ ((means - mean) ** 2 + variances))
    )


def log_normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


def log_half_normal(x, sd):
    return log_normal(x, 0, sd) + np.log(2)
