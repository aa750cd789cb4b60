"""The evidence needs every density of the model to integrate to one: known to, or measured to."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar
from pytensor.graph.traversal import ancestors, toposort

from bayesaudit.errors import InputError
from bayesaudit.models.pymc import distributions
from bayesaudit.models.pymc.batches import Batch
from bayesaudit.models.pymc.constraints import stated_support
from bayesaudit.models.pymc.evaluation import Tensor, quietly
from bayesaudit.models.pymc.graphs import Graphs
from bayesaudit.models.pymc.integrals import integrals
from bayesaudit.numerics.arrays import Array, Matrix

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


def check_densities(graphs: Graphs, fixed: Sequence[Array]) -> None:
    """Raise `InputError` for the first variable whose density may not integrate to one."""
    variables = [*graphs.free, *graphs.observed]
    values = [*graphs.parameters, *graphs.observations]
    terms = [*graphs.log_priors, *graphs.log_likelihoods]
    for rv, value, term in zip(variables, values, terms, strict=True):
        is_free = rv in graphs.free
        subject = f"The {'prior' if is_free else 'likelihood'} of '{rv.name}'"
        if improper := distributions.IMPROPER.intersection(distributions.families(rv, variables)):
            raise InputError(
                f"{subject} is improper ({', '.join(sorted(improper))}), so the model has no "
                "evidence. Give it a proper distribution, or compare models by LOO."
            )
        if distributions.is_normalised(rv, variables, is_free=is_free):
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
    terms = [*graphs.log_priors, *graphs.log_likelihoods]
    breaches = {
        rv.name: pt.any(pt.stack(found))
        for rv, term in zip([*graphs.free, *graphs.observed], terms, strict=True)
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
        if node is None or set(ancestors(node.inputs)).isdisjoint(graphs.parameters):
            continue
        operation = getattr(node.op, "scalar_op", None)
        if isinstance(operation, scalar.GT | scalar.GE | scalar.LT | scalar.LE):
            way = 1 if isinstance(operation, scalar.LT | scalar.LE) else -1
            yield pt.gt(*node.inputs[::way]).any()
        elif operation is None or isinstance(operation, scalar.AND):
            waiting += [each for each in node.inputs if getattr(each, "dtype", "") == "bool"]


def _is_measured_as_one(
    graphs: Graphs,
    fixed: Sequence[Array],
    value: Tensor,
    term: Tensor,
    supports: Sequence[tuple[tuple[float, float], bool]],
) -> bool:
    """Whether entries spread over the variable integrate to one, at three values of its parents."""
    inputs = [*graphs.parameters, *graphs.data, *graphs.observations]
    at = inputs.index(value)
    scores = Batch([value], inputs[:at] + inputs[at + 1 :], [term])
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
