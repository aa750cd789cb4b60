"""The posterior of a statement about the parameters, such as ``a - b > 0``."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesaudit.errors import InputError, check_fraction, quoted, warn
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.models.named_problem import NamedProblem
from bayesaudit.numerics.arrays import Vector
from bayesaudit.workflows.answers.estimates import DRAWS, of_draws, of_mixture, posterior_draws
from bayesaudit.workflows.answers.families import response_of
from bayesaudit.workflows.answers.regressions import Regression
from bayesaudit.workflows.answers.statements import Statement
from bayesaudit.workflows.bayes_factors import savage_dickey
from bayesaudit.workflows.results import Result, check_has_posterior

_MAX_DRAWS, _MAX_DRAWN_CELLS = 100_000, 4_000_000
_MAX_SCORE = 6.0


@dataclass(frozen=True, eq=False, repr=False)
class Hypothesis:
    """What `Fit.hypothesis` gives.

    Attributes
    ----------
    statement, relation : str
        As it was written, and the sign between its sides.
    mean, sd, lower, upper : float
        The posterior of its left side less its right, with the central credible interval.
    interval : float
        The probability within that interval.
    probability : float
        That an inequality holds. For an equality, the probability that it holds if it had even
        odds beforehand: 1 / (1 + ``bayes_factor``).
    bayes_factor : float
        For an equality: how many times more probable the data are without it than with it.

    Examples
    --------
    >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ sex"), ba.example("penguins").dropna())
    >>> fit.hypothesis("`sex[T.male]` > 500").probability > 0.95
    True
    """

    statement: str
    relation: str
    mean: float
    sd: float
    lower: float
    upper: float
    interval: float
    _probability: float | None = field(kw_only=True)
    _bayes_factor: Callable[[], float] = field(kw_only=True)

    @property
    def probability(self) -> float:
        return 1 / (1 + self.bayes_factor) if self._probability is None else self._probability

    @cached_property
    def bayes_factor(self) -> float:
        return self._bayes_factor()

    def __repr__(self) -> str:
        lines = [
            f"Hypothesis: {self.statement}",
            f"Left less right: {self.mean:.4g} (sd {self.sd:.3g}), {100 * self.interval:g}% "
            f"credible interval {self.lower:.4g} to {self.upper:.4g}",
        ]
        if self._probability is not None:
            return "\n".join([*lines, f"Posterior probability: {self.probability:.4g}"])
        try:
            return "\n".join([*lines, f"Bayes factor against equality: {self.bayes_factor:.4g}"])
        except InputError as error:
            return "\n".join([*lines, f"No Bayes factor. {error}"])


def hypothesis(fit: Result, text: str, interval: float = 0.95) -> Hypothesis:
    """See `Fit.hypothesis`."""
    check_fraction("interval", interval)
    check_has_posterior(fit, "posterior for a hypothesis")
    statement = Statement.read(text, fit.problem.layout.labels)
    form, relation = statement.linear_form(), statement.relation
    # Turned round so that the statement is always that something is above zero.
    sign = -1.0 if relation.startswith("<") else 1.0
    found = None
    if form is not None:
        weights, constant = sign * form[0], sign * form[1]
        _warn_of_prior(fit, weights, text)
        found = _combination(fit, weights, constant, interval)
        found = _marginal(fit, weights, constant, interval) if found is None else found
    if found is None:
        found = _drawn(fit, statement, sign, interval)
    mean, sd, *limits, above = map(float, found)
    if relation.endswith("=") and sd == 0:
        above = float(mean >= 0)

    def bayes_factor() -> float:
        if relation != "=":
            raise InputError("A Bayes factor is against an equality. Write the hypothesis with =.")
        if form is None:
            raise InputError(
                "A Bayes factor needs an equality that is linear in the parameters, since its "
                "value would otherwise depend on how it is written. Write a = b for a / b = 1."
            )
        return savage_dickey(fit, form[0], -form[1]).value

    lower, upper = sorted(sign * limit for limit in limits)
    probability = None if relation == "=" else above
    return Hypothesis(
        *(text, relation, sign * mean, sd, lower, upper, interval),
        _probability=probability,
        _bayes_factor=bayes_factor,
    )


def _combination(fit: Result, weights: Vector, constant: float, interval: float) -> Vector | None:
    """Exact, for a combination of a closed form's coefficients."""
    size = len(weights) if isinstance(fit.problem, NamedProblem) else _n_coefficients(fit)
    exact = None if weights[size:].any() else fit.posterior.combinations(weights[None, :size])
    return None if exact is None else of_mixture(exact, interval, constant)[0]


