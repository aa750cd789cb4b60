"""Names for the arrays that pass between the layers, and the parts of one that lie end to end."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Vector = NDArray[np.float64]
type Matrix = NDArray[np.float64]
type Array = NDArray[Any]
type Mask = NDArray[np.bool_]
type Positions = NDArray[np.intp]


def slices_of(sizes: Iterable[int]) -> list[slice]:
    """Where each part lies, if parts of these sizes are laid end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def split_by_sizes(values: Array, sizes: Iterable[int]) -> list[Array]:
    """Views of the parts that lie end to end along the last axis."""
    return [values[..., part] for part in slices_of(sizes)]


def unflattened(values: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """The same, each part in its own shape after any leading axes."""
    parts = zip(split_by_sizes(values, map(math.prod, shapes)), shapes, strict=True)
    return [part.reshape(values.shape[:-1] + shape) for part, shape in parts]
