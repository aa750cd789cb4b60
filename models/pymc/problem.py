"""`PyMCProblem`: a `pm.Model` with the data that it held when it was handed over."""

from __future__ import annotations

import math
from collections.abc import Mapping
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
from bayesaudit.inference.pymc.geometry import centred_scales, evenly_mixed
from bayesaudit.inference.pymc.target import GraphTarget
from bayesaudit.inference.solution import Evidence, Posterior, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Circle, Draws, Exported, Layout, count_draws, wrapped
from bayesaudit.models.problem import Problem
from bayesaudit.models.pymc.angles import climbed, is_angle, unrolled
from bayesaudit.models.pymc.atoms import atoms
from bayesaudit.models.pymc.bambi_models import centring_note
from bayesaudit.models.pymc.data_checks import check_data
from bayesaudit.models.pymc.distributions import POINT_MASSES, families, family
from bayesaudit.models.pymc.evaluation import Tensor
from bayesaudit.models.pymc.graphs import Graphs, graphs_of
from bayesaudit.models.pymc.likelihood import Likelihood
from bayesaudit.models.pymc.moments import missing_moments
from bayesaudit.models.pymc.naming import Naming
from bayesaudit.models.pymc.observations import Observations, positions
from bayesaudit.models.pymc.prior import Prior
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.seeds import draw_seed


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
    def of(cls, model: pm.Model) -> PyMCProblem:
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

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        return {"plan": "The model's graph was compiled and run as it was written."}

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

    # How it is solved

    def target(self) -> Target:
        return self._target

    @cached_property
    def _target(self) -> GraphTarget:
        return GraphTarget(self)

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

    @property
    def may_lack_moments(self) -> bool:
        return True

    def centred_scales(self) -> Mapping[str, set[str]]:
        return centred_scales(self.graphs)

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

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        """Where the prior's mass was found from draws, its error joins the evidence's."""
        found = solution.evidence
        if isinstance(found, str) or not self.log_normaliser:
            return solution
        seed = draw_seed(rng)

        def widened() -> Evidence:
            evidence = found if isinstance(found, Evidence) else found()
            mass = self.prior.remeasured(np.random.default_rng(seed))
            value = evidence.value + (self.prior.mass.log_value - mass.log_value)
            return replace(evidence, value=value, se=math.hypot(evidence.se, mass.se))

        return replace(solution, evidence=widened)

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
        """See `Target.prior_points`."""
        try:
            values = self.prior.draw(rng, size)
        except InputError:
            return None
        # A component of tiny weight may be a spike that the data favour.
        for position, mixture in evenly_mixed(self.graphs).items():
            even = self.graphs.batch(self.graphs.given([mixture]))(size, values, self.fixed, rng)[0]
            values[position] = np.concatenate([even[: size // 4], values[position][size // 4 :]])
        return self.unconstrain(dict(zip(self.names, values, strict=True)))

    # What follows from given parameters

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        wanted = positions(rows)
        is_own = np.array_equal(rows.observed, self.observations.table[wanted], equal_nan=True)
        problem = self if is_own else replace(self, observations=self.observations.with_rows(rows))
        scores = problem._likelihood(draws, wanted)
        self.graphs.reraise()
        return scores

    @cached_property
    def _likelihood(self) -> Likelihood:
        data = self.graphs.pointwise.packed(self.fixed)
        return Likelihood(self.names, data, len(self.observations.table))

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

    def widened(self, factor: float) -> Problem:
        """Only for its `log_prior`: it can't be fitted."""
        return replace(_Reweighted(**self.__getstate__()), prior=self.prior.widened(factor))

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
        start, peak = (
            dict(zip(graphs.free, np.split(point, ends), strict=True))
            for point in (self.start, climbed(GraphTarget(self)))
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


class _Reweighted(PyMCProblem):
    @property
    def is_differentiable(self) -> bool:
        return False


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
