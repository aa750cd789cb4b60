"""The conjugate prior of a proportion."""

import math
from dataclasses import dataclass

from bayesaudit.errors import check_positive
from bayesaudit.numerics.arrays import Vector


@dataclass(frozen=True)
class Beta:
    """The prior of a `Proportion`: a density on p proportional to p^(a − 1) (1 − p)^(b − 1).

    Parameters
    ----------
    a, b : float
        The imagined successes and failures, each above zero. ``Beta(1, 1)`` is uniform.

    Examples
    --------
    >>> fit = ba.fit(ba.Proportion(prior=ba.priors.Beta(2, 2)), [1, 1, 1, 1, 0, 1])
    >>> print(fit.summary().loc["p", "mean"].round(2))
    0.7
    """

    a: float
    b: float

    def __post_init__(self) -> None:
        for name in ("a", "b"):
            check_positive(f"Beta's {name}", getattr(self, name))
            object.__setattr__(self, name, float(getattr(self, name)))

    def updated(self, successes: int, failures: int) -> "Beta":
        """The posterior. Counts add."""
        return Beta(self.a + successes, self.b + failures)

    @property
    def mean(self) -> float:
        """The probability that the next trial is a success."""
        return self.a / (self.a + self.b)

    def log_density(self, p: Vector) -> Vector:
        """At values from 0 to 1."""
        from scipy.special import xlog1py, xlogy

        return xlogy(self.a - 1, p) + xlog1py(self.b - 1, -p) - self.log_normaliser

    @property
    def log_normaliser(self) -> float:
        """ln B(a, b)."""
        return math.lgamma(self.a) + math.lgamma(self.b) - math.lgamma(self.a + self.b)
