"""Whether some direction raises the likelihood for ever, so that it has no maximum.

A maximum exists exactly when strictly positive weights make the rows' margins cancel (Stiemke's
lemma). A Newton step that moves no margin by ½ supplies such weights: the fitted probabilities of
the wrong classes, to first order. A step that lowers no margin is itself a separating direction.
"""

import math

import numpy as np

from bayesaudit.data.arrays import Vector
from bayesaudit.models.factors import column_norms
from bayesaudit.models.logistic.features import Features
from bayesaudit.models.logistic.likelihood import Likelihood
from bayesaudit.models.logistic.newton import Ascent, Objective

# Where the curvature has fallen to this share of its greatest, rounding decides the step.
_VANISHED = 1e-14
# Quasi-Newton steps stop at this squared length, before they make the curvature vanish.
_NEAR = 1e-6


def is_separable(features: Features, objective: Objective, mode: Vector) -> bool:
    """The mode under a prior is seldom more than a step or two from a proof."""
    likelihood, count = objective.likelihood, max(1000, 40 * len(mode))
    # A feature of zeros, such as an empty cell of a table, has no curvature to lose.
    is_filled = np.tile(likelihood.gram.diagonal() > 0, likelihood.contrasts)
    floors = 10 * _VANISHED * objective.scales * is_filled
    # Classes that overlap in a sample overlap in the whole.
    while (sample := likelihood.thinned(count)) is not likelihood:
        if _overlaps(sample, mode, floors * (count / len(likelihood))):
            return False
        count *= 8
    found = _overlaps(likelihood, mode, floors)
    if found is None:
        # The columns may be collinear, or the mode far out. Otherwise separation is the cause.
        whitened = features.determined()
        origin = np.zeros(whitened.size)
        found = _overlaps(whitened, origin, origin + _VANISHED, is_hasty=False)
    return not found


def _overlaps(
    likelihood: Likelihood, point: Vector, floors: Vector, *, is_hasty: bool = True
) -> bool | None:
    """Climb until the matter is proved either way; None if the curvature vanishes first."""
    free = Objective.unpenalised(likelihood)
    ascent = Ascent(free, point)
    while len(ascent.path) <= ascent.max_iter:
        anchor = ascent.point
        least, most = likelihood.margin_range(anchor)
        if least == 0 and most > 0.5:
            return False
        whitener = free.whitener(anchor)
        # A bound on what rounding adds to the margins of a step.
        if (noise := column_norms(whitener) ** 2 @ floors) > 1:
            return None
        step = whitener @ ascent.gradient @ whitener
        least, most = likelihood.margin_range(step)
        if most - least < 0.5:
            return True
        if least >= -1e-9 * most:
            return False
        if not is_hasty or ascent.patience == 1 or step @ ascent.gradient <= _NEAR:
            ascent.move(step)
            continue
        ascent.advance(whitener, _NEAR)
        ascent = Ascent(free, ascent.point, ascent.max_iter - len(ascent.path))
        # The old Hessian still gives a proof, allowing for how far the probabilities have fallen.
        reach = np.ptp(likelihood.margin_range(whitener @ ascent.gradient @ whitener))
        if math.log(reach + noise) + np.ptp(likelihood.margin_range(ascent.point - anchor)) < -1:
            return True
    return None
