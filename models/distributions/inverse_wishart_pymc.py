"""An inverse-Wishart covariance for PyMC, which has none. It loads PyMC, so import it late."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovTransform

from bayesaudit.models.distributions.inverse_wishart import (
    draw_roots,
    log_determinant,
    log_normaliser,
)
from bayesaudit.numerics.arrays import Matrix


def inverse_wishart(name: str, df: float, scale: Matrix, dims: tuple[str, ...]) -> Any:
    """Declare Σ ~ InverseWishart(df, scale) in the current model.

    The last two of ``dims`` are the matrix's; any before them hold independent copies. Samplers
    see the rows of Σ's Cholesky factor end to end, with the logarithm of its diagonal.
    """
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
