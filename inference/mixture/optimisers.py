"""The methods ``em``, ``ml`` and ``vb``, and their search: restarts on a sample, then all rows."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesaudit.errors import InputError, check_count
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.mixture import findings
from bayesaudit.inference.mixture.em import (
    SAME_OBJECTIVE,
    MStep,
    Runs,
    maximum_likelihood,
    maximum_posterior,
    run_em,
    variational,
)
from bayesaudit.inference.mixture.relabelling import relabelling, with_mirror_modes
from bayesaudit.inference.mixture.split_merge import full_moves, sample_moves
from bayesaudit.inference.mixture.variational import ClosedFormPosterior, LinearResponsePosterior
from bayesaudit.inference.sampled import PointEstimate
from bayesaudit.inference.solution import Evidence, Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.mixture.components import Components, Terms
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.kmeans import kmeans_starts
from bayesaudit.models.mixture.likelihood import expect
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.numerics.arrays import Matrix
from bayesaudit.numerics.seeds import draw_seed

_ROWS_FOR_RIVALS = 100_000
"""The runs that go on from the sample to all n rows number this over n, and at least one."""
_EM_RESTARTS, _SPARE_RESTARTS = 3, 4
_STEPS_BEFORE_MOVES = 50
"""A run that takes longer is on a flat ridge, which a split-and-merge move may spare it."""

_GAIN_THAT_MATTERS = 1e-4
"""In nats a step. Even at EM's slowest, less leaves the estimate within a fraction of an sd."""
_DRAWS_FOR_MIRRORS = 400
_NEARLY_RIGHT = 0.99
MANY_ROWS = 2000
"""From here VB may stand in for a sampler, so its sds are corrected for any overlap."""


