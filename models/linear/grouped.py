"""A regression under a `GroupedPrior`."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.declaration import declare_noise, new_model, observe
from bayesaudit.models.linear.grouped_prior import GroupedPrior
from bayesaudit.models.linear.prior import RegressionPrior
from bayesaudit.models.linear.problem import SingleOutput
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.priors.default import Widths
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.state import State, fields_of
from bayesaudit.numerics.arrays import Vector

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class GroupedProblem(SingleOutput):
    """Given the groups' widths it is a `LinearProblem`. They are no parameters of its own."""

    prior: GroupedPrior

    @cached_property
    def spectrum(self) -> Spectrum:
        """Where every width is 1; `InputError` if there is no posterior."""
        return self.checked_spectrum(self.prior.unit)

    def to_pymc(self) -> pm.Model:
        import pymc as pm

        unit, groups = self.prior.unit, self.prior.groups
        own, flat = unit.coefficients, unit.n_flat
        with new_model(self.layout, self.rows) as model:
            noise_sd = declare_noise(self.parameters, unit.noise)
            scale = noise_sd if unit.scales_with_noise else np.float64(1)
            if self.parameters.is_mean:
                values = pm.Cauchy("mean", 0.0, scale * own.basis[0, 0])
            else:
                z = pm.math.zeros(len(groups))
                z = z[0].set(pm.Flat("level")) if flat else z
                for group in np.unique(groups[flat:]).tolist():
                    places = flat + np.flatnonzero(groups[flat:] == group)
                    z = z[places].set(self._declare_group(group, len(places), scale))
                values = own.centre + pm.math.dot(own.basis, z)
                values = pm.Deterministic("coefficients", values, dims="coefficient")
            observe(values, noise_sd, self.design, self.rows)
        return model

    def _declare_group(self, group: int, size: int, scale: Any) -> Any:
        import pymc as pm

        zeros, widths = np.zeros(size), self.prior.widths
        if group < 0:
            return pm.Normal("named", zeros, scale)
        if widths is None:
            return pm.MvStudentT(f"effects_{group}", 1.0, mu=zeros, chol=scale * np.eye(size))
        return widths.declare("standardised", zeros, scale * np.eye(size))

    @property
    def evidence_convention(self) -> str | None:
        return self.convention_of(self.prior.unit)

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        if not self.prior.unit.is_proper:
            raise self.no_prior_draws()
        return self.parameters.draws(*self.prior.sample(rng, size))

    def prior_marginals(self) -> list[Marginal]:
        return self.prior.marginals(with_noise=self.parameters.known_noise is None)

    def log_prior(self, draws: Draws) -> Vector:
        return self.prior.log_density(*self.parameters.split(draws))

    def widened(self, factor: float) -> GroupedProblem:
        prior = dataclasses.replace(self.prior, unit=self.prior.unit.widened(factor))
        return dataclasses.replace(self, prior=prior)

    def prior_state(self) -> State:
        return fields_of(self.prior, but="unit") | {"coefficients": self.prior.unit.state()}

    def with_prior(self, state: State) -> Self:
        unit, widths = RegressionPrior.restored(state["coefficients"]), state["widths"]
        prior = GroupedPrior(unit, state["groups"], widths and Widths(**widths))
        return dataclasses.replace(self, prior=prior)
