"""Sequential Monte Carlo: particles are tempered from a wide distribution to the posterior.

Each step is as long as keeps the weights even (Del Moral, Doucet and Jasra 2006), and is followed
by Hamiltonian moves in the particles' own covariance. Independent runs give the evidence's error.
Where there are several modes, the particles start around each, and also jump between them.
"""

import functools
import math
import os
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from bayesaudit.errors import InputError, check_count
from bayesaudit.inference.diagnostics.funnel import sampled_funnel
from bayesaudit.inference.diagnostics.importance import systematic
from bayesaudit.inference.diagnostics.verdicts import chain_findings
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.optimise.modes import Modes, is_bell_shaped, shares_of
from bayesaudit.inference.optimise.search import find_modes
from bayesaudit.inference.optimise.starts import spread_of
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.sampling.strata import stratified
from bayesaudit.inference.sampling.student_mixture import DEGREES, StudentMixture, log_student
from bayesaudit.inference.solution import Evidence, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.findings import Finding, overall_verdict
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import one_blas_thread
from bayesaudit.numerics.cholesky import unwhitened, whitened_gradient
from bayesaudit.numerics.logspace import log_sum_exp

_KEPT_SHARE = 0.6
"""Of the particles, the share that stays effective at each rise in the power."""
_WIDE_SHARE = 0.15
"""Beside the modes, the share that starts as wide as the prior, for the mass between them."""
_SIZES = (1000, 4000)
_MAX_STAGES, _MAX_MOVES, _MAX_LEAPFROG_STEPS = 1000, 8, 10
_MAX_ERROR = 0.5


def run(
    problem: Problem,
    rng: np.random.Generator,
    modes: Modes | None = None,
    *,
    draws: int | None = None,
    chains: int = 4,
    cores: int | None = None,
) -> Solution:
    """``chains`` independent runs of ``draws`` particles each.

    Unless ``draws`` is given, runs over several modes that disagree get four times as many.
    """
    cores = (os.cpu_count() or 1) if cores is None else cores
    if draws is not None:
        check_count("draws", draws, least=20)
    check_count("chains", chains)
    check_count("cores", cores)
    target = methods_for(problem).sampling_target()
    modes = modes or find_modes(problem, target, rng)
    mixture = _first_distribution(target, modes, rng)
    for size in _SIZES[: 1 + modes.has_others] if draws is None else (draws,):
        solution = _solution(problem, _Base(target, mixture), modes, size, chains, cores, rng)
        if overall_verdict(solution.findings + chain_findings(problem, solution)) == "trust":
            break
    return solution if modes.is_complete else solution.with_findings(*modes.findings)


def _first_distribution(target: Target, modes: Modes, rng: np.random.Generator) -> StudentMixture:
    """As wide as the prior where it can be drawn, and around each mode where there are several."""
    wide = modes.wide
    if wide is None and (points := target.prior_points(rng, 500)) is not None:
        wide = spread_of(points)
    if not modes.has_others:
        if wide is None and is_bell_shaped(target, modes.best):
            return StudentMixture([modes.best.point], [1.2 * modes.best.cov_factor], np.ones(1))
        centre, scales = wide or (target.start, np.full(len(target.start), 3.0))
        return StudentMixture([centre], [scales], np.ones(1))
    centres, roots = [mode.point for mode in modes.major], [mode.cov_factor for mode in modes.major]
    weights = 0.7 * shares_of(modes.major) + 0.3 / len(centres)
    if wide is None:
        return StudentMixture(centres, roots, weights)
    weights = np.append((1 - _WIDE_SHARE) * weights, _WIDE_SHARE)
    return StudentMixture([*centres, wide[0]], [*roots, wide[1]], weights)


