"""The numbers of an array, checked: a small one is copied, and a large one borrowed."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.limits import is_within
from bayesaudit.numerics.arrays import Array, Matrix, Vector

MIN_BORROWED_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class ArrayView:
    """A user's large array, used without a copy, and a fingerprint of each of its rows."""

    matrix: Matrix
    fingerprint: Vector

    @classmethod
    def of(cls, matrix: Matrix) -> ArrayView:
        view = matrix.view()
        view.flags.writeable = False
        weights = 2 + np.sin(np.arange(matrix.shape[1]))  # Unequal, so that a swap shows.
        # Not by BLAS, whose threads would go on spinning and slow the pass that follows.
        with ThreadPoolExecutor(2) as pool:
            halves = pool.map(
                lambda half: np.einsum("ij,j", half, weights), np.array_split(view, 2)
            )
            return cls(view, np.concatenate(list(halves)))

    def check(self) -> None:
        """Refuse to go on if the array has changed by more than the product's rounding."""
        change = np.abs(ArrayView.of(self.matrix).fingerprint - self.fingerprint).max()
        if not change <= 1e-14 * self.matrix.shape[1] * np.abs(self.fingerprint).max():
            raise InputError(
                "The array was changed after it was fitted, and a large array is not copied. "
                "Fit it again, or pass X.copy()."
            )


type Finite = tuple[Matrix, ArrayView | None]


def finite(matrix: Array, *, is_lent: bool) -> Finite | None:
    """The matrix in float64, safe from its lender's later changes. None if a value is amiss."""
    is_ready = matrix.dtype == np.float64 and matrix.itemsize in matrix.strides
    if is_lent and is_ready and matrix.size >= MIN_BORROWED_CELLS:
        loan = ArrayView.of(matrix)
        return (loan.matrix, loan) if is_within(loan.fingerprint) else None
    matrix = matrix.astype(np.float64, copy=is_lent)
    return (matrix, None) if is_within(matrix) else None
