"""A model's density over some of its parameters, with the others integrated out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from bayesaudit.inference.collapse import kernels, simd
from bayesaudit.inference.collapse.compression import Rotation, rotated
from bayesaudit.inference.collapse.conjugate import ConjugatePair
from bayesaudit.inference.collapse.gaussians import GaussianTerm
from bayesaudit.inference.collapse.instructions import STEP_WIDTH
from bayesaudit.inference.collapse.linear_forms import LinearForm
from bayesaudit.inference.collapse.sparse_qr import SparsityPattern, sparsest_first
from bayesaudit.inference.collapse.structure import Structure
from bayesaudit.inference.collapse.tape import FREE, Tape, contiguous
from bayesaudit.models.pymc.tensors import Tensor
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import for_each_block
from bayesaudit.numerics.logspace import LOG_2PI

# What an interpreted instruction and a row cost, in units of one multiplication and addition.
STEP_COST, ROW_COST = 6, 10
_MIN_THREADED_COST = 1.6e7
_MIN_WIDTH, _MAX_WIDTH, _SIMD_CELLS = 8, 64, 1 << 20


@dataclass(frozen=True, eq=False)
class System:
    """Points are values of the `free` inputs. With nothing integrated out, that is all of them."""

    structure: Structure
    coefficients: list[Tensor] = field(default_factory=list)
    pairs: list[ConjugatePair] = field(default_factory=list)

    @cached_property
    def remaining(self) -> list[Tensor]:
        """The variables that are not integrated out."""
        gone = {*self.coefficients, *(pair.variable for pair in self.pairs)}
        return [rv for rv in self.structure.reader.spans if rv not in gone]

    @cached_property
    def free(self) -> Positions:
        """Their positions among PyMC's unconstrained parameters."""
        return self.structure.reader.positions(self.remaining)

    @property
    def tape(self) -> Tape:
        """The structure's."""
        return self.structure.reader.tape

    @cached_property
    def gaussian(self) -> Positions:
        """The coefficients' positions, in the order of the factor's columns."""
        positions = self.structure.reader.positions(self.coefficients)
        owners = self.tape.owners(positions)[self._gaussian_term.residuals.rows.indices]
        return positions[np.argsort(sparsest_first(owners[owners != FREE], len(positions)))]

    @cached_property
    def data(self) -> Vector:
        """For `kernels.density_kernel`."""
        return self._packed(self._needed)

    @property
    def n_steps(self) -> int:
        """How many instructions one evaluation interprets."""
        return len(self.tape.program(self._needed)[0]) // STEP_WIDTH

    @cached_property
    def cost(self) -> float:
        """Roughly how many multiplications one evaluation takes."""
        rows = self._rotated[0].residuals.rows
        factorising = 2 * self._pattern.work if self.coefficients else 0.0
        return factorising + rows.nnz + ROW_COST * rows.shape[0] + STEP_COST * self.n_steps

    @property
    def hidden(self) -> Mask:
        """The slots of which `moments` can't be had, although they are linear."""
        rotation = self._rotated[1]
        return rotation.hidden(self.tape) if rotation else np.zeros(self.tape.size, dtype=bool)

    def log_density(self, points: Matrix) -> Vector:
        """With every constant, so that its integral is the evidence."""
        points, data, found = contiguous(points), self.data, np.empty(len(points))

        def fill(block: slice) -> None:
            found[block] = simd.factorise(points[block], data)[0]

        self._in_blocks(fill, len(points))
        return found

    def values(self, points: Matrix, slots: Array) -> Array:
        """Slots that depend on the free inputs alone, shaped (points, *slots.shape)."""
        return self.tape.values(points, slots, self.free)

    def moments(self, points: Matrix, form: LinearForm) -> tuple[Matrix, Matrix]:
        """Means and variances given each point, of a form that is affine in the coefficients."""
        rows = (rotation.of(form) if (rotation := self._rotated[1]) else form).rows
        data = self._packed(np.concatenate([self._needed, rows.indices]))
        parts = rows.indptr.astype(np.intp), rows.indices.astype(np.intp), rows.data
        points = contiguous(points)
        means, variances = np.empty((2, form.size, len(points)))

        def fill(block: slice) -> None:
            _, values, factor = simd.factorise(points[block], data)
            means[:, block], variances[:, block] = simd.moments(values, factor, data, *parts)

        self._in_blocks(fill, len(points))
        return means.T, variances.T

    def completed(
        self,
        points: Matrix,
        rng: np.random.Generator,
        spread: Array | None = None,
        normals: Matrix | None = None,
    ) -> tuple[Matrix, Vector]:
        """All of PyMC's unconstrained parameters, and the log density of those that were drawn.

        They are drawn exactly, given each point, unless the coefficients are given a ``spread``,
        or the standard ``normals`` to be made from, which are overwritten.
        """
        points, log_density = contiguous(points), np.zeros(len(points))
        whole = np.empty((len(points), self.tape.n_inputs)) if normals is None else normals
        if self.coefficients:
            if normals is None:
                rng.standard_normal(out=whole)
            if spread is not None:
                whole *= spread
            log_density = self._drawn(points, whole)
        whole[:, self.free] = points
        for pair in self.pairs:
            values, its_density = pair.draw(rng, self.values(points, pair.prior) + pair.totals)
            whole[:, self.structure.reader.spans[pair.variable]] = values
            log_density += its_density
        return whole, log_density

    def undetermined(self, points: Matrix) -> list[Tensor]:
        """The coefficients that the others leave no digits to tell apart, at any of the points."""
        starts, columns = self._pattern.starts, self._pattern.columns
        is_lost = np.zeros(self.tape.n_inputs, dtype=bool)
        for factor in simd.factorise(contiguous(points), self.data)[2].T:
            diagonal, factor[starts[:-1]] = factor[starts[:-1]], 1.0
            sizes = np.bincount(columns, np.repeat(diagonal, np.diff(starts)) * factor * factor)
            is_lost[self.gaussian] |= ~(diagonal > 1e-24 * sizes)[:-1]
        return self.structure.reader.touched(is_lost)

    def _drawn(self, points: Matrix, whole: Matrix) -> Vector:
        """Turn the standard normals in ``whole`` into coefficients, and give their log density."""
        data, log_density, shared = self.data, np.empty(len(points)), None
        if not len(self.free):
            shared = np.repeat(simd.factorise(points[:1], data)[2], self._simd_width, axis=1)

        def fill(block: slice) -> None:
            factor = simd.factorise(points[block], data)[2] if shared is None else shared
            log_density[block] = simd.draw(factor, data, whole[block], self.gaussian)

        self._in_blocks(fill, len(points))
        if rotation := self._rotated[1]:
            whole[:, rotation.inputs] = whole.take(rotation.inputs, axis=1) @ rotation.basis.T
        return log_density - self._log_volume

    @cached_property
    def _rotated(self) -> tuple[GaussianTerm, Rotation | None]:
        structure = self.structure
        positions = structure.reader.positions(self.coefficients)
        return rotated(structure.gaussian, len(structure.compressed_likelihood.noise), positions)

    @cached_property
    def _gaussian_term(self) -> GaussianTerm:
        """What a row holds besides coefficients is summed on the tape, which is quicker at it."""
        term = self._rotated[0]
        is_free = self.tape.owners(self.structure.reader.positions(self.coefficients)) == FREE
        offsets = term.residuals.within(is_free)
        if offsets.lengths.max(initial=0) <= 1:
            return term
        return replace(term, residuals=term.residuals.within(~is_free) + offsets.condensed())

    @property
    def _log_volume(self) -> float:
        """What the kernels leave out of the integral over the coefficients."""
        rotation = self._rotated[1]
        return len(self.gaussian) * LOG_2PI / 2 + (rotation.log_determinant if rotation else 0.0)

    @cached_property
    def _rest(self) -> int:
        return int((self.structure.rest(self.pairs) + self._log_volume).slots())

    @cached_property
    def _needed(self) -> Positions:
        term = self._gaussian_term
        return np.concatenate([[self._rest], term.noise, term.residuals.rows.indices])

    def _places(self) -> Positions:
        """Each slot's column; the last is for those that hold no coefficient."""
        owners = self.tape.owners(self.gaussian)
        return np.where(owners < 0, len(self.gaussian), owners)

    @cached_property
    def _pattern(self) -> SparsityPattern:
        rows, width = self._gaussian_term.residuals.rows, len(self.gaussian) + 1
        # Every row is given the last column, so that every path through R ends there.
        places = np.insert(self._places()[rows.indices], rows.indptr[1:], width - 1)
        starts = rows.indptr + np.arange(len(rows.indptr))
        return SparsityPattern.of(
            csr_array((np.ones(len(places)), places, starts), (rows.shape[0], width))
        )

    def _packed(self, outputs: Positions) -> Vector:
        tape, rows, pattern = self.tape, self._gaussian_term.residuals.rows, self._pattern
        steps, terms, weights = tape.program(outputs)
        integers = [np.array([tape.size, tape.n_inputs, self._rest]), self.free, steps, terms]
        integers += [rows.indptr, rows.indices, self._gaussian_term.noise]
        integers += [self._places(), pattern.starts, pattern.columns]
        return kernels.pack(integers, [weights, rows.data])

    @property
    def _simd_width(self) -> int:
        """How many points are worked on side by side."""
        fitting = _SIMD_CELLS // (self.tape.size + len(self._pattern.columns))
        return min(max(fitting - fitting % _MIN_WIDTH, _MIN_WIDTH), _MAX_WIDTH)

    def _in_blocks(self, fill: Callable[[slice], None], count: int) -> None:
        """On all cores, if there is enough to do."""
        step = self._simd_width
        blocks = [slice(at, at + step) for at in range(0, count, step)]
        if count * self.cost > _MIN_THREADED_COST:
            for_each_block(fill, blocks)
        else:
            for block in blocks:
                fill(block)
