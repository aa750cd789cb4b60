"""Gaussian priors on the slopes whose precision is learned from the data."""

from dataclasses import dataclass

from bayesaudit.errors import check_positive


@dataclass(frozen=True)
class EmpiricalBayes:
    """The slopes are N(0, 1/α), with α and the noise chosen by maximum evidence.

    The evidence is that of the centred data, with no hyper-priors and no penalty on the intercept.
    One precision serves all slopes, so the result depends on the columns' relative units.
    """


@dataclass(frozen=True)
class ARD:
    """Automatic relevance determination: `EmpiricalBayes` with a precision for each slope.

    A slope whose best precision is infinite is pruned: it is exactly zero.
    """


@dataclass(frozen=True)
class Hierarchical:
    """The slopes are N(0, 1/α), and α is Gamma(shape, rate) and integrated out.

    The intercept and the noise have the default prior.
    """

    shape: float
    rate: float

    def __post_init__(self) -> None:
        for name in ("shape", "rate"):
            check_positive(name, getattr(self, name))
            object.__setattr__(self, name, float(getattr(self, name)))
