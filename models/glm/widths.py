"""How far clear data widen the default prior of each term's coefficients.

A quasi-likelihood fit without group effects gives each term an estimate and its covariance, and so
an evidence for each width. Where the rows are separated that covariance is vast, the evidence is
flat, and the width stays 1.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.models.glm.families import LINKS, Family
from bayesaudit.models.glm.totals import repeats_of
from bayesaudit.models.priors.default import DEFAULT_WIDTHS
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector

_MAX_STEPS, _MAX_HALVINGS, _RIDGE, _MIN_DECREMENT = 100, 30, 1e-12, 1e-6


@dataclass(frozen=True, eq=False)
class RoughFit:
    """Of coefficients in units of their default prior's sds."""

    estimate: Vector
    covariance: Matrix
    is_separable: bool

    def widths(self, terms: Positions) -> Vector:
        """For each coefficient, the most probable width of its term."""
        found = np.ones(len(terms))
        for term in np.unique(terms):
            own = np.flatnonzero(terms == term)
            noise, axes = np.linalg.eigh(self.covariance[np.ix_(own, own)])
            variances = DEFAULT_WIDTHS.values[:, None] ** 2 + np.maximum(noise, 0)
            misfits = (self.estimate[own] @ axes) ** 2 / variances + np.log(variances)
            best = np.argmax(DEFAULT_WIDTHS.log_weights - misfits.sum(axis=1) / 2)
            found[own] = DEFAULT_WIDTHS.values[best]
        return found


def rough_fit(family: Family, rows: Rows, columns: Array, centre: Array) -> RoughFit:
    """For η = centre + columns·z, by Newton's method under the canonical link."""
    y: Array = rows.observed[:, 0]
    repeats = repeats_of(rows)
    weights: Array = np.ones(len(y)) if repeats is None else repeats
    weights, count = weights if rows.weights is None else rows.weights, weights.sum()
    link = family.link if family.link in ("identity", "log") else "logit"
    if rows.trials is not None:
        y = y / np.maximum(rows.trials, 1)
    size, stretch = columns.shape[1], LINKS[link].scale / LINKS[family.link].scale
    columns, centre = columns * stretch, centre * stretch
    if family.name == "ordinal":
        # Each split of the classes is a binary response, with an intercept of its own.
        splits = np.unique(y[weights > 0])[:-1]
        intercepts = np.eye(len(splits)).repeat(len(y), axis=0)
        columns = np.hstack([np.tile(columns, (len(splits), 1)), intercepts])
        centre = np.tile(centre, len(splits))
        weights = np.tile(weights / max(len(splits), 1), len(splits))
        y = (y > splits[:, None]).ravel() * 1.0
    if link == "identity" or family.name == "gamma":
        unit = np.sqrt(np.average(y**2 if link == "log" else (y - centre) ** 2, weights=weights))
        weights = weights / (unit or 1.0) ** (1 if link == "log" else 2)
    if link == "identity":
        y, centre = y - centre, np.zeros(len(y))

    def loss(eta: Vector) -> float:
        if link == "identity":
            return float(weights @ (eta - y) ** 2 / 2)
        cumulant = LINKS["log"].inverse(eta) if link == "log" else np.logaddexp(0, eta)
        return float(weights @ (cumulant - y * eta))

    z, eta = np.zeros(columns.shape[1]), centre
    ridge = _RIDGE * np.eye(len(z))
    for _ in range(_MAX_STEPS):
        mean = LINKS[link].inverse(eta)
        variance = {"identity": np.ones(len(y)), "log": mean, "logit": mean * (1 - mean)}[link]
        curvature = (columns.T * (weights * variance)) @ columns
        covariance = np.linalg.inv(curvature + ridge * (1 + curvature.diagonal()))
        step = covariance @ (gradient := (weights * (y - mean)) @ columns)
        moves = columns @ step
        if not step @ gradient > _MIN_DECREMENT:
            break
        halvings, now = 0.5 ** np.arange(_MAX_HALVINGS), loss(eta)
        if not (share := next((each for each in halvings if loss(eta + each * moves) < now), 0)):
            break
        z, eta = z + share * step, eta + share * moves
    pearson = weights @ ((y - mean) ** 2 / np.maximum(variance, 1e-300)) / max(count - len(z), 1)
    dispersion = pearson if count > len(z) and not family.is_discrete else max(pearson, 1.0)
    # With no maximum, a step that gains nothing still moves some rows' η by about 1.
    is_separable = family.is_discrete and np.abs(moves[weights > 0]).max(initial=0) > 0.5
    return RoughFit(z[:size], dispersion * covariance[:size, :size], bool(is_separable))
