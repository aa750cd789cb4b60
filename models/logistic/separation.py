"""Whether some direction raises the likelihood for ever, so that it has no maximum.

A row's margins are what its own logit gains on each class's. A maximum exists exactly when strictly
positive weights make all the margins cancel (Stiemke's lemma). A Newton step that moves no margin
by ½ supplies such weights: the fitted probabilities of the wrong classes, to first order. A step
that lowers no margin is itself a separating direction.
"""

import numpy as np

from bayesaudit.data.arrays import Vector
from bayesaudit.models.factors import column_norms
from bayesaudit.models.logistic.features import Features
from bayesaudit.models.logistic.likelihood import Likelihood, with_reference
from bayesaudit.models.logistic.newton import MAX_ITERATIONS, Ascent, Objective

# Where the curvature has fallen to this share of its greatest, rounding decides the step.
_VANISHED = 1e-14
# A margin that falls by less than this share of the greatest rise counts as a tie.
_TIE = 1e-9
# A linear programme with more coefficients than this takes seconds.
_MOST_CELLS = 1 << 19


def is_separable(features: Features, objective: Objective, mode: Vector) -> bool:
    """Start from the mode under the prior, which is seldom more than two steps from a proof."""
    likelihood = objective.likelihood
    # A feature of zeros, such as an empty cell of a table, has no curvature to lose. The others
    # round worse than whitened ones do.
    is_filled = np.tile(likelihood.gram.diagonal() > 0, likelihood.contrasts)
    floors = 10 * _VANISHED * objective.scales * is_filled
    # Classes that overlap in a sample overlap in the whole.
    count = max(1000, 40 * likelihood.size)
    while 4 * count <= len(likelihood):
        if _overlaps(likelihood.thinned(count), mode, floors * (count / len(likelihood))):
            return False
        count *= 8
    if (found := _overlaps(likelihood, mode, floors)) is not None:
        return not found
    # The columns may be collinear, or the mode far out.
    whitened = features.determined()
    found = _overlaps(whitened, np.zeros(whitened.size), np.full(whitened.size, _VANISHED))
    return _has_separating_direction(whitened) if found is None else not found


def _overlaps(likelihood: Likelihood, start: Vector, floors: Vector) -> bool | None:
    """Climb until the matter is proved either way; None if the curvature vanishes first."""
    free = Objective.unpenalised(likelihood)
    ascent = Ascent(free, start)
    for _ in range(MAX_ITERATIONS):
        least, most = likelihood.margin_range(ascent.point)
        if least == 0 and most > 0.5:
            return False
        whitener = free.whitener(ascent.point)
        if column_norms(whitener) ** 2 @ floors > 1:
            return None
        step = whitener @ ascent.gradient @ whitener
        least, most = likelihood.margin_range(step)
        if most - least < 0.5:
            return True
        if least >= -_TIE * most:
            return False
        ascent.move(step)
    return None


def _has_separating_direction(whitened: Likelihood) -> bool:
    """A linear programme: raise the sum of the margins, lowering none.

    It settles a level whose rows all lie so far out that their curvature vanishes, though they are
    of both classes. Only rows that an earlier answer put on their wrong side become constraints.
    Past the limit of size the answer is yes, since the likelihood is level to within rounding.
    """
    from scipy.optimize import linprog

    # The solver's tolerance is 1e-7, and absolute. These features have a mean square of 4.
    features, codes = whitened.columns * np.sqrt(len(whitened)), whitened.codes
    contrasts = np.eye(whitened.contrasts + 1)[:, 1:]
    total = ((len(contrasts) * whitened.is_own - 1) @ features.T).ravel()
    losses = np.empty((0, whitened.size))
    while losses.size <= _MOST_CELLS:
        best = linprog(-total, losses, np.zeros(len(losses)), bounds=(-1, 1))
        if not best.success or best.fun > -1e-3:
            return not best.success
        logits = with_reference(best.x.reshape(whitened.contrasts, -1) @ features)
        behind = logits.max(axis=0) - logits[codes, np.arange(len(codes))]
        worst = np.argsort(-behind)[: min(whitened.size, np.count_nonzero(behind > 1e-6))]
        if not len(worst):
            return True
        rivals = contrasts[logits[:, worst].argmax(axis=0)] - contrasts[codes[worst]]
        added = np.einsum("nc,rn->ncr", rivals, features[:, worst])
        losses = np.vstack([losses, added.reshape(len(worst), -1)])
    return True
