"""The search for every mode of a user's model.

Each round runs L-BFGS from many starts. An end that is a bell-shaped maximum is described by its
curvature. Any other, as at a kink or in a hierarchy, is described by a short chain from it. Rounds
go on for as long as they find modes that matter.
"""

import functools
import itertools
from dataclasses import replace

import numpy as np

from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.optimise.local import MAX_DIMENSIONS, MAX_ITERATIONS, find_mode
from bayesaudit.inference.optimise.modes import Modes, by_influence, is_bell_shaped
from bayesaudit.inference.optimise.starts import StartingPoints, log_densities
from bayesaudit.inference.sampling.nutpie_link import sample
from bayesaudit.inference.sampling.preconditioner import Stretch, learned_shape
from bayesaudit.inference.target import LinearMap, StandardisedTarget, Target
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.cholesky import unwhitened
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp
from bayesaudit.numerics.optimise import Mode, multistart
from bayesaudit.numerics.seeds import draw_seed

MAX_MODES, MAX_MINOR_MODES = 128, 16
MAX_ROUNDS = 8
MAX_CHAINS = 6
"""Short chains in one round."""
_STARTS = 16
"""Of each kind, in the first round. Once there is a second mode, four times as many."""
_CHAIN = {"num_tune": 150, "num_draws": 150, "target_accept": 0.8, "maxdepth": 6}
_MAX_FALL = 12.0
"""In nats: an image that is lower than this can't hold a share of the mass."""
_MAX_WASTED = 3
"""Runs of Newton's method in one round that may end at no new mode."""


def find_modes(
    problem: Problem,
    target: Target,
    rng: np.random.Generator,
    *,
    max_iter: int = MAX_ITERATIONS,
    needs_hessian: bool = False,
) -> Modes:
    """The mode nearest the target's start, and a search for others unless none can be missed."""
    nearest = functools.partial(find_mode, target, max_iter=max_iter, needs_hessian=needs_hessian)
    if isinstance(target, StandardisedTarget):
        height = target.log_density(target.start[None])
        first = Mode(target.start, float(height[0]), np.ones(len(target.start)), True, height)
    else:
        first = nearest()
    if not target.may_hide_modes or methods_for(problem).has_closed_form:
        others = (
            Mode(point, float(target.log_density(point[None])[0]), factor, True, first.path)
            for point, factor in target.other_modes()
        )
        return Modes(first, (first, *others))
    with np.errstate(all="ignore"), target.lenient():
        modes = _Search(problem, target, rng, first).run()
    is_reached = modes.best is first or (modes.best.converged and not needs_hessian)
    return modes if is_reached else replace(modes, best=nearest(modes.best.point))


