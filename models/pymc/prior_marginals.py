"""The prior of each entry of a `pm.Model`'s variables, in words and by its mean and sd."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors

from bayesaudit.errors import InputError
from bayesaudit.models.priors.marginals import FLAT, Marginal
from bayesaudit.models.problem import Problem
from bayesaudit.models.pymc.distributions import family
from bayesaudit.models.pymc.joint import JointDensity
from bayesaudit.models.pymc.tensors import Tensor, plain, quietly

_MAX_CELLS, _MIN_DRAWS, _MAX_DRAWS = 2_000_000, 500, 10_000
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
    "InverseGamma": ("invgamma", "a", "scale"),
    "Beta": ("beta", "a", "b"),
}
"""Each distribution's name in SciPy, and the names of the parameters of its random variable."""
_NO_VARIANCE = {"Cauchy", "HalfCauchy"}


def prior_marginals(problem: Problem, joint: JointDensity) -> list[Marginal]:
    """Exact for a common distribution with fixed parameters, and otherwise from prior draws."""
    layout, free = problem.layout, {rv.name: rv for rv in joint.graphs.free}
    rows = list[Marginal]()
    for variable in layout.variables:
        own = [Marginal("a function of other variables", sd=math.nan)] * len(variable.labels)
        if variable.labels and variable.name in free:
            own = _declared(joint, free[variable.name], len(own), variable.shown)
        rows += own
    if any(math.isnan(row.sd) for row in rows):
        count = int(np.clip(_MAX_CELLS // len(rows), _MIN_DRAWS, _MAX_DRAWS))
        try:
            values = layout.flatten(problem.draw_prior(np.random.default_rng(0), count))
        except InputError:  # Some part of the prior is improper.
            return rows
        with np.errstate(all="ignore"):
            moments = zip(rows, values.mean(axis=0), values.std(axis=0, ddof=1), strict=True)
        rows = [
            Marginal(f"{row.distribution} (simulated)", mean, sd) if math.isnan(row.sd) else row
            for row, mean, sd in moments
        ]
    return rows


def _declared(
    joint: JointDensity, rv: Tensor, count: int, shown: tuple[int, ...] | None
) -> list[Marginal]:
    """The sd is NaN where it has to be simulated."""
    from scipy import stats

    graphs, kind = joint.graphs, family(rv.owner.op)
    if kind in ("Flat", "HalfFlat"):
        return [FLAT] * count
    others = [each for each in graphs.free if each is not rv]
    if parents := [each for each in ancestors([rv], others) if each in others]:
        words = f"{kind}, given {', '.join(sorted(each.name for each in parents))}"
        # A scale without a variance leaves none to what it scales.
        is_heavy = any(family(each.owner.op) in _NO_VARIANCE for each in [rv, *parents])
        return [Marginal(words, sd=math.inf if is_heavy else math.nan)] * count
    if kind not in _SCIPY:
        return [Marginal(kind, sd=math.nan)] * count
    with quietly():
        batch = graphs.batch([plain(each) for each in rv.owner.op.dist_params(rv.owner)])
        found = batch(1, [first[None] for first in graphs.first], joint.fixed)
    shape, (name, *keys) = graphs.shapes[rv.name], _SCIPY[kind]
    places: Any = slice(None) if shown is None else list(shown)
    values = [np.broadcast_to(each[0], shape).ravel()[places] for each in found]
    means, variances = getattr(stats, name).stats(**dict(zip(keys, values, strict=True)))
    sds = np.sqrt(np.nan_to_num(variances, nan=np.inf, posinf=np.inf))
    words = [
        f"{kind}({', '.join(f'{key}={each:.4g}' for key, each in zip(keys, own, strict=True))})"
        for own in zip(*values, strict=True)
    ]
    if joint.prior.is_reshaped(rv):
        return [Marginal(f"{each}, constrained", sd=math.nan) for each in words]
    return [*map(Marginal, words, means.tolist(), sds.tolist())]
