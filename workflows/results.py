"""Plain records of what `fit`, `audit` and `compare` found.

Pages, storage, export and decisions take these. The objects that users hold (`Fit`, `Audit` and
`Comparison`) extend them with the methods that call those.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, check_fraction, warn
from bayesaudit.inference.loo.future import leave_future_out
from bayesaudit.inference.loo.scores import score_training_rows
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Evidence, LeaveOneOut, Posterior, Solution
from bayesaudit.io.inputs import Data
from bayesaudit.models.findings import VERDICTS, Finding, Verdict, overall_verdict
from bayesaudit.models.layout import Draws, count_draws
from bayesaudit.models.passes import training_blocks
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Positions
from bayesaudit.numerics.seeds import named_stream
from bayesaudit.progress import timer_shown
from bayesaudit.workflows.checks.report import Checks
from bayesaudit.workflows.origin import Origin
from bayesaudit.workflows.pymc_arguments import VarNames, names_of
from bayesaudit.workflows.storage.fingerprint import check_same_rows

MAX_PRINTED_ROWS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """One method's solution of one problem, with its verdict, summary, evidence and LOO."""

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
    var_names: tuple[str, ...] = field(default=(), kw_only=True)
    """What its summary, draws and page show. If empty, all."""
    saved_scores: tuple[LeaveOneOut, pd.Index] | str | None = None
    """What `loo` gave, or why it was refused, for a loaded fit whose model is not in its file."""
    saved_checks: Checks | None = field(default=None, kw_only=True)
    """What the model checks found before it was saved."""
    origin: Origin | None = field(default=None, kw_only=True)
    """The call that made it, if a user's call gives just this fit."""

    @property
    def model(self) -> Any:
        """The model that was fitted."""
        return self.problem.given_model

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

    def summary(self, interval: float = 0.95, *, var_names: VarNames = None) -> pd.DataFrame:
        """Summarise each parameter.

        Parameters
        ----------
        interval : float, default 0.95
            The probability within the central interval.
        var_names : str or list of str, optional
            The variables or rows to show, in this order; ``"~name"`` leaves one out. By default,
            those that `fit` was given, or else all.

        Returns
        -------
        DataFrame
            One row a parameter: ``mean``, ``sd``, ``lower`` and ``upper``. Markov chains add their
            diagnostics, and a posterior that lacks a mean or an sd adds the ``median``.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
        >>> fit.summary().index.tolist()
        ['Intercept', 'flipper_length_mm', 'noise_sd']
        """
        check_fraction("interval", interval)
        columns = dict(vars(self.posterior.marginals(interval)))
        if diagnostics := self.posterior.diagnostics:
            columns |= diagnostics.columns()
        table = np.column_stack(list(columns.values()))
        whole = pd.DataFrame(table, index=self.problem.layout.labels, columns=list(columns))
        is_whole = var_names is None and not self.var_names
        return whole if is_whole else whole.iloc[named_positions(self, var_names)]

    @property
    def prior(self) -> pd.DataFrame:
        """Each parameter's prior: its ``distribution`` in words, its ``mean`` and its ``sd``.

        The rows are those of `summary`. A mean that does not exist is NaN, and such an sd infinite.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
        >>> fit.prior.loc["flipper_length_mm", "distribution"]
        'Normal(0, sd=57.45), with wider tails'
        """
        columns, labels = ["distribution", "mean", "sd"], self.problem.layout.labels
        table = pd.DataFrame(self.problem.prior_marginals(), labels, columns)
        return table.iloc[named_positions(self)]

    def log_evidence(self) -> Evidence:
        """The log marginal likelihood.

        It warns if the estimate failed, and is refused if there is none.

        Returns
        -------
        Evidence
            With ``value``, ``se`` and ``method``.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
        >>> fit.log_evidence().method
        'exact, quadrature'
        """
        evidence = self._evidence
        if evidence.failure:
            warn(f"The evidence estimate failed: {evidence.failure}")
        return evidence

    @property
    def evidence(self) -> Evidence | None:
        """`log_evidence`, or None where there is none, without a warning."""
        found = evidence_or_cause(self)
        return None if isinstance(found, str) else found

    @functools.cached_property
    @timer_shown("Evidence")
    def _evidence(self) -> Evidence:
        self.problem.check_evidence()
        evidence = self.solution.evaluated_evidence()
        convention = evidence.convention or self.problem.evidence_convention
        if evidence.is_sampled and self.verdict == "reject":
            raise InputError(f"The evidence needs converged chains. {' '.join(self.doubts)}")
        return dataclasses.replace(evidence, convention=convention)

    @property
    def leave_one_out(self) -> LeaveOneOut:
        """The scores behind `loo`, as plain arrays."""
        return self._left_out[0]

    @functools.cached_property
    @timer_shown("LOO")
    def _left_out(self) -> tuple[LeaveOneOut, pd.Index]:
        if isinstance(self.saved_scores, str):
            raise InputError(self.saved_scores)
        if self.saved_scores:
            return self.saved_scores
        check_has_posterior(self, "LOO scores (but see ba.cross_validate)")
        check_posterior(self, "LOO")
        problem, rng = self.problem, rng_for(self, "loo")
        if not problem.lags:
            return score_training_rows(problem, self.posterior, rng)
        scores = leave_future_out(problem, self.posterior, rng)
        return scores, problem.rows.index[scores.min_observations :]


