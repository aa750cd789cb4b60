"""A mixture's own methods, and what the general engines cannot know: that labels switch."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.methods import Methods, Solver
from bayesaudit.inference.mixture import findings
from bayesaudit.inference.mixture.collapsed import collapsed_scores
from bayesaudit.inference.mixture.disclosure import undisclosed
from bayesaudit.inference.mixture.em import variational
from bayesaudit.inference.mixture.evidence import bridged
from bayesaudit.inference.mixture.exact import exact, exact_obstacle
from bayesaudit.inference.mixture.gibbs import DRAWS, SHORT, SLOW, Chains, fits_in_memory, gibbs
from bayesaudit.inference.mixture.optimisers import ROUGH, em, ml, vb
from bayesaudit.inference.mixture.relabelling import (
    matching,
    pivot_of,
    relabelling,
    with_mirror_modes,
)
from bayesaudit.inference.mixture.sweeps import sweep_seconds
from bayesaudit.inference.mixture.target import MixtureTarget
from bayesaudit.inference.mixture.variational import ClosedFormPosterior, LinearResponsePosterior
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Evidence, Posterior, Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.seeds import draw_seed

_MAX_SWEEP_SECONDS = 1e-3
"""Beyond it a Gibbs fit takes ten seconds or so, and ``auto`` turns to VB."""
_PROBES = 100
_SAMPLERS = ("nuts", "smc")
_SAME_EVIDENCE, _MISSED_MASS = 0.05, 0.1
"""In nats."""


class MixtureMethods(Methods[MixtureProblem], of=MixtureProblem):
    def solvers(self) -> Mapping[str, Solver]:
        solvers: dict[str, Solver] = {"exact": exact, "gibbs": gibbs, "vb": vb, "em": em, "ml": ml}
        return {name: solver for name, solver in solvers.items() if not self.obstacle(name)}

    def obstacle(self, method: str) -> str | None:
        prior = self.problem.prior
        if method == "exact":
            return exact_obstacle(self.problem)
        if method in ("em", "vb") and not prior.is_closed:
            return (
                "Its steps need inverse-gamma or inverse-Wishart variances: the default prior, "
                "NormalInverseWishart, or noise=InverseGamma(...) with no correlations. "
                "method='map' finds the mode under any prior."
            )
        if method == "em" and self.switches_labels and prior.distribution.concentrations[0] < 1:
            return "With a concentration below 1 the posterior has no mode."
        return None

    @property
    def has_closed_form(self) -> bool:
        return self.problem.shape.components == 1 and not self.obstacle("exact")

    @property
    def default_method(self) -> str:
        problem = self.problem
        if not self.obstacle("exact"):
            return "exact"
        is_large = sweep_seconds(problem.shape, problem.n_rows) > _MAX_SWEEP_SECONDS
        is_large |= problem.dataset is not None and not problem.dataset.in_memory
        is_large |= not fits_in_memory(problem)
        return "vb" if is_large and not self.obstacle("vb") else "gibbs"

    @property
    def posterior_method(self) -> str:
        return self.default_method

    @property
    def audited_methods(self) -> tuple[str, ...]:
        own = [name for name in ("gibbs", "vb", "em") if not self.obstacle(name)]
        return (*super().audited_methods, *own)

    def target(self) -> MixtureTarget:
        return self._target

    @cached_property
    def _target(self) -> MixtureTarget:
        return _GibbsStartedTarget(self.problem)

    # What follows a fit

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        """With its draws relabelled, its modes checked and its evidence whole."""
        problem = self.problem
        posterior, prior = solution.posterior, problem.prior.distribution
        assert isinstance(posterior, SampledPosterior)
        drawn = problem.units.components(posterior.draws)
        orders = relabelling(drawn)
        components, chains = drawn.reordered(orders), posterior.chains or 1
        modes = tuple(findings.of_separate_modes(problem, components, chains))
        evidence = solution.evidence
        if method in _SAMPLERS:
            evidence = partial(bridged, problem, components, chains, modes, draw_seed(rng))
        elif not isinstance(evidence, str):
            evidence = partial(_mirrored, solution, orders)
        if not modes:
            optima, runs = ROUGH.run(problem, variational, prior, rng)
            modes = tuple(findings.of_rivals(problem, optima.typical(), runs.objectives))
        posterior = replace(posterior, draws=problem.units.reordered(posterior.draws, orders))
        return replace(solution.with_findings(*modes), posterior=posterior, evidence=evidence)

    def cross_checked(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        """Check for a wide prior, and give a general sampler Gibbs's evidence if it missed mass.

        It seldom leaves its mode or empties a component, which neither R-hat nor a bridge can see.
        """
        problem = self.problem
        few_draws = solution.posterior.sample(rng, 40)
        solution = solution.with_findings(*findings.of_wide_prior(problem, few_draws))
        if method not in _SAMPLERS or not fits_in_memory(problem):
            return solution
        sampled = gibbs(problem, rng)
        if SLOW in sampled.findings or (check := sampled.evaluated_evidence()).failure:
            return solution
        own, found = solution.evaluated_evidence(), solution.findings
        gap, noise = check.value - own.value, math.hypot(own.se, check.se)
        if not own.failure and abs(gap) <= min(2 * noise, _SAME_EVIDENCE):
            # It is known to have missed nothing only as well as the check is known.
            se = max(own.se, math.hypot(check.se, gap))
            return replace(solution, evidence=replace(own, se=se))
        if gap > max(3 * noise, _MISSED_MASS):
            reason = (
                f"These draws miss about {-math.expm1(-gap):.0%} of the posterior, which Gibbs "
                "chains reach: other clusterings, or an empty component. Use method='gibbs'."
            )
            found += (Finding("caution", reason),)
        check = replace(
            check, method=f"{check.method}, on Gibbs draws, which cover the modes better"
        )
        return replace(solution, evidence=check, findings=found)

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        """``weights``, ``means`` and ``covariances``: posterior means, or the point estimate."""
        units = self.problem.units
        if isinstance(posterior, ClosedFormPosterior):
            weights, means, blocks = posterior.expectations()
        else:
            assert isinstance(posterior, SampledPosterior)
            draws = units.components(posterior.draws)
            weights, means = posterior.draws["weight"].mean(axis=0), draws.means.mean(axis=0)
            blocks = draws.covariances.mean(axis=0)
        return {
            "weights": weights,
            "means": units.origin + units.scale * means,
            "covariances": units.shape.dense(blocks) * np.outer(units.scale, units.scale),
        }

    def integrated_scores(self, draws: Draws, rows: Rows, which: Positions) -> Matrix | None:
        problem, shape, units = self.problem, self.problem.shape, self.problem.units
        if not problem.prior.distribution.is_conjugate or shape.groups < shape.components:
            return None
        points = units.standard(rows.observed[which])
        return collapsed_scores(problem, units.components(draws), points)

    def refit_options(self, whole: Posterior | None) -> Mapping[str, Any]:
        has_chains = isinstance(whole, SampledPosterior) and whole.chains
        if has_chains or self.default_method != "gibbs":
            return {}
        return SHORT if self.problem.nested is None else SHORT | {"restarts": 4}

    def without_rows(self, solution: Solution) -> Solution:
        return undisclosed(self.problem, solution)

    # Label switching

    @property
    def switches_labels(self) -> bool:
        """A component that is now and then empty draws its parameters from the prior."""
        return self.problem.shape.components > 1

    def reference(self, rng: np.random.Generator) -> tuple[str, Solution]:
        if not self.obstacle("exact"):
            return "exact", exact(self.problem, rng, draws=40_000)
        return "gibbs", gibbs(self.problem, rng, draws=4 * DRAWS, tune=1000, restarts=48)

    def aligned(self, posterior: Posterior, reference: Posterior) -> Posterior:
        """Draws are relabelled one by one: by the same pivot, two right answers then agree."""
        units, rng = self.problem.units, np.random.default_rng(0)
        pivot = pivot_of(units.components(reference.sample(rng, 2000)), relabel=False)
        if isinstance(posterior, LinearResponsePosterior):
            posterior = SampledPosterior(self.problem, posterior.sample(rng, 4000))
        if isinstance(posterior, ClosedFormPosterior):
            order = matching(posterior.distribution.typical()[None], pivot)[0]
            return replace(posterior, distribution=posterior.distribution.reordered(order))
        assert isinstance(posterior, SampledPosterior)
        orders = matching(units.components(posterior.draws), pivot)
        return replace(posterior, draws=units.reordered(posterior.draws, orders))

    def label_free(self, draws: Draws) -> Draws:
        return self.problem.units.by_first_mean(draws)

    def probes(self, posterior: Posterior) -> Vector:
        step = -(-self.problem.n_rows // _PROBES)
        return posterior.log_density(self.problem.rows.take(slice(None, None, step)))


class _GibbsStartedTarget(MixtureTarget):
    def chain_starts(self, rng: np.random.Generator, chains: int) -> Matrix:
        """The ends of short Gibbs chains, labelled as `start` is."""
        ends = Chains.warmed_up(self.problem, rng, chains, tune=60).states
        return self.points(ends.reordered(matching(ends, self.components(self.start[None]))))


def _mirrored(solution: Solution, orders: Array) -> Evidence:
    return with_mirror_modes(solution.evaluated_evidence(), orders)
