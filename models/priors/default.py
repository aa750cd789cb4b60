"""The default prior: free of units, origins and coding, with a tail that clear data can reach."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.data.collinearity import ROUNDING
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.effects import multiplicands, with_simpler_effects, write_effects
from bayesaudit.numerics.arrays import Matrix, Vector

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from bayesaudit.formula.design import Design

LEVEL_SD = 2.5
"""The prior sd of the fit at the predictors' means, in sds of the response."""

# Standardised columns that differ by less than this are taken as one.
_MIN_SINGULAR_VALUE = 1e-9


@dataclass(frozen=True, eq=False)
class Widths:
    """A prior on the width w that some coordinates share: given it, they are N(0, w²)."""

    values: Vector
    log_weights: Vector

    def __len__(self) -> int:
        return len(self.values)

    @property
    def inflation(self) -> float:
        """The root mean square of w."""
        return math.sqrt(np.exp(self.log_weights) @ self.values**2)

    def log_joint(self, squares: Vector | float, size: int) -> Matrix:
        """ln p(w, z) less its 2π, for ``size`` coordinates with these sums of squares: (·, W)."""
        heights = self.log_weights - size * np.log(self.values)
        return heights - np.multiply.outer(squares, 0.5 / self.values**2)

    def sample(self, rng: np.random.Generator, size: int) -> Vector:
        if len(self) == 1:
            return np.full(size, self.values[0])
        return rng.choice(self.values, size, p=np.exp(self.log_weights))

    def declare(self, name: str, mean: Vector, root: Any, **shape: Any) -> Any:
        """Inside a `pm.Model`: N(mean, w²·root·rootᵀ), with w summed out."""
        import pymc as pm

        given = pm.MvNormal.dist(mean, chol=self.values[:, None, None] * root)
        return pm.Mixture(name, np.exp(self.log_weights), given, **shape)


ONE_WIDTH = Widths(np.ones(1), np.zeros(1))

_ODDS = 32.0 ** -np.arange(20)
DEFAULT_WIDTHS = Widths(np.ldexp(1.0, 2 * np.arange(len(_ODDS))), np.log(_ODDS / _ODDS.sum()))
"""1, 4, 16, … as far as double precision tells columns apart. The weights fall faster than the
variances rise, so that the tail only doubles the prior's variance."""


def default_root(
    design: Design,
    statistics: SufficientStatistics,
    slope_sd: float = 2.5,
    level_sd: float = LEVEL_SD,
) -> Matrix:
    """B such that B·z, with z standard normal, is the default prior at a width of 1.

    ``slope_sd`` is the sd of a level's effect, and of a slope for one sd of its column. Each effect
    is taken net of the simpler ones in its variables, so that no origin or baseline matters.

    The p predictors are the first columns of ``statistics``. B has p + 1 rows, the coefficients of
    [1, predictors − statistics.origin], and a column for each parameter; a term's columns are where
    its coefficients are. B need not be triangular. Column `level_column` is the constant.
    """
    width, first, level = len(design.columns), int(design.has_intercept), level_column(design)
    root = np.eye(width + 1, width + first, first - 1)
    slopes, divisor = root[1:, first:], _divisor(design, statistics)
    if design.is_plain:
        sds = statistics.sizes(design.has_intercept)[:width] / divisor
        slopes *= slope_sd / _or_else(sds, np.abs(statistics.mean[:width]))
    else:
        _standardise(slopes, design, statistics)
        slopes *= slope_sd
    if first:
        root[0, 0], root[0, 1:] = level_sd, -statistics.offset[:width] @ slopes
        return root
    if level is not None:
        constant = slopes[:, level] / slope_sd
        slopes -= np.outer(constant, statistics.mean[:width] @ slopes)
        slopes[:, level] = level_sd * constant
    root[0] = statistics.origin[:width] @ slopes
    return root


def level_column(design: Design) -> int | None:
    """Which column of `default_root` is the intercept, or a category's stand-in for it, if any."""
    if design.has_intercept:
        return 0
    effects = [] if design.is_plain else design.effects
    return int(effects[0].columns) if effects and not effects[0].factors else None


