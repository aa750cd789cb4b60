"""The default prior: a weak normal-inverse-Wishart, the same for every K so that evidences compare.

Its scale starts from the columns' widths. No single column need show a narrow cluster, so it is
then narrowed for groups of rows that lie apart, and for thin clusters that pilot fits find.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesaudit.models.mixture.components import StandardUnits
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.kmeans import kmeans_starts
from bayesaudit.models.mixture.likelihood import expect, responsibilities
from bayesaudit.models.mixture.prior import MixturePrior, conjugate_prior
from bayesaudit.models.mixture.screening import MAX_PILOT_ROWS, DataProfile
from bayesaudit.models.mixture.shape import Moments, Shape, per_block
from bayesaudit.numerics.arrays import Matrix

_KAPPA = 0.01
"""The means spread over ten sds of the data, or as far as the furthest row."""
_CLIP = 6.0
"""In widths. No outlier or far cluster may set the correlations."""
_MAX_SHARE = 0.05
"""Of a group's scatter: the most that the prior may add to it."""
_TIED = 1e-5
"""A group with less of the prior's variance is tied values, which the prior must keep wide."""
_NEIGHBOURS, _REACH = 8, 4.0
"""Two rows are joined if each lies within 4 times the volume that holds the other's 8 nearest.
Chance alone then hardly ever cuts off a clump, even in one column."""

PILOT_COMPONENTS = (2, 6)
"""Many components may cut a thin cluster into pieces, and few may not reach it."""
_PILOT_SHARE, _PILOT_FLOOR = 1e-3, 1e-7
"""A pilot fit's prior has this share of the scale, and only enough else to stay proper."""
_RUNS, _MAX_STEPS, _MIN_GAIN = 4, 40, 0.1
_MAX_FEATURES = 100
_MAX_WIDTHS = 100
"""Further rows would leave a pilot's narrow components too few digits."""
_PROBES, _MIN_ROWS = 128, 12
_BY_CHANCE, _MAX_CLUMP = 10.0, 50
"""The nats that a chance clump may gain by being thin, beyond half a nat for each parameter.
Past that many rows, chance explains ever less."""


def default_prior(
    units: StandardUnits, concentration: float, profile: DataProfile, far_rows: Matrix
) -> tuple[MixturePrior, list[Matrix]]:
    """The prior, and the rows (d, m) of each thin cluster that it allows for."""
    shape, rows = units.shape, units.standard(profile.sample).T
    # Until it is put in standard units, the scale is in widths. A spherical covariance's differ.
    values = (profile.sample - profile.medians) / profile.widths
    widths = profile.widths / units.scale
    rounding = np.diag((profile.rounding_spreads / units.scale) ** 2)
    # The prior's mean precision is df / scale. If that outgrew the rows' own with the columns, a
    # component would cost so much evidence that clusters far apart would merge.
    worth = max(1.0, shape.size / 2 - 1)
    apart = isolated_groups(values) + isolated_groups((far_rows - profile.medians) / profile.widths)
    scale = _narrowed(worth * _correlation(values), apart, min_rows=worth + 2)
    thin = _thin_clusters(shape, rows, scale * np.outer(widths, widths), rounding)
    scale = _narrowed(scale, [cluster / widths for cluster in thin], min_rows=worth + 2)
    kappa, scale = _kappa(profile, values, scale), scale * np.outer(widths, widths) + rounding
    df = shape.dimension + 2.0
    distribution = conjugate_prior(shape, concentration, rows.mean(axis=0), kappa, df, scale)
    return MixturePrior(units, distribution, is_default=True), [cluster.T for cluster in thin]


def _correlation(values: Matrix) -> Matrix:
    """Shrunk a little, so that it is positive definite."""
    clipped = np.clip(values, -_CLIP, _CLIP)
    clipped -= clipped.mean(axis=0)
    clipped /= np.maximum(np.linalg.norm(clipped, axis=0), 1e-100)
    correlation = len(values) / sum(values.shape) * (clipped.T @ clipped)
    np.fill_diagonal(correlation, 1.0)
    return correlation


def _kappa(profile: DataProfile, values: Matrix, scale: Matrix) -> float:
    gaps = (values - values.mean(axis=0)).T
    # The data's variance in units of the scale: in the widest column, or over all directions.
    by_column = (profile.sds / profile.widths) ** 2 / np.diag(scale)
    kappa = _KAPPA / max(by_column.max(), (gaps * np.linalg.solve(scale, gaps)).mean())
    # A cluster of a few far rows hardly moves the sds, and a prior that fell short would widen it.
    # The reach is rounded, so that a saved prior does not give away the furthest row.
    reaches = 2 ** np.log2(profile.reaches.clip(1)).round()
    return float(min(kappa, (np.diag(scale) / reaches**2).min()))


def _narrowed(scale: Matrix, groups: list[Matrix], min_rows: float) -> Matrix:
    """``scale``, shrunk in each direction in which it would visibly widen a group of rows.

    It may always hold the scatter of ``min_rows`` of the group's rows.
    """
    for group in groups:
        (count, size), gaps = group.shape, group - group.mean(axis=0)
        gaps *= np.sqrt(max(_MAX_SHARE, min_rows / count))
        if count < 3 * (size + 1):
            # So few rows are thin in some direction by chance, so only the columns count.
            factors = _shrinkage(np.square(gaps).sum(axis=0) / np.diag(scale))
            scale = scale * np.outer(factors, factors)
        else:
            cholesky = np.linalg.cholesky(scale)
            white = np.linalg.solve(cholesky, gaps.T)
            ratios, axes = np.linalg.eigh(white @ white.T)
            cholesky = cholesky @ axes * _shrinkage(ratios)
            scale = cholesky @ cholesky.T
    return scale


