"""How far the data widen the default prior of each term's coefficients, or narrow it.

A quasi-likelihood fit without group effects gives each term an estimate and its covariance, and so
an evidence for each width. Where the rows are separated that covariance is vast, the evidence is
flat, and the width stays 1.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.models.glm.families import LINKS, Family
from bayesaudit.models.glm.totals import repeats_of
from bayesaudit.models.linear.level_scales import LOG_SCALES, matched_scale
from bayesaudit.models.priors.default import DEFAULT_WIDTHS
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector

_MAX_STEPS, _MAX_HALVINGS, _RIDGE, _MIN_DECREMENT = 100, 30, 1e-12, 1e-6
_WORKING_SHAPE = 2.0
"""Of the negative binomial. The dispersion makes up for the true one."""
_CENTRAL_SHARE = 0.75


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
    df: float
    """The number of rows, less any effects that were taken out."""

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
        """Of Gaussian rows about their levels' means, where a slope may be far steeper."""
        table, totals = np.column_stack([self.columns, self.y]), np.bincount(levels, self.weights)
        shares = self.weights / totals[levels].clip(1e-300)
        for column in table.T:
            column -= np.bincount(levels, shares * column)[levels]
        df = self.df - np.count_nonzero(totals)
        return replace(self, columns=table[:, :-1], y=table[:, -1], df=df)

    def central(self) -> RoughFit:
        """Without the rows of extreme predictors, which heavy tails may take for outliers."""
        order = np.argsort(distances := np.vecdot(self.columns, self.columns))
        shares = self.weights[order].cumsum() / self.weights.sum()
        is_near = distances <= distances[order[shares.searchsorted(_CENTRAL_SHARE)]] * (1 + 1e-9)
        weights = self.weights * is_near
        return replace(self, weights=weights, df=self.df * weights.sum() / self.weights.sum())

    @property
    def is_separable(self) -> bool:
        """With no maximum, a step that gains nothing still moves some rows' η by about 1."""
        moves = (self.columns @ self._unpenalised[2])[self.weights > 0]
        return self._is_discrete and bool(np.abs(moves).max(initial=0) > 0.5)

    def widths(self, terms: Positions) -> Vector:
        """For each coefficient, the most probable width of its term."""
        found, (estimate, covariance, _) = np.ones(len(terms)), self._unpenalised
        for term in np.unique(terms):
            own = np.flatnonzero(terms == term)
            noise, axes = np.linalg.eigh(self._dispersion * covariance[np.ix_(own, own)])
            variances = DEFAULT_WIDTHS.values[:, None] ** 2 + np.maximum(noise, 0)
            misfits = (estimate[own] @ axes) ** 2 / variances + np.log(variances)
            best = np.argmax(DEFAULT_WIDTHS.log_weights - misfits.sum(axis=1) / 2)
            found[own] = DEFAULT_WIDTHS.values[best]
        return found

    def level_scales(self, widths: Vector, groups: list[tuple[Positions, float]]) -> Vector:
        """For each coefficient, at most 1, by the rule of `models.linear.level_scales`.

        The likelihood is expanded about the posterior's mode, where a level of zeros counts too.
        """
        penalties = np.pad(self._dispersion / widths**2, (0, self.columns.shape[1] - self.size))
        (mode, covariance, _), scales = self._maximum(penalties), np.ones(self.size)
        precisions = np.expm1(-2 * LOG_SCALES)[:, None]
        for own, share in groups:
            if widths[own[0]] == 1:
                noise, axes = np.linalg.eigh(self._dispersion * covariance[np.ix_(own, own)])
                gains = 1 + precisions * np.maximum(noise, 0)
                misfits = np.log(gains) + precisions * (mode[own] @ axes) ** 2 / gains
                scales[own] = matched_scale(-len(own) * LOG_SCALES - misfits.sum(1) / 2) ** share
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
    def _unpenalised(self) -> tuple[Vector, Matrix, Vector]:
        return self._maximum(np.zeros(self.columns.shape[1]))

    @cached_property
    def _dispersion(self) -> float:
        """The scores' variance over their information. Counts vary at least as a Poisson's do."""
        if (df := self.df - self.columns.shape[1]) < 1:
            return 1.0
        _, scores, information = self._rows_at(self.centre + self.columns @ self._unpenalised[0])
        ratio = self.weights @ scores**2 / max(self.weights @ information, 1e-300)
        if self.family == "gaussian":
            ratio *= self.weights.sum() / self.df
        least = float(self._is_discrete)
        if self.family == "negative_binomial":
            least = _WORKING_SHAPE / (_WORKING_SHAPE + self.y.max())
        return max(ratio * self.df / df, least)

    def _maximum(self, penalties: Vector) -> tuple[Vector, Matrix, Vector]:
        """By Newton's method: z, its covariance at a dispersion of 1, and the next step."""
        columns, weights = self.columns, self.weights

        def height(z: Vector) -> float:
            return weights @ self._rows_at(self.centre + columns @ z)[0] - penalties @ z**2 / 2

        z = np.zeros(columns.shape[1])
        for _ in range(_MAX_STEPS):
            _, scores, information = self._rows_at(self.centre + columns @ z)
            curvature = (columns.T * (weights * information)) @ columns
            curvature += np.diag(penalties + _RIDGE * (1 + curvature.diagonal()))
            covariance = np.linalg.inv(curvature)
            step = covariance @ (gradient := (weights * scores) @ columns - penalties * z)
            if not step @ gradient > _MIN_DECREMENT:
                break
            halvings, now = 0.5 ** np.arange(_MAX_HALVINGS), height(z)
            if not (share := next((each for each in halvings if height(z + each * step) > now), 0)):
                break
            z = z + share * step
        return z, covariance, step
