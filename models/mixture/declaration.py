"""A Gaussian mixture in PyMC, with the labels summed out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.models.distributions import inverse_wishart
from bayesaudit.models.mixture.prior import MixturePrior
from bayesaudit.numerics.arrays import Matrix

if TYPE_CHECKING:
    import pymc as pm


def declare(prior: MixturePrior, values: Matrix) -> pm.Model:
    """The model of rows shaped (n, d), in the user's units."""
    import pymc as pm
    import pytensor.tensor as pt

    units, distribution, shape = prior.units, prior.distribution, prior.units.shape
    centre = units.origin + units.scale * distribution.centres[0]
    coords = {**units.layout.coords, "other_column": units.columns, "row": range(len(values))}
    with pm.Model(coords=coords) as model:
        if shape.components > 1:
            weight = pm.Dirichlet("weight", distribution.concentrations, dims="component")
        else:
            weight = pm.Deterministic("weight", pt.ones(1), dims="component")
        # Each component's sds, shaped (K, d), or its Cholesky factor, shaped (K, d, d).
        spread = _sds(prior) if shape.size == 1 else _cholesky_factors(prior)
        dims, precision = ("component", "column"), distribution.mean_precisions[0]
        if not distribution.is_conjugate:
            cov = np.linalg.inv(precision) * np.outer(units.scale, units.scale)
            mean = pm.MvNormal("mean", centre, chol=np.linalg.cholesky(cov), dims=dims)
        elif shape.size == 1:
            mean = pm.Normal("mean", centre, spread / np.sqrt(precision), dims=dims)
        else:
            mean = pm.MvNormal("mean", centre, chol=spread / np.sqrt(precision), dims=dims)

        factors = [
            spread[k] if shape.size > 1 else pt.diag(spread[k]) for k in range(shape.components)
        ]
        if shape.components > 1:
            parts = [pm.MvNormal.dist(mean[k], chol=chol) for k, chol in enumerate(factors)]
            pm.Mixture("y", weight, parts, observed=values, dims=("row", "column"))
        else:
            pm.MvNormal("y", mean[0], chol=factors[0], observed=values, dims=("row", "column"))
    return model


def _sds(prior: MixturePrior) -> Any:
    import pymc as pm
    import pytensor.tensor as pt

    units, shape = prior.units, prior.units.shape
    if prior.noise is None:
        scales = (prior.distribution.scales[0, :, 0, 0] * units.block_scale[:, 0] ** 2).squeeze()
        variance = pm.InverseGamma(
            "variance", prior.distribution.df[0] / 2, scales / 2, dims=units.sd_dims
        )
        sd = pm.Deterministic("sd", pt.sqrt(variance), dims=units.sd_dims)
    else:
        sd = _independent_sds(prior)
    blocks = sd.reshape((shape.groups, shape.blocks))
    return pt.broadcast_to(blocks, (shape.components, shape.dimension))


def _cholesky_factors(prior: MixturePrior) -> Any:
    import pymc as pm
    import pytensor.tensor as pt

    units, shape = prior.units, prior.units.shape
    groups, (first, second) = units.sd_dims[:-1], np.triu_indices(shape.size, 1)
    if prior.noise is None:
        scale = prior.distribution.scales[0, 0] * np.outer(units.scale, units.scale)
        dims = (*groups, "column", "other_column")
        covariance = inverse_wishart.declare(
            "covariance", float(prior.distribution.df[0]), scale, dims
        )
        variances = pt.diagonal(covariance, axis1=-2, axis2=-1)
        sd = pm.Deterministic("sd", pt.sqrt(variances), dims=units.sd_dims)
        correlations = covariance / (sd[..., :, None] * sd[..., None, :])
        chol = pt.linalg.cholesky(covariance)
    else:
        sd = _independent_sds(prior)
        factors = [
            pm.LKJCorr(f"correlation_root_{group}", n=shape.size, eta=1.0)
            for group in range(shape.groups)
        ]
        factor = pt.stack(factors) if groups else factors[0]
        correlations, chol = factor @ factor.mT, sd[..., :, None] * factor
    pm.Deterministic("correlation", correlations[..., first, second], dims=(*groups, "pair"))
    return pt.broadcast_to(chol, (shape.components, shape.size, shape.size))


def _independent_sds(prior: MixturePrior) -> Any:
    import pymc as pm

    assert prior.noise is not None
    dims = prior.units.sd_dims
    return pm.Deterministic("sd", prior.noise.declare(dims=dims), dims=dims)
