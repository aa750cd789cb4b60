"""How far Laplace's approximation is from the integrals that it stands for.

Importance weights for all the effects at once are useless among thousands of them, even where each
is nearly Gaussian. But the errors of the levels add up, and each is a one-dimensional integral.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from bayesaudit.inference.diagnostics.verdicts import mean_verdict, sd_verdict
from bayesaudit.inference.glm.marginal import Conditional
from bayesaudit.models.findings import VERDICTS, Finding
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.logspace import log_sum_exp

_NODES = 9
_LINE = np.linspace(-8, 8, 33)
"""In sds, along a coefficient."""
_MAX_LINES = 20
_MAX_RISE = 2.5
# Beside long runs of NUTS these estimates of the errors are often too small by about this factor.
_MARGIN = 1.5


def _remainders(found: Conditional, moves: Vector, multiples: Vector) -> Matrix:
    """Each row's log likelihood less its quadratic, at these multiples of a move in η."""
    rows, steps = found.columns.likelihood, np.outer(np.append(0.0, multiples), moves)
    with np.errstate(all="ignore"):
        each = rows.evaluate(found.eta + steps, found.hyper.shapes)[0]
        gains = (each[1:] - each[0]) * rows.frequencies
    gains[np.isnan(gains)] = -np.inf
    return gains - steps[1:] * (found.scores - found.weights * steps[1:] / 2)


def log_error(found: Conditional) -> float:
    """ln of the true integral over Laplace's: by quadrature over each group effect in turn.

    That misses how effects act together on a row. A row's error grows as the square of its η's
    variance, so the sum is raised by the share of that square which the single effects leave out.
    """
    nodes, masses = np.polynomial.hermite_e.hermegauss(_NODES)
    design, total, seen = found.factor.design, 0.0, 1e-300
    for columns, entries in zip(design.pattern.columns.T, design.entries.T, strict=True):
        sds = (1 + np.bincount(columns, found.weights * entries**2)) ** -0.5
        remainders = _remainders(found, moves := entries * sds[columns], nodes)
        seen += np.abs(found.weights) @ moves**4
        by_level = np.array([np.bincount(columns, each) for each in remainders])
        total += log_sum_exp(by_level + np.log(masses / masses.sum())[:, None], 0).sum()
    return float(total * np.clip(np.abs(found.weights) @ found.variances**2 / seen, 1, _MAX_RISE))


def log_errors(
    points: Matrix, chosen: Positions, conditional: Callable[[int], Conditional]
) -> Vector:
    """At each chosen point, from a quadratic in each coordinate through some of them."""
    some = list(dict.fromkeys(chosen.tolist()))[: 24 + 8 * points.shape[1]]
    errors = np.array([log_error(conditional(at)) for at in some])
    centred = points - points[chosen].mean(axis=0)
    features = np.column_stack([np.ones(len(points)), centred, centred**2])
    fitted = features[chosen] @ np.linalg.lstsq(features[some], errors)[0]
    return fitted.clip(errors.min(), errors.max())


def scale_findings(problem: GLMProblem, draws: Draws, errors: Vector) -> tuple[Finding, ...]:
    """What becomes of each mean and sd when the draws are weighted by the `log_errors`."""
    values, weights = problem.layout.flatten(draws), np.exp(errors - log_sum_exp(errors))
    values = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-300)
    shifts = weights @ values
    ratios = np.sqrt(weights @ (values - shifts) ** 2)
    rows = "binary rows" if problem.family.name == "bernoulli" else "rows that each say little"
    cause = (
        f"Laplace's approximation is poor here, as it is for {rows} in small groups: it is off by "
        f"about {abs(errors.mean()):.2g} nats, and by more at some scales than at others."
    )
    return _findings(problem.layout.labels, shifts, ratios, cause)


def coefficient_findings(
    problem: GLMProblem, found: Conditional, basis: Matrix
) -> tuple[Finding, ...]:
    """Whether the coefficients are Gaussian given the scales. ``basis`` gives them from z's end."""
    design, directions = found.factor.design, np.zeros((len(found.mode), len(basis)))
    if not len(basis):
        return ()
    directions[-len(basis) :] = basis.T
    steps = found.factor.solve(directions)
    sds = np.sqrt((steps * directions).sum(axis=0))
    moves, shifts = design.times(steps / sds).T, np.zeros(len(basis))

    # Many slight skews add up, which shows in the curvature averaged about the corrected mean.
    rows, mean = found.columns.likelihood, found.eta + design.times(found.shift)
    ends = mean + np.outer([-1, 1], np.sqrt(found.variances))
    below, above = (rows.curvatures(end, found.hyper.shapes)[0] for end in ends)
    averaged = design.factor((below + above) / 2)
    ratios = np.linalg.norm((averaged or found.factor).substituted(directions), axis=0) / sds

    for at in np.argsort(-np.abs(moves).max(axis=1))[:_MAX_LINES]:
        heights = _remainders(found, moves[at], _LINE).sum(axis=1) - _LINE**2 / 2
        masses = np.exp(heights - log_sum_exp(heights))
        centre = masses @ _LINE
        shifts[at] = centre + found.weight_slopes @ moves[at] ** 3 / 2
        sd = np.sqrt(masses @ (_LINE - centre) ** 2)
        ratios[at] = max(ratios[at], sd, key=lambda ratio: abs(ratio - 1))
    cause = "The coefficients are far from Gaussian, as when few rows or events bear on each."
    return _findings(problem.parameters.coefficients, shifts, ratios, cause)


def _findings(
    labels: Sequence[str], shifts: Vector, ratios: Vector, cause: str
) -> tuple[Finding, ...]:
    """From the better means less ours, in sds, and the better sds over ours."""
    far, odd = int(np.abs(shifts).argmax()), int(np.abs(ratios - 1).argmax())
    side = "low" if shifts[far] > 0 else "high"
    # The weights can't move a mean beyond the draws.
    how_far = (
        f"about {_MARGIN * abs(shifts[far]):.2g} sd"
        if abs(shifts[far]) < 0.7
        else "more than one sd"
    )
    mean = f"The mean of '{labels[far]}' is too {side}, by {how_far}."
    sd = f"The sd of '{labels[odd]}' is too {'small' if ratios[odd] > 1 else 'large'}."
    verdict, effect = max(
        (mean_verdict(_MARGIN * abs(shifts[far])), mean),
        (sd_verdict(max(ratios[odd], 1e-9) ** -_MARGIN), sd),
        key=lambda pair: VERDICTS.index(pair[0]),
    )
    return () if verdict == "trust" else (Finding(verdict, f"{cause} {effect} Use method='nuts'."),)
