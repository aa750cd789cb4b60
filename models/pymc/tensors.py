"""Questions that every reader of a PyTensor graph asks of it."""

import io
import logging
import math
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.compile.ops import ViewOp
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import NodeRewriter, in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.tensor import subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.type import DenseTensorType
from pytensor.xtensor.type import XTensorType
from pytensor.xtensor.vectorization import XElemwise

from bayesaudit.errors import quoted

type Tensor = Any
"""A symbolic PyTensor variable."""

_UPDATING = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)
INDEXING = (subtensor.Subtensor, subtensor.AdvancedSubtensor, *_UPDATING)
COPYING = (ViewOp, scalar.Identity)
"""The operations by which PyMC gives a deterministic its name."""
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


def operation(node: Any) -> Any:
    """What the node does to each entry, or to each matrix of a stack."""
    if isinstance(node.op, Elemwise | XElemwise):
        return node.op.scalar_op
    return node.op.core_op if isinstance(node.op, Blockwise) else node.op


def depends_on(graphs: Iterable[Tensor], variables: Iterable[Tensor]) -> bool:
    """Whether any of the graphs holds any of the variables."""
    return not set(ancestors(graphs)).isdisjoint(variables)


def values_read(graphs: Iterable[Tensor], blockers: Iterable[Tensor] = ()) -> set[Tensor]:
    """The parts of the graphs whose values count, and not just their shapes."""
    shapes = [p for p in ancestors(graphs) if p.owner and isinstance(p.owner.op, Shape | Shape_i)]
    return set(ancestors(graphs, [*shapes, *blockers]))


def divisors_in(graph: Tensor, blockers: Iterable[Tensor] = ()) -> Iterator[Tensor]:
    """The values at whose zeros it may have a pole."""
    for node in toposort([graph], blockers):
        match operation(node):
            case scalar.TrueDiv() | scalar.Reciprocal():
                yield node.inputs[-1]
            case scalar.Pow():
                yield pt.switch(node.inputs[1] < 0, node.inputs[0], 1.0)
            case scalar.Tan():
                yield pt.cos(node.inputs[0])


def before(variable: Tensor, operations: tuple[type, ...]) -> Tensor:
    """The variable without its last steps, as far back as they are among these."""
    while variable.owner and isinstance(operation(variable.owner), operations):
        variable = variable.owner.inputs[0]
    return variable


def rewritten(graphs: Iterable[Tensor], rewriter: NodeRewriter) -> list[Tensor]:
    """Copies of the graphs, with this one rewrite made wherever it applies."""
    return rewrite_graph(clone_replace(list(graphs)), include=(), custom_rewrite=in2out(rewriter))


def indices_of(node: Any) -> list[Tensor]:
    """The indices of one of the `INDEXING` operations."""
    return node.inputs[2 if isinstance(node.op, _UPDATING) else 1 :]


def described(variable: Tensor, otherwise: str) -> str:
    """The names of the data and variables that it is made from, for a message."""
    return (
        quoted(sorted({part.name for part in graph_inputs([variable]) if part.name})) or otherwise
    )


def is_dense(variable: Tensor) -> bool:
    """Whether it is an array, with named axes or not, and no sparse matrix."""
    return isinstance(variable.type, DenseTensorType | XTensorType)


def plain(variable: Tensor) -> Tensor:
    """A tensor without the named axes that `pymc.dims` gives."""
    is_named = isinstance(getattr(variable, "type", None), XTensorType)
    return variable.values if is_named else pt.as_tensor(variable)


def piece(vector: Tensor, start: int, shape: tuple[int, ...]) -> Tensor:
    """The array of this shape that begins at ``start`` in a flat vector."""
    if not shape:
        return vector[start]
    flat = vector[start : start + math.prod(shape)]
    return pt.specify_shape(flat, shape) if len(shape) == 1 else flat.reshape(shape)
