"""Whether some direction raises the likelihood for ever, so that it has no maximum.

A row's margins are what its own logit gains on each class's. A maximum exists exactly when strictly
positive weights make all the margins cancel (Stiemke's lemma). A Newton step that moves no margin
by ½ supplies such weights: the fitted probabilities of the wrong classes, to first order. A step
that lowers no margin is itself a separating direction.
"""

import functools

import numpy as np

from bayesaudit.models.logistic.coordinates import Coordinates
from bayesaudit.models.logistic.likelihood import SoftmaxLikelihood, with_reference
from bayesaudit.models.logistic.log_posterior import MAX_ITERATIONS, LogPosterior
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.linear_algebra import column_norms
from bayesaudit.numerics.optimise import Mode, line_search, newton

# Where the curvature has fallen to this share of its greatest, rounding decides the step.
_VANISHED = 1e-14
# A margin that falls by less than this share of the greatest rise counts as a tie.
_TIE = 1e-9
# A linear programme with more coefficients than this takes seconds.
_MAX_CELLS = 1 << 19
# From this many coordinates, a Hessian costs more than these runs of steps without one.
_MIN_COSTLY_SIZE, _QUICK_STEPS = 500, (3, 16)
_FAR = 25.0


def separating_direction(
    coordinates: Coordinates, log_posterior: LogPosterior, mode: Mode
) -> tuple[Vector, Matrix]:
    """One such direction, or zeros if there is none; and the basis that it stands on.

    Start from the mode under the prior, which is seldom more than two steps from a proof.
    """
    likelihood = log_posterior.likelihood
    # A feature of zeros, such as an empty cell of a table, has no curvature to lose. The others
    # round worse than whitened ones do.
    is_filled = np.tile(likelihood.gram.diagonal() > 0, likelihood.contrasts)
    floors = 10 * _VANISHED * log_posterior.scales * is_filled
    # Classes that overlap in a sample overlap in the whole.
    count = likelihood.sample_size
    while 4 * count <= len(likelihood):
        found = _by_newton(
            likelihood.thinned(count), mode.point, floors * (count / len(likelihood))
        )
        if found is not None and not found.any():
            return found, likelihood.basis
        count *= 8
    if (found := _by_newton(likelihood, _nearer(likelihood, mode), floors)) is not None:
        return found, likelihood.basis
    # The columns may be collinear, or the mode far out.
    whitened = coordinates.determined()
    return _from_even_odds(whitened), whitened.basis


def _nearer(likelihood: SoftmaxLikelihood, mode: Mode) -> Vector:
    """Where Hessians are costly, L-BFGS steps from the mode leave few of them to be formed."""
    if likelihood.size < _MIN_COSTLY_SIZE:
        return mode.point
    point, factor = mode.point, mode.cov_factor
    for steps in _QUICK_STEPS:
        point = newton(
            likelihood.evaluate, lambda *_: (factor, True), point, factor, steps, steps
        ).point
        least, most = likelihood.margin_range(point)
        if least == 0:
            return point
    # Where only some rows are separated, theirs would lose their curvature if they went far out.
    return point if most < _FAR else mode.point


def separates(coordinates: Coordinates, columns: Mask) -> bool:
    """Whether these columns of `default_root` do so without the others."""
    return bool(_from_even_odds(coordinates.determined(columns)).any())


def _from_even_odds(whitened: SoftmaxLikelihood) -> Vector:
    found = _by_newton(whitened, np.zeros(whitened.size), np.full(whitened.size, _VANISHED))
    return _by_linear_programme(whitened) if found is None else found


def _by_newton(likelihood: SoftmaxLikelihood, point: Vector, floors: Vector) -> Vector | None:
    """Iterate until the matter is proved either way; None if the curvature vanishes first."""
    free = LogPosterior.unpenalised(likelihood)
    value, gradient = free.evaluate(point)
    for _ in range(MAX_ITERATIONS):
        least, most = likelihood.margin_range(point)
        if least == 0 and most > 0.5:
            return point
        whitener = free.whitener(point)
        if column_norms(whitener) ** 2 @ floors > 1:
            return None
        step = whitener @ gradient @ whitener
        least, most = likelihood.margin_range(step)
        if most - least < 0.5:
            return np.zeros_like(step)
        if least >= -_TIE * most:
            return step
        if (moved := line_search(free.evaluate, point, value, gradient, step)) is None:
            return None
        share, value, gradient = moved
        point = point + share * step
    return None


def _by_linear_programme(whitened: SoftmaxLikelihood) -> Vector:
    """Raise the sum of the margins, lowering none.

    It settles a level whose rows all lie so far out that their curvature vanishes, though they are
    of both classes. Only rows that an earlier answer put on their wrong side become constraints.
    Past the limit of size all coordinates count, as the likelihood is level to within rounding.
    """
    from scipy.optimize import linprog

    # The solver's tolerance is 1e-7, and absolute. These features have a mean square of 4.
    scale = np.sqrt(len(whitened))
    total = scale * (whitened.contrasts + 1) * whitened.evaluate(np.zeros(whitened.size))[1]
    losses = np.empty((0, whitened.size))
    while losses.size <= _MAX_CELLS:
        best = linprog(-total, losses, np.zeros(len(losses)), bounds=(-1, 1))
        if not best.success:
            break
        if best.fun > -1e-3:
            return np.zeros(whitened.size)
        added = whitened.reduce(functools.partial(_worst_losses, scale * best.x), np.append)
        if not added.size:
            return best.x
        added = added.reshape(-1, whitened.size)
        losses = np.vstack([losses, scale * added[np.argsort(-added @ best.x)[: whitened.size]]])
    return np.ones(whitened.size)


def _worst_losses(direction: Vector, whitened: SoftmaxLikelihood) -> Matrix:
    """The gradient of a rival's lead, in the rows that the direction puts furthest behind."""
    features, codes = whitened.columns, whitened.codes
    contrasts = np.eye(whitened.contrasts + 1)[:, 1:]
    logits = with_reference(direction.reshape(whitened.contrasts, -1) @ features)
    behind = logits.max(axis=0) - logits[codes, np.arange(len(codes))]
    worst = np.argsort(-behind)[: min(whitened.size, np.count_nonzero(behind > 1e-6))]
    rivals = contrasts[logits[:, worst].argmax(axis=0)] - contrasts[codes[worst]]
    return np.einsum("nc,rn->ncr", rivals, features[:, worst]).reshape(-1, whitened.size)
