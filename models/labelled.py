"""What a family adds to `Problem` when its components can swap labels, as a mixture's can."""

from abc import abstractmethod

import numpy as np

from bayesaudit.inference.solution import Posterior, Solution
from bayesaudit.models.layout import Draws
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Vector


class Labelled(Problem):
    """Its posterior has mirror modes, which the general engines and their checks can't see."""

    @property
    @abstractmethod
    def has_rare_tails(self) -> bool:
        """Whether rare, far draws can swamp an sd, so that an audit should compare quantiles."""

    @abstractmethod
    def reference(self, rng: np.random.Generator) -> tuple[str, Solution]:
        """The method and result for an audit's truth."""

    @abstractmethod
    def cross_checked(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        """A result checked by another of the family's methods. An audit does without this."""

    @abstractmethod
    def without_rows(self, solution: Solution) -> tuple[Problem, Solution]:
        """What may be saved without the rows; `InputError` if a component gives some away."""

    @abstractmethod
    def aligned(self, posterior: Posterior, reference: Posterior) -> Posterior:
        """The posterior with its labels matched to those of the reference."""

    @abstractmethod
    def label_free(self, draws: Draws) -> Draws:
        """Draws in the order that `draw_prior` gives its components, for calibration."""

    @abstractmethod
    def probes(self, posterior: Posterior) -> Vector:
        """Log predictive densities at fixed points, which need no labels to be compared."""
