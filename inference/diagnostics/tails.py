"""Whether draws settle each sd. R-hat and the effective size are of ranks, which hide the tails."""

import numpy as np

from bayesaudit.inference.diagnostics.convergence import MAX_SD_ERROR, sd_errors
from bayesaudit.inference.loo.psis import smoothed_tails, tail_length
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.sampled import SampledPosterior, StratifiedPosterior
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import over_parameters
from bayesaudit.numerics.arrays import Matrix, Vector

MAX_TAIL_SHAPE = 0.45
"""Pareto k̂. From a half on there is no variance, and draws understate their own error."""
_MAX_LIGHT_KURTOSIS = 6.0


def tail_findings(posterior: SampledPosterior) -> tuple[Finding, ...]:
    """A doubt on the free parameter whose sd rests most on a few draws, if any does."""
    if not methods_for(posterior.problem).may_lack_moments:
        return ()
    layout, values = posterior.problem.layout, posterior.by_chain()
    errors, is_sampled = np.zeros(values.shape[2]), ~(layout.is_derived | layout.is_conditional)
    with np.errstate(all="ignore"):
        if isinstance(posterior, StratifiedPosterior):
            errors = np.nan_to_num(posterior.sd_errors) * is_sampled
        else:
            flat = values.reshape(-1, values.shape[2])
            is_heavy = is_sampled & (over_parameters(_kurtosis, flat) > _MAX_LIGHT_KURTOSIS)
            if is_heavy.any():
                lacks_variance = over_parameters(_tail_shape, flat[:, is_heavy]) > MAX_TAIL_SHAPE
                is_reported = np.isinf(posterior.marginals(0.5).sd[is_heavy])
                # A summary that already gives no sd is right where this tail has none either.
                factors = np.where(lacks_variance, 3.0 * ~is_reported, np.where(is_reported, 3, 1))
                errors[is_heavy] = sd_errors(values[..., is_heavy]) * factors
    if not (errors > MAX_SD_ERROR).any():
        return ()
    reason = (
        f"'{layout.labels[np.nanargmax(errors)]}' has so heavy a tail that a few draws decide its "
        "mean and sd, which may not exist. Its interval is sound: use that, or a lighter prior."
    )
    return (Finding("caution", reason),)


def _kurtosis(values: Matrix) -> Vector:
    squares = (values - values.mean(axis=1, keepdims=True)) ** 2
    return np.vecdot(squares, squares) / squares.shape[1] / squares.mean(axis=1) ** 2


def _tail_shape(values: Matrix) -> Vector:
    distances = np.sort(np.abs(values - np.median(values, axis=1, keepdims=True)), axis=1)
    largest = distances[:, -tail_length(values.shape[1]) - 1 :]
    return smoothed_tails(largest / largest[:, -1:])[1]
