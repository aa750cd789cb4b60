"""A regression with a Gaussian or flat prior, bound to the summary of its rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.data.arrays import Array, Matrix
from bayesaudit.data.dataset import Dataset, extend
from bayesaudit.data.design import Design
from bayesaudit.data.rows import Rows
from bayesaudit.data.widening import widening
from bayesaudit.errors import InputError, quoted
from bayesaudit.models.dependence import Dependence
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.linear.belief import Belief
from bayesaudit.models.linear.exact import ExactPosterior
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.priors.gaussian import Flat, ZellnerG
from bayesaudit.models.priors.noise import InverseGamma, NoisePrior
from bayesaudit.models.problem import Problem, Solver
from bayesaudit.models.scale_mixture import ScaleMixture, standard_log_density
from bayesaudit.models.solution import Evidence, Finding, Posterior, Solution
from bayesaudit.models.summary import Summary
from bayesaudit.models.target import Target

if TYPE_CHECKING:
    import pymc as pm

    from bayesaudit.models.linear.model import GaussianModel

# With fewer rows than this to spare for the noise, the posterior has a funnel in σ.
_FEW_SPARE_ROWS = 30


@dataclass(frozen=True, eq=False)
class LinearProblem(Problem):
    model: GaussianModel
    design: Design
    summary: Summary
    parameters: Parameters
    belief: Belief
    dataset: Dataset | None = None
    dropped: int = 0

    @property
    def title(self) -> str:
        return self.model.title(self.design)

    @property
    def layout(self) -> Layout:
        return self.parameters.layout

    @property
    def n_rows(self) -> int:
        return self.summary.count

    @property
    def n_dropped(self) -> int:
        return self.dropped

    @cached_property
    def exact(self) -> ExactPosterior:
        """The exact posterior, once it is known to exist."""
        posterior = ExactPosterior(self.parameters, self.belief, self.summary)
        spectrum = posterior.spectrum
        if self._noise_can_vanish and spectrum.count > spectrum.rank:
            spread = np.linalg.norm(self.summary.centred[:, -1])
            size = abs(self.summary.mean[-1]) * self.summary.factor[0, 0]
            is_held_off = self.belief.scales_with_noise and spread > 0
            if np.sqrt(spectrum.residual) <= 2e-14 * spread + 4e-16 * size and not is_held_off:
                raise InputError(
                    f"'{self.design.responses[0]}' is constant or fitted perfectly, so the noise "
                    "would be zero. Check that no predictor is a copy of it. Otherwise give "
                    "noise_sd, or a prior with InverseGamma noise."
                )
        return posterior

    @property
    def _noise_can_vanish(self) -> bool:
        noise = self.belief.noise
        return isinstance(noise, NoisePrior) and not isinstance(noise, InverseGamma)

    def to_pymc(self) -> pm.Model:
        from bayesaudit.models.linear.declaration import declare

        return declare(self.parameters, self.belief, self.design, self.rows)

    def findings(self) -> tuple[Finding, ...]:
        found = []
        size, columns = len(self.parameters.names), self.design.columns
        dependent = Dependence.of(self.summary, len(columns), self.design.has_intercept).columns
        if size > self.n_rows:
            reason = f"{self.n_rows} rows can't determine {size} coefficients: the prior does."
            found.append(Finding("caution", reason))
        elif dependent:
            reason = (
                f"Constant or collinear columns: {quoted(columns[at] for at in dependent)}. The "
                "data can't separate their coefficients, so the prior does. Consider dropping some."
            )
            found.append(Finding("caution", reason))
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
        return {"exact": _solve_exactly}

    @property
    def has_closed_form(self) -> bool:
        return True

    def target(self) -> Target:
        return self._target(follows_noise=False)

    def sampling_target(self) -> Target:
        spare = self.n_rows - self.exact.spectrum.rank
        return self._target(follows_noise=spare < max(_FEW_SPARE_ROWS, len(self.parameters.names)))

    def _target(self, *, follows_noise: bool) -> Target:
        from bayesaudit.models.linear.target import CompressedTarget

        return CompressedTarget(
            self.parameters, self.exact.spectrum, self.belief.noise, follows_noise=follows_noise
        )

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        spectrum = self.exact.spectrum
        is_unbounded = self._noise_can_vanish and spectrum.count == spectrum.rank
        if method in ("map", "laplace") and is_unbounded:
            raise InputError(
                f"'{method}' needs a peak, and there is none: the coefficients can pass through "
                f"all {self.n_rows} rows while the noise shrinks to zero. Use 'exact' or 'nuts'."
            )
        return solution

    def check_evidence(self) -> None:
        if isinstance(self.model.prior, Flat):
            raise InputError(
                "A flat prior is improper, so the evidence would hold an arbitrary constant. Use "
                "the default or another proper prior, or compare by LOO."
            )

    @property
    def evidence_convention(self) -> str | None:
        if not isinstance(self.model.prior, ZellnerG):
            return None
        improper = ["intercept"] * self.belief.n_flat + ["noise"] * self._noise_can_vanish
        return f"Zellner's g with an improper {' and '.join(improper)}" if improper else None

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        expected, sds = self._expected(draws, rows)
        return standard_log_density((rows.observed[:, 0] - expected) / sds, np.inf) - np.log(sds)

    def predictive(self, draws: Draws, rows: Rows) -> ScaleMixture:
        size = len(draws[self.parameters.variable])

        def components(block: slice) -> tuple[Matrix, Matrix]:
            expected, sds = self._expected(draws, rows.take(block))
            return expected.T, sds.T

        return ScaleMixture(len(rows), components, np.full(size, 1 / size))

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        return rng.normal(*self._expected(draws, rows))[:, :, None]

    def _expected(self, draws: Draws, rows: Rows) -> tuple[Matrix, Matrix]:
        """The rows' means, shaped (draws, n), and sds that broadcast to them."""
        coefficients, sds = self.parameters.split(draws)
        expected = coefficients[:, int(self.design.has_intercept) :] @ rows.predictors.T
        if self.design.has_intercept:
            expected += coefficients[:, :1]
        return expected, sds[:, None] / (1.0 if rows.weights is None else np.sqrt(rows.weights))

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        belief, noise = self.belief, self.belief.noise
        if not belief.is_proper:
            name = type(self.model.prior).__name__
            raise InputError(f"{name} is an improper prior, so it has no draws. Use a proper one.")
        sds = noise.sample(rng, size) if isinstance(noise, NoisePrior) else np.full(size, noise)
        points = rng.standard_normal((size, len(self.parameters.names)))
        points *= sds[:, None] if belief.scales_with_noise else 1.0
        return self.parameters.draws(belief.coefficients.at(points), sds)

    def with_rows(self, rows: Rows) -> Problem:
        dataset = Dataset.of(self.design, rows)
        return dataclasses.replace(self, summary=Summary.of_rows(rows), dataset=dataset, dropped=0)

    def updated(self, data: Any) -> Problem:
        from bayesaudit.data.dataset import joined

        batch = extend(self.design, data)
        summary = self.summary
        if batch.design.columns != self.design.columns:
            summary = summary.widened(widening(self.design, batch.design))
        summary = summary.merged(batch.reduce(Summary.of_rows, Summary.merged))
        dataset, dropped = joined(self.dataset, batch), self.dropped + batch.n_dropped
        return self.model.from_summary(batch.design, summary, dataset, dropped)


def _solve_exactly(problem: LinearProblem, rng: np.random.Generator) -> Solution:
    noise = problem.exact.noise
    finding = Finding("trust", f"The posterior is exact ({noise.method}).")
    return Solution(
        problem.exact, Evidence(noise.log_evidence, 0.0, f"exact, {noise.method}"), (finding,)
    )
