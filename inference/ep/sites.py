"""Expectation propagation given the likelihood's shapes (Minka 2001), in parallel and damped.

Each row's likelihood, and each term's mixture of widths, is stood in for by a Gaussian *site*. The
*cavity* is the approximation without one site. Times the true factor it is the *tilted*
distribution, and the site is set so that the approximation has that mean and variance.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from bayesaudit.models.glm.integrals import line_integrals
from bayesaudit.models.glm.likelihood import RowLikelihood
from bayesaudit.models.glm.predictor import LinearPredictor
from bayesaudit.models.logistic.widths import WidthMixture
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import for_each_block, row_blocks
from bayesaudit.numerics.linear_algebra import triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp

TOLERANCE = 1e-3
"""On the gap between each tilted distribution and the approximation, in sds. The evidence is
stationary, so its error is of the order of the square."""
_QUADRATURE_TOLERANCE = 1e-4
_MIN_STEP, _MIN_DAMPING = 1e-3, 0.05
_ROUNDING = 1e-9

type Sites = list[Array]
"""The precisions and then the precision-weighted means: of the rows, in η less its offset; and of
the standardised coefficients, stacked by the size of their groups."""


@dataclass(frozen=True, eq=False)
class Regression:
    """Coefficients u, in coordinates whose origin is near the mode, and their prior.

    The standardised values penalty·u − shift are standard normal, or follow the ``mixture``. With
    fewer of them than coefficients the prior is improper.
    """

    likelihood: RowLikelihood
    predictor: LinearPredictor
    penalty: Matrix
    shift: Vector
    mixture: WidthMixture | None
    log_constant: float
    """Of the prior's density in u."""

    @functools.cached_property
    def stacks(self) -> list[Positions]:
        """The standardised values of the mixture's groups, shaped (groups, size) for each size."""
        if self.mixture is None:
            return []
        groups = self.mixture.groups
        order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)[groups]
        return [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]

    @functools.cached_property
    def one_copy(self) -> RowLikelihood:
        """A row with a frequency is so many rows with equal sites. A cavity lacks one of them."""
        return replace(self.likelihood, frequencies=np.minimum(self.likelihood.frequencies, 1.0))

    def laplace_sites(self, shapes: Vector) -> Sites:
        """From the derivatives at the origin, less any negative curvature."""
        eta, rows = self.predictor.offset, self.one_copy
        sites = [np.maximum(rows.curvatures(eta, shapes)[0], 0.0), rows.evaluate(eta, shapes)[1]]
        if self.mixture is not None:
            precisions = self.mixture.evaluate(-self.shift)[1][self.mixture.groups]
            for own in self.stacks:
                sites += [precisions[own, None] * np.eye(own.shape[1]), np.zeros(own.shape)]
        return sites

    def gaussian(self, sites: Sites) -> tuple[Vector, Matrix]:
        """The mean, and a W whose WᵀW is the covariance. `LinAlgError` if there is none."""
        fixed, frequencies = self.predictor.fixed, self.likelihood.frequencies
        weights, weighted, linear = frequencies * sites[0], self.penalty.copy(), self.shift.copy()
        for own, precisions, means in zip(self.stacks, sites[2::2], sites[3::2], strict=True):
            weighted[own] = precisions @ self.penalty[own]
            linear[own] = _times(precisions, self.shift[own]) + means
        parts = for_each_block(lambda at: fixed[at].T * weights[at] @ fixed[at], self.blocks)
        whitener = triangular_inverse(np.linalg.cholesky(sum(parts, self.penalty.T @ weighted)))
        gradient = (frequencies * sites[1]) @ fixed + linear @ self.penalty
        return whitener @ gradient @ whitener, whitener

    @property
    def blocks(self) -> list[slice]:
        """Of rows, long enough for matrix products to run at full speed."""
        return row_blocks(len(self.likelihood), min(self.penalty.shape[1], 128))


