"""Undoing label switching: each draw's components are assigned to those of one pivot.

The loss is the weighted Kullback-Leibler divergence between components, after Stephens's thesis
(1997). It grows only logarithmically far out, since an empty component can lie anywhere.
"""

import math
from dataclasses import replace

import numpy as np

from bayesaudit.inference.solution import Evidence
from bayesaudit.models.mixture.components import Components, likeliest_covariances
from bayesaudit.numerics.arrays import Array
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.logspace import LOG_2PI

_MAX_ROUNDS, _MIN_ROUNDS = 25, 3
_PILOT_DRAWS = 1000
_KNEE = 4.0
"""The divergence, in nats, beyond which the loss flattens."""


def relabelled(draws: Components, pilots: int = _PILOT_DRAWS) -> Components:
    """Draws whose components keep their identity, ordered by the first column's mean."""
    return draws.reordered(relabelling(draws, pilots))


def relabelling(draws: Components, pilots: int = _PILOT_DRAWS) -> Array:
    """The order, shaped (draws, K), that `relabelled` applies. ``pilots`` draws set the pivot."""
    order = matching(draws, pivot_of(draws[:: max(1, len(draws) // pilots)], relabel=True))
    first_means = np.take_along_axis(draws.means[..., 0], order, axis=1).mean(axis=0)
    return order[:, np.argsort(first_means, kind="stable")]


def pivot_of(draws: Components, *, relabel: bool) -> Components:
    """The one mixture closest to the draws, as they are or in their best orders; a batch of one."""
    shape, pilot = draws.shape, draws[:: max(1, len(draws) // _PILOT_DRAWS)]
    weights, features = np.exp(pilot.log_weights), pilot.expected_features()
    sizes = np.sort(weights, axis=1) if relabel else weights
    pivot = pilot[[np.abs(sizes - np.median(sizes, axis=0)).sum(axis=1).argmin()]]
    draw = np.arange(len(pilot))[:, None]
    place: Array = np.tile(np.arange(shape.components), (len(pilot), 1))
    order = place
    for done in range(_MAX_ROUNDS * (len(draws) > 1)):
        divergences, before = _divergences(pilot, features, pivot), order
        order = _assigned(weights, divergences, pivot) if relabel else place
        if done >= _MIN_ROUNDS and (order == before).all():
            break
        influences = weights[draw, order] / (1 + divergences[draw, order, place] / _KNEE)
        influences /= influences.max(axis=0) if shape.groups > 1 else 1.0
        moments = shape.moments(np.einsum("sk,skf->kf", influences, features[draw, order])[None])
        covariances = likeliest_covariances(shape, moments)
        # A component far from the origin can lose its thinnest direction to rounding.
        guard = 1e-12 * np.trace(covariances, axis1=-2, axis2=-1) + 1e-100
        covariances += guard[..., None, None] * np.eye(shape.size)
        shares = weights[draw, order].mean(axis=0, keepdims=True)
        pivot = Components.of(shape, shares, moments.centres, covariances)
    return pivot


def matching(draws: Components, pivot: Components) -> Array:
    """For each draw, the order of its components that is closest to the pivot's."""
    orders = np.empty(draws.log_weights.shape, dtype=np.intp)
    for block in row_blocks(len(draws), draws.shape.components * draws.shape.n_features):
        some = draws[block]
        divergences = _divergences(some, some.expected_features(), pivot)
        orders[block] = _assigned(np.exp(some.log_weights), divergences, pivot)
    return orders


def _divergences(draws: Components, features: Array, pivot: Components) -> Array:
    """From each draw's components to the pivot's, shaped (draws, K, K)."""
    log_densities = features @ pivot.terms.coefficients()[0].T - pivot.log_weights
    entropies = (draws.shape.dimension * (LOG_2PI + 1) - draws.log_dets) / 2
    return np.maximum(-log_densities - entropies[..., None], 0.0)


def _assigned(weights: Array, divergences: Array, pivot: Components) -> Array:
    """Only the few draws in which two components favour one place need the Hungarian method."""
    from scipy.optimize import linear_sum_assignment

    losses = _KNEE * np.log1p(divergences / _KNEE) - pivot.log_weights
    places = losses.argmin(axis=2)
    orders = np.argsort(places, axis=1)
    for draw in np.flatnonzero((np.sort(places, axis=1) != np.arange(places.shape[1])).any(axis=1)):
        orders[draw] = linear_sum_assignment(weights[draw] * losses[draw].T)[1]
    return orders


def with_mirror_modes(evidence: Evidence, orders: Array) -> Evidence:
    """An estimate made at one mode, raised by up to ln K! for the images of that mode.

    ``orders`` is the relabelling of the approximation's draws.
    """
    if orders.shape[1] == 1:
        return evidence
    value = evidence.value + log_mirror_modes(orders)
    return replace(evidence, value=value, method=f"{evidence.method}, with mirror modes")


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
