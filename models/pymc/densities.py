"""Whether a model's densities integrate to one, where `distributions` does not know it."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar
from pytensor.graph.traversal import toposort

from bayesaudit.errors import InputError
from bayesaudit.models.pymc.constraints import stated_support
from bayesaudit.models.pymc.distributions import IMPROPER, families, is_normalised
from bayesaudit.models.pymc.evaluation import Batch
from bayesaudit.models.pymc.graphs import Graphs
from bayesaudit.models.pymc.tensors import Tensor, depends_on, quietly
from bayesaudit.numerics.arrays import Array, Matrix, Vector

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
    sizes = graphs.coordinate_sizes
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


def in_own_value(graphs: Graphs, value: Tensor, term: Tensor) -> tuple[Batch, int]:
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
    scores, at = in_own_value(graphs, value, term)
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
