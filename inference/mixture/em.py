"""EM and variational Bayes: one loop, run for all restarts at once, with three M-steps."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesaudit.models.mixture.components import Components, Terms, likeliest_covariances
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.likelihood import EStep
from bayesaudit.models.mixture.shape import Moments, Shape
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector

type Step[State] = tuple[State, Terms, Vector]
"""Each run's new state, the terms for its next E-step, and what it adds to the log likelihood."""
type MStep[State] = Callable[[DirichletNIW, Moments, Array], Step[State]]
"""From the prior, the rows' moments, and the precisions of the step before."""

SAME_OBJECTIVE, PLAUSIBLE = 0.1, 5.0
"""In nats: a gap between two optima that means nothing, and one that leaves the lower some mass."""
_ALIKE = 0.05
"""The share of the rows on which two runs at one optimum may differ."""
_HORIZON = 3
"""A run may hope to keep its pace for this many times as long as it has run."""
_FIRST_MAX_LENGTH, _MAX_LENGTHS = 4.0, (2, 1000)
"""The longest extrapolation that a run may try, in steps. It grows with each success."""


def maximum_likelihood(prior: DirichletNIW, moments: Moments, _: Array) -> Step[Components]:
    """A run scores −∞ once a component collapses, where the likelihood is unbounded."""
    shape = prior.shape
    covariances = likeliest_covariances(shape, moments)
    thinnest = np.linalg.eigvalsh(covariances)[..., 0].min(axis=-1)
    rounding = 1e-12 + 1e-14 * np.square(moments.centres).sum(axis=-1)
    has_collapsed = ((thinnest < rounding) | (moments.counts < 1e-6)).any(axis=-1)
    covariances[has_collapsed] = np.eye(shape.size)
    components = Components.of(shape, moments.counts, moments.centres, covariances)
    return components, components.terms, np.where(has_collapsed, -np.inf, 0.0)


def maximum_posterior(prior: DirichletNIW, moments: Moments, precisions: Array) -> Step[Components]:
    """The objective is the log joint density of the rows, weights, means and covariances."""
    components = prior.updated(moments, precisions, averaged=False).mode()
    terms = components.terms
    return components, terms, prior.expected_log_density(terms)


def variational(prior: DirichletNIW, moments: Moments, precisions: Array) -> Step[DirichletNIW]:
    """The objective is the ELBO, with the labels' factor at its optimum."""
    distribution = prior.updated(moments, precisions)
    terms = distribution.expected_terms()
    divergence = distribution.expected_log_density(terms) - prior.expected_log_density(terms)
    return distribution, terms, -divergence


@dataclass(frozen=True, eq=False)
class Runs:
    """Where each run stands, best first: an M-step from here gives its state."""

    totals: Array
    """Sums of features, shaped (runs, K, features)."""
    precisions: Array
    paths: tuple[Vector, ...] = ()
    """Each run's objective at every step. The last belongs to its state."""

    @property
    def objectives(self) -> Vector:
        """What each run reached."""
        return np.array([path[-1] for path in self.paths])

    @property
    def has_collapsed(self) -> bool:
        """Whether even the best has, as runs of maximum likelihood can."""
        return not np.isfinite(self.objectives[0])

    def step[State](self, m_step: MStep[State], prior: DirichletNIW) -> Step[State]:
        """The M-step of every run."""
        return m_step(prior, prior.shape.moments(self.totals), self.precisions)

    def take(self, which: Positions | list[int] | slice) -> Runs:
        """Some of the runs."""
        kept = np.arange(len(self.paths))[which] if self.paths else ()
        paths = tuple(self.paths[run] for run in kept)
        return Runs(self.totals[which], self.precisions[which], paths)

    def best_first(self) -> Runs:
        """In order of their objectives."""
        return self.take(np.argsort(-self.objectives, kind="stable"))

    def joined(self, other: Runs) -> Runs:
        """These runs, and then the others."""
        totals = np.concatenate([self.totals, other.totals])
        precisions = np.concatenate([self.precisions, other.precisions])
        return Runs(totals, precisions, self.paths + other.paths)

    def reordered(self, order: Array) -> Runs:
        """With component ``order[r, k]`` of run r in place k."""
        run = np.arange(len(order))[:, None]
        groups = order if self.precisions.shape[1] > 1 else [0]
        return Runs(self.totals[run, order], self.precisions[run, groups], self.paths)

    def distinct(self) -> Runs:
        """The best run at each optimum, told apart by their objectives or their rows."""
        objectives, kept, left = self.objectives, [], np.arange(len(self.totals))
        while left.size:
            first, left = left[0], left[1:]
            kept.append(first)
            is_alike = _is_alike(self.totals[left], self.totals[first])
            left = left[~(is_alike & (objectives[left] >= objectives[first] - SAME_OBJECTIVE))]
        return self.take(kept)


