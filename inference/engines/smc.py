"""Sequential Monte Carlo: particles are tempered from a wide distribution to the posterior.

Each step is as long as keeps the weights even (Del Moral, Doucet and Jasra 2006), and is followed
by Hamiltonian moves in the particles' own covariance. Independent runs give the evidence's error.
"""

import functools
import math
import os
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.data.blas import one_blas_thread
from bayesaudit.errors import InputError, check_count
from bayesaudit.inference.funnel import describe_funnel
from bayesaudit.inference.importance import systematic
from bayesaudit.inference.modes import find_mode, is_bell_shaped
from bayesaudit.inference.roots import coloured, log_determinant, pulled_back
from bayesaudit.models.logspace import log_sum_exp
from bayesaudit.models.problem import Problem
from bayesaudit.models.sampled import SampledPosterior
from bayesaudit.models.solution import Evidence, Finding, Solution
from bayesaudit.models.target import Target

_KEPT_SHARE = 0.6
"""Of the particles, the share that stays effective at each rise in the power."""
_DEGREES = 5.0
"""Of the Student-t that they start from, whose tails must cover the posterior's."""
_MOST_STAGES, _MOST_MOVES, _MOST_LEAPS = 1000, 8, 10
_LARGEST_ERROR = 0.5


def run(
    problem: Problem,
    rng: np.random.Generator,
    *,
    draws: int = 1000,
    chains: int = 4,
    cores: int | None = None,
) -> Solution:
    """``chains`` independent runs of ``draws`` particles each."""
    cores = (os.cpu_count() or 1) if cores is None else cores
    check_count("draws", draws, least=20)
    check_count("chains", chains)
    check_count("cores", cores)
    target = problem.sampling_target()
    base = _Base.of(target, rng)
    # The runs fill the cores, so BLAS's own threads would only contend with them.
    with one_blas_thread(), ThreadPoolExecutor(min(cores, chains)) as pool:
        try:
            runs = list(pool.map(functools.partial(_temper, base, draws), rng.spawn(chains)))
        finally:
            base.is_stopped.set()
    points, log_evidences, variances = map(np.array, zip(*runs, strict=True))
    values = target.constrain(points.reshape(chains * draws, -1))
    # A few runs can agree by luck, so the error is never below what the weights alone imply.
    variance = max(variances.mean(), log_evidences.var(ddof=1) if chains > 1 else 0.0)
    se = math.sqrt(variance / chains)

    findings, failure = [], None
    if se > _LARGEST_ERROR:
        failure = "the runs disagree. Raise draws."
        findings.append(Finding("caution", f"The evidence is uncertain by {se:.2g}: {failure}"))
    if len(np.unique(points[..., 0])) < chains * draws / 2:
        failure = "the particles hardly moved. Use method='nuts'."
        findings.append(Finding("reject", f"Most draws are copies: {failure}"))
    if not target.is_collapsed and (funnel := describe_funnel(problem.layout, values)):
        findings.append(Finding("caution", funnel))
    value = float(log_sum_exp(log_evidences)) - math.log(chains)
    evidence = Evidence(value, se, "sequential Monte Carlo", failure=failure, is_sampled=True)
    return Solution(SampledPosterior(problem, values, chains), evidence, tuple(findings))


@dataclass(frozen=True, eq=False)
class _Base:
    """Where the particles start: centre + root·z, the entries of z independent Student-t."""

    target: Target
    centre: Vector
    root: Array
    is_stopped: threading.Event = field(default_factory=threading.Event)
    """Set on Ctrl-C or on one run's failure, which the other threads would not notice."""

    @classmethod
    def of(cls, target: Target, rng: np.random.Generator) -> "_Base":
        """As wide as the prior where it can be drawn, so that every mode is in reach."""
        if (points := target.prior_points(rng, 500)) is not None:
            limited = np.nan_to_num(points).clip(-1e100, 1e100)
            lower, centre, upper = np.quantile(limited, [0.16, 0.5, 0.84], axis=0)
            return cls(target, centre, np.where(upper > lower, upper - lower, 2.0) / 2)
        mode = find_mode(target)
        if is_bell_shaped(target, mode):
            return cls(target, mode.point, 1.2 * mode.root)
        return cls(target, target.start, np.full(len(target.start), 3.0))

    def evaluate(self, z: Matrix) -> Array:
        """Shape (2, particles, 1 + d): the base's log density and gradient, then the target's."""
        if self.is_stopped.is_set():
            raise CancelledError
        both = np.empty((2, len(z), 1 + z.shape[1]))
        constant = math.lgamma((_DEGREES + 1) / 2) - math.lgamma(_DEGREES / 2)
        constant -= math.log(_DEGREES * math.pi) / 2
        spread = 1 + z**2 / _DEGREES
        both[0, :, 0] = z.shape[1] * constant - (_DEGREES + 1) / 2 * np.log(spread).sum(axis=1)
        both[0, :, 1:] = -(_DEGREES + 1) / _DEGREES * z / spread
        both[1, :, 0], gradients = self.target.evaluate(self.centre + coloured(z, self.root))
        both[1, :, 1:] = pulled_back(gradients, self.root)
        outside = ~np.isfinite(both[1].sum(axis=1))
        both[1, outside], both[1, outside, 0] = 0.0, -np.inf
        return both


