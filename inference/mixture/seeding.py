"""Where runs start: from greedy k-means++ (Arthur and Vassilvitskii 2007), or near an optimum."""

import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.models.mixture.islands import MAX_ISLAND_ROWS
from bayesaudit.models.mixture.shape import Shape
from bayesaudit.numerics.arrays import Array, Matrix, Positions

_ROWS_AT_ONCE = 20_480
"""Runs × rows: more, and fresh memory costs more than the calls that are saved."""
_TRIES = 4
"""How many components are tried for emptying, and for splitting."""
_POWER_STEPS, _MAX_REFINEMENTS = 5, 8
_SHARPNESS = 1e6
"""Times a squared distance, it makes an E-step give each row wholly to its nearest centre."""


def seeded(shape: Shape, columns: Matrix, runs: int, rng: np.random.Generator) -> Array:
    """Coefficients for an E-step, shaped (runs, K, features), for rows shaped (d, n).

    The runs take turns at three measures of distance, none of which depends on units, since
    each hides some clusters. Half are refined by k-means, which favours round ones.
    """
    rows = _Rows.of(columns)
    coefficients = np.zeros((runs, shape.components, shape.n_features))
    at_once = _ROWS_AT_ONCE // columns.shape[1]
    for is_refined, half in ((True, range(0, runs, 2)), (False, range(1, runs, 2))):
        trials = 2 + int(2 * math.log(shape.components)) if is_refined else 2
        for start in range(0, len(half), at_once):
            some = np.array(half[start : start + at_once])
            views = some % len(rows.metrics)
            centres = rows.spread_out(views, shape.components, trials, rng)
            if is_refined:
                rows.refine(views, centres)
            coefficients[some, :, : len(rows.points)] = -_SHARPNESS * rows.planes(views, centres)
    return coefficients


def emptied(totals: Matrix) -> list[Matrix]:
    """An optimum's sums of features without each of its smallest components in turn.

    VB empties a spare component by itself only if it has no few rows to cling to.
    """
    used = np.flatnonzero(totals[:, 0] >= 0.5)
    smallest = used[np.argsort(totals[used, 0])[: min(_TRIES, len(used) - 1)]]
    return [totals * (np.arange(len(totals)) != k)[:, None] for k in smallest]


def replaced(shape: Shape, totals: Matrix, clusters: list[Matrix]) -> list[Matrix]:
    """An optimum's sums with each cluster of rows (d, m) in place of each smallest component."""
    places = np.argsort(totals[:, 0])[:_TRIES, None] == np.arange(len(totals))
    stride = max(totals[:, 0].sum() / MAX_ISLAND_ROWS, 1.0)  # The clusters are from so many rows.
    sums = [stride * shape.features(cluster).sum(axis=1) for cluster in clusters]
    return [np.where(place[:, None], each, totals) for each in sums for place in places]


def resplit(
    shape: Shape, totals: Matrix, columns: Matrix, shares: Matrix, rng: np.random.Generator
) -> list[Matrix]:
    """An optimum's sums, after a component that is little missed takes half of one that seems two.

    Steps uphill never mend a fit that splits one cluster and joins two others (Ueda et al. 2000).
    ``shares`` are the responsibilities (K, n) for the rows in ``columns``, shaped (d, n).
    """
    counts, centres = shares.sum(axis=1) + 1e-6, shape.moments(totals).centres
    # The log likelihood that is lost if the others take over a component's rows and weight.
    losses = -np.log(1 + 1e-9 - shares).sum(axis=1) - counts

    def pulled(weights: Matrix) -> Matrix:
        return weights @ columns.T - weights.sum(axis=1, keepdims=True) * centres

    # Each component's rows along a long axis, by a few steps of the power method.
    along = rng.standard_normal(shares.shape)
    for _ in range(_POWER_STEPS):
        axes = pulled(shares * along)
        along = axes @ columns - (axes * centres).sum(axis=1, keepdims=True)
        along /= np.sqrt((shares * along**2).sum(axis=1) / counts + 1e-100)[:, None]
    # One Gaussian's mean distance from its centre is √(2/π) sds.
    surprises = np.abs((shares * np.abs(along)).sum(axis=1) / counts - np.sqrt(2 / np.pi))
    # The two halves lie a step to either side of the centre.
    steps = (pulled(shares * np.sign(along)) / counts[:, None]).T
    tilts = (shape.features(centres.T + steps) - shape.features(centres.T - steps)).T
    trials, spares = [], np.argsort(losses)[:_TRIES] if counts.min() > 0.5 else [counts.argmin()]
    for split in np.argsort(-surprises * np.sqrt(counts))[:_TRIES]:
        tilt = totals[split, 0] / 2 * tilts[split]
        for spare in spares:
            if spare != split:
                trials.append(trial := totals.copy())
                trial[[split, spare]] = (totals[split] + [tilt, -tilt]) / 2
    return trials


