"""Reading a model's graphs, operation by operation, into forms. Nothing is probed or compiled."""

import functools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.raise_op import CheckAndRaise
from pytensor.sparse.math import StructuredDot
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.xtensor.vectorization import XRV
from scipy import sparse

from bayesaudit.errors import InputError
from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.elementwise import Arithmetic
from bayesaudit.inference.collapse.instructions import LOG
from bayesaudit.inference.collapse.linear_forms import (
    LinearForm,
    Value,
    aligned,
    check_terms,
    positions_in,
    sparse_rows,
)
from bayesaudit.inference.collapse.tape import Tape
from bayesaudit.models.pymc.distributions import family
from bayesaudit.models.pymc.evaluation import Evaluator, performed
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.pymc.tensors import Tensor, quietly
from bayesaudit.numerics.arrays import Array, Mask, Positions

_UNCHANGED = (
    ViewOp,
    DeepCopyOp,
    SpecifyShape,
    basic.ScalarFromTensor,
    basic.TensorFromScalar,
)
MOVING = (
    DimShuffle,
    Reshape,
    JoinDims,
    SplitDims,
    SpecifyShape,
    subtensor.Subtensor,
    subtensor.AdvancedSubtensor,
    basic.Alloc,
    basic.ExtractDiag,
    extra_ops.Repeat,
)
"""Operations whose one output holds entries of their first input."""
_REARRANGING = (*MOVING, basic.Split)
_INCREMENTING = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)

# Up to this many values of a nonlinear function cost little to interpret one at a time.
_MAX_SCALAR_VALUES = 1000
_MAX_FACTORISED = 16


