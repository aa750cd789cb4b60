"""Split-and-merge moves (Ueda et al. 2000), which lead EM from one optimum to a better one.

Steps uphill never mend a fit that splits one cluster and joins two others. So a move merges a
component that is little missed into another, and gives its place to a `_Birth`, or leaves it
empty: VB empties a spare component by itself only if it has no few rows to cling to.
Optima and moves are sums of features, shaped (K, features).
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesaudit.models.mixture.components import Terms
from bayesaudit.models.mixture.likelihood import expect, responsibilities
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.screening import MAX_PILOT_ROWS
from bayesaudit.models.mixture.shape import Shape, per_block
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.linear_algebra import triangular_inverse

_SAMPLE_TRIES, _FULL_TRIES = 4, 2
"""How many components are tried for merging: on the sample, and where each step reads all rows."""
_MIN_SAMPLED = 30
"""A component is large if the sample holds this many of its rows."""
_POWER_STEPS = 5
_BY_CHANCE = 0.01
"""How many of all the rows may be taken for outlying though the model is right."""
_MAX_ROWS, _MAX_GROUPS = 512, 3
_MAX_SHARE = 0.9
"""Of the variance along the axis of a split: the most that may lie between the two parts."""
_MAX_SKEW = 10.0
"""Of the parts' sizes. The smaller then has a hundredth of the rows."""

type _Outlying = tuple[Matrix, Vector]
"""Rows shaped (m, d), and the squared Mahalanobis distance of each to its nearest component."""


@dataclass(frozen=True, eq=False)
class _Birth:
    """Rows that may deserve a component of their own."""

    totals: Vector
    parent: int | None = None
    """The component that they are split from."""
    gain: float = math.inf
    """In nats, where it can be foreseen. A merge that loses more is not tried."""


def sample_moves(
    problem: MixtureProblem,
    totals: Matrix,
    terms: Terms,
    *,
    may_empty: bool,
    may_split: bool,
    rng: np.random.Generator,
) -> list[Matrix]:
    """From an optimum of the sample: to the prior's thin clusters, and to halves of components."""
    stride = max(totals[:, 0].sum() / MAX_PILOT_ROWS, 1.0)  # The clusters are from so many rows.
    features = map(problem.shape.features, problem.thin_clusters)
    births = [_Birth(stride * each.sum(axis=1)) for each in features]
    if may_split:
        births += _halves(totals, terms, problem.sample_columns, rng)
    if not (births or may_empty):
        return []
    losses, merged = _merges(problem, totals, terms)
    return _moves(totals, losses, merged, births, may_empty & (totals[:, 0] >= 0.5), _SAMPLE_TRIES)


def full_moves(
    problem: MixtureProblem, totals: Matrix, terms: Terms, *, may_empty: bool
) -> list[Matrix]:
    """From an optimum of all rows, to what no sample shows: small far clusters, and close pairs."""
    sampled = problem.sample_columns.shape[1] / problem.n_rows
    if not (is_large := totals[:, 0] * sampled >= _MIN_SAMPLED).any():
        return []
    births = list(_far_clusters(problem, totals, terms, is_large))
    if sampled < 1:
        splits = _moment_splits(problem, totals, terms, np.flatnonzero(is_large))
        births += sorted(splits, key=lambda birth: -birth.gain)[:_MAX_GROUPS]
    elif not births:
        return []
    losses, merged = _merges(problem, totals, terms)
    is_idle = is_large & (losses * sampled < problem.shape.n_features)
    return _moves(totals, losses, merged, births, may_empty & is_idle, _FULL_TRIES)


def _moves(
    totals: Matrix, losses: Vector, merged: Array, births: list[_Birth], may_go: Mask, tries: int
) -> list[Matrix]:
    """The cheapest merges: with each birth, and with none where the component ``may_go``."""
    order = [k for k in np.argsort(losses) if losses[k] < np.inf]
    moves = [merged[k] for k in order if may_go[k]][:tries]
    for freed in [totals[:, 0].argmin()] if totals[:, 0].min() < 0.5 else order[:tries]:
        for birth in births:
            if birth.parent != freed and birth.gain > losses[freed]:
                moves.append(move := merged[freed].copy())
                move[freed] = birth.totals
                if birth.parent is not None:
                    move[birth.parent] -= birth.totals
    return moves


def _merges(problem: MixtureProblem, totals: Matrix, terms: Terms) -> tuple[Vector, Array]:
    """What each component's loss costs, and the sums after the best of the rest takes its rows."""
    shape, sample, each = problem.shape, problem.sample_columns, np.arange(len(totals))
    scores, sampled = totals @ terms.coefficients()[0].T, sample.shape[1] / totals[:, 0].sum()
    others = np.where(np.eye(len(totals)) + (totals[:, 0] < 0.5), -np.inf, scores)
    heirs = others.argmax(axis=1)
    merged = np.repeat(totals[None], len(totals), axis=0)
    merged[each, heirs] += totals
    merged[each, each] = 0.0
    # The sample shows what the loss of a large component costs, and its own sums that of a small.
    moments = shape.moments(np.concatenate([totals[None], merged]))
    states = problem.prior.distribution.updated(moments, terms.precisions).typical()
    log_likelihoods = expect(shape, sample, states.terms.coefficients())[0] / sampled
    is_shown = totals[:, 0] * sampled >= _MIN_SAMPLED
    by_sums = scores[each, each] - scores[each, heirs]
    losses = np.where(is_shown, log_likelihoods[0] - log_likelihoods[1:], by_sums)
    losses[np.isinf(others.max(axis=1))] = np.inf
    return losses, merged


