"""What can be done with a problem: the general engines, and whatever its family adds.

The folder ``inference/NAME/`` holds the fast paths of ``models/NAME/``. Its ``methods.py``
subclasses `Methods` for that family's problems, and is imported when the first of them is solved.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Self, cast

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.solution import LeaveOneOut, Posterior, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Matrix, Positions, Vector

type Solver = Callable[..., Solution]
"""Called as ``solver(problem, rng, **options)``; its keyword-only parameters are the options."""


class Methods[P: Problem]:
    """``class Own(Methods[OwnProblem], of=OwnProblem)`` registers a family's. Nothing is required.

    Whatever takes time to work out, such as a closed form or a target, is a cached property.
    """

    __slots__ = ("__dict__", "problem")
    _registered: ClassVar[dict[type[Problem], type[Methods[Any]]]] = {}
    self_judged: ClassVar[tuple[str, ...]] = ()
    """The family's methods that measure their own error, where no audit gives them a reference."""

    def __init_subclass__(cls, of: type[Problem] | None = None) -> None:
        super().__init_subclass__()
        if of is not None:
            cls._registered[of] = cls

    def __init__(self, problem: P) -> None:
        self.problem = problem
        # The cache lives with the problem. Holding this object there would make a reference cycle.
        self.__dict__ = vars(problem).setdefault("_worked_out", {})

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """`methods_for`, where the caller knows the family and wants what only it has."""
        return cast(Self, methods_for(problem))

    # Which methods there are

    def solvers(self) -> Mapping[str, Solver]:
        """The family's own methods, ``exact`` among them. They take the place of an engine's."""
        return {}

    def obstacle(self, method: str) -> str | None:
        """Why one of the family's methods is not offered for this problem."""
        return None

    @property
    def has_closed_form(self) -> bool:
        """Whether ``exact`` is so cheap that every approximation can be checked against it."""
        return "exact" in self.solvers()

    @property
    def default_method(self) -> str:
        """What ``method="auto"`` stands for."""
        return "exact" if "exact" in self.solvers() else "nuts"

    @property
    def posterior_method(self) -> str | None:
        """The best method that gives a whole posterior, if any does."""
        return "exact" if self.has_closed_form else "nuts"

    @property
    def audited_methods(self) -> tuple[str, ...]:
        """What an audit runs by default, of the methods that are available."""
        return ("nuts", "advi", "fullrank_advi", "laplace", "map")

    def no_posterior(self, method: str, wanted: str) -> InputError:
        """The error for asking a point estimate for what only a posterior has."""
        better = self.posterior_method
        remedy = f"Fit with method='{better}'." if better else "Use a probabilistic model."
        return InputError(f"'{method}' gives a point estimate, which has no {wanted}. {remedy}")

    # What the engines see

    @property
    def is_differentiable(self) -> bool:
        """Whether `target` exists, and with it the gradient-based engines."""
        return True

    def target(self) -> Target:
        """The log density, in coordinates that are affine in the unconstrained parameters."""
        raise NotImplementedError

    def mode_target(self) -> Target:
        """The same for ``map`` and ``laplace``. They need no kernel, nor the rows in memory."""
        return self.target()

    def sampling_target(self) -> Target:
        """The same for samplers, which may use any change of coordinates that helps them."""
        return self.target()

    @property
    def integrated_out(self) -> tuple[str, ...]:
        """The variables that the `sampling_target` lacks, and draws exactly afterwards."""
        return ()

    @property
    def may_lack_moments(self) -> bool:
        """Whether nothing is known of its tails, so that draws must show each sd to be settled."""
        return False

    def centred_scales(self) -> Mapping[str, set[str]]:
        """For each variable that the user declared, those that set the spread of its prior."""
        return {}

    def declaration(self) -> Any:
        """The `PyMCProblem` whose free variables are those of draws that are made elsewhere."""
        return family_methods("pymc").problem_of(self.problem.to_pymc(), accelerate=False)  # type: ignore[union-attr]

    # What follows a fit

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        """An engine's result, mended before any diagnostic: a mixture relabels here."""
        return solution

    def cross_checked(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        """A result checked by another of the family's methods. An audit does without this."""
        return solution

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        """Attributes and methods that only this family's fits have.

        Declare each in ``workflows/family_fits.py`` too, so that editors see it.
        """
        return {}

    def leave_one_out(self, posterior: Posterior, rows: Rows) -> LeaveOneOut | None:
        """See `Posterior.leave_one_out`. Override where the prior must be learned again."""
        return posterior.leave_one_out(rows)

    def integrated_scores(self, draws: Draws, rows: Rows, which: Positions) -> Matrix | None:
        """Like `Problem.log_likelihood`, with some parameters integrated out given the other rows.

        It scores ``which`` of the training ``rows``. Its importance weights are far steadier, at
        more cost. None if nothing can be.
        """
        return None

    def refit_options(self, whole: Posterior | None) -> Mapping[str, Any]:
        """For ``auto``, in a fit that only scores some rows that the posterior ``whole`` can't."""
        return {}

    def without_rows(self, solution: Solution) -> Solution:
        """What may be saved without the rows; `InputError` if the result gives some away."""
        return solution

    # Label switching, which only a mixture has

    @property
    def switches_labels(self) -> bool:
        """If so, chains are judged after `adjusted`, and by quantiles where tails are rare."""
        return False

    def reference(self, rng: np.random.Generator) -> tuple[str, Solution] | None:
        """The method and result for an audit's truth, if the general choice would not do."""
        return None

    def aligned(self, posterior: Posterior, reference: Posterior) -> Posterior:
        """The posterior with its labels matched to those of the reference."""
        return posterior

    def label_free(self, draws: Draws) -> Draws:
        """Draws in the order that `Problem.draw_prior` gives its components, for calibration."""
        return draws

    def probes(self, posterior: Posterior) -> Vector | None:
        """Log predictive densities at fixed points, which need no labels to be compared."""
        return None


def methods_for(problem: Problem) -> Methods[Any]:
    """The `Methods` registered for the problem's class, or for its nearest base."""
    for kind in type(problem).__mro__:
        family_methods(kind.__module__.removeprefix("bayesaudit.models.").partition(".")[0])
        if registered := Methods._registered.get(kind):
            return registered(problem)
    raise TypeError(f"No Methods are registered for {type(problem).__name__}.")


@functools.cache
def family_methods(family: str) -> ModuleType | None:
    """A family's ``methods.py``, imported only now: some load PyMC, which takes a second."""
    if (Path(__file__).parent / family / "methods.py").is_file():
        return importlib.import_module(f"{__package__}.{family}.methods")
    return None
