"""The posterior under a mixture of widths, as a sum over the choices of each term's width.

Given the widths it is log-concave, so Newton's method finds it and Laplace's weighs it. The data
may support both a narrow choice and a wide one, far apart, as where two columns nearly coincide.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.models.logistic.log_posterior import LogPosterior
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.optimise import Mode

# In nats. A likelihood that has less than this to gain can't pay for a wider term.
_MIN_GAIN = 1.0
# Past so many wide terms, they are narrowed only all together.
_MAX_NARROWED = 8
# In sds. A sampler reaches a nearer component unaided.
_MIN_DISTANCE = 5.0
# The share of a variance that a far component must add, to count.
_MIN_INFLUENCE = 0.2


@dataclass(frozen=True, eq=False)
class Component:
    """The Laplace approximation given each group's width, as a position among the widths."""

    choice: Positions
    point: Vector
    whitener: Matrix
    log_mass: float
    """Up to a constant that all components share."""


def highest_mode(log_posterior: LogPosterior, narrow: Vector, max_iter: int) -> Mode:
    """``narrow`` is the mode at width 1. Where many rows leave no other, it needs no Hessian."""
    if not _may_gain(log_posterior, narrow, roughly=True):
        return log_posterior.maximise(narrow, log_posterior.rough_whitener(narrow), max_iter)
    components = find_components(log_posterior, narrow)
    starts = (each for each in components if each.log_mass > components[0].log_mass - 20)
    modes = (log_posterior.maximise(start.point, max_iter=max_iter) for start in starts)
    return max(modes, key=lambda mode: mode.log_density)


def find_components(log_posterior: LogPosterior, narrow: Vector) -> list[Component]:
    """The heaviest first. ``narrow`` is the mode at width 1.

    The search starts from the widths that suit the likelihood's own maximum, and narrows them.
    """
    mixture, found = log_posterior.mixture, dict[bytes, Component]()
    assert mixture is not None

    def given(choice: Positions, start: Vector) -> Component:
        if (key := choice.tobytes()) not in found:
            concave = log_posterior.scaled(mixture.widths[choice][mixture.groups])
            point = concave.maximise(start).point if choice.any() else narrow
            whitener = concave.whitener(point)
            log_mass = concave.evaluate(point)[0] + np.log(whitener.diagonal()).sum()
            log_mass += mixture.log_constants[choice, np.arange(len(choice))].sum()
            found[key] = Component(choice, point, whitener, float(log_mass))
        return found[key]

    def suited(component: Component) -> Component:
        return given(
            mixture.likeliest(log_posterior.standardised(component.point)), component.point
        )

    suited(given(np.zeros_like(mixture.widest), narrow))
    may_gain = _may_gain(log_posterior, narrow)
    current = suited(given(mixture.widest, narrow)) if may_gain else None
    while current is not None:
        choice, start, wide = current.choice, current.point, np.flatnonzero(current.choice)
        moves = [given(np.maximum(choice - 1, 0), start)]
        for group in wide if len(wide) <= _MAX_NARROWED else ():
            moves.append(suited(given(choice * (np.arange(len(choice)) != group), start)))
        best = max(moves, key=lambda move: move.log_mass)
        current = best if best.log_mass > current.log_mass else None
    return sorted(found.values(), key=lambda component: -component.log_mass)


def _may_gain(log_posterior: LogPosterior, narrow: Vector, *, roughly: bool = False) -> bool:
    """Whether the likelihood rises much further under the widest prior.

    Newton's step foretells the gain only if it moves no logit far, not even an outlier's.
    """
    mixture, likelihood = log_posterior.mixture, log_posterior.likelihood
    assert mixture is not None
    widest = log_posterior.scaled(mixture.widths[mixture.widest][mixture.groups])
    whitener = widest.rough_whitener(narrow) if roughly else widest.whitener(narrow)
    # At the narrow mode, the likelihood's gradient balances the narrow prior's.
    of_likelihood = log_posterior.standardised(narrow) @ log_posterior.penalty
    white = whitener @ (of_likelihood + widest.log_prior(narrow)[1])
    if likelihood.squared_logits(step := white @ whitener) < 0.01:  # needs no pass over the rows
        return False
    least, most = likelihood.margin_range(step)
    return bool(white @ white / 2 > _MIN_GAIN or most - least > 0.5)


def far_components(log_posterior: LogPosterior, components: list[Component]) -> list[Component]:
    """Those that an engine which starts at the heaviest may miss, though they move its answer."""
    first, *others = components
    sds = np.linalg.norm(log_posterior.penalty @ first.whitener.T, axis=1)

    def counts(other: Component) -> bool:
        distance = np.abs(log_posterior.penalty @ (other.point - first.point) / sds).max()
        share = math.exp(other.log_mass - first.log_mass)
        return bool(distance > _MIN_DISTANCE and share * distance**2 > _MIN_INFLUENCE)

    return list(filter(counts, others))
