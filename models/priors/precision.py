"""Gaussian priors on the slopes whose precision is estimated from the data."""

from dataclasses import dataclass

from bayesaudit.errors import check_positive


@dataclass(frozen=True)
class EmpiricalBayes:
    """The slopes are N(0, 1/α), with α and the noise chosen by maximum evidence.

    The evidence is that of the centred data, with no hyper-priors and no penalty on the intercept.
    One precision serves all slopes, so the result depends on the columns' relative units.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> prior = ba.priors.EmpiricalBayes()
    >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm", prior=prior), penguins)
    >>> print(round(fit.effective_parameters, 2))
    1.0
    """


@dataclass(frozen=True)
class ARD:
    """Automatic relevance determination: `EmpiricalBayes` with a precision for each slope.

    A slope whose best precision is infinite is pruned: it is exactly zero.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> prior = ba.priors.ARD()
    >>> formula = "body_mass_g ~ flipper_length_mm + bill_length_mm"
    >>> fit = ba.fit(ba.LinearRegression(formula, prior=prior), penguins)
    >>> fit.pruned
    ('bill_length_mm',)
    """


@dataclass(frozen=True)
class Hierarchical:
    """The slopes are N(0, 1/α), and α is Gamma(shape, rate) and integrated out.

    The intercept and the noise have the default prior.

    Parameters
    ----------
    shape, rate : float
        Of the prior on α, each above zero. Its mean is shape/rate.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> prior = ba.priors.Hierarchical(shape=1, rate=100)
    >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm", prior=prior), penguins)
    >>> print(fit.summary().loc["flipper_length_mm", "mean"].round(1))
    50.0
    """

    shape: float
    rate: float

    def __post_init__(self) -> None:
        for name in ("shape", "rate"):
            check_positive(name, getattr(self, name))
            object.__setattr__(self, name, float(getattr(self, name)))
