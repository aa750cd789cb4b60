"""The default prior's tails: each term's coefficients are a scale mixture of Gaussians."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesaudit.models.priors.default import DEFAULT_WIDTHS
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.logspace import log_sum_exp

# Each width past the one that suits a point adds a hundredth as much: so many reach rounding.
_EXTRA_WIDTHS = 9


@dataclass(frozen=True, eq=False)
class WidthMixture:
    """Standardised coefficients in G groups. Each group is N(0, width²·I), for one of K widths.

    A term has a width of its own, so that other terms, however many, can't hold back a steep one.
    """

    groups: Positions
    """Each coefficient's, from 0 to G − 1."""
    widths: Vector
    log_weights: Matrix
    """Shape (K, G)."""

    @classmethod
    def of(cls, terms: Positions) -> WidthMixture:
        """The default, for coefficients that belong to these terms."""
        _, groups, sizes = np.unique(terms, return_inverse=True, return_counts=True)
        # Every level whose rows are of one class would pull a category's width up, without end.
        # So the weights fall faster for a term of many coefficients.
        log_weights = np.outer(DEFAULT_WIDTHS.log_weights, (sizes + 1) / 2)
        return cls(groups, DEFAULT_WIDTHS.values, log_weights - log_sum_exp(log_weights, 0))

    @functools.cached_property
    def log_constants(self) -> Matrix:
        """Shape (K, G): each component's weighted density at zero, over a standard normal's."""
        return self.log_weights - np.outer(np.log(self.widths), np.bincount(self.groups))

    @property
    def widest(self) -> Positions:
        """Each group's greatest possible width, as a position."""
        return np.isfinite(self.log_weights).sum(axis=0) - 1

    def narrowed(self, is_narrow: Mask) -> WidthMixture:
        """With these groups held at width 1."""
        certain = np.where(self.widths == 1, 0.0, -np.inf)[:, None]
        return replace(self, log_weights=np.where(is_narrow, certain, self.log_weights))

    def without(self, positions: Positions) -> WidthMixture | None:
        """With these coefficients in a group of their own at width 1. None if no tail is left."""
        groups = self.groups.copy()
        groups[positions] = groups.max() + 1
        kept, groups = np.unique(groups, return_inverse=True)
        log_weights = np.pad(self.log_weights, ((0, 0), (0, 1)))[:, kept]
        mixture = WidthMixture(groups, self.widths, log_weights).narrowed(kept == kept[-1])
        return mixture if mixture.widest.any() else None

    def squares(self, points: Array) -> Array:
        """Each group's sum of squares, for points on the last axis."""
        order, starts = self._runs
        return np.add.reduceat(points[..., order] ** 2, starts, axis=-1)

    def likeliest(self, point: Vector) -> Positions:
        """Each group's likeliest width given the point, as a position."""
        return (self.log_constants - np.outer(self.widths**-2, self.squares(point) / 2)).argmax(0)

    def evaluate(self, points: Array) -> tuple[Any, Array, Array]:
        """For points on the last axis: the log density, less a standard normal's constant.

        Then, for each group, the mean and the variance of 1/width² given the point.
        """
        halves = self.squares(points) / 2
        widths = self.widths[: (self.widths**2).searchsorted(halves.max(initial=0)) + _EXTRA_WIDTHS]

        def components() -> Iterator[Array]:
            each = zip(self.log_constants, widths, strict=False)
            return (constant - halves / width**2 for constant, width in each)

        largest, moments = functools.reduce(np.maximum, components()), np.zeros((3, *halves.shape))
        for component, width in zip(components(), widths, strict=True):
            # An exponential that underflows is many times slower.
            shares = np.exp(np.maximum(component - largest, -100))
            moments += np.multiply.outer([1, width**-2, width**-4], shares)
        mean, square = moments[1:] / moments[0]
        return (largest + np.log(moments[0])).sum(axis=-1), mean, square - mean**2

    def draw_widths(self, rng: np.random.Generator, size: int) -> Matrix:
        """Each coefficient's width, shaped (size, coefficients)."""
        below = np.exp(self.log_weights[:-1]).cumsum(axis=0)
        chosen = (rng.random((size, 1, below.shape[1])) >= below).sum(axis=1)
        return self.widths[chosen[:, self.groups]]

    def declare(self) -> Any:
        """The standardised coefficients, in the PyMC model at hand. The widths are summed out."""
        import pymc as pm
        import pytensor.tensor as pt

        sizes, values = np.bincount(self.groups), pt.zeros(len(self.groups))
        if (is_narrow := np.isinf(self.log_weights[1])).any():
            places = np.flatnonzero(is_narrow[self.groups])
            values = values[places].set(pm.Normal("standardised", shape=len(places)))
        for size in np.unique(sizes[~is_narrow]).tolist():
            own = np.flatnonzero((sizes == size) & ~is_narrow)
            places = self._runs[0][self._runs[1][own, None] + np.arange(size)]
            name, weights = f"standardised_{size}", np.exp(self.log_weights[:, own[0]])
            if size == 1:
                part = pm.NormalMixture(name, weights, 0.0, self.widths, shape=places.shape)
            else:
                factors = self.widths[:, None, None] * np.eye(size)
                components = pm.MvNormal.dist(np.zeros(size), chol=factors)
                part = pm.Mixture(name, weights, components, shape=places.shape)
            values = values[places.ravel()].set(part.ravel())
        return values

    @functools.cached_property
    def _runs(self) -> tuple[Positions, Positions]:
        """The order that puts each group's coefficients together, and where each group starts."""
        sizes = np.bincount(self.groups)
        return np.argsort(self.groups, kind="stable"), sizes.cumsum() - sizes
