"""The names and shapes of a model's parameters."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, suggestion
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, for_each_block

type Draws = Mapping[str, Array]
"""Values of the parameters by name, each shaped (draws, ...). Chains lie end to end."""

SMALL_FREE, DERIVED_NUMBER, LARGE_FREE, DERIVED_ARRAY = range(4)
MAX_SMALL_VARIABLE = 10
"""A longer variable is printed after the short ones, which it would push out of sight."""


def wrapped(angles: Array, centres: Array | float) -> Array:
    """The same angles, each within half a turn of its centre."""
    return angles - math.tau * np.round((angles - centres) / math.tau)


@dataclass(frozen=True)
class Circle:
    """Where the entries of an array of angles lie."""

    middle: float
    """Of the turn on which they are declared."""
    peaks: tuple[float, ...]
    """Roughly where each one's posterior is highest."""

    def unwrapped(self, angles: Matrix) -> Matrix:
        """Each column within half a turn of its circular mean, so that no seam splits it."""
        means = wrapped(np.angle(np.exp(1j * angles).mean(axis=0)), self.middle)
        # Where the peak is at the seam, all the fits of a problem must take the same side.
        beside = wrapped(means, np.array(self.peaks))
        return wrapped(angles, np.where(np.abs(beside - self.peaks) < 1, beside, means))


@dataclass(frozen=True)
class Variable:
    """One array of parameters, named as in the PyMC declaration."""

    name: str
    labels: tuple[str, ...]
    """Its rows in `summary()`."""
    dims: tuple[str, ...] = ()
    shown: tuple[int, ...] | None = None
    """The flat positions that the labels stand for, where not all are shown."""
    is_derived: bool = False
    """True for a deterministic function of the others."""
    circle: Circle | None = None
    """Set where the values are angles."""
    is_hidden: bool = False
    """Whether only the methods see it, as with Bambi's standardised group effects."""


@dataclass(frozen=True)
class Layout:
    """The variables of a model, and the coordinates of their dimensions."""

    variables: tuple[Variable, ...]
    coords: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    conditional: tuple[str, ...] = ()
    """The variables that are drawn exactly, given each draw of the others."""

    @property
    def labels(self) -> list[str]:
        """The rows of `summary()`, in order."""
        return [label for variable in self.variables for label in variable.labels]

    @property
    def is_derived(self) -> Mask:
        """For each of the `labels`, whether it is a deterministic's."""
        return np.array([each.is_derived for each in self.variables for _ in each.labels], bool)

    @property
    def names(self) -> list[str]:
        """Those of the variables, and the `labels`."""
        return [*(variable.name for variable in self.variables), *self.labels]

    @property
    def owners(self) -> list[str]:
        """For each of the `labels`, the name of its variable."""
        return [each.name for each in self.variables for _ in each.labels]

    @property
    def precedence(self) -> Positions:
        """For each of the `labels`, its kind of variable. The lowest are shown first."""
        counts = [len(each.labels) for each in self.variables]
        sizes = np.repeat(counts, counts)
        free = np.where(sizes > MAX_SMALL_VARIABLE, LARGE_FREE, SMALL_FREE)
        return np.where(self.is_derived, np.where(sizes > 1, DERIVED_ARRAY, DERIVED_NUMBER), free)

    def positions(self, names: Sequence[str]) -> Positions:
        """Those of the labels, or of whole variables, in this order. ``~name`` leaves one out."""
        places: dict[str, list[int]] = {}
        for at, pair in enumerate(zip(self.owners, self.labels, strict=True)):
            for name in set(pair):
                places.setdefault(name, []).append(at)
        wanted, unwanted = list[int](), set[int]()
        for name in names:
            if name in places:
                wanted += places[name]
            elif name.startswith("~") and name[1:] in places:
                unwanted.update(places[name[1:]])
            else:
                raise InputError(f"var_names: the fit has no '{name}'. {suggestion(name, places)}")
        kept = [at for at in dict.fromkeys(wanted or range(len(self.labels))) if at not in unwanted]
        if not kept:
            raise InputError("var_names leaves out every variable. Keep at least one.")
        return np.array(kept)

    def worst_first(self, badness: Vector) -> Positions:
        """The labels' positions by falling badness, the free parameters before the derived."""
        return np.lexsort((-badness, self.is_derived))

    def culprit(self, badness: Vector, grades: Array) -> int:
        """The worst label; or the worst free one, if it fails by the same grade. Grade 0 passes."""
        worst, free = np.nanargmax(badness), self.worst_first(badness)[0]
        return int(free if grades[free] == grades[worst] != 0 else worst)

    @property
    def is_conditional(self) -> Mask:
        """For each of the `labels`, whether it is one of those. A rare state makes its sd noisy."""
        return np.isin(self.owners, self.conditional)

    def without(self, names: Collection[str]) -> "Layout":
        """Less these variables, and the coordinates that only they have."""
        variables = tuple(each for each in self.variables if each.name not in names)
        coords = {dim: self.coords[dim] for each in variables for dim in each.dims}
        conditional = tuple(name for name in self.conditional if name not in names)
        return replace(self, variables=variables, coords=coords, conditional=conditional)

    def flatten(self, draws: Draws, *, unwrap: bool = True) -> Matrix:
        """Shape (draws, labels): one column for each row of `summary()`.

        Angles are unwrapped, which makes their summaries and diagnostics circular ones.
        """
        columns = []
        for variable in self.variables:
            values = draws[variable.name]
            flat = values.reshape(len(values), -1)
            if unwrap and variable.circle:
                flat = variable.circle.unwrapped(flat)
            columns.append(flat if variable.shown is None else flat[:, list(variable.shown)])
        return np.hstack(columns, dtype=np.float64)


@dataclass(frozen=True, eq=False)
class Exported:
    """Arrays by ArviZ group and variable, with their own dimensions (not chain or draw)."""

    groups: Mapping[str, Mapping[str, Array]]
    dims: Mapping[str, Mapping[str, tuple[str, ...]]]
    coords: Mapping[str, Any]


def count_draws(draws: Draws) -> int:
    """How many draws there are, over all chains."""
    return len(next(iter(draws.values())))


def thinned(draws: Draws, most: int) -> Draws:
    """At most ``most`` evenly spaced draws."""
    step = -(-count_draws(draws) // most)
    return {name: values[::step] for name, values in draws.items()}


def over_parameters(work: Callable[[Array], Any], values: Array) -> Array:
    """``work`` on a few parameters at a time, which stay in the cache, and on all cores.

    Parameters lie along the last axis of ``values``, and of the results. ``work`` gets them along
    the first, in a copy that it may overwrite.
    """
    parameters = np.moveaxis(values, -1, 0)
    step = max(CELLS_IN_CACHE * len(parameters) // max(values.size, 1), 8)
    blocks = [slice(at, at + step) for at in range(0, max(len(parameters), 1), step)]

    def run(block: slice) -> Any:
        return work(np.array(parameters[block], np.float64, order="C"))

    return np.concatenate(for_each_block(run, blocks), axis=-1)