def response_scales(design: Design, statistics: SufficientStatistics) -> Vector:
    """Each response's sd, or root mean square where no constant is fitted."""
    sizes = statistics.sizes(level_column(design) is not None)[len(design.columns) :]
    for name, size in zip(design.responses, sizes, strict=True):
        if not size:
            cause = "there is only one row" if statistics.count == 1 else f"'{name}' is constant"
            raise InputError(
                f"The default prior takes its scale from the sd of '{name}', but {cause}. "
                "Give a prior, such as ba.priors.NormalInverseGamma(mean, cov, shape, scale)."
            )
    return sizes / _divisor(design, statistics)


def noise_unit(statistics: SufficientStatistics) -> float:
    """σ over the noise sd of a row of average weight, so that the weights' units cancel."""
    return math.sqrt(statistics.total_weight / statistics.count)


def _divisor(design: Design, statistics: SufficientStatistics) -> float:
    """What makes a column's size its sd; or its root mean square, where no constant is fitted."""
    df = max(statistics.count - (level_column(design) is not None), 1)
    return noise_unit(statistics) * math.sqrt(df)


def _or_else(sds: ArrayLike, values: ArrayLike) -> Vector:
    """A constant column has no spread, so its value stands in. The data say nothing of it."""
    return np.where(sds, sds, np.where(values, values, 1.0))


def _standardise(slopes: Matrix, design: Design, statistics: SufficientStatistics) -> None:
    """From the identity, to the coefficients of each effect's residual, scaled to an sd of 1."""
    width, is_centred = len(slopes), level_column(design) is not None
    sizes, divisor = statistics.sizes(is_centred)[:width], _divisor(design, statistics)
    factor = statistics.of_columns(is_centred)[:, :width]
    means, rounding = statistics.mean[:width].copy(), statistics.rounding[:width] + ROUNDING * sizes
    groups = list(with_simpler_effects(design.effects))
    # The contrasts of a category that is in no product are never looked at below.
    is_used = np.zeros(width, dtype=bool)
    for effect, own, parents in groups:
        is_used[own], is_used[parents] = effect.has_units or len(parents), True
    changed = [column for column in write_effects(design.effects, slopes) if is_used[column]]
    mixing, columns = slopes[:, changed], np.zeros(factor.shape, order="F")
    columns[:, is_used] = factor[:, is_used] * (sizes > 0)[is_used]
    columns[:, changed], means[changed] = factor @ (mixing * (sizes > 0)[:, None]), means @ mixing
    rounding[changed] = rounding @ np.abs(mixing, out=mixing)
    del mixing

    # Numbers are centred before contrasts multiply them, or an empty cell would see their origin.
    number, contrast = multiplicands(design.effects, width)
    for _, own, parents in reversed(groups):
        if number[own[0]] >= 0:
            alike = parents[np.isin(contrast[parents], contrast[own])]
            alike = alike[np.lexsort([contrast[alike], number[alike]])].reshape(-1, len(own))
            target, others = number[own[0]], number[alike[:, 0]]
            units = np.where(sizes[others], sizes[others], 1.0)
            fitted = np.linalg.lstsq(columns[:, others] / units, columns[:, target])[0] / units
            shares = np.append(fitted, means[target] - means[others] @ fitted)
            for each in (columns, slopes, means):
                each[..., own] -= shares @ each[..., np.vstack([alike, contrast[own]])]

    for effect, own, parents in groups:
        noise = np.linalg.norm(rounding[own])
        if len(parents):
            # The least fit in the prior's own coordinates is the same under every coding.
            fitted = np.linalg.lstsq(columns[:, parents], columns[:, own], _MIN_SINGULAR_VALUE)[0]
            left = columns[:, own] - columns[:, parents] @ fitted
            if np.linalg.norm(left) > noise or not effect.has_units:
                columns[:, own] = left
                slopes[:, own] -= slopes[:, parents] @ fitted
        if effect.has_units:
            size = np.linalg.norm(columns[:, own])
            sd = _or_else(size * (size > noise) / divisor, np.linalg.norm(means[own]))
            columns[:, own] *= effect.contrast_size / sd
            slopes[:, own] *= effect.contrast_size / sd
