"""Bayes factors against a point null."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.inference.evidence import point_null
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.solve import solve
from bayesaudit.models.distributions.scale_mixture import standard_log_density
from bayesaudit.models.priors import ARD, EmpiricalBayes
from bayesaudit.numerics.arrays import Vector
from bayesaudit.numerics.logspace import log_sum_exp
from bayesaudit.progress import timer_shown
from bayesaudit.workflows.results import (
    Result,
    check_has_posterior,
    check_posterior,
    rng_for,
    usable_evidence,
)

_MAX_ERROR = 0.3
# Nodes so light lie at the edge of a grid, and may hold only this share of a density.
_EDGE_WEIGHT, _MAX_EDGE_SHARE = 1e-9, 1e-3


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
            return f"{float(f'{self.value:.3g}'):g}"
        power, rest = divmod(self.log_value / math.log(10), 1)
        return f"{10**rest:.3g}e{power:+.0f}"


@timer_shown("Bayes factor")
def savage_dickey(fit: Result, weights: Vector, value: float) -> BayesFactor:
    """The Bayes factor against weights·parameters = value, for weights on all `Layout.labels`.

    The null is the same model given that equality. Where the prior scales with σ or has a
    width, those keep their own priors, as they do in the model that lacks the coefficient.
    """
    problem, weights = fit.problem, np.asarray(weights, dtype=np.float64)
    methods, rng = methods_for(problem), rng_for(fit, "bayes factor")
    check_has_posterior(fit, "Bayes factor")
    if not weights.any():
        raise InputError("The equality holds no parameter, so it has no Bayes factor.")
    if methods.switches_labels:
        raise InputError(
            "A mixture's components have no names under the prior, so an equality among them has "
            "no Bayes factor. Compare numbers of components with ba.compare(..., by='evidence')."
        )
    if isinstance(prior := getattr(problem.model, "prior", None), EmpiricalBayes | ARD):
        raise InputError(
            f"{type(prior).__name__} chooses the prior's width to suit these data, so a Bayes "
            "factor under it would favour the effect. Use the default prior, JZS or Hierarchical."
        )
    problem.check_evidence()
    posterior = fit.posterior
    if fit.method != "exact" and methods.has_closed_form:
        posterior = solve(problem, "exact", rng)[1].posterior
    if (exact := posterior.log_null_ratio(weights, value)) is not None:
        return BayesFactor(-exact.value, exact.se)

    if fit.method == "exact" and (on_grid := _on_grid(fit, weights, value)):
        return on_grid

    check_posterior(fit, "A Bayes factor")
    target = point_null.restricted_target(problem, weights, value)
    null = point_null.null_evidence(problem, target, weights, value, rng)
    if not (whole := usable_evidence(fit)) or not (whole.is_sampled or fit.method == "exact"):
        whole = point_null.integral(problem, target.whole, rng)[0]
    error = math.hypot(null.se, whole.se)
    if not error <= _MAX_ERROR:
        raise InputError(f"This Bayes factor can't be estimated closely. {point_null.REMEDY}")
    return BayesFactor(whole.value - null.value, error)


def _on_grid(fit: Result, weights: Vector, value: float) -> BayesFactor | None:
    """From a mixture of normals over a grid of scales, if that reaches where the null puts them."""
    draws = fit.posterior.sample(rng_for(fit, "bayes factor"), 4)
    prior = fit.problem.log_prior_given_scales(weights, value, draws)
    if prior is None or np.ptp(prior) or not np.isfinite(prior[0]):
        return None
    if (mixture := fit.posterior.combinations(np.trim_zeros(weights, "b")[None])) is None:
        return None
    (centres,), (sds,) = mixture.components(slice(None))
    each = standard_log_density((value - centres) / sds, mixture.df) + np.log(mixture.weights / sds)
    total = float(log_sum_exp(each))
    if np.exp(each - total) @ (mixture.weights < _EDGE_WEIGHT) > _MAX_EDGE_SHARE:
        return None
    return BayesFactor(float(prior[0]) - total)