def run_em[State](
    m_step: MStep[State],
    start: Runs,
    prior: DirichletNIW,
    e_step: EStep,
    max_iter: int,
    min_gain: float,
    to_beat: float = -np.inf,
) -> Runs:
    """Alternate the two steps until each run gains less than ``min_gain`` in one of them.

    The runs race. One stops early if at its pace it could not come near the best, or ``to_beat``;
    one that comes to the leader's place takes the leader's result. Every third step extrapolates
    the last two by SQUAREM, and is taken back if the objective falls.
    """
    runs = Runs(start.totals.copy(), start.precisions.copy())
    # A run that is resumed first repeats its last step.
    paths = [list(path[:-1]) for path in start.paths] or [[] for _ in runs.totals]
    steps_left = max_iter - np.array([len(path) for path in paths])
    reached, max_length = np.full(len(paths), -np.inf), np.full(len(paths), _FIRST_MAX_LENGTH)
    active, follows = np.arange(len(paths)), np.arange(len(paths))
    # The sums a step ago, and those that a run falls back on if its extrapolation fails.
    earlier, plain, is_extrapolated = runs.totals.copy(), runs.totals.copy(), False
    for iteration in itertools.count(1):
        _, terms, penalties = runs.take(active).step(m_step, prior)
        log_likelihoods, totals = e_step(terms.coefficients())
        objectives, before = log_likelihoods + penalties, reached[active]
        precisions = terms.precisions
        goes_on = iteration < steps_left[active]
        if is_extrapolated:
            fell = ~(objectives >= before)
            objectives[fell], totals[fell] = before[fell], plain[active[fell]]
            precisions[fell] = runs.precisions[active[fell]]
            growth = np.where(fell, 0.25, 2.0)
            max_length[active] = np.clip(max_length[active] * growth, *_MAX_LENGTHS)
        reached[active] = objectives
        for run, objective in zip(active, objectives, strict=True):
            paths[run].append(objective)
        if not is_extrapolated:
            leader = reached.argmax()
            with np.errstate(invalid="ignore"):  # a collapsed run is at −∞
                gains = np.abs(objectives - before)
                behind = max(to_beat, reached[leader]) - objectives
            needed = np.maximum(behind - PLAUSIBLE, SAME_OBJECTIVE)
            has_hope = gains * _HORIZON * iteration >= needed
            goes_on &= np.isfinite(objectives) & (gains >= min_gain) & (has_hope | (behind <= 0))
            is_duplicate = _is_alike(runs.totals[active], runs.totals[leader]) & (active != leader)
            follows[active[is_duplicate]], reached[active[is_duplicate]] = leader, -np.inf
            follows, goes_on = follows[follows], goes_on & ~is_duplicate
        active, totals = active[goes_on], totals[goes_on]
        if not active.size:
            break
        is_extrapolated = iteration % 3 == 0 and iteration + 1 < steps_left[active].min()
        plain[active] = totals
        if is_extrapolated:
            totals = _squarem(
                prior.shape, earlier[active], runs.totals[active], totals, max_length[active]
            )
        earlier[active] = runs.totals[active]
        runs.totals[active], runs.precisions[active] = totals, precisions[goes_on]
    runs = replace(runs, paths=tuple(map(np.array, paths)))
    survivors = np.flatnonzero(np.isfinite(runs.objectives))
    if 0 < len(survivors) < len(paths):
        # A run leads on its way to collapse, so those that it stopped must go on.
        return run_em(m_step, runs.take(survivors), prior, e_step, max_iter, min_gain, to_beat)
    return runs.take(follows).best_first()


def _is_alike(totals: Array, other: Matrix) -> Mask:
    """Whether each run's components hold the same rows as the other's, but for one in twenty."""
    ours = totals[np.arange(len(totals))[:, None], totals[..., 1].argsort()]
    theirs = other[other[:, 1].argsort()]
    return (np.abs(ours - theirs) <= _ALIKE * (np.abs(theirs) + theirs[:, :1])).all(axis=(1, 2))


def _squarem(shape: Shape, first: Array, second: Array, third: Array, max_length: Vector) -> Array:
    """Varadhan and Roland's (2008) extrapolation, where it gives possible moments."""
    step, change = second - first, third - 2 * second + first
    sizes = [np.linalg.norm(part, axis=(1, 2)) + 1e-100 for part in (step, change)]
    length = np.clip(sizes[0] / sizes[1], 1, max_length)[:, None, None]
    result, is_open = third.copy(), np.ones(len(third), dtype=bool)
    is_used = third[..., 0] > 1e-3
    for _ in range(4):  # Each try is a third as far beyond the plain step.
        ahead = np.where(is_used[..., None], first + 2 * length * step + length**2 * change, third)
        has_rows = ahead[..., 0] > 0
        scatter = shape.moments(np.where(has_rows[..., None], ahead, third)).scatter
        is_possible = has_rows & (np.linalg.eigvalsh(scatter).min(axis=(-2, -1)) > -1e-9)
        taken = is_open & is_possible.all(axis=1)
        result[taken], is_open = ahead[taken], is_open & ~taken
        if not is_open.any():
            break
        length = (length + 2) / 3
    return result
