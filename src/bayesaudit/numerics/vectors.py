"""Vector arithmetic in place, for compiled code. Numba's own allocates, and is slow to compile."""

from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.compilation import vectorised


@vectorised
def fill(y: Vector, value: float) -> None:
    for j in range(len(y)):
        y[j] = value


@vectorised
def copy(y: Vector, x: Vector) -> None:
    for j in range(len(y)):
        y[j] = x[j]


@vectorised
def add(y: Vector, times: float, x: Vector) -> None:
    for j in range(len(y)):
        y[j] += times * x[j]


@vectorised
def dot(x: Vector, y: Vector) -> float:
    total = 0.0
    for j in range(len(x)):
        total += x[j] * y[j]
    return total


@vectorised
def add_rows(y: Vector, weights: Vector, rows: Matrix) -> None:
    """y += weights·rows."""
    for i in range(len(rows)):
        add(y, weights[i], rows[i])


@vectorised
def add_dots(y: Vector, rows: Matrix, x: Vector) -> None:
    """y += rows·x."""
    for i in range(len(rows)):
        y[i] += dot(rows[i], x)
