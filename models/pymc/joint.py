"""A model's joint density on given data, as a function of PyMC's unconstrained parameters."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize

from bayesaudit.errors import InputError, quoted
from bayesaudit.models.layout import Circle, Draws, count_draws, wrapped
from bayesaudit.models.pymc.distributions import evenly_mixed, family
from bayesaudit.models.pymc.graphs import Graphs
from bayesaudit.models.pymc.latent import drawing
from bayesaudit.models.pymc.observations import Observations
from bayesaudit.models.pymc.prior import GraphPrior
from bayesaudit.models.pymc.program import program_kernel, read_ahead
from bayesaudit.models.pymc.tensors import Tensor
from bayesaudit.models.pymc.transforms import is_angle, unrolled
from bayesaudit.models.state import fields_of
from bayesaudit.numerics.arrays import Array, Matrix, Vector, split_by_sizes
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.native import evaluate

_MODE_SEARCH_DRAWS, _MAX_STARTS = 2000, 4
_MEDIAN_DRAWS = 1001


@dataclass(frozen=True, eq=False)
class JointDensity:
    """A point is every sampled variable's unconstrained value, end to end."""

    graphs: Graphs
    data: tuple[Array, ...]
    """The values of `Graphs.data`."""
    observations: Observations
    prior: GraphPrior
    start: Vector
    other_starts: tuple[Vector, ...] = field(default=(), kw_only=True)
    """Further points of the user's, from which to search for modes."""

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, which holds the addresses of compiled code."""
        return fields_of(self)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The free variables."""
        return tuple(rv.name for rv in self.graphs.free)

    @property
    def fixed(self) -> list[Array]:
        """The values of `Graphs.fixed`."""
        return [*self.data, *self.observations.values]

    @property
    def log_normaliser(self) -> float:
        """What must be added to PyMC's log density for its integral to be the evidence."""
        try:
            return -self.prior.mass.log_value if self.prior.is_altered else 0.0
        except InputError:
            return 0.0

    @cached_property
    def density_data(self) -> Vector:
        """For `program_kernel`. `InputError` if the log density is not finite at the start."""
        inputs = [*self.fixed, *self.observations.masks]
        data = self.graphs.density.packed(inputs, self.log_normaliser)
        value = evaluate(program_kernel.address, self.start[None].copy(), data)[0]
        self.graphs.reraise()
        if not np.isfinite(value).all():
            raise InputError(_fault_at(self.graphs, self.start, self.fixed))
        return data

    def evaluate(self, points: Matrix) -> tuple[Vector, Matrix]:
        """The log density and its gradient, at points of PyMC's unconstrained scale."""
        found = evaluate(program_kernel.address, np.array(points, order="C"), self.density_data)
        self.graphs.reraise()
        return found

    def inputs_at(self, point: Any) -> dict[Tensor, Any]:
        """What an `Evaluator` must be given to run any of the graphs at a point."""
        graphs = self.graphs
        inputs = [graphs.point, *graphs.fixed, *graphs.masks, *graphs.parameters]
        values = [point, *self.fixed, *self.observations.masks, *graphs.constrained]
        return dict(zip(inputs, values, strict=True))

    def constrain(self, points: Matrix, rng: np.random.Generator | None = None) -> Draws:
        """The draws at points of PyMC's unconstrained scale. ``rng`` draws what they leave open."""
        self.graphs.reraise()
        values = self.graphs.to_parameters(len(points), [points], self.fixed)
        rng = rng or self._seeded_by([points])
        return self._completed(len(points), self._with_states(values, rng), rng)

    def unconstrain(self, draws: Draws) -> Matrix:
        """The inverse of `constrain`."""
        count = count_draws(draws)
        values = self.graphs.to_coordinates(count, self._free(draws), self.fixed)
        for rv, centres in self._windows.items():
            at = [each for each in self.graphs.free if each not in self.graphs.summed].index(rv)
            values[at] = unrolled(values[at], centres)
        return np.hstack([np.empty((count, 0)), *(part.reshape(count, -1) for part in values)])

    def completed(self, draws: Draws, rng: np.random.Generator | None = None) -> Draws:
        """Draws of the free variables, with all else that the layout shows."""
        values = self._free(draws)
        return self._completed(count_draws(draws), values, rng or self._seeded_by(values))

    def _completed(self, count: int, values: list[Array], rng: np.random.Generator | None) -> Draws:
        if len(self.graphs.shapes) > len(values):
            with drawing(self.graphs.afterwards):
                values = values + self.graphs.derived(count, values, self.fixed, rng)
        return dict(zip(self.graphs.shapes, values, strict=True))

    def prior_points(self, rng: np.random.Generator, size: int) -> Matrix | None:
        """Prior draws on PyMC's unconstrained scale, to search from. None if it gives none."""
        graphs = self.graphs
        try:
            values = self.prior.draw(rng, size)
            # A component of tiny weight may be a spike that the data favour.
            for at, mixture in evenly_mixed(graphs.free).items():
                even = graphs.batch(graphs.given([mixture]))(size, values, self.fixed, rng)[0]
                values[at] = np.concatenate([even[: size // 4], values[at][size // 4 :]])
            return self.unconstrain(dict(zip(self.names, values, strict=True)))
        # The prior is improper, or so wide that it draws what its children's samplers refuse.
        except ValueError:
            return None

    # Variables that are drawn given the others

    def typical(self, point: Draws) -> Draws:
        """One draw with the most probable states, and the medians of what is drawn afterwards."""
        values = self._with_states(self._free(point), None)
        many = [each.repeat(_MEDIAN_DRAWS, axis=0) for each in values]
        draws = self._completed(_MEDIAN_DRAWS, many, np.random.default_rng(0))
        return {name: np.sort(own, axis=0)[[_MEDIAN_DRAWS // 2]] for name, own in draws.items()}

    def state_tables(self, values: Sequence[Array]) -> Array:
        """`Summation.table` at each draw of the free variables."""
        assert self.graphs.summation
        size = math.prod(shape := self.graphs.summation.shape)
        tables = read_ahead(end_to_end(values), self._table_data, size)(np.arange(size))
        self.graphs.reraise()
        return tables.reshape(-1, *shape)

    @cached_property
    def _table_data(self) -> Vector:
        return self.graphs.state_table.packed([*self.fixed, *self.observations.masks])

    def _with_states(self, values: list[Array], rng: np.random.Generator | None) -> list[Array]:
        if not (summation := self.graphs.summation):
            return values
        entries = [
            summation.drawn(self.state_tables([each[block] for each in values]), rng)
            for block in row_blocks(len(values[0]), math.prod(summation.shape))
        ]
        states = summation.split(np.concatenate(entries))
        return [states.get(*pair) for pair in zip(self.graphs.parameters, values, strict=True)]

    def _seeded_by(self, values: Sequence[Array]) -> np.random.Generator | None:
        """So a fit's seed fixes these draws too, and other points get other random numbers."""
        if not self.graphs.conditional:
            return None
        return np.random.default_rng([zlib.crc32(each.tobytes()) for each in values])

    # Parameters on a circle

    @property
    def _windows(self) -> dict[Tensor, Array]:
        windows = self.graphs.windows
        return dict(zip(windows, self.data[len(self.data) - len(windows) :], strict=True))

    def _windows_on_mode(self) -> Self:
        """Any centre gives the right posterior, but one far from its mode splits that in two."""
        if not (graphs := self.graphs).windows:
            return self
        draws = self.prior_points(np.random.default_rng(0), _MODE_SEARCH_DRAWS)
        start, mode = (
            dict(zip(graphs.free, split_by_sizes(point, graphs.coordinate_sizes), strict=True))
            for point in (self.start, _highest_mode(self.evaluate, self.start, draws))
        )
        start |= {rv: wrapped(mode[rv], _middle(graphs, rv)) for rv in graphs.windows}
        centres = [start[rv].reshape(each.type.shape) for rv, each in graphs.windows.items()]
        data = (*self.data[: -len(centres)], *centres)
        return replace(self, data=data, start=np.concatenate(list(start.values())))

    def _circles(self) -> dict[str, Circle]:
        graphs = self.graphs
        names = [
            rv.name for rv in graphs.free + graphs.afterwards if family(rv.owner.op) == "VonMises"
        ]
        names += [name for name, graph in graphs.deterministics.items() if is_angle(graph)]
        return dict.fromkeys(names, Circle(0.0, (0.0,))) | {
            rv.name: Circle(_middle(graphs, rv), tuple(centres.ravel().tolist()))
            for rv, centres in self._windows.items()
        }

    def _free(self, draws: Draws) -> list[Array]:
        return [draws[name] for name in self.names]


def end_to_end(values: Sequence[Array]) -> Matrix:
    """Draws of the free variables, as `Graphs.pointwise` takes them."""
    points = np.hstack([part.reshape(len(part), -1) for part in values])
    return np.ascontiguousarray(points, dtype=np.float64)


def _middle(graphs: Graphs, rv: Tensor) -> float:
    return float(getattr(graphs.transforms[rv], "middle", 0.0))


def _highest_mode(
    evaluate: Callable[[Matrix], tuple[Vector, Matrix]], start: Vector, draws: Matrix | None
) -> Vector:
    """Roughly, from the start and the best ``draws``. It only places the windows."""

    def loss(point: Vector) -> tuple[float, Vector]:
        (value,), (gradient,) = evaluate(point[None])
        return (-value, -gradient) if np.isfinite(value + gradient.sum()) else (1e300, 0 * point)

    # Off the start, which may be just opposite the mode, where the gradient is zero.
    starts = [start + np.random.default_rng(0).normal(0, 0.01, len(start))]
    if draws is not None:
        starts += list(draws[np.argsort(-evaluate(draws)[0])[:_MAX_STARTS]])
    ends = [
        minimize(loss, x, jac=True, method="L-BFGS-B", options={"maxiter": 100}) for x in starts
    ]
    return min(ends, key=lambda end: end.fun).x


def _fault_at(graphs: Graphs, point: Vector, fixed: Sequence[Array]) -> str:
    """Say which variable makes the log density at the starting ``point`` not finite."""
    names = [*(rv.name for rv in graphs.variables), *graphs.potentials]
    terms = graphs.batch([*graphs.terms, *graphs.potentials.values()])
    values = terms.once(graphs.to_parameters.once([point], fixed), fixed)
    for name, value in zip(names, values, strict=True):
        if len(bad := np.flatnonzero(~np.isfinite(value))):
            where = f" at position {bad[0]}" if value.size > 1 else ""
            return (
                f"The log density of '{name}' is {value.flat[bad[0]]}{where} when the "
                "parameters are at their starting values. Check its data for values that are "
                "missing or outside its support, and its parents' priors and initval."
            )
    culprits = graphs.not_finite_at(point) or names
    return (
        f"The log density is not finite at the starting value of {quoted(culprits)}. An "
        "initval must lie strictly inside its variable's support, and keep any order."
    )
