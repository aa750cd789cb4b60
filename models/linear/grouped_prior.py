"""Priors in which groups of coefficients have widths of their own: `JZS`, and priors by name."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.design import Design
from bayesaudit.formula.effects import multiplicands, write_effects
from bayesaudit.models.linear.coefficients import Coefficients
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.prior import RegressionPrior, about_the_mean, regression_prior
from bayesaudit.models.priors import marginals
from bayesaudit.models.priors.default import ONE_WIDTH, Widths, level_column, noise_unit
from bayesaudit.models.priors.jzs import JZS
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.priors.named import (
    ByName,
    NamedCoefficients,
    by_known_names,
    of_kind,
    places_of,
)
from bayesaudit.models.priors.noise import Jeffreys, NoisePrior
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.linear_algebra import column_norms, triangular, triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp

# A slope with less than this share of its column to itself is collinear with the others.
_MIN_SHARE = 1e-9


@dataclass(frozen=True, eq=False)
class GroupedPrior:
    """Given each group's width, it is ``unit`` with the z of that group so many times as wide."""

    unit: RegressionPrior
    groups: Positions
    """Of each z, from 0; or −1 where it is flat or its width is 1."""
    widths: Widths | None
    """The prior of each width. With None, 1/width is half-normal, which makes a group Cauchy."""

    @cached_property
    def members(self) -> Matrix:
        """Shape (k, G): 1 where a z is in a group."""
        return (self.groups[:, None] == np.arange(self.groups.max() + 1)) * 1.0

    def scales(self, widths: Matrix) -> Matrix:
        """The width of each z, from the groups' on the last axis."""
        return np.where(self.groups < 0, 1.0, widths[..., self.groups])

    def given(self, widths: Vector) -> RegressionPrior:
        return replace(self.unit, coefficients=self.unit.coefficients.scaled(self.scales(widths)))

    def factor(self, statistics: SufficientStatistics) -> Matrix:
        """The square triangular factor of the rows' loadings on z, and then their response."""
        factor = triangular(np.column_stack(self.unit.coefficients.regression(statistics)))
        return np.pad(factor, ((0, len(self.groups) + 1 - len(factor)), (0, 0)))

    def sample(self, rng: np.random.Generator, size: int) -> tuple[Matrix, Vector]:
        """As `RegressionPrior.sample`."""
        shape = size, self.members.shape[1]
        if self.widths is None:
            widths = 1 / np.abs(rng.standard_normal(shape))
        else:
            widths = self.widths.sample(rng, math.prod(shape)).reshape(shape)
        return self.unit.sample(rng, size, self.scales(widths))

    def log_density(self, coefficients: Matrix, sds: Vector) -> Vector:
        """As `RegressionPrior.log_density`, with the widths integrated out."""
        points, total = self.unit.standardised(coefficients, sds)
        squares, groups = points**2, self.groups[self.unit.n_flat :]
        total -= squares[:, groups < 0].sum(axis=1) / 2
        for group in range(self.members.shape[1]):
            own, size = squares[:, groups == group].sum(axis=1), int((groups == group).sum())
            if self.widths is None:
                total += log_cauchy_constant(size) - (size + 1) / 2 * np.log1p(own)
            else:
                total += log_sum_exp(self.widths.log_joint(own, size))
        return total

    def marginals(self, *, with_noise: bool) -> list[Marginal]:
        """As `RegressionPrior.marginals`."""
        unit, rows = self.unit, self.unit.marginals(with_noise=with_noise)
        squares = unit.coefficients.basis**2
        for at, shares in enumerate(squares @ self.members):
            if rows[at] is marginals.FLAT or not shares.any():
                continue
            if self.widths is None:
                rows[at] = Marginal(f"Cauchy(0, scale={np.sqrt(shares).sum():.4g} σ)")
            else:
                growth = (self.widths.inflation**2 - 1) * shares.sum() / squares[at].sum()
                rows[at] = marginals.normal(rows[at].mean, rows[at].sd, math.sqrt(1 + growth))
        return rows


def log_cauchy_constant(size: int) -> float:
    """A standard multivariate Cauchy's log density at zero, less a standard normal's."""
    return math.lgamma((size + 1) / 2) - (size + 1) / 2 * math.log(math.pi) + size * LOG_2PI / 2


