"""The prior of each entry of a `pm.Model`'s variables, in words and by its mean and sd."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

import numpy as np
from pymc.printing import str_for_dist
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from bayesaudit.errors import InputError
from bayesaudit.models.layout import Draws
from bayesaudit.models.priors.marginals import FLAT, Marginal
from bayesaudit.models.problem import Problem
from bayesaudit.models.pymc.distributions import family
from bayesaudit.models.pymc.joint import JointDensity
from bayesaudit.models.pymc.tensors import Tensor, plain, quietly
from bayesaudit.numerics.arrays import Array, Matrix, Vector, split_by_sizes

_MAX_CELLS, _MIN_DRAWS, _MAX_DRAWS = 2_000_000, 500, 10_000
_MAX_QUICK_SECONDS = 1.0
_MAX_SHARE = 0.15
"""Of a simulated variance, that one draw may hold."""
_SCIPY = {
    "Normal": ("norm", "loc", "scale"),
    "HalfNormal": ("halfnorm", "loc", "scale"),
    "Cauchy": ("cauchy", "loc", "scale"),
    "HalfCauchy": ("halfcauchy", "scale"),
    "Laplace": ("laplace", "loc", "scale"),
    "Logistic": ("logistic", "loc", "scale"),
    "StudentT": ("t", "df", "loc", "scale"),
    "Exponential": ("expon", "scale"),
    "Gamma": ("gamma", "a", "scale"),
    "InvGamma": ("invgamma", "a", "scale"),
    "Beta": ("beta", "a", "b"),
}
"""Each distribution's name in SciPy, and the names of the parameters of its random variable."""
_NO_VARIANCE = {"Cauchy", "HalfCauchy"}


