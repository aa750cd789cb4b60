"""A mixture's prior, made definite and put in standard units."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.models.distributions.inverse_wishart import log_normaliser
from bayesaudit.models.mixture.belief import Belief
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.frame import Frame
from bayesaudit.models.mixture.islands import islands, narrowed
from bayesaudit.models.mixture.shape import Shape, diagonals
from bayesaudit.models.mixture.survey import Survey
from bayesaudit.models.mixture.thin_clusters import PILOT_COMPONENTS, thin_clusters
from bayesaudit.models.priors.gaussian import Normal
from bayesaudit.models.priors.noise import InverseGamma, NoisePrior
from bayesaudit.models.priors.wishart import NormalInverseWishart
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.linear_algebra import triangular_inverse

type PriorArrays = tuple[float, float, float, Vector, Array]
"""The concentration, κ (0 if the means are independent), df, the mean, and the scales."""

_KAPPA = 0.01
"""The default prior's means spread over ten sds of the data, or as far as the furthest row."""
_CLIP = 6.0
"""In widths. No outlier or far cluster may set the correlations."""
_PILOT_SHARE, _PILOT_FLOOR = 1e-3, 1e-7
"""A pilot fit's prior has this share of the scale, and only enough else to stay proper."""


@dataclass(frozen=True, eq=False)
class Prior:
    """The weights are Dirichlet, and the components independent and alike."""

    frame: Frame
    belief: Belief
    """The prior itself. Unless `is_closed`, its covariances only stand in for the real ones."""
    noise: NoisePrior | None = None
    """The prior on each sd, where the means are independent of them. Correlations are uniform."""

    @classmethod
    def of(
        cls,
        given: NormalInverseWishart | Normal | None,
        concentration: float,
        shape: Shape,
        columns: tuple[str, ...],
        survey: Survey,
        dataset: Dataset,
    ) -> tuple[Prior, list[Matrix]]:
        """The user's prior or the default, and the rows of the thin clusters that it allows for."""
        scale = survey.widths
        if shape.covariance == "spherical":
            scale = np.full_like(scale, math.hypot(*scale) / math.sqrt(len(scale)))
        frame = Frame(shape, columns, survey.medians, scale)
        if given is None:
            return _default(frame, concentration, survey, survey.far_rows(dataset))
        mean, matrix = given.sized(columns)
        mean = (mean - frame.origin) / scale
        if isinstance(given, NormalInverseWishart):
            spread = matrix / np.outer(scale, scale)
            belief = _conjugate(shape, concentration, mean, given.kappa, given.df, spread)
            return cls(frame, belief), []
        whitener = triangular_inverse(matrix / scale[:, None])
        df, blocks = shape.size + 1.0, np.eye(shape.size) / 2
        if isinstance(given.noise, InverseGamma) and shape.size == 1:
            df = 2.0 * given.noise.shape
            blocks = 2 * given.noise.scale / frame.block_scale[..., None] ** 2
        belief = _repeated(shape, concentration, mean, whitener.T @ whitener, df, blocks)
        return cls(frame, belief, given.noise), []

    @property
    def is_closed(self) -> bool:
        """Whether the covariances are inverse-Wishart, so that their updates have a closed form."""
        is_scalar = self.frame.shape.size == 1
        return self.noise is None or (is_scalar and isinstance(self.noise, InverseGamma))

    @cached_property
    def forms(self) -> Array | None:
        """Each sd's six numbers, shaped (blocks, size, 6); None if `is_closed`.

        They give the density of the covariance's entries, not of ln σ: with uniform correlations,
        a block's is a product over its sds.
        """
        size = self.frame.shape.size
        if self.is_closed or self.noise is None:
            return None
        forms = np.tile(self.noise.form, (self.frame.shape.blocks, size, 1))
        forms[..., 5] -= np.log(self.frame.block_scale)
        # The Jacobian from the entries to the ln σ and correlations is ∏ 1 / (2 σ^(size + 1)).
        forms[..., 1] -= size + 1
        forms[..., 0] -= (size + 1) * forms[..., 5] + math.log(2)
        forms[..., 0] -= log_volume_of_correlations(size) / size
        return forms

    @cached_property
    def arrays(self) -> tuple[PriorArrays, Matrix | None, Array | None]:
        """As compiled code takes it; then the precision of independent means, and `forms`."""
        belief = self.belief
        kappa = float(belief.strengths[0]) if belief.is_conjugate else 0.0
        precision = None if belief.is_conjugate else belief.strengths[0].copy()
        numbers = float(belief.concentrations[0]), kappa, float(belief.df[0])
        return (*numbers, belief.centres[0].copy(), belief.scales[0].copy()), precision, self.forms

    def sample(self, rng: np.random.Generator, size: int) -> Components:
        """Independent draws."""
        drawn = self.belief.sample(rng, size)
        if self.is_closed or self.noise is None:
            return drawn
        # An inverse-Wishart with df = size + 1 has uniform margins, but only a Wishart's
        # correlations are jointly uniform.
        shape = self.frame.shape
        factors = rng.standard_normal((size, *shape.of_blocks[:-1], shape.size + 1))
        products = factors @ factors.mT
        sds = self.noise.sample(rng, factors.shape[:-1]) / self.frame.block_scale
        sds /= np.sqrt(diagonals(products))
        covariances = products * sds[..., :, None] * sds[..., None, :]
        return Components.of(shape, np.exp(drawn.log_weights), drawn.means, covariances)


