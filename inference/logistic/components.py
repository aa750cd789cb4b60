"""The posterior under a mixture of widths, as a sum over the choices of each term's width.

Given the widths it is log-concave, so Newton's method finds it and Laplace's weighs it. The data
may support both a narrow choice and a wide one, far apart, as where two columns nearly coincide.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.models.logistic.objective import Objective, Peak, climb
from bayesaudit.numerics.arrays import Matrix, Positions, Vector

# In nats. A likelihood that has less than this to gain can't pay for a wider term.
_MIN_GAIN = 1.0
# Under the widest prior, rounding can keep collinear columns from converging.
_MAX_STEPS = 100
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


def highest_peak(objective: Objective, narrow: Vector, max_iter: int) -> Peak:
    """``narrow`` is the mode at width 1. Where many rows leave no other, it needs no Hessian."""
    free = _widest(objective)
    if (rough := free.rough_whitener(narrow)) is not None and not _may_gain(free, narrow, rough):
        rough = objective.given(objective.precisions(narrow)).rough_whitener(narrow)
        return climb(objective, max_iter, narrow, rough)
    components = find_components(objective, narrow)
    starts = (each for each in components if each.log_mass > components[0].log_mass - 20)
    peaks = (climb(objective, max_iter, start.point) for start in starts)
    return max(peaks, key=lambda peak: peak.path[-1])


def find_components(objective: Objective, narrow: Vector) -> list[Component]:
    """The heaviest first. ``narrow`` is the mode at width 1.

    The search starts from the widths that suit the likelihood's own peak, and narrows them.
    """
    mixture, found = objective.mixture, dict[bytes, Component]()
    assert mixture is not None

    def given(choice: Positions, start: Vector) -> Component:
        if (key := choice.tobytes()) not in found:
            concave = objective.given(mixture.widths[choice] ** -2)
            point = climb(concave, _MAX_STEPS, start).point if choice.any() else narrow
            whitener = concave.whitener(point)
            log_mass = concave.slope(point)[0] + np.log(whitener.diagonal()).sum()
            log_mass += mixture.log_heights[choice, np.arange(len(choice))].sum()
            found[key] = Component(choice, point, whitener, float(log_mass))
        return found[key]

    def suited(component: Component) -> Component:
        return given(mixture.likeliest(objective.root @ component.point), component.point)

    suited(given(np.zeros_like(mixture.widest), narrow))
    free = _widest(objective)
    may_gain = _may_gain(free, narrow, free.whitener(narrow))
    current = suited(given(mixture.widest, narrow)) if may_gain else None
    while current is not None:
        choice, start, wide = current.choice, current.point, np.flatnonzero(current.choice)
        moves = [given(np.maximum(choice - 1, 0), start)]
        for group in wide if len(wide) <= _MAX_NARROWED else ():
            moves.append(suited(given(choice * (np.arange(len(choice)) != group), start)))
        best = max(moves, key=lambda move: move.log_mass)
        current = best if best.log_mass > current.log_mass else None
    return sorted(found.values(), key=lambda component: -component.log_mass)


def _widest(objective: Objective) -> Objective:
    assert objective.mixture is not None
    return objective.given(objective.mixture.widths[objective.mixture.widest] ** -2)


def _may_gain(objective: Objective, point: Vector, whitener: Matrix) -> bool:
    """Newton's step foretells the gain only if it moves no logit far, not even an outlier's."""
    gradient = whitener @ objective.slope(point)[1]
    least, most = objective.likelihood.margin_range(gradient @ whitener)
    return bool(gradient @ gradient / 2 > _MIN_GAIN or most - least > 0.5)


def far_components(objective: Objective, components: list[Component]) -> list[Component]:
    """Those that an engine which starts at the heaviest may miss, though they move its answer."""
    first, *others = components
    sds = np.linalg.norm(objective.root @ first.whitener.T, axis=1)

    def counts(other: Component) -> bool:
        distance = np.abs(objective.root @ (other.point - first.point) / sds).max()
        share = math.exp(other.log_mass - first.log_mass)
        return bool(distance > _MIN_DISTANCE and share * distance**2 > _MIN_INFLUENCE)

    return list(filter(counts, others))
