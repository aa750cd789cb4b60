"""The priors that models take, as ``ba.priors``."""

from bayesaudit.models.priors.beta import Beta
from bayesaudit.models.priors.gaussian import Flat, Normal, NormalInverseGamma, ZellnerG
from bayesaudit.models.priors.jzs import JZS
from bayesaudit.models.priors.named import ByName
from bayesaudit.models.priors.noise import Exponential, HalfCauchy, HalfNormal, InverseGamma
from bayesaudit.models.priors.penalties import Lasso, Lq, Ridge
from bayesaudit.models.priors.precision import ARD, EmpiricalBayes, Hierarchical
from bayesaudit.models.priors.wishart import NormalInverseWishart

__all__ = [
    "ARD",
    "JZS",
    "Beta",
    "EmpiricalBayes",
    "Exponential",
    "Flat",
    "HalfCauchy",
    "HalfNormal",
    "Hierarchical",
    "InverseGamma",
    "Lasso",
    "Lq",
    "Normal",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "Ridge",
    "ZellnerG",
]

type Prior = (
    ARD
    | JZS
    | ByName
    | EmpiricalBayes
    | Flat
    | Hierarchical
    | Lasso
    | Lq
    | Normal
    | NormalInverseGamma
    | NormalInverseWishart
    | Ridge
    | ZellnerG
)
"""What the ``prior`` of a regression takes. Each model says which of them it accepts."""