@dataclass(frozen=True)
class Search:
    """How hard to look. A run stops once a step gains less than ``tol`` a row."""

    restarts: int = 18
    max_iter: int = 2000
    tol: float = 1e-10

    def __post_init__(self) -> None:
        check_count("restarts", self.restarts)
        check_count("max_iter", self.max_iter)
        tol: object = self.tol
        if not (isinstance(tol, numbers.Real) and 0 <= float(tol) < math.inf):
            raise InputError(f"tol must be a finite number, zero or above, not {tol!r}.")

    def run[State](
        self,
        problem: MixtureProblem,
        m_step: MStep[State],
        prior: DirichletNIW,
        rng: np.random.Generator,
    ) -> tuple[State, Runs]:
        """The distinct optima, best first, each ordered by the first column's mean."""
        runs = self._on_sample(problem, m_step, prior, rng)
        runs = self._on_all_rows(problem, m_step, prior, runs)
        if runs.has_collapsed and problem.sample_columns.shape[1] < problem.n_rows:
            # The sample may hold only a row or two of a cluster. The prior gets a run past that.
            rough = replace(ROUGH, restarts=self.restarts)
            runs = replace(rough.run(problem, maximum_posterior, prior, rng)[1], paths=())
            runs = self._on_all_rows(problem, m_step, prior, runs)
        runs = runs.distinct()
        runs = runs.reordered(np.argsort(runs.step(m_step, prior)[1].means[..., 0], axis=1))
        return runs.step(m_step, prior)[0], runs

    def _on_sample[State](
        self,
        problem: MixtureProblem,
        m_step: MStep[State],
        prior: DirichletNIW,
        rng: np.random.Generator,
    ) -> Runs:
        """Race the restarts, and scale the best optima up to all the rows."""
        shape, sample = problem.shape, problem.sample_columns
        size, restarts = sample.shape[1], self.restarts if shape.components > 1 else 1
        is_vb = m_step is variational
        nested = problem.nested if is_vb and restarts > 1 else None
        # Where fewer components already left one empty, little remains to be found.
        is_spare = nested is not None and np.median(nested[..., 0].min(axis=1)) < 1
        restarts = min(restarts, _SPARE_RESTARTS) if is_spare else restarts
        totals = kmeans_starts(shape, sample, restarts, rng)
        if nested is not None:
            added = shape.components - nested.shape[1]
            totals = np.concatenate([totals, np.pad(nested, [(0, 0), (0, added), (0, 0)])])
        # In standard units, the first guess at a precision is the identity.
        starts = Runs(totals, np.full((len(totals), *shape.of_blocks), np.eye(shape.size)))
        roughly = partial(
            run_em,
            prior=prior,
            e_step=partial(expect, shape, sample),
            max_iter=min(self.max_iter, ROUGH.max_iter),
            min_gain=max(self.tol, ROUGH.tol) * size,
        )
        runs = roughly(m_step, starts)
        if restarts > 1:
            agreeing = (runs.objectives > runs.objectives[0] - SAME_OBJECTIVE).sum()
            is_in_doubt = agreeing <= max(restarts / 3, 2)
            moves = partial(sample_moves, problem, may_empty=is_vb, may_split=is_in_doubt, rng=rng)
            runs = _improved(runs, m_step, prior, moves, roughly)
        runs = runs.distinct()
        if size == problem.n_rows:
            return runs
        runs = runs.take(slice(max(_ROWS_FOR_RIVALS // problem.n_rows, 1)))
        if is_vb and not is_spare and runs.totals[0, :, 0].min() < 1:
            # All the rows may support a component that the sample does not. EM keeps it.
            few = starts.take(slice(_EM_RESTARTS))
            runs = runs.joined(roughly(maximum_posterior, few).take([0]))
        return Runs(runs.totals * problem.n_rows / size, runs.precisions)

    def _on_all_rows[State](
        self, problem: MixtureProblem, m_step: MStep[State], prior: DirichletNIW, runs: Runs
    ) -> Runs:
        """Run to convergence, and on the way try the moves that all the rows suggest."""
        min_gain = self.tol * problem.n_rows
        resume = partial(run_em, prior=prior, e_step=problem.e_step, min_gain=min_gain)
        if self.restarts > 1 and problem.shape.components > 1:
            steps = min(self.max_iter, _STEPS_BEFORE_MOVES + max(map(len, runs.paths), default=0))
            briefly = partial(resume, max_iter=steps)
            moves = partial(full_moves, problem, may_empty=m_step is variational)
            runs = _improved(briefly(m_step, runs), m_step, prior, moves, briefly, kept=1)
            if steps == self.max_iter or max(map(len, runs.paths)) < steps:
                return runs
        return resume(m_step, runs, max_iter=self.max_iter)


def _improved[State](
    runs: Runs,
    m_step: MStep[State],
    prior: DirichletNIW,
    moves: Callable[[Matrix, Terms], list[Matrix]],
    optimise: Callable[..., Runs],
    kept: int | None = None,
) -> Runs:
    """Race moves from the best run for as long as one raises it. ``kept`` of each race remain."""
    for _ in range(0 if runs.has_collapsed else 2 * prior.shape.components):
        best, objective = runs.take([0]), runs.objectives[0]
        if not (trials := moves(best.totals[0], best.step(m_step, prior)[1])):
            break
        starts = Runs(np.array(trials), best.precisions.repeat(len(trials), axis=0))
        raced = optimise(m_step, starts, to_beat=objective)
        runs = runs.joined(raced.take(slice(kept))).best_first()
        if runs.objectives[0] < objective + SAME_OBJECTIVE:
            break
    return runs


ROUGH = Search(max_iter=200, tol=1e-5)
"""Enough to tell optima apart, where another method takes over."""


def best_mode(problem: MixtureProblem) -> Components:
    """A start for optimisers, as a batch of one. One more row in each weight keeps it above 0."""
    prior = problem.prior.distribution
    prior = replace(prior, concentrations=prior.concentrations + 1)
    return ROUGH.run(problem, maximum_posterior, prior, np.random.default_rng(0))[0][:1]


def _point_estimate(
    m_step: MStep[Components],
    problem: MixtureProblem,
    rng: np.random.Generator,
    *,
    restarts: int = Search.restarts,
    max_iter: int = Search.max_iter,
    tol: float = Search.tol,
) -> Solution:
    """The best optimum that ``m_step`` reaches."""
    search = Search(restarts, max_iter, tol)
    prior, units = problem.prior.distribution, problem.units
    modes, runs = search.run(problem, m_step, prior, rng)
    if runs.has_collapsed:
        raise InputError(
            "The likelihood has no maximum: in every restart a component collapsed onto tied or "
            "too few rows. Use fewer components, or method='em', whose prior prevents that."
        )
    estimate, path = units.draws(modes[:1]), runs.paths[0] - problem.n_rows * units.log_volume
    details = {"n_iterations": len(path), "log_likelihood": float(path[-1])}
    if m_step is maximum_likelihood:
        doubts = findings.of_spurious_maximum(problem.shape, runs.totals[0, :, 0])
    else:
        doubts = findings.of_wide_prior(problem, estimate)
        details["log_likelihood"] -= float(prior.expected_log_density(modes[0].terms))
        path -= units.log_volume_of_parameters
    rivals = findings.of_rivals(problem, modes, runs.objectives)
    return Solution(
        PointEstimate(problem, estimate),
        f"A point estimate has no evidence. Use method='{methods_for(problem).posterior_method}'.",
        (*_stopping(problem, search, runs), *rivals, *doubts),
        details,
        objective_path=path,
    )


em = partial(_point_estimate, maximum_posterior)
"""The posterior's mode, as a density of the weights, means and covariances."""
ml = partial(_point_estimate, maximum_likelihood)
"""The highest maximum of the likelihood at which no component has collapsed."""


def vb(
    problem: MixtureProblem,
    rng: np.random.Generator,
    *,
    restarts: int = Search.restarts,
    max_iter: int = Search.max_iter,
    tol: float = Search.tol,
) -> Solution:
    """The best approximation in which the labels are independent of the parameters."""
    search = Search(restarts, max_iter, tol)
    conditionals, runs = search.run(problem, variational, problem.prior.distribution, rng)
    posterior = ClosedFormPosterior(problem, conditionals[0], draw_seed(rng))
    path = runs.paths[0] - problem.n_rows * problem.units.log_volume
    modes, counts = conditionals.typical(), runs.totals[0, :, 0]
    ratio = findings.narrowness(problem, modes[:1], counts)
    is_wanted = problem.n_rows >= MANY_ROWS and ratio < _NEARLY_RIGHT
    if is_corrected := is_wanted and len(path) < max_iter and posterior.response.is_gaussian:
        response = posterior.response
        posterior = LinearResponsePosterior(
            problem, conditionals[0], posterior.seed, response.missing_spread
        )
        vars(posterior)["response"] = response  # Spares a second pass.
    found = (
        *_stopping(problem, search, runs),
        *findings.of_rivals(problem, modes, runs.objectives),
        *findings.of_empty_components(counts),
        findings.of_factorising(problem.shape, counts, None if is_corrected else ratio),
    )
    bound = Evidence(float(path[-1]), 0.0, "ELBO, a lower bound", is_bound=True)
    details = {"n_iterations": len(path), "elbo": bound.value}
    return Solution(posterior, partial(_bound, bound, posterior), found, details, {}, path)


def _bound(bound: Evidence, posterior: ClosedFormPosterior) -> Evidence:
    """With the mirror modes: any components may be the occupied ones, and in any order."""
    shape, used = posterior.distribution.shape, posterior.response.scores.occupied
    choices = math.log(math.comb(shape.components, len(used)))
    bound = replace(bound, value=bound.value + choices, shortfall=posterior.response.shortfall)
    own = replace(
        posterior.distribution.reordered(used), shape=replace(shape, components=len(used))
    )
    draws = own.sample(np.random.default_rng(posterior.seed), _DRAWS_FOR_MIRRORS)
    return with_mirror_modes(bound, relabelling(draws))


def _stopping(problem: MixtureProblem, search: Search, runs: Runs) -> Iterator[Finding]:
    path = runs.paths[0]
    gain = path[-1] - path[-2] if len(path) > 1 else np.inf
    if len(path) == search.max_iter and gain > max(search.tol * problem.n_rows, _GAIN_THAT_MATTERS):
        yield Finding(
            "caution", f"It stopped at max_iter={search.max_iter} while still rising. Raise it."
        )