def _solution(
    problem: Problem,
    base: "_Base",
    modes: Modes,
    draws: int,
    chains: int,
    cores: int,
    rng: np.random.Generator,
) -> Solution:
    target = base.target
    # The runs fill the cores, so BLAS's own threads would only contend with them.
    with one_blas_thread(), ThreadPoolExecutor(min(cores, chains)) as pool:
        try:
            runs = list(pool.map(functools.partial(_temper, base, draws), rng.spawn(chains)))
        finally:
            base.is_stopped.set()
    points, labels, log_evidences, variances = map(np.array, zip(*runs, strict=True))
    values = target.constrain(points.reshape(chains * draws, -1))
    # A few runs can agree by luck, so the error is never below what the weights alone imply.
    variance = max(variances.mean(), log_evidences.var(ddof=1) if chains > 1 else 0.0)
    se = math.sqrt(variance / chains)

    findings, failure = [], None
    if se > _MAX_ERROR:
        failure = "the runs disagree. Raise draws."
        findings.append(Finding("caution", f"The evidence is uncertain by {se:.2g}: {failure}"))
    if len(np.unique(points[..., 0])) < chains * draws / 2:
        failure = "the particles hardly moved. Use method='nuts'."
        findings.append(Finding("reject", f"Most draws are copies: {failure}"))
    if funnel := sampled_funnel(problem, values):
        findings.append(Finding("caution", funnel))
    value = float(log_sum_exp(log_evidences)) - math.log(chains)
    evidence = Evidence(value, se, "sequential Monte Carlo", failure=failure, is_sampled=True)
    posterior = SampledPosterior(problem, values, chains)
    if len(modes.major) > 1:
        posterior = stratified(posterior, target, base.mixture, labels.ravel(), value, rng)
    return Solution(posterior, evidence, tuple(findings))


@dataclass(frozen=True, eq=False)
class _Base:
    """Where the particles start. Each is a component of the mixture, and its coordinates z."""

    target: Target
    mixture: StudentMixture
    is_stopped: threading.Event = field(default_factory=threading.Event)
    """Set on Ctrl-C or on one run's failure, which the other threads would not notice."""

    def evaluate(self, labels: Positions, z: Matrix, *, is_end: bool = True) -> Array:
        """Shape (2, particles, 1 + d): the base's log density and gradient, then the target's.

        The target is shared out among the components in proportion to their densities. Its
        gradient leaves that out, as its values do within a trajectory: only the end's matter.
        """
        if self.is_stopped.is_set():
            raise CancelledError
        both, points = np.empty((2, len(z), 1 + z.shape[1])), self.mixture.points(labels, z)
        both[0, :, 0] = log_student(z) if is_end else 0.0
        both[0, :, 1:] = -(DEGREES + 1) * z / (DEGREES + z * z)
        both[1, :, 0], gradients = self.target.evaluate(points)
        both[1, :, 1:] = self.mixture.whitened_gradient(labels, gradients)
        if is_end:
            both[1, :, 0] += both[0, :, 0] - self.mixture.log_density(points)
        outside = ~np.isfinite(both[1].sum(axis=1))
        both[1, outside], both[1, outside, 0] = 0.0, -np.inf
        return both


def _temper(
    base: _Base, size: int, rng: np.random.Generator
) -> tuple[Matrix, Positions, float, float]:
    """One run: particles, their components, the log evidence, and its variance if moves mix."""
    labels, z = base.mixture.draw(rng, size)
    log_evidence, variance = 0.0, 0.0
    power, step = 0.0, z.shape[1] ** -0.25
    with np.errstate(all="ignore"):
        state = base.evaluate(labels, z)
        for _ in range(_MAX_STAGES):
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
            labels, z, state = labels[chosen], z[chosen], state[:, chosen]
            for moving, root in _preconditioned(z, chosen):
                labels[moving], z[moving], state[:, moving], step = _moved(
                    base, labels[moving], z[moving], state[:, moving], root, power, step, rng
                )
            if power == 1:
                return base.mixture.points(labels, z), labels, log_evidence, variance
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


