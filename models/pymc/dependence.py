"""Which entries of some variables meet in an entry of a graph, read from its operations alone.

An operation that is not known here is taken to mix all that goes into it. So groups may come out
too large, but never too small.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import unflatten_index_variables
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bayesaudit.models.pymc.evaluation import Evaluator, performed
from bayesaudit.models.pymc.tensors import INDEXING, Tensor, indices_of, operation, rewritten
from bayesaudit.numerics.arrays import Array, Positions

_NONE = -1
_IN_ORDER = (CheckParameterValue, Reshape, ScalarFromTensor, SpecifyShape, TensorFromScalar, ViewOp)


def reached(graphs: Sequence[Tensor], inputs: Collection[Tensor]) -> set[Tensor]:
    """The inputs, and each part of the graphs that holds their values, not just their shapes."""
    found = set(inputs)
    for node in toposort(graphs):
        if not (isinstance(node.op, Shape | Shape_i) or found.isdisjoint(node.inputs)):
            found.update(node.outputs)
    return found


def independent_groups(
    terms: Sequence[Tensor],
    variables: Sequence[Tensor],
    given: Mapping[Tensor, Array],
    changing: Collection[Tensor],
) -> tuple[Positions, list[Positions]]:
    """Split the variables' entries into groups, so that no entry of a term depends on two.

    Returns the group of each of those entries, end to end, and of each term's; -1 where it has
    none. ``given`` has a value for every input. Nothing rests on those that are ``changing``.
    """
    terms = rewritten(terms, _inlined)
    tracer, count = _Tracer(Evaluator(given), reached(terms, changing)), 0
    for variable in variables:
        values = given[variable]
        tracer.sources[variable] = count + np.arange(values.size).reshape(values.shape)
        count += values.size
    dependent = reached(terms, variables)
    for node in toposort(terms):
        if node.outputs[0] in dependent:
            tracer.trace(node)
    links = np.hstack([np.empty((2, 0), np.intp), *tracer.links])
    groups = connected_components(coo_array((np.ones(links.shape[1]), links), (count, count)))[1]
    return groups, [np.append(groups, _NONE)[tracer.of(term).ravel()] for term in terms]


@node_rewriter([OpFromGraph])
def _inlined(_: Any, node: Any) -> list[Tensor]:
    inputs = dict(zip(node.op.inner_inputs, node.inputs, strict=True))
    return clone_replace(list(node.op.inner_outputs), inputs)


class _Tracer:
    """Each entry of each part gets one entry that it depends on, which is linked to the others."""

    def __init__(self, value: Evaluator, changing: set[Tensor]) -> None:
        self._value, self._changing = value, changing
        self.sources: dict[Tensor, Array] = {}
        self.links: list[Array] = []

    def of(self, part: Tensor) -> Array:
        if part in self.sources:
            return self.sources[part]
        return np.broadcast_to(_NONE, np.shape(self._value(part)))

    def trace(self, node: Any) -> None:
        for output in node.outputs:
            shape = np.shape(self._value(output))
            if (found := self._by_entry(node, shape)) is None:
                every = [self.sources[part].ravel() for part in node.inputs if part in self.sources]
                found = self._along(np.concatenate(every), 0)[0]
            self.sources[output] = np.broadcast_to(found, shape)

    def _by_entry(self, node: Any, shape: tuple[int, ...]) -> Array | None:
        op, inputs = node.op, list(map(self.of, node.inputs))
        if isinstance(op, Elemwise):
            return self._joined(*inputs)
        if isinstance(op, CAReduce):
            return self._along(inputs[0], op.axis).reshape(shape)
        if isinstance(operation(node), Dot) and min(each.ndim for each in inputs) >= 2:
            return self._joined(self._along(inputs[0], -1), self._along(inputs[1], -2))
        if isinstance(op, Blockwise):
            batch = op.batch_ndim(node)
            whole = (self._along(each, tuple(range(batch, each.ndim))) for each in inputs)
            found = self._joined(*(each.reshape(each.shape[:batch]) for each in whole))
            return found.reshape(found.shape + (1,) * (len(shape) - batch))
        if isinstance(op, INDEXING):
            return self._indexed(node, inputs)
        if isinstance(op, DimShuffle):
            return performed(node, inputs)[0]
        if isinstance(op, MakeVector):
            return np.stack(inputs)
        if isinstance(op, Join):
            return np.concatenate(inputs, op.axis)
        if isinstance(op, (Alloc, *_IN_ORDER)) and self.sources.keys().isdisjoint(node.inputs[1:]):
            return inputs[0] if isinstance(op, Alloc) else inputs[0].reshape(shape)
        return None

    def _indexed(self, node: Any, inputs: list[Array]) -> Array | None:
        flat, array = indices_of(node), inputs[0]
        indices = unflatten_index_variables(flat, node.op.idx_list)
        values = list(unflatten_index_variables(list(map(self._value, flat)), node.op.idx_list))
        is_update = len(flat) < len(inputs) - 1
        moving = [
            at for at, index in enumerate(indices) if index in flat and index in self._changing
        ]
        if self._changing.intersection(flat) - {indices[at] for at in moving}:
            return None  # The end of a slice moves.
        if moving and (is_update or any(index.dtype == "bool" for index in flat)):
            return None
        if is_update:
            places = np.arange(array.size).reshape(array.shape)[tuple(values)]
            added, found = np.broadcast_to(inputs[1], places.shape), array.flatten()
            np.maximum.at(found, places, added)
            self._joined(found[places], added)
            return self._joined(found.reshape(array.shape), array)
        # An index that moves may pick anything on its axis, and also carries its own entries.
        parts = [np.broadcast_to(self._along(array, tuple(moving)), array.shape)[tuple(values)]]
        for axis in moving:
            own = self.of(indices[axis])
            shape = (*array.shape[:axis], own.size, *array.shape[axis + 1 :])
            lined_up = own.reshape(-1, *[1] * (array.ndim - axis - 1))
            picks = (*values[:axis], np.arange(own.size).reshape(own.shape), *values[axis + 1 :])
            parts.append(np.broadcast_to(lined_up, shape)[picks])
        return self._joined(*parts)

    def _joined(self, *sources: Array) -> Array:
        return self._along(np.stack(np.broadcast_arrays(*sources)), 0)[0]

    def _along(self, sources: Array, axis: int | tuple[int, ...] | None) -> Array:
        """One source for all that lie along these axes, which are kept."""
        kept = np.max(sources, axis, keepdims=True, initial=_NONE)
        is_other = (sources != _NONE) & (sources != kept)
        self.links.append(np.stack(np.broadcast_arrays(sources, kept))[:, is_other])
        return np.asarray(kept)
