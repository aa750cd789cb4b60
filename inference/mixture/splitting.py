"""Splitting a component by the method of moments, where all the rows show that it is no Gaussian.

Two clusters that overlap much look like one in a sample, and can still be worth thousands of nats.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from functools import partial

import numpy as np

from bayesaudit.models.mixture.components import Terms
from bayesaudit.models.mixture.likelihood import responsibilities
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.shape import per_block
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.linear_algebra import triangular_inverse

_MAX_SHARE = 0.9
"""Of the variance along the axis: the most that may lie between the two parts."""
_MAX_SKEW = 10.0
"""Of the parts' sizes. The smaller then has a hundredth of the rows."""


def splits(
    problem: MixtureProblem, totals: Matrix, terms: Terms, chosen: Positions
) -> Iterator[tuple[float, int, Matrix]]:
    """For each chosen component that may repay it: the likely gain, and its two parts' sums."""
    shape, moments = problem.shape, problem.shape.moments(totals[chosen])
    spreads = moments.scatter / per_block(moments.counts) + 1e-6 * np.eye(shape.size)
    roots = np.linalg.cholesky(spreads)
    work = partial(_higher_moments, terms, chosen, moments.centres, triangular_inverse(roots))
    higher = problem.reduce(work, operator.add) / per_block(moments.counts)
    skews, excesses = higher[..., -1], higher[..., :-1] - (shape.size + 2) * np.eye(shape.size)
    # The axes to try are the eigenvectors of the kurtosis, and the direction of the skew.
    leaning = skews / (np.linalg.norm(skews, axis=-1, keepdims=True) + 1e-100)
    axes = np.concatenate([np.linalg.eigh(excesses)[1], leaning[..., None]], axis=-1)
    skew, kurtosis = (skews[..., None] * axes).sum(-2), (axes * (excesses @ axes)).sum(-2)
    gains = moments.counts[:, None, None] * (skew**2 / 12 + kurtosis**2 / 48)  # Jarque and Bera
    # Mardia's kurtosis shows two widths about one centre, as in a cluster with heavy tails.
    contrasts = np.trace(excesses, axis1=-2, axis2=-1).mean(-1) / (shape.size * (shape.size + 2))
    by_width = moments.counts * shape.dimension * (shape.size + 2) / 16 * contrasts.clip(0) ** 2
    for at, component in enumerate(chosen):
        best, step = np.unravel_index(gains[at].argmax(), gains[at].shape), 0 * skews[at]
        gain, (span, axis) = max(gains[at][best], by_width[at]), best
        # Half of what BIC charges for a component.
        if gain < shape.n_features * math.log(problem.n_rows) / 4:
            continue
        step[span] = roots[at, span] @ axes[at, span, :, axis]
        weights, means, variances = _two_parts(skew[at][best], kurtosis[at][best])
        blocks = spreads[at] + per_block(variances - 1) * shape.outer(step.ravel())
        if gain == by_width[at]:
            weights, means, variances = _two_parts(0.0, 3 * contrasts[at])
            blocks = per_block(variances) * spreads[at]
        parts = shape.features((moments.centres[at] + np.outer(means, step)).T).T
        parts[:, 1 + shape.dimension :] += shape.packed(blocks)
        yield gain, component, moments.counts[at] * weights[:, None] * parts


def _higher_moments(
    terms: Terms, chosen: Positions, centres: Matrix, whiteners: Array, columns: Matrix
) -> Array:
    """The sums of |u|² u (uᵀ, 1) over each component's whitened rows u, block by block."""
    shape = terms.shape
    sums = np.zeros((*whiteners.shape[:-1], shape.size + 1))
    for block in row_blocks(columns.shape[1], 4 * centres.size):
        gaps = (columns[:, block] - centres[..., None]).reshape(*whiteners.shape[:-1], -1)
        white = whiteners @ gaps
        shares = responsibilities(terms, columns[:, block])[0, chosen, None]
        weighted = white * (shares * np.square(white).sum(axis=-2))[..., None, :]
        sums[..., :-1] += weighted @ white.mT
        sums[..., -1] += weighted.sum(axis=-1)
    return sums


def _two_parts(skew: float, kurtosis: float) -> tuple[Vector, Vector, Vector]:
    """Weights, means and variances that make a unit variance with this skew and excess kurtosis."""
    if kurtosis > 8 * abs(skew):
        gap = math.sqrt(min(kurtosis / 3, _MAX_SHARE))
        return np.full(2, 0.5), np.zeros(2), np.array([1 - gap, 1 + gap])
    # With equal variances, the share t that lies between the parts solves Pearson's cubic.
    roots = np.roots([2, 0, kurtosis, -(skew**2)])
    between = min(float(roots.real.max()), _MAX_SHARE)
    lean = np.clip(skew / between**1.5, -_MAX_SKEW, _MAX_SKEW)
    upper = (1 - lean / math.hypot(lean, 2)) / 2
    means = np.array([-upper, 1 - upper]) * math.sqrt(between / (upper * (1 - upper)))
    return np.array([1 - upper, upper]), means, np.full(2, 1 - between)
