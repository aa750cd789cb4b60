"""A Gaussian mixture on given rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np

from bayesaudit.data.dataset import Dataset, extend
from bayesaudit.data.updating import Batches
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.io.inputs import Data
from bayesaudit.models.distributions.predictive import Predictive
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws, Layout, thinned
from bayesaudit.models.mixture.components import StandardUnits
from bayesaudit.models.mixture.declaration import declare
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
        return declare(self.prior, self.rows.observed)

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
        own = self.prior.distribution
        distribution = replace(own, mean_precisions=own.mean_precisions / factor**2)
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
