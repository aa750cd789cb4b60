"""The exact posterior under a `GroupedPrior`: a regression at each node of the groups' widths."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.inference.linear.cauchy_widths import CauchyWidths, Rule
from bayesaudit.inference.linear.exact import ExactPosterior
from bayesaudit.inference.linear.mixed_posterior import MixedPosterior
from bayesaudit.inference.linear.point_null import log_null_evidence, proper_loadings
from bayesaudit.inference.solution import Evidence
from bayesaudit.models.linear.grouped import GroupedProblem
from bayesaudit.models.linear.grouped_prior import GroupedPrior
from bayesaudit.models.linear.noise_posterior import noise_posterior
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.priors.default import Widths
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp

# So many nats below the best, a width holds nothing that a posterior's digits could show.
_MAX_DEFICIT = 28.0


@dataclass(frozen=True, eq=False)
class GroupedPosterior(MixedPosterior):
    """The default's widths are summed over, and those of `JZS` integrated."""

    parameters: Parameters
    prior: GroupedPrior
    statistics: SufficientStatistics

    @classmethod
    def of(cls, problem: GroupedProblem) -> GroupedPosterior:
        """`InputError` if there is none."""
        posterior = cls(problem.parameters, problem.prior, problem.statistics)
        vars(posterior)["unit_spectrum"] = problem.spectrum
        return posterior

    @cached_property
    def unit_spectrum(self) -> Spectrum:
        return Spectrum.of(self.prior.unit, self.statistics)

    def given(self, widths: Vector) -> ExactPosterior:
        """The posterior at one node."""
        if (key := widths.tobytes()) not in self._known:
            unit = self.prior.unit
            if not self.prior.groups[unit.n_flat :].any():  # Then one SVD serves every node.
                own = Widths(widths, np.zeros(1))
                part = ExactPosterior(self.parameters, replace(unit, widths=own), self.statistics)
                vars(part)["spectrum"] = replace(self.unit_spectrum, widths=own)
            else:
                part = ExactPosterior(self.parameters, self.prior.given(widths), self.statistics)
            self._known[key] = part
        return self._known[key]

    @cached_property
    def _known(self) -> dict[bytes, ExactPosterior]:
        return {}

    @cached_property
    def _cauchy(self) -> CauchyWidths:
        return CauchyWidths(self.prior, self.statistics)

    @cached_property
    def rule(self) -> Rule:
        """The nodes that give the evidence."""
        if (widths := self.prior.widths) is None:
            return self._cauchy.rule()
        found = list[float]()
        for width, log_weight in zip(widths.values[:, None], widths.log_weights, strict=True):
            part = self.given(width)
            found.append(log_weight + part.log_evidence)
            # No wider prior can do better than this one would if it met every signal.
            silent = replace(part.spectrum, signals=np.zeros_like(part.spectrum.signals))
            if found[-1] < (least := max(found) - _MAX_DEFICIT) and (
                log_weight + noise_posterior(silent, part.prior.noise).log_evidence < least
            ):
                break
        return Rule(np.log(widths.values[: len(found), None]), np.array(found))

    @property
    def log_evidence(self) -> float:
        return self.rule.log_integral

    @cached_property
    def _nodes(self) -> tuple[Matrix, Vector]:
        if (widths := self.prior.widths) is None:
            return self._cauchy.few_nodes(self.rule)
        weights = np.exp(self.rule.log_masses - self.log_evidence)
        return widths.values[: len(weights), None], np.maximum(weights, 1e-150)

    @property
    def weights(self) -> Vector:
        return self._nodes[1]

    @cached_property
    def parts(self) -> list[ExactPosterior]:
        return [self.given(widths) for widths in self._nodes[0]]

    @property
    def likeliest(self) -> tuple[Vector, float]:
        """The widths of the heaviest node, and its log prior probability if they are discrete."""
        at, widths = self.rule.log_masses.argmax(), self.prior.widths
        return np.exp(self.rule.nodes[at]), math.nan if widths is None else widths.log_weights[at]

    @property
    def has_heavy_tails(self) -> bool:
        is_unseen = self.unit_spectrum.rank < len(self.prior.groups)
        return is_unseen and self.prior.widths is None and self._cauchy.has_heavy_tails

    def is_far(self, shares: Matrix) -> Mask:
        # These few nodes suit the posterior, and another only if it is much the same.
        return (shares**2 / self.weights[:, None]).sum(axis=0) > 2

    def log_null_ratio(self, weights: Vector, value: float) -> Evidence | None:
        prior, size = self.prior, len(self.parameters.names)
        if weights[size:].any():
            return None
        weights, unit = weights[:size], prior.unit
        if prior.widths is None:
            loadings = proper_loadings(unit.coefficients, unit.n_flat, weights)[unit.n_flat :]
            null = self._cauchy.rule(loadings, value - float(weights @ unit.coefficients.centre))
            return Evidence(
                null.log_integral - self.log_evidence, math.hypot(null.se, self.rule.se), "exact"
            )
        spectra = (self.given(width).spectrum for width in prior.widths.values[:, None])
        each = np.array([log_null_evidence(own, unit.noise, weights, value) for own in spectra])
        slopes = np.flatnonzero(prior.groups[unit.coefficients.slopes] == 0)
        is_last = np.array_equal(np.flatnonzero(weights), unit.coefficients.slopes.start + slopes)
        # Without its last slope, the default has one width.
        is_alone = is_last and len(slopes) == 1
        total = each[0] if is_alone else log_sum_exp(each + prior.widths.log_weights)
        return Evidence(float(total) - self.log_evidence, 0.0, "exact")