@dataclass(frozen=True, eq=False)
class Approximation:
    """The Gaussian that some sites make, and what its tilted distributions say."""

    sites: Sites
    mean: Vector
    whitener: Matrix
    """WᵀW is the covariance."""
    marginals: tuple[Vector, Vector]
    """The mean and the sd of each η."""
    log_evidence: float
    scores: Vector
    """Each row's log predictive density under its cavity: its leave-one-out score."""
    matched: Sites
    """Those that would each match their own tilted distribution."""
    gaps: Vector
    """How far they would move the approximation, in sds."""

    @property
    def converged(self) -> bool:
        """Whether it is a fixed point."""
        return bool(np.abs(self.gaps).max() < TOLERANCE)

    def fitted_scores(self, model: Regression, shapes: Vector) -> Vector:
        """Each row's log predictive density under the approximation itself."""
        n = len(self.scores)
        return _tilted(model, shapes, self.marginals, (np.zeros(n), np.ones(n)))[0]


def propagate(
    model: Regression, shapes: Vector, sites: Sites, max_iter: int
) -> tuple[Approximation, list[float]] | None:
    """The last approximation, and the evidence at each sweep. None if there is no valid start.

    A factor that is not log-concave has a site of negative precision, which may leave no fixed
    point with proper cavities. Such sites are then held at zero, and match only the mean.
    """
    found = _iterate(model, shapes, sites, max_iter, -np.inf)
    if found is None or not found[0].converged:
        return _iterate(model, shapes, sites, max_iter, 0.0) or found
    return found


def _iterate(
    model: Regression, shapes: Vector, sites: Sites, max_iter: int, floor: float
) -> tuple[Approximation, list[float]] | None:
    if (current := _sweep(model, shapes, sites, floor)) is None:
        return None
    path, step = [current.log_evidence], 1.0
    while not current.converged and len(path) < max_iter and step > _MIN_STEP:
        pairs = zip(current.sites, current.matched, strict=True)
        moved = _sweep(model, shapes, [old + step * (new - old) for old, new in pairs], floor)
        if moved is None or np.abs(moved.gaps).max() > 10 * max(np.abs(current.gaps).max(), 1):
            step /= 4
            continue
        # Aitken's relaxation: the step that would have closed the gaps, were they linear in it.
        change = current.gaps - moved.gaps
        step = max(step * float(current.gaps @ change / (change @ change)), 0.0) or 2 * step
        current, step = moved, min(max(step, _MIN_DAMPING), 1.0)
        path.append(current.log_evidence)
    return current, path


@np.errstate(all="ignore")
def _sweep(model: Regression, shapes: Vector, sites: Sites, floor: float) -> Approximation | None:
    """None if the approximation or a cavity is improper. No new precision is below ``floor``."""
    try:
        mean, whitener = model.gaussian(sites)
    except np.linalg.LinAlgError:
        return None
    fixed, frequencies = model.predictor.fixed, model.likelihood.frequencies
    whitened = (fixed[block] @ whitener.T for block in model.blocks)
    variances = np.concatenate([np.vecdot(each, each) for each in whitened]).clip(min=1e-200)
    means, sds = fixed @ mean, np.sqrt(variances)
    # A cavity's precision is this share of the marginal's, whose mean is `shifts` of its sds off.
    shares = 1 - sites[0] * variances
    if not (shares > 0).all():
        return None
    ratios = np.sqrt(shares)
    shifts = (sites[1] - sites[0] * means) * sds / ratios
    cavities = model.predictor.offset + means - shifts * sds / ratios, sds / ratios
    scores, t_mean, t_variance = _tilted(model, shapes, cavities, (shifts, ratios))
    precisions = np.maximum(shares * (1 / t_variance - 1) / variances, floor)
    t_precisions, moves = shares / variances + precisions, (t_mean - shifts) * cavities[1]
    matched = [precisions, sites[1] + (precisions - sites[0]) * means + t_precisions * moves]
    gaps = [moves / sds, t_precisions * variances - 1]
    gradient = (frequencies * t_precisions * moves) @ fixed
    total = frequencies @ (scores - np.log(ratios) + shifts**2 / 2)

    z = model.penalty @ mean - model.shift
    if model.mixture is None:
        total -= z @ z / 2
    for own, *site in zip(model.stacks, sites[2::2], sites[3::2], strict=True):
        root = model.penalty[own] @ whitener.T
        if (found := _widths(model, own, site, z[own], root @ root.mT, floor)) is None:
            return None
        new, log_ratio = found
        residuals = new[1] - site[1] - _times(new[0] - site[0], z[own])
        gradient += residuals.ravel() @ model.penalty[own.ravel()]
        gaps.append(np.vecdot((new[0] - site[0]) @ root, root).ravel())
        matched, total = matched + new, total + log_ratio
    # Each of many rows may be nearly matched while together they move the mean far.
    gaps.append(whitener @ gradient)
    total += model.log_constant + len(mean) * LOG_2PI / 2 + np.log(whitener.diagonal()).sum()
    if not (np.isfinite(total) and np.isfinite(all_gaps := np.concatenate(gaps)).all()):
        return None
    marginals = model.predictor.offset + means, sds
    return Approximation(sites, mean, whitener, marginals, float(total), scores, matched, all_gaps)


