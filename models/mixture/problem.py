"""A Gaussian mixture on given rows, and its declaration in PyMC with the labels summed out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesaudit.data.dataset import Dataset, extend
from bayesaudit.data.updating import Batches
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.io.inputs import Data
from bayesaudit.models.distributions import inverse_wishart
from bayesaudit.models.distributions.predictive import Predictive
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws, Layout, thinned
from bayesaudit.models.mixture.components import StandardUnits
from bayesaudit.models.mixture.likelihood import (
    Expectations,
    Memberships,
    added,
    expect,
    log_densities,
    log_joint,
    simulate,
)
from bayesaudit.models.mixture.prior import MixturePrior
from bayesaudit.models.mixture.screening import DataProfile
from bayesaudit.models.mixture.shape import Shape
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.problem import Model, Problem
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class MixtureProblem(Problem):
    """``notes`` are what screening the rows found."""

    model: Model
    design: Design
    dataset: Dataset | None
    prior: MixturePrior
    row_count: int
    notes: tuple[Finding, ...] = ()
    thin_clusters: Sequence[Matrix] = ()
    """Rows, shaped (d, m), from which a search should also start. No file may hold them."""
    nested: Array | None = None
    """Where VB should start too: states of a fit with fewer components, as sums of the sample's
    features, shaped (states, components, features)."""

    @property
    def units(self) -> StandardUnits:
        """The standard units."""
        return self.prior.units

    @property
    def shape(self) -> Shape:
        """The sizes and the covariance type."""
        return self.units.shape

    @property
    def title(self) -> str:
        count, names = self.shape.components, self.units.columns
        of = ", ".join(names) if len(names) <= 6 else f"{len(names)} columns"
        kind = f"{count} component{'s' * (count > 1)}, {self.shape.covariance} covariance"
        return f"Gaussian mixture of {of}: {kind}"

    @cached_property
    def layout(self) -> Layout:
        return self.units.layout

    @property
    def n_rows(self) -> int:
        return self.row_count

    @property
    def predicts_from_response(self) -> bool:
        return True

    def to_pymc(self) -> pm.Model:
        return _declare(self.prior, self.rows.observed)

    def findings(self) -> tuple[Finding, ...]:
        return self.notes

    # The rows in standard units

    @cached_property
    def columns(self) -> Matrix:
        """All the rows, shaped (d, n)."""
        return self.units.standard(self.rows.observed)

    @cached_property
    def sample_columns(self) -> Matrix:
        """The profile's sample of them."""
        return self.units.standard(DataProfile.of(self.held).sample)

    def e_step(self, coefficients: Array) -> Expectations:
        """Over all of them."""
        return self.reduce(partial(expect, self.shape, coefficients=coefficients), added)

    def reduce[T](self, summarise: Callable[[Matrix], T], merge: Callable[[T, T], T]) -> T:
        """A pass in flat memory, unless all are held. ``summarise`` takes some of the `columns`."""
        if self.held.in_memory:
            return summarise(self.columns)
        return self.held.reduce(partial(_in_standard_units, self.units, summarise), merge)

    @property
    def held(self) -> Dataset:
        """The dataset; `InputError` for a loaded fit that has none."""
        return Dataset.of(self.design, self.rows) if self.dataset is None else self.dataset

    # What follows from given parameters

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        return self.scorer(draws)(rows)

    def scorer(self, draws: Draws) -> Callable[[Rows], Matrix]:
        coefficients = self.units.components(draws).terms.coefficients()
        return lambda rows: log_densities(self.units, coefficients, rows.observed)

    def prior_marginals(self) -> list[Marginal]:
        return self.prior.marginals()

    def log_prior(self, draws: Draws) -> Vector:
        return self.prior.log_density(self.units.components(draws))

    def widened(self, factor: float) -> Self:
        distribution = replace(
            self.prior.distribution,
            mean_precisions=self.prior.distribution.mean_precisions / factor**2,
        )
        return replace(self, prior=replace(self.prior, distribution=distribution))

    @property
    def draws_for_predicting(self) -> int:
        """The more rows were fitted, the less the draws differ, and the fewer are needed."""
        return int(np.clip(4_000_000 // self.n_rows, 100, 1000))

    def predictive(self, draws: Draws, rows: Rows) -> Predictive:
        components = self.units.components(thinned(draws, self.draws_for_predicting))
        joint = partial(log_joint, self.units, components)
        return Memberships.of(joint, rows.observed)

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        components = self.units.components(draws)
        drawn = np.empty((len(components), len(rows), self.shape.dimension))
        for block in row_blocks(len(drawn), drawn[0].size):
            standard = simulate(components[block], len(rows), rng)
            np.add(self.units.origin, self.units.scale * standard, out=drawn[block])
        return drawn

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        return self.units.by_first_mean(self.units.draws(self.prior.sample(rng, size)))

    def with_rows(self, rows: Rows) -> MixtureProblem:
        return replace(self, dataset=Dataset.of(self.design, rows), row_count=len(rows), notes=())

    def updated(self, data: Data) -> Problem:
        """A mixture has no summary that could stand for the earlier rows, so it needs them."""
        if self.dataset is None:
            raise InputError(
                "A mixture needs all its rows to be updated, and this fit does not hold them. "
                "Fit it again on all the rows."
            )
        return self.model.bind(Batches(self.dataset, extend(self.design, data)))

    def state(self) -> tuple[State, State]:
        kept = {"origin": self.units.origin, "scale": self.units.scale}
        prior = {"components": self.prior.distribution.state(), "noise": self.prior.noise}
        return {"count": self.row_count}, kept | prior


def _in_standard_units[T](units: StandardUnits, summarise: Callable[[Matrix], T], rows: Rows) -> T:
    return summarise(units.standard(rows.observed))


def _declare(prior: MixturePrior, values: Matrix) -> pm.Model:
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
        dims = ("component", "column")
        if not distribution.is_conjugate:
            cov = np.linalg.inv(distribution.mean_precisions[0]) * np.outer(
                units.scale, units.scale
            )
            mean = pm.MvNormal("mean", centre, chol=np.linalg.cholesky(cov), dims=dims)
        elif shape.size == 1:
            mean = pm.Normal(
                "mean", centre, spread / np.sqrt(distribution.mean_precisions[0]), dims=dims
            )
        else:
            chol = spread / np.sqrt(distribution.mean_precisions[0])
            mean = pm.MvNormal("mean", centre, chol=chol, dims=dims)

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
