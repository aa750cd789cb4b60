"""Undoing label switching, by the Kullback-Leibler method for components of Stephens (1997)."""

import math

import numpy as np

from bayesaudit.data.arrays import Array
from bayesaudit.models.blocks import row_blocks
from bayesaudit.models.mixture.components import Components, likeliest_covariances

_MOST_ROUNDS = 20
_PILOT_DRAWS = 400


def relabelled(draws: Components) -> Components:
    """Draws whose components keep their identity, ordered by the first column's mean."""
    return draws.reordered(relabelling(draws))


def relabelling(draws: Components) -> Array:
    """The order, shaped (draws, K), that `relabelled` applies."""
    pilot = draws[:: max(1, len(draws) // _PILOT_DRAWS)]
    sizes = np.sort(np.exp(pilot.log_weights), axis=1)
    pivot = pilot[[np.abs(sizes - np.median(sizes, axis=0)).sum(axis=1).argmin()]]
    order = matching(pilot, pivot)
    for _ in range(_MOST_ROUNDS * (len(draws) > 1)):
        pivot = average(pilot.reordered(order))
        order, before = matching(pilot, pivot), order
        if (order == before).all():
            break
    order = matching(draws, pivot)
    first_means = np.take_along_axis(draws.means[..., 0], order, axis=1).mean(axis=0)
    return order[:, np.argsort(first_means, kind="stable")]


def average(draws: Components) -> Components:
    """The one mixture that is closest to labelled draws, as a batch of one."""
    shape = draws.shape
    moments = shape.moments(draws.expected_features().mean(axis=0, keepdims=True))
    covariances = likeliest_covariances(shape, moments)
    # A component with next to no weight can lose its covariance to rounding.
    guard = 1e-12 * np.trace(covariances, axis1=-2, axis2=-1) + 1e-100
    covariances += guard[..., None, None] * np.eye(shape.size)
    return Components.of(shape, moments.counts, moments.centres, covariances)


def matching(draws: Components, pivot: Components) -> Array:
    """For each draw, the order of its components that is closest to the pivot's, a batch of one."""
    shape, coefficients = draws.shape, pivot.terms.coefficients()[0]
    orders = np.empty(draws.log_weights.shape, dtype=np.intp)
    for block in row_blocks(len(draws), shape.components * shape.n_features):
        fits = draws[block].expected_features() @ coefficients.T
        places = fits.argmax(axis=2)
        orders[block] = np.argsort(places, axis=1)
        clashes = (np.sort(places, axis=1) != np.arange(shape.components)).any(axis=1)
        if clashes.any():
            from scipy.optimize import linear_sum_assignment

            orders[block][clashes] = [linear_sum_assignment(-fit.T)[1] for fit in fits[clashes]]
    return orders


def log_mirror_modes(orders: Array) -> float:
    """ln of how many mirror images of an approximation are really distinct.

    ``orders`` is the `relabelling` of its draws. If they all agree, each of the K! images is a
    mode of its own. Their entropy bounds the overlap, so an ELBO plus this is still a bound.
    """
    frequencies = np.unique(orders, axis=0, return_counts=True)[1]
    if len(frequencies) > len(orders) / 10 > 1:
        # Too many orders to count: the sum over places is at least their entropy.
        entropy = sum(_entropy(np.unique(place, return_counts=True)[1]) for place in orders.T)
    else:
        entropy = _entropy(frequencies)
    return max(math.lgamma(orders.shape[1] + 1) - entropy, 0.0)


def _entropy(frequencies: Array) -> float:
    shares = frequencies / frequencies.sum()
    return float(-(shares * np.log(shares)).sum())