def _temper(base: _Base, size: int, rng: np.random.Generator) -> tuple[Matrix, float, float]:
    """One run: its particles, its log evidence, and that estimate's variance if moves mix well."""
    z = rng.standard_t(_DEGREES, (size, len(base.centre)))
    log_evidence, variance = log_determinant(base.root), 0.0
    power, step = 0.0, z.shape[1] ** -0.25
    with np.errstate(all="ignore"):
        state = base.evaluate(z)
        for _ in range(_MOST_STAGES):
            log_ratios = state[1, :, 0] - state[0, :, 0]
            if np.isfinite(log_ratios).sum() < 10:
                break
            rise = _longest_rise(log_ratios, 1 - power)
            log_total = float(log_sum_exp(rise * log_ratios))
            weights = np.exp(rise * log_ratios - log_total)
            log_evidence += log_total - math.log(size)
            variance += weights @ weights - 1 / size
            power = 1.0 if rise == 1 - power else power + rise
            chosen = systematic(weights, size, rng)
            z, state, step = _moved(base, z[chosen], state[:, chosen], power, step, rng)
            if power == 1:
                return base.centre + coloured(z, base.root), log_evidence, variance
    raise InputError("SMC's particles could not reach the posterior. Use method='nuts'.")


def _longest_rise(log_ratios: Vector, most: float) -> float:
    """The rise in the target's power that keeps a set share of the particles effective."""
    shifted = log_ratios[np.isfinite(log_ratios)] - log_ratios.max()

    def is_even(rise: float) -> bool:
        weights = np.exp(rise * shifted)
        return bool(weights.sum() ** 2 >= _KEPT_SHARE * len(weights) * (weights @ weights))

    if is_even(most):
        return most
    low, high = -700.0, math.log(most)
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if is_even(math.exp(middle)) else (low, middle)
    return math.exp(low)


def _moved(
    base: _Base,
    z: Matrix,
    state: Array,
    power: float,
    step: float,
    rng: np.random.Generator,
) -> tuple[Matrix, Array, float]:
    """Move the particles until they forget where they began. Also returns the tuned step size."""

    def tempered(both: Array) -> Matrix:
        return (1 - power) * both[0] + power * both[1]

    root, first = _spread(z), tempered(state)[:, 0].argsort().argsort()
    for move in range(_MOST_MOVES):
        # A wide range of steps serves modes and necks that are narrower than the whole cloud.
        steps = step * np.exp(rng.uniform(-0.7, 0.3, (len(z), 1)))
        momentum, place, here = rng.standard_normal(z.shape), z, tempered(state)
        log_odds = 0.5 * (momentum**2).sum(axis=1) - here[:, 0]
        kick = steps / 2 * pulled_back(here[:, 1:], root)
        for _ in range(min(math.ceil(1.5 / step), _MOST_LEAPS)):
            momentum += kick
            place = place + steps * coloured(momentum, root)
            here = tempered(proposed := base.evaluate(place))
            kick = steps / 2 * pulled_back(here[:, 1:], root)
            momentum += kick
        log_odds += here[:, 0] - 0.5 * (momentum**2).sum(axis=1)
        accepted = np.log(rng.random(len(z))) < log_odds
        z = np.where(accepted[:, None], place, z)
        state = np.where(accepted[:, None], proposed, state)
        step = min(step * math.exp(2 * (accepted.mean() - 0.75)), 1.5)
        memory = np.corrcoef(first, tempered(state)[:, 0].argsort().argsort())[0, 1]
        if move >= 1 and memory < (0.25 if power < 1 else 0.05):
            break
    return z, state, step


def _spread(z: Matrix) -> Array:
    """A root of the particles' covariance, or of its diagonal where they are too few for that."""
    scale = z.std(axis=0)
    if len(z) < 5 * z.shape[1] or not scale.all():
        return np.where(scale > 0, scale, 1.0)
    standard = (z - z.mean(axis=0)) / scale
    variances, axes = np.linalg.eigh(standard.T @ standard / len(z))
    return scale[:, None] * axes * np.sqrt(np.maximum(variances, 1e-15))
