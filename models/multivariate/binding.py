"""From a model with several outputs to the problem that its noise and prior call for."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.design import Design
from bayesaudit.limits import check_limit
from bayesaudit.models.linear.base import GaussianModel
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.multivariate import full_prior
from bayesaudit.models.multivariate.centring import Centring
from bayesaudit.models.multivariate.full import FullProblem
from bayesaudit.models.multivariate.outputs import Outputs
from bayesaudit.models.multivariate.problem import SeveralOutputs, known_sds
from bayesaudit.models.multivariate.separate import SeparateProblem, one_output_statistics
from bayesaudit.models.multivariate.stacked import StackedProblem, Stacking
from bayesaudit.models.priors.default import noise_unit, response_scales
from bayesaudit.models.priors.gaussian import Flat, Normal, NormalInverseGamma, ZellnerG
from bayesaudit.models.priors.named import ByName, by_known_names, places_of
from bayesaudit.models.priors.noise import Exponential
from bayesaudit.models.priors.penalties import Lq, Ridge
from bayesaudit.models.priors.wishart import NormalInverseWishart
from bayesaudit.numerics.arrays import Array

# Time grows as the cube of this, however few the rows.
_MAX_TOGETHER = 5000


def problem_of(
    model: GaussianModel, design: Design, statistics: SufficientStatistics
) -> SeveralOutputs:
    """A known ``noise_sd``, one number or one for each output, makes the noise diagonal."""
    single = dataclasses.replace(model, noise_sd=None).parameters(design)  # type: ignore[type-var]
    outputs = Outputs(design.responses, single.names, single.is_mean)
    prior, sds = model.prior, known_sds(model.noise_sd, design)
    noise = "known" if sds is not None else model.noise or _noises_for(prior)[0]
    basics = model, design, statistics, outputs
    if isinstance(prior, NormalInverseWishart):
        if noise != "full":
            raise InputError(
                "NormalInverseWishart is a prior on a full noise covariance: leave out noise and "
                "noise_sd, or use Normal or NormalInverseGamma."
            )
        _check_size(noise, outputs)
        return FullProblem(*basics, full_prior.from_wishart(prior, design, statistics))
    if noise not in ("known", *_noises_for(prior)):
        name = "by name" if isinstance(prior, Mapping) else type(prior).__name__
        raise InputError(
            f"The prior {name} has no form for several outputs with "
            f"noise='{noise}'. Use noise='diagonal', which gives each output its own fit."
        )
    if isinstance(prior, Normal | NormalInverseGamma):
        each = outputs.responses if outputs.is_mean else outputs.names
        prior = prior.in_order(each, outputs.labels(*outputs.names))

    priors, is_tied = _for_each_output(prior, outputs)
    if isinstance(prior, Mapping):
        names = [*places_of(design, outputs.names), *["noise_sd"] * (sds is None)]
        priors = _named_for_each_output(prior, outputs, names)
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
        return FullProblem(*basics, full_prior.from_single_priors(parts, design, statistics))
    if noise == "full" and all(map(_has_posterior, parts)):
        return FullProblem(*basics, *full_prior.default_prior(parts, design, statistics))
    if not (noise == "isotropic" or is_tied) or not any(map(_has_posterior, parts)):
        return SeparateProblem(*basics, tuple(parts))

    centring = Centring.of(design, statistics)
    stacking = Stacking(centring, np.ones(len(parts)) if sds is None else sds)
    joint = stacking.prior(parts, prior.cov if is_tied else None)
    if sds is not None:
        joint = dataclasses.replace(joint, noise=1.0)
    elif prior is None:
        scale = math.sqrt(np.mean(response_scales(design, statistics) ** 2))
        joint = dataclasses.replace(joint, noise=Exponential(1 / (scale * noise_unit(statistics))))
    return StackedProblem(*basics, stacking, joint)


def _noises_for(prior: object) -> tuple[str, ...]:
    """The noises that a prior has a form for, the default first. Full needs a conjugate one."""
    match prior:
        case None | NormalInverseGamma() | NormalInverseWishart() | ZellnerG() | Flat(noise=None):
            return "full", "diagonal", "isotropic"
        case Ridge() | Lq(q=2) if prior.lam:  # The penalised fit is the same under each.
            return "diagonal", "full", "isotropic"
        case Normal() | Flat():
            return "diagonal", "isotropic"
    return ("diagonal",)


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
    return model.from_statistics(own, one_output_statistics(statistics, len(design.columns), at))


def _has_posterior(part: LinearProblem) -> bool:
    try:
        return bool(part.spectrum)
    except InputError:
        return False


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
    mean, cov = prior.arrays
    for name, value in (("mean", mean), ("cov", cov)):
        if value.ndim and len(value) not in (size, count * size):
            raise InputError(
                f"The prior's {name} has size {len(value)}, but needs {size} for one output or "
                f"{count * size} for all: {quoted(outputs.labels(*outputs.names))}."
            )

    def share(value: Array, at: int) -> Array:
        is_for_all = value.ndim and len(value) > size
        return value[(slice(at * size, (at + 1) * size),) * value.ndim] if is_for_all else value

    priors = [
        dataclasses.replace(prior, mean=share(mean, at), cov=share(cov, at)) for at in range(count)
    ]
    is_joint = cov.ndim == 2 and len(cov) > size
    return priors, bool(is_joint and cov[np.kron(np.eye(count), np.ones((size, size))) == 0].any())


def _named_for_each_output(prior: ByName, outputs: Outputs, names: list[str]) -> list[ByName]:
    """``y1:x`` is for one output, and ``x`` for each of the others."""
    prior = by_known_names(prior, [*outputs.labels(*names), *names])
    shared = {name: prior[name] for name in names if name in prior}
    return [
        shared | {name: prior[key] for name in names if (key := outputs.labels(name)[at]) in prior}
        for at in range(len(outputs.responses))
    ]
