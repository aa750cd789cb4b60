"""Built-in models, `pm.Model`s and fits as candidates for cross-validation."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data import tables
from bayesaudit.data.dataset import Dataset, prepare
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.outline import outline
from bayesaudit.formula.rows import Request, Rows
from bayesaudit.formula.training import train_design
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Posterior
from bayesaudit.io.inputs import table_of
from bayesaudit.models.distributions.averaged import labelled
from bayesaudit.models.distributions.predictive import Predictive, Simulated
from bayesaudit.models.linear.base import GaussianModel
from bayesaudit.models.priors.penalties import Lq, Ridge
from bayesaudit.models.problem import Model, Problem
from bayesaudit.numerics.arrays import Positions
from bayesaudit.workflows.fitting import fit_problem, problem_of
from bayesaudit.workflows.pymc_arguments import check_names, own_options
from bayesaudit.workflows.results import Result
from bayesaudit.workflows.validation.complete_cases import CompleteCases
from bayesaudit.workflows.validation.forecasts import Candidate, Forecast, forecast_of
from bayesaudit.workflows.validation.outcomes import Outcome
from bayesaudit.workflows.validation.sklearn_adapter import EstimatorCandidate, is_estimator

_DRAWS = 4000


@dataclass(frozen=True, eq=False)
class EncodedData:
    """Encoded rows, shared by the models that read the same columns."""

    dataset: Dataset
    data: Any = None
    """The same rows before encoding, if they are in memory."""

    @cached_property
    def outcome(self) -> Outcome:
        if not self.dataset.in_memory:
            return Outcome.of_dataset(self.dataset)
        return Outcome.of_dataset(Dataset.of(self.dataset.design, self.rows))

    @cached_property
    def rows(self) -> Rows:
        return self.dataset.rows()

    @property
    def width(self) -> int:
        """The number of predictors and responses."""
        return self.dataset.design.width

    def blocks(self) -> Iterator[tuple[slice, Rows]]:
        """The rows in order, and the place of each block among them."""
        start = 0
        for rows in [self.rows] if self.dataset.in_memory else self.dataset.blocks():
            yield slice(start, start := start + len(rows)), rows

    @cached_property
    def is_fixed(self) -> bool:
        """Whether every split has the same design, so that the rows are encoded once."""
        return self.data is None or not self.dataset.design.is_stateful

    def split(self, train: Positions, test: Positions) -> tuple[Design, Rows, Rows]:
        """A design that has the categories of all rows, and the centres and knots of ``train``."""
        design = self.dataset.design
        if self.is_fixed:
            return design, self.rows.take(train), self.rows.take(test)
        training, testing = tables.take(self.data, train), tables.take(self.data, test)
        table = design.table(training)
        design = train_design(replace(design, state={}), lambda work, _: work(table))
        first, second = (design.encode(part, response=True).rows for part in (training, testing))
        return design, first, second


@dataclass(eq=False, kw_only=True)
class BayesianCandidate(Candidate):
    """A model that one of our methods solves."""

    method: str
    options: Mapping[str, Any]
    doubts: list[str] = field(default_factory=list)

    def solved(self, problem: Problem, rng: np.random.Generator) -> Posterior:
        """The posterior of one split, with a note if it is rejected."""
        options = own_options(self.options, problem)
        solution = fit_problem(problem, self.method, rng, **options).solution
        self.doubts += [each.reason for each in solution.findings if each.verdict == "reject"][:1]
        return solution.posterior


@dataclass(eq=False)
class BuiltInCandidate(BayesianCandidate):
    """A built-in model. Each split derives its default prior from its own training rows."""

    model: Model
    encoded: EncodedData

    def __post_init__(self) -> None:
        self.outcome = self.encoded.outcome.under(self.model)

    def forecast(self, train: Positions, test: Positions, rng: np.random.Generator) -> Forecast:
        """With frequencies, ``train`` names a row once for each copy."""
        counts = None
        if self.outcome.frequencies is not None:
            train, counts = np.unique(train, return_counts=True)
        design, training, testing = self.encoded.split(train, test)
        if counts is not None:
            training = replace(training, frequencies=counts.astype(np.float64))
        testing = _with_new_levels(design, training, testing)
        return forecast_of(self.solved(self.model.bind(Dataset.of(design, training)), rng), testing)


def _with_new_levels(design: Design, training: Rows, testing: Rows) -> Rows:
    """A group that training lacks is a new level, though the design lists it."""
    if training.groups is None or testing.groups is None:
        return testing
    groups = testing.groups.copy()
    of_splines = {term.group for term in design.random_effects if term.is_smooth}
    for column, levels in enumerate(design.group_levels.values()):
        if column not in of_splines:
            groups[~np.isin(groups[:, column], training.groups[:, column]), column] += len(levels)
    return replace(testing, groups=groups)


@dataclass(eq=False)
class LinearCandidate(BuiltInCandidate):
    """A model and method that see the rows only through their sufficient statistics."""

    model: GaussianModel

    def given(self, statistics: SufficientStatistics, rng: np.random.Generator) -> Posterior:
        """The posterior of the rows that have these statistics."""
        return self.solved(self.model.from_statistics(self.encoded.dataset.design, statistics), rng)

    @property
    def ridge(self) -> float | None:
        """λ, if this is the plain MAP of a ridge regression with one output."""
        prior, design = self.model.prior, self.encoded.dataset.design
        is_ridge = isinstance(prior, Ridge | Lq) and prior.q == 2 and self.model.noise_sd is None
        is_plain = design.columns and len(design.responses) == 1 and design.weights is None
        is_map = self.method in ("auto", "map") and not self.options
        return prior.lam if is_ridge and is_plain and is_map else None


def _built_in(
    model: Model, encoded: EncodedData, method: str, options: Mapping[str, Any]
) -> BuiltInCandidate:
    is_summarised = method != "sgd" and not encoded.dataset.design.is_multilevel
    if isinstance(model, GaussianModel) and is_summarised:
        return LinearCandidate(model, encoded, method=method, options=options)
    return BuiltInCandidate(model, encoded, method=method, options=options)


@dataclass(eq=False)
class PyMCCandidate(BayesianCandidate):
    """A `pm.Model`, whose held-out rows are left out of its likelihood."""

    problem: Problem
    is_thread_safe = False

    def __post_init__(self) -> None:
        self.outcome = Outcome.of(self.problem)

    def forecast(self, train: Positions, test: Positions, rng: np.random.Generator) -> Forecast:
        rows = self.problem.rows
        if self.problem.lags:
            self.problem.check_leave_one_out()
            if not self.problem.lags <= len(train) == train.max() + 1 <= test.min():
                raise InputError(
                    "A time series must be trained on its first rows and tested on later ones. "
                    "Pass such folds, as scikit-learn's TimeSeriesSplit makes, or use fit.loo()."
                )
        problem = self.problem.with_rows(rows.take(train))
        posterior = self.solved(problem, rng)
        held, sampled = rows.take(test), posterior
        if not isinstance(posterior, SampledPosterior):
            scored = problem if problem.has_dependent_rows else self.problem
            sampled = SampledPosterior(scored, posterior.sample(rng, _DRAWS))

        def predictive() -> Predictive:
            if problem.has_dependent_rows:
                raise InputError(
                    "The rows of a series are predicted only as densities, given the other rows. "
                    "Use loss='log'."
                )
            drawn = Simulated(self.problem.replicate(posterior.sample(rng, _DRAWS), held, rng))
            return labelled(drawn, self.outcome.classes) if self.outcome.classes else drawn

        return Forecast(held.observed, lambda: sampled.log_density(held), predictive)


def _pair_for(models: Mapping[Hashable, Any], data: Any) -> Any:
    """Beside models with formulas, an estimator gets the columns that those read."""
    requests = [model.request for model in models.values() if isinstance(model, Model)]
    if not isinstance(data, pd.DataFrame) or not any(request.formula for request in requests):
        return data
    designs = [outline(request, table_of(data)) for request in dict.fromkeys(requests)]
    predictors = dict.fromkeys(name for design in designs for name in design.variables)
    responses = dict.fromkeys(name for name, _ in designs[0].response_uses)
    return data[list(predictors)], data[list(responses)]


def candidates_of(
    models: Mapping[Hashable, Any], cases: CompleteCases, method: str, options: Mapping[str, Any]
) -> dict[Hashable, Candidate]:
    """Bind each model, fit, `pm.Model` or estimator to the rows that all share."""
    by_request: dict[Request, EncodedData] = {}
    options, data = dict(options), cases.data
    accelerate = options.pop("accelerate", True)

    def bound(model: Any, method: str, options: Mapping[str, Any]) -> Candidate:
        if is_estimator(model):
            return EstimatorCandidate(model, _pair_for(models, data))
        if isinstance(model, Result):
            return refitted(model)
        if not isinstance(model, Model) or data is None:
            problem = problem_of(model, None, accelerate=accelerate)
            return PyMCCandidate(problem, method=method, options=options)
        if model.request not in by_request:
            dataset = prepare(data, model.request)
            if cases.kept is None and not dataset.design.state.keys().isdisjoint(
                part.text for node in dataset.design.response_nodes for part in node.walk()
            ):
                raise InputError(
                    "In a large file, a centred or scaled response would learn from held-out "
                    "rows. Model the response as it stands."
                )
            by_request[model.request] = EncodedData(dataset, None if cases.kept is None else data)
        return _built_in(model, by_request[model.request], method, options)

    def refitted(fit: Result) -> Candidate:
        model, dataset = fit.problem.model, fit.problem.dataset
        if not isinstance(model, Model):
            if dataset is None:
                fit.problem.rows  # noqa: B018  It says why there are none.
            return PyMCCandidate(fit.problem, method=fit.method, options=fit.options)
        if data is not None:
            return bound(model, fit.method, fit.options)
        if dataset is None or dataset.design.is_stateful:
            raise InputError(f"Refitting '{fit.problem.title}' needs its rows. Pass them as data.")
        return _built_in(model, EncodedData(dataset), fit.method, fit.options)

    found = {name: bound(model, method, options) for name, model in models.items()}
    if written := [each.problem for each in found.values() if isinstance(each, PyMCCandidate)]:
        check_names({"initvals": options.get("initvals")}, written)
    return found
