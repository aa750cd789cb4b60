"""A model's density over some of its parameters, with the others integrated out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from bayesaudit.data.arrays import Array, Matrix, Positions, Vector
from bayesaudit.models.accelerate import kernels, lanes
from bayesaudit.models.accelerate.forms import Form
from bayesaudit.models.accelerate.instructions import STEP_WIDTH
from bayesaudit.models.accelerate.pairs import Pair
from bayesaudit.models.accelerate.sparse_qr import Pattern, sparsest_first
from bayesaudit.models.accelerate.structure import Structure
from bayesaudit.models.accelerate.tape import FREE
from bayesaudit.models.blocks import for_each_block
from bayesaudit.models.logspace import LOG_2PI
from bayesaudit.models.pymc_model.program import Tensor

# What an interpreted instruction and a row cost, in units of one multiplication and addition.
STEP_COST, ROW_COST = 6, 10
_WORTH_THREADS = 4e6


@dataclass(frozen=True, eq=False)
class System:
    """Points are values of the `free` inputs. With nothing integrated out, that is all of them."""

    structure: Structure
    coefficients: list[Tensor] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)

    @cached_property
    def remaining(self) -> list[Tensor]:
        """The variables that are not integrated out."""
        gone = {*self.coefficients, *(pair.variable for pair in self.pairs)}
        return [rv for rv in self.structure.source.spans if rv not in gone]

    @cached_property
    def free(self) -> Positions:
        """Their positions among PyMC's unconstrained parameters."""
        return self.structure.source.positions(self.remaining)

    @cached_property
    def gaussian(self) -> Positions:
        """The coefficients' positions, in the order of the factor's columns."""
        source = self.structure.source
        positions = source.positions(self.coefficients)
        owners = source.tape.owners(positions)[self.structure.gaussian.residuals.rows.indices]
        return positions[np.argsort(sparsest_first(owners[owners != FREE], len(positions)))]

    @cached_property
    def data(self) -> Vector:
        """For `kernels.density_kernel`."""
        return self._packed(self._needed)

    @property
    def n_steps(self) -> int:
        """How many instructions one evaluation interprets."""
        return len(self.structure.source.tape.program(self._needed)[0]) // STEP_WIDTH

    @cached_property
    def cost(self) -> float:
        """Roughly how many multiplications one evaluation takes."""
        rows = self.structure.gaussian.residuals.rows
        factorising = 2 * self._pattern.work if self.coefficients else 0.0
        return factorising + rows.nnz + ROW_COST * rows.shape[0] + STEP_COST * self.n_steps

    def log_density(self, points: Matrix) -> Vector:
        """With every constant, so that its integral is the evidence."""
        return self._conditioned(points, np.empty((len(points), 0)))[0]

    def values(self, points: Matrix, slots: Array) -> Array:
        """Slots that depend on the free inputs alone, shaped (points, *slots.shape)."""
        flat = np.ascontiguousarray(slots, dtype=np.intp).ravel()
        found = kernels.slot_values(_contiguous(points), self._packed(flat), flat)
        return found.reshape(len(points), *slots.shape)

    def moments(self, points: Matrix, form: Form) -> tuple[Matrix, Matrix]:
        """Means and variances given each point, of a form that is affine in the coefficients."""
        rows = form.rows
        data = self._packed(np.concatenate([self._needed, rows.indices]))
        indptr, indices = rows.indptr.astype(np.intp), rows.indices.astype(np.intp)
        points, found = _contiguous(points), np.empty((2, len(points), form.size))

        def fill(block: slice) -> None:
            found[:, block] = kernels.moments(points[block], data, indptr, indices, rows.data)

        _in_blocks(fill, len(points), 1 + len(points) // 16, self.cost)
        return found[0], found[1]

    def completed(
        self, points: Matrix, rng: np.random.Generator, spread: Array | float = 1.0
    ) -> tuple[Matrix, Vector]:
        """All of PyMC's unconstrained parameters, and the log density of those that were drawn.

        They are drawn exactly, given each point, unless the coefficients' ``spread`` is changed.
        """
        source = self.structure.source
        whole = np.empty((len(points), source.tape.n_inputs))
        whole[:, self.free] = points
        drawn = rng.standard_normal((len(points), len(self.gaussian))) * spread
        log_density = -0.5 * (np.einsum("ij,ij->i", drawn, drawn) + drawn.shape[1] * LOG_2PI)
        if self.coefficients:
            log_density += self._conditioned(points, drawn)[1]
            whole[:, self.gaussian] = drawn
        for pair in self.pairs:
            values, its_density = pair.draw(rng, self.values(points, pair.prior) + pair.totals)
            whole[:, source.spans[pair.variable]] = values
            log_density += its_density
        return whole, log_density

    def undetermined(self, point: Vector) -> list[Tensor]:
        """The coefficients that the others leave no digits to tell apart."""
        factor, p = self.structure.gaussian, len(self.gaussian)
        rows = factor.residuals.rows
        values = np.zeros(self._needed[-1] + 1)
        values[self._needed] = kernels.slot_values(
            _contiguous(point[None]), self.data, self._needed
        )
        entries = (
            rows.data
            * values[rows.indices]
            / np.repeat(values[factor.noise], factor.residuals.lengths)
        )
        matrix = csr_array(
            (entries, self._places()[rows.indices], rows.indptr.copy()), (rows.shape[0], p + 1)
        )
        matrix.sum_duplicates()
        sizes = np.sqrt(np.bincount(matrix.indices, matrix.data**2, p + 1))
        is_lost = np.zeros(self.structure.source.tape.n_inputs, dtype=bool)
        is_lost[self.gaussian] = ~(self._pattern.factor(matrix).diagonal() > 1e-12 * sizes)[:p]
        return self.structure.source.touched(is_lost)

    def _conditioned(self, points: Matrix, normals: Matrix) -> Matrix:
        """`kernels.condition`. With nothing free, one factorisation serves every point."""
        points, data, found = _contiguous(points), self.data, np.empty((2, len(points)))

        step = lanes.lanes_for(self.structure.source.tape.size + len(self._pattern.columns))
        condition = lanes.condition
        if not len(self.free):
            condition, step = kernels.condition, max(len(points), 1)
        elif min(step, len(points)) < lanes.FEWEST_LANES:
            condition, step = kernels.condition, 1 + len(points) // 16

        def fill(block: slice) -> None:
            found[:, block] = condition(points[block], data, normals[block])

        _in_blocks(fill, len(points), step, self.cost / (4 if condition is lanes.condition else 1))
        return found

    @cached_property
    def _rest(self) -> int:
        return int(self.structure.rest(self.pairs).slots())

    @cached_property
    def _needed(self) -> Positions:
        factor = self.structure.gaussian
        return np.unique(
            np.concatenate([[self._rest], factor.noise, factor.residuals.rows.indices])
        )

    def _places(self) -> Positions:
        """Each slot's column; the last is for those that hold no coefficient."""
        owners = self.structure.source.tape.owners(self.gaussian)
        return np.where(owners < 0, len(self.gaussian), owners)

    @cached_property
    def _pattern(self) -> Pattern:
        rows, width = self.structure.gaussian.residuals.rows, len(self.gaussian) + 1
        held = (np.ones(rows.nnz), self._places()[rows.indices], rows.indptr)
        return Pattern.of(csr_array(held, (rows.shape[0], width)), with_last=True)

    def _packed(self, outputs: Positions) -> Vector:
        tape, factor, rest = self.structure.source.tape, self.structure.gaussian, self._rest
        rows = factor.residuals.rows
        return kernels.pack(
            np.array([tape.size, tape.n_inputs, rest]),
            self.free,
            *tape.program(outputs),
            rows.indptr,
            rows.indices,
            rows.data,
            factor.noise,
            self._places(),
            self._pattern.starts,
            self._pattern.columns,
        )


def _in_blocks(fill: Callable[[slice], None], count: int, step: int, cost: float) -> None:
    """On all cores, if there is enough to do."""
    blocks = [slice(at, at + step) for at in range(0, count, step)]
    if count * cost > _WORTH_THREADS:
        for_each_block(fill, blocks)
    else:
        for block in blocks:
            fill(block)


def _contiguous(points: Matrix) -> Matrix:
    return np.array(points, dtype=np.float64, order="C")
