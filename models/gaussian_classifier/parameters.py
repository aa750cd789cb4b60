"""A generative classifier's parameters: their names, their declaration and their draws."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.models.classes import class_codes
from bayesaudit.models.distributions import inverse_wishart
from bayesaudit.models.gaussian_classifier.conjugate import ClassConjugate
from bayesaudit.models.layout import Draws, Layout, Variable
from bayesaudit.numerics.arrays import Array, Mask, Matrix
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, row_blocks
from bayesaudit.numerics.linear_algebra import triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI

if TYPE_CHECKING:
    import pymc as pm


def layout_of(design: Design, covariance: str) -> Layout:
    """The summary shows shares, means and sds. The covariances are in the draws."""
    classes, columns = design.classes, design.columns
    cells = [f"{label}, {column}" for label in classes for column in columns]
    own = () if covariance == "shared" else ("label",)
    if covariance == "diagonal":
        spread = Variable("variance", (), ("label", "column"), ())
    else:
        spread = Variable("covariance", (), (*own, "column", "other_column"), ())
    variables = (
        Variable("weight", tuple(f"weight[{label}]" for label in classes), ("label",)),
        Variable("mean", tuple(f"mean[{cell}]" for cell in cells), ("label", "column")),
        Variable(
            "sd",
            tuple(f"sd[{cell}]" for cell in (cells if own else columns)),
            (*own, "column"),
            is_derived=True,
        ),
        spread,
    )
    return Layout(variables, {"label": classes, "column": columns, "other_column": columns})


def as_draws(covariance: str, shares: Matrix, means: Array, roots: Array) -> Draws:
    """Named draws, from covariance roots shaped (draws, G, J, b, b)."""
    if covariance == "diagonal":
        sds = roots[..., 0, 0]
        return {"weight": shares, "mean": means, "sd": sds, "variance": sds**2}
    roots = roots[:, 0, 0] if covariance == "shared" else roots[:, :, 0]
    sds = np.sqrt(np.vecdot(roots, roots))
    return {"weight": shares, "mean": means, "sd": sds, "covariance": roots @ roots.mT}


def from_draws(draws: Draws, used: Mask | slice = slice(None)) -> tuple[Matrix, Array, Array]:
    """The shares, means and roots that `as_draws` took, or those of some columns."""
    if "variance" in draws:
        roots = draws["sd"][..., used, None, None]
    else:
        roots = np.linalg.cholesky(draws["covariance"][..., used, :][..., used])
        roots = roots.reshape(len(roots), math.prod(roots.shape[1:-2]), 1, *roots.shape[-2:])
    return draws["weight"], draws["mean"][..., used], roots


def log_densities(draws: Draws, used: Mask) -> Callable[[Matrix], Array]:
    """From predictors to ln p(x's used columns | class) under each draw, shaped (K, draws, n)."""
    means, roots = (part.swapaxes(0, 1) for part in from_draws(draws, used)[1:])
    classes, count, width = means.shape
    constants = inverse_wishart.log_determinant(roots).sum(axis=2) + width * LOG_2PI
    whiteners = triangular_inverse(roots)
    whiteners = np.broadcast_to(whiteners, (classes, *whiteners.shape[1:]))
    apply = np.multiply if whiteners.shape[-1] == 1 else np.matmul

    def of(predictors: Matrix) -> Array:
        columns = np.ascontiguousarray(predictors[:, used].T)
        distances = np.empty((classes, count, len(predictors)))
        for k in range(classes):
            for some in row_blocks(count, columns.size, CELLS_IN_CACHE):
                own = whiteners[k, some]
                own = own.reshape(len(own), width, own.shape[-1])
                whitened = apply(own, columns - means[k, some, :, None])
                distances[k, some] = np.einsum("sdn,sdn->sn", whitened, whitened)
        return -(distances + constants[..., None]) / 2

    return of


def declare(prior: ClassConjugate, covariance: str, layout: Layout, rows: Rows) -> pm.Model:
    """The joint model of the classes and the predictors."""
    import pymc as pm
    import pytensor.tensor as pt

    centre, kappa, df = prior.origin[0] + prior.offset[0], prior.kappa[0], prior.df[0]
    scale = prior.scale_root[0] @ prior.scale_root[0].mT
    _, mean_dims, sd_dims, spread_dims = (variable.dims for variable in layout.variables)
    classes, observed = class_codes(rows), {"observed": rows.predictors, "dims": ("row", "column")}
    with pm.Model(coords={**layout.coords, "row": np.arange(len(rows))}) as model:
        weight = pm.Dirichlet("weight", prior.concentration, dims="label")
        pm.Categorical("class", weight, observed=classes, dims="row")
        if covariance == "diagonal":
            variance = pm.InverseGamma("variance", df / 2, scale[:, 0, 0] / 2, dims=spread_dims)
            sd = pm.Deterministic("sd", pt.sqrt(variance), dims=sd_dims)
            mean = pm.Normal("mean", centre, sd / np.sqrt(kappa), dims=mean_dims)
            pm.Normal("predictors", mean[classes], sd[classes], **observed)
        else:
            matrix = inverse_wishart.declare("covariance", df, scale[0], spread_dims)
            pm.Deterministic("sd", pt.sqrt(pt.diagonal(matrix, axis1=-2, axis2=-1)), dims=sd_dims)
            mean = pm.MvNormal("mean", centre, matrix / kappa, dims=mean_dims)
            # Factorised before it is indexed, or every row would factorise its own.
            root = pt.linalg.cholesky(matrix)
            each = root if covariance == "shared" else root[classes]
            pm.MvNormal("predictors", mean[classes], chol=each, **observed)
    return model
