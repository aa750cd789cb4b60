"""Coordinates in which a latent Gaussian model's posterior is nearly a standard normal.

The rows' log likelihood is replaced by a quadratic, and each block is written as its conditional
mean given the earlier blocks plus its conditional sd times a coordinate. The quadratic only shapes
the coordinates: the kernel keeps the true likelihood, so a poor one costs time and not accuracy.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaudit.inference.multilevel import programs
from bayesaudit.inference.multilevel.elimination import Elimination, by_level, level_blocks
from bayesaudit.inference.multilevel.ordering import Block, Ordering
from bayesaudit.inference.multilevel.rows import BLOCK_ROWS, packed_entries
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.cholesky import inverse_root
from bayesaudit.numerics.derivatives import STEP
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.numerics.native import packed

_MIN_DIAGONAL, _MIN_EIGENVALUE = 1e-2, 1e-10


@dataclass(frozen=True, eq=False)
class ResidualMap:
    """What is left to whiten. From the sampler's side: skew and spread, mix and stretch, shift."""

    shift: Vector
    mixing: Matrix
    """Of the leading coordinates. It is lower triangular."""
    axes: Matrix
    """Orthonormal rows, with zeros in the leading coordinates."""
    stretches: Vector
    """Of those axes."""
    skews: Vector
    """Each scale's coordinate x becomes x + skew·(√(1 + x²) − 1). The log of an sd that may be zero
    has a long lower tail and a steep upper one, which no one step size suits."""
    spreads: Matrix
    """The coordinates of each term with many levels are multiplied by exp(its row · the scales').
    A few binary rows tell less of their effect as its sd grows, which no fixed curvature allows."""
    bounds: Vector
    """Where each of those terms' coordinates begin, and the last one's end."""

    @classmethod
    def identity(cls, ordering: Ordering) -> ResidualMap:
        size, top, none = ordering.size, ordering.n_leading, np.empty(0)
        spreads = np.zeros((len(ordering.many), ordering.n_scales))
        bounds = np.array([top, *(block.coordinates.stop for block in ordering.many)], float)
        return cls(np.zeros(size), np.eye(top), np.empty((0, size)), none, none, spreads, bounds)

    def after(self, shift: Vector, mixing: Matrix) -> ResidualMap:
        """One that is still linear, preceded by these."""
        top, moved = len(mixing), (self.axes @ shift * (self.stretches - 1)) @ self.axes
        moved += self.shift + np.concatenate([self.mixing @ shift[:top], shift[top:]])
        return replace(self, shift=moved, mixing=self.mixing @ mixing)


