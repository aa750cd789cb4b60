"""Tensors whose every entry is a weighted sum of a tape's slots, and their exact algebra.

Whatever is linear stays in the weights, however many rows it has. Only what is not goes on the
tape, once for each distinct value.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.instructions import PRODUCT
from bayesaudit.inference.collapse.tape import ONE, Tape
from bayesaudit.numerics.arrays import Array, Mask, Positions, Vector

MAX_TERMS = 60_000_000

type Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class LinearForm:
    """Entry i, counted in C order, is Σ_s rows[i, s] · slot s."""

    tape: Tape
    shape: Shape
    rows: csr_array
    _recorded: dict[bool, tuple[Positions, Vector]] = field(default_factory=dict, init=False)
    """Its `monomials`, so that a sum goes on the tape once however often it is used."""

    __array_ufunc__ = None

    @classmethod
    def of_slots(cls, tape: Tape, slots: Array, weights: Array | float = 1.0) -> LinearForm:
        """One weighted slot an entry."""
        data = np.array(np.broadcast_to(weights, slots.shape), dtype=np.float64).ravel()
        parts = (data, slots.ravel().astype(np.int32), np.arange(slots.size + 1, dtype=np.int32))
        rows = csr_array(parts, shape=(slots.size, tape.size))
        rows.eliminate_zeros()
        return cls(tape, slots.shape, rows)

    @classmethod
    def of(cls, tape: Tape, value: Value | float) -> LinearForm:
        """A constant as a form; a form as it is."""
        if isinstance(value, LinearForm):
            return value
        return cls.of_slots(tape, np.full(np.shape(value), ONE), value)

    @classmethod
    def joined(cls, tape: Tape, values: Sequence[Value]) -> LinearForm:
        """All their entries, end to end."""
        parts = [cls.of(tape, value).widened() for value in values or [np.empty(0)]]
        rows = parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")
        return cls(tape, (rows.shape[0],), rows)

    @property
    def size(self) -> int:
        """How many entries it has."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The memory that its weights take."""
        return int(self.rows.data.nbytes)

    @property
    def lengths(self) -> Positions:
        """How many terms each entry has."""
        return np.diff(self.rows.indptr)

    def widened(self) -> csr_array:
        """The weights, with a column for every slot that the tape has by now."""
        rows = self.rows
        if rows.shape[1] == self.tape.size:
            return rows
        return csr_array((rows.data, rows.indices, rows.indptr), (self.size, self.tape.size))

    def take(self, positions: Array) -> LinearForm:
        """The entries at these flat positions, in the positions' shape."""
        flat = positions.ravel()
        if len(flat) == self.size and (flat == np.arange(self.size)).all():
            return LinearForm(self.tape, positions.shape, self.rows)
        if ((lengths := self.lengths) == 1).all():
            # As when parameters are spread over the rows. SciPy takes several times as long.
            slots, weights = self.rows.indices[positions], self.rows.data[positions]
            return LinearForm.of_slots(self.tape, slots, weights)
        check_terms(lengths[flat].sum())
        return LinearForm(self.tape, positions.shape, self.rows[flat])

    def within(self, slots: Mask) -> LinearForm:
        """Only the terms in these slots."""
        rows = self.rows.copy()
        rows.data[~slots[rows.indices]] = 0
        rows.eliminate_zeros()
        return LinearForm(self.tape, self.shape, rows)

    def broadcast(self, shape: Shape) -> LinearForm:
        """As NumPy would."""
        if shape == self.shape:
            return self
        return self.take(np.broadcast_to(positions_in(self.shape), shape))

    def mapped(self, matrix: csr_array, shape: Shape) -> LinearForm:
        """A constant matrix times the entries."""
        widest = int(self.lengths.max(initial=0))
        if matrix.nnz * widest > MAX_TERMS:
            bound = matrix.shape[0] * len(np.unique(self.rows.indices))
            check_terms(min(bound, self.lengths[matrix.indices].sum()))
        return LinearForm(self.tape, shape, matrix @ self.rows)

    def summed_into(self, targets: Array, shape: Shape) -> LinearForm:
        """Each entry added to the one at its target, in a tensor of this shape."""
        parts = (np.ones(self.size), targets.ravel(), np.arange(self.size + 1))
        return self.mapped(csr_array(parts, (self.size, math.prod(shape))).T.tocsr(), shape)

    def sum(self, axes: Sequence[int] | None = None) -> LinearForm:
        """Over these axes, or over all."""
        axes = range(len(self.shape)) if axes is None else axes
        kept = tuple(1 if axis in axes else length for axis, length in enumerate(self.shape))
        shape = tuple(length for axis, length in enumerate(self.shape) if axis not in axes)
        return self.summed_into(np.broadcast_to(positions_in(kept), self.shape), shape)

    def __add__(self, other: Value | float) -> LinearForm:
        first, second = aligned(self.tape, self, other)
        return LinearForm(self.tape, first.shape, first.widened() + second.widened())

    def __mul__(self, factor: Array | float) -> LinearForm:
        shape = np.broadcast_shapes(self.shape, np.shape(factor))
        rows = (form := self.broadcast(shape)).rows.copy()
        rows.data *= np.repeat(np.broadcast_to(factor, shape).ravel(), form.lengths)
        rows.eliminate_zeros()
        return LinearForm(self.tape, shape, rows)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> LinearForm:
        return LinearForm(self.tape, self.shape, -self.rows)

    def __sub__(self, other: Value | float) -> LinearForm:
        return self + -LinearForm.of(self.tape, other)

    def __rsub__(self, other: Value | float) -> LinearForm:
        return -self + other

    def times(self, other: LinearForm) -> LinearForm:
        """The entrywise product, multiplied out: each term of one with each of the other."""
        first, second = aligned(self.tape, self, other)
        lengths = first.lengths.astype(np.intp) * second.lengths
        check_terms(4 * lengths.sum())
        starts = np.concatenate([[0], np.cumsum(lengths)])
        entry = np.repeat(np.arange(first.size), lengths)
        left, right = np.divmod(np.arange(starts[-1]) - starts[entry], second.lengths[entry])
        left, right = left + first.rows.indptr[entry], right + second.rows.indptr[entry]
        one, another = first.rows.indices[left], second.rows.indices[right]
        low, slots = np.minimum(one, another), np.maximum(one, another).astype(np.intp)
        is_new = low != ONE
        slots[is_new] = recorded(self.tape, PRODUCT, [low[is_new], slots[is_new]])
        weights = first.rows.data[left] * second.rows.data[right]
        rows = csr_array((weights, slots, starts), shape=(first.size, self.tape.size))
        rows.sum_duplicates()
        return LinearForm(self.tape, first.shape, rows)

    def monomials(
        self, max_distinct: float = math.inf, weighted: bool = True
    ) -> tuple[Positions, Vector]:
        """Each entry as a weight times one slot, a new one where it has several terms."""
        if weighted in self._recorded:
            return self._recorded[weighted]
        if not weighted and (self.monomials(max_distinct)[1] == 1).all():
            return self.monomials()
        lengths = self.lengths
        slots, weights = np.full(self.size, ONE), np.minimum(lengths, 1).astype(np.float64)
        is_single = lengths == 1
        first = self.rows.indptr[:-1][is_single]
        slots[is_single], weights[is_single] = self.rows.indices[first], self.rows.data[first]
        if len(new := np.flatnonzero((lengths > 1) | ((weights != 1) & (not weighted)))):
            slots[new], weights[new] = self.take(new)._recorded_sums(max_distinct), 1.0
        return self._recorded.setdefault(weighted, (slots, weights))

    def condensed(self, max_distinct: float = math.inf) -> LinearForm:
        """The same values, with one term an entry."""
        slots, weights = self.monomials(max_distinct)
        return LinearForm.of_slots(
            self.tape, slots.reshape(self.shape), weights.reshape(self.shape)
        )

    def slots(self, max_distinct: float = math.inf) -> Positions:
        """A slot that holds each entry, in this shape. At most ``max_distinct`` are new."""
        return self.monomials(max_distinct, weighted=False)[0].reshape(self.shape)

    def _recorded_sums(self, max_distinct: float) -> Positions:
        rows, copies = self.rows, np.arange(self.size)
        if self.size > 1:
            # Equal rows have equal projections; that the converse holds here is then checked.
            projected = rows @ np.random.default_rng(0).uniform(1, 2, rows.shape[1])
            _, firsts, inverse = np.unique(projected, return_index=True, return_inverse=True)
            check_distinct(len(firsts), max_distinct)
            if len(firsts) < self.size and not (rows[firsts[inverse]] != rows).nnz:
                rows, copies = rows[firsts], inverse
        check_distinct(rows.shape[0], max_distinct)
        return self.tape.record_sums(rows)[copies]


