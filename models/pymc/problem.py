"""`PyMCProblem`: a `pm.Model` with the data that it held when it was handed over."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import pymc as pm

from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError, quoted, warn
from bayesaudit.formula.design import Design
from bayesaudit.formula.expressions import column_source
from bayesaudit.formula.rows import Rows
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Circle, Draws, Exported, Layout, count_draws, wrapped
from bayesaudit.models.problem import Problem
from bayesaudit.models.pymc.angles import highest_mode, is_angle, unrolled
from bayesaudit.models.pymc.atoms import atoms
from bayesaudit.models.pymc.bambi_models import centring_note
from bayesaudit.models.pymc.calling import density_kernel, read_ahead
from bayesaudit.models.pymc.data_checks import check_data, fault_at
from bayesaudit.models.pymc.distributions import POINT_MASSES, evenly_mixed, families, family
from bayesaudit.models.pymc.evaluation import Tensor
from bayesaudit.models.pymc.graphs import Graphs, graphs_of
from bayesaudit.models.pymc.moments import missing_moments
from bayesaudit.models.pymc.naming import Naming
from bayesaudit.models.pymc.observations import Observations, positions
from bayesaudit.models.pymc.prior import Prior
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.native import evaluate

_MODE_SEARCH_DRAWS = 2000


@dataclass(frozen=True, eq=False)
class PyMCProblem(Problem):
    """Its draws hold the free variables and the small deterministics. It can't be saved."""

    model: pm.Model
    graphs: Graphs
    data: tuple[Array, ...]
    """The values of `Graphs.data`."""
    observations: Observations
    naming: Naming
    prior: Prior
    start: Vector

    @classmethod
    def of(cls, model: pm.Model) -> Self:
        """Take a copy of the model's data. Only a model with angles is compiled at once."""
        graphs = graphs_of(model)
        data, values = graphs.snapshot()
        masks = tuple(np.ones(mask.type.shape, dtype=bool) for mask in graphs.masks)
        observations = Observations(tuple(rv.name for rv in graphs.observed), tuple(values), masks)
        graphs.errors.clear()
        check_data(graphs, [*data, *values])
        prior, naming = Prior(graphs, [*data, *values]), Naming.of(model)
        if naming.centred:
            warn(centring_note(naming.centred))
        problem = cls(model, graphs, tuple(data), observations, naming, prior, graphs.start())
        return problem._windows_on_peak()

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, which holds the addresses of compiled code."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    # What it is

    @property
    def title(self) -> str:
        return "PyMC model" + (f" of {quoted(self.outcome, most=4)}" if self.outcome else "")

    @cached_property
    def layout(self) -> Layout:
        return self.naming.layout(self.graphs.shapes, self.names, self._circles())

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The free variables."""
        return tuple(rv.name for rv in self.graphs.free)

    @property
    def n_rows(self) -> int:
        return sum(int(mask.sum()) for mask in self.observations.masks)

    @cached_property
    def design(self) -> Design:  # type: ignore[override]
        """It only names the observed variables: the predictors are inside the model."""
        names = self.observations.names
        return Design("values", tuple(map(column_source, names)), (), False, names)

    @cached_property
    def dataset(self) -> Dataset | None:  # type: ignore[override]
        return Dataset.of(self.design, self.rows) if self.graphs.observed else None

    @property
    def rows(self) -> Rows:
        if not self.graphs.observed:
            raise InputError(
                "The model has no observed variable, so it has no rows to score or simulate. "
                "Write a likelihood as pm.CustomDist(..., observed=...), not as a pm.Potential."
            )
        return self.observations.rows

    def to_pymc(self) -> pm.Model:
        return self.model

    def findings(self) -> tuple[Finding, ...]:
        found = [Finding("trust", centring_note(self.naming.centred))] * bool(self.naming.centred)
        variables = [*self.graphs.free, *self.graphs.observed]
        for rv in self.graphs.free:
            if not POINT_MASSES.isdisjoint(families(rv, variables)):
                found.append(Finding("reject", _point_mass(rv.name)))
        return tuple(found)

    def missing_moments(self, draws: Draws) -> Mask | None:
        missing = missing_moments(self, draws)
        return missing if missing.any() else None

    def exported(self, groups: Mapping[str, Array]) -> Exported:
        named = {
            group: self.observations.by_variable(table, is_score=group == "log_likelihood")
            for group, table in groups.items()
        }
        held = zip((each.name for each in self.graphs.data), self.data, strict=True)
        if constants := {
            name: values.copy() for name, values in held if name in self.model.named_vars
        }:
            named["constant_data"] = constants
        return self.naming.exported(named)

    def response_parts(self, rows: Rows) -> list[tuple[str, Positions, int]]:
        """For each column of each observed variable: a name, places in ``rows``, the column."""
        return self.observations.parts(rows)

    def atoms(self) -> Mask:
        """Which of its rows have a probability, and not a density."""
        return atoms(self.graphs, self.data, self.observations.values)[positions(self.rows)]

    def holding(self, data: Any) -> NoReturn:
        self.encode(data, response=True)

    def encode(self, data: Any, *, response: bool) -> NoReturn:
        raise _no_new_rows()

    def predictive(self, draws: Draws, rows: Rows) -> NoReturn:
        raise _no_new_rows()

    # Its density

    @property
    def fixed(self) -> list[Array]:
        """The values of `Graphs.data` and then `Graphs.observations`."""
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
        """For `density_kernel`. `InputError` if the log density is not finite at the start."""
        inputs = [*self.fixed, *self.observations.masks]
        data = self.graphs.density.packed(inputs, self.log_normaliser)
        value = evaluate(density_kernel.address, self.start[None].copy(), data)[0]
        self.graphs.reraise()
        if not np.isfinite(value).all():
            raise InputError(fault_at(self.graphs, self.start, self.fixed))
        return data

    def evaluate(self, points: Matrix) -> tuple[Vector, Matrix]:
        """The log density and its gradient, at points of PyMC's unconstrained scale."""
        found = evaluate(density_kernel.address, np.array(points, order="C"), self.density_data)
        self.graphs.reraise()
        return found

    def check_evidence(self) -> None:
        if doubts := [f.reason for f in PyMCProblem.findings(self) if f.verdict == "reject"]:
            raise InputError(f"The model has no evidence. {doubts[0]}")
        self.prior.check_normalised()

    def check_leave_one_out(self) -> None:
        if names := self.prior.row_potentials:
            raise InputError(
                f"The potential {quoted(names)} may weigh the observed rows, or hold others that "
                "LOO would not score, such as censored ones. Write every row's whole likelihood in "
                "an observed variable, as with pm.Censored, pm.Truncated or pm.CustomDist. If it "
                "is a prior, put 'prior' in its name."
            )

    def constrain(self, points: Matrix) -> Draws:
        """The draws at points of PyMC's unconstrained scale."""
        self.graphs.reraise()
        values = self.graphs.to_parameters(len(points), [points], self.fixed)
        return self.completed(dict(zip(self.names, values, strict=True)))

    def unconstrain(self, draws: Draws) -> Matrix:
        """The inverse of `constrain`."""
        count = count_draws(draws)
        values = self.graphs.to_coordinates(count, self._free(draws), self.fixed)
        for rv, centres in self._windows.items():
            at = self.graphs.free.index(rv)
            values[at] = unrolled(values[at], centres)
        return np.hstack([part.reshape(count, -1) for part in values], dtype=np.float64)

    def completed(self, draws: Draws) -> Draws:
        """Draws of the free variables, with the deterministics that the layout shows."""
        values = self._free(draws)
        if len(self.graphs.shapes) > len(values):
            values += self.graphs.derived(count_draws(draws), values, self.fixed)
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

    # What follows from given parameters

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        return self.scorer(draws)(rows)

    def scorer(self, draws: Draws) -> Callable[[Rows], Matrix]:
        own = self.position_scorer(draws)

        def score(rows: Rows) -> Matrix:
            wanted = positions(rows)
            if np.array_equal(rows.observed, self.observations.table[wanted], equal_nan=True):
                scores = own(wanted)
            else:
                other = replace(self, observations=self.observations.with_rows(rows))
                scores = other.position_scorer(draws)(wanted)
            self.graphs.reraise()
            return scores

        return score

    def position_scorer(self, draws: Draws) -> Callable[[Positions], Matrix]:
        """Like `scorer`, for its own rows by their positions in `Observations.table`."""
        points = np.hstack([part.reshape(len(part), -1) for part in self._free(draws)])
        points = np.ascontiguousarray(points, dtype=np.float64)
        return read_ahead(points, self._pointwise_data, len(self.observations.table))

    @cached_property
    def _pointwise_data(self) -> Vector:
        return self.graphs.pointwise.packed(self.fixed)

    def log_prior(self, draws: Draws) -> Vector:
        """The declared log prior density of each draw, without any Jacobian."""
        return self.prior.log_density(self._free(draws))

    def log_top_prior(self, draws: Draws) -> Vector:
        return self.prior.log_density(self._free(draws), top_only=True)

    @property
    def prior_terms(self) -> tuple[str, ...]:
        try:
            self.prior.check_roles()
        except InputError:
            return ()
        data_terms = self.prior.likelihood_potentials
        return (*self.names, *(name for name in self.graphs.potentials if name not in data_terms))

    def log_prior_terms(self, draws: Draws) -> list[Vector]:
        """One for each free variable, as PyMC gives them, and for each potential of the prior."""
        terms = dict(zip(self.names, self.graphs.log_priors, strict=True)) | self.graphs.potentials
        sums = self.graphs.batch([terms[name].sum().astype("float64") for name in self.prior_terms])
        return sums(count_draws(draws), self._free(draws), self.fixed)

    def total_log_likelihood(self, draws: Draws) -> Vector:
        total = super().total_log_likelihood(draws) if self.n_rows else np.zeros(count_draws(draws))
        if names := self.prior.likelihood_potentials:
            sums = self.graphs.batch([self.graphs.potentials[name].sum() for name in names])
            total += np.sum(sums(count_draws(draws), self._free(draws), self.fixed), axis=0)
        return total

    def widened(self, factor: float) -> PyMCProblem:  # type: ignore[override]
        """Only for its `log_prior`: it can't be fitted."""
        return replace(PyMCProblem(**self.__getstate__()), prior=self.prior.widened(factor))

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        free, parts = self._free(draws), []
        for block in row_blocks(count_draws(draws), self.observations.table.size, cells=1 << 22):
            some = [values[block] for values in free]
            try:
                values = self.graphs.replicates(len(some[0]), some, self.fixed, rng)
            except NotImplementedError:
                raise InputError(
                    f"New values of {quoted(self.outcome)} can't be simulated. Give its "
                    "pm.CustomDist a random or dist function."
                ) from None
            except ValueError as error:
                raise InputError(
                    f"New values of {quoted(self.outcome)} can't be simulated from some draws: "
                    f"{str(error).splitlines()[0]}. If they are the prior's, narrow it."
                ) from None
            parts.append(self.observations.tabulated(values)[:, positions(rows)])
        return np.concatenate(parts) if parts[1:] else parts[0]

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        self.prior.check_roles()
        if data_terms := self.prior.likelihood_potentials:
            raise InputError(
                f"The potential {quoted(data_terms)} is part of the likelihood, and can't be "
                "simulated. Write it as pm.CustomDist(..., observed=...)."
            )
        return self.completed(dict(zip(self.names, self.prior.draw(rng, size), strict=True)))

    def with_rows(self, rows: Rows) -> Self:
        return replace(self, observations=self.observations.with_rows(rows))._windows_on_peak()

    # Parameters on a circle

    @property
    def _windows(self) -> dict[Tensor, Array]:
        windows = self.graphs.windows
        return dict(zip(windows, self.data[len(self.data) - len(windows) :], strict=True))

    def _windows_on_peak(self) -> Self:
        """Any centre gives the right posterior, but one far from its peak splits that in two."""
        if not (graphs := self.graphs).windows:
            return self
        ends = np.cumsum([math.prod(shape) for shape in graphs.coordinate_shapes])[:-1]
        draws = self.prior_points(np.random.default_rng(0), _MODE_SEARCH_DRAWS)
        start, peak = (
            dict(zip(graphs.free, np.split(point, ends), strict=True))
            for point in (self.start, highest_mode(self.evaluate, self.start, draws))
        )
        start |= {rv: wrapped(peak[rv], _middle(graphs, rv)) for rv in graphs.windows}
        centres = [start[rv].reshape(each.type.shape) for rv, each in graphs.windows.items()]
        data = (*self.data[: -len(centres)], *centres)
        return replace(self, data=data, start=np.concatenate(list(start.values())))

    def _circles(self) -> dict[str, Circle]:
        graphs = self.graphs
        names = [rv.name for rv in graphs.free if family(rv.owner.op) == "VonMises"]
        names += [name for name, graph in graphs.deterministics.items() if is_angle(graph)]
        return dict.fromkeys(names, Circle(0.0, (0.0,))) | {
            rv.name: Circle(_middle(graphs, rv), tuple(centres.ravel().tolist()))
            for rv, centres in self._windows.items()
        }

    def _free(self, draws: Draws) -> list[Array]:
        return [draws[name] for name in self.names]


def _middle(graphs: Graphs, rv: Tensor) -> float:
    return float(getattr(graphs.transforms[rv], "middle", 0.0))


def _point_mass(name: str) -> str:
    return (
        f"The prior of '{name}' has a point mass, which no method that follows a gradient can "
        "visit. Give it a continuous prior, and clip it in a pm.Deterministic."
    )


def _no_new_rows() -> InputError:
    return InputError(
        "A pm.Model holds its own predictors. For new rows, call pm.set_data and then "
        "pm.sample_posterior_predictive(fit.to_arviz(), model=model)."
    )
