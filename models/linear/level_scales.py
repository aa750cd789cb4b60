"""The default prior's sd for the effects of a category with many levels.

Each level that varies less than the prior expects costs evidence, and dozens of them can outweigh
a difference that the rows leave in no doubt. So such a term's sd is lowered, but only until the
evidence is that of integrating over it under the JZS prior (Rouder et al. 2012). That stops short
of the best sd by the Occam factor of choosing one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.effects import with_simpler_effects
from bayesaudit.models.linear.size import check_diagonalisable
from bayesaudit.models.priors.default import level_column, noise_unit
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.linear_algebra import column_norms
from bayesaudit.numerics.logspace import log_sum_exp
from bayesaudit.numerics.singular_values import gram_eigen
from bayesaudit.numerics.sparse import contrasts_if_faster

if TYPE_CHECKING:
    from bayesaudit.formula.design import Design

# The sd is never lowered for so few contrasts, and is lowered in full from so many.
_MAX_FEW_CONTRASTS, _MIN_MANY_CONTRASTS = 7, 9
# g, an effect's variance over the noise's, is inverse gamma (1/2, this²/2).
_JZS_SCALE = 0.5
# On a link's scale the noise is taken as logistic, beside a level's usual sd of 2.5.
_LINK_JZS_SCALE = _JZS_SCALE * math.pi / math.sqrt(3) / 2.5
LOG_SCALES = -math.log(2) / 2 * np.arange(24)
_MAX_LOG_G = 16.0
# Several terms take turns, each at the g that the last pass found for the others.
_PASSES = 2
# A sum of squares below this share of the total is lost to rounding.
_MIN_SHARE = 1e-12


def many_levels(design: Design) -> list[tuple[Positions, float]]:
    """Each group of columns with many contrasts, and how fully its sd is lowered, up to 1."""
    found = []
    for effect, own, _ in () if design.is_plain else with_simpler_effects(design.effects):
        contrasts = math.prod(len(each.levels) - 1 for each in effect.factors if each.levels)
        if (excess := contrasts - _MAX_FEW_CONTRASTS) > 0:
            found.append((own, min(excess / (_MIN_MANY_CONTRASTS - _MAX_FEW_CONTRASTS), 1.0)))
    return found


def level_scales(
    slopes: Matrix,
    scale: float,
    noise_sd: float | None,
    design: Design,
    statistics: SufficientStatistics,
) -> Vector:
    """What to multiply each column by, at most 1, in the slopes' part of the prior's root.

    ``scale`` is the response's sd, with which that root was made.
    """
    scales, groups = np.ones(len(slopes)), many_levels(design)
    if not groups:
        return scales
    has_level, unit = level_column(design) is not None, scale * noise_unit(statistics)
    factor = statistics.of_columns(has_level)
    columns, response = factor[:, :-1] @ contrasts_if_faster(slopes), factor[:, -1] / unit
    columns /= unit
    check_diagonalisable(columns)
    # The other terms are left free, so that no slope is too steep to be taken out.
    others = np.delete(columns, np.concatenate([own for own, _ in groups]), axis=1)
    axes, sizes, _ = np.linalg.svd(others, full_matrices=False)
    axes = axes[:, sizes > _MIN_SHARE * statistics.count]
    terms = [
        columns[:, own[0] : own[-1] + 1] if _is_a_run(own) else columns[:, own] for own, _ in groups
    ]
    # Levels of equal counts tie in these, though no longer once the other terms are taken out.
    lengths = [column_norms(term) for term in terms]
    for each in (*terms, response):
        along = axes.T @ each
        for block in row_blocks(len(each), each[0].size):
            each[block] -= axes[block] @ along
    count = statistics.count - has_level - axes.shape[1]
    if count < 1 or response @ response < _MIN_SHARE**2 * statistics.count:
        return scales

    ratios = np.ones(len(groups))
    noise = None if noise_sd is None else (noise_sd / unit) ** 2
    for _ in range(_PASSES if len(groups) > 1 else 1):
        found = [
            _matched(*_whitened(at, terms, lengths, ratios, response), own, count, noise)
            for at, own in enumerate(lengths)
        ]
        sds, ratios = np.transpose(found)
    for (own, share), sd in zip(groups, sds, strict=True):
        scales[own] = min(sd, 1.0) ** share
    return scales


def _is_a_run(columns: Positions) -> bool:
    """A slice then takes them without a copy, which for thousands of levels is large."""
    return bool((np.diff(columns) == 1).all())


def _whitened(
    at: int, terms: list[Matrix], lengths: list[Vector], ratios: Vector, response: Vector
) -> tuple[Matrix, Vector]:
    """One term and the response, with the other terms' effects made part of a white noise."""
    if not (rest := [each for each in range(len(terms)) if each != at]):
        return terms[at], response
    sds = np.concatenate([np.full(len(lengths[each]), ratios[each] ** 0.5) for each in rest])
    others = np.hstack([terms[each] for each in rest])
    others *= sds
    others, gains, axes = gram_eigen(others, sds * np.concatenate([lengths[each] for each in rest]))
    # (c·I + T·Tᵀ)^−½ is (I − T·V·diag(shrinkage)·Vᵀ·Tᵀ)/√c, where TᵀT is V·diag(gains)·Vᵀ.
    white = max(1.0, _MIN_SHARE * gains.sum())
    spreads = np.sqrt(1 + gains.clip(0) / white)
    shrinkage = 1 / (white * spreads * (1 + spreads))

    def whiten(columns: Matrix) -> Matrix:
        result = others @ (axes @ ((columns.T @ others @ axes) * -shrinkage).T)
        result += columns
        return np.divide(result, math.sqrt(white), out=result)

    return whiten(terms[at]), whiten(response)


