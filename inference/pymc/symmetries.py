"""The changes of sign and of labels under which a hand-written model often keeps its density."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.logprob.transforms import SimplexTransform

from bayesaudit.inference.target import LinearMap
from bayesaudit.numerics.arrays import Matrix, Positions, unflattened

MAX_LABELS = 12
MAX_SINGLE_FLIPS = 1000


@dataclass(frozen=True, eq=False)
class Block:
    """One variable's coordinates."""

    positions: Positions
    """In the variable's unconstrained shape."""
    is_signed: bool
    """True where it has no transform, so that negating the coordinates negates it."""
    is_simplex: bool

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its values: a simplex has one more entry than coordinates."""
        shape = self.positions.shape
        return (*shape[:-1], shape[-1] + 1) if self.is_simplex else shape


def candidate_symmetries(blocks: list[Block]) -> list[LinearMap]:
    """Swaps of two labels in every variable that has them, and then changes of sign."""
    maps: list[LinearMap] = []
    signed = [block for block in blocks if block.is_signed]
    flips = list(_together([block.positions for block in signed]))
    for length in sorted({n for block in blocks for n in block.shape if 1 < n <= MAX_LABELS}):
        for first, second in itertools.combinations(range(length), 2):
            order = np.arange(length)
            order[[first, second]] = second, first
            maps.append(functools.partial(_relabelled, blocks, order))
        for label in range(length):
            slices = [
                block.positions.take(label, axis)
                for block in signed
                for axis in _axes(block, length)
            ]
            flips += _together(slices)
    smallest_first = sorted((block.positions.ravel() for block in blocks), key=len)
    flips += list(np.concatenate(smallest_first)[:MAX_SINGLE_FLIPS, None])
    distinct = {flip.tobytes(): flip for flip in flips}
    return maps + [functools.partial(_flipped, flip) for flip in distinct.values()]


def blocks_of(shapes: list[tuple[int, ...]], transforms: list[Any]) -> list[Block]:
    """For variables that lie end to end, with these unconstrained shapes and transforms."""
    places = unflattened(np.arange(sum(map(math.prod, shapes))), shapes)
    return [
        Block(at, own is None, isinstance(own, SimplexTransform))
        for at, own in zip(places, transforms, strict=False)
    ]


def _together(parts: Sequence[Any]) -> Iterator[Positions]:
    """Each part, each pair, as the two factors of a product are, and all of them."""
    pairs = itertools.combinations(parts[:MAX_LABELS], 2)
    for group in (*zip(parts), *pairs, parts):
        if group:
            yield np.unique(np.concatenate(group, axis=None))


def _axes(block: Block, length: int) -> list[int]:
    return [axis for axis, own in enumerate(block.shape) if own == length]


def _flipped(positions: Positions, points: Matrix) -> Matrix:
    images = points.copy()
    images[:, positions] *= -1
    return images


def _relabelled(blocks: list[Block], order: Positions, points: Matrix) -> Matrix:
    images = points.copy()
    for block in blocks:
        for axis in _axes(block, len(order))[:1]:
            values = points[:, block.positions]
            if block.is_simplex:  # PyMC keeps all but the last of the centred logarithms.
                values = np.concatenate([values, -values.sum(axis=-1, keepdims=True)], axis=-1)
            values = values.take(order, axis + 1)
            images[:, block.positions] = values[..., : block.positions.shape[-1]]
    return images
