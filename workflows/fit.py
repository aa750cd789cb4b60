"""`Fit`: the one face that every model and method shows the user."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, check_count, check_fraction, suggestion, warn
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.sampled import PointEstimate, SampledPosterior
from bayesaudit.inference.solution import Evidence, LeaveOneOut, Posterior, Solution
from bayesaudit.models.findings import VERDICTS, Finding, Verdict, overall_verdict
from bayesaudit.models.layout import Draws, count_draws
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.seeds import generator
from bayesaudit.workflows.predictions import by_pieces, probability_table, tabulate

if TYPE_CHECKING:
    from arviz import ELPDData
    from matplotlib.figure import Figure
    from xarray import DataTree

    from bayesaudit.formula.encoding import Encoded

_INTERNAL = {
    "announced",
    "check_posterior",
    "dropped_earlier",
    "fingerprint",
    "holding",
    "on",
    "rng",
    "solution",
}
"""What the workflows use of a fit. Completion and suggestions leave it out."""


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. Some families add members, such as a mixture's ``weights``.

    Densities, predictions and the evidence are of the response as the formula writes it: of
    ``log(y)``, say. `compare` adds the Jacobian that puts such models on one scale.
    """

    problem: Problem
    method: str
    solution: Solution
    seed: int = 0
    """Fixes the random numbers of whatever is computed later."""
    seconds: float = 0.0
    options: Mapping[str, Any] = field(default_factory=dict)
    dropped_earlier: int = 0
    """Rows left out of data that the problem no longer holds."""
    fingerprint: tuple[float, ...] = ()
    """Of the training rows of a loaded fit, to know them when they are passed again."""

    @property
    def model(self) -> Any:
        """The model that was fitted."""
        return self.problem.model

    @property
    def posterior(self) -> Posterior:
        """The distribution over the parameters."""
        return self.solution.posterior

    @property
    def n_rows(self) -> int:
        """How many rows were used."""
        return self.problem.n_rows

    @property
    def n_dropped(self) -> int:
        """How many rows were left out for a missing value."""
        return self.problem.n_dropped + self.dropped_earlier

    @functools.cached_property
    def findings(self) -> tuple[Finding, ...]:
        """Everything known for and against the result, worst first."""
        found = dict.fromkeys(self.problem.findings() + self.solution.findings)
        return tuple(sorted(found, key=lambda finding: -VERDICTS.index(finding.verdict)))

    @property
    def verdict(self) -> Verdict:
        """``"trust"``, ``"caution"`` or ``"reject"``."""
        return overall_verdict(self.findings)

    @property
    def reasons(self) -> list[str]:
        """Why, in plain words, worst first."""
        return [finding.reason for finding in self.findings]

    @property
    def doubts(self) -> list[str]:
        """The reasons that count against it."""
        return [finding.reason for finding in self.findings if finding.verdict != "trust"]

    def announced(self) -> Fit:
        """This fit, after a warning if it is not to be trusted."""
        if doubts := self.doubts:
            warn(f"{self.verdict.capitalize()} ({self.method}): {' '.join(doubts)}")
        return self

    def summary(self, interval: float = 0.95) -> pd.DataFrame:
        """One row a parameter: mean, sd and central interval; diagnostics too, for chains."""
        check_fraction("interval", interval)
        columns = dict(vars(self.posterior.marginals(interval)))
        if diagnostics := self.posterior.diagnostics:
            columns |= diagnostics.columns()
        table = np.column_stack(list(columns.values()))
        return pd.DataFrame(table, index=self.problem.layout.labels, columns=list(columns))

    def log_evidence(self) -> Evidence:
        """The log marginal likelihood, with ``.value``, ``.se`` and ``.method``."""
        evidence = self._evidence
        if evidence.failure:
            warn(f"The evidence estimate failed: {evidence.failure}")
        return evidence

    @property
    def evidence(self) -> Evidence | None:
        """`log_evidence`, or None where there is none, without a warning."""
        try:
            return self._evidence
        except InputError:
            return None

    @functools.cached_property
    def _evidence(self) -> Evidence:
        self.problem.check_evidence()
        evidence = self.solution.evidence
        if isinstance(evidence, str):
            raise InputError(evidence)
        evidence = evidence if isinstance(evidence, Evidence) else evidence()
        convention = evidence.convention or self.problem.evidence_convention
        if evidence.is_sampled and self.verdict == "reject":
            raise InputError(f"The evidence needs converged chains. {' '.join(self.doubts)}")
        return dataclasses.replace(evidence, convention=convention)

    def loo(self, data: Any = None) -> ELPDData:
        """Leave-one-out scores for `az.compare`: in closed form where there is one, else PSIS.

        Rows that PSIS can't score are refitted: ``n_refitted`` counts them, and their ``pareto_k``
        is NaN. A rejected fit is refused. ``data`` is the training data, for a loaded fit that
        does not hold its rows.
        """
        from bayesaudit.workflows.elpd import elpd_data

        fit = self if data is None else self.holding(data)
        return elpd_data(fit.posterior, *fit._left_out)

    @property
    def leave_one_out(self) -> LeaveOneOut:
        """The scores behind `loo`, as plain arrays."""
        return self._left_out[0]

    @functools.cached_property
    def _left_out(self) -> tuple[LeaveOneOut, pd.Index]:
        from bayesaudit.inference.loo.scores import score_training_rows

        if isinstance(self.posterior, PointEstimate):
            raise methods_for(self.problem).no_posterior(
                self.method, "LOO scores (but see ba.cross_validate)"
            )
        self.check_posterior("LOO")
        return score_training_rows(self.problem, self.posterior, self.rng("loo"))

    def check_posterior(self, wanted: str) -> None:
        """Refuse what reweights the posterior, if this result is known not to be it."""
        if self.verdict == "reject":
            raise InputError(
                f"{wanted} needs the model's posterior, and this fit is rejected. {self.doubts[0]}"
            )

    def holding(self, data: Any) -> Fit:
        """This fit with its training rows attached again."""
        from bayesaudit.models.passes import training_blocks
        from bayesaudit.workflows.storage.fingerprint import check_same_rows

        problem = self.problem.holding(data)
        check_same_rows(self.fingerprint, training_blocks(problem))
        return self.on(problem)

    def on(self, problem: Problem) -> Fit:
        """The same result, for the same problem with other rows attached."""
        posterior = self.posterior
        if hasattr(posterior, "problem"):
            posterior = dataclasses.replace(posterior, problem=problem)  # type: ignore[type-var]
        solution = dataclasses.replace(self.solution, posterior=posterior)
        return dataclasses.replace(self, problem=problem, solution=solution)

    def predict(self, data: Any, interval: float = 0.95) -> Any:
        """The predictive mean, sd and interval, noise included; labels for classes or clusters."""
        check_fraction("interval", interval)
        return self._predicted(data, functools.partial(tabulate, interval=interval))

    def predict_proba(self, data: Any) -> pd.DataFrame:
        """The probability of each class or component, one column each."""
        return self._predicted(data, probability_table)

    def _predicted(self, data: Any, table: Callable[..., Any]) -> Any:
        problem, predictive = self.problem, self.posterior.predictive
        return by_pieces(problem, data, lambda part: table(problem, part, predictive(part.rows)))

    def log_density(self, data: Any) -> pd.Series:
        """The log predictive density of each row."""

        def scores(encoded: Encoded) -> pd.Series:
            values = encoded.spread(self.posterior.log_density(encoded.rows))
            return pd.Series(values, index=encoded.index, name="log_density")

        return by_pieces(self.problem, data, scores, response=True)

    def decide(self, data: Any, **options: Any) -> pd.DataFrame:
        """The action with the least expected loss for each row; see `ba.decide`."""
        from bayesaudit.workflows.decide import decide_for_fit

        return decide_for_fit(self, data, **options)

    def simulate(self, data: Any, *, seed: int | None = None) -> Any:
        """A copy of ``data`` whose response is drawn from the posterior predictive."""
        rng = generator(seed)
        rows = self.problem.encode(data, response=False).rows
        response = self.problem.replicate(self.posterior.sample(rng, 1), rows, rng)[0]
        return self.problem.design.with_response(data, response)

    def sample(self, draws: int = 4000, *, seed: int | None = None) -> pd.DataFrame:
        """Draws from the posterior, one column a parameter; independent ones for an exact fit."""
        check_count("draws", draws)
        layout = self.problem.layout
        values = layout.flatten(self.posterior.sample(generator(seed), draws), unwrap=False)
        return pd.DataFrame(values, columns=layout.labels)

    def update(self, data: Any) -> Fit:
        """A new fit, equal to fitting all rows so far and these at once."""
        from bayesaudit.workflows.fitting import fit_problem

        problem = self.problem.with_more(data)
        fit = fit_problem(problem, self.method, self.rng("update"), **self.options)
        return dataclasses.replace(fit, dropped_earlier=self.dropped_earlier).announced()

    def to_arviz(
        self, *, log_likelihood: bool | None = None, predictive: bool | None = None
    ) -> DataTree:
        """The DataTree that ArviZ's functions accept.

        The two groups of draws × rows are computed when first read, and left out once they are
        large. True computes one at once, whatever its size.
        """
        from bayesaudit.workflows.arviz_export import data_tree

        return data_tree(self, log_likelihood=log_likelihood, predictive=predictive)

    def plot(self, **options: Any) -> Figure:
        """The figure that best shows this kind of fit."""
        from bayesaudit.workflows.pages.fit_page import fit_figure

        return fit_figure(self, **options)

    def to_html(self, path: str | Path, **options: Any) -> Path:
        """Write one self-contained page, and return its path."""
        from bayesaudit.workflows.pages.fit_page import write_fit

        return write_fit(self, path, **options)

    def save(self, path: str | Path, *, rows: bool = False) -> Path:
        """Write one file that `ba.load` and ArviZ open. It holds the user's rows only if asked."""
        from bayesaudit.workflows.storage.fits import save

        return save(self, path, rows=rows)

    def rng(self, purpose: str) -> np.random.Generator:
        """Random numbers that are the same on every call with this purpose."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    @functools.cached_property
    def _members(self) -> dict[str, Any]:
        return {**methods_for(self.problem).members(self.posterior), **self.solution.details}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self.__dataclass_fields__ or hasattr(Fit, name):
            # A property that failed lands here too, and must show its own error.
            return object.__getattribute__(self, name)
        if name not in self._members:
            public = [known for known in dir(self) if not known.startswith("_")]
            raise AttributeError(f"This fit has no '{name}'. {suggestion(name, public)}")
        member = self._members[name]
        return self._giving_fits(member) if callable(member) else member

    def _giving_fits(self, member: Any) -> Any:
        @functools.wraps(member)
        def call(*arguments: Any, **options: Any) -> Any:
            match member(*arguments, **options):
                case (Problem() as problem, Solution() as solution):
                    return dataclasses.replace(self, problem=problem, solution=solution)
                case result:
                    return result

        return call

    def __dir__(self) -> list[str]:
        return [name for name in (*super().__dir__(), *self._members) if name not in _INTERNAL]

    def __repr__(self) -> str:
        dropped = f" ({self.n_dropped:,} left out)" if self.n_dropped else ""
        lines = [
            self.problem.title,
            f"Method: {self.method}, on {self.n_rows:,} rows{dropped}",
            f"Verdict: {self.verdict}",
            *(f"  - {reason}" for reason in self.reasons),
            self.summary().to_string(max_rows=30, float_format="{:.6g}".format),
        ]
        if isinstance(self.solution.evidence, Evidence) and self.evidence is not None:
            lines.append(repr(self.evidence))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from bayesaudit.workflows.pages.headlines import fit_card

        return fit_card(self)


def held_draws(fit: Fit, each: int = 1000) -> tuple[Draws, int]:
    """The fit's draws, or ``each`` a chain from its closed form, and how many chains they make."""
    posterior = fit.posterior
    if not isinstance(posterior, SampledPosterior):
        # A pm.Model may turn out to be exact although the user asked for a sampler's sizes.
        chains, draws = fit.options.get("chains", 4), fit.options.get("draws", each)
        return posterior.sample(fit.rng("draws"), chains * draws), chains
    # Independent draws are dealt into four chains, since R-hat needs more than one.
    return posterior.draws, posterior.chains or (1 if count_draws(posterior.draws) % 4 else 4)


def draw_size(fit: Fit) -> int:
    """How many numbers one draw holds. The summary may show few of a covariance's."""
    return sum(values.size for values in fit.posterior.sample(fit.rng("size"), 1).values())
