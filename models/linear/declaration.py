"""A regression in PyMC: the definition that the closed form and the kernel are tested against."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm

from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.models.layout import Layout
from bayesaudit.models.linear.coefficients import with_ones
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.prior import Belief
from bayesaudit.models.priors.noise import Jeffreys, NoisePrior
from bayesaudit.models.priors.penalties import Penalty

if TYPE_CHECKING:
    from bayesaudit.models.linear.hierarchical import HierarchicalProblem


def declare(parameters: Parameters, belief: Belief, design: Design, rows: Rows) -> pm.Model:
    """response ~ Normal(design · coefficients, noise_sd), under the belief."""
    with new_model(parameters.layout, rows) as model:
        noise_sd = _noise(parameters, belief.noise)
        scale = noise_sd if belief.scales_with_noise else 1.0
        if belief.log_flat_density:
            pm.Potential("intercept_prior", pm.math.constant(belief.log_flat_density, dtype=float))
        if parameters.is_mean:
            coefficients = _mean(belief, scale)
        else:
            coefficients = _coefficients(belief, scale, parameters.names)
        _observe(coefficients, noise_sd, design, rows)
    return model


def declare_penalised(
    parameters: Parameters, prior: Penalty, design: Design, rows: Rows
) -> pm.Model:
    """With p(slopes | σ) ∝ σ^(−2k/q) exp(−lam Σ|slopes|^q / 2σ²), and the rest improper."""
    with new_model(parameters.layout, rows) as model:
        noise_sd = _noise(parameters, parameters.known_noise or Jeffreys())
        if parameters.is_mean:
            coefficients = pm.Flat("mean")
        else:
            coefficients = pm.Flat("coefficients", dims="coefficient")
            slopes, q = coefficients[int(design.has_intercept) :], np.float64(prior.q)
            sizes = pm.math.maximum(abs(slopes), 1e-300)  # keeps the gradient finite at zero
            penalty = np.float64(prior.lam) * (sizes**q).sum() / (2 * noise_sd**2)
            pm.Potential("penalty", -penalty - 2 * len(design.columns) / q * pm.math.log(noise_sd))
        _observe(coefficients, noise_sd, design, rows)
    return model


def declare_hierarchical(problem: HierarchicalProblem) -> pm.Model:
    """With slopes that are N(0, 1/precision), and a Gamma prior on that precision."""
    unit, prior, rows = problem.unit.coefficients, problem.hyper_prior, problem.rows
    with new_model(problem.layout, rows) as model:
        noise_sd = _noise(problem.parameters, problem.unit.noise)
        precision = pm.Gamma("precision", np.float64(prior.shape), np.float64(prior.scale))
        sds = pm.math.ones(len(problem.design.columns)) * precision**-0.5
        if problem.design.has_intercept:
            sds = pm.math.concatenate([np.array([problem.level_sd]), sds])
        centred = pm.Normal("centred_coefficients", unit.centre, sds, dims="coefficient")
        coefficients = pm.Deterministic("coefficients", unit.basis @ centred, dims="coefficient")
        _observe(coefficients, noise_sd, problem.design, rows)
    return model


def new_model(layout: Layout, rows: Rows) -> pm.Model:
    """A model with these dimensions; or the named sub-model that is open, as for one output."""
    outer = pm.Model.get_context(error_if_none=False)
    model = outer if outer is not None and outer.name else pm.Model()
    model.add_coords({**layout.coords, "row": np.arange(len(rows))})
    return model


def _noise(parameters: Parameters, noise: NoisePrior | float) -> Any:
    if isinstance(noise, NoisePrior):
        return noise.declare()
    if parameters.known_noise is None:  # fixed at its maximum evidence
        return pm.Deterministic("noise_sd", pm.math.constant(noise, dtype=float))
    return np.float64(noise)


def _observe(coefficients: Any, noise_sd: Any, design: Design, rows: Rows) -> None:
    expected = design_matrix(design, rows) @ coefficients if coefficients.ndim else coefficients
    sd = noise_sd if rows.weights is None else noise_sd / np.sqrt(rows.weights)
    name = observed_name(design.responses[0], pm.modelcontext(None))
    pm.Normal(name, expected, sd, observed=rows.observed[:, 0].copy(), dims="row")


def design_matrix(design: Design, rows: Rows) -> Any:
    """Declare the design's columns as data, the intercept's first."""
    columns = with_ones(rows.predictors, design.has_intercept)
    return pm.Data("design", columns, dims=("row", "coefficient"))


def observed_name(response: str, model: pm.Model) -> str:
    """The response's own name, where PyMC allows it and nothing else has it."""
    is_allowed = "/" not in response and ":" not in response and response not in model.coords
    return (
        response if is_allowed and model.name_for(response) not in model.named_vars else "response"
    )


def _mean(belief: Belief, scale: Any) -> Any:
    if belief.n_flat:
        return pm.Flat("mean")
    return pm.Normal("mean", belief.coefficients.centre[0], scale * belief.coefficients.basis[0, 0])


def _coefficients(belief: Belief, scale: Any, names: tuple[str, ...]) -> Any:
    centre, root = belief.coefficients.centre, belief.coefficients.basis
    if belief.n_flat == len(names):
        return pm.Flat("coefficients", dims="coefficient")
    if belief.n_flat or not belief.coefficients.varies.all():
        # Slopes that maximum evidence has pruned stay at zero.
        kept = np.flatnonzero(belief.coefficients.varies)[belief.n_flat :]
        model, values = pm.modelcontext(None), pm.math.zeros(len(names))
        if belief.n_flat:
            values = values[0].set(pm.Flat("intercept"))
        if len(kept):
            dimension = f"{model.name}_slope".lstrip("_")
            model.add_coord(dimension, [names[at] for at in kept])
            slopes = normal("slopes", centre[kept], root[kept, belief.n_flat :], scale, dimension)
            values = values[kept].set(slopes)
        return pm.Deterministic("coefficients", values, dims="coefficient")
    widths = belief.widths
    if len(widths) == 1 and (belief.scales_with_noise or not np.triu(root, 1).any()):
        return normal("coefficients", centre, root, scale, "coefficient")
    # The default prior is independent on centred columns, with each effect net of simpler ones.
    # These sds leave the map to the coefficients a determinant of 1, so densities agree.
    sds = np.abs(np.linalg.qr(belief.coefficients.shifted[1], mode="r").diagonal())
    mean = sds * (belief.coefficients.inverse[0] @ centre)
    if len(widths) == 1:
        centred = pm.Normal("centred_coefficients", mean, sds, dims="coefficient")
    else:  # The coefficients share one width, which the mixture sums out.
        given = pm.MvNormal.dist(mean, chol=widths.values[:, None, None] * np.diag(sds))
        weights = np.exp(widths.log_weights)
        centred = pm.Mixture("centred_coefficients", weights, given, dims="coefficient")
    return pm.Deterministic("coefficients", (root / sds) @ centred, dims="coefficient")


def normal(name: str, mean: Any, root: Any, scale: Any, dims: str) -> Any:
    """N(mean, scale²·root·rootᵀ)."""
    if not (root - np.diag(np.diagonal(root))).any():
        return pm.Normal(name, mean, scale * np.abs(np.diagonal(root)), dims=dims)
    lower = np.linalg.qr(root.T, mode="r").T
    return pm.MvNormal(name, mean, chol=scale * lower * np.sign(np.diagonal(lower)), dims=dims)
