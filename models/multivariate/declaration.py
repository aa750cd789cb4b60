"""Several outputs in PyMC: the definitions that the faster routes are tested against."""

import dataclasses
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovTransform

from bayesaudit.data.dataset import Dataset
from bayesaudit.models.distributions import inverse_wishart
from bayesaudit.models.linear.declaration import design_matrix, new_model, normal
from bayesaudit.models.multivariate.full import FullProblem
from bayesaudit.models.multivariate.separate import SeparateProblem, one_output
from bayesaudit.models.multivariate.several import SeveralOutputs, row_weights
from bayesaudit.models.multivariate.stacked import StackedProblem
from bayesaudit.models.priors.noise import NoisePrior
from bayesaudit.numerics.arrays import Matrix
from bayesaudit.numerics.linear_algebra import triangular

_SQUARE = ("output", "other_output")


def declare_full(problem: FullProblem) -> pm.Model:
    """Each row of responses ~ MvNormal(design · coefficients, noise_covariance)."""
    prior, rows = problem.prior, problem.rows
    with new_model(problem.layout, rows) as model:
        if len(prior.scale_factor):
            scale = prior.scale_root @ prior.scale_factor
            covariance = inverse_wishart.declare("noise_covariance", prior.df, scale, _SQUARE)
        else:
            covariance = _jeffreys(prior.outputs)
        sds = pm.Deterministic("noise_sd", pt.sqrt(pt.diagonal(covariance)), dims="output")
        pm.Deterministic("noise_correlation", covariance / pt.outer(sds, sds), dims=_SQUARE)
        root = pt.linalg.cholesky(covariance)
        expected = _expected(problem, _matrix_normal(problem, root))
        chol = root if rows.weights is None else root / np.sqrt(rows.weights)[:, None, None]
        pm.MvNormal(
            "response", expected, chol=chol, observed=rows.observed.copy(), dims=("row", "output")
        )
    return model


def declare_separate(problem: SeparateProblem) -> pm.Model:
    """A sub-model for each output, named after it, and their parameters side by side."""
    rows, responses = problem.rows, problem.outputs.responses
    is_plain = all("/" not in name and ":" not in name for name in responses)
    prefixes = responses if is_plain else [f"output{at}" for at in range(len(responses))]
    with new_model(problem.layout, rows) as model:
        for at, (prefix, part) in enumerate(zip(prefixes, problem.parts, strict=True)):
            with pm.Model(prefix):
                dataset = Dataset.of(part.design, one_output(rows, at))
                dataclasses.replace(part, dataset=dataset).to_pymc()
        for variable in problem.layout.variables:
            each = [model[f"{prefix}::{variable.name}"] for prefix in prefixes]
            pm.Deterministic(variable.name, pt.stack(each), dims=variable.dims)
    return model


def declare_stacked(problem: StackedProblem) -> pm.Model:
    """Each response ~ Normal(design · its coefficients, noise_sd)."""
    belief, outputs, rows = problem.written, problem.outputs, problem.rows
    with new_model(problem.layout, rows) as model:
        noise_sd = belief.noise.declare() if isinstance(belief.noise, NoisePrior) else 1.0
        count, size = outputs.shape
        is_flat = np.tile(np.arange(size) < belief.n_flat / count, count)
        labels, values = np.array(problem.parameters.names), pt.zeros(len(is_flat))
        if is_flat.any():
            model.add_coord("unpenalised", labels[is_flat])
            values = values[np.flatnonzero(is_flat)].set(pm.Flat("flat", dims="unpenalised"))
        if not is_flat.all():
            model.add_coord("stacked", labels[~is_flat])
            centre, root = belief.coefficients.centre, belief.coefficients.basis[:, belief.n_flat :]
            scale = noise_sd if belief.scales_with_noise else 1.0
            centre, root, widths = centre[~is_flat], root[~is_flat], belief.widths
            if len(widths) == 1:
                proper = normal("stacked_coefficients", centre, root, scale, "stacked")
            else:  # The coefficients share one width, which the mixture sums out.
                roots = widths.values[:, None, None] * triangular(root.T).T
                given, weights = pm.MvNormal.dist(centre, chol=roots), np.exp(widths.log_weights)
                proper = pm.Mixture("stacked_coefficients", weights, given, dims="stacked")
            values = values[np.flatnonzero(~is_flat)].set(proper)
        shaped = values.reshape(outputs.shape[: len(outputs.dims)])
        expected = _expected(problem, pm.Deterministic(outputs.variable, shaped, dims=outputs.dims))
        sds = noise_sd * problem.stacking.sds / np.sqrt(row_weights(rows))[:, None]
        pm.Normal("response", expected, sds, observed=rows.observed.copy(), dims=("row", "output"))
    return model


def _expected(problem: SeveralOutputs, coefficients: Any) -> Any:
    if problem.outputs.is_mean:
        return coefficients
    return design_matrix(problem.design, problem.rows) @ coefficients.T


def _jeffreys(outputs: int) -> Any:
    transform, start = CholeskyCovTransform(outputs), np.eye(outputs)
    covariance = pm.Flat(
        "noise_covariance", dims=_SQUARE, default_transform=transform, initval=start
    )
    log_det = 2 * pt.log(pt.diagonal(pt.linalg.cholesky(covariance))).sum()
    pm.Potential("noise_prior", -(outputs + 1) / 2 * log_det)
    return covariance


def _matrix_normal(problem: FullProblem, noise_root: Any) -> Any:
    """Correlated between the outputs as the noise is, and between the columns as the prior says."""
    prior, outputs = problem.prior, problem.outputs
    if not len(prior.rows):
        return pm.Flat(outputs.variable, dims=outputs.dims)

    def matrix_normal(name: str, centre: Matrix, spread: Matrix, dims: tuple[str, ...]) -> Any:
        root = triangular(spread.T).T
        return pm.MatrixNormal(name, centre.T, rowchol=noise_root, colchol=root, dims=dims)

    if prior.size == len(prior.rows):
        centre = prior.as_written(prior.centre)
        spread = prior.as_written(prior.spread, is_step=True)
        if outputs.is_mean:
            return pm.MvNormal("mean", centre[0], chol=spread[0, 0] * noise_root, dims="output")
        return matrix_normal("coefficients", centre, spread, outputs.dims)
    pm.modelcontext(None).add_coord("slope", outputs.names[1:])
    spread = np.linalg.inv(prior.rows[:, 1 : prior.size])
    slopes = matrix_normal(
        "slopes", np.zeros((len(spread), prior.outputs)), spread, ("output", "slope")
    )
    both = pt.concatenate([pm.Flat("intercept", dims="output")[:, None], slopes], axis=1)
    return pm.Deterministic("coefficients", both, dims=outputs.dims)
