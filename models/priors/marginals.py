"""One parameter's prior as people read it: the rows of ``fit.prior``."""

import math
from typing import NamedTuple

from bayesaudit.models.distributions.inverse_gamma import root_moments
from bayesaudit.numerics.arrays import Vector


class Marginal(NamedTuple):
    """The mean is NaN where there is none, and the sd infinite."""

    distribution: str
    mean: float = math.nan
    sd: float = math.inf


FLAT = Marginal("flat (improper)")


def normal(mean: float, sd: float, inflation: float = 1.0) -> Marginal:
    """``inflation`` is the root mean square of the default prior's width, where it has one."""
    if not sd:
        return Marginal(f"fixed at {mean:.4g}", mean, 0.0)
    tails = ", with wider tails" if inflation > 1 + 1e-9 else ""
    return Marginal(f"Normal({mean + 0.0:.4g}, sd={sd:.4g}){tails}", mean + 0.0, sd * inflation)


def student_t(df: float, centre: float, scale: float) -> Marginal:
    words = f"Student-t(df={df:.4g}, centre={centre + 0.0:.4g}, scale={scale:.4g})"
    sd = scale * math.sqrt(df / (df - 2)) if df > 2 else math.inf
    return Marginal(words, centre if df > 1 else math.nan, sd)


def beta(a: float, b: float) -> Marginal:
    return Marginal(
        f"Beta({a:.4g}, {b:.4g})", a / (a + b), math.sqrt(a * b / (a + b + 1)) / (a + b)
    )


def dirichlet(concentrations: Vector) -> list[Marginal]:
    """Of each share."""
    total = concentrations.sum()
    return (
        [beta(each, total - each) for each in concentrations] if total > concentrations[0] else []
    )


def root_of_inverse_gamma(shape: float, scale: float) -> Marginal:
    """Of an sd whose square is InverseGamma(shape, scale)."""
    words = f"its square is InverseGamma(shape={shape:.4g}, scale={scale:.4g})"
    return Marginal(words, *root_moments(shape, scale)) if shape > 0.5 else Marginal(words)


def correlation(df: float, centre: float = 0.0) -> Marginal:
    """Of an inverse-Wishart whose pairs have ``df``, and whose scale has this correlation."""
    if abs(centre) < 1e-12:
        return Marginal(f"Beta({(df - 1) / 2:.4g}, {(df - 1) / 2:.4g}) on (−1, 1)", 0.0, df**-0.5)
    from scipy.special import hyp2f1

    # The moments of a sample correlation (Hotelling 1953), which an inverse only negates.
    factor = 2 / df * math.exp(2 * (math.lgamma((df + 1) / 2) - math.lgamma(df / 2)))
    mean = factor * centre * hyp2f1(0.5, 0.5, df / 2 + 1, centre**2)
    rest = (df - 1) / df * (1 - centre**2) * hyp2f1(1, 1, df / 2 + 1, centre**2)
    words = f"of an inverse-Wishart(df={df:.4g}) whose scale has correlation {centre:.3g}"
    return Marginal(words, float(mean), math.sqrt(max(1 - rest - mean**2, 0.0)))
