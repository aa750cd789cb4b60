"""A GLM's declaration as the accelerator takes it, and its results in the GLM's own terms."""

from __future__ import annotations

import functools
import pickle
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.methods import family_methods
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import LeaveOneOut, Marginals, Posterior
from bayesaudit.models.context import outside_model_block
from bayesaudit.models.distributions.predictive import Predictive
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Matrix, Positions, Vector

if TYPE_CHECKING:
    from bayesaudit.models.pymc.problem import PyMCProblem


@outside_model_block()
def accelerated(problem: GLMProblem) -> PyMCProblem:
    """Its summary has the rows of the GLM's, in their order."""
    declared = family_methods("pymc").problem_of(problem.to_pymc(), accelerate=True)  # type: ignore[union-attr]
    reported = tuple(each.name for each in problem.layout.variables if each.labels)
    return replace(declared, naming=replace(declared.naming, reported=reported))


def declared_places(problem: GLMProblem) -> Positions | None:
    """Where each training row is among the declaration's, if those can be left out one by one.

    Those of a series are each given the one before, and a potential may hold a row's copies.
    """
    if problem.spacing or problem.declared_rows.frequencies is not None:
        return None
    if (frequencies := problem.rows.frequencies) is None:
        return np.arange(problem.n_rows)
    return np.maximum(np.cumsum(frequencies) - 1, 0).astype(np.intp)


def pickled(kind: type, problem: GLMProblem, declared: Any) -> tuple[Any, ...]:
    """A ``__reduce__`` for ``kind(problem, declared)``. Plain pickle can't take PyMC's graphs."""
    return _unpickled, (kind, problem, cloudpickle.dumps(declared))


def _unpickled(kind: type, problem: GLMProblem, declared: bytes) -> Any:
    return kind(problem, pickle.loads(declared))


def own_posterior(problem: GLMProblem, posterior: Posterior) -> Posterior:
    if isinstance(posterior, SampledPosterior):
        return replace(posterior, problem=problem, draws=problem.from_free(posterior.draws))
    return ExactPosterior(problem, posterior)


@dataclass(frozen=True, eq=False)
class ExactPosterior(Posterior):
    """The closed form of the declaration."""

    problem: GLMProblem
    declared: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled(type(self), self.problem, self.declared)

    def marginals(self, interval: float) -> Marginals:
        return self.declared.marginals(interval)

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        return self.problem.from_free(self.declared.sample(rng, size))

    @functools.cached_property
    def balanced_draws(self) -> Draws:
        return self.problem.from_free(self.declared.balanced_draws)

    def predictive(self, rows: Rows) -> Predictive:
        return self.problem.predictive(self.balanced_draws, rows)

    def combinations(self, weights: Matrix) -> ScaleMixture | None:
        """The weights may go on past the coefficients, with each term's effects."""
        parameters = self.problem.parameters
        names = ["coefficients"] * bool(parameters.coefficients)
        return self.declared.of_variables(
            names + [f"{key}_effects" for key in parameters.keys], weights
        )

    def log_density(self, rows: Rows) -> Vector:
        return self.problem.log_density(self.balanced_draws, rows)

    def leave_one_out(self, rows: Rows) -> LeaveOneOut | None:
        if (places := declared_places(self.problem)) is None or len(rows) != len(places):
            return None
        if (scores := self.declared.leave_one_out(self.declared.problem.rows)) is None:
            return None
        return LeaveOneOut(scores.log_density[places], scores.fitted_log_density[places])
