"""New axes for a dense block of coefficients, on which they are independent of one another.

Where a block has one prior scale and meets one noise scale, the singular vectors of its design
diagonalise it whatever those scales are. A factorisation then costs p steps instead of p³.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from bayesaudit.inference.collapse.factors import Factor
from bayesaudit.inference.collapse.forms import Form, sparse_rows
from bayesaudit.inference.collapse.tape import Tape
from bayesaudit.numerics.arrays import Mask, Matrix, Positions

_FEWEST, _MOST = 12, 5000
_DENSE_SHARE = 0.25
# Singular values are accurate beside the largest, so a column of a far other size stays as it is.
_SIZE_RATIO = 1e3


@dataclass(frozen=True, eq=False)
class Rotation:
    """The block is ``basis`` times its new coordinates, which take over its inputs and slots."""

    inputs: Positions
    basis: Matrix
    log_determinant: float
    families: dict[int, Positions]
    """For each multiplier, a slot for each coefficient of the block that holds their product."""

    def of(self, form: Form) -> Form:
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
        return Form(tape, form.shape, total)

    def hidden(self, tape: Tape) -> Mask:
        """The slots that hold a multiple of the block for which there is no family."""
        members, multipliers = tape.multiples(self.inputs)
        return (members >= 0) & ~np.isin(multipliers, list(self.families))


def rotated(factor: Factor, n_data: int, coefficients: Positions) -> tuple[Factor, Rotation | None]:
    """The same factor on new axes, if it has such a block. Its first rows are the likelihood's."""
    tape, rows = factor.residuals.tape, factor.residuals.widened()
    if min(len(coefficients), int(factor.residuals.lengths.max(initial=0))) < _FEWEST:
        return factor, None
    inputs = _largest_block(factor, n_data, coefficients)
    if not _FEWEST <= len(inputs) <= _MOST:
        return factor, None
    block = _gathered(rows, tape.multiples(inputs)[0], len(inputs))
    prior_sds = 1 / abs(block[n_data:].sum(axis=0))
    sizes = np.sqrt(block[:n_data].power(2).sum(axis=0)) * prior_sds
    is_alike = np.abs(np.log(sizes / np.median(sizes))) < np.log(_SIZE_RATIO)
    inputs, block, prior_sds = inputs[is_alike], block[:, is_alike], prior_sds[is_alike]

    members, multipliers = tape.multiples(inputs)
    others = factor.residuals.within(members < 0).widened()
    data = np.flatnonzero(np.diff(block.indptr)[:n_data])
    priors = n_data + block[n_data:].tocsc().indices
    border = np.unique(others[np.concatenate([data, priors])].indices)
    size, is_dense = len(inputs), block.nnz > _DENSE_SHARE * len(data) * len(inputs) + len(inputs)
    if not (is_dense and len(border) < size == len(set(priors)) and len(data) < 3 * size):
        return factor, None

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
    residuals = Form(tape, factor.residuals.shape, sparse.vstack([*parts, rows[kept]], "csr"))
    log_determinant = float(np.log(prior_sds).sum())
    noise = factor.noise[np.concatenate([data, priors, kept])]
    rotation = Rotation(inputs, prior_sds[:, None] * right.T, log_determinant, families)
    return Factor(residuals, noise, factor.log_scale), rotation


def _largest_block(factor: Factor, n_data: int, coefficients: Positions) -> Positions:
    """The most coefficients that share their scales, each with a prior of one row."""
    tape, entries = factor.residuals.tape, factor.residuals.rows.tocoo()
    members, multipliers = tape.multiples(coefficients)
    row, slot = (each[members[entries.col] >= 0] for each in entries.coords)
    member, is_prior = members[slot], (row >= n_data).astype(np.intp)
    key = np.where(multipliers[slot] < 0, -1, factor.noise[row] * tape.size + multipliers[slot])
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