def _shrinkage(ratios: Matrix) -> Matrix:
    return np.sqrt(np.where(ratios > _TIED, np.minimum(ratios, 1.0), 1.0))


def _distinct(rows: Matrix) -> Matrix:
    """Those among at most `MAX_PILOT_ROWS`, evenly spaced."""
    return np.unique(rows[:: max(-(-len(rows) // MAX_PILOT_ROWS), 1)], axis=0)


def isolated_groups(rows: Matrix) -> list[Matrix]:
    """The connected parts of the rows' mutual neighbour graph, with their nearest strays."""
    from scipy.sparse import csgraph, csr_array
    from scipy.spatial.distance import cdist

    points = _distinct(rows)
    if len(points) <= _NEIGHBOURS:
        return []
    squares = cdist(points, points, "sqeuclidean")
    radii = np.partition(squares, _NEIGHBOURS, axis=1)[:, _NEIGHBOURS]
    # The margin keeps rounded values, whose distances tie, from being judged by rounding error.
    is_near = squares <= 1.001 * _REACH ** (2 / points.shape[1]) * radii
    labels = csgraph.connected_components(csr_array(is_near & is_near.T), directed=False)[1]
    is_stray = np.bincount(labels)[labels] <= _NEIGHBOURS
    if is_stray.all():
        return [points]
    labels[is_stray] = labels[np.where(is_stray, np.inf, squares[is_stray]).argmin(axis=1)]
    return [points[labels == label] for label in np.unique(labels)]


def _thin_clusters(shape: Shape, rows: Matrix, scale: Matrix, rounding: Matrix) -> list[Matrix]:
    """Clusters that ``scale`` would widen. The pilots are seeded, and their sizes are not K."""
    if shape.covariance == "tied" or shape.n_features > _MAX_FEATURES:
        return []
    points = _distinct(rows[np.abs(rows).max(axis=1) < _MAX_WIDTHS])
    size, found = shape.dimension, []
    floor = rounding + _PILOT_FLOOR * np.eye(size)
    for count in PILOT_COMPONENTS:
        if len(points) >= count * _MIN_ROWS:
            pilot = replace(shape, components=count)
            prior = partial(conjugate_prior, pilot, 2.0, np.zeros(size), _PILOT_FLOOR, size + 2.0)
            found += _widened(points, prior(scale + floor), prior(_PILOT_SHARE * scale + floor))
    # Tied values have no width of their own, and the prior must keep them wide.
    return [each for each in found if (each == np.median(each, axis=0)).mean(axis=0).max() < 0.5]


def _widened(points: Matrix, wide: DirichletNIW, narrow: DirichletNIW) -> list[Matrix]:
    """The rows of each component under the prior ``narrow`` that fits worse under ``wide``."""
    shape, moments = wide.shape, _pilot_fit(points, narrow)
    own, widened = narrow.updated(moments), wide.updated(moments)
    # Trial k widens component k alone, and the last widens none.
    is_wide = per_block(np.eye(shape.components + 1, shape.components, dtype=bool))
    trials = own[np.zeros(len(is_wide), np.intp)]
    trials = replace(trials, scales=np.where(is_wide, widened.scales, own.scales))
    log_likelihoods = expect(shape, points.T, trials.typical().terms.coefficients())[0]
    counts = moments.counts[0]
    by_chance = (shape.n_features / 2 + _BY_CHANCE) / np.maximum(counts / _MAX_CLUMP, 1.0) ** 2
    is_thin = log_likelihoods[-1] - log_likelihoods[:-1] > by_chance
    is_thin &= counts >= max(_MIN_ROWS, 5 * (shape.size + 1))
    shares = responsibilities(own.typical().terms, points.T)[0]
    # A systematic sample by responsibility. The likeliest rows alone would be too thin.
    return [points[np.diff(each.cumsum().round(), prepend=0) > 0] for each in shares[is_thin]]


def _pilot_fit(points: Matrix, prior: DirichletNIW) -> Moments:
    """The best of a few short runs of EM, each with one component at a dense spot."""
    shape, objectives = prior.shape, np.full(_RUNS, -np.inf)
    totals = kmeans_starts(shape, points.T, _RUNS, np.random.default_rng(0))
    totals[:, 0] += totals[:, -1]
    totals[:, -1] = [shape.features(each.T).sum(axis=1) for each in _densest(points)]
    for _ in range(_MAX_STEPS):
        terms = prior.updated(shape.moments(totals)).mode().terms
        log_likelihoods, totals = expect(shape, points.T, terms.coefficients())
        before, objectives = objectives, log_likelihoods + prior.expected_log_density(terms)
        if (objectives - before).max() < _MIN_GAIN:
            break
    return shape.moments(totals[[objectives.argmax()]])


def _densest(points: Matrix) -> list[Matrix]:
    """For each run, ever more rows around a dense spot, where k-means would seldom start."""
    from scipy.spatial.distance import cdist

    distances = cdist(points[:: -(-len(points) // _PROBES)], points)
    radii = np.partition(distances, _MIN_ROWS, axis=1)[:, _MIN_ROWS]
    sizes = np.geomspace(_MIN_ROWS, len(points) / 2, _RUNS).astype(np.intp)
    nearest = distances[np.argsort(radii)[:_RUNS]].argsort(axis=1)
    return [points[order[:size]] for order, size in zip(nearest, sizes, strict=True)]
