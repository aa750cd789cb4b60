"""A model's whole density on a tape, which spares compiling it whatever its structure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.check import check_agreement, declared_log_density
from bayesaudit.inference.collapse.gaussians import log_prior_of
from bayesaudit.inference.collapse.linear_forms import LinearForm
from bayesaudit.inference.collapse.outputs import Outputs
from bayesaudit.inference.collapse.reading import ModelReader, about
from bayesaudit.inference.collapse.schedule import scheduled
from bayesaudit.inference.collapse.vector_kernel import vector_kernel
from bayesaudit.models.layout import Draws
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.native import evaluate

MAX_VALUES = 100_000
"""Of one operation. Beyond this a sampler's gradients soon repay a compilation."""


@dataclass(frozen=True, eq=False)
class Interpreted:
    """In PyMC's own unconstrained parameters."""

    problem: PyMCProblem
    reader: ModelReader
    rows: LinearForm
    """Each row's log likelihood, whether it counts or not."""
    data: Vector
    """For `vector_kernel`."""

    @classmethod
    def of(cls, problem: PyMCProblem) -> Interpreted:
        """`Obstacle` unless it can all be read, and equals PyMC's density at random points."""
        if problem.n_rows > MAX_VALUES or problem.graphs.vectors:
            raise Obstacle("its likelihood is quicker once compiled")
        graphs, reader = problem.graphs, ModelReader(problem, MAX_VALUES)
        likelihoods, masks = [], problem.observations.masks
        for rv, graph, mask in zip(graphs.observed, graphs.log_likelihoods, masks, strict=True):
            with about(f"the likelihood of '{rv.name}'"):
                likelihoods.append(reader.plain.form(graph).broadcast(mask.shape))
        terms = [own.take(np.flatnonzero(at)) for own, at in zip(likelihoods, masks, strict=True)]
        terms += [*(log_prior_of(reader, rv) for rv in graphs.free), *reader.potentials()]
        total = LinearForm.joined(reader.tape, terms).sum() + problem.log_normaliser
        data = scheduled(reader.tape, total.slots().ravel())
        steps = np.random.default_rng(0).normal(size=(2, len(problem.start))) * [[0.02], [0.3]]
        points = np.vstack([problem.start + steps, problem.start])
        values = evaluate(vector_kernel.address, points, data)[0]
        if not np.isfinite(values[-1]):
            raise Obstacle("its log density is not finite at the start")
        theirs = np.array([declared_log_density(problem, point) for point in points[:-1]])
        # As PyMC's graph stands, before it is rewritten, it may overflow where the tape does not.
        check_agreement(problem, values[:-1], theirs, is_partial=True)
        return cls(problem, reader, LinearForm.joined(reader.tape, likelihoods), data)

    @cached_property
    def outputs(self) -> Outputs:
        """The variables of a draw."""
        return Outputs.near_start(self.problem, self.reader)

    def scorer(self, draws: Draws) -> Callable[[Positions], Matrix]:
        """See `PyMCProblem.position_scorer`."""
        points, slots = self.problem.unconstrain(draws), self._row_slots
        return lambda wanted: self.reader.tape.values(points, slots[wanted])

    @cached_property
    def _row_slots(self) -> Positions:
        return self.rows.slots()
