"""The default priors of R's BayesFactor (Rouder et al. 2009, 2012; Liang et al. 2008)."""

import math
from dataclasses import KW_ONLY, dataclass, fields

from bayesaudit.errors import check_positive


@dataclass(frozen=True)
class JZS:
    """The Jeffreys-Zellner-Siow prior: Cauchy on effects that are measured in noise sds.

    It gives the Bayes factors of BayesFactor's t-tests, ANOVA and regression. Each term of factors
    has a g of its own, and all the slopes share one. A regression's intercept is flat and
    p(σ) ∝ 1/σ, so the evidence compares only with other JZS priors.

    Parameters
    ----------
    factor_scale : float, default 1/2
        Of a factor's orthonormal contrasts. For two groups, the standardised difference then has
        the scale √2/2.
    slope_scale : float, default √2/4
        Of the standardised slopes.
    mean_scale : float, default √2/2
        Of the mean of a `GaussianMean`, about zero.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> formulas = ["body_mass_g ~ C(year)", "body_mass_g ~ 1"]
    >>> models = {each: ba.LinearRegression(each, prior=ba.priors.JZS()) for each in formulas}
    >>> round(ba.compare(models, penguins, by="evidence").bayes_factor(*formulas), 2)
    0.05
    """

    _: KW_ONLY
    factor_scale: float = 0.5
    slope_scale: float = math.sqrt(2) / 4
    mean_scale: float = math.sqrt(2) / 2

    def __post_init__(self) -> None:
        for field in fields(self):
            check_positive(f"JZS's {field.name}", getattr(self, field.name))