def _halves(
    totals: Matrix, terms: Terms, columns: Matrix, rng: np.random.Generator
) -> list[_Birth]:
    """Half of each of the components that look least Gaussian along a long axis."""
    shape, shares = terms.shape, responsibilities(terms, columns)[0]
    counts, centres = shares.sum(axis=1) + 1e-6, shape.moments(totals).centres

    def summed_gaps(weights: Matrix) -> Matrix:
        return weights @ columns.T - weights.sum(axis=1, keepdims=True) * centres

    # Each component's rows along that axis, by a few steps of the power method.
    along = rng.standard_normal(shares.shape)
    for _ in range(_POWER_STEPS):
        axes = summed_gaps(shares * along)
        along = axes @ columns - (axes * centres).sum(axis=1, keepdims=True)
        along /= np.sqrt((shares * along**2).sum(axis=1) / counts + 1e-100)[:, None]
    # One Gaussian's mean distance from its centre is √(2/π) sds.
    surprises = np.abs((shares * np.abs(along)).sum(axis=1) / counts - np.sqrt(2 / np.pi))
    # The two halves lie a step to either side of the centre.
    steps = (summed_gaps(shares * np.sign(along)) / counts[:, None]).T
    tilts = (shape.features(centres.T + steps) - shape.features(centres.T - steps)).T
    halves = totals / 2 + totals[:, :1] / 4 * tilts
    return [_Birth(halves[k], k) for k in np.argsort(-surprises * np.sqrt(counts))[:_SAMPLE_TRIES]]


def _far_clusters(
    problem: MixtureProblem, totals: Matrix, terms: Terms, is_large: Mask
) -> Iterator[_Birth]:
    """Groups of rows that no large component explains."""
    from scipy.special import chdtri

    shape, coefficients, means = problem.shape, terms.coefficients()[0], terms.means[0]
    distances = -2 * coefficients
    distances[:, 0] -= (distances * shape.features(means.T).T).sum(axis=1)
    limit = chdtri(shape.dimension, _BY_CHANCE / problem.n_rows)
    rows, _ = problem.reduce(partial(_outlying, shape, distances[is_large], limit), _furthest)
    for group in _groups(rows, means[is_large]) if len(rows) else ():
        features = shape.features(group.T)
        owners = (coefficients @ features).argmax(axis=0)
        if (totals[owners, 0] > 1.5 * len(group)).mean() < 0.5:
            # It has a component already, which may span two clusters.
            along = (gaps := group - group.mean(axis=0)) @ np.linalg.svd(gaps, False)[2][0]
            features = features[:, along > 0]
        if features.size:
            yield _Birth(features.sum(axis=1))


def _outlying(shape: Shape, distances: Matrix, limit: float, columns: Matrix) -> _Outlying:
    parts = []
    for block in row_blocks(columns.shape[1], shape.n_features):
        nearest = (distances @ shape.features(columns[:, block])).min(axis=0)
        parts.append((columns.T[block][nearest > limit], nearest[nearest > limit]))
    return _furthest(*parts)


def _furthest(*parts: _Outlying) -> _Outlying:
    rows, distances = map(np.concatenate, zip(*parts, strict=True))
    kept = np.argsort(-distances, kind="stable")[:_MAX_ROWS]
    return rows[kept], distances[kept]


def _groups(rows: Matrix, centres: Matrix) -> list[Matrix]:
    """Rows much nearer to one another than to any centre. The most costly to leave come first."""
    from scipy.spatial.distance import cdist

    costs = cdist(rows, centres, "sqeuclidean").min(axis=1)
    is_near = cdist(rows, rows, "sqeuclidean") <= costs[:, None] / 4
    groups: list[Matrix] = []
    while is_near.any() and len(groups) < _MAX_GROUPS:
        members = is_near[(is_near @ costs).argmax()].copy()
        groups.append(rows[members])
        is_near[:, members] = False
    return groups


def _moment_splits(
    problem: MixtureProblem, totals: Matrix, terms: Terms, chosen: Positions
) -> Iterator[_Birth]:
    """Part of each chosen component whose skew or kurtosis over all rows shows it to be two.

    Two clusters that overlap much look like one in a sample, and can be worth thousands of nats.
    """
    shape, moments = problem.shape, problem.shape.moments(totals[chosen])
    spreads = moments.scatter / per_block(moments.counts)
    factors = np.linalg.cholesky(spreads + 1e-6 * np.eye(shape.size))
    work = partial(_higher_moments, terms, chosen, moments.centres, triangular_inverse(factors))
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
        step[span] = factors[at, span] @ axes[at, span, :, axis]
        weight, mean, variance = _upper_part(skew[at][best], kurtosis[at][best])
        blocks = spreads[at] + (variance - 1) * shape.outer(step.ravel())
        if gain == by_width[at]:
            weight, mean, variance = _upper_part(0.0, 3 * contrasts[at])
            blocks = variance * spreads[at]
        part = shape.features((moments.centres[at] + mean * step.ravel())[:, None])[:, 0]
        part[1 + shape.dimension :] += shape.packed(blocks)
        yield _Birth(moments.counts[at] * weight * part, int(component), gain)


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


def _upper_part(skew: float, kurtosis: float) -> tuple[float, float, float]:
    """The weight, mean and variance of one of two Gaussians that make these standard moments."""
    if kurtosis > 8 * abs(skew):
        return 0.5, 0.0, 1 + math.sqrt(min(kurtosis / 3, _MAX_SHARE))
    # With equal variances, the share that lies between the parts solves Pearson's cubic.
    between = min(float(np.roots([2, 0, kurtosis, -(skew**2)]).real.max()), _MAX_SHARE)
    lean = np.clip(skew / between**1.5, -_MAX_SKEW, _MAX_SKEW)
    weight = (1 - lean / math.hypot(lean, 2)) / 2
    return weight, math.sqrt(between * (1 - weight) / weight), 1 - between