class GraphReader(Evaluator):
    """Its values are arrays, or forms where they vary."""

    def __init__(self, given: Mapping[Tensor, Any], arithmetic: Arithmetic) -> None:
        super().__init__(given)
        self.arithmetic = arithmetic

    def form(self, variable: Tensor) -> LinearForm:
        """The value as a form, even if it is constant."""
        return LinearForm.of(self.arithmetic.tape, self(variable))

    def moved(self, node: Any, form: LinearForm) -> LinearForm:
        """One of the `MOVING` operations, applied to this in place of its first input."""
        others = [self(part) for part in node.inputs[1:]]
        if not _are_fixed(others):
            raise Obstacle("it has an index that varies")
        return LinearForm.of(form.tape, self._rearranged(node, [form, *others], 1)[0])

    def cholesky(self, matrix: LinearForm) -> LinearForm:
        """The lower factor of one small matrix, column by column."""
        size, arithmetic = matrix.shape[-1], self.arithmetic
        if matrix.size != size**2 or size > _MAX_FACTORISED:
            raise Obstacle("it factorises a large matrix")
        cells, columns = positions_in((size, size)), []
        rest = matrix.take(cells)
        for k in range(size):
            scale = arithmetic.power(rest.take(cells[k, k : k + 1]), -0.5)
            below = rest.take(cells[:, k]) * (np.arange(size) >= k)
            columns.append(column := LinearForm.of(matrix.tape, arithmetic.product(below, scale)))
            rest = rest - arithmetic.product(column.take(cells[0, :, None]), column)
        return LinearForm.joined(matrix.tape, columns).take(cells.T.reshape(matrix.shape))

    def _anew(self, given: Mapping[Tensor, Any]) -> "GraphReader":
        return GraphReader(given, self.arithmetic)

    def _apply(self, node: Any, inputs: list[Any]) -> list[Value]:
        op = node.op
        if any(isinstance(value, np.random.Generator) for value in inputs):
            raise Obstacle("it depends on something random that is not in the model")
        if isinstance(op, OpFromGraph) or _are_fixed(inputs):
            return super()._apply(node, inputs)
        if isinstance(op, CheckAndRaise):
            return [self._checked(*inputs)]
        first = inputs[0]
        if isinstance(op, _UNCHANGED):
            return [first]
        if isinstance(op, Shape):
            return [np.array(first.shape, dtype=np.int64)]
        if isinstance(op, Shape_i):
            return [np.array(first.shape[op.i])]
        if isinstance(op, Elemwise):
            name = type(op.scalar_op).__name__
            return [self.arithmetic.apply(name, node.outputs[0].dtype, *map(_array, inputs))]
        if isinstance(op, CAReduce):
            return [self._reduced(node, first)]
        if isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot | StructuredDot):
            return [self.matrix_product(*inputs)]
        if isinstance(op, extra_ops.CumOp) and op.mode == "add":
            return [_cumulative_sum(first, op.axis)]
        if isinstance(op, basic.Join | basic.MakeVector):
            return self._rearranged(node, inputs, len(inputs))
        if isinstance(op, _REARRANGING) and _are_fixed(inputs[1:]):
            return self._rearranged(node, inputs, 1)
        if isinstance(op, _INCREMENTING) and _are_fixed(inputs[2:]):
            if op.set_instead_of_inc:
                return self._rearranged(node, inputs, 2)
            return [self._incremented(node, inputs)]
        name = type(op.core_op if isinstance(op, Blockwise) else op).__name__
        raise Obstacle(f"it uses the operation {name}")

    def _checked(self, value: Value, *conditions: Value) -> Value:
        """A failed check makes a density zero."""
        for condition in conditions:
            if isinstance(condition, LinearForm):
                value = self.arithmetic.call(LOG, condition) + value
            elif not np.all(condition):
                return np.full(value.shape, -np.inf)
        return value

    def _rearranged(self, node: Any, inputs: list[Any], count: int) -> list[Value]:
        """Run the operation on the entries' positions, to see where each one goes."""
        positions, start = [], 0
        for value in inputs[:count]:
            positions.append(np.asarray(start + positions_in(value.shape), dtype=np.float64))
            start += positions[-1].size
        entries = LinearForm.joined(self.arithmetic.tape, inputs[:count])
        moved = performed(node, [*positions, *inputs[count:]])
        return [entries.take(np.asarray(output).astype(np.intp)) for output in moved]

    def _incremented(self, node: Any, inputs: list[Any]) -> LinearForm:
        whole, added, *indices = inputs
        if getattr(node.op, "ignore_duplicates", False):
            raise Obstacle("it increments a tensor while ignoring repeated indices")
        is_basic = isinstance(node.op, subtensor.IncSubtensor)
        picker = (subtensor.Subtensor if is_basic else subtensor.AdvancedSubtensor)(
            node.op.idx_list
        )
        picking = picker.make_node(node.inputs[0], *node.inputs[2:])
        targets = np.asarray(performed(picking, [positions_in(whole.shape), *indices])[0])
        spread = LinearForm.of(self.arithmetic.tape, added).broadcast(targets.shape)
        return spread.summed_into(targets, whole.shape) + whole

    def _reduced(self, node: Any, value: LinearForm) -> Value:
        axes = range(len(value.shape)) if node.op.axis is None else node.op.axis
        name, dtype = type(node.op.scalar_op).__name__, node.outputs[0].dtype
        if name == "Add":
            return value.sum(axes)
        if name == "AND" and node.inputs[0].dtype == "bool":
            return self.arithmetic.apply("EQ", dtype, (1.0 - value).sum(axes), np.array(0.0))
        if not value.size:
            raise Obstacle("it reduces an empty tensor")
        moved = np.moveaxis(positions_in(value.shape), axes, range(len(axes)))
        layers = moved.reshape(-1, *moved.shape[len(axes) :])
        combine = functools.partial(self.arithmetic.apply, name, dtype)
        return self.arithmetic.folded(combine, value.take(layers))

    def matrix_product(self, left: Value, right: Value) -> Value:
        """Of matrices or stacks of them, at least one a form. A constant one may be sparse."""
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        height, width = left.shape[-2], right.shape[-1]
        result = (*batch, height, width)
        if math.prod(batch) == 1 and not isinstance(left, LinearForm):
            design = sparse_rows(left.reshape(left.shape[-2:]))
            return right.mapped(_kronecker(design, sparse.eye_array(width)), result)  # type: ignore[union-attr]
        if math.prod(batch) == 1 and not isinstance(right, LinearForm):
            design = sparse_rows(right.reshape(right.shape[-2:]).T)
            return left.mapped(_kronecker(sparse.eye_array(height), design), result)  # type: ignore[union-attr]
        check_terms(math.prod(result) * left.shape[-1])
        tape = self.arithmetic.tape
        one = LinearForm.of(tape, left).take(positions_in(left.shape)[..., None])
        another = LinearForm.of(tape, right).take(positions_in(right.shape)[..., None, :, :])
        products = LinearForm.of(tape, self.arithmetic.product(*aligned(tape, one, another)))
        return products.sum([len(products.shape) - 2])


def _array(value: Any) -> Value:
    return value if isinstance(value, LinearForm) else np.asarray(value)


def _are_fixed(inputs: list[Any]) -> bool:
    return not any(isinstance(value, LinearForm) for value in inputs)


def _kronecker(*factors: Any) -> sparse.csr_array:
    check_terms(math.prod(factor.nnz for factor in factors))
    wide = [factor for factor in factors if factor.shape != (1, 1) or factor.sum() != 1]
    return functools.reduce(functools.partial(sparse.kron, format="csr"), wide or factors).tocsr()


def _cumulative_sum(value: LinearForm, axis: int | None) -> LinearForm:
    lengths, axis = ((value.size,), 0) if axis is None else (value.shape, axis)
    check_terms(8 * value.size * lengths[axis])
    before, after = math.prod(lengths[:axis]), math.prod(lengths[axis + 1 :])
    running = sparse_rows(np.tri(lengths[axis]))
    matrix = _kronecker(sparse.eye_array(before), running, sparse.eye_array(after))
    return value.mapped(matrix, lengths)