def log_volume_of_correlations(size: int) -> float:
    """ln of the volume of all correlation matrices, from a Wishart with df = size + 1."""
    df = size + 1
    log_gamma_integral = math.lgamma(df / 2) + df / 2 * math.log(2)
    return float(log_normaliser(df, 0.0, size)) - size * log_gamma_integral


def _default(
    frame: Frame, concentration: float, survey: Survey, far: Matrix
) -> tuple[Prior, list[Matrix]]:
    """The mean, κ, df and scale are the same for every K, so that evidences compare."""
    size, rows = frame.shape.dimension, len(survey.sample)
    values = (survey.sample - survey.medians) / survey.widths
    clipped = np.clip(values, -_CLIP, _CLIP)
    clipped -= clipped.mean(axis=0)
    clipped /= np.maximum(np.linalg.norm(clipped, axis=0), 1e-100)
    correlation = rows / (rows + size) * (clipped.T @ clipped)
    np.fill_diagonal(correlation, 1.0)
    # The prior's mean precision is df / scale. If that outgrew the rows' own with the columns, a
    # component would cost so much evidence that clusters far apart would merge.
    worth = max(1.0, frame.shape.size / 2 - 1)
    apart = islands(values) + islands((far - survey.medians) / survey.widths)
    scale = narrowed(worth * correlation, apart, least_rows=worth + 2)
    widths = survey.widths / frame.scale
    thin = _thin(frame, survey, scale * np.outer(widths, widths))
    scale = narrowed(scale, [cluster / widths for cluster in thin], least_rows=worth + 2)
    gaps = (values - values.mean(axis=0)).T
    # The data's variance in units of the scale: in the widest column, or over all directions.
    by_column = (survey.sds / survey.widths) ** 2 / np.diag(scale)
    kappa = _KAPPA / max(by_column.max(), (gaps * np.linalg.solve(scale, gaps)).mean())
    # A cluster of a few far rows hardly moves the sds, and a prior that fell short would widen it.
    # The reach is rounded, so that a saved prior does not give away the furthest row.
    reaches = 2 ** np.log2(survey.reaches.clip(1)).round()
    kappa = min(kappa, (np.diag(scale) / reaches**2).min())
    scale = scale * np.outer(widths, widths) + np.diag((survey.rounding_spreads / frame.scale) ** 2)
    mean = frame.standard(survey.sample).mean(axis=1)
    belief = _conjugate(frame.shape, concentration, mean, float(kappa), size + 2.0, scale)
    return Prior(frame, belief), [cluster.T for cluster in thin]


def _thin(frame: Frame, survey: Survey, scale: Matrix) -> list[Matrix]:
    """The clusters that ``scale`` would widen, in standard units."""
    if frame.shape.covariance == "tied":
        return []
    size, values, found = frame.shape.dimension, frame.standard(survey.sample).T, []
    floor = np.diag((survey.rounding_spreads / frame.scale) ** 2 + _PILOT_FLOOR)
    for count in PILOT_COMPONENTS:
        pilot = Shape(count, size, frame.shape.covariance)
        wide, narrow = (
            _conjugate(pilot, 2.0, np.zeros(size), _PILOT_FLOOR, size + 2.0, share * scale + floor)
            for share in (1.0, _PILOT_SHARE)
        )
        found += thin_clusters(values, wide, narrow)
    return found


def _conjugate(
    shape: Shape, concentration: float, mean: Vector, kappa: float, df: float, scale: Matrix
) -> Belief:
    """A variance on its own has the inverse-gamma that it has within the inverse-Wishart."""
    if shape.size < shape.dimension:
        variances = np.diag(scale).reshape(shape.blocks, -1).mean(axis=1)
        df, scale = df - shape.dimension + 1, variances[:, None, None]
    return _repeated(shape, concentration, mean, np.array(kappa), df, scale)


def _repeated(
    shape: Shape, concentration: float, mean: Vector, strength: Array, df: float, blocks: Array
) -> Belief:
    count = shape.components
    return Belief(
        shape,
        np.full(count, concentration),
        np.full((count, shape.dimension), mean),
        np.full((count, *strength.shape), strength),
        np.full(shape.groups, df),
        np.full(shape.of_blocks, blocks),
    )
