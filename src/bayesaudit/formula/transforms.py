"""Functions of one column that remember the training rows: ``center``, ``scale`` and ``poly``."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, check_count
from bayesaudit.limits import MAX_DEGREE, check_limit
from bayesaudit.numerics.arrays import Array, Vector
from bayesaudit.numerics.sketches import Recurrence, Sketch

type State = dict[str, Any]


class Transform(ABC):
    """Subclasses are frozen dataclasses whose fields are the arguments after the column."""

    @property
    def suffixes(self) -> tuple[str, ...] | None:
        """What tells its columns apart, or None if it gives one column."""
        return None

    @property
    def learns(self) -> bool:
        """Whether it needs the training rows."""
        return True

    @property
    def spans_intercept(self) -> bool:
        """Whether its columns sum to one."""
        return False

    @property
    def is_graded(self) -> bool:
        """Whether its columns are rising powers, which a change of origin mixes."""
        return False

    @abstractmethod
    def sketch(self, values: Vector, counts: Vector | None) -> Sketch:
        """What it needs to know of some training rows, which occur so many times or else once."""

    @abstractmethod
    def state(self, sketch: Any) -> State:
        """What it remembers, from the sketch of all training rows (None unless it `learns`)."""

    @abstractmethod
    def apply(self, values: Vector, state: State) -> Array:
        """Shape (n,), or (columns, n) where it has `suffixes`."""


def check_number(name: str, value: object) -> None:
    """Refuse an argument that is given and is not a number."""
    if value is not None and not isinstance(value, int | float):
        raise InputError(f"{name} must be a number, not {value!r}.")


@dataclass(frozen=True)
class Scale(Transform):
    """Subtracts the mean and divides by the sd, or by the numbers given."""

    center: bool | float = True
    scale: bool | float = True
    ddof: int = 1

    def __post_init__(self) -> None:
        check_number("center", self.center)
        check_number("scale", self.scale)
        check_count("ddof", self.ddof, least=0)

    def sketch(self, values: Vector, counts: Vector | None) -> Sketch:
        return Recurrence.of(values, 2, counts)

    def state(self, sketch: Recurrence) -> State:
        mean = sketch.origin + float(sketch.centres[0])
        centre = mean if self.center is True else float(self.center or 0)
        if self.scale is not True:
            return {"centre": centre, "scale": float(self.scale or 1)}
        spread = math.hypot(*sketch.norms, mean - centre)
        if spread == 0 or sketch.count <= self.ddof:
            raise InputError("the column is constant, so it has no scale. Leave the term out.")
        return {"centre": centre, "scale": spread / math.sqrt(1 - self.ddof / sketch.count)}

    def apply(self, values: Vector, state: State) -> Array:
        return (values - state["centre"]) / state["scale"]


def center() -> Scale:
    """Subtracts the mean."""
    return Scale(scale=False)


@dataclass(frozen=True)
class Polynomial(Transform):
    """Polynomials that are orthonormal on the training rows, or with ``raw`` the plain powers."""

    degree: int = 1
    raw: bool = False

    def __post_init__(self) -> None:
        check_count("degree", self.degree)
        check_limit("the degree", self.degree, MAX_DEGREE, "Use bs() for a more flexible curve.")

    @property
    def suffixes(self) -> tuple[str, ...]:
        # Raw powers count from 0, as formulaic names them.
        return tuple(str(power + (not self.raw)) for power in range(self.degree))

    @property
    def learns(self) -> bool:
        return not self.raw

    @property
    def is_graded(self) -> bool:
        return self.raw

    def sketch(self, values: Vector, counts: Vector | None) -> Sketch:
        return Recurrence.of(values, self.degree + 1, counts)

    def state(self, sketch: Recurrence | None) -> State:
        if sketch is None:
            return {}
        if len(sketch.norms) < self.degree:
            raise InputError(
                f"it needs {self.degree + 1} distinct values and the column has "
                f"{len(sketch.centres)}. Lower the degree, or pass raw=True."
            )
        return {name: getattr(sketch, name) for name in ("count", "origin", "centres", "norms")}

    def apply(self, values: Vector, state: State) -> Array:
        if self.raw:
            return values ** np.arange(1.0, self.degree + 1)[:, None]
        shifted, norms = values - state["origin"], state["norms"]
        basis = np.empty((self.degree + 1, len(values)))
        basis[0] = state["count"] ** -0.5
        for k in range(self.degree):
            earlier = norms[k - 1] * basis[k - 1] if k else 0.0
            basis[k + 1] = ((shifted - state["centres"][k]) * basis[k] - earlier) / norms[k]
        return basis[1:]
