"""The densities of the Savage-Dickey ratio, where no closed form gives them.

A kernel estimate fails in the tail, where the answer matters. So the posterior's density at a value
is the evidence of the model restricted to it, which is sampled and bridged like any other.
"""

import math
import os
from collections.abc import Iterator

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.inference.diagnostics.convergence import ChainDiagnostics
from bayesaudit.inference.evidence.bridge import bridge_evidence
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.optimise.search import find_modes
from bayesaudit.inference.sampling.nutpie_link import sample
from bayesaudit.inference.sampling.preconditioner import Stretch
from bayesaudit.inference.solution import Evidence
from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws, count_draws
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.cholesky import unwhitened
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp
from bayesaudit.numerics.native import call_kernel, kernel, packed, part
from bayesaudit.numerics.seeds import draw_seed

_CHAINS, _SETTINGS = 4, {"num_tune": 400, "num_draws": 1000, "target_accept": 0.9}
_MAX_R_HAT, _MAX_DIVERGING, _MAX_REWEIGHTED = 1.05, 0.01, 1400
_PRIOR_CELLS, _MIN_PRIOR_DRAWS, _MAX_PRIOR_DRAWS = 4_000_000, 4000, 100_000
_WINDOW = 0.02
"""The share of the prior's draws from which a derived quantity's density is counted."""
REMEDY = "Fit the model with that value fixed, and use ba.compare(..., by='evidence')."


@kernel
def _restricted(point: Vector, gradient: Vector, data: Vector) -> float:
    address, place, offset, constant = part(data, 0)
    slopes, at = part(data, 1), int(place)
    whole, its_gradient = np.empty(len(point) + 1), np.empty(len(point) + 1)
    for j in range(len(point)):
        whole[j + (j >= at)] = point[j]
        offset += slopes[j] * point[j]
    whole[at] = offset
    value = call_kernel(np.int64(address), whole, its_gradient, part(data, 2))
    for j in range(len(point)):
        gradient[j] = its_gradient[j + (j >= at)] + slopes[j] * its_gradient[at]
    return value + constant


class RestrictedTarget(Target):
    """A target where normal·point = level, with one coordinate solved for."""

    kernel = _restricted

    def __init__(self, whole: Target, normal: Vector, level: float, log_scale: float) -> None:
        self.whole, self.at = whole, int(np.abs(normal).argmax())
        pivot = normal[self.at]
        self.offset, self.slopes = level / pivot, -np.delete(normal, self.at) / pivot
        numbers = [whole.kernel.address, self.at, self.offset, log_scale - math.log(abs(pivot))]
        self.data = packed(numbers, self.slopes, whole.data)
        nearest = whole.start + normal * (level - normal @ whole.start) / (normal @ normal)
        self.start, self.is_log_concave = np.delete(nearest, self.at), whole.is_log_concave

    def constrain(self, points: Matrix) -> Draws:
        solved = self.offset + points @ self.slopes
        return self.whole.constrain(np.insert(points, self.at, solved, axis=1))

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        return np.zeros(len(points)), np.zeros(points.shape)


def restricted_target(problem: Problem, weights: Vector, value: float) -> RestrictedTarget:
    """One whose integral is p(data, weights·parameters = value)."""
    methods = methods_for(problem)
    for make in (methods.sampling_target, methods.target):
        target = make()
        size = len(target.start)
        steps = np.vstack(
            [np.zeros(size), np.eye(size), np.random.default_rng(0).random((3, size))]
        )
        found = problem.layout.flatten(target.constrain(target.start + steps)) @ weights
        for heights, level, log_scale in _linked(np.append(found, value), weights.sum()):
            normal, changes = heights[1 : size + 1] - heights[0], heights - heights[0]
            slack = 1e-7 * np.abs(normal).sum() + 1e-12 * size * abs(heights[0])
            if normal.any() and np.abs(steps @ normal - changes).max() <= slack:
                level += normal @ target.start - heights[0]
                return RestrictedTarget(target, normal, level, log_scale)
    raise InputError(
        "This equality has no Savage-Dickey ratio here: its value is at or past the edge of the "
        f"prior, or it is not linear in the sampler's coordinates. {REMEDY}"
    )


def _linked(values: Vector, unit: float) -> Iterator[tuple[Vector, float, float]]:
    """On each scale that a sampler may use: the values but the last, the last, and its Jacobian."""
    yield values[:-1], values[-1], 0.0
    if not unit:
        return
    if np.abs(shares := values / unit).max() < 1:  # A correlation.
        angles = np.arctanh(shares)
        yield angles[:-1], angles[-1], -math.log(abs(unit) * (1 - shares[-1] ** 2))
    if shares.min() > 0:
        logs = np.log(shares)
        yield logs[:-1], logs[-1], -math.log(abs(values[-1]))
        if shares.max() < 1:
            logits = logs - np.log1p(-shares)
            yield logits[:-1], logits[-1], -math.log(abs(values[-1]) * (1 - shares[-1]))