class _Search:
    def __init__(
        self, problem: Problem, target: Target, rng: np.random.Generator, first: Mode
    ) -> None:
        self.layout, self.target, self.rng, self.first = problem.layout, target, rng, first
        self.cloud, self.symmetries = StartingPoints.of(target, rng), target.symmetries()
        self.size = len(first.point)
        self.modes: list[Mode] = []
        """Bell-shaped maxima, and the regions that short chains filled."""
        self.irregular: list[Mode] = []
        """The optimiser's other ends, of which the first `chained` have had their chain."""
        self.chained = 0
        self.expanded: list[Mode] = []
        self.is_resolved = True
        self._keep(first)

    def run(self) -> Modes:
        major: tuple[Mode, ...] = (self.first,)
        minor, is_settled = major[:0], False
        for count in range(MAX_ROUNDS):
            before = major
            self._maximise_from(
                self._starts(major, _STARTS * (4 if len(self.modes) > 1 else 1), count)
            )
            self._look_between()
            if len(self.modes) + len(self.irregular) > 1:
                self._run_chains()
            if not self.modes or (len(self.modes) == 1 and self.modes[0] is self.first):
                is_settled = True
                break
            major, minor = by_influence(self.target, self.layout, self.modes)
            if self._add_images(major):
                major, minor = by_influence(self.target, self.layout, self.modes)
            is_new = any(mode not in before for mode in major)
            is_settled = not (self.modes[1:] and (is_new or count == 0))
            # A crowd of like modes may be the background to one that is still to be found.
            if is_settled or (len(major) > MAX_MODES and count >= 2):
                break
        # In one or two dimensions SMC's wide component reaches whatever light modes are left.
        is_covered = self.size <= 2 and self.cloud.is_prior
        is_complete = self.is_resolved and (is_covered or (is_settled and len(major) <= MAX_MODES))
        # The start's own mode is kept, since draws made elsewhere may be caught in it.
        minor = (
            *minor[:MAX_MINOR_MODES],
            *(m for m in minor[MAX_MINOR_MODES:] if m is self.modes[0]),
        )
        is_only = len(major) + len(minor) == 1 and not major[0].converged
        best = self.first if is_only else major[0]
        wide = (self.cloud.centre, self.cloud.scales) if self.cloud.is_prior else None
        return Modes(best, major[:MAX_MODES], minor, wide, is_complete)

    def _starts(self, major: tuple[Mode, ...], count: int, round_: int) -> Matrix:
        cloud, rng = self.cloud, self.rng
        starts = [cloud.any(rng, count), cloud.leaders(count * (round_ < 2))]
        starts += [start[None] for start in self.target.other_starts() if not round_]
        fresh = [mode for mode in major if mode not in self.expanded]
        self.expanded += fresh
        # Lines through a light mode may cross a heavy one that those through the best miss, as
        # when the best has the opposite phase.
        others = [mode for mode in self.modes if mode not in fresh[:1]]
        chosen = rng.permutation(len(others))[: 1 if len(others) < _STARTS else 4]
        for mode in (*fresh[:1], *(others[at] for at in chosen)):
            tops, is_resolved = cloud.along_axes(self.target, mode.point, rng, count)
            starts.append(tops)
            self.is_resolved &= is_resolved
        for mode in fresh[:MAX_MODES] if self.symmetries else ():
            images = np.vstack([each(mode.point[None]) for each in self.symmetries])
            images = images[~self._is_known(images, 3.0)]
            highest = np.argsort(-log_densities(self.target, images))
            starts.append(images[highest[: max(count // len(fresh), 4)]])
        return np.vstack(starts)

    def _maximise_from(self, starts: Matrix) -> None:
        """Maximise from each start, and describe the highest of the new ends."""
        maxima = [mode for mode in self.modes + self.irregular if mode.converged]
        best = max(maxima, key=lambda mode: mode.log_density, default=None)
        factor = self.cloud.scales.clip(max=1) if best is None else best.cov_factor
        ends, values, has_stopped = multistart(self.target.evaluate, starts, factor, self._is_known)
        # A lower mode can outweigh a higher one only by being wider.
        floor = -np.inf if best is None else best.log_density - 30 - 3 * self.size
        wasted, left = 0, min(max(4, 4000 // self.size), 2 * MAX_MODES)
        is_open = ~self._is_known(ends)
        for at in np.argsort(-values):
            if not is_open[at] or (wasted >= _MAX_WASTED and not has_stopped[at]):
                continue
            if not left or (values[at] < floor and self.modes[1:]) or wasted >= 3 * _MAX_WASTED:
                break
            mode = find_mode(self.target, ends[at], max_iter=30)
            is_new = not self._is_known(mode.point[None])[0]
            if is_new:
                self._keep(mode)
            if mode.converged:
                is_open &= mode.distances(ends) > 1
                floor = max(floor, mode.log_density - 30 - 3 * self.size)
            wasted, left = wasted + (not (is_new and mode.converged)), left - 1

    def _keep(self, mode: Mode) -> None:
        (self.modes if is_bell_shaped(self.target, mode, 0.0) else self.irregular).append(mode)

    def _is_known(self, points: Matrix, reach: float = 1.0) -> Mask:
        """Whether each lies within so many sds of a maximum, or of a region's centre."""
        is_known = np.zeros(len(points), bool)
        for mode in self.modes + [mode for mode in self.irregular if mode.converged]:
            is_known |= mode.distances(points) < reach
        return is_known

    def _look_between(self) -> None:
        """Mass may have no maximum of its own, as a slab around a spike has not."""
        if self.irregular or not self.modes:
            return
        log_weights = self.cloud.log_weights
        points = self.cloud.points[: len(log_weights)]
        log_weights = np.where(self._is_known(points, self.size**0.5 + 6), -np.inf, log_weights)
        known = log_sum_exp(np.array([mode.log_mass for mode in self.modes]), 0)
        if log_sum_exp(log_weights, 0) > known + self.size * LOG_2PI / 2 + np.log(1e-3):
            at = log_weights.argmax()
            scales, value = self.cloud.scales / 10, self.cloud.values[at]
            self.irregular.append(Mode(points[at], value, scales, False, np.empty(0)))

    def _run_chains(self) -> None:
        waiting = self.irregular[self.chained :]
        if waiting and not self.chained:
            # The optimisers may all run down a funnel's neck, where a chain would stay.
            waiting.insert(0, replace(self.first, point=self.target.start, converged=False))
        self.chained = len(self.irregular)
        for end in waiting[:MAX_CHAINS]:
            region = self._region(end)
            if region and not any(_lies_in(region, mode) for mode in self.modes):
                kept = [m for m in self.modes if m.converged or not _lies_in(m, region)]
                self.modes = [*kept, region]

    def _region(self, end: Mode) -> Mode | None:
        """The Gaussian that fits a short chain from this point; None if the chain can't move."""
        factor = end.cov_factor if end.converged else self.cloud.scales.clip(max=1) / 10
        start = 1e-3 * self.rng.standard_normal((1, self.size))
        value, gradient = self.target.evaluate(end.point + unwhitened(start, factor))
        if not (np.isfinite(value + gradient).all() and gradient.all()):
            return None
        none, seed = Stretch.none(self.size), draw_seed(self.rng)
        (points,), _ = sample(self.target, end.point, factor, none, start, seed, 1, _CHAIN)
        values, gradients = self.target.evaluate(points)
        if (shape := learned_shape(points, gradients)) is None:
            return None
        centre, factor, stretch = shape
        if self.size <= MAX_DIMENSIONS:
            factor = (stretch(np.eye(self.size)) * factor).T
        return Mode(centre, float(values.mean()) + self.size / 2, factor, False, np.empty(0))

    def _add_images(self, major: tuple[Mode, ...]) -> bool:
        """Add the modes that symmetries make of these. Returns whether there were any."""
        best, before = major[0], list(self.modes)
        probes = best.point + unwhitened(self.rng.standard_normal((4, self.size)), best.cov_factor)
        values = log_densities(self.target, probes)
        exact = [
            each
            for each in self.symmetries
            if np.allclose(log_densities(self.target, each(probes)), values, rtol=1e-11, atol=1e-7)
        ]
        if not best.converged:
            # The maximum nearest a region's image would say nothing of its mass.
            falls = [
                np.mean(values - log_densities(self.target, each(probes)))
                for each in self.symmetries
            ]
            reach = 2 * (2 * _MAX_FALL + self.size / 10) ** 0.5
            near = (self.symmetries[at] for at in np.argsort(falls) if falls[at] < _MAX_FALL)
            images = (_image(best, each) for each in near if each not in exact)
            unknown = (new for new in images if not self._is_known(new.point[None], reach)[0])
            self.irregular += itertools.islice(unknown, 2)
            self._run_chains()
        waiting = list(major) * bool(np.isfinite(values).any())
        for mode in waiting:
            for image in (_image(mode, each) for each in exact):
                if len(waiting) <= MAX_MODES and not any(_lies_in(image, m) for m in self.modes):
                    self.modes.append(image)
                    self.expanded.append(image)
                    waiting.append(image)
        return self.modes != before


def _image(mode: Mode, symmetry: LinearMap) -> Mode:
    """Its factor is mapped too, so that a jump between the two is the symmetry itself."""
    factor = mode.cov_factor
    factor = symmetry(factor.T).T if factor.ndim == 2 else np.abs(symmetry(factor[None])[0])
    return replace(mode, point=symmetry(mode.point[None])[0], cov_factor=factor)


def _lies_in(mode: Mode, other: Mode) -> bool:
    """Whether it adds nothing to the other. A region's centre and sds are only rough."""
    gaps: Vector = np.abs(mode.point - other.point)
    if mode.converged and other.converged:
        return bool((gaps < other.sds).all() and other.distances(mode.point[None])[0] < 1)
    is_near = (gaps < 2.5 * np.hypot(mode.sds, other.sds)).all()
    return bool(is_near and (mode.sds < 5 * other.sds).all())
