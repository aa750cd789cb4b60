"""The mixture in PyMC, with the labels summed out. It loads PyMC, so import it late."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesaudit.models.distributions import inverse_wishart
from bayesaudit.models.mixture.prior import Prior
from bayesaudit.numerics.arrays import Matrix


def declare(prior: Prior, values: Matrix) -> pm.Model:
    """The model of rows shaped (n, d), in the user's units."""
    frame, belief, shape = prior.frame, prior.belief, prior.frame.shape
    centre = frame.origin + frame.scale * belief.centres[0]
    coords = {**frame.layout.coords, "other_column": frame.columns, "row": range(len(values))}
    with pm.Model(coords=coords) as model:
        if shape.components > 1:
            weight = pm.Dirichlet("weight", belief.concentrations, dims="component")
        else:
            weight = pm.Deterministic("weight", pt.ones(1), dims="component")
        # Each component's sds, shaped (K, d), or its Cholesky factor, shaped (K, d, d).
        spread = _sds(prior) if shape.size == 1 else _roots(prior)
        dims = ("component", "column")
        if not belief.is_conjugate:
            cov = np.linalg.inv(belief.strengths[0]) * np.outer(frame.scale, frame.scale)
            mean = pm.MvNormal("mean", centre, chol=np.linalg.cholesky(cov), dims=dims)
        elif shape.size == 1:
            mean = pm.Normal("mean", centre, spread / np.sqrt(belief.strengths[0]), dims=dims)
        else:
            chol = spread / np.sqrt(belief.strengths[0])
            mean = pm.MvNormal("mean", centre, chol=chol, dims=dims)

        roots = [
            spread[k] if shape.size > 1 else pt.diag(spread[k]) for k in range(shape.components)
        ]
        if shape.components > 1:
            parts = [pm.MvNormal.dist(mean[k], chol=root) for k, root in enumerate(roots)]
            pm.Mixture("y", weight, parts, observed=values, dims=("row", "column"))
        else:
            pm.MvNormal("y", mean[0], chol=roots[0], observed=values, dims=("row", "column"))
    return model


def _sds(prior: Prior) -> Any:
    frame, shape = prior.frame, prior.frame.shape
    if prior.noise is None:
        scales = (prior.belief.scales[0, :, 0, 0] * frame.block_scale[:, 0] ** 2).squeeze()
        variance = pm.InverseGamma(
            "variance", prior.belief.df[0] / 2, scales / 2, dims=frame.sd_dims
        )
        sd = pm.Deterministic("sd", pt.sqrt(variance), dims=frame.sd_dims)
    else:
        sd = _independent_sds(prior)
    blocks = sd.reshape((shape.groups, shape.blocks))
    return pt.broadcast_to(blocks, (shape.components, shape.dimension))


def _roots(prior: Prior) -> Any:
    frame, shape = prior.frame, prior.frame.shape
    groups, (first, second) = frame.sd_dims[:-1], np.triu_indices(shape.size, 1)
    if prior.noise is None:
        scale = prior.belief.scales[0, 0] * np.outer(frame.scale, frame.scale)
        dims = (*groups, "column", "other_column")
        covariance = inverse_wishart.declare("covariance", float(prior.belief.df[0]), scale, dims)
        variances = pt.diagonal(covariance, axis1=-2, axis2=-1)
        sd = pm.Deterministic("sd", pt.sqrt(variances), dims=frame.sd_dims)
        correlations = covariance / (sd[..., :, None] * sd[..., None, :])
        root = pt.linalg.cholesky(covariance)
    else:
        sd = _independent_sds(prior)
        factors = [
            pm.LKJCorr(f"correlation_root_{group}", n=shape.size, eta=1.0)
            for group in range(shape.groups)
        ]
        factor = pt.stack(factors) if groups else factors[0]
        correlations, root = factor @ factor.mT, sd[..., :, None] * factor
    pm.Deterministic("correlation", correlations[..., first, second], dims=(*groups, "pair"))
    return pt.broadcast_to(root, (shape.components, shape.size, shape.size))


def _independent_sds(prior: Prior) -> Any:
    assert prior.noise is not None
    dims = prior.frame.sd_dims
    return pm.Deterministic("sd", prior.noise.declare(dims=dims), dims=dims)
