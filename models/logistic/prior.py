"""A logistic regression's prior made definite, and the coordinates that suit it."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.design import Design
from bayesaudit.models.classes import contrast_groups, contrast_layout
from bayesaudit.models.logistic.features import Features
from bayesaudit.models.logistic.likelihood import Likelihood
from bayesaudit.models.logistic.objective import Objective, Peak
from bayesaudit.models.logistic.separation import separates
from bayesaudit.models.logistic.widths import WidthMixture
from bayesaudit.models.priors.default import default_root, level_column
from bayesaudit.models.priors.gaussian import Flat, Normal
from bayesaudit.models.priors.penalties import Ridge
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.linear_algebra import triangular, triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.numerics.sparse import thrifty

type LogisticPrior = Normal | Flat | Ridge | None

# A term with less than this share of a separating direction takes no part in it.
_NEGLIGIBLE = 1e-6
# Among more terms than this, some would nearly separate the classes by chance.
_MAX_TESTED = 12


def coefficient_names(design: Design) -> tuple[str, ...]:
    """One class's coefficients."""
    return ("Intercept",) * design.has_intercept + design.columns


def default_terms(design: Design) -> Array:
    """For each column of `default_root`, a number that its contrasts share; −1 for the constant."""
    terms, level = contrast_groups(design), level_column(design)
    if design.has_intercept:
        return np.append(-1, terms)
    return np.where(np.arange(len(terms)) == level, -1, terms)