def integral(problem: Problem, target: Target, rng: np.random.Generator) -> tuple[Evidence, Matrix]:
    """The log of a target's integral, by NUTS and the bridge; and the points that were drawn."""
    if not (size := len(target.start)):
        only = target.start[None]
        return Evidence(float(target.log_density(only)[0]), 0.0, "exact"), only
    mode = find_modes(problem, target, rng).major[0]
    starts, cores = rng.standard_normal((_CHAINS, size)), os.cpu_count() or 1
    centre, root = (
        (mode.point, mode.cov_factor) if mode.converged else (target.start, np.ones(size))
    )
    starts[~np.isfinite(target.log_density(centre + unwhitened(starts, root)))] *= 0.01
    points, statistics = sample(
        target, centre, root, Stretch.none(size), starts, draw_seed(rng), cores, dict(_SETTINGS)
    )
    evidence = bridge_evidence(target, points, rng)
    failure = evidence.failure
    is_mixed = ChainDiagnostics(points).r_hat.max() < _MAX_R_HAT
    if not is_mixed or statistics["diverging"].mean() > _MAX_DIVERGING:
        failure = "its chains did not converge"
    if failure:
        raise InputError(f"The model under this equality has no evidence: {failure}. {REMEDY}")
    return evidence, points.reshape(-1, size)


def null_evidence(
    problem: Problem,
    target: RestrictedTarget,
    weights: Vector,
    value: float,
    rng: np.random.Generator,
) -> Evidence:
    """The target's integral over the prior density of the value, given its scales if it has any."""
    joint, points = integral(problem, target, rng)
    draws = target.constrain(points[:: len(points) // _MAX_REWEIGHTED + 1])
    if (logs := problem.log_prior_given_scales(weights, value, draws)) is None:
        log_prior, error = _log_prior_density(problem, weights, value, rng)
    else:
        log_prior = math.log(len(logs)) - float(log_sum_exp(-logs))
        error = float(np.exp(log_prior - logs).std()) / math.sqrt(len(logs))
    return Evidence(joint.value - log_prior, math.hypot(joint.se, error), joint.method)


def _log_prior_density(
    problem: Problem, weights: Vector, value: float, rng: np.random.Generator
) -> tuple[float, float]:
    """Of weights·parameters at the value, and its standard error.

    It is Chen's (1994) weighted mean of conditional densities, along the line of regression.
    """
    layout, size = problem.layout, sum(v.size for v in problem.draw_prior(rng, 1).values())
    count = int(np.clip(_PRIOR_CELLS // size, _MIN_PRIOR_DRAWS, _MAX_PRIOR_DRAWS))
    draws = problem.draw_prior(rng, count)
    values = layout.flatten(draws) @ weights
    if layout.is_derived[weights != 0].any():
        return _counted(values, value)
    low, first, middle, third, high = np.quantile(values, [0.005, 0.25, 0.5, 0.75, 0.995])
    is_inside, sd = (low < values) & (values < high), (third - first) / 1.349
    inside = {name: each[is_inside] for name, each in draws.items()}
    values, moved = values[is_inside], dict(inside)
    for name in set(np.array(layout.owners)[weights != 0].tolist()):
        moved[name] = inside[name] + np.multiply.outer(value - values, _slope(inside[name], values))
    mass = (math.erf((high - middle) / sd / 2**0.5) - math.erf((low - middle) / sd / 2**0.5)) / 2
    logs = problem.log_prior(moved) - problem.log_prior(inside)
    logs -= (((values - middle) / sd) ** 2 + LOG_2PI) / 2 + math.log(sd * mass)
    if not np.isfinite(total := float(log_sum_exp(logs) - math.log(count))):
        raise InputError("The prior rules this value out, so the equality has no Bayes factor.")
    square = np.exp(2 * (logs - total)).sum() / count
    return total, math.sqrt(max(square - 1, 0.0) / count_draws(draws))


def _slope(responses: Array, values: Vector) -> Array:
    centred = values - values.mean()
    return np.tensordot(centred, responses - responses.mean(axis=0), 1) / (centred @ centred)


def _counted(values: Vector, value: float) -> tuple[float, float]:
    """From the nearest draws, which will do only in the bulk of a prior."""
    if not 2 * _WINDOW < (values < value).mean() < 1 - 2 * _WINDOW:
        raise InputError(f"This value is too far in the tail of a derived prior. {REMEDY}")
    count = round(_WINDOW * len(values))
    reach = np.partition(np.abs(values - value), count)[count]
    return math.log(count / len(values) / (2 * reach)), count**-0.5