type Value = LinearForm | Array


def positions_in(shape: Shape) -> Positions:
    """0, 1, 2, … in this shape."""
    return np.arange(math.prod(shape)).reshape(shape)


def aligned(tape: Tape, *values: Value | float) -> list[LinearForm]:
    """Forms broadcast against one another."""
    forms = [LinearForm.of(tape, value) for value in values]
    shape = np.broadcast_shapes(*(form.shape for form in forms))
    return [form.broadcast(shape) for form in forms]


def sparse_rows(matrix: Array) -> csr_array:
    """Several times faster than SciPy's constructor, which goes by way of coordinates."""
    if sparse.issparse(matrix):
        copy = csr_array(matrix, dtype=np.float64, copy=True)
        copy.sum_duplicates()
        copy.eliminate_zeros()
        return copy
    is_held = matrix != 0
    check_terms(np.count_nonzero(is_held))
    columns = np.broadcast_to(np.arange(matrix.shape[1], dtype=np.int32), matrix.shape)
    starts = np.concatenate([[0], np.cumsum(is_held.sum(axis=1))]).astype(np.int32)
    held = matrix[is_held].astype(np.float64, copy=False)
    return csr_array((held, columns[is_held], starts), shape=matrix.shape)


def recorded(
    tape: Tape, instruction: int, operands: Sequence[Array], max_distinct: float = math.inf
) -> Positions:
    """The slots of an instruction's results, one for each distinct choice of operands."""
    operands = np.broadcast_arrays(*operands)
    table = np.column_stack([operand.ravel() for operand in operands])
    keys = np.ravel_multi_index(tuple(table.T), (tape.size,) * len(operands))
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    check_distinct(len(firsts), max_distinct)
    return tape.record(instruction, table[firsts])[inverse].reshape(operands[0].shape)


def check_terms(count: int | np.integer) -> None:
    """Give up before building a matrix that would not fit in memory."""
    if count > MAX_TERMS:
        raise Obstacle(f"its design would hold more than {MAX_TERMS:,} numbers")


def check_distinct(count: int, max_distinct: float) -> None:
    """Give up on nonlinear work that grows with the rows."""
    if count > max_distinct:
        raise Obstacle("it is not linear in the parameters, and differs from row to row")
