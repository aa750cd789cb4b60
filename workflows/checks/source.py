"""Each kind of model's rows as `Residuals`.

Coefficients are held at their posterior mean, and the tests allow for fitting them. Whatever else
was fitted, such as group effects, is held at one posterior draw: given that, the residuals of a
true model are exactly independent (Yuan and Johnson 2012). Where residuals are random there are
several versions, and the majority decides.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.models.layout import Draws
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.workflows.checks.residuals import Residuals, quantile_scores
from bayesaudit.workflows.checks.sample import Sample
from bayesaudit.workflows.results import Result, draw_size

MAX_RESPONSES, MAX_COLUMNS = 8, 100
VERSIONS, _SIMULATIONS, _MAX_SIMULATED_NUMBERS = 5, 400, 200_000

type Response = tuple[Sample, list[Residuals]]
"""One response's rows, and each version of its residuals."""


@dataclass(frozen=True, eq=False)
class Source[P: Problem]:
    """Any model that can be simulated. Subclasses know the response's distribution."""

    problem: P
    fit: Result
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    """Its seed is fixed, so that an exact fit's checks are the same in every run."""
    max_rows = 1000

    def check(self) -> None:
        """Raise `InputError` if its residuals would mean nothing."""
        if self.problem.has_dependent_rows:
            raise InputError("The rows depend on one another, so they have no residuals to check.")
        check_draw_size(self.fit)
        self.check_draws()

    def check_draws(self) -> None:
        """Raise `InputError` if its draws are not the posterior's."""
        if self.fit.verdict == "reject":
            raise InputError("The residuals need the posterior's draws, and this fit is rejected.")

    def misfit(self, rows: Rows) -> Vector:
        """A quick measure of how far out each row is, for a table too large to check whole."""
        return np.zeros(len(rows))

    def responses(self, sample: Sample) -> Iterator[Response]:
        """The first `MAX_RESPONSES`."""
        problem, rows, rng = self.problem, sample.rows, self.rng
        parts = problem.response_parts(rows)[:MAX_RESPONSES]
        width = 1 + max(column for _, _, column in parts)
        simulated = [
            problem.replicate_in_blocks(_repeated(draw, _SIMULATIONS), rows, rng, width)
            for draw in self.draws[:3]
        ]
        family = "mixture" if problem.predicts_from_response else "pymc"
        for name, own, column in parts:
            observed = rows.observed[own, column]
            yield (
                sample.take(own),
                [
                    _of_simulations(name, family, observed, each[:, own, column], rng)
                    for each in simulated
                ],
            )

    @cached_property
    def draws(self) -> list[Draws]:
        """Some single draws; or a point estimate."""
        count = 1 if self.fit.posterior.is_point else VERSIONS
        draws = self.fit.posterior.sample(self.rng, count)
        return [{name: each[at : at + 1] for name, each in draws.items()} for at in range(count)]

    @cached_property
    def centre(self) -> Draws:
        """The posterior mean, as one draw."""
        size = 200 if len(self.problem.design.columns) <= MAX_COLUMNS else 10
        draws = self.fit.posterior.all_draws(self.rng, size)
        return {name: each.mean(axis=0, keepdims=True) for name, each in draws.items()}

    def is_wide(self, n_rows: int) -> bool:
        """Whether there are too many coefficients to allow for, so that they are drawn."""
        return len(self.problem.design.columns) > min(MAX_COLUMNS, n_rows - 6)

    def design(self, rows: Rows, fitted: Vector, slopes: Vector) -> Matrix:
        """`Residuals.design`."""
        if self.is_wide(len(rows)):
            return _with_constant(fitted[:, None]) * slopes[:, None]
        design = self.problem.design
        has_constant = design.has_intercept or design.kind == "values"
        columns = _with_constant(rows.predictors) if has_constant else rows.predictors
        return columns * slopes[:, None]

    def remoteness(self, rows: Rows) -> Vector:
        """About how many sds a row's predictors lie from the others', less the few of any row."""
        probe = rows.predictors[:: max(len(rows) // 1000, 1)]
        spreads = np.subtract(*np.quantile(probe, [0.84, 0.16], axis=0)) / 2
        sums = rows.predictors @ (scales := 1 / np.where(spreads > 0, spreads, np.inf))
        typical = probe @ scales
        return np.abs(sums - np.median(typical)) / (np.std(typical) or 1.0) - 5


def check_draw_size(fit: Result) -> None:
    """Refuse to simulate from draws so large that their copies would take gigabytes."""
    if (size := draw_size(fit)) > _MAX_SIMULATED_NUMBERS:
        raise InputError(f"One draw holds {size:,} numbers: too many to simulate from.")


def _with_constant(columns: Matrix) -> Matrix:
    """They are centred, so that a large offset costs no digits."""
    return np.column_stack([np.ones(len(columns)), columns - np.median(columns[:99], axis=0)])


def _repeated(draw: Draws, count: int) -> Draws:
    return {name: values.repeat(count, axis=0) for name, values in draw.items()}


def _of_simulations(
    name: str, family: str, observed: Vector, simulated: Matrix, rng: np.random.Generator
) -> Residuals:
    """The data's ranks among data sets that were simulated from one draw."""
    count, fitted = len(simulated) + 1, simulated.mean(axis=0)
    below, up_to = (simulated < observed).sum(axis=0), 1 + (simulated <= observed).sum(axis=0)
    scores = quantile_scores(below / count, up_to / count, rng)["scores"]
    # With the data among the simulations, they are the most extreme of all only once in ``count``.
    every = np.vstack([observed, simulated])
    sds = every.std(axis=0)
    standard = (every - every.mean(axis=0)) / np.where(sds > 0, sds, 1.0)
    is_outlier = np.abs(standard[0]) > np.abs(standard[1:]).max() * (1 + 1e-9)
    is_discrete = bool((every == every.round()).all())
    is_binary = is_discrete and np.ptp(every) <= 1
    is_count = is_discrete and not is_binary and every.min() >= 0
    return Residuals(
        name,
        family,
        observed,
        fitted,
        scores,
        standard[0] if is_discrete else scores,
        np.ones(len(observed)),
        _with_constant(fitted[:, None]),
        np.where(is_outlier, np.maximum(np.abs(standard[0]), 6.0), 0.0),
        is_discrete,
        is_binary,
        zeros=(every == 0).mean(axis=0) if is_count else None,
    )