class ModelReader:
    """A model's variables, and their graphs as forms on one tape.

    The tape's inputs are PyMC's unconstrained parameters, in PyMC's order.
    """

    def __init__(self, problem: PyMCProblem, max_values: int = _MAX_SCALAR_VALUES) -> None:
        self.graphs = graphs = problem.graphs
        if graphs.summed or not graphs.free:
            raise Obstacle("it has discrete variables")
        if any(rv.dtype != "float64" for rv in graphs.free):
            raise Obstacle("its parameters are in single precision")
        size = len(problem.start)
        self.tape = Tape(size)
        ends = np.cumsum([math.prod(shape) for shape in graphs.coordinate_shapes])
        self.spans: dict[Tensor, Positions] = dict(
            zip(graphs.free, np.split(np.arange(size), ends[:-1]), strict=True)
        )
        """Where each free variable is among the inputs."""
        observations = problem.observations
        self.observed: dict[Tensor, tuple[Array, Mask]] = {
            rv: (observations.values[at], observations.masks[at])
            for at, rv in enumerate(graphs.observed)
        }
        """Each observed variable's values, and which of its rows count."""
        self.fixed = dict(zip(graphs.fixed, problem.fixed, strict=True))
        """The values of the data."""
        self._parameters: dict[Tensor, list[Tensor]] = {}
        given = problem.inputs_at(LinearForm.of_slots(self.tape, 1 + np.arange(size)))
        self.linear = GraphReader(given, Arithmetic(self.tape, 2 * size + 8, multiplies_out=True))
        """For means, which may be nonlinear only between the parameters and the coefficients."""
        self.plain = GraphReader(given, Arithmetic(self.tape, 2 * size + max_values))

    def replace(self, rv: Tensor, value: LinearForm) -> None:
        """Give a free variable another value, before anything that depends on it is read."""
        for reader in (self.linear, self.plain):
            reader.define(self.stand_in(rv), value)

    def either(self, graph: Tensor) -> Value:
        """Linear in the coefficients if it can be."""
        try:
            return self.linear(graph)
        except Obstacle:
            return self.plain(graph)

    def parameters(self, rv: Tensor) -> list[Tensor]:
        """The graphs of a random variable's own parameters, ready for a `GraphReader`."""
        if rv in self._parameters:
            return self._parameters[rv]
        parameters = rv.owner.op.dist_params(rv.owner)
        if isinstance(rv.owner.op, XRV):
            # Named axes line up by name, so put them in the variable's order.
            parameters = [
                each.values.dimshuffle(
                    [each.dims.index(d) if d in each.dims else "x" for d in rv.dims]
                )
                for each in parameters
            ]
        return self._parameters.setdefault(rv, self.graphs.given(parameters))

    def stand_in(self, rv: Tensor) -> Tensor:
        """The graph of a free variable's value."""
        return self.graphs.parameters[self.graphs.free.index(rv)]

    def coordinates(self, rv: Tensor) -> LinearForm:
        """A free variable's unconstrained value."""
        shape = self.graphs.coordinate_shapes[self.graphs.free.index(rv)]
        return LinearForm.of_slots(self.tape, 1 + self.spans[rv].reshape(shape))

    def log_prior(self, rv: Tensor) -> Tensor:
        """The graph of a free variable's term in PyMC's log density, with its Jacobian."""
        at = self.graphs.free.index(rv)
        total, log_jacobian = self.graphs.log_priors[at].sum(), self.graphs.log_jacobians.get(rv)
        return total if log_jacobian is None else total + log_jacobian

    def log_likelihood(self, rv: Tensor) -> Tensor:
        """The graph of an observed variable's term."""
        at = self.graphs.observed.index(rv)
        return pt.switch(self.graphs.masks[at], self.graphs.log_likelihoods[at], 0.0).sum()

    def potentials(self) -> list[LinearForm]:
        """Each one's total."""
        totals = []
        for name, graph in self.graphs.potentials.items():
            with about(f"the potential '{name}'"):
                totals.append(self.plain.form(graph).sum())
        return totals

    def touched(self, inputs: Mask) -> list[Tensor]:
        """The free variables that hold any of these inputs."""
        return [rv for rv, span in self.spans.items() if inputs[span].any()]

    def positions(self, variables: list[Tensor]) -> Positions:
        """These variables' inputs, end to end."""
        return np.concatenate([np.empty(0, np.intp), *(self.spans[rv] for rv in variables)])


def kind(rv: Tensor) -> str:
    """The name of a random variable's distribution, such as ``Normal``."""
    op = rv.owner.op
    # The core dimensions of `pymc.dims` may come in any order, so those are not read.
    return family(op) + (" with named axes" if isinstance(op, XRV) and op.core_dims[1] else "")


@contextmanager
def reading() -> Iterator[None]:
    """Any operation of any library may be in a graph, and may fail in any way: an `Obstacle`."""
    with quietly():
        try:
            yield
        except (Obstacle, InputError):
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise Obstacle(f"its graph could not be read ({cause})") from error


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put the subject in place of the "it" with which a reader's obstacle begins."""
    try:
        yield
    except Obstacle as obstacle:
        first, _, rest = str(obstacle).partition(" ")
        if first not in ("it", "its"):
            raise
        possessive = "'s" if first == "its" else ""
        raise Obstacle(f"{subject}{possessive} {rest}") from None
