"""`PyMCProblem`: a `pm.Model` with the data that it held when it was handed over."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm

from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError, first_line, quoted, warn
from bayesaudit.formula.design import Design
from bayesaudit.formula.expressions import column_source
from bayesaudit.formula.rows import Rows
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws, Exported, Layout, count_draws
from bayesaudit.models.named_problem import NamedProblem
from bayesaudit.models.new_data import NewRows
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.pymc.atoms import atoms
from bayesaudit.models.pymc.data_checks import check_data
from bayesaudit.models.pymc.description import described, revealing
from bayesaudit.models.pymc.distributions import POINT_MASSES, families
from bayesaudit.models.pymc.graphs import graphs_of
from bayesaudit.models.pymc.initvals import starting_point, transformed_names
from bayesaudit.models.pymc.joint import JointDensity, end_to_end
from bayesaudit.models.pymc.moments import missing_moments
from bayesaudit.models.pymc.naming import Naming, centring_note
from bayesaudit.models.pymc.observations import Observations, positions
from bayesaudit.models.pymc.predictor import Predictor
from bayesaudit.models.pymc.prior import GraphPrior
from bayesaudit.models.pymc.prior_marginals import log_prior_given_scales, prior_marginals
from bayesaudit.models.pymc.program import read_ahead
from bayesaudit.models.pymc.series import lags
from bayesaudit.models.saved_problem import SavedProblem
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import row_blocks


@dataclass(frozen=True, eq=False)
class PyMCProblem(JointDensity, NamedProblem):
    """Its draws hold the free variables and the small deterministics."""

    model: pm.Model
    naming: Naming

    @classmethod
    def of(cls, model: pm.Model) -> Self:
        """Take a copy of the model's data. Only a model with angles is compiled at once."""
        graphs = graphs_of(model)
        data, values = graphs.snapshot()
        masks = tuple(np.ones(mask.type.shape, dtype=bool) for mask in graphs.masks)
        observations = Observations(tuple(rv.name for rv in graphs.observed), tuple(values), masks)
        graphs.errors.clear()
        check_data(graphs, [*data, *values])
        prior, naming = GraphPrior(graphs, [*data, *values]), cls.naming_of(model)
        if naming.centred:
            warn(centring_note(naming.centred))
        problem = cls(graphs, tuple(data), observations, prior, graphs.start(), model, naming)
        return problem._windows_on_mode()

    @staticmethod
    def naming_of(model: Any) -> Naming:
        """What the model calls its variables and their axes."""
        return Naming.of(model)

    def declared_draws(self, posterior: Any) -> Any:
        """A ``posterior`` group as the user's library gives it, with the free variables."""
        return posterior

    @property
    def title(self) -> str:
        return "PyMC model" + (f" of {quoted(self.outcome, most=4)}" if self.outcome else "")

    @cached_property
    def layout(self) -> Layout:
        layout = self.naming.layout(self.graphs.shapes, self.names, self._circles())
        return replace(layout, conditional=self.graphs.conditional)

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

    @property
    def known_names(self) -> list[str]:
        graphs = self.graphs
        return [*super().known_names, *graphs.deterministics, *transformed_names(graphs)]

    @property
    def takes_initvals(self) -> bool:
        return True

    def started_at(self, starts: Sequence[Mapping[str, Any]]) -> Self:
        start, *others = (starting_point(self.graphs, each) for each in starts)
        return replace(self, start=start, other_starts=tuple(others))._windows_on_mode()

    def keeping(self, names: Sequence[str]) -> Self:
        return replace(self, graphs=self.graphs.keeping(names, self.fixed))

    def findings(self) -> tuple[Finding, ...]:
        found = [Finding("trust", centring_note(self.naming.centred))] * bool(self.naming.centred)
        for rv in self.graphs.free:
            if not POINT_MASSES.isdisjoint(families(rv, self.graphs.variables)):
                found.append(Finding("reject", _point_mass(rv.name)))
        return tuple(found)

    def missing_moments(self, draws: Draws) -> Mask | None:
        missing = missing_moments(self, self.layout, draws)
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

    @cached_property
    def predictor(self) -> Predictor:
        observed = self.observations
        values = self.graphs.by_name(self.data) | dict(
            zip(observed.names, observed.values, strict=True)
        )
        point = dict(zip(self.names, self.graphs.first, strict=True))
        return Predictor.of(self.model, observed.names, point, values)

    def saved(self, *, with_rows: bool) -> SavedProblem:
        counts = {len(values) for values in self.observations.values if values.ndim}
        hidden = set() if with_rows else revealing(self.predictor, self.graphs.shapes, counts)
        layout = self.layout.without(hidden)
        atoms = int(self.atoms().sum()) if self.graphs.observed else 0
        facts: dict[str, Any] = {"title": self.title, "n_rows": self.n_rows, "n_atoms": atoms}
        # It runs the user's own random methods, and no fault of theirs should lose the fit.
        with suppress(Exception):
            priors = dict(
                zip(self.layout.labels, prior_marginals(self, self, quick=True), strict=True)
            )
            facts["prior"] = [list(priors[label]) for label in layout.labels]
        groups = {"observed_data": self.observations.table} if self.graphs.observed else {}
        rows = self.exported(groups) if with_rows else None
        return SavedProblem(
            facts | described(self.predictor, self.layout, counts), self.design, layout, rows
        )

    def check_evidence(self) -> None:
        if doubts := [f.reason for f in PyMCProblem.findings(self) if f.verdict == "reject"]:
            raise InputError(f"The model has no evidence. {doubts[0]}")
        self.prior.check_normalised()

    @property
    def lags(self) -> int:
        return max(map(lags, self.graphs.time_series), default=0)

    @property
    def has_dependent_rows(self) -> bool:
        return bool(self.graphs.time_series or self.graphs.vectors)

    def check_leave_one_out(self) -> None:
        if self.lags and self.graphs.summed:
            raise InputError(
                f"The steps of '{self.graphs.time_series[0].name}' can't be scored on their past "
                f"alone with '{self.graphs.summed[0].name}' summed out. Compare with by='evidence'."
            )
        if self.lags and len(self.outcome) > 1:
            raise InputError(
                f"'{self.graphs.time_series[0].name}' is a time series, and the model does not say "
                "which rows of its other observed variables lie in a step's future. Compare with "
                "by='evidence'."
            )
        if names := self.prior.row_potentials:
            raise InputError(
                f"The potential {quoted(names)} may weigh the observed rows, or hold others that "
                "LOO would not score, such as censored ones. Write every row's whole likelihood in "
                "an observed variable, as with pm.Censored, pm.Truncated or pm.CustomDist. If it "
                "is a prior, put 'prior' in its name."
            )

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        if isinstance(rows, NewRows):
            return self.predictor.log_likelihood(draws, rows)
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
        points = end_to_end(self._free(draws) or [np.empty((count_draws(draws), 0))])
        return read_ahead(points, self._pointwise_data, len(self.observations.table))

    @cached_property
    def _pointwise_data(self) -> Vector:
        return self.graphs.pointwise.packed([*self.fixed, *self.observations.masks])

    def prior_marginals(self) -> list[Marginal]:
        return prior_marginals(self, self)

    def log_prior_given_scales(self, weights: Vector, value: float, draws: Draws) -> Vector | None:
        return log_prior_given_scales(self, self, weights, value, draws)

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
        total = np.zeros(count_draws(draws))
        # Rows that are scored given the others do not add up to the joint density.
        if self.graphs.vectors or (self.graphs.summed and self.n_rows):
            whole = self.graphs.batch([term.sum() for term in self.graphs.terms[len(self.names) :]])
            for block in row_blocks(len(total), self.n_rows ** (2 if self.graphs.vectors else 1)):
                some = [values[block] for values in self._free(draws)]
                total[block] = np.sum(whole(len(some[0]), some, self.fixed), axis=0)
        elif self.n_rows:
            total = super().total_log_likelihood(draws)
        if names := self.prior.likelihood_potentials:
            sums = self.graphs.batch([self.graphs.potentials[name].sum() for name in names])
            total += np.sum(sums(count_draws(draws), self._free(draws), self.fixed), axis=0)
        return total

    def widened(self, factor: float) -> PyMCProblem:
        """Only for its `log_prior`: it can't be fitted."""
        return replace(PyMCProblem(**self.__getstate__()), prior=self.prior.widened(factor))

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        if isinstance(rows, NewRows):
            return self.predictor.replicate(draws, rows, rng)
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
                    f"{first_line(error)}. If they are the prior's, narrow it."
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
        return self.completed(dict(zip(self.names, self.prior.draw(rng, size), strict=True)), rng)

    def with_rows(self, rows: Rows) -> Self:
        graphs, observations = self.graphs, self.observations.with_rows(rows)
        if not all(observations.masks[at].all() for at in graphs.vectors):
            graphs = graphs.marginalised
        return replace(self, graphs=graphs, observations=observations)._windows_on_mode()


def _point_mass(name: str) -> str:
    return (
        f"The prior of '{name}' has a point mass, which no method that follows a gradient can "
        "visit. Give it a continuous prior, and clip it in a pm.Deterministic."
    )
