"""The rows that set the default prior's scales: all but those that alone would set an sd."""

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.design import Design
from bayesaudit.formula.effects import with_simpler_effects
from bayesaudit.numerics.arrays import Matrix, Positions, Vector

# In units of `_spreads`: on a column's sd, and then on each of its values.
_MAX_SPREADS = 10
# So many evenly spaced rows clear most columns, which saves sorting them.
_SAMPLE_SIZE = 128


def without_outliers(
    design: Design, predictors: Matrix, summary: SufficientStatistics
) -> SufficientStatistics:
    """The summary of the rows, less the far ones of any column whose sd they inflate.

    A logit saturates, so a far row says little of a slope, yet its sd would shrink that to nothing.
    """
    columns = _main_effects(design)
    sds = summary.sizes(True)[columns] / np.sqrt(len(predictors))
    sample = predictors[:: max(len(predictors) // _SAMPLE_SIZE, 1), columns]
    is_suspect = sds > 2 * _spreads(_distances(sample))
    is_far = np.zeros(len(predictors), dtype=bool)
    for column, sd in zip(columns[is_suspect], sds[is_suspect], strict=True):
        distances = _distances(predictors[:, [column]])
        if sd > (limit := _MAX_SPREADS * _spreads(distances)[0]):
            is_far |= distances[:, 0] > limit
    return SufficientStatistics.of(predictors[~is_far]) if 0 < is_far.mean() < 0.5 else summary


def _main_effects(design: Design) -> Positions:
    """The numeric ones. A product's or a power's outliers would depend on origins and coding."""
    if design.is_plain:
        return np.arange(len(design.columns))
    groups = with_simpler_effects(design.effects)
    found = [own[0] for effect, own, parents in groups if effect.has_units and not len(parents)]
    return np.array(found, dtype=np.intp)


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
