"""What is measured of a model's densities, where `distributions` does not know it.

The evidence needs each of them to integrate to one, and a comparison needs to know which rows have
a probability and not a density.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar
from pytensor.graph.traversal import toposort
from pytensor.scalar import Ceil, Floor, GammaLn, RoundHalfAwayFromZero, RoundHalfToEven

from bayesaudit.errors import InputError
from bayesaudit.models.pymc.constraints import stated_support
from bayesaudit.models.pymc.distributions import IMPROPER, families, is_normalised
from bayesaudit.models.pymc.evaluation import Batch
from bayesaudit.models.pymc.graphs import Graphs
from bayesaudit.models.pymc.tensors import Tensor, depends_on, operation, quietly
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector

MAX_MASS_ERROR = 5e-4
"""How far from one a measured integral may be. The quadrature's own error is smaller."""
MAX_MEASURED_ENTRIES = 32
MAX_INVALID_SHARE = 0.002
_PRIOR_DRAWS = 2000
# A hand-written density seldom checks its support, so each that holds the values is tried.
_SUPPORTS: tuple[tuple[tuple[float, float], bool], ...] = (
    ((0.0, math.inf), True),
    ((-math.inf, math.inf), False),
    ((0.0, math.inf), False),
    ((0.0, 1.0), False),
    ((0.0, 1.0), True),
    ((1.0, math.inf), True),
    ((-math.inf, math.inf), True),
    ((-math.pi, math.pi), False),
)

_OFFSETS = np.exp(np.arange(-12.0, 31.0))
_ROUNDS, _SPLITS = 36, 44

_OF_COUNTS = Ceil | Floor | GammaLn | RoundHalfAwayFromZero | RoundHalfToEven
_SUMMED = np.arange(256.0)
_FAR = (-1e30, 1e-300, 1e30)

type _Probe = Callable[[Array], Array]
"""Each row's log likelihood, had it these values."""


def check_densities(graphs: Graphs, fixed: Sequence[Array]) -> None:
    """Raise `InputError` for the first variable whose density may not integrate to one."""
    variables, values = graphs.variables, [*graphs.parameters, *graphs.observations]
    for rv, value, term in zip(variables, values, graphs.terms, strict=True):
        is_free = rv in graphs.free
        subject = f"The {'prior' if is_free else 'likelihood'} of '{rv.name}'"
        if improper := IMPROPER.intersection(families(rv, variables)):
            raise InputError(
                f"{subject} is improper ({', '.join(sorted(improper))}), so the model has no "
                "evidence. Give it a proper distribution, or compare models by LOO."
            )
        if is_normalised(rv, variables, is_free=is_free):
            continue
        supports = _SUPPORTS
        if is_free and (stated := stated_support(graphs, rv)):
            supports = ((stated, False),)
        elif is_free:
            # Without a transform, nothing but its density keeps it to a support.
            continuous = [each for each in _SUPPORTS if not each[1]]
            supports = tuple(continuous if graphs.transforms[rv] else continuous[:1])
        with quietly():
            if _is_measured_as_one(graphs, fixed, value, term, supports):
                continue
        vouching = "" if is_free else ", or vouch for it as a pm.Potential named 'likelihood'"
        raise InputError(
            f"{subject} is improper, lacks a constant, or can't be shown to integrate to one, so "
            "the model has no evidence. Build it from PyMC's own distributions, or give it a "
            "logp with every constant, one term for each value, and -inf outside its "
            f"support{vouching}."
        )


def check_parameters(
    graphs: Graphs, fixed: Sequence[Array], draw: Callable[[np.random.Generator, int], list[Array]]
) -> None:
    """Refuse a prior that makes some density undefined, as a negative sd does.

    PyMC gives those values no weight, and does not rescale the rest. ``draw`` gives prior draws.
    """
    breaches = {
        rv.name: pt.any(pt.stack(found))
        for rv, term in zip(graphs.variables, graphs.terms, strict=True)
        if rv not in graphs.roots and (found := list(_breaches(graphs, term)))
    }
    if not breaches:
        return
    is_invalid, rng = graphs.batch(list(breaches.values())), np.random.default_rng(0)
    # Most models are valid even at extreme values, and are spared the draws.
    sizes = list(map(math.prod, graphs.coordinate_shapes))
    reach = np.repeat([1e9 if each is None else 15.0 for each in graphs.transforms.values()], sizes)
    signs = [1.0, -1.0, *rng.uniform(-1, 1, (2, len(reach)))]
    extremes = (graphs.to_parameters.once([sign * reach], fixed) for sign in signs)
    if not any(any(is_invalid.once(values, fixed)) for values in extremes):
        return
    shares = np.mean(is_invalid(_PRIOR_DRAWS, draw(rng, _PRIOR_DRAWS), fixed), axis=1)
    if shares.max() > MAX_INVALID_SHARE:
        raise InputError(
            f"The parameters of '{list(breaches)[shares.argmax()]}' are invalid, as a negative sd "
            f"is, in {shares.max():.1%} of the prior's draws. What is left is not normalised, so "
            "the model has no evidence. Give them priors that keep them valid, as pm.HalfNormal "
            "or pm.Truncated do."
        )