@dataclass(frozen=True, eq=False)
class CoefficientPrior:
    """ln p(z) = constant − ½‖precision_root · (z − mean)‖², for the C classes' z end to end.

    Each class's coefficients of [1, x − origin] are root · z. With fewer rows in
    ``precision_root`` than columns, the prior is improper.
    """

    origin: Vector
    root: Matrix
    mean: Vector
    precision_root: Matrix
    mixture: WidthMixture | None = None
    """If given, precision_root · (z − mean) follows it, in place of a standard normal."""

    @classmethod
    def of(
        cls, prior: LogisticPrior, design: Design, summary: SufficientStatistics
    ) -> CoefficientPrior:
        """The user's prior, or the default one, for these predictors."""
        names, contrasts = coefficient_names(design), len(design.classes) - 1
        zero, first = np.zeros(contrasts * len(names)), int(design.has_intercept)
        if prior is None:
            # Every class has its own independent weights, so every pair's log odds has the
            # two-class prior and it makes no difference which class is the reference.
            whitening: Array = np.eye(len(names))
            if contrasts > 1:
                correlation = (np.eye(contrasts) + 1) / 2
                whitening = np.kron(triangular_inverse(np.linalg.cholesky(correlation)), whitening)
            mixture = WidthMixture.of(np.tile(default_terms(design), contrasts))
            return cls(summary.origin, default_root(design, summary), zero, whitening, mixture)
        if isinstance(prior, Flat) or (isinstance(prior, Ridge) and not prior.lam):
            return cls(
                summary.origin, default_root(design, summary), zero, np.empty((0, len(zero)))
            )
        shift = np.eye(len(design.columns) + 1)
        shift[0, 1:] = summary.origin
        if isinstance(prior, Ridge):
            mean, rows = zero, np.sqrt(prior.lam) * np.eye(len(names))[first:]
            rows = np.kron(np.eye(contrasts), rows)
        else:
            mean, rows = _sized(prior, design)
        return cls(summary.origin, shift[:, 1 - first :], mean, rows)

    @property
    def is_proper(self) -> bool:
        """Whether it integrates to one."""
        return len(self.precision_root) == len(self.mean)

    @property
    def is_flat(self) -> bool:
        """Whether it holds back no coefficient at all."""
        return not len(self.precision_root)

    @functools.cached_property
    def log_constant(self) -> float:
        """The constant of the log density of the coefficients, as the user wrote them."""
        if not self.is_proper:
            return 0.0
        whitening = np.log(np.diagonal(self.precision_root)).sum()
        return float(whitening - self.log_volume(self.root) - len(self.mean) * LOG_2PI / 2)

    def log_density(self, coefficients: Matrix) -> Vector:
        """Of written coefficients shaped (draws, ·)."""
        excess = self.standardised(coefficients)
        if self.mixture is None:
            return self.log_constant - np.vecdot(excess, excess) / 2
        return self.log_constant + self.mixture.evaluate(excess)[0]

    def standardised(self, coefficients: Matrix) -> Matrix:
        """precision_root · (z − mean), for written coefficients shaped (draws, ·)."""
        by_class = coefficients.reshape(len(coefficients), self._contrasts, -1)
        own = (by_class @ np.linalg.inv(self._written(self.root.T))).reshape(coefficients.shape)
        return (own - self.mean) @ self.precision_root.T

    def narrowed(
        self, features: Features, peak: Peak, direction: Vector, basis: Matrix
    ) -> CoefficientPrior:
        """With enough terms held at width 1 that the rest can't separate the classes.

        Along ``direction`` the likelihood has no peak, so wider tails would only let the slopes
        grow with the rows. The steepest terms keep their tails while they have a peak without the
        others, or one more column could cost a model the fit that it had.
        """
        if (mixture := self.mixture) is None:
            return self
        sizes, steepness = (
            mixture.squares(self.standardised(self.coefficients(point[None], on)))[0]
            for point, on in ((direction, basis), (peak.point, peak.basis))
        )
        terms = default_terms(features.design)
        is_slope = mixture.squares(np.tile(terms >= 0, self._contrasts) * 1.0) > 0
        is_narrow = is_slope & (sizes > _NEGLIGIBLE**2 * sizes.max())
        order = np.argsort(-steepness / np.bincount(mixture.groups))
        for group in order[is_narrow[order]][:-1] if is_narrow.sum() <= _MAX_TESTED else ():
            is_narrow[group] = False
            is_narrow[group] = separates(features, ~is_narrow[mixture.groups[: len(terms)]])
            if is_narrow[group]:
                break
        is_all = (is_narrow == is_slope).all()
        return dataclasses.replace(self, mixture=None if is_all else mixture.narrowed(is_narrow))

    def log_volume(self, basis: Matrix) -> float:
        """ln|d coefficients / d point|."""
        return float(np.linalg.slogdet(self._square(basis))[1] * self._contrasts)

    def _written(self, shifted: Array) -> Array:
        """Coefficients as the user wrote them, from those of [1, x − origin] on the last axis."""
        slopes = shifted[..., 1:]
        if self.root.shape[1] < len(self.root):
            return slopes
        return np.concatenate([shifted[..., :1] - (slopes @ self.origin)[..., None], slopes], -1)

    def coefficients(self, points: Matrix, basis: Matrix) -> Matrix:
        """Shape (draws, coefficients), from points whose classes each stand on ``basis``."""
        by_class = points.reshape(len(points), self._contrasts, basis.shape[1])
        return self._written(by_class @ basis.T).reshape(len(points), -1)

    def moments(self) -> tuple[Vector, Matrix]:
        """The written coefficients' mean, and an F with FᵀF their covariance at width 1."""
        spread = triangular_inverse(self.precision_root).T
        return self.coefficients(self.mean[None], self.root)[0], self.coefficients(
            spread, self.root
        )

    def objective(self, features: Features) -> Objective:
        """The log posterior at width 1, in coordinates where its Hessians keep their digits."""
        if self.is_flat:
            return features.unpenalised()
        if (plain := features.plain()) is not None:
            inverse = triangular_inverse(self._square(self.root).T).T
            own = thrifty(inverse) @ self._square(plain.basis)
            if (objective := self._penalised(plain, self._per_class(own))).is_well_conditioned:
                return objective
        return self._whitened(features, self.root, self._per_class())

    def row_space_objective(self, features: Features) -> Objective:
        """The same in the span of the rows, which holds the mode if all slopes' z are alike."""
        root, means = thrifty(self.root), self.mean.reshape(self._contrasts, -1)
        rows = features.summary.factor_about(self.origin) @ root
        span = np.linalg.qr(np.vstack([np.eye(1, rows.shape[1]), rows, means]).T)[0]
        return self._whitened(features, root @ span, self._per_class(span))

    def _whitened(self, features: Features, basis: Matrix, penalty: Matrix) -> Objective:
        """With the basis turned so that the curvature at even odds is about the identity."""
        rows = features.summary.factor_about(self.origin) @ basis
        inverse = triangular_inverse(triangular(rows / 2, penalty / np.sqrt(self._contrasts)).T).T
        return self._penalised(features.rotated(basis @ inverse), penalty @ inverse)

    def _per_class(self, own: Matrix | None = None) -> Matrix:
        """The precision root, one class's columns to a row, for coordinates in which z = own·u."""
        by_class = self.precision_root.reshape(-1, self.root.shape[1])
        return by_class if own is None else thrifty(by_class) @ own

    def _penalised(self, likelihood: Likelihood, by_class: Matrix) -> Objective:
        root = thrifty(by_class.reshape(-1, likelihood.size))
        return Objective(likelihood, root, self.precision_root @ self.mean)

    def _square(self, basis: Matrix) -> Matrix:
        """A basis without the row of the constant, where no coefficient is free to set that."""
        return basis[-self.root.shape[1] :]

    @property
    def _contrasts(self) -> int:
        return len(self.mean) // self.root.shape[1]


def _sized(prior: Normal, design: Design) -> tuple[Vector, Array]:
    """The mean and precision root. One class's worth of numbers serves each class in turn."""
    names = coefficient_names(design)
    labels = contrast_layout(design.classes, names).labels
    prior = prior.in_order(names, labels)
    is_shared = all(
        np.ndim(part) == 0 or len(part) == len(names) for part in (prior.mean, prior.cov)
    )
    mean, root = prior.sized(names if is_shared else labels)
    copies = len(labels) // len(mean)
    return np.tile(mean, copies), np.kron(np.eye(copies), triangular_inverse(root))
