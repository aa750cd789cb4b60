"""A mixture's prior, made definite and put in standard units."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaudit.models.distributions.inverse_wishart import log_normaliser
from bayesaudit.models.mixture.components import Components, StandardUnits
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.shape import Shape, diagonals
from bayesaudit.models.priors import marginals
from bayesaudit.models.priors.gaussian import Normal
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.priors.noise import InverseGamma, NoisePrior
from bayesaudit.models.priors.wishart import NormalInverseWishart
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.linear_algebra import triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI

type PriorArrays = tuple[float, float, float, Vector, Array]
"""The concentration, κ (0 if the means are independent), df, the mean, and the scales."""


@dataclass(frozen=True, eq=False)
class MixturePrior:
    """The weights are Dirichlet, and the components independent and alike."""

    units: StandardUnits
    distribution: DirichletNIW
    """The prior itself. Unless `is_closed`, its covariances only stand in for the real ones."""
    noise: NoisePrior | None = None
    """The prior on each sd, where the means are independent of them. Correlations are uniform."""
    is_default: bool = False

    def for_components(self, count: int) -> MixturePrior:
        """The same prior for another number of components."""
        shape, own = replace(self.units.shape, components=count), self.distribution
        parts = own.concentrations, own.centres, own.mean_precisions, own.df, own.scales
        distribution = _repeated(shape, *(part[0] for part in parts))
        return replace(self, units=replace(self.units, shape=shape), distribution=distribution)

    @classmethod
    def of(
        cls, given: NormalInverseWishart | Normal, concentration: float, units: StandardUnits
    ) -> MixturePrior:
        """The user's prior, in standard units."""
        shape, scale = units.shape, units.scale
        mean, matrix = given.sized(units.columns)
        mean = (mean - units.origin) / scale
        if isinstance(given, NormalInverseWishart):
            spread = matrix / np.outer(scale, scale)
            numbers = concentration, mean, given.kappa, given.df, spread
            return cls(units, conjugate_prior(shape, *numbers))
        whitener = triangular_inverse(matrix / scale[:, None])
        df, blocks = shape.size + 1.0, np.eye(shape.size) / 2
        if isinstance(given.noise, InverseGamma) and shape.size == 1:
            df = 2.0 * given.noise.shape
            blocks = 2 * given.noise.scale / units.block_scale[..., None] ** 2
        distribution = _repeated(shape, concentration, mean, whitener.T @ whitener, df, blocks)
        return cls(units, distribution, given.noise)

    @property
    def is_closed(self) -> bool:
        """Whether the covariances are inverse-Wishart, so that their updates have a closed form."""
        is_scalar = self.units.shape.size == 1
        return self.noise is None or (is_scalar and isinstance(self.noise, InverseGamma))

    @cached_property
    def forms(self) -> Array | None:
        """Each sd's six numbers, shaped (blocks, size, 6); None if `is_closed`.

        They give the density of the covariance's entries, not of ln σ: with uniform correlations,
        a block's is a product over its sds.
        """
        size = self.units.shape.size
        if self.is_closed or self.noise is None:
            return None
        forms = np.tile(self.noise.form, (self.units.shape.blocks, size, 1))
        forms[..., 5] -= np.log(self.units.block_scale)
        # The Jacobian from the entries to the ln σ and correlations is ∏ 1 / (2 σ^(size + 1)).
        forms[..., 1] -= size + 1
        forms[..., 0] -= (size + 1) * forms[..., 5] + math.log(2)
        forms[..., 0] -= log_volume_of_correlations(size) / size
        return forms

    @cached_property
    def arrays(self) -> tuple[PriorArrays, Matrix | None, Array | None]:
        """As compiled code takes it; then the precision of independent means, and `forms`."""
        distribution = self.distribution
        kappa = float(distribution.mean_precisions[0]) if distribution.is_conjugate else 0.0
        precision = None if distribution.is_conjugate else distribution.mean_precisions[0].copy()
        numbers = float(distribution.concentrations[0]), kappa, float(distribution.df[0])
        mean, scales = distribution.centres[0].copy(), distribution.scales[0].copy()
        return (*numbers, mean, scales), precision, self.forms

    def log_density(self, components: Components) -> Vector:
        """Of the variables that the declaration has, in the user's units."""
        units, shape, distribution = self.units, self.units.shape, self.distribution
        if self.noise is None:
            value = distribution.expected_log_density(components.terms)
            return value - units.log_volume_of_parameters
        count, alpha = shape.components, distribution.concentrations[0]
        value = (alpha - 1) * components.log_weights.sum(axis=1)
        value += math.lgamma(count * alpha) - count * math.lgamma(alpha)
        factor = np.linalg.cholesky(distribution.mean_precisions[0])
        white = (components.means - distribution.centres) @ factor
        value += (np.log(np.diag(factor) / units.scale) - (white**2 + LOG_2PI) / 2).sum(axis=(1, 2))
        log_sds = np.log(diagonals(components.covariances)) / 2 + np.log(units.block_scale)
        value += self.noise.log_density(log_sds).sum(axis=(1, 2, 3))
        return value - shape.groups * shape.blocks * log_volume_of_correlations(shape.size)

    def marginals(self) -> list[Marginal]:
        """The prior of each row of the summary, before the components are put in order."""
        units, shape, own = self.units, self.units.shape, self.distribution
        centres, scale = units.origin + units.scale * own.centres[0], own.scales[0]
        df, sizes = own.df[0] - shape.size + 1, np.sqrt(diagonals(scale))
        pairs = list(zip(*np.triu_indices(shape.size, 1), strict=True))
        if self.noise is None:
            spreads = sizes.ravel() * units.scale / math.sqrt(df * own.mean_precisions[0])
            means = [marginals.student_t(df, *each) for each in zip(centres, spreads, strict=True)]
            squares = (sizes * units.block_scale).ravel() ** 2
            sds = [marginals.root_of_inverse_gamma(df / 2, square / 2) for square in squares]
            ratios = scale[0] / np.outer(sizes[0], sizes[0])
            correlations = [marginals.correlation(df + 1, ratios[pair]) for pair in pairs]
        else:
            spreads = np.sqrt(np.linalg.inv(own.mean_precisions[0]).diagonal()) * units.scale
            means = [*map(marginals.normal, centres, spreads)]
            sds = [self.noise.marginal] * sizes.size
            correlations = [marginals.correlation(shape.size + 1)] * len(pairs)
        shares = marginals.dirichlet(own.concentrations)
        return shares + means * shape.components + sds * shape.groups + correlations * shape.groups

    def sample(self, rng: np.random.Generator, size: int) -> Components:
        """Independent draws."""
        drawn = self.distribution.sample(rng, size)
        if self.is_closed or self.noise is None:
            return drawn
        # An inverse-Wishart with df = size + 1 has uniform margins, but only a Wishart's
        # correlations are jointly uniform.
        shape = self.units.shape
        factors = rng.standard_normal((size, *shape.of_blocks[:-1], shape.size + 1))
        products = factors @ factors.mT
        sds = self.noise.sample(rng, factors.shape[:-1]) / self.units.block_scale
        sds /= np.sqrt(diagonals(products))
        covariances = products * sds[..., :, None] * sds[..., None, :]
        return Components.of(shape, np.exp(drawn.log_weights), drawn.means, covariances)


def log_volume_of_correlations(size: int) -> float:
    """ln of the volume of all correlation matrices, from a Wishart with df = size + 1."""
    df = size + 1
    log_gamma_integral = math.lgamma(df / 2) + df / 2 * math.log(2)
    return float(log_normaliser(df, 0.0, size)) - size * log_gamma_integral


def conjugate_prior(
    shape: Shape, concentration: float, mean: Vector, kappa: float, df: float, scale: Matrix
) -> DirichletNIW:
    """A variance on its own has the inverse-gamma that it has within the inverse-Wishart."""
    if shape.size < shape.dimension:
        variances = np.diag(scale).reshape(shape.blocks, -1).mean(axis=1)
        df, scale = df - shape.dimension + 1, variances[:, None, None]
    return _repeated(shape, concentration, mean, np.array(kappa), df, scale)


def _repeated(
    shape: Shape, concentration: float, mean: Vector, precision: Array, df: float, blocks: Array
) -> DirichletNIW:
    count = shape.components
    return DirichletNIW(
        shape,
        np.full(count, concentration),
        np.full((count, shape.dimension), mean),
        np.full((count, *precision.shape), precision),
        np.full(shape.groups, df),
        np.full(shape.of_blocks, blocks),
    )
