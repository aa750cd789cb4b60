"""What the default prior takes from the rows, besides the columns' means and sds.

It ignores gross outliers, gives no tails to terms that separate the classes, and lowers the sd of
a category with many levels.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.design import Design
from bayesaudit.formula.effects import with_simpler_effects, write_effects
from bayesaudit.formula.rows import Rows
from bayesaudit.models.linear.level_scales import LOG_SCALES, many_levels, matched_scale
from bayesaudit.models.logistic.coordinates import Coordinates
from bayesaudit.models.logistic.log_posterior import LogPosterior
from bayesaudit.models.logistic.prior import CoefficientPrior, default_terms
from bayesaudit.models.logistic.separation import separates
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.sparse import MaybeSparse, dense, sparse_if_faster

# In units of `_spreads`: on a column's sd, and then on each of its values.
_MAX_SPREADS = 10
# So many evenly spaced rows clear most columns, which saves sorting them.
_SAMPLE_SIZE = 128
# Out of core, medians and spreads are those of a sample of about so many numbers.
_SAMPLE_CELLS = 1 << 20
# A term with less than this share of a separating direction takes no part in it.
_NEGLIGIBLE = 1e-6
# Among more terms than this, some would nearly separate the classes by chance.
_MAX_TESTED = 12


def without_outliers(
    design: Design, rows: Rows | Dataset, summary: SufficientStatistics
) -> SufficientStatistics:
    """The summary of the rows, less the far ones of any number whose sd they inflate.

    A logit saturates, so a far row says little of a slope, yet its sd would shrink that to nothing.
    """
    effects = _main_effects(design)
    dataset = Dataset.of(design, rows) if isinstance(rows, Rows) else rows
    if isinstance(rows, Dataset):
        rows = rows.sample(max(_SAMPLE_CELLS // design.width, 1000), np.random.default_rng(0))
    predictors = rows.predictors
    sds = np.linalg.norm(summary.centred @ effects, axis=0) / np.sqrt(summary.count)
    sample = predictors[:: max(len(predictors) // _SAMPLE_SIZE, 1)] @ effects
    bounds = []
    for at in np.flatnonzero(sds > 2 * _spreads(_distances(sample))):
        used = np.flatnonzero(weights := dense(effects[:, [at]]))
        values = predictors[:, used] @ weights[used]
        if sds[at] > (limit := _MAX_SPREADS * _spreads(_distances(values))[0]):
            bounds.append((used, weights[used, 0], np.median(values), limit))

    def of_near(some: Rows) -> SufficientStatistics:
        is_near = np.ones(len(some), dtype=bool)
        for used, weights, median, limit in bounds:
            is_near &= np.abs(some.predictors[:, used] @ weights - median) <= limit
        return SufficientStatistics.of(some.predictors[is_near])

    bulk = dataset.reduce(of_near, SufficientStatistics.merged) if bounds else summary
    return bulk if summary.count / 2 < bulk.count < summary.count else summary


def _main_effects(design: Design) -> MaybeSparse:
    """The design's columns times this are the numeric ones: in ``g + g:x``, x is a sum of columns.

    A product's or a power's outliers would depend on origins and coding.
    """
    effects = np.eye(len(design.columns))
    if not design.is_plain:
        write_effects(design.effects, effects)
        groups = with_simpler_effects(design.effects)
        mains = [own[0] for effect, own, simpler in groups if effect.has_units and not len(simpler)]
        effects = effects[:, mains]
    return sparse_if_faster(effects)


def _distances(values: Matrix) -> Matrix:
    """From each column's median."""
    ordered = np.sort(values, axis=0)
    return np.abs(values - (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2)


def _spreads(distances: Matrix) -> Vector:
    """Each column's ninth decile, among the distances that are not zero."""
    beyond = np.minimum(-(-np.count_nonzero(distances, axis=0) // 10), len(distances) - 1)
    ordered = np.sort(distances, axis=0)
    spreads = ordered[-1 - beyond, np.arange(len(beyond))]
    return np.where(spreads > 0, spreads, ordered[-1])


def without_separating_tails(
    coordinates: Coordinates, mode: Matrix, direction: Matrix
) -> CoefficientPrior:
    """The prior with enough terms held at width 1 that the rest can't separate the classes.

    Along ``direction`` the likelihood has no maximum, so wider tails would only let the slopes grow
    with the rows. The steepest terms at the ``mode`` keep their tails while they have a maximum
    without the others, or one more column could cost a model the fit that it had. Both arguments
    are one row of written coefficients.
    """
    prior, terms = coordinates.prior, default_terms(coordinates.design)
    mixture = prior.mixture
    assert mixture is not None
    sizes, steepness = mixture.squares(prior.standardised(np.vstack([direction, mode])))
    is_slope = mixture.squares(np.tile(terms >= 0, prior.contrasts) * 1.0) > 0
    is_narrow = is_slope & (sizes > _NEGLIGIBLE**2 * sizes.max())
    order = np.argsort(-steepness / np.bincount(mixture.groups))
    for group in order[is_narrow[order]][:-1] if is_narrow.sum() <= _MAX_TESTED else ():
        is_narrow[group] = False
        is_narrow[group] = separates(coordinates, ~is_narrow[mixture.groups[: len(terms)]])
        if is_narrow[group]:
            break
    is_all = (is_narrow == is_slope).all()
    return dataclasses.replace(prior, mixture=None if is_all else mixture.narrowed(is_narrow))


def level_scales(design: Design, log_posterior: LogPosterior, mode: Vector) -> Vector:
    """What to multiply each column of the prior's basis by, at most 1, for terms of many levels.

    The rule is that of `models.linear.level_scales`, with Laplace's method for the evidence. The
    largest term goes first, as it is determined even while one that it is nested in is left free.
    """
    scales = np.ones(len(log_posterior.likelihood.gram))
    for own, share in sorted(many_levels(design), key=lambda group: -len(group[0])):
        is_own = np.isin(np.arange(len(scales)), own + design.has_intercept)
        candidates = np.where(is_own, np.exp(LOG_SCALES)[:, None], scales)
        sds = np.tile(candidates, log_posterior.likelihood.contrasts)
        scales[is_own] = matched_scale(_log_evidences(log_posterior, mode, sds)) ** share
    return scales


def _log_evidences(log_posterior: LogPosterior, point: Vector, sds: Matrix) -> Iterator[float]:
    """Up to a constant, for each row of the standardised values' sds. ``point`` is the mode."""
    likelihood = log_posterior.likelihood
    (value, gradient), curvature = likelihood.evaluate(point), likelihood.curvature(point)
    whitener = log_posterior.whitener_of(curvature + log_posterior.prior_precision)
    for each in sds:
        scaled = log_posterior.scaled(each)
        step = whitener @ (gradient + scaled.log_prior(point)[1]) @ whitener
        # With many rows the mode hardly moves, and one quadratic expansion serves all the sds.
        if likelihood.squared_logits(step) > 1:
            point = scaled.maximise(point, whitener).point
            (value, gradient), curvature = likelihood.evaluate(point), likelihood.curvature(point)
        whitener = scaled.whitener_of(curvature + scaled.prior_precision)
        log_prior, its_gradient = scaled.log_prior(point)
        white = whitener @ (gradient + its_gradient)
        yield value + log_prior + white @ white / 2 + np.log(whitener.diagonal() / each).sum()
