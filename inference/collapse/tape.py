"""A record of the scalar arithmetic that leads from a model's parameters to its density."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse import instructions as code
from bayesaudit.inference.collapse.instructions import PRODUCT, STEP_WIDTH, SUM, slot_values
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector

ONE = 0
"""The slot that always holds 1. The unconstrained parameters follow it."""
FREE, NONLINEAR = -1, -2
"""What `Tape.owners` gives a slot that holds no coefficient, and one that is not linear in one."""

_MAX_SLOTS = 1_000_000


@dataclass(frozen=True, eq=False)
class _Block:
    """One instruction, applied to fill consecutive slots."""

    instruction: int
    slots: slice
    operands: Positions
    """Shape (slots, 3). For `SUM`, each slot's range of `terms`."""
    terms: Positions
    weights: Vector

    def read_by(self, chosen: Mask) -> Positions:
        if self.instruction != SUM:
            return self.operands[chosen].ravel()
        return self.terms[np.repeat(chosen, self.operands[:, 1] - self.operands[:, 0])]


class Tape:
    """Numbered slots, each computed from earlier ones. It only ever grows."""

    def __init__(self, n_inputs: int) -> None:
        self.n_inputs = n_inputs
        self.size = 1 + n_inputs
        self._blocks: list[_Block] = []
        self._made = np.full((self.size, 5), (-1, 0, 0, 0, 0), dtype=np.intp)
        """For each slot: its instruction, its operands, and whether it is known to be positive."""
        self._made[ONE, -1] = True

    def record(self, instruction: int, operands: Positions) -> Positions:
        """A new slot for each row of up to three slots."""
        padded = np.zeros((len(operands), 3), dtype=np.intp)
        padded[:, : operands.shape[1]] = operands
        return self._add(instruction, padded, np.empty(0, dtype=np.intp), np.empty(0))

    def record_sums(self, rows: csr_array) -> Positions:
        """A new slot for each row of weights on earlier slots."""
        if not rows.has_canonical_format:
            (rows := rows.copy()).sum_duplicates()
        ranges = np.zeros((rows.shape[0], 3), dtype=np.intp)
        ranges[:, 0], ranges[:, 1] = rows.indptr[:-1], rows.indptr[1:]
        return self._add(SUM, ranges, rows.indices.astype(np.intp), rows.data)

    def _add(
        self, instruction: int, operands: Positions, terms: Positions, weights: Vector
    ) -> Positions:
        slots = slice(self.size, self.size + len(operands))
        if slots.stop > _MAX_SLOTS:
            raise Obstacle("it takes too much arithmetic that is not linear")
        self._blocks.append(block := _Block(instruction, slots, operands, terms, weights))
        if slots.stop > len(self._made):
            self._made = np.pad(self._made, ((0, slots.stop), (0, 0)))
        made = self._made[slots]
        made[:, 0], made[:, 1:4], made[:, 4] = instruction, operands, self._are_positive(block)
        self.size = slots.stop
        return np.arange(slots.start, slots.stop)

    def _are_positive(self, block: _Block) -> Mask | bool:
        if block.instruction == SUM:
            doubts = np.cumsum(np.append(0, ~(self.is_positive(block.terms) & (block.weights > 0))))
            starts, stops = block.operands[:, :2].T
            return (doubts[starts] == doubts[stops]) & (stops > starts)
        if block.instruction in (PRODUCT, code.RECIPROCAL):
            return self.is_positive(block.operands).all(axis=1)
        if block.instruction == code.POWER:
            return self.is_positive(block.operands[:, 0])
        return block.instruction in (code.EXP, code.SIGMOID, code.SOFTPLUS, code.ERFC)

    def is_positive(self, slots: Positions) -> Mask:
        """Whether each is positive at any inputs, but for underflow."""
        return self._made[slots, 4] != 0

    def origins(self, slots: Positions) -> tuple[Positions, Positions]:
        """The instruction that made each slot (−1 for an input), and the first slot it read."""
        return self._made[slots, 0], self._made[slots, 1]

    def operands(self, slots: Positions) -> Positions:
        """The three slots that each one read, unless it is a sum or an input."""
        return self._made[slots, 1:4]

    def blocks(self, outputs: Array) -> Iterator[tuple[int, Positions, Positions | csr_array]]:
        """What leads to these slots: each instruction, its slots, and their operands or weights."""
        needed = self.needed_by(outputs)
        for block in self._blocks:
            if not len(chosen := np.flatnonzero(needed[block.slots])):
                continue
            read = block.operands
            if block.instruction == SUM:
                starts = np.append(read[:, 0], len(block.terms))
                read = csr_array((block.weights, block.terms, starts), (len(read), self.size))
            is_whole = len(chosen) == read.shape[0]
            yield block.instruction, block.slots.start + chosen, read if is_whole else read[chosen]

    def needed_by(self, slots: Array, *, not_through: Collection[int] = ()) -> Mask:
        """Which slots these depend on, themselves included, ignoring some instructions' inputs."""
        needed = np.zeros(self.size, dtype=bool)
        needed[slots] = True
        for block in reversed(self._blocks):
            if block.instruction not in not_through and needed[block.slots].any():
                needed[block.read_by(needed[block.slots])] = True
        return needed

    def inputs_of(self, slots: Array, *, not_through: Collection[int] = ()) -> Mask:
        """The same, for the parameters alone."""
        return self.needed_by(slots, not_through=not_through)[1 : 1 + self.n_inputs]

    def nonlinear_inputs(self, slots: Array) -> Mask:
        """The parameters that reach these slots through anything but multiplication."""
        needed = self.needed_by(slots)
        for block in self._blocks:
            if block.instruction == PRODUCT:
                needed[block.slots] = False
        needed[: 1 + self.n_inputs] = False
        return self.inputs_of(needed)

    def owners(self, coefficients: Positions) -> Positions:
        """For each slot that is one coefficient times something free of them all, which one.

        Such a slot holds that multiplier when the tape is run with every coefficient at 1.
        """
        owners = np.full(self.size, FREE)
        owners[1 + coefficients] = np.arange(len(coefficients))
        for block in self._blocks:
            if block.instruction == SUM:
                held = np.concatenate([[0], np.cumsum(owners[block.terms] != FREE)])
                count = held[block.operands[:, 1]] - held[block.operands[:, 0]]
            else:
                count = (owners[block.operands] != FREE).sum(axis=1)
            found = np.where(count == 0, FREE, NONLINEAR)
            if block.instruction == PRODUCT:
                first, second = owners[block.operands[:, :2]].T
                found = np.where(count == 1, np.where(first == FREE, second, first), found)
            owners[block.slots] = found
        return owners

    def multiples(self, coefficients: Positions) -> tuple[Positions, Positions]:
        """`owners`, and the slot that multiplies each: −1 if it is not one slot, or no multiple."""
        owners, multipliers = self.owners(coefficients), np.full(self.size, -1)
        multipliers[1 + coefficients] = ONE
        for block in self._blocks:
            if block.instruction == PRODUCT:
                operands = block.operands[:, :2]
                at, side = np.nonzero(
                    (multipliers[operands] == ONE) & (owners[block.slots, None] >= 0)
                )
                multipliers[block.slots.start + at] = operands[at, 1 - side]
        return owners, multipliers

    def values(self, points: Matrix, slots: Array, inputs: Positions | None = None) -> Array:
        """Shape (points, *slots.shape). Points hold these ``inputs``, or else all of them."""
        inputs = np.arange(self.n_inputs) if inputs is None else inputs
        points, flat = contiguous(points), slots.astype(np.intp).ravel()
        found = slot_values(*self.program(flat), self.size, inputs, points, flat)
        return found.reshape(len(points), *slots.shape)

    def program(self, outputs: Array) -> tuple[Positions, Positions, Vector]:
        """The steps, terms and weights that `run_forward` needs to reach these slots."""
        needed = self.needed_by(outputs)
        steps = [np.empty((0, STEP_WIDTH), dtype=np.intp)]
        terms, weights, n_terms = [np.empty(0, dtype=np.intp)], [np.empty(0)], 0
        for block in self._blocks:
            chosen = np.flatnonzero(needed[block.slots])
            if not len(chosen):
                continue
            operands = block.operands[chosen]
            if block.instruction == SUM:
                operands[:, :2] += n_terms
                n_terms += len(block.terms)
                terms.append(block.terms)
                weights.append(block.weights)
            kind = np.full(len(chosen), block.instruction)
            steps.append(np.column_stack([kind, block.slots.start + chosen, operands]))
        return np.concatenate(steps).ravel(), np.concatenate(terms), np.concatenate(weights)


def contiguous(points: Matrix) -> Matrix:
    """In the one layout that the kernels are compiled for."""
    return np.require(points, np.float64, ["C", "W"])