def prior_marginals(
    problem: Problem, joint: JointDensity, *, quick: bool = False
) -> list[Marginal]:
    """Exact for a common distribution with fixed parameters, and otherwise from prior draws.

    With ``quick``, the means and sds whose draws would take long stay NaN.
    """
    layout, graphs = problem.layout, joint.graphs
    free = {rv.name: rv for rv in [*graphs.free, *graphs.afterwards]}
    rows = list[Marginal]()
    for variable in layout.variables:
        own = [Marginal("a function of other variables", sd=math.nan)] * len(variable.labels)
        if variable.labels and variable.name in free:
            own = _declared(joint, free[variable.name], len(own), variable.shown)
        rows += own
    if any(math.isnan(row.sd) for row in rows):
        count = int(np.clip(_MAX_CELLS // len(rows), _MIN_DRAWS, _MAX_DRAWS))
        try:
            if quick and (joint.prior.needs_rejection or _is_slow(problem, count)):
                return rows
            values = layout.flatten(problem.draw_prior(np.random.default_rng(0), count))
        except (InputError, RuntimeError):  # Some part is improper, or PyMC fails to draw it.
            return rows
        rows = [
            _simulated(row.distribution, own) if math.isnan(row.sd) else row
            for row, own in zip(rows, values.T, strict=True)
        ]
    return rows


def _is_slow(problem: Problem, count: int) -> bool:
    """Judged from a few draws, and then from a twentieth of them."""
    rng = np.random.default_rng(0)
    problem.draw_prior(rng, 1)  # This compiles.
    for size in (count // 400, count // 20):
        start = time.thread_time()
        problem.draw_prior(rng, size)
        if time.thread_time() - start > _MAX_QUICK_SECONDS / 20:
            return True
    return False


@np.errstate(all="ignore")
def _simulated(words: str, values: Vector) -> Marginal:
    squares = (values - values.mean()) ** 2
    if not squares.max() <= _MAX_SHARE * squares.sum():
        return Marginal(f"{words} (tails too heavy to simulate)", sd=math.nan)
    return Marginal(f"{words} (simulated)", float(values.mean()), float(values.std(ddof=1)))


def _declared(
    joint: JointDensity, rv: Tensor, count: int, shown: tuple[int, ...] | None
) -> list[Marginal]:
    """The sd is NaN where it has to be simulated."""
    from scipy import stats

    graphs, kind = joint.graphs, family(rv.owner.op)
    title = "InverseGamma" if kind == "InvGamma" else kind
    if kind in ("Flat", "HalfFlat"):
        return [FLAT] * count
    others = [each for each in [*graphs.variables, *graphs.afterwards] if each is not rv]
    if parents := [each for each in ancestors([rv], others) if each in others]:
        given = f"{title}, given {', '.join(sorted(each.name for each in parents))}"
        # A scale without a variance leaves none to what it scales, unless that is bounded.
        is_heavy = kind in _SCIPY.keys() - {"Beta"} and any(
            family(each.owner.op) in _NO_VARIANCE for each in [rv, *parents]
        )
        return [Marginal(given, sd=math.inf if is_heavy else math.nan)] * count
    if kind not in _SCIPY:
        written = str_for_dist(rv).partition(" ~ ")[2] if isinstance(rv, TensorVariable) else kind
        return [Marginal(written, sd=math.nan)] * count
    (name, *keys), first = _SCIPY[kind], [each[None] for each in graphs.first]
    values = [each[0] for each in _parameters(joint, rv, first, shown)]
    means, variances = getattr(stats, name).stats(**dict(zip(keys, values, strict=True)))
    sds = np.sqrt(np.nan_to_num(variances, nan=np.inf, posinf=np.inf))
    words = [
        f"{title}({', '.join(f'{key}={each:.4g}' for key, each in zip(keys, own, strict=True))})"
        for own in zip(*values, strict=True)
    ]
    if joint.prior.is_reshaped(rv):
        return [Marginal(f"{each}, constrained", sd=math.nan) for each in words]
    return [*map(Marginal, words, means.tolist(), sds.tolist())]


def _parameters(
    joint: JointDensity, rv: Tensor, free: Sequence[Array], shown: tuple[int, ...] | None
) -> list[Matrix]:
    """Those of a variable's distribution at draws of all of them, each shaped (draws, labels)."""
    graphs, count = joint.graphs, len(free[0])
    with quietly():
        parts = graphs.given([plain(each) for each in rv.owner.op.dist_params(rv.owner)])
        found = graphs.batch(parts)(count, free, joint.fixed)
    shape = graphs.shapes[rv.name]
    aligned = (
        each.reshape(count, *[1] * (len(shape) + 1 - each.ndim), *each.shape[1:]) for each in found
    )
    flat = [np.broadcast_to(each, (count, *shape)).reshape(count, -1) for each in aligned]
    return flat if shown is None else [each[:, list(shown)] for each in flat]


def log_prior_given_scales(
    problem: Problem, joint: JointDensity, weights: Vector, value: float, draws: Draws
) -> Vector | None:
    """See `PriorDistribution.log_prior_given_scales`. It takes one entry, or any of Normals."""
    from scipy import stats

    free, variables, parts = {rv.name: rv for rv in joint.graphs.free}, problem.layout.variables, []
    by_variable = split_by_sizes(weights, (len(each.labels) for each in variables))
    for variable, own in zip(variables, by_variable, strict=True):
        if not own.any():
            continue
        rv = free.get(variable.name)
        if rv is None or family(rv.owner.op) not in _SCIPY or joint.prior.is_reshaped(rv):
            return None
        name, *keys = _SCIPY[family(rv.owner.op)]
        values = _parameters(joint, rv, [draws[each] for each in free], variable.shown)
        given = {key: each[:, own != 0] for key, each in zip(keys, values, strict=True)}
        if any(np.ptp(each, axis=0).any() for key, each in given.items() if key != "scale"):
            return None
        parts.append((name, own[own != 0], given))
    if all(name == "norm" for name, _, _ in parts):
        mean = sum(given["loc"] @ own for _, own, given in parts)
        variance = sum(given["scale"] ** 2 @ own**2 for _, own, given in parts)
        return stats.norm.logpdf(value, mean, np.sqrt(variance))
    if np.count_nonzero(weights) > 1:
        return None
    name, (unit,), given = parts[0]
    return getattr(stats, name).logpdf(value / unit, **given)[:, 0] - math.log(abs(unit))
