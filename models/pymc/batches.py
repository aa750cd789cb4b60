"""Graphs run on many draws at once by NumPy, for jobs too small to repay a compilation."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from bayesaudit.errors import InputError
from bayesaudit.models.pymc.evaluation import Evaluator, Tensor, quietly
from bayesaudit.numerics.arrays import Array

_CELLS = 1 << 21


class Batch:
    """``outputs``, random or not, as a function of ``varying`` (a value a draw) and ``fixed``."""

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
        step = max(_CELLS // self._width, 1)
        for start in range(0, count, step):
            size = min(step, count - start)
            parts.append(run(size, *(values[start : start + size] for values in varying), *fixed))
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
        batched = set(replaced)
        for node in toposort(self._outputs):
            is_random = any(isinstance(part.type, RandomType) for part in node.inputs)
            if is_random and not isinstance(node.op, RandomVariable):
                raise NotImplementedError
            if is_random and batched.isdisjoint(node.inputs):
                replaced[node.outputs[1]] = change_dist_size(node.outputs[1], (count,), expand=True)
            elif batched.isdisjoint(node.inputs):
                continue
            batched.update(node.outputs)
        outputs = [
            pt.broadcast_to(new, (count, *(new.shape[axis] for axis in range(-old.ndim, 0))))
            for old, new in zip(
                self._outputs, vectorize_graph(self._outputs, replaced), strict=True
            )
        ]
        return _seeded([count, *batches, *self._fixed], outputs)


def _seeded(inputs: list[Tensor], outputs: list[Tensor]) -> Callable[[int], Any]:
    """Compile with generators of our own, so that those in the user's model never move."""
    own = {rng: pytensor.shared(np.random.default_rng(0)) for rng in find_rng_nodes(outputs)}
    function = compile_graph(
        inputs, clone_replace(outputs, own), mode="FAST_COMPILE", on_unused_input="ignore"
    )

    def seeded(seed: int) -> Any:
        reseed_rngs(list(own.values()), seed)
        return function

    return seeded
