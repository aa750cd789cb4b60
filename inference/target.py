"""All that a gradient-based engine sees of a model: a log density on unconstrained coordinates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import for_each_block
from bayesaudit.numerics.compilation import Compiled
from bayesaudit.numerics.native import evaluate

type LinearMap = Callable[[Matrix], Matrix]

_CELLS_A_CALL = 1 << 19
"""Points × data, in one compiled call: it keeps to one core, and Ctrl-C waits for it."""


class Target(ABC):
    """ln p(parameters, data) + ln|Jacobian|, with every constant: its integral is the evidence.

    The coordinates should be well scaled, so that the posterior lies within a few units of `start`.
    """

    kernel: Compiled
    """Made by `native.kernel`, and free of the GIL. Set it on the class: it can't be pickled."""
    data: Vector
    """The kernel's third argument. Sizes and numbers go here, so one kernel serves all data."""
    start: Vector
    """Shape (d,): where optimisers begin."""
    is_log_concave: bool = False
    """If so it has one mode and no funnel, and that mode whitens it well enough."""
    may_hide_modes: bool = False
    """True where nothing is known of its modes, so that they must be searched for."""

    @abstractmethod
    def constrain(self, points: Matrix) -> Draws:
        """The model's parameters at points shaped (draws, d)."""

    @abstractmethod
    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        """ln|d declared parameters / d coordinates| and its gradient, which MAP leaves out."""

    def evaluate(self, points: Matrix) -> tuple[Vector, Matrix]:
        """Log densities (draws,) and gradients (draws, d). Override where a batch is cheaper."""
        values, gradients = np.empty(len(points)), np.empty(points.shape)

        def fill(block: slice) -> None:
            some = np.array(points[block], dtype=np.float64, order="C")
            values[block], gradients[block] = evaluate(self.kernel.address, some, self.data)

        step = max(_CELLS_A_CALL // max(len(self.data), 1), 1)
        for_each_block(fill, [slice(at, at + step) for at in range(0, len(points), step)])
        return values, gradients

    def log_density(self, points: Matrix) -> Vector:
        """Log densities alone. Override where leaving out the gradient saves much."""
        return self.evaluate(points)[0]

    def curvature(self, point: Vector) -> Matrix | None:
        """Minus the Hessian, or None to have it found by differences of the gradient."""
        return None

    def own_axes(self) -> Matrix | None:
        """Column j is the step in these coordinates that moves only the model's parameter j.

        Mean-field ADVI factorises along them. None where the coordinates are not rotated.
        """
        return None

    def prior_points(self, rng: np.random.Generator, size: int) -> Matrix | None:
        """Draws from the prior in these coordinates, or None to have SMC start around the mode."""
        return None

    @contextmanager
    def lenient(self) -> Iterator[None]:
        """Meanwhile, a point at which the user's own code raises just has no density."""
        yield

    def other_modes(self) -> list[tuple[Vector, Matrix]]:
        """Where mass is known to lie far from `start`: each centre, and its covariance's root."""
        return []

    def other_starts(self) -> list[Vector]:
        """Besides `start`, where the user would have the search for modes begin."""
        return []

    def variables(self) -> list[Positions]:
        """The coordinates of each of the model's variables."""
        return [np.arange(len(self.start))]

    def symmetries(self) -> list[LinearMap]:
        """Maps of the coordinates that may carry one mode to another. None need hold."""
        return []

    def chain_starts(self, rng: np.random.Generator, chains: int) -> Matrix | None:
        """Shape (chains, d), or None to scatter the chains around the mode."""
        return None


class StandardisedTarget(Target):
    """One whose posterior is nearly a standard normal, and which pilot draws can bring nearer."""

    n_irregular: int
    """How many of the first coordinates are scales, whose tails are not a normal's."""

    @abstractmethod
    def adapted(self, points: Array, *, is_final: bool) -> tuple["StandardisedTarget", Matrix]:
        """In better coordinates, given draws shaped (chains, draws, d); and the chains' ends."""

    def missed_by(self, points: Array) -> tuple[Finding, ...]:
        """What counts against such draws, where it knows of a mode that they don't weigh."""
        return ()
