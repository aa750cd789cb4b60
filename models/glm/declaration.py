"""A GLM in PyMC: the definition of the model, and what its samplers run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.models.glm.cut_transform import cut_transform
from bayesaudit.models.glm.families import LINKS, Family
from bayesaudit.models.glm.likelihood import FREQUENCIES, REPEATS, RowLikelihood
from bayesaudit.models.glm.parameters import Parameters
from bayesaudit.models.glm.predictor import EffectTerm, LinearPredictor, SmoothTerm
from bayesaudit.models.glm.prior import CoefficientPrior, CutPrior, GLMPrior, TermPrior
from bayesaudit.models.glm.series import Series
from bayesaudit.models.linear.declaration import observed_name

if TYPE_CHECKING:
    import pymc as pm


def declare(
    response_name: str,
    family: Family,
    parameters: Parameters,
    prior: GLMPrior,
    rows: Rows,
    predictor: LinearPredictor,
    likelihood: RowLikelihood,
    series: Series | None,
) -> pm.Model:
    """response ~ family(η), where η = offset + design·coefficients + each term's effects."""
    import pymc as pm
    import pytensor.tensor as pt

    dims = {each.name: each.dims for each in parameters.layout.variables}

    def reported(name: str, value: Any) -> Any:
        return pm.Deterministic(name, value, dims=dims[name])

    with pm.Model(coords={**parameters.layout.coords, "row": range(len(rows))}) as model:
        addends = [] if rows.offset is None else [pm.Data("offset", rows.offset, dims="row")]
        beta = None
        if parameters.coefficients:
            beta = reported("coefficients", _coefficients(prior.coefficients))
            addends.append(pm.Data("design", predictor.fixed, dims=("row", "coefficient")) @ beta)
        for key, own, term in zip(parameters.keys, prior.terms, predictor.terms, strict=True):
            loading = _loading(key, own)
            z = pm.Normal(f"{key}_z", dims=dims[f"{key}_effects"])
            effects = reported(f"{key}_effects", loading @ z if term.width > 1 else loading * z)
            addends.append(_by_row(key, term, effects))
            _report_covariance(key, loading, term.width, reported)
        eta = sum(addends[1:], addends[0]) if addends else pt.zeros(len(rows))

        response = likelihood.response.astype(np.int64 if family.is_discrete else np.float64)
        shapes = [each.declare(name) for name, each in prior.shapes.items()]
        has_sizes = rows.weights is not None or family.name == "binomial"
        sizes = likelihood.sizes.astype(response.dtype) if has_sizes else None
        if prior.cuts:
            given = [family.link, eta, reported("cut", _cuts(prior.cuts, beta))]
        elif prior.ar1 and series:
            share = prior.ar1.declare("ar1_share")
            ar1 = reported("ar1", prior.lowest_ar1 + (1 - prior.lowest_ar1) * share)
            # Each row is given the one before it. The first of a series has the whole noise.
            before, steps = series.predecessors()
            distinct, which = np.unique(steps, return_inverse=True)
            carried = pt.stack([ar1**k if np.isfinite(k) else pt.zeros(()) for k in distinct])
            mean = eta + carried[which] * (response[before] - eta[before])
            given = [mean, None, (shapes[0] * pt.sqrt(1 - carried**2))[which]]
        else:
            given = [LINKS[family.link].declared(pm.math, eta), sizes, *shapes]
        distribution, arguments = family.distribution.declare(*given)
        name = observed_name(response_name, model)
        # PyMC would wrap integers round at 32 bits, but casts floats to 64.
        values = response.astype(np.float64)
        observed = getattr(pm, distribution)(name, **arguments, observed=values, dims="row")
        if rows.frequencies is not None:
            others = pm.Data(FREQUENCIES, rows.frequencies, dims="row") - 1
            pm.Potential(REPEATS, (others * pm.logp(observed, response)).sum())
    return model


def _coefficients(prior: CoefficientPrior) -> Any:
    import pymc as pm

    z = (pm.Flat if prior.is_flat else pm.Normal)("coefficients_z", dims="coefficient")
    return prior.mean + pm.math.dot(prior.factor, z)


def _loading(key: str, prior: TermPrior) -> Any:
    """Λ; or just the sd, where a level has one effect."""
    import pytensor.tensor as pt

    scalars = [each.declare(name) for name, each in prior.scalars(key).items()]
    if len(scalars) == 1:
        return scalars[0] if prior.basis.item() == 1 else prior.basis.item() * scalars[0]
    rows = [row + [pt.zeros(())] * (len(prior.sds) - len(row)) for row in prior.entries(scalars)]
    return pt.dot(prior.basis, pt.stack([pt.stack(row) for row in rows]))


def _report_covariance(key: str, loading: Any, width: int, reported: Any) -> None:
    if width == 1:
        reported(f"{key}_sd", loading[None])
        return
    sds = reported(f"{key}_sd", (loading**2).sum(axis=1) ** 0.5)
    first, second = np.triu_indices(width, 1)
    reported(f"{key}_cor", (loading @ loading.T)[first, second] / (sds[first] * sds[second]))


def _by_row(key: str, term: EffectTerm, effects: Any) -> Any:
    import pymc as pm

    if isinstance(term, SmoothTerm):
        return pm.Data(f"{key}_basis", term.basis, dims=("row", f"{key}_level")) @ effects[0]
    levels = pm.Data(f"{key}_index", term.levels, dims="row")
    first, *others = (
        effects[at][levels]
        if (column == 1).all()
        else effects[at][levels] * pm.Data(f"{key}_covariate_{at}", column, dims="row")
        for at, column in enumerate(term.covariates.T)
    )
    return sum(others, first)


def _cuts(prior: CutPrior, beta: Any) -> Any:
    import pymc as pm

    transform = cut_transform(prior.is_normal)
    shares = pm.Dirichlet("cut_shares", np.ones(prior.count + 1), default_transform=transform)
    origin = prior.origin if beta is None else prior.origin + (prior.centre * beta).sum()
    return origin + prior.scale * transform.cuts(shares)