def _tilted(
    model: Regression, shapes: Vector, normals: tuple[Vector, Vector], guess: tuple[Vector, Vector]
) -> Matrix:
    """Of each row's likelihood times a normal in η: the log integral, and standardised moments."""
    rows, line = np.arange(len(model.likelihood))[:, None], np.array(normals)[..., None]
    return line_integrals(
        model.one_copy, rows, shapes[None], (line[0], line[1]), guess, _QUADRATURE_TOLERANCE
    )


def _widths(
    model: Regression, own: Positions, site: Sites, mean: Matrix, cov: Array, floor: float
) -> tuple[Sites, float] | None:
    """The matched sites of equally large groups, in closed form, and their part of the evidence."""
    mixture = model.mixture
    assert mixture is not None
    precision = np.linalg.inv(cov)
    # Along the cavity's own axes every component is diagonal.
    cavity, axes = np.linalg.eigh(precision - site[0])
    least = _ROUNDING * np.abs(precision).max(axis=(1, 2))[:, None]
    if (cavity < -least).any():
        return None
    cavity = np.maximum(cavity, least)
    linear, centre = _times(axes.mT, _times(precision, mean) - site[1]), _times(axes.mT, mean)
    variances = 1 / (cavity + mixture.widths[:, None, None] ** -2)
    means = linear * variances
    log_masses = mixture.log_constants[:, mixture.groups[own[:, 0]]]
    log_masses = log_masses + (np.log(variances) + linear * means).sum(axis=2) / 2
    log_totals = log_sum_exp(log_masses, 0)
    weights = np.exp(log_masses - log_totals)[..., None]
    tilted_mean, identity = (weights * means).sum(axis=0), np.eye(own.shape[1])
    tilted_cov = np.einsum("kgi,kgj->gij", weights * (means - tilted_mean), means - tilted_mean)
    tilted_cov += (weights * variances).sum(axis=0)[..., None] * identity
    values, turn = np.linalg.eigh(np.linalg.inv(tilted_cov) - cavity[..., None] * identity)
    new = turn * np.maximum(values, floor)[:, None] @ turn.mT
    new_linear = _times(new, tilted_mean) + cavity * tilted_mean - linear
    at_mean = ((linear - cavity * centre / 2) * centre).sum()
    log_ratio = log_totals.sum() - at_mean - np.linalg.slogdet(cov)[1].sum() / 2
    return [axes @ new @ axes.mT, _times(axes, new_linear)], float(log_ratio)


def _times(matrices: Array, vectors: Matrix) -> Matrix:
    return np.vecdot(matrices, vectors[:, None])
