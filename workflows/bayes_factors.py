"""Bayes factors against a point null, and how an evidence moves with the prior's width."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.inference.evidence import point_null
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.solve import solve
from bayesaudit.numerics.arrays import Vector
from bayesaudit.workflows.results import Result, check_posterior, rng_for

_MAX_ERROR = 0.3


@dataclass(frozen=True)
class BayesFactor:
    """A ratio of two evidences."""

    log_value: float
    se: float = 0.0
    """Of the logarithm. It is zero where both are exact."""

    @property
    def value(self) -> float:
        """Infinite past the largest float."""
        return math.inf if self.log_value > 709 else math.exp(self.log_value)

    def __str__(self) -> str:
        if abs(self.log_value) < 700:
            return f"{self.value:.3g}"
        power, rest = divmod(self.log_value / math.log(10), 1)
        return f"{10**rest:.3g}e{power:+.0f}"


def savage_dickey(fit: Result, weights: Vector, value: float) -> BayesFactor:
    """The Bayes factor against weights·parameters = value, for weights on all `Layout.labels`.

    The null is the same model given that equality. Where a regression's prior scales with σ or has
    a width, those keep their own priors, as they do in the model that lacks the coefficient.
    """
    problem, weights = fit.problem, np.asarray(weights, dtype=np.float64)
    methods, rng = methods_for(problem), rng_for(fit, "bayes factor")
    if fit.posterior.is_point:
        raise methods.no_posterior(fit.method, "Bayes factor")
    if not weights.any():
        raise InputError("The equality holds no parameter, so it has no Bayes factor.")
    if methods.switches_labels:
        raise InputError(
            "A mixture's components have no names under the prior, so an equality among them has "
            "no Bayes factor. Compare numbers of components with ba.compare(..., by='evidence')."
        )
    problem.check_evidence()
    posterior = fit.posterior
    if fit.method != "exact" and methods.has_closed_form:
        posterior = solve(problem, "exact", rng)[1].posterior
    if (exact := posterior.log_null_ratio(weights, value)) is not None:
        return BayesFactor(-exact.value, exact.se)

    check_posterior(fit, "A Bayes factor")
    target = point_null.restricted_target(problem, weights, value)
    log_prior, prior_error = point_null.log_prior_density(problem, weights, value, rng)
    null, whole = point_null.integral(problem, target, rng), fit.evidence
    if whole is None or whole.failure or not (whole.is_sampled or fit.method == "exact"):
        whole = point_null.integral(problem, target.whole, rng)
    error = math.hypot(null.se, whole.se, prior_error)
    if not error <= _MAX_ERROR:
        raise InputError(f"This Bayes factor can't be estimated closely. {point_null.REMEDY}")
    return BayesFactor(whole.value - null.value + log_prior, error)
