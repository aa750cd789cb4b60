"""Starts for clusters that a sample of the rows does not show: small far ones, and close pairs.

Each takes over the component that is least missed.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from bayesaudit.inference.mixture.splitting import splits
from bayesaudit.models.mixture.components import Terms
from bayesaudit.models.mixture.likelihood import expect
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.shape import Shape
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks

_MIN_SAMPLED = 30
"""A component is large if the sample holds this many of its rows."""
_BY_CHANCE = 0.01
"""How many of all the rows may be taken for outlying though the model is right."""
_MAX_ROWS, _MAX_GROUPS, _MAX_REPLACED = 512, 3, 2

type _Outlying = tuple[Matrix, Vector]
"""Rows shaped (m, d), and the squared Mahalanobis distance of each to its nearest component."""


def reseeded(
    problem: MixtureProblem, totals: Matrix, terms: Terms, *, may_empty: bool
) -> list[Matrix]:
    """An optimum's sums of features over all the rows, each time with one component moved."""
    sampled = problem.sample_columns.shape[1] / problem.n_rows
    if not (is_large := totals[:, 0] * sampled >= _MIN_SAMPLED).any():
        return []
    far = list(_far_clusters(problem, totals, terms, is_large))
    if sampled == 1 and not far:
        return []
    close = list(splits(problem, totals, terms, np.flatnonzero(is_large))) if sampled < 1 else []
    losses, merged = _merged(problem, totals, terms.coefficients()[0], is_large)
    is_idle = is_large & (losses * sampled < problem.shape.n_features) & may_empty
    trials = [merged[k] for k in np.argsort(losses) if is_idle[k]][:_MAX_REPLACED]
    for freed in np.argsort(losses)[: 1 if totals[:, 0].min() < 0.5 else _MAX_REPLACED]:
        for sums in far if losses[freed] < np.inf else ():
            trials.append(trial := merged[freed].copy())
            trial[freed] = sums
        for gain, component, parts in sorted(close, key=lambda each: -each[0])[:_MAX_GROUPS]:
            if component != freed and gain > losses[freed]:
                trials.append(trial := merged[freed].copy())
                trial[component] += parts[0] - totals[component]
                trial[freed] = parts[1]
    return trials


def _far_clusters(
    problem: MixtureProblem, totals: Matrix, terms: Terms, is_large: Mask
) -> Iterator[Vector]:
    """The sums of features of groups of rows that no large component explains."""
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
            yield features.sum(axis=1)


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


def _merged(
    problem: MixtureProblem, totals: Matrix, coefficients: Matrix, is_large: Mask
) -> tuple[Vector, Array]:
    """What each component's loss costs, and the sums after the best of the rest takes its rows."""
    sample, each = problem.sample_columns, np.arange(len(totals))
    scores = totals @ coefficients.T
    others = np.where(np.eye(len(totals)) + (totals[:, 0] < 0.5), -np.inf, scores)
    heirs = others.argmax(axis=1)
    merged = np.repeat(totals[None], len(totals), axis=0)
    merged[each, heirs] += totals
    merged[each, each] = 0.0
    # The sample shows what the loss of a large component costs, and its own sums that of a small.
    both, prior = np.concatenate([totals[None], merged]), problem.prior.distribution
    guess = np.full((len(both), *problem.shape.of_blocks), np.eye(problem.shape.size))
    states = prior.updated(problem.shape.moments(both), guess).typical()
    objectives = partial(expect, problem.shape, sample)(states.terms.coefficients())[0]
    on_sample = (objectives[0] - objectives[1:]) * problem.n_rows / sample.shape[1]
    losses = np.where(is_large, on_sample, scores[each, each] - scores[each, heirs])
    losses[np.isinf(others.max(axis=1))] = np.inf
    return losses, merged
