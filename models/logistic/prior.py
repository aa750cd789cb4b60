"""A logistic regression's prior made definite."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.design import Design
from bayesaudit.models.classes import contrast_groups, contrast_layout
from bayesaudit.models.logistic.widths import WidthMixture
from bayesaudit.models.priors import marginals
from bayesaudit.models.priors.default import default_root, level_column
from bayesaudit.models.priors.gaussian import Flat, Normal
from bayesaudit.models.priors.marginals import FLAT, Marginal
from bayesaudit.models.priors.named import ByName, NamedCoefficients, by_known_names, places_of
from bayesaudit.models.priors.penalties import Ridge
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.linear_algebra import triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.numerics.sparse import solved

type LogisticPrior = Normal | Flat | Ridge | ByName | None


def default_terms(design: Design) -> Array:
    """For each column of `default_root`, a number that its contrasts share; −1 for the constant."""
    terms, level = contrast_groups(design), level_column(design)
    if design.has_intercept:
        return np.append(-1, terms)
    return np.where(np.arange(len(terms)) == level, -1, terms)


@dataclass(frozen=True, eq=False)
class CoefficientPrior:
    """ln p(z) = constant − ½‖precision_factor · (z − mean)‖², for the C classes' z end to end.

    Each class's coefficients of [1, x − origin] are basis · z. With fewer rows in
    ``precision_factor`` than columns, the prior is improper.
    """

    origin: Vector
    basis: Matrix
    mean: Vector
    precision_factor: Matrix
    mixture: WidthMixture | None = None
    """If given, precision_factor · (z − mean) follows it, in place of a standard normal."""

    @classmethod
    def of(
        cls, prior: Normal | Flat | Ridge | None, design: Design, summary: SufficientStatistics
    ) -> CoefficientPrior:
        """The user's prior, or the default one, for these predictors."""
        names, contrasts = design.coefficients, len(design.classes) - 1
        zero, first = np.zeros(contrasts * len(names)), int(design.has_intercept)
        if prior is None:
            # Every class has its own independent weights, so every pair's log odds has the
            # two-class prior and it makes no difference which class is the reference.
            between = triangular_inverse(np.linalg.cholesky((np.eye(contrasts) + 1) / 2))
            whitening: Array = np.kron(between, np.eye(len(names)))
            mixture = WidthMixture.of(np.tile(default_terms(design), contrasts))
            return cls(summary.origin, default_root(design, summary), zero, whitening, mixture)
        if isinstance(prior, Flat) or (isinstance(prior, Ridge) and not prior.lam):
            no_rows = np.empty((0, len(zero)))
            return cls(summary.origin, default_root(design, summary), zero, no_rows)
        shift = np.eye(len(design.columns) + 1)
        shift[0, 1:] = summary.origin
        if isinstance(prior, Ridge):
            mean, rows = zero, np.sqrt(prior.lam) * np.eye(len(names))[first:]
            rows = np.kron(np.eye(contrasts), rows)
        else:
            mean, rows = _sized(prior, design)
        return cls(summary.origin, shift[:, 1 - first :], mean, rows)

    def with_named(self, prior: ByName, design: Design) -> CoefficientPrior:
        """With the named coefficients' priors in place of their defaults, which have no tails.

        Past two classes, ``b:x`` is for one class and ``x`` for each.
        """
        names, count = design.coefficients, self.contrasts
        labels, own = contrast_layout(design.classes, names).labels, places_of(design, names)
        starts = dict(zip(design.classes[1:], range(0, len(labels), len(names)), strict=True))
        places = {
            f"{label}:{name}" if count > 1 else name: [start + at for at in some]
            for label, start in starts.items()
            for name, some in own.items()
        }
        prior = by_known_names(prior, [*places, *own])
        shared = {
            f"{label}:{name}": prior[name] for label in starts for name in own if name in prior
        }
        named = NamedCoefficients.of({**shared, **prior} if count > 1 else prior, labels, places)
        assert named is not None
        centre, factor = self.moments()
        shift, axes = named.substitution(centre, factor.T, count)
        mixture = self.mixture and self.mixture.without(named.positions)
        mean = self.mean + self._inverse[0] @ shift
        rows = np.linalg.solve(axes, self.precision_factor)
        return dataclasses.replace(self, mean=mean, precision_factor=rows, mixture=mixture)

    @functools.cached_property
    def _inverse(self) -> tuple[Matrix, float]:
        """Of a proper prior's precision factor; and that factor's log determinant."""
        factor = self.precision_factor
        if np.triu(factor, 1).any() or (factor.diagonal() <= 0).any():
            return np.linalg.inv(factor), float(np.linalg.slogdet(factor)[1])
        return triangular_inverse(factor), float(np.log(factor.diagonal()).sum())

    @property
    def is_proper(self) -> bool:
        """Whether it integrates to one."""
        return len(self.precision_factor) == len(self.mean)

    @property
    def is_flat(self) -> bool:
        """Whether it holds back no coefficient at all."""
        return not len(self.precision_factor)

    @functools.cached_property
    def log_constant(self) -> float:
        """The constant of the log density of the coefficients, as the user wrote them."""
        if not self.is_proper:
            return 0.0
        whitening = self._inverse[1]
        return float(whitening - self.log_volume(self.basis) - len(self.mean) * LOG_2PI / 2)

    def log_density(self, coefficients: Matrix) -> Vector:
        """Of written coefficients shaped (draws, ·)."""
        z = self.standardised(coefficients)
        if self.mixture is None:
            return self.log_constant - np.vecdot(z, z) / 2
        return self.log_constant + self.mixture.evaluate(z)[0]

    def standardised(self, coefficients: Matrix) -> Matrix:
        """precision_factor · (z − mean), for written coefficients shaped (draws, ·)."""
        by_class = coefficients.reshape(-1, self.basis.shape[1])
        own = solved(self._written(self.basis.T).T, by_class.T).T.reshape(coefficients.shape)
        return (own - self.mean) @ self.precision_factor.T

    def log_volume(self, basis: Matrix) -> float:
        """ln|d coefficients / d point|."""
        return float(np.linalg.slogdet(self.square(basis))[1] * self.contrasts)

    def _written(self, shifted: Array) -> Array:
        """Coefficients as the user wrote them, from those of [1, x − origin] on the last axis."""
        slopes = shifted[..., 1:]
        if self.basis.shape[1] < len(self.basis):
            return slopes
        return np.concatenate([shifted[..., :1] - (slopes @ self.origin)[..., None], slopes], -1)

    def coefficients(self, points: Matrix, basis: Matrix) -> Matrix:
        """Shape (draws, coefficients), from points whose classes each stand on ``basis``."""
        by_class = points.reshape(len(points), self.contrasts, basis.shape[1])
        return self._written(by_class @ basis.T).reshape(len(points), -1)

    def moments(self) -> tuple[Vector, Matrix]:
        """The written coefficients' mean, and an F with FᵀF their covariance at width 1."""
        factor = self.coefficients(self._inverse[0].T, self.basis)
        return self.coefficients(self.mean[None], self.basis)[0], factor

    def marginals(self) -> list[Marginal]:
        """The prior of each written coefficient."""
        if not self.is_proper:  # flat, or a ridge
            return [marginals.normal(0, 1 / v) if v else FLAT for v in self.precision_factor.sum(0)]
        mean, factor = self.moments()
        sds, inflations = np.linalg.norm(factor, axis=0), np.ones(len(mean))
        if (mixture := self.mixture) is not None:
            squares = mixture.widths**2 @ np.exp(mixture.log_weights)
            inflations = np.sqrt(squares[mixture.groups] @ factor**2) / sds
        return [*map(marginals.normal, mean, sds, inflations)]

    def square(self, basis: Matrix) -> Matrix:
        """A basis without the row of the constant, where no coefficient is free to set that."""
        return basis[-self.basis.shape[1] :]

    @property
    def contrasts(self) -> int:
        """C: the number of classes less one."""
        return len(self.mean) // self.basis.shape[1]


def _sized(prior: Normal, design: Design) -> tuple[Vector, Array]:
    """The mean and precision factor. One class's worth of numbers serves each class in turn."""
    names = design.coefficients
    labels = contrast_layout(design.classes, names).labels
    prior = prior.in_order(names, labels)
    is_shared = all(part.ndim == 0 or len(part) == len(names) for part in prior.arrays)
    mean, factor = prior.sized(names if is_shared else labels)
    copies = len(labels) // len(mean)
    return np.tile(mean, copies), np.kron(np.eye(copies), triangular_inverse(factor))
