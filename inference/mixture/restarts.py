"""The search for good optima: many seeded restarts on a sample, and the best on all the rows."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesaudit.errors import InputError, check_count
from bayesaudit.inference.mixture.em import (
    SAME_OBJECTIVE,
    MStep,
    Runs,
    maximum_likelihood,
    maximum_posterior,
    run_em,
    variational,
)
from bayesaudit.inference.mixture.reseeding import reseeded
from bayesaudit.inference.mixture.seeding import emptied, replaced, resplit
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.kmeans import kmeans_starts
from bayesaudit.models.mixture.likelihood import EStep, expect, responsibilities
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.state import State

_ROWS_FOR_RIVALS = 100_000
"""The runs that go on from the sample to all n rows number this over n, and at least one."""
_EM_RESTARTS = 3
_STEPS_BEFORE_MOVES = 50
"""A run that takes longer is on a flat ridge, which a rearrangement may spare it."""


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
        shape, sample = problem.shape, problem.sample_columns
        size, restarts = sample.shape[1], self.restarts if shape.components > 1 else 1
        e_step: EStep = partial(expect, shape, sample)
        totals = kmeans_starts(shape, sample, restarts, rng)
        # In standard units, the first guess at a precision is the identity.
        seeds = Runs(totals, np.full((restarts, *shape.of_blocks), np.eye(shape.size)))
        steps, min_gain = min(self.max_iter, ROUGH.max_iter), max(self.tol, ROUGH.tol) * size
        roughly = partial(run_em, prior=prior, e_step=e_step, max_iter=steps, min_gain=min_gain)
        runs = roughly(m_step, seeds)
        agreeing = (runs.objectives > runs.objectives[0] - SAME_OBJECTIVE).sum()
        is_in_doubt = agreeing <= max(restarts / 3, 2) and not runs.has_collapsed
        # Rearrange the best run for as long as that raises it.
        for _ in range(2 * shape.components if restarts > 1 else 0):
            best, objective = runs.take([0]), runs.objectives[0]
            trials = emptied(best.totals[0]) if m_step is variational else []
            trials += replaced(shape, best.totals[0], problem.thin_clusters)
            if is_in_doubt:
                shares = responsibilities(best.step(m_step, prior)[1], sample)[0]
                trials += resplit(shape, best.totals[0], sample, shares, rng)
            if not trials:
                break
            start = Runs(np.array(trials), best.precisions.repeat(len(trials), axis=0))
            runs = runs.joined(roughly(m_step, start, to_beat=objective)).best_first()
            if runs.objectives[0] < objective + SAME_OBJECTIVE:
                break
        runs = runs.distinct()
        if size < problem.n_rows:
            runs = runs.take(
                np.arange(len(runs.paths))[: max(_ROWS_FOR_RIVALS // problem.n_rows, 1)]
            )
            if m_step is variational and runs.totals[0, :, 0].min() < 1:
                # All the rows may support a component that the sample does not. EM keeps it.
                few = seeds.take(np.arange(min(restarts, _EM_RESTARTS)))
                runs = runs.joined(roughly(maximum_posterior, few).take([0]))
            runs = Runs(runs.totals * problem.n_rows / size, runs.precisions)
            e_step = problem.e_step
        runs = self._on_all_rows(problem, m_step, prior, runs, e_step)
        if size < problem.n_rows and m_step is maximum_likelihood and runs.has_collapsed:
            # The sample may hold only a row or two of a cluster. The prior gets a run past that.
            rough = replace(ROUGH, restarts=self.restarts)
            runs = replace(rough.run(problem, maximum_posterior, prior, rng)[1], paths=())
            runs = self._on_all_rows(problem, m_step, prior, runs, e_step)
        runs = runs.distinct()
        runs = runs.reordered(np.argsort(runs.step(m_step, prior)[1].means[..., 0], axis=1))
        return runs.step(m_step, prior)[0], runs

    def _on_all_rows[State](
        self,
        problem: MixtureProblem,
        m_step: MStep[State],
        prior: DirichletNIW,
        runs: Runs,
        e_step: EStep,
    ) -> Runs:
        """Climb to the top, and on the way rearrange the best run as all the rows suggest."""
        gain, count = self.tol * problem.n_rows, problem.shape.components
        ascend = partial(run_em, m_step, prior=prior, e_step=e_step, min_gain=gain)
        if self.restarts == 1 or count == 1:
            return ascend(runs, max_iter=self.max_iter)
        steps = min(self.max_iter, _STEPS_BEFORE_MOVES + max(map(len, runs.paths), default=0))
        runs = ascend(runs, max_iter=steps)
        for _ in range(0 if runs.has_collapsed else 2 * count):
            best, objective = runs.take([0]), runs.objectives[0]
            terms, may_empty = best.step(m_step, prior)[1], m_step is variational
            if not (trials := reseeded(problem, best.totals[0], terms, may_empty=may_empty)):
                break
            start = Runs(np.array(trials), best.precisions.repeat(len(trials), axis=0))
            runs = runs.joined(
                ascend(start, max_iter=steps, to_beat=objective).take([0])
            ).best_first()
            if runs.objectives[0] < objective + SAME_OBJECTIVE:
                break
        if steps == self.max_iter or max(map(len, runs.paths)) < steps:
            return runs
        return ascend(runs, max_iter=self.max_iter)


ROUGH = Search(max_iter=200, tol=1e-5)
"""Enough to tell optima apart, where another method takes over."""


def best_mode(problem: MixtureProblem) -> Components:
    """A start for optimisers, as a batch of one. One more row in each weight keeps it above 0."""
    prior = problem.prior.distribution
    prior = replace(prior, concentrations=prior.concentrations + 1)
    return ROUGH.run(problem, maximum_posterior, prior, np.random.default_rng(0))[0][:1]
