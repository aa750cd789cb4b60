"""Which rows of a summary have no mean or no sd, which the draws alone would never say."""

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import find_rng_nodes

from bayesaudit.models.layout import Draws, Layout, count_draws, thinned
from bayesaudit.models.pymc.distributions import families
from bayesaudit.models.pymc.graphs import Graphs
from bayesaudit.models.pymc.joint import JointDensity
from bayesaudit.models.pymc.tensors import Tensor, depends_on, divisors_in, quietly
from bayesaudit.numerics.arrays import Mask, Matrix, Positions, Vector

MIN_DRAWS = 1000
MAX_TAIL_INDICES = np.array([[0.8], [0.5]])
"""For a mean and for an sd. A Cauchy's index is 1, which the first allows for noise."""
MAX_POLES = 1000
_POWER_TAILED = {
    *("Cauchy", "Flat", "HalfCauchy", "HalfFlat", "HalfStudentT", "InvGamma", "MvStudentT"),
    *("Pareto", "SkewStudentT", "StudentT"),
}
_HALVINGS, _BLOW_UP = 40, 1e6


def missing_moments(
    joint: JointDensity, layout: Layout, draws: Draws, *, by_tails: Mask | bool = True
) -> Mask:
    """Shape (2, labels): where there is no mean, and where no sd.

    A value has neither if it has a pole within the posterior's reach. In the rows ``by_tails``, the
    draws' tails decide too, provided that the model has something in it to make a power tail.
    """
    graphs = joint.graphs
    missing = np.zeros((2, len(layout.labels)), dtype=bool)
    if count_draws(draws) < MIN_DRAWS:
        return missing
    suspects = _power_tailed(graphs) | set(divisors(graphs))
    is_suspect = by_tails & np.isin(layout.owners, list(suspects))
    with quietly():
        if is_suspect.any():
            missing[:, is_suspect] = _tail_indices(layout.flatten(draws)[:, is_suspect]) > (
                MAX_TAIL_INDICES
            )
        return missing | _has_pole(joint, layout, thinned(draws, 4000))


def divisors(graphs: Graphs) -> dict[str, list[Tensor]]:
    """For each deterministic in the draws that has any, the random values that it divides by."""
    found = {
        name: [d for d in divisors_in(graph) if depends_on([d], graphs.parameters)]
        for name, graph in graphs.deterministics.items()
        if name in graphs.shapes
    }
    return {name: own for name, own in found.items() if own}


def _power_tailed(graphs: Graphs) -> set[str]:
    """The variables whose priors, or whose parents' priors, have a power tail."""
    heavy = {
        value: rv.name
        for rv, value in zip(graphs.free, graphs.parameters, strict=True)
        if not _POWER_TAILED.isdisjoint(families(rv, ()))
    }
    derived = [name for name, graph in graphs.deterministics.items() if depends_on([graph], heavy)]
    # What is drawn afterwards has no coordinates in which to follow a divisor to its zero.
    derived += [
        name
        for name, graph in graphs.random.items()
        if depends_on([graph], heavy)
        or not _POWER_TAILED.isdisjoint(families(graph, ()))
        or any(
            depends_on([each], graphs.parameters) or find_rng_nodes([each])
            for each in divisors_in(graph)
        )
    ]
    return {*heavy.values(), *derived}


def _tail_indices(values: Matrix) -> Vector:
    """Hill's estimate from the furthest 2.5%, unless the furthest 0.5% show that the tail ends."""
    logs = np.log(np.sort(np.abs(values - np.median(values, axis=0)), axis=0))[::-1]
    near, far = (
        logs[:count].mean(axis=0) - logs[count] for count in len(logs) // np.array([40, 200])
    )
    return np.nan_to_num(np.minimum(near, 1.5 * far), posinf=0.0)


def _has_pole(joint: JointDensity, layout: Layout, draws: Draws) -> Mask | bool:
    """Follow each divisor that changes sign to its zero, and see which values blow up there."""
    graphs = joint.graphs
    if not (every := [each.ravel() for own in divisors(graphs).values() for each in own]):
        return False
    batch = graphs.batch([pt.concatenate(every)])

    def signs(points: Matrix) -> Matrix:
        values = graphs.to_parameters(len(points), [points], joint.fixed)
        return batch(len(points), values, joint.fixed)[0]

    points = joint.unconstrain(draws)
    if not graphs.potentials:
        # Twice as far out as the draws: a pole there would spoil the moments of a longer run.
        points = np.vstack([points, 2 * points - np.median(points, axis=0)])
    if not len(_crossing(found := signs(points))):
        return False
    is_possible = np.isfinite(joint.evaluate(points)[0])
    points, found = points[is_possible], found[is_possible]
    if not len(crossing := _crossing(found)):
        return False
    below, above = (
        points[pick(found[:, crossing], axis=0)] for pick in (np.nanargmin, np.nanargmax)
    )
    for _ in range(_HALVINGS):
        middle = (below + above) / 2
        is_below = signs(middle)[np.arange(len(crossing)), crossing, None] < 0
        below, above = np.where(is_below, middle, below), np.where(is_below, above, middle)
    at_zero, usual = (layout.flatten(each) for each in (joint.constrain(below), draws))
    limits = _BLOW_UP * np.quantile(np.abs(usual), 0.99, axis=0)
    return (np.abs(at_zero) > limits).any(axis=0) & layout.is_derived


def _crossing(values: Matrix) -> Positions:
    return np.flatnonzero((values < 0).any(axis=0) & (values > 0).any(axis=0))[:MAX_POLES]
