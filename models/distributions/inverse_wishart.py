"""The inverse-Wishart distribution: its normaliser, its draws and its declaration in PyMC.

A positive definite matrix is passed as its ``root``: the lower-triangular L with matrix = L Lᵀ.
Leading axes are batches, and broadcast.
"""

import math
from typing import Any

import numpy as np

from bayesaudit.numerics.arrays import Array, Matrix
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, row_blocks
from bayesaudit.numerics.linear_algebra import triangular_inverse


def log_determinant(root: Array) -> Array:
    """ln|L Lᵀ| for roots shaped (..., d, d)."""
    return 2 * np.log(np.abs(np.diagonal(root, axis1=-2, axis2=-1))).sum(axis=-1)


def log_normaliser(df: float | Array, log_det_scale: float | Array, dimension: int) -> Array:
    """ln ∫ |Σ|^(−(df + d + 1)/2) exp(−tr(scale Σ⁻¹)/2) dΣ.

    A conjugate evidence is the posterior's less the prior's, plus the Gaussian constants.
    """
    from scipy.special import gammaln

    half = np.asarray(df, dtype=np.float64) / 2
    log_gammas = gammaln(half[..., None] - np.arange(dimension) / 2).sum(axis=-1)
    log_multigamma = log_gammas + dimension * (dimension - 1) / 4 * math.log(math.pi)
    return log_multigamma + half * (dimension * math.log(2) - log_det_scale)


def draw_roots(rng: np.random.Generator, df: float | Array, scale_root: Array, size: int) -> Array:
    """Lower-triangular roots of ``size`` draws of Σ, shaped (size, ..., d, d).

    By Bartlett's decomposition in reverse order, which needs no further factorisation.
    """
    dimension = scale_root.shape[-1]
    shape = (*np.broadcast_shapes(np.shape(df), scale_root.shape[:-2]), dimension)
    axis, roots = np.arange(dimension), np.empty((size, *shape, dimension))
    below = np.tril_indices(dimension, -1)
    for block in row_blocks(size, math.prod(roots.shape[1:]), 32 * CELLS_IN_CACHE):
        bartlett = np.zeros(roots[block].shape)
        bartlett[..., *below] = rng.standard_normal((*bartlett.shape[:-2], len(below[0])))
        squares = rng.chisquare(
            np.asarray(df)[..., None] - dimension + 1 + axis, bartlett.shape[:-1]
        )
        # With df just above d − 1 a chi-square draw can underflow to zero.
        bartlett[..., axis, axis] = np.sqrt(np.maximum(squares, 1e-200))
        np.matmul(scale_root, triangular_inverse(bartlett), out=roots[block])
    return roots


def squared_distances(deviations: Array, root: Array) -> Array:
    """xᵀ(L Lᵀ)⁻¹x for deviations shaped (..., n, d), shaped (..., n)."""
    whitened = deviations @ np.swapaxes(triangular_inverse(root), -1, -2)
    return np.einsum("...i,...i->...", whitened, whitened)


def declare(name: str, df: float, scale: Matrix, dims: tuple[str, ...]) -> Any:
    """Declare Σ ~ InverseWishart(df, scale) in the current PyMC model.

    The last two of ``dims`` are the matrix's; any before them hold independent copies. Samplers
    see the rows of Σ's Cholesky factor end to end, with the logarithm of its diagonal.
    """
    import pymc as pm
    import pytensor.tensor as pt
    from pymc.distributions.transforms import CholeskyCovTransform

    dimension, scale_root = len(scale), np.linalg.cholesky(scale)
    constant = float(log_normaliser(df, log_determinant(scale_root), dimension))

    def logp(covariance: Any, _: Any) -> Any:
        root = pt.linalg.cholesky(covariance)
        log_det = 2 * pt.log(pt.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
        whitened = pt.linalg.solve_triangular(root, scale_root, lower=True, b_ndim=2)
        trace = (whitened**2).sum(axis=(-2, -1))
        return -((df + dimension + 1) * log_det + trace) / 2 - constant

    def random(_: Matrix, rng: np.random.Generator, size: tuple[int, ...] | None) -> Any:
        batch = () if size is None else tuple(size)
        roots = draw_roots(rng, df, scale_root, int(np.prod(batch)))
        return (roots @ roots.mT).reshape(*batch, dimension, dimension)

    def mode(covariance: Any, *_: Any) -> Any:
        return pt.broadcast_to(scale / (df + dimension + 1), covariance.shape)

    covariance = pm.CustomDist(
        name,
        scale,
        logp=logp,
        random=random,
        support_point=mode,
        signature="(d,d)->(d,d)",
        default_transform=CholeskyCovTransform(dimension),
        class_name="InverseWishart",
        dims=dims,
    )
    # Each CustomDist has a class of its own. This one's density is known to integrate to one.
    type(covariance.owner.op).bayesaudit_family = "InverseWishart"
    return covariance
