"""From a model with several outputs to the problem that its noise and prior call for."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.design import Design
from bayesaudit.inference.multivariate.stacked_posterior import Stacking
from bayesaudit.limits import check_limit
from bayesaudit.models.linear.coefficients import Coefficients
from bayesaudit.models.linear.prior import RegressionPrior
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.multivariate import full_prior
from bayesaudit.models.multivariate.full import FullProblem
from bayesaudit.models.multivariate.outputs import Outputs
from bayesaudit.models.multivariate.separate import SeparateProblem, one_summary
from bayesaudit.models.multivariate.several import SeveralOutputs
from bayesaudit.models.multivariate.stacked import StackedProblem
from bayesaudit.models.priors.arguments import frozen_numbers, label_order, labelled
from bayesaudit.models.priors.default import noise_unit, response_scales
from bayesaudit.models.priors.gaussian import Flat, Normal, NormalInverseGamma, ZellnerG
from bayesaudit.models.priors.noise import Exponential
from bayesaudit.models.priors.penalties import Penalty
from bayesaudit.models.priors.wishart import NormalInverseWishart
from bayesaudit.numerics.arrays import Vector

if TYPE_CHECKING:
    from bayesaudit.models.linear.base import GaussianModel

# Time grows as the cube of this, however few the rows.
_MAX_TOGETHER = 5000


def problem_of(
    model: GaussianModel, design: Design, statistics: SufficientStatistics
) -> SeveralOutputs:
    """A known ``noise_sd``, one number or one for each output, makes the noise diagonal."""
    single = dataclasses.replace(model, noise_sd=None).parameters(design)  # type: ignore[type-var]
    outputs = Outputs(design.responses, single.names, single.is_mean)
    prior, sds, basics = (
        model.prior,
        _known_sds(model.noise_sd, design),
        (model, design, statistics),
    )
    noise = "known" if sds is not None else model.noise or _usual_noise(prior)
    if isinstance(prior, NormalInverseWishart):
        if noise != "full":
            raise InputError(
                "NormalInverseWishart is a prior on a full noise covariance: leave out noise and "
                "noise_sd, or use Normal or NormalInverseGamma."
            )
        _check_size(noise, outputs)
        return FullProblem(*basics, outputs, full_prior.from_wishart(prior, design, statistics))
    _check_pair(prior, noise)
    if isinstance(prior, Normal | NormalInverseGamma):
        each = outputs.responses if outputs.is_mean else outputs.names
        prior = prior.in_order(each, outputs.labels(*outputs.names))

    priors, is_tied = _for_each_output(prior, outputs)
    if is_tied and noise in ("full", "diagonal"):
        raise InputError(
            f"With noise='{noise}', the prior's cov can't tie one output to another. Give "
            "noise_sd, use noise='isotropic', or use NormalInverseWishart."
        )
    _check_size("isotropic" if is_tied else noise, outputs)
    parts = [
        _alone(model, design, statistics, at, own, None if sds is None else float(sds[at]))
        for at, own in enumerate(priors)
    ]
    # Where an output has no posterior, least squares still answers for the separate outputs, and
    # any other method says what is wrong.
    if noise == "full" and prior is not None:
        return FullProblem(
            *basics, outputs, full_prior.from_single_priors(parts, design, statistics)
        )
    if noise == "full" and all(map(_has_posterior, parts)):
        return FullProblem(*basics, outputs, *full_prior.default_prior(parts, design, statistics))
    if not (noise == "isotropic" or is_tied) or not any(map(_has_posterior, parts)):
        return SeparateProblem(*basics, outputs, tuple(parts))

    origin = full_prior.shift_of(design, statistics)
    stacking = Stacking(design.has_intercept, origin, np.ones(len(parts)) if sds is None else sds)
    belief = _stacked_belief(parts, prior if is_tied else None, outputs, stacking)
    if sds is not None:
        belief = dataclasses.replace(belief, noise=1.0)
    elif prior is None:
        scale = math.sqrt(np.mean(response_scales(design, statistics) ** 2))
        belief = dataclasses.replace(
            belief, noise=Exponential(1 / (scale * noise_unit(statistics)))
        )
    return StackedProblem(*basics, outputs, stacking, belief)


def _alone(
    model: Any, design: Design, statistics: SufficientStatistics, at: int, prior: Any, sd: Any
) -> Any:
    """The problem of the output at this position, with its own prior and known noise."""
    own = dataclasses.replace(
        design,
        response_sources=design.response_sources[at : at + 1],
        response_columns=design.response_columns[at : at + 1],
    )
    model = dataclasses.replace(model, prior=prior, noise_sd=sd)
    return model.from_statistics(own, one_summary(statistics, len(design.columns), at))


def _known_sds(noise_sd: Any, design: Design) -> Vector | None:
    if noise_sd is None:
        return None
    given, labels = labelled("noise_sd", noise_sd)
    sds = frozen_numbers("noise_sd", given, 1)
    if labels:
        sds = sds[label_order("noise_sd", labels, design.responses)]
    if np.min(sds) <= 0 or np.size(sds) not in (1, len(design.responses)):
        raise InputError(
            f"noise_sd must be a number above zero, or one for each of {quoted(design.responses)}, "
            f"not {noise_sd!r}."
        )
    return np.full(len(design.responses), sds)


def _has_posterior(part: LinearProblem) -> bool:
    try:
        return bool(part.spectrum)
    except InputError:
        return False


def _usual_noise(prior: Any) -> str:
    """Full where the prior allows. A penalised fit is the same either way, so it is diagonal."""
    return "full" if _is_conjugate(prior) and not isinstance(prior, Penalty) else "diagonal"


def _is_conjugate(prior: Any) -> bool:
    return (
        prior is None
        or isinstance(prior, NormalInverseGamma | NormalInverseWishart | ZellnerG)
        or (isinstance(prior, Penalty) and prior.q == 2 and prior.lam > 0)
        or (isinstance(prior, Flat) and prior.noise is None)
    )


def _check_pair(prior: Any, noise: str) -> None:
    is_conjugate = _is_conjugate(prior)
    is_gaussian = is_conjugate or isinstance(prior, Normal | Flat)
    if (noise == "full" and not is_conjugate) or (noise == "isotropic" and not is_gaussian):
        raise InputError(
            f"The prior {type(prior).__name__} has no form for several outputs with "
            f"noise='{noise}'. Use noise='diagonal', which gives each output its own fit."
        )


def _check_size(noise: str, outputs: Outputs) -> None:
    count, size = outputs.shape
    together = {"full": size, "isotropic": count * size}.get(noise, 0)
    what = f"With noise='{noise}', the number of coefficients that are solved together"
    check_limit(what, together, _MAX_TOGETHER, "Use noise='diagonal'.")


def _for_each_output(prior: Any, outputs: Outputs) -> tuple[list[Any], bool]:
    """Each output's own prior, and whether the given one also ties the outputs together.

    A ``mean`` or ``cov`` of one output's size serves every output.
    """
    count, size = outputs.shape
    if not isinstance(prior, Normal | NormalInverseGamma):
        return [prior] * count, False
    mean, cov = prior.mean, prior.cov
    for name, value in (("mean", mean), ("cov", cov)):
        if np.ndim(value) and len(value) not in (size, count * size):
            raise InputError(
                f"The prior's {name} has size {len(value)}, but needs {size} for one output or "
                f"{count * size} for all: {quoted(outputs.labels(*outputs.names))}."
            )

    def share(value: Any, at: int) -> Any:
        is_for_all = np.ndim(value) and len(value) > size
        return value[(slice(at * size, (at + 1) * size),) * value.ndim] if is_for_all else value

    priors = [
        dataclasses.replace(prior, mean=share(mean, at), cov=share(cov, at)) for at in range(count)
    ]
    is_joint = np.ndim(cov) == 2 and len(cov) > size
    return priors, bool(is_joint and cov[np.kron(np.eye(count), np.ones((size, size))) == 0].any())


def _stacked_belief(
    parts: Sequence[LinearProblem], tied: Any, outputs: Outputs, stacking: Stacking
) -> RegressionPrior:
    """The outputs' beliefs as one, flat directions first; or with the covariance of ``tied``."""
    (count, size), first = outputs.shape, parts[0].prior
    centres, bases = zip(*(part.prior.coefficients.shifted for part in parts), strict=True)
    basis = np.zeros((count, size, count, size))
    basis[np.arange(count), :, np.arange(count)] = bases
    is_proper = np.tile(np.arange(size) >= first.n_flat, count)
    basis = basis.reshape(count * size, -1)[:, np.argsort(is_proper, kind="stable")]
    if tied is not None:
        basis = np.linalg.cholesky(tied.cov)
        if stacking.has_intercept:
            by_output = basis.reshape(count, size, -1)
            by_output[:, 0] += stacking.origin[:-count] @ by_output[:, 1:]
    coefficients = Coefficients.written(np.zeros(count * size + 1), np.concatenate(centres), basis)
    return RegressionPrior(
        coefficients,
        first.noise,
        first.n_flat * count,
        first.scales_with_noise,
        widths=first.widths,
    )
