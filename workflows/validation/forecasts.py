"""One face for all that can be cross-validated: fit on some rows, and forecast others."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.solution import Posterior
from bayesaudit.models.distributions.predictive import Predictive
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.workflows.validation.outcomes import Outcome


@dataclass(frozen=True, eq=False)
class Forecast:
    """What a fit says of held-out rows. Only the part that the loss needs is worked out."""

    observed: Matrix
    """Shape (n, m). A class is its position among the predictive's labels."""
    log_density: Callable[[], Vector]
    predictive: Callable[[], Predictive]
    log_jacobian: Vector | None = None


class Candidate(ABC):
    """A model and its rows."""

    outcome: Outcome
    doubts: list[str]
    """One reason for each fit so far that was judged ``reject``."""
    is_thread_safe = True

    @abstractmethod
    def forecast(self, train: Positions, test: Positions, rng: np.random.Generator) -> Forecast:
        """Fit on some rows, and predict others."""


def forecast_of(posterior: Posterior, rows: Rows) -> Forecast:
    """What a posterior says of these rows."""
    log_density = partial(posterior.log_density, rows)
    predictive = partial(posterior.predictive, rows)
    return Forecast(rows.observed, log_density, predictive, rows.log_jacobian)
