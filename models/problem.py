"""Where models and engines meet: a `Model` bound to data is a `Problem`."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.inference.solution import Finding, LeaveOneOut, Posterior, Solution
from bayesaudit.models.layout import Draws, Exported, Layout, count_draws
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.seeds import generator

if TYPE_CHECKING:
    import pymc as pm

    from bayesaudit.data.dataset import Dataset
    from bayesaudit.formula.design import Design
    from bayesaudit.formula.encoding import Encoded
    from bayesaudit.formula.rows import Request, Rows
    from bayesaudit.inference.target import Target
    from bayesaudit.models.distributions.predictive import Predictive

type Solver = Callable[..., Solution]
"""Called as ``solver(problem, rng, **options)``; its keyword-only parameters are the options."""


class Model(ABC):
    """An immutable description of what is believed. It holds no data."""

    @property
    @abstractmethod
    def request(self) -> Request:
        """The columns that it reads."""

    @abstractmethod
    def bind(self, dataset: Dataset) -> Problem:
        """The model on these rows, with a default prior derived from them."""

    @abstractmethod
    def restored(self, design: Design, statistics: Any, prior: Any) -> Problem:
        """The problem whose `Problem.state` these were, without its rows."""

    def on(self, data: Any) -> Problem:
        """The model on anything that a ``data`` argument takes."""
        from bayesaudit.data.dataset import prepare

        return self.bind(prepare(data, self.request))

    def to_pymc(self, data: Any) -> pm.Model:
        """The plain PyMC declaration: the definition that every faster route is tested against."""
        return self.on(data).to_pymc()

    def simulate(self, data: Any, *, seed: int | None = None) -> Any:
        """A copy of ``data`` whose response is drawn from the prior, derived from ``data``."""
        problem, rng = self.on(data), generator(seed)
        response = problem.replicate(problem.draw_prior(rng, 1), problem.rows, rng)[0]
        return problem.design.with_response(data, response)


class Problem(ABC):
    """A model, its prior made definite, and the data. Subclasses are frozen dataclasses.

    Only ``dataset`` may hold the user's rows; a saved fit leaves it out.
    """

    model: Any
    """The `Model` or `pm.Model` that it came from."""
    design: Design
    dataset: Dataset | None

    # What it is

    @property
    @abstractmethod
    def title(self) -> str:
        """One line for reprs and reports, such as ``Linear regression: y ~ x``."""

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """Its parameters."""

    @property
    @abstractmethod
    def n_rows(self) -> int:
        """How many rows were used."""

    @abstractmethod
    def to_pymc(self) -> pm.Model:
        """Its declaration."""

    @property
    def rows(self) -> Rows:
        """The training rows, in memory."""
        if self.dataset is None:
            raise InputError("This fit does not hold its rows. Fit it again, or pass them as data.")
        return self.dataset.rows()

    @property
    def n_dropped(self) -> int:
        """How many rows were left out for a missing value."""
        return 0 if self.dataset is None else self.dataset.n_dropped

    def encode(self, data: Any, *, response: bool) -> Encoded:
        """New data as rows of this design."""
        return self.design.encode(data, response=response)

    def holding(self, data: Any) -> Problem:
        """The same problem, with its training rows attached again after loading."""
        from bayesaudit.data.dataset import reopened

        dataset = reopened(self.design, data)
        if (count := dataset.n_rows) != self.n_rows:
            raise InputError(
                f"data has {count:,} usable rows, but the fit was made on {self.n_rows:,}. "
                "Pass the training data, or use log_density for new rows."
            )
        return dataclasses.replace(self, dataset=dataset)  # type: ignore[type-var]

    @property
    def predicts_from_response(self) -> bool:
        """True where `predict` labels a row by its response, as a mixture does."""
        return False

    @property
    def outcome(self) -> tuple[str, ...]:
        """The columns that its likelihood scores. Models compare only where these agree."""
        return self.design.response_columns

    @property
    def evidence_outcome(self) -> tuple[str, ...]:
        """The columns that its evidence covers: more, for a generative classifier."""
        return self.outcome

    def findings(self) -> tuple[Finding, ...]:
        """What is doubtful about the data or the prior, whatever the method."""
        return ()

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        """Attributes and methods that only this family's fits have.

        A function that returns a ``(Problem, Solution)`` pair gives the user a new fit.
        """
        return {}

    def missing_moments(self, draws: Draws) -> Mask | None:
        """Shape (2, labels): where there is no mean, and where no sd. None if all have both."""
        return None

    def response_parts(self, rows: Rows) -> list[tuple[str, Positions, int]]:
        """Each observed quantity: its name, and its rows and column in ``rows.observed``."""
        every_row = np.arange(len(rows))
        return [(name, every_row, column) for column, name in enumerate(self.design.responses)]

    def exported(self, groups: Mapping[str, Array]) -> Exported:
        """Name the groups that have rows, for ArviZ.

        ``observed_data`` is shaped (n, m), ``log_likelihood`` (chain, draw, n) and
        ``posterior_predictive`` (chain, draw, n, m). The last two may be absent.
        """
        outputs = self.design.responses
        name = outputs[0] if len(outputs) == 1 else "response"
        if "/" in name or name in ("chain", "draw", "row"):
            name = "response"
        named, dims = {}, {}
        for group, values in groups.items():
            has_outputs = group != "log_likelihood"
            is_vector = has_outputs and len(outputs) > 1
            named[group] = {name: values[..., 0] if has_outputs and not is_vector else values}
            dims[group] = {name: ("row", "output") if is_vector else ("row",)}
        index = self.rows.index
        labels = index if index.is_unique and index.nlevels == 1 else np.arange(len(index))
        return Exported(named, dims, {"row": np.asarray(labels), "output": np.array(outputs)})

    def state(self) -> tuple[Any, Any]:
        """Its sufficient statistics and its definite prior, for a saved fit. See `State`."""
        raise InputError(
            "A fit of a pm.Model can't be saved whole, because the model is code. Keep its draws "
            "with fit.to_arviz().to_netcdf(path), and restore it with ba.from_pymc(model, draws)."
        )

    # How it is solved

    def solvers(self) -> Mapping[str, Solver]:
        """The family's own methods, ``exact`` among them. They take the place of an engine's."""
        return {}

    def obstacle(self, method: str) -> str | None:
        """Why one of the family's methods is not offered for this problem."""
        return None

    @property
    def default_method(self) -> str:
        """What ``method="auto"`` stands for."""
        return "exact" if "exact" in self.solvers() else "nuts"

    @property
    def posterior_method(self) -> str | None:
        """The best method that gives a whole posterior, if any does."""
        return "exact" if self.has_closed_form else "nuts"

    def no_posterior(self, method: str, wanted: str) -> InputError:
        """The error for asking a point estimate for what only a posterior has."""
        better = self.posterior_method
        remedy = f"Fit with method='{better}'." if better else "Use a probabilistic model."
        return InputError(f"'{method}' gives a point estimate, which has no {wanted}. {remedy}")

    @property
    def has_closed_form(self) -> bool:
        """Whether ``exact`` is so cheap that every approximation can be checked against it."""
        return False

    @property
    def is_differentiable(self) -> bool:
        """Whether `target` exists, and with it the gradient-based engines."""
        return True

    def target(self) -> Target:
        """Its log density, in coordinates that are affine in the unconstrained parameters."""
        raise NotImplementedError

    def sampling_target(self) -> Target:
        """The same for samplers, which may use any change of coordinates that helps them."""
        return self.target()

    @property
    def integrated_out(self) -> tuple[str, ...]:
        """The variables that the `sampling_target` lacks, and draws exactly afterwards."""
        return ()

    @property
    def may_lack_moments(self) -> bool:
        """Whether nothing is known of its tails, so that draws must show each sd to be settled."""
        return False

    def centred_scales(self) -> Mapping[str, set[str]]:
        """For each variable that the user declared, those that set the spread of its prior."""
        return {}

    def check_evidence(self) -> None:
        """Raise `InputError` if there is no evidence, as under an improper prior."""
        return

    def leave_one_out(self, posterior: Posterior, rows: Rows) -> LeaveOneOut | None:
        """See `Posterior.leave_one_out`. Override where the prior must be learned again."""
        return posterior.leave_one_out(rows)

    def check_leave_one_out(self) -> None:
        """Raise `InputError` if a row can't be left out."""
        return

    @property
    def evidence_convention(self) -> str | None:
        """See `Evidence.convention`."""
        return None

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        """An engine's result, mended before any diagnostic: a mixture relabels here."""
        return solution

    @property
    def audited_methods(self) -> tuple[str, ...]:
        """What an audit runs by default, of the methods that are available."""
        return ("nuts", "advi", "fullrank_advi", "laplace", "map")

    # What follows from given parameters

    @abstractmethod
    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        """Shape (draws, n). Callers pass the rows in blocks."""

    def scorer(self, draws: Draws) -> Callable[[Rows], Matrix]:
        """`log_likelihood` for block after block. Override where the draws take preparing."""
        return lambda rows: self.log_likelihood(draws, rows)

    def integrated_scores(self, draws: Draws, rows: Rows) -> Matrix | None:
        """Like `log_likelihood`, with some parameters integrated out given the other rows.

        Its importance weights are far steadier, at more cost. None if nothing can be.
        """
        return None

    def total_log_likelihood(self, draws: Draws) -> Vector:
        """The sum over the training rows, shape (draws,). Override where a summary gives it."""
        rows, count = self.rows, count_draws(draws)
        total, score = np.zeros(count), self.scorer(draws)
        for block in row_blocks(len(rows), count):
            total += score(rows.take(block)).sum(axis=1)
        return total

    def log_prior(self, draws: Draws) -> Vector:
        """The declared log prior density of each draw, without any Jacobian."""
        raise InputError(f"{self.title} has no prior density to study.")

    def log_top_prior(self, draws: Draws) -> Vector:
        """The part of `log_prior` that the user chose: not the levels of a hierarchy below it."""
        return self.log_prior(draws)

    @property
    def prior_terms(self) -> tuple[str, ...]:
        """The variables of ArviZ's ``log_prior`` group; none if there is no prior density."""
        return () if type(self).log_prior is Problem.log_prior else ("prior",)

    def log_prior_terms(self, draws: Draws) -> list[Vector]:
        """Their values. Power-scaling them is what `ba.sensitivity` does."""
        return [self.log_top_prior(draws)]

    def widened(self, factor: float) -> Problem:
        """The same rows, under a prior whose coefficients or means have ``factor`` times the sd."""
        raise InputError(f"The prior of this model ({self.title}) has no width to change.")

    @abstractmethod
    def predictive(self, draws: Draws, rows: Rows) -> Predictive:
        """Each row's distribution, averaged over the draws."""

    @abstractmethod
    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        """New responses, shaped (draws, n, m)."""

    def simulated(self, draws: Draws, rng: np.random.Generator) -> Rows:
        """Training rows as the model would make them, given one draw of the parameters."""
        response = self.replicate(draws, self.rows, rng)[0].astype(np.float64)
        return dataclasses.replace(self.rows, response=response)

    @abstractmethod
    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        """Draws from the prior; `InputError` if it is improper."""

    @abstractmethod
    def with_rows(self, rows: Rows) -> Problem:
        """The same design and prior, held fixed, on other rows: for refits and calibration."""

    def without(self, left_out: Mask) -> Problem:
        """The same prior, with some training rows left out."""
        return self.with_rows(self.rows.take(~left_out))

    def with_more(self, data: Any) -> Problem:
        """`updated`, unless the new rows lie beyond a basis and all must be encoded afresh."""
        from bayesaudit.data.refitting import refitted_rows

        is_built_in = isinstance(self.model, Model)
        dataset = refitted_rows(self.design, self.dataset, data) if is_built_in else None
        return self.updated(data) if dataset is None else self.refitted(dataset)

    def refitted(self, dataset: Dataset) -> Problem:
        """The same model on other rows and their design."""
        return self.model.bind(dataset)

    def updated(self, data: Any) -> Problem:
        """The problem of all rows so far and these, with a default prior derived afresh."""
        raise InputError(f"{self.title} can't be updated. Fit it again on all the rows.")