@dataclass(frozen=True, eq=False)
class _Rows:
    """Rows under three metrics. Each run's ``views`` entry says which is its own."""

    points: Matrix
    """A row of ones above the columns."""
    metrics: Array
    """By the columns' widths, by their sds, and by their covariance."""
    norms: Matrix
    """Each row's squared length under each metric."""

    @classmethod
    def of(cls, columns: Matrix) -> "_Rows":
        centred = columns - columns.mean(axis=1, keepdims=True)
        spread = centred @ centred.T / centred.shape[1]
        variances = np.maximum(np.diag(spread), 1e-100)
        whitening = np.linalg.inv(spread + 1e-3 * np.diag(variances))
        metrics = np.array([np.eye(len(spread)), np.diag(1 / variances), whitening])
        norms = np.einsum("van,an->vn", metrics @ columns, columns)
        return cls(np.vstack([np.ones(columns.shape[1]), columns]), metrics, norms)

    def planes(self, views: Positions, centres: Array) -> Array:
        """Times (1, x), the squared distance from x to each centre, less x's own squared length."""
        pulls = (centres @ self.metrics[:, None])[views, np.arange(len(views))]
        return np.concatenate([(pulls * centres).sum(axis=-1, keepdims=True), -2 * pulls], axis=-1)

    def distances(self, views: Positions, centres: Array) -> Array:
        """The `planes` at every row, as one product, where NumPy would make many thin ones."""
        planes = self.planes(views, centres).reshape(-1, len(self.points))
        return (planes @ self.points).reshape(*centres.shape[:2], -1)

    def spread_out(
        self, views: Positions, count: int, trials: int, rng: np.random.Generator
    ) -> Array:
        """Centres (runs, K, d). Each is the best of some rows that lie far from the others."""
        run, rows = np.arange(len(views)), self.points[1:].T
        chosen = [rng.integers(len(rows), size=len(run))]
        nearest = self.distances(views, rows[chosen[0], None])[:, 0]
        for _ in range(count - 1):
            cumulative = (nearest + self.norms[views]).clip(1e-100, np.inf).cumsum(axis=1)
            marks = cumulative[:, -1:] * rng.random((len(run), trials))
            candidates = np.array(list(map(np.searchsorted, cumulative, marks)))
            options = self.distances(views, rows[candidates])
            best = np.minimum(options, nearest[:, None], out=options).sum(axis=2).argmin(axis=1)
            chosen.append(candidates[run, best])
            nearest = options[run, best]
        return rows[np.transpose(chosen)]

    def refine(self, views: Positions, centres: Array) -> None:
        """Steps of k-means, in place, for each run until no centre moves by a tenth of a width."""
        moving = np.arange(len(centres))
        for _ in range(_MAX_REFINEMENTS):
            distances = self.distances(views[moving], centres[moving])
            members = np.equal(distances, distances.min(axis=1, keepdims=True), out=distances)
            sums = members @ self.points.T
            steps = (sums[..., 1:] - sums[..., :1] * centres[moving]) / np.maximum(sums[..., :1], 1)
            centres[moving] += steps
            if not (moving := moving[np.abs(steps).max(axis=(1, 2)) > 0.1]).size:
                break
