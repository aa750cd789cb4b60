"""The default prior's sd for the effects of a category with many levels.

Each level that varies less than the prior expects costs evidence, and dozens of them can outweigh
a difference that the rows leave in no doubt. So such a term's sd is lowered, but only until the
evidence is that of integrating over it under the JZS prior (Rouder et al. 2012). That stops short
of the best sd by the Occam factor of choosing one.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.effects import with_simpler_effects
from bayesaudit.models.priors.default import level_column, noise_unit
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.linear_algebra import triangular, triangular_inverse
from bayesaudit.numerics.logspace import log_sum_exp

if TYPE_CHECKING:
    from bayesaudit.formula.design import Design

# The sd is never lowered for so few contrasts, and is lowered in full from so many.
_MAX_FEW_CONTRASTS, _MIN_MANY_CONTRASTS = 7, 9
# g, an effect's variance over the noise's, is inverse gamma (1/2, this²/2).
_JZS_SCALE = 0.5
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
    factor = statistics.of_columns(has_level) / unit
    columns = np.column_stack([factor[:, :-1] @ slopes, factor[:, -1]])
    # The other terms are left free, so that no slope is too steep to be taken out.
    others = np.delete(columns[:, :-1], np.concatenate([own for own, _ in groups]), axis=1)
    axes, sizes, _ = np.linalg.svd(others, full_matrices=False)
    axes = axes[:, sizes > _MIN_SHARE * statistics.count]
    columns -= axes @ (axes.T @ columns)
    count, response = statistics.count - has_level - axes.shape[1], columns[:, -1]
    if count < 1 or response @ response < _MIN_SHARE**2 * statistics.count:
        return scales

    terms, ratios = [columns[:, own] for own, _ in groups], np.ones(len(groups))
    noise = None if noise_sd is None else (noise_sd / unit) ** 2
    for _ in range(_PASSES if len(groups) > 1 else 1):
        found = [_matched(each, count, noise) for each in _whitened(terms, ratios, response)]
        sds, ratios = np.transpose(found)
    for (own, share), sd in zip(groups, sds, strict=True):
        scales[own] = min(sd, 1.0) ** share
    return scales


def _whitened(terms: list[Matrix], ratios: Vector, response: Vector) -> list[Matrix]:
    """[term, response] for each term, with the others' effects made part of a white noise."""
    alone = [np.column_stack([term, response]) for term in terms]
    if len(terms) == 1:
        return alone
    spreads = [ratio * (term @ term.T) for term, ratio in zip(terms, ratios, strict=True)]
    for at, own in enumerate(alone):
        cov = np.sum(spreads[:at] + spreads[at + 1 :], axis=0)
        cov[np.diag_indices_from(cov)] += max(1.0, _MIN_SHARE * cov.trace())
        alone[at] = triangular_inverse(np.linalg.cholesky(cov)) @ own
    return alone


def _matched(columns: Matrix, count: int, noise: float | None) -> tuple[float, float]:
    """The largest sd whose evidence is the integral over g; and a typical g of the posterior.

    ``columns`` is [term, response], worth ``count`` rows. ``noise`` is σ², where it is known.
    """
    term, response = columns[:, :-1], columns[:, -1]
    log_g = np.arange(-_MAX_LOG_G, _MAX_LOG_G, term.shape[1] ** -0.5)
    if len(term) < term.shape[1]:
        term = triangular(term.T).T
    gains, axes = np.linalg.eigh(term.T @ term)
    is_seen = gains > _MIN_SHARE * max(gains[-1], count)
    if not is_seen.any():
        return 1.0, 1.0
    gains, total = gains[is_seen], response @ response
    squares = (response @ term @ axes)[is_seen] ** 2 / gains
    residual, df = max(total - squares.sum(), _MIN_SHARE * total), max(count - len(gains), 0)
    shares = 1 / (1 + np.outer(np.exp(log_g), gains))
    misfits, log_dets = residual + shares @ squares, np.log(shares).sum(axis=1)

    def log_evidence(variances: Vector, information: Vector | float) -> Vector:
        """By Laplace's method in ln σ, under σ's exponential prior."""
        fit = log_dets - count * np.log(variances) - misfits / variances
        return (fit + np.log(variances / (information + 1))) / 2 - np.sqrt(variances)

    if noise is None:
        # The σ² that is best with the effects' sd held fixed, where their ratio comes to g.
        variances = (residual + shares**2 @ squares) / (df + shares.sum(axis=1))
        given_sd = log_evidence(variances, df + np.vecdot(shares, shares))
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
