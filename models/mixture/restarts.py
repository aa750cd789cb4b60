"""The search for good optima: many seeded restarts on a sample, and the best on all the rows."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.errors import InputError, check_count
from bayesaudit.models.mixture.belief import Belief
from bayesaudit.models.mixture.climbing import MStep, Runs, climb, maximum_posterior, variational
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.expectation import over_columns
from bayesaudit.models.mixture.seeding import seeded_totals

if TYPE_CHECKING:
    from bayesaudit.models.mixture.problem import MixtureProblem

_PRUNING_TRIES = 3
_ROWS_FOR_RIVALS = 100_000
"""The runs that go on from the sample to all n rows number this over n, and at least one."""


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
        self, problem: MixtureProblem, m_step: MStep[State], prior: Belief, rng: np.random.Generator
    ) -> Runs:
        """The distinct optima, best first, each ordered by the first column's mean."""
        shape, sample = problem.shape, problem.sample_columns
        size, restarts = sample.shape[1], self.restarts if shape.components > 1 else 1
        seeds = Runs.starting(prior, seeded_totals(shape, sample, restarts, rng))
        on_sample, is_sample = over_columns(shape, sample), size < problem.n_rows
        steps, tol = self.max_iter, self.tol
        if is_sample:
            steps, tol = min(steps, ROUGH.max_iter), max(tol, ROUGH.tol)
        ascend = partial(
            climb, prior=prior, e_step=on_sample, max_iter=steps, least_gain=tol * size
        )
        runs = ascend(m_step, start=seeds)
        if m_step is variational and restarts > 1:
            runs = _pruned(runs, partial(ascend, m_step))
        runs = runs.distinct()
        if is_sample:
            kept = np.arange(min(len(runs.totals), max(1, _ROWS_FOR_RIVALS // problem.n_rows)))
            runs = runs.take(kept)
            if m_step is variational and runs.totals[0, :, 0].min() < 1:
                # All the rows may support a component that the sample does not. EM keeps it.
                runs = runs.joined(ascend(maximum_posterior, start=seeds).take(kept[:1]))
            runs = Runs(runs.totals * problem.n_rows / size, runs.precisions)
            least_gain = self.tol * problem.n_rows
            runs = climb(
                m_step, prior, problem.e_step(), runs, self.max_iter, least_gain
            ).distinct()
        return runs.reordered(np.argsort(runs.step(m_step, prior)[1].means[..., 0], axis=1))


ROUGH = Search(max_iter=200, tol=1e-5)
"""Enough to tell optima apart, where another method takes over."""


def best_mode(problem: MixtureProblem) -> Components:
    """A start for optimisers, as a batch of one. One more row in each weight keeps it above 0."""
    prior = problem.prior.belief
    prior = replace(prior, concentrations=prior.concentrations + 1)
    runs = ROUGH.run(problem, maximum_posterior, prior, np.random.default_rng(0))
    return runs.step(maximum_posterior, prior)[0][:1]


def _pruned(runs: Runs, ascend: Callable[..., Runs]) -> Runs:
    """Empty the best run's small components in turn, for as long as that raises the bound.

    VB empties a spare component by itself only if it has no few rows to cling to.
    """
    while (used := np.flatnonzero(runs.totals[0, :, 0] >= 0.5)).size > 1:
        smallest = used[np.argsort(runs.totals[0, used, 0])[:_PRUNING_TRIES]]
        trials = runs.take(np.zeros_like(smallest))
        trials.totals[np.arange(len(smallest)), smallest] = 0.0
        height, runs = runs.objectives[0], runs.joined(ascend(start=trials)).best_first()
        if runs.objectives[0] < height + 0.1:
            break
    return runs
