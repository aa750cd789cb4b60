"""The same Gaussian term, made cheaper: with fewer rows, or on axes that make it diagonal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csr_array

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.gaussians import GaussianTerm
from bayesaudit.inference.collapse.linear_forms import LinearForm, sparse_rows
from bayesaudit.inference.collapse.sparse_qr import SparsityPattern, sparsest_first
from bayesaudit.inference.collapse.tape import Tape
from bayesaudit.numerics.arrays import Mask, Matrix, Positions
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.linear_algebra import triangular

_MIN_DENSE_SHARE = 0.25
_MAX_DENSE_SCALES = 32
# In passes over the rows; a sampler makes tens of thousands.
_MAX_PASSES = 2000

_MIN_BLOCK, _MAX_BLOCK = 12, 5000
# Singular values are accurate beside the largest, so a column of a far other size stays as it is.
_MAX_SIZE_RATIO = 1e3


def compressed(term: GaussianTerm) -> GaussianTerm:
    """With as few rows as columns for each noise scale; or as it is, if nothing would be gained."""
    rows, tape = term.residuals.rows, term.residuals.tape
    used = np.flatnonzero(np.bincount(rows.indices))
    groups, scales = pd.factorize(term.noise, sort=True)
    if rows.shape[0] <= max(len(used), len(scales)) or not len(used):
        return term
    if len(scales) <= _MAX_DENSE_SCALES and rows.nnz >= _MIN_DENSE_SHARE * rows.shape[0] * len(
        used
    ):
        parts = [_dense_factor(rows[groups == k], used) for k in range(len(scales))]
        fewer = sparse.vstack(parts, format="csr")
        noise = np.repeat(scales, [part.shape[0] for part in parts])
    else:
        try:
            fewer, groups = _sparse_factor(rows, groups)
        except Obstacle:
            return term
        noise = scales[groups]
    if fewer.nnz >= rows.nnz:
        return term
    return GaussianTerm(LinearForm(tape, (len(noise),), fewer), noise, term.log_scale)


def _dense_factor(rows: csr_array, used: Positions) -> csr_array:
    """The rows are factorised about the first, so that a column far from zero keeps its digits."""
    origin, factors = rows[:1][:, used].toarray(), []
    for block in row_blocks(rows.shape[0], len(used), cells=max(1 << 18, 8 * len(used) ** 2)):
        offsets = rows[block][:, used].toarray() - origin
        factors.append(triangular(np.insert(offsets, 0, 1.0, axis=1)))
    factor = triangular(*factors)
    held = sparse_rows(triangular(factor[:, :1] * origin + factor[:, 1:]))
    return csr_array((held.data, used[held.indices], held.indptr), (held.shape[0], rows.shape[1]))


def _sparse_factor(rows: csr_array, groups: Positions) -> tuple[csr_array, Positions]:
    """Each group gets columns of its own, so that one factorisation serves them all."""
    count, width = rows.shape
    keys = np.repeat(groups, np.diff(rows.indptr)) * width + rows.indices
    columns, keys = pd.factorize(keys, sort=True)
    if len(keys) >= count:
        raise Obstacle("it has no more rows than columns")
    places = sparsest_first(columns, len(keys))
    apart = csr_array((rows.data, places[columns], rows.indptr), (count, len(keys)))
    pattern = SparsityPattern.of(apart)
    if len(pattern.columns) >= rows.nnz or pattern.work > _MAX_PASSES * rows.nnz:
        raise Obstacle("its factor would fill in")
    factor = pattern.factor(apart)
    factor.eliminate_zeros()
    owners, slots = np.divmod(keys[np.argsort(places)], width)
    fewer = csr_array((factor.data, slots[factor.indices], factor.indptr), (len(keys), width))
    is_used = np.diff(fewer.indptr) > 0
    return fewer[is_used], owners[is_used]


@dataclass(frozen=True, eq=False)
class Rotation:
    """The block is ``basis`` times its new coordinates, which take over its inputs and slots.

    Where a dense block of coefficients has one prior scale and meets one noise scale, the singular
    vectors of its design diagonalise it whatever those scales are. A factorisation then costs p
    steps instead of p³.
    """

    inputs: Positions
    basis: Matrix
    log_determinant: float
    families: dict[int, Positions]
    """For each multiplier, a slot for each coefficient of the block that holds their product."""

    def of(self, form: LinearForm) -> LinearForm:
        """The same values from the new coordinates. It must hold no `hidden` slot."""
        tape, rows = form.tape, form.widened()
        members, multipliers = tape.multiples(self.inputs)
        total = form.within(members < 0).widened()
        for multiplier, slots in self.families.items():
            part = _gathered(rows, np.where(multipliers == multiplier, members, -1), len(slots))
            if part.nnz:
                is_dense = part.nnz > 0.02 * part.shape[0] * part.shape[1]
                turned = (part.toarray() if is_dense else part) @ self.basis
                total += _gathered(sparse_rows(turned), slots, tape.size)
        return LinearForm(tape, form.shape, total)

    def hidden(self, tape: Tape) -> Mask:
        """The slots that hold a multiple of the block for which there is no family."""
        members, multipliers = tape.multiples(self.inputs)
        return (members >= 0) & ~np.isin(multipliers, list(self.families))


def rotated(
    term: GaussianTerm, n_data: int, coefficients: Positions
) -> tuple[GaussianTerm, Rotation | None]:
    """The same term on new axes, if it has such a block. Its first rows are the likelihood's."""
    tape, rows = term.residuals.tape, term.residuals.widened()
    if min(len(coefficients), int(term.residuals.lengths.max(initial=0))) < _MIN_BLOCK:
        return term, None
    inputs = _largest_block(term, n_data, coefficients)
    if not _MIN_BLOCK <= len(inputs) <= _MAX_BLOCK:
        return term, None
    block = _gathered(rows, tape.multiples(inputs)[0], len(inputs))
    prior_sds = 1 / abs(block[n_data:].sum(axis=0))
    sizes = np.sqrt(block[:n_data].power(2).sum(axis=0)) * prior_sds
    is_alike = np.abs(np.log(sizes / np.median(sizes))) < np.log(_MAX_SIZE_RATIO)
    inputs, block, prior_sds = inputs[is_alike], block[:, is_alike], prior_sds[is_alike]

    members, multipliers = tape.multiples(inputs)
    others = term.residuals.within(members < 0).widened()
    data = np.flatnonzero(np.diff(block.indptr)[:n_data])
    priors = n_data + block[n_data:].tocsc().indices
    border = np.unique(others[np.concatenate([data, priors])].indices)
    size, is_dense = (
        len(inputs),
        block.nnz > _MIN_DENSE_SHARE * len(data) * len(inputs) + len(inputs),
    )
    if not (is_dense and len(border) < size == len(set(priors)) and len(data) < 3 * size):
        return term, None

    left, singular, right = np.linalg.svd(block[data].toarray() * prior_sds)
    signs = np.sign(block[priors].diagonal())
    held = np.unique(rows.indices[members[rows.indices] >= 0])
    families, parts = {}, []
    for own, turn, diagonal in ((data, left.T, singular), (priors, right * signs, np.ones(size))):
        multiplier = int(multipliers[rows[own[:1]].indices].max())
        slots = families[multiplier] = np.empty(size, dtype=np.intp)
        family = held[multipliers[held] == multiplier]
        slots[members[family]] = family
        core = sparse.diags_array(diagonal, shape=(len(own), size), format="csr")
        edge = sparse_rows(turn @ others[own][:, border].toarray())
        parts.append(_gathered(core, slots, tape.size) + _gathered(edge, border, tape.size))
    kept = np.setdiff1d(np.arange(rows.shape[0]), np.concatenate([data, priors]))
    residuals = LinearForm(tape, term.residuals.shape, sparse.vstack([*parts, rows[kept]], "csr"))
    log_determinant = float(np.log(prior_sds).sum())
    noise = term.noise[np.concatenate([data, priors, kept])]
    rotation = Rotation(inputs, prior_sds[:, None] * right.T, log_determinant, families)
    return GaussianTerm(residuals, noise, term.log_scale), rotation


def _largest_block(term: GaussianTerm, n_data: int, coefficients: Positions) -> Positions:
    """The most coefficients that share their scales, each with a prior of one row."""
    tape, entries = term.residuals.tape, term.residuals.rows.tocoo()
    members, multipliers = tape.multiples(coefficients)
    row, slot = (each[members[entries.col] >= 0] for each in entries.coords)
    member, is_prior = members[slot], (row >= n_data).astype(np.intp)
    key = np.where(multipliers[slot] < 0, -1, term.noise[row] * tape.size + multipliers[slot])
    keys = np.full((len(coefficients), 2), -1)
    keys[member, is_prior] = key
    fits = (keys >= 0).all(axis=1) & (np.bincount(member, is_prior, len(keys)) == 1)
    fits[member[key != keys[member, is_prior]]] = False
    kinds = np.unique(keys[fits] @ [1, 1j], return_inverse=True)[1]
    return coefficients[fits][kinds == np.bincount(kinds, minlength=1).argmax()]


def _gathered(rows: csr_array, places: Positions, width: int) -> csr_array:
    """With each column added into its place, or left out if that is negative."""
    own = np.flatnonzero(places >= 0)
    return rows @ csr_array((np.ones(len(own)), (own, places[own])), (len(places), width))