def _breaches(graphs: Graphs, term: Tensor) -> Iterator[Tensor]:
    """For each bound on a parameter, whether it is crossed. To touch it may be mere underflow."""
    checks = (node for node in toposort([term]) if isinstance(node.op, CheckParameterValue))
    waiting = [condition for node in checks for condition in node.inputs[1:]]
    while waiting:
        node = waiting.pop().owner
        if node is None or not depends_on(node.inputs, graphs.parameters):
            continue
        op = getattr(node.op, "scalar_op", None)
        if isinstance(op, scalar.GT | scalar.GE | scalar.LT | scalar.LE):
            way = 1 if isinstance(op, scalar.LT | scalar.LE) else -1
            yield pt.gt(*node.inputs[::way]).any()
        elif op is None or isinstance(op, scalar.AND):
            waiting += [each for each in node.inputs if getattr(each, "dtype", "") == "bool"]


def _in_own_value(graphs: Graphs, value: Tensor, term: Tensor) -> tuple[Batch, int]:
    """A term as a function of its variable's value, and that value's place among all the inputs."""
    inputs = [*graphs.parameters, *graphs.fixed]
    at = inputs.index(value)
    return Batch([value], inputs[:at] + inputs[at + 1 :], [term]), at


def _is_measured_as_one(
    graphs: Graphs,
    fixed: Sequence[Array],
    value: Tensor,
    term: Tensor,
    supports: Sequence[tuple[tuple[float, float], bool]],
) -> bool:
    """Whether entries spread over the variable integrate to one, at three values of its parents."""
    scores, at = _in_own_value(graphs, value, term)
    rng, start, cases = np.random.default_rng(0), graphs.start(), []
    for spread in (0.0, 0.3, 0.7):
        point = start + rng.normal(0, spread, len(start))
        given = [*graphs.to_parameters.once([point], fixed), *fixed]
        own = given.pop(at)
        logs = scores.once([own], given)[0]
        if logs.shape != own.shape:
            return False
        if np.isfinite(logs).all():
            cases.append((own, given))

    def is_one(own: Array, given: list[Array], limits: tuple[float, float], whole: bool) -> bool:
        is_inside = ((limits[0] <= own) & (own <= limits[1])).all()
        if not is_inside or ((own % 1).any() if whole else own.dtype.kind != "f"):
            return False
        ranks = np.linspace(0, own.size - 1, min(own.size, MAX_MEASURED_ENTRIES)).astype(int)
        chosen = np.argsort(own, axis=None)[ranks]

        def log_density(points: Matrix) -> Matrix:
            values = np.tile(own.ravel(), (len(points), 1))
            values[:, chosen] = points
            logs = scores(len(points), [values.reshape(-1, *own.shape)], given)[0]
            return logs.reshape(len(points), -1)[:, chosen]

        found = integrals(log_density, own.ravel()[chosen], limits, is_discrete=whole)
        return bool((np.abs(found - 1) < MAX_MASS_ERROR).all())

    return bool(cases) and any(all(is_one(*case, *each) for case in cases) for each in supports)


def integrals(
    log_density: Callable[[Matrix], Matrix],
    inside: Vector,
    limits: tuple[float, float],
    *,
    is_discrete: bool,
) -> Vector:
    """Each column's integral between the limits, or its sum over the whole numbers there.

    ``log_density`` maps values shaped (points, columns) to the same shape, and is finite at
    ``inside``. Each round halves the intervals that are least certain, so it closes in on a distant
    mode or on the edge of a support.
    """

    def evaluated(points: Matrix) -> Matrix:
        logs = log_density(points)
        return np.where(np.isfinite(logs), logs, -np.inf)

    snap = np.floor if is_discrete else np.asarray
    offsets = np.concatenate([-_OFFSETS[::-1], [0.0], _OFFSETS])
    points = np.clip(snap(inside + offsets[:, None]), *limits)
    logs = evaluated(points)
    for _ in range(_ROUNDS):
        heights, widths = np.exp(logs - logs.max(axis=0)), np.diff(points, axis=0)
        doubt = np.abs(np.diff(heights, axis=0)) + (heights[1:] + heights[:-1]) / 10
        worst = np.argsort(doubt * (widths - is_discrete), axis=0)[-_SPLITS:]
        middles = snap(np.take_along_axis(points[:-1] + widths / 2, worst, axis=0))
        points, logs = np.vstack([points, middles]), np.vstack([logs, evaluated(middles)])
        order = np.argsort(points, axis=0)
        points, logs = (np.take_along_axis(each, order, axis=0) for each in (points, logs))
    heights = np.exp(logs)
    return np.trapezoid(heights, points, axis=0) + is_discrete * (heights[0] + heights[-1]) / 2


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
        batch, position = _in_own_value(graphs, value, term)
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
