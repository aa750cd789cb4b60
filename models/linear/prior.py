"""Each Gaussian or flat prior of a regression, made definite and put in one form."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.data.collinearity import Dependence
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, quoted
from bayesaudit.models.linear.coefficients import Coefficients
from bayesaudit.models.linear.level_scales import level_scales
from bayesaudit.models.priors import marginals
from bayesaudit.models.priors.default import (
    DEFAULT_WIDTHS,
    LEVEL_SD,
    ONE_WIDTH,
    Widths,
    default_root,
    level_column,
    noise_unit,
    response_scales,
)
from bayesaudit.models.priors.gaussian import Flat, Normal, NormalInverseGamma, ZellnerG
from bayesaudit.models.priors.marginals import FLAT, Marginal
from bayesaudit.models.priors.noise import Exponential, InverseGamma, Jeffreys, NoisePrior
from bayesaudit.models.priors.penalties import Lq, Ridge
from bayesaudit.models.priors.wishart import NormalInverseWishart
from bayesaudit.models.state import State, fields_of
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.linear_algebra import column_norms, triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp

if TYPE_CHECKING:
    from bayesaudit.formula.design import Design


@dataclass(frozen=True, eq=False)
class RegressionPrior:
    """The coefficients are affine in z. The first ``n_flat`` of z are flat, the rest N(0, 1)."""

    coefficients: Coefficients
    noise: NoisePrior | float
    """The prior on σ, or its known value."""
    n_flat: int = 0
    scales_with_noise: bool = False
    """True where the proper z are N(0, σ²) instead."""
    log_flat_density: float = 0.0
    """The height of the flat part, where the evidence gives it a meaning."""
    widths: Widths = ONE_WIDTH
    """Several only under the default prior, where all of z are N(0, width²) and none is flat."""

    @property
    def is_proper(self) -> bool:
        return not self.n_flat and not isinstance(self.noise, Jeffreys)

    @property
    def noise_can_vanish(self) -> bool:
        """Whether the prior lets σ come as near zero as the rows ask."""
        return isinstance(self.noise, NoisePrior) and not isinstance(self.noise, InverseGamma)

    def sample(
        self, rng: np.random.Generator, size: int, scales: Matrix | float = 1.0
    ) -> tuple[Matrix, Vector]:
        """Draws of the coefficients and of σ, where the prior is proper. ``scales`` multiply z."""
        noise = self.noise
        sds = noise.sample(rng, size) if isinstance(noise, NoisePrior) else np.full(size, noise)
        points = rng.standard_normal((size, len(self.coefficients.centre)))
        points *= self.widths.sample(rng, size)[:, None] * scales
        return self.coefficients.at(points * (sds[:, None] if self.scales_with_noise else 1.0)), sds

    def log_density(self, coefficients: Matrix, sds: Vector) -> Vector:
        """The declared density of draws of the coefficients, shaped (draws, k), and of σ."""
        points, rest = self.standardised(coefficients, sds)
        return rest + log_sum_exp(self.widths.log_joint(np.vecdot(points, points), points.shape[1]))

    def standardised(self, coefficients: Matrix, sds: Vector) -> tuple[Matrix, Vector]:
        """The proper z at a width of 1; and `log_density`, but for a standard normal's exponent."""
        inverse, log_determinant = self.coefficients.inverse
        varied = (coefficients - self.coefficients.centre)[:, self.coefficients.varies]
        scales = sds[:, None] if self.scales_with_noise else np.ones((len(sds), 1))
        points = varied @ inverse[self.n_flat :].T / scales
        volume = points.shape[1] * (LOG_2PI / 2 + np.log(scales[:, 0])) + log_determinant
        return points, self.log_flat_density + self.log_noise_density(sds) - volume

    def log_noise_density(self, sds: Vector) -> Vector:
        """The density of σ, or of σ² where that is what the prior declares."""
        if not isinstance(self.noise, NoisePrior):
            return np.zeros(len(sds))
        return self.noise.log_density(np.log(sds))

    def marginals(self, *, with_noise: bool) -> list[Marginal]:
        """The prior of each coefficient as written, and then that of σ if it is wanted."""
        basis, noise = self.coefficients.basis, self.noise

        def marginal(centre: float, sd: float) -> Marginal:
            if not self.scales_with_noise:
                return marginals.normal(centre, sd, self.widths.inflation)
            if isinstance(noise, InverseGamma):
                scale = sd * math.sqrt(noise.scale / noise.shape)
                return marginals.student_t(2 * noise.shape, centre, scale)
            if isinstance(noise, NoisePrior):
                return Marginal(f"Normal({centre:.4g}, sd={sd:.4g} σ)", centre)
            return marginals.normal(centre, sd * noise)

        each = map(marginal, self.coefficients.centre, column_norms(basis.T))
        is_flat = basis[:, : self.n_flat].any(axis=1)
        rows = [FLAT if flat else own for own, flat in zip(each, is_flat, strict=True)]
        last = noise.marginal if isinstance(noise, NoisePrior) else marginals.normal(noise, 0.0)
        return rows + [last] * with_noise

    def widened(self, factor: float) -> RegressionPrior:
        """With every proper direction ``factor`` times as wide."""
        scales = np.where(np.arange(self.coefficients.basis.shape[1]) < self.n_flat, 1.0, factor)
        return dataclasses.replace(self, coefficients=self.coefficients.scaled(scales))

    def state(self) -> State:
        """For a saved fit."""
        noise = None if isinstance(self.noise, Jeffreys) else self.noise
        return fields_of(self) | {"noise": noise}

    @classmethod
    def restored(cls, state: State) -> RegressionPrior:
        """The reverse of `state`."""
        parts: State = {
            "coefficients": Coefficients(**state["coefficients"]),
            "noise": state["noise"] or Jeffreys(),
            "widths": Widths(**state["widths"]),
        }
        return cls(**state | parts)