def _preconditioned(z: Matrix, parents: Positions) -> list[tuple[Mask, Array]]:
    """Groups of particles, each with the root by which it moves.

    Particles that move in their own covariance raise the evidence, by tenths of a nat in a hundred
    dimensions. So beyond a few, each half moves in the other's.
    """
    is_odd = parents % 2 == 1
    if 2 * z.shape[1] ** 2 < len(z) or not 0.25 < is_odd.mean() < 0.75:
        return [(np.ones(len(z), bool), _spread(z))]
    return [(is_odd, _spread(z[~is_odd])), (~is_odd, _spread(z[is_odd]))]


def _moved(
    base: _Base,
    labels: Positions,
    z: Matrix,
    state: Array,
    root: Array,
    power: float,
    step: float,
    rng: np.random.Generator,
) -> tuple[Positions, Matrix, Array, float]:
    """Move the particles until they forget where they began. Also returns the tuned step size."""

    def tempered(both: Array) -> Matrix:
        return (1 - power) * both[0] + power * both[1]

    first = tempered(state)[:, 0].argsort().argsort()
    for move in range(_MAX_MOVES):
        # A wide range of steps serves modes and necks that are narrower than the whole cloud.
        steps = step * np.exp(rng.uniform(-0.7, 0.3, (len(z), 1)))
        momentum, place, here = rng.standard_normal(z.shape), z, tempered(state)
        log_odds = 0.5 * (momentum**2).sum(axis=1) - here[:, 0]
        kick = steps / 2 * whitened_gradient(here[:, 1:], root)
        for left in reversed(range(min(math.ceil(1.5 / step), _MAX_LEAPFROG_STEPS))):
            momentum += kick
            place = place + steps * unwhitened(momentum, root)
            here = tempered(proposed := base.evaluate(labels, place, is_end=not left))
            kick = steps / 2 * whitened_gradient(here[:, 1:], root)
            momentum += kick
        log_odds += here[:, 0] - 0.5 * (momentum**2).sum(axis=1)
        accepted = np.log(rng.random(len(z))) < log_odds
        z = np.where(accepted[:, None], place, z)
        state = np.where(accepted[:, None], proposed, state)
        step = min(step * math.exp(2 * (accepted.mean() - 0.75)), 1.5)
        if len(base.mixture.weights) > 1:
            labels, z, state = _jumped(base, labels, z, state, power, rng)
        memory = np.corrcoef(first, tempered(state)[:, 0].argsort().argsort())[0, 1]
        if move >= 1 and memory < (0.25 if power < 1 else 0.05):
            break
    return labels, z, state, step


def _jumped(
    base: _Base,
    labels: Positions,
    z: Matrix,
    state: Array,
    power: float,
    rng: np.random.Generator,
) -> tuple[Positions, Matrix, Array]:
    """Propose the same z in another component, or a fresh one; then redraw each's component."""
    mixture = base.mixture
    others, fresh = mixture.draw(rng, len(z))
    place = np.where(rng.random((len(z), 1)) < 0.3, fresh, z)
    proposed = base.evaluate(others, place)
    log_odds = proposed[1, :, 0] - proposed[0, :, 0] - (state[1, :, 0] - state[0, :, 0])
    accepted = np.log(rng.random(len(z))) < power * log_odds
    labels, z = np.where(accepted, others, labels), np.where(accepted[:, None], place, z)
    points = mixture.points(labels, z)
    joint = mixture.log_joint(points)
    labels = (joint + rng.gumbel(size=joint.shape)).argmax(axis=0)
    z = mixture.standardised(labels, points)
    return labels, z, base.evaluate(labels, z)


def _spread(z: Matrix) -> Array:
    """A root of the particles' covariance, or of its diagonal where they are too few for that."""
    scale = z.std(axis=0)
    if len(z) < 3 * z.shape[1] or not scale.all():
        return np.where(scale > 0, scale, 1.0)
    standard = (z - z.mean(axis=0)) / scale
    variances, axes = np.linalg.eigh(standard.T @ standard / len(z))
    return scale[:, None] * axes * np.sqrt(np.maximum(variances, 1e-15))
