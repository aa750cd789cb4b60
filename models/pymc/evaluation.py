"""A graph's value, operation by operation. Even PyTensor's quickest compilation costs far more."""

import io
import logging
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scan.op import Scan
from pytensor.tensor import subtensor

from bayesaudit.errors import InputError, quoted

type Tensor = Any
"""A symbolic PyTensor variable."""

_UPDATING = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)
INDEXING = (subtensor.Subtensor, subtensor.AdvancedSubtensor, *_UPDATING)
_FROM_ZERO = "Positions start at 0, so number the groups from 0, as pd.factorize does."
_LARGE_BYTES = 800_000
_COMPILING = threading.RLock()


@contextmanager
def quietly() -> Iterator[None]:
    """Hide PyTensor's remarks on its own work, and NumPy's on values that we go on to check."""
    # A rewrite that fails is skipped, which is harmless, but it is both logged and printed.
    log = logging.getLogger("pytensor.graph.rewriting.basic")
    with (
        _COMPILING,
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
        redirect_stderr(io.StringIO()),
    ):
        warnings.simplefilter("ignore")
        was_disabled, log.disabled = log.disabled, True
        try:
            yield
        finally:
            log.disabled = was_disabled


class Evaluator:
    """The values of graphs, given those of their inputs. An input may be given as another graph."""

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


def indices_of(node: Any) -> list[Tensor]:
    """The indices of one of the `INDEXING` operations."""
    return node.inputs[2 if isinstance(node.op, _UPDATING) else 1 :]


def described(variable: Tensor, otherwise: str) -> str:
    """The names of the data and variables that it is made from, for a message."""
    return (
        quoted(sorted({part.name for part in graph_inputs([variable]) if part.name})) or otherwise
    )


def _is_large(value: Any) -> bool:
    return getattr(value, "nbytes", 0) > _LARGE_BYTES