@dataclass(frozen=True, eq=False, repr=False)
class AuditResult[R: Result]:
    """How far each method is from the reference. `Audit` describes the fields."""

    table: pd.DataFrame
    reference: R
    fits: Mapping[str, R]
    failures: Mapping[str, str]


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonResult[R: Result]:
    """Models side by side. `Comparison` describes the fields."""

    table: pd.DataFrame
    by: str
    fits: Mapping[Any, R]
    notes: tuple[str, ...]
    n_rows: int
    pointwise: pd.DataFrame
    _evidences: Mapping[Any, Evidence | str] = field(default_factory=dict)
    """On the shared scale. Text says why there is none."""
    _covers: Mapping[Any, frozenset[str]] = field(default_factory=dict)
    """The predictors that each evidence covers too."""
    _origin: Origin | None = None
    _entries: Mapping[Any, Any] = field(default_factory=dict)
    """The call that made it, and the models as that was given them."""

    @property
    def best(self) -> Any:
        """The name of the first model."""
        return self.table.index[:1].tolist()[0]

    @property
    def weights(self) -> pd.Series:
        """The shares in `predict`: probabilities if ranked by evidence, else stacking weights.

        A loss other than the log has no weights, and the best model predicts alone.
        """
        shares = self.table["probability" if self.by == "evidence" else "weight"]
        if shares.isna().all():
            return pd.Series(np.eye(1, len(shares))[0], shares.index, name=shares.name)
        return shares.fillna(0.0)


def rng_for(result: Result, purpose: str) -> np.random.Generator:
    """Random numbers that are the same on every call with this result and purpose."""
    return named_stream(result.seed, purpose)


def named_positions(fit: Result, var_names: VarNames = None) -> Positions:
    """Those in the layout of ``var_names``, which by default are the fit's own."""
    layout = fit.problem.layout
    # A saved fit may have left out a deterministic that it was to show.
    known = set(layout.names) if fit.var_names else ()
    names = names_of(var_names) or [n for n in fit.var_names if n.removeprefix("~") in known]
    return layout.positions(names) if names else np.arange(len(layout.labels))


def printed_summary(fit: Result, interval: float = 0.95) -> pd.DataFrame:
    """The summary as people see it. A long one leads with its scales and other short variables."""
    table = fit.summary(interval)
    if len(table) <= MAX_PRINTED_ROWS:
        return table
    return table.iloc[fit.problem.layout.precedence[named_positions(fit)].argsort(kind="stable")]


def announced[R: Result](result: R) -> R:
    """The result, after a warning if it is not to be trusted."""
    if doubts := result.doubts:
        warn(f"{result.verdict.capitalize()} ({result.method}): {' '.join(doubts)}")
    return result


def uses_prior(result: Result) -> bool:
    """Least squares and its kin ignore it."""
    return result.method not in ("ml", "sgd")


def evidence_or_cause(result: Result) -> Evidence | str:
    """The evidence, or why there is none."""
    try:
        return result._evidence
    except InputError as refusal:
        return str(refusal)


def usable_evidence(result: Result) -> Evidence | None:
    """The evidence, unless there is none or its estimate failed."""
    evidence = result.evidence
    return None if evidence is None or evidence.failure else evidence


def check_has_posterior(result: Result, wanted: str) -> None:
    """Refuse a point estimate."""
    if result.posterior.is_point:
        raise methods_for(result.problem).no_posterior(result.method, wanted)


def check_posterior(result: Result, wanted: str) -> None:
    """Refuse what reweights the posterior, if this result is known not to be it."""
    if result.verdict == "reject":
        raise InputError(
            f"{wanted} needs the model's posterior, and this fit is rejected. {result.doubts[0]}"
        )


def members_of(result: Result) -> dict[str, Any]:
    """What only this family or method gives, such as a mixture's ``weights``."""
    return {**methods_for(result.problem).members(result.posterior), **result.solution.details}


def with_training_rows[R: Result](result: R, data: Data) -> R:
    """A loaded result with its rows attached again. Other rows are refused."""
    problem, posterior = result.problem.holding(data), result.posterior
    check_same_rows(result.fingerprint, training_blocks(problem))
    if hasattr(posterior, "problem"):
        posterior = dataclasses.replace(posterior, problem=problem)  # type: ignore[type-var]
    solution = dataclasses.replace(result.solution, posterior=posterior)
    return dataclasses.replace(result, problem=problem, solution=solution, saved_checks=None)


def held_draws(fit: Result, each: int = 1000) -> tuple[Draws, int]:
    """The fit's draws, or ``each`` a chain from its closed form, and how many chains they make."""
    posterior = fit.posterior
    if not isinstance(posterior, SampledPosterior):
        # A pm.Model may turn out to be exact although the user asked for a sampler's sizes.
        chains, draws = fit.options.get("chains", 4), fit.options.get("draws", each)
        return posterior.sample(rng_for(fit, "draws"), chains * draws), chains
    # Independent draws are dealt into four chains, since R-hat needs more than one.
    return posterior.draws, posterior.chains or (1 if count_draws(posterior.draws) % 4 else 4)


def draw_size(fit: Result) -> int:
    """How many numbers one draw holds. The summary may show few of a covariance's."""
    return sum(values.size for values in fit.posterior.sample(rng_for(fit, "size"), 1).values())