def _matched(
    term: Matrix, response: Vector, lengths: Vector, count: int, noise: float | None
) -> tuple[float, float]:
    """The largest sd whose evidence is the integral over g; and a typical g of the posterior.

    The term and the response are worth ``count`` rows. ``noise`` is σ², where it is known.
    """
    log_g = np.arange(-_MAX_LOG_G, _MAX_LOG_G, term.shape[1] ** -0.5)
    term, gains, axes = gram_eigen(term, lengths)
    is_seen = gains > _MIN_SHARE * max(gains.max(), count)
    if not is_seen.any():
        return 1.0, 1.0
    gains, total = gains[is_seen], response @ response
    squares = (response @ term @ axes)[is_seen] ** 2 / gains
    residual, df = max(total - squares.sum(), _MIN_SHARE * total), max(count - len(gains), 0)
    gains, tie, repeats = np.unique(gains, return_inverse=True, return_counts=True)
    shares, squares = 1 / (1 + np.outer(np.exp(log_g), gains)), np.bincount(tie, squares)
    misfits, log_dets = residual + shares @ squares, np.log(shares) @ repeats

    def log_evidence(variances: Vector, information: Vector | float) -> Vector:
        """By Laplace's method in ln σ, under σ's exponential prior."""
        fit = log_dets - count * np.log(variances) - misfits / variances
        return (fit + np.log(variances / (information + 1))) / 2 - np.sqrt(variances)

    if noise is None:
        # The σ² that is best with the effects' sd held fixed, where their ratio comes to g.
        variances = (residual + shares**2 @ squares) / (df + shares @ repeats)
        given_sd = log_evidence(variances, df + shares**2 @ repeats)
        given_g = log_evidence(misfits / count, count)
    else:
        variances = np.full(len(log_g), noise)
        given_sd = given_g = log_evidence(variances, count)
    log_prior = -(log_g + _JZS_SCALE**2 * np.exp(-log_g)) / 2
    joint = given_g + log_prior - log_sum_exp(log_prior)
    integral = float(log_sum_exp(joint))
    typical = math.exp(np.exp(joint - integral) @ log_g)
    target = min(integral, given_sd.max())
    last = np.flatnonzero(given_sd >= target)[-1]
    if last == len(log_g) - 1:
        return 1.0, typical
    pair, log_sds = [last + 1, last], (log_g + np.log(variances)) / 2
    return math.exp(np.interp(target, given_sd[pair], log_sds[pair])), typical


def matched_scale(log_evidences: Iterable[float]) -> float:
    """The largest scale whose evidence is the integral over the JZS prior, from `LOG_SCALES`."""
    from scipy.interpolate import CubicSpline

    def log_prior(log_scales: Array) -> Vector:
        """The density of ln s, where `_LINK_JZS_SCALE`/s is half-normal."""
        z = _LINK_JZS_SCALE * np.exp(-log_scales)
        return np.log(z * math.sqrt(2 / math.pi)) - z**2 / 2

    values: list[float] = []
    for value in log_evidences:
        values.append(value)
        joint = values + log_prior(seen := LOG_SCALES[: len(values)])
        if len(values) > 2 and joint[-1] < joint.max() - 6:
            break
    grid, spacing = np.linspace(0, seen[-1], 2000, retstep=True)
    evidence = CubicSpline(-seen, values)(-grid)
    log_weights = log_prior(grid) + math.log(-spacing)
    log_weights[0] = math.log(math.erf(_LINK_JZS_SCALE / math.sqrt(2)))  # all the scales from 1 up
    integral = min(log_sum_exp(evidence + log_weights), evidence.max())
    return math.exp(grid[np.argmax(evidence >= integral)])
