"""Graphs run by NumPy, for jobs too small to repay a compilation to native code."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from bayesaudit.errors import InputError
from bayesaudit.models.pymc.tensors import INDEXING, Tensor, described, indices_of, quietly
from bayesaudit.numerics.arrays import Array
from bayesaudit.numerics.blocks import row_blocks

_FROM_ZERO = "Positions start at 0, so number the groups from 0, as pd.factorize does."
_LARGE_BYTES = 800_000

_BLOCK_CELLS = 1 << 21


class Evaluator:
    """The values of graphs, given those of their inputs. An input may be given as another graph.

    It goes operation by operation, since even PyTensor's quickest compilation costs far more.
    """

    def __init__(self, given: Mapping[Tensor, Any]) -> None:
        self._known = dict(given)

    def __call__(self, variable: Tensor) -> Any:
        known = self._known
        nodes = list(toposort([variable], blockers=known))
        uses = Counter(part for node in nodes for part in node.inputs)
        for node in nodes:
            results = self._apply(node, [self._held(part) for part in node.inputs])
            known.update(zip(node.outputs, results, strict=True))
            for part in node.inputs:
                uses[part] -= 1
                # Or a sum of p columns would hold all p partial sums.
                if not uses[part] and part.owner and _is_large(known.get(part)):
                    del known[part]
        value = self._held(variable)
        if variable.owner and _is_large(value):
            del known[variable]
        return value

    def define(self, variable: Tensor, value: Any) -> None:
        """Give an input another value. What has been worked out from it is not revised."""
        self._known[variable] = value

    def _held(self, variable: Tensor) -> Any:
        if variable not in self._known:
            return variable.data if isinstance(variable, Constant) else variable.get_value()
        if isinstance(value := self._known[variable], Variable):
            value = self._known[variable] = self(value)
        return value

    def _apply(self, node: Any, inputs: list[Any]) -> list[Any]:
        if isinstance(node.op, OpFromGraph):
            inner = self._anew(dict(zip(node.op.inner_inputs, inputs, strict=True)))
            return [inner(output) for output in node.op.inner_outputs]
        if isinstance(node.op, CheckParameterValue):
            # PyMC reads a failed check of a distribution's parameters as a density of zero.
            is_met = all(map(np.all, inputs[1:]))
            return [inputs[0] if is_met else np.full(inputs[0].shape, -np.inf)]
        return performed(node, inputs)

    def _anew(self, given: Mapping[Tensor, Any]) -> "Evaluator":
        return Evaluator(given)


def performed(node: Any, inputs: list[Any]) -> list[Any]:
    """The node's outputs, by PyTensor's own Python implementation of its operation."""
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    # Unprepared, an operation on whole numbers would give whole numbers: 1/3 would be 0.
    is_whole = inputs and not getattr(node.inputs[0], "dtype", "").startswith("float")
    if is_whole and getattr(node.outputs[0], "dtype", "").startswith("float"):
        node.op.prepare_node(node, None, None, "py")
    try:
        node.op.perform(node, inputs, storage)
    except IndexError as error:
        if isinstance(node.op, Scan):
            raise InputError(
                f"An index in the loop over {described(node.outputs[0], 'the data')} is out of "
                f"range. {_FROM_ZERO}"
            ) from None
        if not isinstance(node.op, INDEXING):
            raise
        # Compiled code would read beyond the array.
        names = [described(index, "") for index in indices_of(node)]
        raise InputError(
            f"The index {' '.join([*filter(None, names), 'into'])} "
            f"{described(node.inputs[0], 'an array')} is out of range: {error}. {_FROM_ZERO}"
        ) from None
    return [cell[0] for cell in storage]


def _is_large(value: Any) -> bool:
    return getattr(value, "nbytes", 0) > _LARGE_BYTES


class Batch:
    """``outputs``, random or not, as a function of ``varying`` (a value a draw) and ``fixed``.

    It takes many draws at once, and its `once` is an `Evaluator`.
    """

    def __init__(
        self, varying: Sequence[Tensor], fixed: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self._varying, self._fixed, self._outputs = list(varying), list(fixed), list(outputs)
        self._can_vectorise = True

    def __call__(
        self,
        count: int,
        varying: Sequence[Array],
        fixed: Sequence[Array],
        rng: np.random.Generator | None = None,
    ) -> list[Array]:
        """Each output with a leading axis of ``count`` draws."""
        seed = 0 if rng is None else int(rng.integers(2**63))
        varying = [
            np.asarray(values, dtype=variable.dtype)
            for values, variable in zip(varying, self._varying, strict=True)
        ]
        with quietly():
            if self._can_vectorise and count > 1:
                try:
                    return self._in_blocks(count, varying, fixed, seed)
                except Exception:
                    # Not every operation can take a batch. A true fault shows again below.
                    self._can_vectorise = False
            run = self._single(seed)
            results = [
                run(*(values[draw, ...] for values in varying), *fixed) for draw in range(count)
            ]
        return [np.stack(column) for column in zip(*results, strict=True)]

    def once(self, varying: Sequence[Array], fixed: Sequence[Array]) -> list[Array]:
        """Each output for one draw, with no leading axis. It may be a view of an input."""
        with quietly():
            if not find_rng_nodes(self._outputs):
                given = zip([*self._varying, *self._fixed], [*varying, *fixed], strict=True)
                try:
                    return list(map(np.asarray, map(Evaluator(dict(given)), self._outputs)))
                except InputError:
                    raise
                except Exception:
                    pass  # Some operations run only once compiled. A true fault shows again below.
            return list(map(np.asarray, self._single(0)(*varying, *fixed)))

    def _in_blocks(
        self, count: int, varying: list[Array], fixed: Sequence[Array], seed: int
    ) -> list[Array]:
        run, parts = self._vectorised(seed), []
        for block in row_blocks(count, self._width, _BLOCK_CELLS, least=1):
            parts.append(run(block.stop - block.start, *(each[block] for each in varying), *fixed))
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    @cached_property
    def _width(self) -> int:
        """The size of the largest array in the graph, as far as it is known."""
        shapes = (getattr(variable.type, "shape", ()) for variable in ancestors(self._outputs))
        return max((math.prod(length or 1 for length in shape) for shape in shapes), default=1)

    @cached_property
    def _single(self) -> Callable[[int], Any]:
        return _seeded([*self._varying, *self._fixed], self._outputs)

    @cached_property
    def _vectorised(self) -> Callable[[int], Any]:
        count = pt.lscalar("count")
        batches = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in self._varying]
        replaced = dict(zip(self._varying, batches, strict=True))
        batched, copies = set(replaced), dict[Tensor, Tensor]()
        for node in toposort(self._outputs):
            is_random = any(isinstance(part.type, RandomType) for part in node.inputs)
            if is_random and not isinstance(node.op, RandomVariable):
                raise NotImplementedError
            if is_random and batched.isdisjoint(node.inputs):
                replaced[node.outputs[1]] = change_dist_size(node.outputs[1], (count,), expand=True)
            elif batched.isdisjoint(node.inputs):
                continue
            inputs = [copies.get(part, part) for part in node.inputs]
            if is_random and node.outputs[1] not in replaced and node.inputs[2] not in batched:
                # PyTensor looks for the batch in the first parameter alone, such as a Binomial's n.
                first, inputs[2] = inputs[2], inputs[2].type()
                replaced[inputs[2]] = pt.broadcast_to(first, (count, *first.shape))
            if inputs != node.inputs:
                copy = node.clone_with_new_inputs(inputs)
                copies.update(zip(node.outputs, copy.outputs, strict=True))
            batched.update(node.outputs)
        graphs = vectorize_graph([copies.get(old, old) for old in self._outputs], replaced)
        outputs = [
            pt.broadcast_to(new, (count, *(new.shape[axis] for axis in range(-old.ndim, 0))))
            for old, new in zip(self._outputs, graphs, strict=True)
        ]
        return _seeded([count, *batches, *self._fixed], outputs)


def evaluated(outputs: Sequence[Tensor], given: Mapping[Tensor, Array]) -> list[Array]:
    """`Batch.once`, for graphs that are run only this once."""
    return Batch([], list(given), outputs).once([], list(given.values()))


def _seeded(inputs: list[Tensor], outputs: list[Tensor]) -> Callable[[int], Any]:
    """Compile with generators of our own, so that those in the user's model never move."""
    own = {rng: pytensor.shared(np.random.default_rng(0)) for rng in find_rng_nodes(outputs)}
    # Asking freezes a constant. If PyMC asked later, NumPy would refuse the views made by then.
    for part in graph_inputs(outputs):
        if getattr(part, "ndim", None) == 0:
            getattr(part, "unique_value", None)
    function = compile_graph(
        inputs, clone_replace(outputs, own), mode="FAST_COMPILE", on_unused_input="ignore"
    )

    def seeded(seed: int) -> Any:
        reseed_rngs(list(own.values()), seed)
        return function

    return seeded
