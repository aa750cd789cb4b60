"""Data that compiled code would wrap, round or overflow in silence are refused beforehand."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import SpecifyShape

from bayesaudit.errors import InputError
from bayesaudit.models.pymc.distributions import family
from bayesaudit.models.pymc.evaluation import Evaluator
from bayesaudit.models.pymc.graphs import Graphs
from bayesaudit.models.pymc.tensors import (
    INDEXING,
    Tensor,
    before,
    depends_on,
    described,
    indices_of,
    operation,
    quietly,
    values_read,
)
from bayesaudit.numerics.arrays import Array

_ARITHMETIC = (scalar.Cast, scalar.Add, scalar.Sub, scalar.Mul, scalar.Pow, scalar.Sqr, scalar.Neg)
_OF_TRIALS = ("BetaBinomial", "Binomial", "DirichletMultinomial", "Multinomial")


def check_data(graphs: Graphs, fixed: Sequence[Array]) -> None:
    """Run each index, and each operation on whole numbers, once by NumPy."""
    terms = [*graphs.terms, *graphs.potentials.values(), *graphs.deterministics.values()]
    terms += graphs.observed_values
    inputs = [*graphs.parameters, *graphs.fixed]
    checker = check_operations(terms, dict(zip(inputs, [*graphs.first, *fixed], strict=True)))
    with quietly():
        for rv in graphs.observed:
            if family(rv.owner.op) in _OF_TRIALS:
                trials = graphs.given(rv.owner.op.dist_params(rv.owner)[:1])[0]
                if not depends_on([trials], graphs.parameters):
                    _check_unrounded(trials, values := checker(trials), np.round(values))


def check_operations(terms: Sequence[Tensor], inputs: Mapping[Tensor, Array]) -> Evaluator:
    """The same for any graphs. It returns their evaluator."""
    checker = _Checker(inputs)
    with quietly():
        for node in filter(_is_suspect, toposort(terms)):
            try:
                checker(node.outputs[0])
            except InputError:
                raise
            # Some operations run only once compiled. A true fault shows again when they are.
            except Exception:
                continue
    return checker


def wrapping_index(
    terms: Sequence[Tensor], inputs: Mapping[Tensor, Array], data: Sequence[Tensor]
) -> InputError | None:
    """The error for a negative index that comes from ``data``, which a few rows can't excuse."""
    value = Evaluator(inputs)
    with quietly():
        for node in toposort(terms):
            for index in indices_of(node) if isinstance(node.op, INDEXING) else ():
                is_given = not values_read([index]).isdisjoint(data)
                if is_given and (least := np.min(value(index), initial=0)) < 0:
                    return _wrapped(index, least)
    return None


def _is_suspect(node: Any) -> bool:
    if isinstance(node.op, Scan):
        # To run a loop is to compile it, which only an index that varies is worth.
        inner = (each for each in toposort(node.op.inner_outputs) if isinstance(each.op, INDEXING))
        indices = graph_inputs([index for each in inner for index in indices_of(each)])
        return not all(isinstance(index, Constant) for index in indices)
    if isinstance(node.op, OpFromGraph):
        return any(map(_is_suspect, toposort(node.op.inner_outputs)))
    if isinstance(node.op, INDEXING) or _is_sized_slice(node):
        return True
    return isinstance(operation(node), _ARITHMETIC) and "int" in node.outputs[0].dtype


def _is_sized_slice(node: Any) -> bool:
    """`pymc.dims` makes a slice of consecutive indices, which stops short at the array's end."""
    earlier = node.inputs[0].owner if isinstance(node.op, SpecifyShape) else None
    return earlier is not None and isinstance(earlier.op, INDEXING)


class _Checker(Evaluator):
    def _anew(self, given: Any) -> Evaluator:
        return _Checker(given)

    def _apply(self, node: Any, inputs: list[Any]) -> list[Any]:
        try:
            outputs = super()._apply(node, inputs)
        except AssertionError as error:
            if not _is_sized_slice(node):
                raise
            raise InputError(
                f"The index into {described(node.inputs[0], 'an array')} is out of range "
                f"({error}) Positions start at 0."
            ) from None
        if isinstance(node.op, INDEXING):
            for index in indices_of(node):
                values = np.asarray(inputs[node.inputs.index(index)])
                _check_codes(index, values, node.inputs[0], np.shape(inputs[0]))
        elif isinstance(node.op, Elemwise) and _is_suspect(node):
            _check_whole(node, inputs, outputs[0])
        return outputs


def _check_codes(index: Tensor, values: Array, array: Tensor, shape: tuple[int, ...]) -> None:
    """Distinct positions may count from the end, as a lag on a ring does.

    Group codes may if no two name one entry, and they run -1, -2 and so on, or reach an entry that
    was appended for them.
    """
    if not values.size or not values.min() < 0 <= values.max():
        return
    codes = np.unique(values)
    is_shared = any(np.isin(codes[codes < 0] + length, codes[codes >= 0]).any() for length in shape)
    is_padded = array.owner is not None and isinstance(array.owner.op, Join)
    is_from_end = codes[0] < -1 and (np.diff(codes[codes <= 0], append=0) <= 1).all()
    if len(codes) < values.size and (is_shared or not (is_padded or is_from_end)):
        raise _wrapped(index, values.min())


def _wrapped(index: Tensor, least: int) -> InputError:
    return InputError(
        f"The index {described(index, 'in the model')} holds {least}, which would wrap "
        "round to the last entries. pandas gives a missing category that code: leave those "
        "rows out. If you mean to count from the end, write index % length."
    )


def _check_whole(node: Any, inputs: list[Any], result: Array) -> None:
    if isinstance(node.op.scalar_op, scalar.Cast):
        # What was computed from the data, as x / 10 is, may be cut down on purpose.
        if before(node.inputs[0], (DimShuffle, SpecifyShape, *INDEXING)).owner is None:
            _check_unrounded(node.inputs[0], inputs[0], result)
        return
    exact = node.op.scalar_op.impl(*np.array(np.broadcast_arrays(*inputs), dtype=np.float64))
    if (np.abs(exact - result) > np.abs(exact) / 4 + 1).any():
        raise InputError(
            f"Arithmetic on the data {described(node.outputs[0], 'of the model')} overflows their "
            f"type, {result.dtype}. Convert them to float."
        )


def _check_unrounded(data: Tensor, values: Array, rounded: Array) -> None:
    if len(changed := np.extract(values != rounded, values)):
        raise InputError(
            f"The data {described(data, 'of the model')} hold {changed[0]:g}, but are used as "
            "whole numbers, as counts and indices are. Round them, or use a distribution of "
            "continuous values."
        )
