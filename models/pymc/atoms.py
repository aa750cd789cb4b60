"""Which rows have a probability and not a density, as a comparison needs to know."""

from collections.abc import Callable, Sequence

import numpy as np
from pymc.distributions.custom import CustomDistRV
from pytensor.graph.traversal import toposort
from pytensor.scalar import Ceil, Floor, GammaLn, RoundHalfAwayFromZero, RoundHalfToEven

from bayesaudit.models.pymc.densities import in_own_value
from bayesaudit.models.pymc.graphs import Graphs
from bayesaudit.models.pymc.tensors import Tensor, depends_on, operation
from bayesaudit.numerics.arrays import Array, Mask

_OF_COUNTS = Ceil | Floor | GammaLn | RoundHalfAwayFromZero | RoundHalfToEven
_SUMMED = np.arange(256.0)
_FAR = (-1e30, 1e-300, 1e30)

type _Probe = Callable[[Array], Array]
"""Each row's log likelihood, had it these values."""


def atoms(graphs: Graphs, data: Sequence[Array], observed: Sequence[Array]) -> Mask:
    """For each row of each observed variable in turn, whether its likelihood is a probability.

    A variable's type does not settle it: a censored or hurdle variable has both probabilities and
    densities, and a `pm.CustomDist` of counts is typed as a float. So the log likelihood itself is
    probed, at one point.
    """
    fixed = [*data, *observed]
    # At the initial point itself, round parameters can make a probability equal to a density.
    point = graphs.start() + np.random.default_rng(0).uniform(0.05, 0.1, graphs.point.type.shape)
    parameters = graphs.to_parameters.once([point], fixed)

    def of_variable(at: int) -> Mask:
        rv, value, values = graphs.observed[at], graphs.observations[at], observed[at]
        term, shape = graphs.log_likelihoods[at], graphs.masks[at].type.shape
        is_whole = bool((values % 1 == 0).all())
        if not rv.dtype.startswith("float") or (is_whole and _treats_as_counts(term, value)):
            return np.ones(shape, dtype=bool)
        if shape != values.shape or at in graphs.vectors or rv in graphs.time_series:
            return np.zeros(shape, dtype=bool)
        batch, position = in_own_value(graphs, value, term)
        given = [*parameters, *fixed]
        del given[position]

        def probe(moved: Array) -> Array:
            return batch.once([np.broadcast_to(moved, shape).astype(values.dtype)], given)[0]

        found = _is_isolated(probe, values)
        if isinstance(rv.owner.op, CustomDistRV):  # Its log likelihood was written by hand.
            found |= _is_tail(probe, values) | (is_whole and _sums_to_one(probe))
        return found

    with np.errstate(all="ignore"):
        return np.concatenate([of_variable(at).ravel() for at in range(len(observed))])


def _treats_as_counts(term: Tensor, value: Tensor) -> bool:
    """Whether it rounds the value or takes its factorial, as no density does."""
    return any(
        isinstance(operation(node), _OF_COUNTS) and depends_on(node.inputs, [value])
        for node in toposort([term])
    )


def _is_isolated(probe: _Probe, values: Array) -> Mask:
    """Where the likelihood jumps on both sides. A density is continuous from at least one."""
    own = probe(values)
    step = np.where(values == 0, 1e-7, 4096 * np.spacing(np.abs(values)))
    found = np.isfinite(own)
    for side in (-step, step):
        near, next_to_it = probe(values + side), probe(values + 1.01 * side)
        smooth_change = 300 * np.abs(near - next_to_it) + 1e-6 + 1e-12 * np.abs(own)
        found &= ~(np.abs(own - near) <= smooth_change)
    return found


def _is_tail(probe: _Probe, values: Array) -> Mask:
    """Where it tends to one at an end of the range, as the probability of a censored row does."""
    is_certain = [np.abs(probe(np.array(far))) < 1e-12 for far in _FAR]
    return np.any(is_certain, axis=0) & (probe(values) < 0)


def _sums_to_one(probe: _Probe) -> bool:
    """Over the whole numbers, and not between them too, as a wide density would."""
    whole, between = (sum(np.exp(probe(at + shift)) for at in _SUMMED) for shift in (0.0, 0.5))
    return bool(np.any((np.abs(whole - 1) < 1e-9) & ~(np.abs(between - 1) < 1e-6)))
