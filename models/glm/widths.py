"""How far the data widen the default prior of each term's coefficients, or narrow it.

A quasi-likelihood fit, without random effects, gives each term an estimate and its covariance, and
so an evidence for each width. Where the rows are separated that covariance is vast, the evidence
is flat, and the width stays 1.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.models.glm.families import LINKS, Family
from bayesaudit.models.glm.totals import repeats_of
from bayesaudit.models.linear.level_scales import LOG_SCALES, matched_scale
from bayesaudit.models.priors.default import DEFAULT_WIDTHS
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.logspace import log_sum_exp

_MAX_STEPS, _MAX_HALVINGS, _RIDGE, _MIN_DECREMENT = 100, 30, 1e-12, 1e-6
_WORKING_SHAPE = 2.0
"""Of the negative binomial. The dispersion makes up for the true one."""
_CENTRAL_SHARE = 0.75
_PLAUSIBLE = 0.1
"""The posterior probability from which a width is taken. Too narrow a one would bias the fit."""
_MAX_LEVEL_STEP = 2.0


class _Maximum(NamedTuple):
    z: Vector
    covariance: Matrix
    """At a dispersion of 1."""
    eta: Vector
    moves: Vector
    """In η, of the next step."""


@dataclass(frozen=True, eq=False)
class RoughFit:
    """η = centre + columns·z. The first ``size`` of z are in units of their default prior's sds."""

    family: str
    """That of the working likelihood."""
    y: Array
    columns: Array
    centre: Array
    weights: Array
    size: int
    count: float
    """The number of rows."""
    levels: Positions | None = None
    """Each row's, if each level has a free intercept."""

    @classmethod
    def of(cls, family: Family, rows: Rows, columns: Array, centre: Array) -> RoughFit:
        y: Array = rows.observed[:, 0]
        repeats = repeats_of(rows)
        weights: Array = np.ones(len(y)) if repeats is None else repeats
        weights, count = weights if rows.weights is None else rows.weights, weights.sum()
        size = columns.shape[1]
        if family.link == "identity":
            weights = weights / (np.average((y - centre) ** 2, weights=weights) or 1.0)
            return cls("gaussian", y - centre, columns, np.zeros(len(y)), weights, size, count)
        if family.link == "log":
            name = family.name.removeprefix("zero_inflated_")
            return cls(name, y, columns, centre, weights, size, count)
        stretch = LINKS["logit"].scale / LINKS[family.link].scale
        columns, centre = columns * stretch, centre * stretch
        if rows.trials is not None:
            y = y / np.maximum(rows.trials, 1)
        if family.name == "ordinal":
            # Each split of the classes is a binary response, with an intercept of its own.
            splits = np.unique(y[weights > 0])[:-1]
            intercepts = np.eye(len(splits)).repeat(len(y), axis=0)
            columns = np.hstack([np.tile(columns, (len(splits), 1)), intercepts])
            centre = np.tile(centre, len(splits))
            weights = np.tile(weights / max(len(splits), 1), len(splits))
            y = (y > splits[:, None]).ravel() * 1.0
        name = "binomial" if family.is_discrete else "beta"
        return cls(name, y, columns, centre, weights, size, count)

    def within(self, levels: Positions) -> RoughFit:
        """With an intercept for each level. Effects may be far larger there than over all rows."""
        levels, weights = np.resize(levels, len(self.y)), self.weights
        # A level that has only zeros, or only successes, says nothing of the coefficients.
        for outcome in (self.y, 1 - self.y)[: self._is_discrete + (self.family == "binomial")]:
            weights = weights * (np.bincount(levels, weights * outcome) > 0)[levels]
        return replace(self, levels=levels, weights=weights)

    def central(self) -> RoughFit:
        """Without the rows of extreme predictors, which heavy tails may take for outliers."""
        order = np.argsort(distances := np.vecdot(self.columns, self.columns))
        shares = self.weights[order].cumsum() / self.weights.sum()
        is_near = distances <= distances[order[shares.searchsorted(_CENTRAL_SHARE)]] * (1 + 1e-9)
        weights = self.weights * is_near
        return replace(self, weights=weights, count=self.count * weights.sum() / self.weights.sum())

    @property
    def is_separable(self) -> bool:
        """With no maximum, a step that gains nothing still moves some rows' η by about 1."""
        moves = self._unpenalised.moves[self.weights > 0]
        return self._is_discrete and bool(np.abs(moves).max(initial=0) > 0.5)

    def widths(self, terms: Positions) -> Vector:
        """For each coefficient, the widest plausible width of its term."""
        found, (estimate, covariance, *_) = np.ones(len(terms)), self._unpenalised
        for term in np.unique(terms):
            own = np.flatnonzero(terms == term)
            noise, axes = np.linalg.eigh(self._dispersion * covariance[np.ix_(own, own)])
            variances = DEFAULT_WIDTHS.values[:, None] ** 2 + np.maximum(noise, 0)
            misfits = (estimate[own] @ axes) ** 2 / variances + np.log(variances)
            joint = DEFAULT_WIDTHS.log_weights - misfits.sum(axis=1) / 2
            below = np.exp(joint - log_sum_exp(joint)).cumsum()
            found[own] = DEFAULT_WIDTHS.values[below.searchsorted(1 - _PLAUSIBLE)]
        return found

    def level_scales(self, widths: Vector, groups: list[tuple[Positions, float]]) -> Vector:
        """For each coefficient, at most 1, by the rule of `models.linear.level_scales`.

        The likelihood is expanded about the posterior's mode, where a level of zeros counts too.
        A term that the levels' intercepts leave undetermined gets 0.
        """
        penalties = np.pad(self._dispersion / widths**2, (0, self.columns.shape[1] - self.size))
        (mode, covariance, *_), scales = self._maximum(penalties), np.ones(self.size)
        precisions = np.expm1(-2 * LOG_SCALES)[:, None]
        for own, share in groups:
            if widths[own[0]] == 1:
                noise, axes = np.linalg.eigh(self._dispersion * covariance[np.ix_(own, own)])
                gains = 1 + precisions * np.maximum(noise, 0)
                misfits = np.log(gains) + precisions * (mode[own] @ axes) ** 2 / gains
                scales[own] = matched_scale(-len(own) * LOG_SCALES - misfits.sum(1) / 2) ** share
                scales[own] *= self.levels is None or noise.mean() < 0.5
        return scales

    @property
    def _is_discrete(self) -> bool:
        return self.family in ("binomial", "poisson", "negative_binomial")

    def _rows_at(self, eta: Vector) -> tuple[Array, Array, Array]:
        """Each row's log likelihood, score and information."""
        y, exp, expit = self.y, LINKS["log"].inverse, LINKS["logit"].inverse
        if self.family == "gaussian":
            return -((y - eta) ** 2) / 2, y - eta, np.ones(len(y))
        if self.family == "gamma":
            return -(ratios := y * exp(-eta)) - eta, ratios - 1, np.ones(len(y))
        if self.family == "poisson":
            return y * eta - (mean := exp(eta)), y - mean, mean
        trials: Array | float = 1.0
        if self.family == "negative_binomial":
            trials, eta = y + _WORKING_SHAPE, eta - math.log(_WORKING_SHAPE)
        mean = trials * expit(eta)
        return y * eta - trials * np.logaddexp(0, eta), y - mean, mean * expit(-eta)

    @cached_property
    def _unpenalised(self) -> _Maximum:
        return self._maximum(np.zeros(self.columns.shape[1]))

    @cached_property
    def _dispersion(self) -> float:
        """The scores' variance over their information. Counts vary at least as a Poisson's do."""
        n_levels = 0 if self.levels is None else len(np.unique(self.levels[self.weights > 0]))
        if (df := self.count - self.columns.shape[1] - n_levels) < 1:
            return 1.0
        _, scores, information = self._rows_at(self._unpenalised.eta)
        ratio = self.weights @ scores**2 / max(self.weights @ information, 1e-300)
        if self.family == "gaussian":
            ratio *= self.weights.sum() / self.count
        least = float(self._is_discrete)
        if self.family == "negative_binomial":
            least = _WORKING_SHAPE / (_WORKING_SHAPE + self.y.max())
        return max(ratio * self.count / df, least)

    def _maximum(self, penalties: Vector) -> _Maximum:
        """By Newton's method, with any levels' intercepts eliminated from each step."""

        def height(z: Vector, eta: Vector) -> float:
            return self.weights @ self._rows_at(eta)[0] - penalties @ z**2 / 2

        z, eta = np.zeros(self.columns.shape[1]), self.centre
        for _ in range(_MAX_STEPS):
            _, scores, information = (self.weights * each for each in self._rows_at(eta))
            columns = self.columns - self._level_means(self.columns, information, information)
            ridge = _RIDGE * (1 + information @ self.columns**2)
            curvature = (columns.T * information) @ columns + np.diag(penalties + ridge)
            covariance = np.linalg.inv(curvature)
            step = covariance @ (scores @ columns - penalties * z)
            moves = self._level_means(np.ones(len(eta)), scores, information)
            if self.family != "gaussian":
                moves = np.clip(moves, -_MAX_LEVEL_STEP, _MAX_LEVEL_STEP)
            moves = moves + columns @ step
            if not scores @ moves - (penalties * z) @ step > _MIN_DECREMENT:
                break
            halvings, now = 0.5 ** np.arange(_MAX_HALVINGS), height(z, eta)
            rising = (h for h in halvings if height(z + h * step, eta + h * moves) > now)
            if not (share := next(rising, 0)):
                break
            z, eta = z + share * step, eta + share * moves
        return _Maximum(z, covariance, eta, moves)

    def _level_means(self, values: Array, weights: Vector, information: Vector) -> Any:
        """For each row, its level's weighted sum over that level's information; or else 0."""
        from scipy.sparse import csc_array

        if (levels := self.levels) is None:
            return 0.0
        shares = weights / np.bincount(levels, information)[levels].clip(1e-100)
        return (csc_array((shares, levels, np.arange(len(levels) + 1))) @ values)[levels]
