"""A row-wise likelihood that is none of the families, on a tape over η and its own parameters."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pytensor import scalar
from pytensor.graph.traversal import toposort
from scipy.sparse import csr_array

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.elementwise import Arithmetic
from bayesaudit.inference.collapse.instructions import ABS, SIGN
from bayesaudit.inference.collapse.interpreted import MAX_VALUES
from bayesaudit.inference.collapse.linear_forms import LinearForm
from bayesaudit.inference.collapse.reading import GraphReader, ModelReader
from bayesaudit.inference.collapse.schedule import scheduled
from bayesaudit.inference.collapse.tape import ONE, Tape
from bayesaudit.inference.collapse.vector_kernel import vector_kernel
from bayesaudit.inference.multilevel.families import ObservedRows
from bayesaudit.inference.pymc.geometry import affine_parts
from bayesaudit.models.glm.likelihood import RowLikelihood
from bayesaudit.models.pymc.distributions import families
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.pymc.tensors import Tensor, depends_on, operation, values_read
from bayesaudit.numerics.arrays import Mask, Positions, Vector
from bayesaudit.numerics.compilation import Compiled

OTHER = "other"
"""Its family, and its link."""
_MAX_SHAPES = 16
_FOLDING = (scalar.Sin, scalar.Cos, scalar.Sqr, scalar.Pow, scalar.Abs)


@dataclass(frozen=True, eq=False)
class TapeLikelihood(RowLikelihood):
    """Its shapes are the unconstrained values of the variables that it reads besides η.

    Every row counts once.
    """

    tape: Tape
    """Its inputs are every row's η, and then the shapes."""
    slots: Positions
    """Of every row's log likelihood."""
    rows: Positions
    """Those that this one has."""

    @property
    def kernel(self) -> Compiled:
        return vector_kernel

    @cached_property
    def constants(self) -> Vector:
        return np.zeros(len(self))

    @cached_property
    def data(self) -> Vector:
        inputs = np.append(self.rows, np.arange(len(self.slots), self.tape.n_inputs))
        return scheduled(self.tape, self.slots[self.rows], inputs)

    def take(self, which: slice | Mask | Positions) -> RowLikelihood:
        return replace(super().take(which), rows=self.rows[which])  # type: ignore[call-arg]


def other_rows(
    problem: PyMCProblem, reader: ModelReader, gaussians: Collection[Tensor]
) -> ObservedRows:
    """η is the last part of the graph that is linear in these, and that all of them pass."""
    graphs, (rv,), (graph,) = (
        problem.graphs,
        problem.graphs.observed,
        problem.graphs.log_likelihoods,
    )
    values, mask = reader.observed[rv]
    if values.shape != mask.shape or problem.has_dependent_rows or mask.size > MAX_VALUES:
        raise Obstacle("its rows are too many, or not independent numbers")
    _check_unimodal(rv, gaussians, graphs.variables)
    cut = _predictor(graph, [reader.stand_in(each) for each in gaussians], graphs.observations)
    read, eta = values_read([graph], [cut]), reader.linear.form(cut)
    own = reader.positions([each for each in graphs.free if reader.stand_in(each) in read])
    if eta.shape != mask.shape or len(own) > _MAX_SHAPES:
        raise Obstacle("it does not depend on one predictor for each row, and on few shapes")
    tape, n = Tape(eta.size + len(own)), eta.size
    slots, weights = np.full(len(problem.start), ONE), problem.start.copy()
    slots[own], weights[own] = 1 + n + np.arange(len(own)), 1.0
    given = problem.inputs_at(LinearForm.of_slots(tape, slots, weights))
    given[cut] = LinearForm.of_slots(tape, 1 + np.arange(n).reshape(eta.shape))
    slots = GraphReader(given, Arithmetic(tape)).form(graph).slots().ravel()
    _check_row_wise(tape, slots)
    response, ones = values.ravel().astype(np.float64), np.ones(n)
    likelihood = TapeLikelihood(OTHER, OTHER, response, ones, ones, tape, slots, np.arange(n))
    return ObservedRows(likelihood, eta.take(np.arange(n)), 1 + own, np.zeros(n))


def _check_unimodal(rv: Tensor, gaussians: Collection[Tensor], variables: list[Tensor]) -> None:
    """A Gaussian approximation of the effects would see only one of several peaks."""
    kinds = families(rv, variables)
    if "Mixture" in kinds and "DiracDelta" not in kinds:
        raise Obstacle("it is a mixture")
    for node in toposort(rv.owner.inputs, blockers=variables):
        if isinstance(operation(node), _FOLDING) and depends_on(node.inputs, gaussians):
            raise Obstacle("its link is not monotonic")


def _predictor(graph: Tensor, sources: list[Tensor], observations: list[Tensor]) -> Tensor:
    moving, affine = affine_parts(sources, [graph])
    inputs = {graph}
    for node in reversed(list(toposort([graph]))):
        if inputs.isdisjoint(node.outputs):
            continue
        inputs = inputs.difference(node.outputs) | moving.intersection(node.inputs)
        if len(inputs) == 1 and inputs <= affine and not depends_on(inputs, observations):
            return inputs.pop()
    raise Obstacle("it has no linear predictor")


def _check_row_wise(tape: Tape, slots: Positions) -> None:
    """Each row must be smooth in its own η, and read no other."""
    n = len(slots)
    first, last = np.full(tape.size, n), np.full(tape.size, -1)
    first[1 : 1 + n] = last[1 : 1 + n] = np.arange(n)
    for instruction, written, read in tape.blocks(slots):
        if isinstance(read, csr_array):
            targets, sources = written.repeat(np.diff(read.indptr)), read.indices
        else:
            targets, sources = written.repeat(read.shape[1]), read.ravel()
        np.minimum.at(first, targets, first[sources])
        np.maximum.at(last, targets, last[sources])
        if instruction in (ABS, SIGN) and (last[written] >= 0).any():
            raise Obstacle("it has a kink")
    if ((first[slots] < np.arange(n)) | (last[slots] > np.arange(n))).any():
        raise Obstacle("its rows depend on one another's predictors")
