"""A linear form in standard normals and global parameters, sorted into a predictor's terms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.linear_forms import LinearForm, positions_in
from bayesaudit.inference.collapse.tape import FREE, ONE, Tape
from bayesaudit.models.glm.predictor import EffectTerm, GroupTerm, SmoothTerm
from bayesaudit.numerics.arrays import Matrix, Positions, Vector

MAX_WIDTH = 16
"""The most effects that a level may have."""
MIN_KNOWN_LEVELS = 32
"""Fewer effects than this, with a known sd, are cheaper as columns of X."""
_MAX_MULTIPLIERS, _MAX_SMOOTH = 64, 300
# A dense design may hold this many numbers, and so many more for each one that is not zero.
_FEW_CELLS, _MAX_SPARSITY = 200_000, 40


@dataclass(frozen=True, eq=False)
class Term:
    """One term of a `LatentGaussian`."""

    design: EffectTerm
    inputs: Positions
    """Which of the tape's inputs z is, shaped (q, J)."""
    loadings: Positions


@dataclass(frozen=True, eq=False)
class Effects:
    """J standard normals, of which a row takes one at most; or else all, by way of a basis."""

    inputs: Positions
    levels: Positions | None
    """−1 where a row takes none."""
    columns: dict[int, Matrix]
    """For each slot that multiplies them, their covariate or their basis."""


def effects_of(eta: LinearForm, inputs: Positions) -> list[Effects] | None:
    """One variable's part of η, which is linear in it. None if it is better left global."""
    tape, entries = eta.tape, eta.rows.tocoo(copy=False)
    owners = tape.owners(inputs.ravel())
    is_own = (owners != FREE)[entries.col]
    row, slot, weight = entries.row[is_own], entries.col[is_own], entries.data[is_own]
    used = np.flatnonzero(np.bincount(slot))
    multipliers, codes = np.unique(_multipliers(tape, used, owners), return_inverse=True)
    is_known = bool((multipliers == ONE).all())
    if not 0 < len(multipliers) <= _MAX_MULTIPLIERS or (is_known and len(used) < MIN_KNOWN_LEVELS):
        return None
    code_of = np.zeros(tape.size, dtype=np.intp)
    code_of[used] = codes

    def n_columns(at: Positions) -> tuple[int, int]:
        which = np.argsort(at, axis=None)[owners[used]] // at.shape[1]
        return len(np.unique(which * len(multipliers) + codes)), -len(at)

    flat = positions_in(inputs.shape)
    ways = [np.moveaxis(flat, axis, 0).reshape(size, -1) for axis, size in enumerate(flat.shape)]
    ways = [at for at in [flat.reshape(1, -1), *ways] if len(at) <= MAX_WIDTH and at.shape[1] > 1]
    member, code = owners[slot], code_of[slot]
    for at in sorted(ways, key=n_columns):
        which, level = np.divmod(np.argsort(at, axis=None)[member], at.shape[1])
        levels = np.full((len(at), eta.size), -1)
        levels[which, row] = level
        if (levels[which, row] != level).any() or n_columns(at)[0] > MAX_WIDTH * len(at):
            continue
        found = [Effects(*each, {}) for each in zip(inputs.ravel()[at], levels, strict=True)]
        keys = which * len(multipliers) + code
        for key in np.flatnonzero(np.bincount(keys)):
            (k, m), chosen = divmod(key, len(multipliers)), keys == key
            found[k].columns[multipliers[m]] = np.bincount(row[chosen], weight[chosen], eta.size)
        return found
    if is_known or len(multipliers) > 1 or inputs.size > _MAX_SMOOTH:
        return None
    basis = _dense(coo_array((weight, (row, member)), shape=(eta.size, inputs.size)))
    return [Effects(inputs.ravel(), None, {multipliers[0]: basis})]


def terms_of(tape: Tape, effects: list[Effects]) -> list[Term]:
    """Effects that have the same levels become one term, whichever variables they came from."""
    groups: list[tuple[Positions, list[Effects]]] = []
    smooths = []
    for each in effects:
        if each.levels is None:
            ((multiplier, basis),) = each.columns.items()
            smooths.append(Term(SmoothTerm(basis), each.inputs[None], np.array([[multiplier]])))
            continue
        for levels, members in groups:
            fits = len(members) < MAX_WIDTH and len(members[0].inputs) == len(each.inputs)
            if fits and ((levels == each.levels) | (np.minimum(levels, each.levels) < 0)).all():
                np.maximum(levels, each.levels, out=levels)
                members.append(each)
                break
        else:
            groups.append((each.levels, [each]))
    return [_group_term(tape, *group) for group in groups] + smooths


def _group_term(tape: Tape, levels: Positions, members: list[Effects]) -> Term:
    covariates: list[Vector] = []
    entries = []
    for k, each in enumerate(members):
        for multiplier, column in (each.columns or {ONE: np.zeros(len(levels))}).items():
            size = column[np.abs(column).argmax()] or 1.0
            column /= size
            alike = (a for a, x in enumerate(covariates) if np.allclose(x, column, 1e-14, 0))
            if (at := next(alike, len(covariates))) == len(covariates):
                covariates.append(column)
            entries.append((at * len(members) + k, multiplier, size))
    targets, slots, sizes = map(np.array, zip(*entries, strict=True))
    shape = (len(covariates), len(members))
    loadings = LinearForm.of_slots(tape, slots, sizes).summed_into(targets, shape).slots()
    design = GroupTerm(np.maximum(levels, 0), np.column_stack(covariates), len(members[0].inputs))
    return Term(design, np.array([each.inputs for each in members]), loadings)


def fixed_part(eta: LinearForm, effects: Positions) -> tuple[Vector, Matrix, Positions]:
    """The offset, X and the slots of β: what η holds besides these inputs."""
    rows = eta.widened()
    is_used = np.bincount(rows.indices, minlength=eta.tape.size) > 0
    slots = np.flatnonzero(is_used & (eta.tape.owners(effects) == FREE))
    slots = slots[slots != ONE]
    return rows[:, [ONE]].toarray().ravel(), _dense(rows[:, slots]), slots


def _dense(design: coo_array) -> Matrix:
    if np.prod(design.shape) > _FEW_CELLS + _MAX_SPARSITY * design.nnz:
        raise Obstacle("its effects are many, and not independent Gaussians")
    return np.asarray(design.toarray())


def _multipliers(tape: Tape, slots: Positions, owners: Positions) -> Positions:
    """Each slot is a product with one owner among its factors. These are the others' product."""
    product = LinearForm.of(tape, np.ones(len(slots)))
    while (is_product := slots > tape.n_inputs).any():
        first, second = tape.operands(slots)[:, :2].T
        is_first = owners[first] != FREE
        other = np.where(is_product, np.where(is_first, second, first), ONE)
        slots = np.where(is_product, np.where(is_first, first, second), slots)
        product = product.times(LinearForm.of_slots(tape, other))
    return product.slots()