def named_prior(
    prior: ByName, parameters: Parameters, design: Design, statistics: SufficientStatistics
) -> RegressionPrior | GroupedPrior:
    """The default, with the named parameters' priors in place of its own."""
    names, places = parameters.names, places_of(design, parameters.names)
    prior = by_known_names(prior, [*parameters.layout.labels, *places])
    default = regression_prior(None, parameters.known_noise, names, design, statistics)
    if parameters.known_noise is None:
        default = replace(default, noise=of_kind(prior, "noise_sd", NoisePrior) or default.noise)
    if (named := NamedCoefficients.of(prior, names, places)) is None:
        return default
    own, at = default.coefficients, named.positions
    shift, axes = named.substitution(own.centre, own.basis)
    moved = replace(
        own.rotated(axes), centre=own.at(shift), level=float(own.level + own.level_basis @ shift)
    )
    named.pinned(moved.centre, moved.basis)
    groups = np.zeros(len(names), dtype=np.intp)
    groups[at] = -1
    unit = replace(default, coefficients=moved, widths=ONE_WIDTH)
    has_tails = (groups[int(design.has_intercept) :] == 0).any() and len(default.widths) > 1
    return GroupedPrior(unit, groups, default.widths) if has_tails else unit


def jzs_prior(
    prior: JZS, parameters: Parameters, design: Design, statistics: SufficientStatistics
) -> RegressionPrior | GroupedPrior:
    """With a flat level, a group for each effect of factors alone, and one for everything else."""
    noise, origin = parameters.known_noise or Jeffreys(), statistics.origin
    if parameters.is_mean:
        basis, groups = np.full((1, 1), prior.mean_scale), np.zeros(1, dtype=np.intp)
        coefficients = Coefficients.written(origin, np.zeros(1), basis)
    else:
        basis, groups = _jzs_effects(prior, design, statistics)
        if design.has_intercept:
            basis, groups = np.pad(basis, (1, 0)), np.append(-1, groups)
            basis[0, 0], basis[0, 1:] = 1.0, -statistics.offset[:-1] @ basis[1:, 1:]
            coefficients = about_the_mean(1, statistics, basis)
        else:
            order = np.argsort(groups >= 0, kind="stable")
            centre = basis[:, groups < 0].sum(axis=1) * statistics.mean[-1]
            coefficients = Coefficients.written(origin, centre, basis[:, order])
            groups = groups[order]
    unit = RegressionPrior(coefficients, noise, int((groups < 0).sum()), scales_with_noise=True)
    return GroupedPrior(unit, groups, None) if groups.max() >= 0 else unit


def _jzs_effects(
    prior: JZS, design: Design, statistics: SufficientStatistics
) -> tuple[Matrix, Positions]:
    """The basis of the columns' coefficients in noise sds, and each z's group."""
    width, level = len(design.columns), level_column(design)
    basis, groups, count = np.eye(width), np.full(width, -1), 0
    is_slope = np.ones(width, dtype=bool)
    if not design.is_plain:
        write_effects(design.effects, basis)
        # A number is centred before a factor's contrasts multiply it.
        number, contrast = multiplicands(design.effects, width)
        means, products = statistics.mean[:width] @ basis, np.flatnonzero(number >= 0)
        basis[:, products] -= basis[:, contrast[products]] * means[number[products]]
        for effect in design.effects:
            if all(factor.baseline is not None for factor in effect.factors):
                is_slope[own := effect.columns.ravel()] = False
                if effect.factors:
                    basis[:, own] *= prior.factor_scale / noise_unit(statistics)
                    groups[own], count = count, count + 1
    if is_slope.any():
        varies = statistics.sizes(level is not None)[:width] > 0
        columns = statistics.of_columns(level is not None)[:, :width] * varies
        columns = columns @ basis[:, is_slope]
        factor = triangular(columns)
        sizes = np.abs(np.pad(factor.diagonal(), (0, columns.shape[1] - len(factor))))
        if (is_lost := sizes <= _MIN_SHARE * column_norms(columns)).any():
            names = quoted(np.array(design.columns)[is_slope][is_lost])
            raise InputError(
                f"JZS takes the slopes' prior from their columns, but {names} is constant or "
                "follows from the others. Drop it, or use the default prior."
            )
        scale = prior.slope_scale * math.sqrt(statistics.count)
        basis[:, is_slope] = scale * basis[:, is_slope] @ triangular_inverse(factor.T).T
        groups[is_slope] = count
    return basis, groups
