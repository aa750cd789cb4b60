"""The size of design that an exact regression can diagonalise within memory."""

from bayesaudit.errors import InputError
from bayesaudit.limits import MAX_DENSE_ORDER
from bayesaudit.numerics.arrays import Matrix
from bayesaudit.numerics.deflation import Deflation
from bayesaudit.numerics.linear_algebra import column_norms


def check_diagonalisable(factor: Matrix) -> None:
    """Refuse a large factor of the rows, unless its singular values mostly repeat."""
    rows, size = min(factor.shape), factor.shape[1]
    if rows * size <= MAX_DENSE_ORDER**2:
        return
    if rows < size or Deflation.of(factor, column_norms(factor)) is None:
        raise InputError(
            f"An exact posterior of these {size:,} columns would not fit in memory. The limit is "
            f"{MAX_DENSE_ORDER:,}, unless the rows are much fewer, or nearly all the columns are "
            "levels of one category without weights. Write a large category as a random effect, "
            "(1 | g), or use fewer columns or the point estimate of a Ridge or Lasso prior."
        )
