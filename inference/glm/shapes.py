"""Unconstrained coordinates for a likelihood's shapes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.numerics.arrays import Array, Vector

# At its limit, a negative binomial's or a t's variance is within this share of the simpler law's.
_MIN_EXCESS = 1e-5
_START_DF = 10.0


@dataclass(frozen=True)
class ShapeCoordinates:
    """Logarithms, log odds, or a first cut point and log gaps."""

    family: str
    size: int
    noise_sd: float | None = None
    """If it is known. There is then no coordinate."""
    min_df: float = 0.0
    """Where a Student-t's prior begins."""

    @classmethod
    def of(cls, problem: GLMProblem) -> Self:
        parameters = problem.parameters
        size = parameters.n_cuts or len(parameters.shapes) - len(parameters.known)
        min_df = df.shift if (df := problem.prior.shapes.get("df")) else 0.0
        return cls(problem.family.name, size, parameters.known.get("noise_sd"), min_df)

    @property
    def has_limit(self) -> bool:
        """Whether the last coordinate reaches a simpler family at zero."""
        return False

    def __call__(self, points: Array) -> Array:
        """The shapes, for points on the last axis."""
        if self.noise_sd:
            return np.full((*points.shape[:-1], 1), self.noise_sd)
        if self.family == "ordinal":
            return np.concatenate([points[..., :1], np.exp(points[..., 1:])], -1).cumsum(-1)
        if self.family == "zero_inflated_poisson":
            return 1 / (1 + np.exp(-points))
        return np.exp(points) + ([0.0, self.min_df] if self.min_df else 0.0)

    def log_jacobian(self, points: Array) -> Array:
        """ln|d shapes / d point|."""
        if self.family == "zero_inflated_poisson":
            return (points - 2 * np.logaddexp(0, points)).sum(-1)
        return points[..., self.family == "ordinal" :].sum(-1)

    def start(self, residual_sd: float) -> Vector:
        """A guess, from the scatter about a least-squares fit on the link's scale."""
        log_sd = np.log(residual_sd)
        guesses = {
            "gaussian": [log_sd],
            "student_t": [log_sd, np.log(_START_DF)],
            "zero_inflated_poisson": [-1.0],
            "gamma": [-2 * log_sd],
            "beta": [np.log(4) - 2 * log_sd],
        }
        if self.family == "ordinal":
            gap = 3 / (self.size + 1)
            return np.append(-gap * (self.size - 1) / 2, np.full(self.size - 1, np.log(gap)))
        return np.array(guesses.get(self.family, np.zeros(self.size)))[: self.size]

    def noise_scale(self, points: Array) -> Array:
        """What a row's sd on the link's scale is proportional to, shaped (..., 1)."""
        power = {"gaussian": 1, "student_t": 1, "gamma": -0.5, "beta": -0.5}.get(self.family, 0)
        return np.exp(power * points[..., :1].sum(-1, keepdims=True))


@dataclass(frozen=True)
class ClosedShapeCoordinates(ShapeCoordinates):
    """For maximum likelihood, which may lie where the family becomes a simpler one.

    The last coordinate is zero there, and the likelihood even in it: an ordinary maximum.
    """

    mean: float = 1.0
    """Of the response."""

    @property
    def has_limit(self) -> bool:
        return self.family in ("student_t", "negative_binomial", "zero_inflated_poisson")

    def __call__(self, points: Array) -> Array:
        if self.family == "ordinal":
            # Wide gaps are linear in the coordinates, so that separated classes part in a line.
            rises = points[..., 1:] * (points[..., 1:].real > 0)
            gaps = rises + np.log1p(np.exp(points[..., 1:] - 2 * rises))
            return np.concatenate([points[..., :1], gaps], -1).cumsum(-1)
        if not self.has_limit:
            return super().__call__(points)
        excess = np.sinh(points[..., -1:]) ** 2
        if self.family == "zero_inflated_poisson":
            return excess / (4 + excess)
        scale = _START_DF if self.family == "student_t" else self.mean
        return np.concatenate([np.exp(points[..., :-1]), scale / (excess + _MIN_EXCESS)], -1)

    def start(self, residual_sd: float) -> Vector:
        guess = super().start(residual_sd)
        if self.family == "negative_binomial":
            return np.arcsinh(np.sqrt([1 + self.mean * residual_sd**2]))
        return np.append(guess[:-1], 1.0) if self.has_limit else guess