def regression_prior(
    prior: Any,
    noise_sd: float | None,
    names: tuple[str, ...],
    design: Design,
    statistics: SufficientStatistics,
) -> RegressionPrior:
    """The definite prior that a model's ``prior`` and ``noise_sd`` stand for on these rows."""
    known = None if noise_sd is None else float(noise_sd)
    width, first = len(design.columns), int(design.has_intercept)
    match prior:
        case None:
            return _default_prior(known, design, statistics)
        case Normal() | NormalInverseGamma():
            given = known or prior.noise
            if given is None:
                raise InputError(
                    "A Normal prior needs a prior on the noise too, such as "
                    "Normal(mean, cov, noise=ba.priors.HalfNormal(sd)), or a known noise_sd."
                )
            if design.kind == "values":  # A mean may go by its column's name.
                prior = prior.in_order(names, design.responses)
            coefficients = Coefficients.written(statistics.origin, *prior.sized(names))
            return RegressionPrior(coefficients, given, 0, isinstance(prior, NormalInverseGamma))
        case NormalInverseWishart():
            mean, scale_matrix = prior.sized(design.responses)
            centre = mean * (np.arange(len(names)) < first)
            conjugate = NormalInverseGamma(
                centre, 1 / prior.kappa, prior.df / 2, scale_matrix[0, 0] / 2
            )
            return regression_prior(conjugate, noise_sd, names, design, statistics)
        case Flat():
            coefficients = flat_intercept(first, statistics, np.ones(width))
            return RegressionPrior(coefficients, known or prior.noise or Jeffreys(), len(names))
        case ZellnerG():
            check_independent("ZellnerG", design, statistics)
            factor = statistics.of_columns(design.has_intercept)[:width, :width]
            basis = np.eye(width + 1, width + first, first - 1)
            scale = math.sqrt(prior.g or statistics.count)
            basis[1:, first:] = scale * triangular_inverse(factor.T).T
            coefficients = about_the_mean(first, statistics, basis)
            return RegressionPrior(coefficients, known or Jeffreys(), first, True)
        case Ridge() | Lq(q=2) if prior.lam:
            sds = np.full(width, prior.lam**-0.5)
            coefficients = flat_intercept(first, statistics, sds)
            return RegressionPrior(coefficients, known or Jeffreys(), first, True)
    raise InputError(f"{prior!r} is not a prior for a regression. See ba.priors.")


def _default_prior(
    noise_sd: float | None, design: Design, statistics: SufficientStatistics
) -> RegressionPrior:
    scale, noise = default_scales(noise_sd, design, statistics)
    root, level = default_root(design, statistics, scale, LEVEL_SD * scale), level_column(design)
    first = int(design.has_intercept)
    root[:, first:] *= level_scales(root[1:, first:], scale, noise_sd, design, statistics)
    # The level is centred on the rows, which can't contradict it. Alone, it needs no tail.
    widths = DEFAULT_WIDTHS if root.shape[1] > (level is not None) else ONE_WIDTH
    if design.has_intercept or level is None:
        coefficients = about_the_mean(first, statistics, root)
    else:
        centre = root[1:, level] / (LEVEL_SD * scale) * statistics.mean[-1]
        coefficients = Coefficients.written(statistics.origin, centre, root[1:])
    return RegressionPrior(coefficients, noise, widths=widths)


def default_scales(
    noise_sd: float | None, design: Design, statistics: SufficientStatistics
) -> tuple[float, NoisePrior | float]:
    """The response's sd, which is no less than a known noise, and the noise or its prior."""
    scale, unit = float(response_scales(design, statistics)[0]), noise_unit(statistics)
    if noise_sd is None:
        return scale, Exponential(1 / (scale * unit))
    return max(scale, noise_sd / unit), noise_sd


def about_the_mean(first: int, statistics: SufficientStatistics, basis: Matrix) -> Coefficients:
    """Centred on zero slopes and the mean response. ``basis``, level first, is used up."""
    if not first:
        return Coefficients.written(statistics.origin, np.zeros(len(basis) - 1), basis[1:])
    centre, level_basis = np.zeros(len(basis)), basis[0].copy()
    centre[0] = statistics.mean[-1]
    basis[0] -= statistics.origin[:-1] @ basis[1:]
    return Coefficients(statistics.origin, centre, basis, float(statistics.offset[-1]), level_basis)


def flat_intercept(first: int, statistics: SufficientStatistics, sds: Vector) -> Coefficients:
    """Independent slopes with these sds, after a coordinate for the level at the columns' means.

    ``first`` is 1 with an intercept, and 0 without. A slope whose sd is zero has no coordinate.
    """
    kept = sds.nonzero()[0]
    basis = np.zeros((1 + len(sds), first + len(kept)))
    basis[1 + kept, np.arange(first, first + len(kept))] = sds[kept]
    basis[0, :first], basis[0, first:] = 1.0, (-statistics.offset[:-1] * sds)[kept]
    return about_the_mean(first, statistics, basis)


def check_independent(prior: str, design: Design, statistics: SufficientStatistics) -> None:
    """Refuse a design that leaves a coefficient undetermined under the named improper prior."""
    dependent = Dependence.of(statistics, len(design.columns), design.has_intercept).columns
    if dependent:
        names = quoted(design.columns[column] for column in dependent)
        raise InputError(
            f"Under {prior} every coefficient must be determined by the {statistics.count:,} rows, "
            f"but those of {names} are not: the columns are constant, duplicated or too many. "
            "Drop some, or use a proper prior such as the default."
        )
