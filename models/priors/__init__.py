"""The priors that models take, as ``ba.priors``."""

from bayesaudit.models.priors.gaussian import Flat, Normal, NormalInverseGamma, ZellnerG
from bayesaudit.models.priors.noise import Exponential, HalfCauchy, HalfNormal, InverseGamma

__all__ = [
    "Exponential",
    "Flat",
    "HalfCauchy",
    "HalfNormal",
    "InverseGamma",
    "Normal",
    "NormalInverseGamma",
    "ZellnerG",
]
