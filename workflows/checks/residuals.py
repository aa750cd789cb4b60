"""Normal quantile residuals (Dunn and Smyth 1996), and least squares on them."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesaudit.numerics.arrays import Mask, Matrix, Vector

_MIN_EIGENVALUE = 1e-10


@dataclass(frozen=True, eq=False)
class Residuals:
    """One response on n rows. Under the model, ``scores`` are independent standard normals, less
    what was fitted along the columns of ``design``.
    """

    name: str
    family: str
    """One of `GLM`'s; or ``classes``, ``mixture`` or ``pymc``."""
    observed: Vector
    fitted: Vector
    """The linear predictor, or else the expected response."""
    scores: Vector
    """Those of a discrete response are drawn at random within its step of the CDF."""
    pearson: Vector
    """For tests of the mean: a discrete response's error over its sd, and otherwise ``scores``."""
    slopes: Vector
    """How much ``pearson`` falls as ``fitted`` rises."""
    design: Matrix
    """Shape (n, p): the same for each coefficient."""
    extremity: Vector
    """The least absolute score that a row could have been given."""
    is_discrete: bool = False
    is_binary: bool = False
    estimates_scale: bool = False
    """True for Gaussian noise of unknown sd, whose scores may be rescaled."""
    zeros: Vector | None = None
    """Each count's probability of being zero."""
    means: Vector | None = None
    """Each count's expected value."""

    def __len__(self) -> int:
        return len(self.scores)

    def take(self, which: Mask) -> Residuals:
        """Some of the rows."""
        if which.all():
            return self
        parts = {each.name: getattr(self, each.name) for each in fields(self)}
        parts = {name: part[which] for name, part in parts.items() if np.ndim(part)}
        return replace(self, **parts)

    def logged(self) -> Residuals | None:
        """Those of the response's log, if Box and Cox's profile likelihood prefers that."""
        if not self.estimates_scale or self.observed.min() <= 0:
            return None
        logs = np.log(self.observed)
        # The fitted values bring what the design lacks, such as group effects.
        design = np.column_stack([self.design, (self.fitted - self.fitted.mean()) * self.slopes])
        scores = replace(self, design=design).unexplained(logs * self.slopes)
        ratio = np.linalg.norm(self.unexplained(self.scores)) / np.linalg.norm(scores)
        if not len(logs) * np.log(ratio) > logs.sum():
            return None
        fitted = logs - scores / self.slopes
        return replace(
            self, observed=logs, fitted=fitted, scores=scores, pearson=scores, design=design
        )

    @cached_property
    def basis(self) -> Matrix:
        """Orthonormal columns that span the design."""
        return self.design @ whitener(self.design)

    @cached_property
    def leverages(self) -> Vector:
        return np.vecdot(self.basis, self.basis)

    @property
    def df(self) -> int:
        """The residual degrees of freedom."""
        return len(self) - self.basis.shape[1]

    def unexplained(self, values: Matrix) -> Matrix:
        """What the design leaves of a vector, or of each column."""
        return values - self.basis @ (self.basis.T @ values)

    @cached_property
    def is_free(self) -> Mask:
        """The rows that have no coefficient to themselves."""
        return self.leverages < 0.99

    @cached_property
    def studentised(self) -> Vector:
        """The free rows' scores, each with the variance that it had before the fit."""
        free = self.is_free
        return self.unexplained(self.scores)[free] / np.sqrt(1 - self.leverages[free])


def whitener(columns: Matrix, sizes: Vector | None = None) -> Matrix:
    """T such that ``columns @ T`` is orthonormal, without what is negligible beside ``sizes``."""
    gram = columns.T @ columns
    sizes = np.sqrt(gram.diagonal()) if sizes is None else sizes
    sizes = np.where(sizes > 0, sizes, 1.0)
    values, vectors = np.linalg.eigh(gram / sizes / sizes[:, None])
    kept = values > _MIN_EIGENVALUE
    return vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None]


def quantile_scores(below: Vector, up_to: Vector, rng: np.random.Generator) -> dict[str, Any]:
    """``scores`` and ``extremity``, from each row's P(Y < y) and P(Y ≤ y)."""
    from scipy.special import ndtri

    drawn = below + rng.random(len(below)) * (up_to - below)
    return {
        "scores": ndtri(drawn.clip(1e-16, 1 - 1e-16)),
        "extremity": np.maximum(ndtri(below.clip(0.5, 1)), -ndtri(up_to.clip(0, 0.5))),
    }


def mid_ranks(values: Vector) -> Vector:
    """Between 0 and 1, and equal for equal values."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / len(values))[codes]