@dataclass(frozen=True, eq=False)
class Transport:
    """The origin of its coordinates is the point that it was made `around`, until it is shifted."""

    ordering: Ordering
    centre: Vector
    """Of φ."""
    basis: Matrix
    """Its columns are steps of about one sd in the global parameters other than the scales."""
    regression: Matrix
    """Of those steps on the blocks before them."""
    terms: list[Vector]
    is_exact: bool
    """Whether it whitens the quadratic exactly, which it does not between crossed terms."""
    residual: ResidualMap

    @classmethod
    def around(cls, ordering: Ordering, point: Vector, draws: Matrix, basis: Matrix) -> Transport:
        """With the rows' curvature averaged over some ``draws``. Differences follow ``basis``."""
        centre, others = point[: len(ordering.parameters)], ordering.others
        precisions = [_precision(each[0]) for each in ordering.loadings_at(point[None])]
        effects = [each[0] for each in ordering.effects_at(point[None])]
        weights, sides, leading = _curvatures(ordering, point, draws, basis)
        many = Elimination.of(
            [block.design for block in ordering.many], weights, precisions[ordering.n_few :]
        )
        responses = [-each for each in many.solve(sides)]
        leading += sum(side.T @ each for side, each in zip(sides, responses, strict=True))

        root = inverse_root(leading[others, others], _MIN_DIAGONAL, _MIN_EIGENVALUE)[0]
        regression = -root.T @ leading[others, : others.start]
        leading = leading[: others.start, : others.start] - regression.T @ regression
        origin, terms = np.zeros(others.stop), list[list[Array]]()
        for block, own in zip(ordering.few, effects, strict=False):
            origin[block.effects] = own
        for block, precision in reversed(list(zip(ordering.few, precisions, strict=False))):
            leading, term = _few(block, leading, precision, origin)
            terms.insert(0, term)
        # The table holds the effects themselves, so their values at the centre go into the shift.
        residual = ResidualMap.identity(ordering)
        residual.shift[ordering.first_other : ordering.n_leading] = (
            -regression @ origin[: others.start]
        )
        at_origin = [
            own - each @ origin
            for own, each in zip(effects[ordering.n_few :], responses, strict=True)
        ]
        for each in responses:
            each[:, others] = each[:, others] @ root
        terms += [_many(ordering, many, k, at_origin, responses) for k in range(len(responses))]
        return cls(
            ordering,
            centre,
            basis @ root,
            regression,
            _packed(ordering, terms),
            many.is_exact,
            residual,
        )

    @cached_property
    def data(self) -> Vector:
        """For `latent_kernel`."""
        ordering, residual = self.ordering, self.residual
        n_table, n_globals = ordering.first_output + ordering.n_outputs, len(self.centre)
        log_jacobian = np.linalg.slogdet(self.basis)[1] + np.log(residual.stretches).sum()
        log_jacobian += np.log(np.diag(residual.mixing)).sum()
        work = ordering.size + 4 * n_table + 2 * (n_globals + ordering.n_loadings) + 3 * BLOCK_ROWS
        work += sum(map(programs.work_size, (ordering.loadings, ordering.outputs)))
        sizes = [work + sum(map(_work_size, ordering.blocks)), ordering.n_scales, ordering.n_others]
        sizes += [ordering.n_few, ordering.n_loadings, ordering.others.start, ordering.first_other]
        sizes += [ordering.first_output, n_table, len(ordering.latent.shapes)]
        sizes += [log_jacobian - (ordering.size - n_globals) * LOG_2PI / 2]
        return packed(
            sizes,
            ordering.rows,
            ordering.loadings,
            ordering.outputs,
            packed(self.centre, self.basis, self.regression),
            packed(len(residual.mixing), *vars(residual).values()),
            *self.terms,
        )


def _precision(loading: Matrix) -> Matrix:
    covariance = loading @ loading.T
    return np.linalg.inv(covariance + np.diag(1e-9 * np.diag(covariance) + 1e-100))


def _row_curvatures(ordering: Ordering, draws: Matrix) -> tuple[Vector, Matrix, Matrix]:
    """Minus the likelihood's mean Hessian: in each η, between it and the shapes, and in those.

    All are averaged over the same draws, or they would not cancel where cut points follow η.
    """
    likelihood, count = ordering.latent.likelihood, len(ordering.latent.shapes)
    weights, cross = np.zeros(len(likelihood)), np.zeros((count, len(likelihood)))
    within = np.zeros((count, count))
    for draw in draws:
        (eta,), (shapes,) = ordering.predictors_at(draw[None])
        weights += likelihood.curvatures(eta, shapes)[0]
        sizes = np.ones(count) if likelihood.family in ("ordinal", "other") else np.abs(shapes)
        for at, step in enumerate(STEP * np.diag(sizes)):
            above, below = (likelihood.evaluate(eta, shapes + sign * step) for sign in (1, -1))
            cross[at] += (below[1] - above[1]) / (2 * step[at])
            within[at] += (below[2] - above[2]) / (2 * step[at])
    weights = np.nan_to_num(weights, posinf=0.0).clip(min=0)
    return weights / len(draws), np.nan_to_num(cross) / len(draws), within / len(draws)


