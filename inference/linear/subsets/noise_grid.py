"""One grid in t = ln σ on which every subset's evidence can be integrated.

With n rows each subset's integrand is a peak of width 1/√(2n), and the peaks lie far apart. But
its logarithm f(t) is smooth on a scale of 1, so f is worked out on a coarse grid, and interpolated
only near its peaks. The cost then hardly grows with n.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bayesaudit.models.priors.noise import NoisePrior, log_sd_density
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp

# f is analytic within π/2 of the real line, so 12 points 0.1 apart interpolate it to about 1e-11.
_STEP, _STENCIL = 0.1, 12
_MARGIN = _STENCIL // 2 - 1
_NEGLIGIBLE = 32.0
"""Nats below a peak."""
_REACH = 60.0
"""In t: how far from the data's and the prior's scales a peak is looked for."""


@dataclass(frozen=True, eq=False)
class NoiseGrid:
    """Evenly spaced values of ln σ, and how finely the trapezoid rule divides each step."""

    log_sd: Vector
    divisions: int

    @classmethod
    def covering(
        cls, noise: NoisePrior, n_rows: int, singular: Vector, least: float, most: float
    ) -> NoiseGrid:
        """For subsets whose residual sums of squares lie between ``least`` and ``most``.

        f′ = RSS/σ² − n + γ + (ln prior)′, where γ, the effective number of parameters, lies between
        0 and that of all the columns, whose singular values in prior sds are given.
        """
        centres = [math.log(most / n_rows) / 2 if most else noise.form[5], noise.form[5]]
        fine = _STEP / 4
        t = np.arange(min(centres) - _REACH, max(centres) + _REACH, fine)
        prior_gradient, precision = log_sd_density(noise.form, t)[1], np.exp(-2 * t)
        effective = (1 - 1 / (1 + np.outer(precision, singular**2))).sum(axis=1)
        rise = least * precision - n_rows + prior_gradient
        fall = n_rows - effective - most * precision - prior_gradient
        first, start = _edges(rise, fine)
        last, stop = (len(t) - 1 - place for place in _edges(fall[::-1], fine))
        steepest = np.abs(prior_gradient[first : max(first + 1, last + 1)]).max()
        curvature = 2 * n_rows + len(singular) + 4 * steepest + 2 * abs(noise.form[1])
        nodes = np.arange(-_MARGIN, math.ceil((t[stop] - t[start]) / _STEP) + _MARGIN + 2)
        return cls(t[start] + _STEP * nodes, math.ceil(_STEP * math.sqrt(curvature) / 0.8))

    def log_integral(self, f: Matrix) -> Vector:
        """ln ∫ exp(f) dt for each row of ``f``, which holds its values at the nodes."""
        if self.divisions == 1:
            return log_sum_exp(f) + math.log(_STEP)
        f = f - (peak := f.max(axis=1, keepdims=True))
        before, left, right, after = (
            f[:, _MARGIN + shift : f.shape[1] - _MARGIN - 1 + shift] for shift in (-1, 0, 1, 2)
        )
        # Within a step, f can bulge above its ends by an eighth of its second difference.
        ceiling = np.maximum(left, right) + np.abs(left + right - before - after) / 8
        is_wanted = ceiling >= np.minimum(ceiling.max(axis=1, keepdims=True), -_NEGLIGIBLE)
        row, step = np.nonzero(is_wanted)
        parts = log_sum_exp(
            _lagrange(self.divisions) @ sliding_window_view(f, _STENCIL, axis=1)[row, step].T, 0
        )
        highest = np.maximum.reduceat(parts, np.searchsorted(row, np.arange(len(f))))
        total = np.bincount(row, np.exp(parts - highest[row])) * (_STEP / self.divisions)
        return peak[:, 0] + highest + np.log(total)


@cache
def _lagrange(divisions: int) -> Matrix:
    """Weights, shape (divisions, stencil), that interpolate the points within the middle step."""
    nodes = np.arange(_STENCIL) - _MARGIN
    points = np.arange(divisions)[:, None] / divisions
    each = ((own, nodes[nodes != own]) for own in nodes)
    return np.column_stack([((points - rest) / (own - rest)).prod(axis=1) for own, rest in each])


def _edges(gradient: Vector, step: float) -> tuple[int, int]:
    """Where a falling lower bound on f′ reaches zero, and how far before that f is negligible."""
    turn = max(int(np.argmax(gradient <= 0)) - 1, 0)
    drop = np.cumsum(gradient[turn::-1]) * step
    return turn, max(turn - int(np.searchsorted(drop, _NEGLIGIBLE)) - 1, 0)
