"""A regression in PyMC: the definition that the closed form and the kernel are tested against."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.models.layout import Layout
from bayesaudit.models.linear.coefficients import with_ones
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.prior import RegressionPrior
from bayesaudit.models.priors.noise import NoisePrior

if TYPE_CHECKING:
    import pymc as pm


def declare(parameters: Parameters, prior: RegressionPrior, design: Design, rows: Rows) -> pm.Model:
    """response ~ Normal(design · coefficients, noise_sd), under the prior."""
    import pymc as pm

    with new_model(parameters.layout, rows) as model:
        noise_sd = declare_noise(parameters, prior.noise)
        scale = noise_sd if prior.scales_with_noise else 1.0
        if prior.log_flat_density:
            pm.Potential("intercept_prior", pm.math.constant(prior.log_flat_density, dtype=float))
        if parameters.is_mean:
            coefficients = _mean(prior, scale)
        else:
            coefficients = _coefficients(prior, scale, parameters.names)
        observe(coefficients, noise_sd, design, rows)
    return model


def new_model(layout: Layout, rows: Rows) -> pm.Model:
    """A model with these dimensions; or the named sub-model that is open, as for one output."""
    import pymc as pm

    outer = pm.Model.get_context(error_if_none=False)
    model = outer if outer is not None and outer.name else pm.Model()
    model.add_coords({**layout.coords, "row": np.arange(len(rows))})
    return model


def declare_noise(parameters: Parameters, noise: NoisePrior | float) -> Any:
    import pymc as pm

    if isinstance(noise, NoisePrior):
        return noise.declare()
    if parameters.known_noise is None:  # fixed at its maximum evidence
        return pm.Deterministic("noise_sd", pm.math.constant(noise, dtype=float))
    return np.float64(noise)


def observe(coefficients: Any, noise_sd: Any, design: Design, rows: Rows) -> None:
    import pymc as pm

    expected = design_matrix(design, rows) @ coefficients if coefficients.ndim else coefficients
    sd = noise_sd if rows.weights is None else noise_sd / np.sqrt(rows.weights)
    name = observed_name(design.responses[0], pm.modelcontext(None))
    pm.Normal(name, expected, sd, observed=rows.observed[:, 0].copy(), dims="row")


def design_matrix(design: Design, rows: Rows) -> Any:
    """Declare the design's columns as data, the intercept's first."""
    import pymc as pm

    columns = with_ones(rows.predictors, design.has_intercept)
    return pm.Data("design", columns, dims=("row", "coefficient"))


def observed_name(response: str, model: pm.Model) -> str:
    """The response's own name, where PyMC allows it and nothing else has it."""
    is_allowed = "/" not in response and ":" not in response and response not in model.coords
    return (
        response if is_allowed and model.name_for(response) not in model.named_vars else "response"
    )


def _mean(prior: RegressionPrior, scale: Any) -> Any:
    import pymc as pm

    if prior.n_flat:
        return pm.Flat("mean")
    return pm.Normal("mean", prior.coefficients.centre[0], scale * prior.coefficients.basis[0, 0])


def _coefficients(prior: RegressionPrior, scale: Any, names: tuple[str, ...]) -> Any:
    import pymc as pm

    centre, root = prior.coefficients.centre, prior.coefficients.basis
    if prior.n_flat == len(names):
        return pm.Flat("coefficients", dims="coefficient")
    if prior.n_flat or not prior.coefficients.varies.all():
        # Slopes that maximum evidence has pruned stay at zero.
        kept = np.flatnonzero(prior.coefficients.varies)[prior.n_flat :]
        model, values = pm.modelcontext(None), pm.math.zeros(len(names))
        if prior.n_flat:
            values = values[0].set(pm.Flat("intercept"))
        if len(kept):
            dimension = f"{model.name}_slope".lstrip("_")
            model.add_coord(dimension, [names[at] for at in kept])
            slopes = normal("slopes", centre[kept], root[kept, prior.n_flat :], scale, dimension)
            values = values[kept].set(slopes)
        return pm.Deterministic("coefficients", values, dims="coefficient")
    widths = prior.widths
    if len(widths) == 1 and (prior.scales_with_noise or not np.triu(root, 1).any()):
        return normal("coefficients", centre, root, scale, "coefficient")
    # The default prior is independent on centred columns, with each effect net of simpler ones.
    # These sds leave the map to the coefficients a determinant of 1, so densities agree.
    sds = np.abs(np.linalg.qr(prior.coefficients.shifted[1], mode="r").diagonal())
    mean = sds * (prior.coefficients.inverse[0] @ centre)
    if len(widths) == 1:
        centred = pm.Normal("centred_coefficients", mean, sds, dims="coefficient")
    else:
        centred = widths.declare("centred_coefficients", mean, np.diag(sds), dims="coefficient")
    return pm.Deterministic("coefficients", (root / sds) @ centred, dims="coefficient")


def normal(name: str, mean: Any, root: Any, scale: Any, dims: str) -> Any:
    """N(mean, scale²·root·rootᵀ)."""
    import pymc as pm

    if not (root - np.diag(np.diagonal(root))).any():
        return pm.Normal(name, mean, scale * np.abs(np.diagonal(root)), dims=dims)
    lower = np.linalg.qr(root.T, mode="r").T
    return pm.MvNormal(name, mean, chol=scale * lower * np.sign(np.diagonal(lower)), dims=dims)
