"""p(parameters): what the evidence, calibration and prior sensitivity need of a problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.models.layout import Draws
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.numerics.arrays import Vector


class PriorDistribution(ABC):
    """The prior made definite: a default one has taken its scales from the rows."""

    @property
    @abstractmethod
    def title(self) -> str:
        """One line for reprs and reports, such as ``Linear regression: y ~ x``."""

    @abstractmethod
    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        """Draws from the prior; `InputError` if it is improper."""

    def prior_marginals(self) -> list[Marginal]:
        """The prior of each row of the summary."""
        raise InputError(f"This model ({self.title}) has no prior to show.")

    def log_prior_given_scales(self, weights: Vector, value: float, draws: Draws) -> Vector | None:
        """The density of weights·parameters at the value, given each draw's scales of its prior.

        None where it has no closed form.
        """
        return None

    def log_prior(self, draws: Draws) -> Vector:
        """The declared log prior density of each draw, without any Jacobian."""
        raise InputError(f"{self.title} has no prior density to study.")

    def log_top_prior(self, draws: Draws) -> Vector:
        """The part of `log_prior` that the user chose: not the levels of a hierarchy below it."""
        return self.log_prior(draws)

    @property
    def prior_terms(self) -> tuple[str, ...]:
        """The variables of ArviZ's ``log_prior`` group; none if there is no prior density."""
        return () if type(self).log_prior is PriorDistribution.log_prior else ("prior",)

    def log_prior_terms(self, draws: Draws) -> list[Vector]:
        """Their values. Power-scaling them is what `ba.sensitivity` does."""
        return [self.log_top_prior(draws)]

    def widened(self, factor: float) -> Self:
        """The same rows, under a prior whose coefficients or means have ``factor`` times the sd."""
        raise InputError(f"The prior of this model ({self.title}) has no width to change.")

    def check_evidence(self) -> None:
        """Raise `InputError` if there is no evidence, as under an improper prior."""
        return

    @property
    def evidence_convention(self) -> str | None:
        """See `Evidence.convention`."""
        return None
