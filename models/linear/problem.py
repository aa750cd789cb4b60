"""A regression with a Gaussian or flat prior, bound to the summary of its rows."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.inference.linear.exact import ExactPosterior
from bayesaudit.inference.linear.mean_field import solve_factorised
from bayesaudit.inference.linear.spectrum import Spectrum
from bayesaudit.inference.methods import Solver
from bayesaudit.inference.solution import Evidence, Posterior, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.prior import Belief, check_independent
from bayesaudit.models.linear.single import SingleOutput
from bayesaudit.models.priors.gaussian import Flat, ZellnerG
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Vector

if TYPE_CHECKING:
    import pymc as pm


# With fewer rows than this to spare for the noise, the posterior has a funnel in σ.
_FEW_SPARE_ROWS = 30


@dataclass(frozen=True, eq=False)
class LinearProblem(SingleOutput):
    """Under one fixed `Belief`, and so with an exact posterior."""

    belief: Belief

    @cached_property
    def exact(self) -> ExactPosterior:
        """The exact posterior, once it is known to exist."""
        if isinstance(self.model.prior, Flat):
            check_independent("Flat", self.design, self.summary)
        posterior = ExactPosterior(self.parameters, self.belief, self.summary)
        check_noise(self, self.belief, posterior.spectrum)
        return posterior

    def to_pymc(self) -> pm.Model:
        from bayesaudit.models.linear.declaration import declare

        return declare(self.parameters, self.belief, self.design, self.rows)

    def findings(self) -> tuple[Finding, ...]:
        found = list(super().findings())
        if (count := self._pseudo_observations) is not None:
            centre = self.belief.coefficients.centre[0]
            found.append(Finding("trust", f"The prior counts as {count:.3g} rows at {centre:.6g}."))
        return tuple(found)

    @property
    def _pseudo_observations(self) -> float | None:
        """σ²/σ₀² for a Gaussian mean, where that is one number."""
        belief, sd = self.belief, self.parameters.known_noise
        ratio = 1.0 if belief.scales_with_noise else sd
        if not self.parameters.is_mean or belief.n_flat or ratio is None:
            return None
        return float((ratio / belief.coefficients.basis[0, 0]) ** 2)

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        count = self._pseudo_observations
        return {} if count is None else {"pseudo_observations": count}

    def solvers(self) -> Mapping[str, Solver]:
        return {"exact": solve_exactly, "vb": solve_factorised, **super().solvers()}

    def target(self) -> Target:
        return self.exact.target()

    def sampling_target(self) -> Target:
        spare = self.n_rows - self.exact.spectrum.rank
        is_funnel = spare < max(_FEW_SPARE_ROWS, len(self.parameters.names))
        return self.exact.target(follows_noise=is_funnel)

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        check_peak(method, self.belief, self.exact.spectrum)
        return solution

    @property
    def evidence_convention(self) -> str | None:
        if not isinstance(self.model.prior, ZellnerG):
            return None
        improper = ["intercept"] * self.belief.n_flat + ["noise"] * self.belief.noise_can_vanish
        return f"Zellner's g with an improper {' and '.join(improper)}" if improper else None

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        if not self.belief.is_proper:
            raise self.no_prior_draws()
        return self.parameters.draws(*self.belief.sample(rng, size))

    def log_prior(self, draws: Draws) -> Vector:
        return self.belief.log_density(*self.parameters.split(draws))

    def widened(self, factor: float) -> LinearProblem:
        return dataclasses.replace(self, belief=self.belief.widened(factor))

    def prior_state(self) -> State:
        return {"coefficients": self.belief.state()}

    def with_prior(self, state: State) -> Self:
        return dataclasses.replace(self, belief=Belief.restored(state["coefficients"]))


def check_noise(problem: SingleOutput, belief: Belief, spectrum: Spectrum) -> None:
    """Refuse rows that would leave the noise at zero."""
    summary, response = problem.summary, problem.summary.centred[:, -1]
    spread = math.sqrt(response @ response)
    rounding = 2e-14 * spread + 4e-16 * abs(summary.mean[-1]) * summary.factor[0, 0]
    is_perfect = spectrum.count > spectrum.rank and math.sqrt(spectrum.residual) <= rounding
    is_held_off = belief.scales_with_noise and spread > 0
    if is_perfect and belief.noise_can_vanish and not is_held_off:
        raise InputError(
            f"'{problem.design.responses[0]}' is constant or fitted perfectly, so the noise "
            "would be zero. Check that no predictor is a copy of it. Otherwise give "
            "noise_sd, or a prior with InverseGamma noise."
        )


def check_peak(method: str, belief: Belief, spectrum: Spectrum) -> None:
    """Refuse a method that climbs, where the density rises without limit."""
    if method in ("map", "laplace") and belief.noise_can_vanish and spectrum.count == spectrum.rank:
        raise InputError(
            f"'{method}' needs a peak, and there is none: the coefficients can pass through "
            f"all {spectrum.count} rows while the noise shrinks to zero. Use 'exact' or 'nuts'."
        )


def solve_exactly(problem: Any, rng: np.random.Generator) -> Solution:
    """The ``exact`` method, for any problem whose ``exact`` has a log evidence and a method."""
    exact = problem.exact
    finding = Finding("trust", f"The posterior is exact ({exact.method}).")
    return Solution(exact, Evidence(exact.log_evidence, 0.0, f"exact, {exact.method}"), (finding,))