def _curvatures(
    ordering: Ordering, point: Vector, draws: Matrix, basis: Matrix
) -> tuple[Vector, list[Matrix], Matrix]:
    """Minus the Hessian, without the effects' prior.

    It is given in each η; between each term with many levels and the leading blocks; and within
    those.
    """
    fixed, centre = ordering.latent.predictor.fixed, point[: len(ordering.parameters)]
    n_scales, p = ordering.n_scales, fixed.shape[1]
    weights, cross, within = _row_curvatures(ordering, draws)
    (eta,), (shapes,) = ordering.predictors_at(point[None])
    _, scores, shape_scores = ordering.latent.likelihood.evaluate(eta, shapes)

    steps = np.eye(len(centre))
    steps[n_scales:, n_scales:] = basis.T
    seeds = np.concatenate([[1.0], scores @ fixed, shape_scores])
    around = centre + STEP * np.vstack([steps, -steps])
    outputs, gradients = programs.outputs_and_gradients(ordering.outputs, around, seeds)
    jacobian, own = (np.subtract(*np.split(x, 2)) / (2 * STEP) for x in (outputs, gradients))
    columns, by_shapes = fixed @ jacobian[:, 1 : 1 + p].T, jacobian[:, 1 + p :]
    weighted = weights[:, None] * columns + (by_shapes @ cross).T
    own = (
        columns.T @ weighted + by_shapes @ (cross @ columns + within @ by_shapes.T) - own @ steps.T
    )

    size = ordering.others.stop
    places = np.r_[:n_scales, ordering.others]

    def with_leading(block: Block) -> Matrix:
        found, design = np.empty((block.design.shape[1], size)), block.design.T
        found[:, places] = design @ weighted
        for other in ordering.few:
            found[:, other.effects] = (design.multiply(weights) @ other.design).toarray()
        return np.nan_to_num(found)

    leading = np.empty((size, size))
    leading[np.ix_(places, places)] = np.nan_to_num(own + own.T) / 2
    for block in ordering.few:
        leading[block.effects] = with_leading(block)
        leading[:, block.effects] = leading[block.effects].T
    return weights, [with_leading(block) for block in ordering.many], leading


def _few(
    block: Block, leading: Matrix, precision: Matrix, origin: Vector
) -> tuple[Matrix, list[Array]]:
    """The leading curvature with this, its last block, integrated out; and the term's parts.

    Its prior is the same on any orthogonal axes of its levels, so it takes those that make the
    curvature diagonal.
    """
    r, levels, before = len(precision), block.term.n_levels, block.effects.start
    own, coupling = leading[before:, before:], leading[before:, :before]
    by_effect = np.einsum("aiaj->aij", own.reshape(r, levels, r, levels))
    axes = np.linalg.eigh((by_effect / np.diag(precision)[:, None, None]).sum(axis=0))[1].T
    rotation = np.kron(np.eye(r), axes)
    curvature, prior = rotation @ own @ rotation.T, np.kron(precision, np.eye(levels))
    root = inverse_root(curvature + prior, _MIN_DIAGONAL, _MIN_EIGENVALUE)[0]
    whitened = root.T @ rotation @ coupling
    blocks = level_blocks(curvature, r)
    total = by_level(blocks) + prior
    dense = -total @ root @ whitened
    linear = total @ rotation @ origin[block.effects] - dense @ origin[:before]
    none = np.empty(0, np.intp)
    parts = [blocks, linear, dense.T, packed_entries(none, none, np.empty(0)), axes]
    return leading[:before, :before] - whitened.T @ whitened, parts


def _many(
    ordering: Ordering, many: Elimination, k: int, at_origin: list[Vector], responses: list[Matrix]
) -> list[Array]:
    entries = [each.tocoo() for each in many.couplings[k]]
    none = [np.empty(0, np.intp)]
    rows = np.concatenate(none + [each.row for each in entries])
    starts = (block.effects.start for block in ordering.many)
    columns = np.concatenate(
        none + [each.col + at for each, at in zip(entries, starts, strict=False)]
    )
    sparse = packed_entries(rows, columns, -np.concatenate([[], *(each.data for each in entries)]))
    linear, dense = many.linear_term(k, at_origin), many.linear_term(k, responses)
    return [many.curvatures[k], linear, dense.T, sparse, np.empty(0)]


def _work_size(block: Block) -> int:
    r, q = block.slots.shape
    return (2 * r + (r + 2 * q + 3) * q) * block.term.n_levels


def _packed(ordering: Ordering, terms: list[list[Array]]) -> list[Vector]:
    found, loading, work = [], 0, 0
    for block, (curvature, *parts) in zip(ordering.blocks, terms, strict=True):
        sizes = [*block.slots.shape, block.term.n_levels, block.effects.start]
        sizes += [block.coordinates.start, loading, work, block.normals.start]
        found.append(packed(sizes, np.moveaxis(curvature, 0, -1), *parts))
        loading, work = loading + math.prod(block.slots.shape), work + _work_size(block)
    return found
