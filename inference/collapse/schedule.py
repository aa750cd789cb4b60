"""A tape arranged as the passes of `vector_kernel`."""

import numpy as np
from scipy.sparse import csr_array

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse import vector_kernel as passes
from bayesaudit.inference.collapse.instructions import STEP_WIDTH, SUM
from bayesaudit.inference.collapse.tape import ONE, Tape
from bayesaudit.numerics.arrays import Positions, Vector
from bayesaudit.numerics.native import packed, unsigned

_MIN_VECTOR = 8
# Beyond this the allocator maps the kernel's work space afresh for every gradient.
_MAX_SLOTS = 900_000
# A slot that this share of a block's sums hold is added to them all; and the most padding allowed.
_MIN_SHARE, _MAX_PADDING = 0.2, 3


def scheduled(tape: Tape, slots: Positions, inputs: Positions | None = None) -> Vector:
    """The kernel's data, for the sum of these slots as a function of some inputs, or of all."""
    schedule = _Schedule(tape, np.arange(tape.n_inputs) if inputs is None else inputs)
    for instruction, written, read in tape.blocks(slots):
        schedule.add(instruction, written, read)
    if schedule.size > _MAX_SLOTS:
        raise Obstacle("it takes too much arithmetic that is not linear")
    return schedule.packed(slots)


class _Schedule:
    """Slots are numbered afresh, since operands that lie apart are first copied together."""

    def __init__(self, tape: Tape, inputs: Positions) -> None:
        self.places, self.size = np.full(tape.size, ONE), 1 + len(inputs)
        self.places[1 + inputs] = 1 + np.arange(len(inputs))
        self.passes: list[list[int]] = []
        self.steps, self.terms = [np.empty((0, STEP_WIDTH), np.intp)], [np.empty(0, np.intp)]
        self.weights = [np.empty(0)]
        self.n_steps = self.n_terms = 0
        self._copies: dict[bytes, int] = {}

    def add(self, instruction: int, slots: Positions, read: Positions | csr_array) -> None:
        count = len(slots)
        if isinstance(read, csr_array):
            rows = csr_array(
                (read.data, self.places[read.indices], read.indptr), (count, self.size)
            )
            start = self._sums(rows)
        elif count >= _MIN_VECTOR and instruction in passes.UNARY + passes.BINARY:
            first = self._run(self.places[read[:, 0]])
            second = self._run(self.places[read[:, 1]]) if instruction in passes.BINARY else first
            start = self._pass(instruction, count, first, second)
        else:
            start = self._steps(instruction, self.places[read])
        self.places[slots] = start + np.arange(count)

    def packed(self, slots: Positions) -> Vector:
        places = self.places[slots]
        result = self._sums(csr_array((np.ones(len(places)), places, [0, len(places)])))
        sizes = [self.size, self.n_steps, result]
        table = np.array(self.passes, dtype=np.int64).view(np.float64)
        tables = table, unsigned(*self.steps), unsigned(*self.terms)
        return packed(sizes, *tables, np.concatenate(self.weights), places)

    def _pass(self, kind: int, count: int, first: int = 0, second: int = 0) -> int:
        """One that fills new slots, of which it returns the first."""
        self.passes.append([kind, self.size, count, first, second])
        self.size += count
        return self.size - count

    def _listed(self, terms: Positions, weights: Vector) -> int:
        self.terms.append(terms)
        self.weights.append(weights)
        self.n_terms += len(terms)
        return self.n_terms - len(terms)

    def _run(self, places: Positions) -> int:
        """The first of consecutive slots that hold these values."""
        if (np.diff(places) == 1).all():
            return int(places[0])
        if (key := places.tobytes()) not in self._copies:
            kind, first = passes.SPREAD, int(places[0])
            if np.ptp(places):
                kind, first = passes.GATHER, self._listed(places, np.zeros(len(places)))
            self._copies[key] = self._pass(kind, len(places), first)
        return self._copies[key]

    def _steps(self, instruction: int, operands: Positions) -> int:
        count = len(operands)
        start = self._pass(passes.STEPS, count, self.n_steps)
        if self.passes[1:] and self.passes[-2][0] == passes.STEPS:
            self.passes[-2][2] += self.passes[-1][2]
            self.passes.pop()
        written = start + np.arange(count)
        self.steps.append(np.column_stack([np.full(count, instruction), written, operands]))
        self.n_steps += count
        return start

    def _sums(self, rows: csr_array) -> int:
        """Many short sums go term by term: each row's first term, then its second, and so on."""
        (rows := rows.copy()).sum_duplicates()  # A scalar step needs rising slots.
        count = rows.shape[0]
        if count >= _MIN_VECTOR:
            is_common = np.bincount(rows.indices, minlength=self.size) > _MIN_SHARE * count
            is_own = ~is_common[rows.indices]
            row = np.repeat(np.arange(count), np.diff(rows.indptr))[is_own]
            rank = np.arange(len(row)) - np.searchsorted(row, row)
            depth = rank.max(initial=-1) + 1
        if count < _MIN_VECTOR or depth * count > _MAX_PADDING * len(row) + count or depth > count:
            ends = self._listed(rows.indices, rows.data) + rows.indptr
            return self._steps(SUM, np.column_stack([ends[:-1], ends[1:], np.zeros(count, int)]))
        places, weights = np.full((depth, count), ONE), np.zeros((depth, count))
        places[rank, row], weights[rank, row] = rows.indices[is_own], rows.data[is_own]
        runs = [(passes.ADD_RUN, self._run(each)) for each in places]
        common = np.flatnonzero(is_common)
        runs += [(passes.ADD_ONE, int(place)) for place in common]
        start = self._pass(passes.CLEAR, count)
        for (kind, first), own in zip(runs, [*weights, *rows[:, common].T.toarray()], strict=True):
            self.passes.append([kind, start, count, first, self._listed(np.zeros(count, int), own)])
        return start
