"""A regression in PyMC: the definition that the closed form and the kernel are tested against."""

from typing import Any

import numpy as np
import pymc as pm

from bayesaudit.data.design import Design
from bayesaudit.data.rows import Rows
from bayesaudit.models.linear.belief import Belief
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.priors.noise import NoisePrior


def declare(parameters: Parameters, belief: Belief, design: Design, rows: Rows) -> pm.Model:
    """response ~ Normal(design · coefficients, noise_sd), under the belief."""
    with pm.Model(coords={**parameters.layout.coords, "row": np.arange(len(rows))}) as model:
        noise = belief.noise
        noise_sd = noise.declare() if isinstance(noise, NoisePrior) else np.float64(noise)
        scale = noise_sd if belief.scales_with_noise else 1.0
        if parameters.is_mean:
            expected = _mean(belief, scale)
        else:
            columns = np.hstack([np.ones((len(rows), int(design.has_intercept))), rows.predictors])
            matrix = pm.Data("design", columns, dims=("row", "coefficient"))
            expected = matrix @ _coefficients(belief, scale, parameters.names)
        sd = noise_sd if rows.weights is None else noise_sd / np.sqrt(rows.weights)
        name = observed_name(design.responses[0], model)
        pm.Normal(name, expected, sd, observed=rows.observed[:, 0].copy(), dims="row")
    return model


def observed_name(response: str, model: pm.Model) -> str:
    """The response's own name, where PyMC allows it and nothing else has it."""
    is_taken = response in model.named_vars or response in model.coords
    return "response" if is_taken or "/" in response or "::" in response else response


def _mean(belief: Belief, scale: Any) -> Any:
    if belief.n_flat:
        return pm.Flat("mean")
    return pm.Normal("mean", belief.coefficients.centre[0], scale * belief.coefficients.basis[0, 0])


def _coefficients(belief: Belief, scale: Any, names: tuple[str, ...]) -> Any:
    centre, root = belief.coefficients.centre, belief.coefficients.basis
    if belief.n_flat == len(names):
        return pm.Flat("coefficients", dims="coefficient")
    if belief.n_flat:
        pm.modelcontext(None).add_coord("slope", names[1:])
        intercept = pm.Flat("intercept")
        slopes = _normal("slopes", centre[1:], root[1:, 1:], scale, "slope")
        both = pm.math.concatenate([intercept[None], slopes])
        return pm.Deterministic("coefficients", both, dims="coefficient")
    if belief.scales_with_noise or not np.triu(root, 1).any():
        return _normal("coefficients", centre, root, scale, "coefficient")
    # The default prior is independent on centred columns, with interactions taken net of parents.
    sds = np.diagonal(root)
    centred = pm.Normal("centred_coefficients", centre, sds, dims="coefficient")
    return pm.Deterministic("coefficients", (root / sds) @ centred, dims="coefficient")


def _normal(name: str, mean: Any, root: Any, scale: Any, dims: str) -> Any:
    """N(mean, scale²·root·rootᵀ)."""
    if not (root - np.diag(np.diagonal(root))).any():
        return pm.Normal(name, mean, scale * np.abs(np.diagonal(root)), dims=dims)
    lower = np.linalg.qr(root.T, mode="r").T
    return pm.MvNormal(name, mean, chol=scale * lower * np.sign(np.diagonal(lower)), dims=dims)
