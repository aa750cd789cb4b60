"""`EmpiricalBayes` and `ARD`: a Gaussian prior and a noise that are fixed by maximum evidence."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.base import GaussianModel
from bayesaudit.models.linear.centred import Centred
from bayesaudit.models.linear.maximum_evidence import (
    MAX_ITER,
    TOLERANCE,
    Maximum,
    relevance_maximum,
    shared_maximum,
)
from bayesaudit.models.linear.prior import RegressionPrior, flat_intercept
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.priors.precision import ARD
from bayesaudit.models.state import State
from bayesaudit.numerics.logspace import LOG_2PI


@dataclass(frozen=True, eq=False)
class EmpiricalBayesProblem(LinearProblem):
    """Every method sees the same learned precisions, so an audit compares like with like."""

    maximum: Maximum
    relearns: bool = False
    """Whether LOO learns the precisions again. A fit saved in the first release held them fixed."""

    @classmethod
    def of(
        cls,
        model: GaussianModel,
        design: Design,
        statistics: SufficientStatistics,
        max_iter: int = MAX_ITER,
        tol: float = TOLERANCE,
    ) -> EmpiricalBayesProblem:
        """Maximise the evidence on these rows."""
        first, unit = int(design.has_intercept), None
        if isinstance(model.prior, ARD):
            centred = Centred.of(statistics, design.has_intercept)
            maximum = relevance_maximum(centred, model.noise_sd, max_iter, tol)
        else:
            unit = _unit_spectrum(first, statistics)
            maximum = shared_maximum(unit, model.noise_sd, max_iter, tol)
        # This height of the intercept's flat prior makes the evidence that of the centred data.
        height = first * (math.log(statistics.total_weight / maximum.noise_variance) - LOG_2PI) / 2
        sds, noise_sd = np.sqrt(maximum.variances), math.sqrt(maximum.noise_variance)
        prior = RegressionPrior(
            flat_intercept(first, statistics, sds), noise_sd, first, False, height
        )
        problem = cls(model, design, statistics, model.parameters(design), prior, maximum, True)
        vars(problem)["_unit"] = unit  # Fills the cached property, which saves a second SVD.
        return problem

    @cached_property
    def _unit(self) -> Spectrum:
        return _unit_spectrum(self.prior.n_flat, self.statistics)

    @cached_property
    def spectrum(self) -> Spectrum:
        """Where all slopes have one prior sd, the spectrum for an sd of 1 needs only rescaling."""
        if isinstance(self.model.prior, ARD) or not self.maximum.variances.any():
            return Spectrum.of(self.prior, self.statistics)
        unit, scales = self._unit, np.ones(len(self._unit.gains))
        scales[unit.n_flat :] = self.prior.coefficients.basis[-1, -1]
        return replace(
            unit,
            coefficients=unit.coefficients.scaled(scales),
            gains=unit.gains * scales,
            log_constant=unit.log_constant + self.prior.log_flat_density,
        )

    @property
    def evidence_convention(self) -> str:
        """It pays nothing for the intercept, the noise or the precisions."""
        return f"maximum evidence under {type(self.model.prior).__name__}"

    def findings(self) -> tuple[Finding, ...]:
        return super().findings() + self.maximum.findings() + self._doubts_of_noise()

    def _doubts_of_noise(self) -> tuple[Finding, ...]:
        if self.maximum.holds_noise:
            reason = (
                "The evidence rises as the noise shrinks to nothing, so the noise is held at its "
                "mean under the default prior, and only the slopes' precision is at its maximum."
            )
            return (Finding("caution", reason),)
        # ARD spends a row on each column that it weighs, also on those that it prunes.
        is_choosy = isinstance(self.model.prior, ARD)
        spent = len(self.design.columns) if is_choosy else self.noise_posterior.effective_parameters
        if self.model.noise_sd is None and 2 * spent > self.n_rows:
            reason = (
                f"The slopes use up over half of the {self.n_rows} rows, so the noise may be too "
                "small and the intervals too narrow. Use Hierarchical(shape, rate) or the default."
            )
            return (Finding("caution", reason),)
        return ()

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        raise InputError(
            f"{type(self.model.prior).__name__} takes its prior from the response, so there is "
            "none to draw from beforehand. Use Hierarchical(shape, rate)."
        )

    def prior_state(self) -> State:
        return super().prior_state() | {"maximum": self.maximum, "relearns": self.relearns}

    def with_prior(self, state: State) -> Self:
        maximum = Maximum(**state["maximum"])
        return replace(super().with_prior(state), maximum=maximum, relearns=state["relearns"])


def _unit_spectrum(first: int, statistics: SufficientStatistics) -> Spectrum:
    slopes = flat_intercept(first, statistics, np.ones(len(statistics.origin) - 1))
    return Spectrum.of(RegressionPrior(slopes, 1.0, first), statistics)