def _n_coefficients(fit: Result) -> int:
    first = fit.problem.layout.variables[0]
    return len(first.labels) if first.name in ("coefficients", "mean") else 0


def _marginal(fit: Result, weights: Vector, constant: float, interval: float) -> Vector | None:
    """Exact, for any one parameter of a closed form: its intervals give its whole distribution."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    if isinstance(fit.posterior, SampledPosterior) or np.count_nonzero(weights) != 1:
        return None
    at = int(np.flatnonzero(weights)[0])

    def summary(interval: float) -> Vector:
        own = fit.posterior.marginals(interval)
        mean, *limits = weights[at] * np.array([own.mean[at], own.lower[at], own.upper[at]])
        return np.array([mean, abs(weights[at]) * own.sd[at], *sorted(limits)]) + shift

    def quantile(score: float) -> float:
        return float(summary(max(2 * float(ndtr(abs(score))) - 1, 1e-12))[2 + (score > 0)])

    shift = constant * np.array([1, 0, 1, 1])
    found = summary(interval)
    if found[2] == found[3] or not ((found[2:] - constant) / weights[at] % 1).any():
        return None  # Whole numbers have ties, which draws count.
    if quantile(-_MAX_SCORE) > 0 or quantile(_MAX_SCORE) < 0:
        return np.append(found, float(found[2] > 0))
    return np.append(found, ndtr(-brentq(quantile, -_MAX_SCORE, _MAX_SCORE, xtol=1e-8)))


def _drawn(fit: Result, statement: Statement, sign: float, interval: float) -> Vector:
    layout = fit.problem.layout
    size = int(np.clip(_MAX_DRAWN_CELLS // len(layout.labels), DRAWS, _MAX_DRAWS))
    draws = posterior_draws(fit, size)
    values = sign * statement.values(layout.flatten(draws))
    if undefined := np.count_nonzero(~np.isfinite(values)):
        raise InputError(
            f"'{statement.text}' is not a finite number in {undefined:,} of {len(values):,} "
            "draws. Rewrite it so that it is defined wherever the posterior reaches."
        )
    found = of_draws(values[None], interval)[0]
    if statement.relation.endswith("="):
        found[-1] = np.mean(values >= 0)
    missing = fit.problem.missing_moments(draws)
    lacking = np.zeros(2, bool) if missing is None else missing[:, statement.positions].any(axis=1)
    if statement.divides_by_zero(layout.flatten(draws)):
        lacking[:] = True
        warn(
            f"'{statement.text}' divides by something that may be of either sign, so it has no "
            "mean or sd. Its interval and probability hold."
        )
    elif statement.linear_form() is None:
        lacking[:] = False
    found[:2] = np.where(lacking, [math.nan, math.inf], found[:2])
    return found


def _warn_of_prior(fit: Result, weights: Vector, text: str) -> None:
    try:
        response = response_of(fit, "hypothesis")
    except InputError:
        return
    if not (isinstance(response, Regression) and (size := _n_coefficients(fit))):
        return
    # An ordinal model has no intercept among its labels.
    own = np.pad(weights[:size], (max(response.width - size, 0), 0))
    if response.undetermined(own.reshape(-1, response.width)).any():
        warn(
            f"The data do not determine {quoted([text])}, since a cell is empty or columns are "
            "collinear. The prior fills the gap."
        )
