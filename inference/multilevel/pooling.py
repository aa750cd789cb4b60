"""Where the slopes within a grouping's levels contradict those between them.

The likelihood may then have two peaks (Maddala 1971). At one the effects are small and the slopes
those between the levels. At the other the slopes are those within, and large effects make up the
difference. A search finds only the one that is nearer to its start.
"""

import numpy as np
from scipy.sparse import csc_array

from bayesaudit.models.glm.likelihood import RowLikelihood
from bayesaudit.models.glm.predictor import EffectTerm, GroupTerm, LinearPredictor
from bayesaudit.numerics.arrays import Matrix, Vector

_MIN_RATIO = 3.0
"""Of the effects' variances under the two sets of slopes. With less there is one peak."""
_BETWEEN_WEIGHT = 1e-6
"""It settles the slopes of columns that are constant within levels."""


def rival_spreads(
    likelihood: RowLikelihood, predictor: LinearPredictor, eta: Vector, shapes: Vector
) -> Matrix | None:
    """Each term's `spread` under the slopes between its levels, and under those within them.

    The shape is (2, terms), with NaN for a spline. None if no term's two are far apart. It is by
    weighted least squares about ``eta``, for one term at a time.
    """
    weights = np.nan_to_num(likelihood.curvatures(eta, shapes)[0], posinf=0.0).clip(min=0)
    scores = np.nan_to_num(likelihood.evaluate(eta, shapes)[1])
    moves = np.divide(scores, weights, out=np.zeros(len(eta)), where=weights > 1e-9 * weights.max())
    table = np.column_stack([np.ones(len(eta)), predictor.fixed, eta + moves - predictor.offset])
    whole = (table.T * weights) @ table
    spreads = np.full((2, len(predictor.terms)), np.nan)
    for at, term in enumerate(predictor.terms):
        if isinstance(term, GroupTerm) and np.isfinite(whole).all():
            spreads[:, at] = _spreads(term, table, weights, whole)
    return spreads if (spreads[1] ** 2 > _MIN_RATIO * spreads[0] ** 2).any() else None


def spread(term: EffectTerm, loading: Matrix) -> float:
    """The root mean square of what effects of this Λ add to η."""
    columns = term.covariates if isinstance(term, GroupTerm) else np.ones((1, 1))
    return float(np.sqrt(np.square(columns @ loading).sum() / len(columns)))


def _spreads(term: GroupTerm, table: Matrix, weights: Vector, whole: Matrix) -> Vector:
    """Of the levels' first effects. The ``table``'s last column is the working response."""
    column, rows = term.covariates[:, 0], np.arange(len(table) + 1)
    information = np.bincount(term.levels, weights * column**2).clip(1e-100)
    sums = csc_array((weights * column, term.levels, rows)) @ table
    between = (sums.T / information) @ sums
    units, misfits = np.sqrt(whole.diagonal()[:-1]).clip(1e-100), []
    for products in (between, whole - (1 - _BETWEEN_WEIGHT) * between):
        scaled = products[:-1, :-1] / np.outer(units, units)
        slopes = np.linalg.lstsq(scaled, products[:-1, -1] / units, rcond=1e-13)[0] / units
        misfits.append(np.square(sums @ np.append(slopes, -1)) @ (1 / information))
    # The rows' own noise gives each level a misfit of about 1.
    return np.sqrt(np.maximum(misfits, term.n_levels) / information.sum() * np.mean(column**2))
