"""The residuals' distribution: its width, its zeros and its shape."""

from __future__ import annotations

import numpy as np

from bayesaudit.workflows.checks import advice
from bayesaudit.workflows.checks.report import Check
from bayesaudit.workflows.checks.residuals import Residuals
from bayesaudit.workflows.checks.sample import Sample

MIN_DISPERSION, MAX_NARROWNESS = 1.2, 0.6
"""Variance ratios short of which a departure is too slight to matter."""
MIN_CURVATURE = 0.025
"""Of the Q-Q plot, as 1 − r². A skew of 0.7, or Student's t with 5 degrees of freedom, has it."""
_FIXED_VARIANCE = ("gaussian", "binomial", "poisson", "zero_inflated_poisson", "negative_binomial")


def overdispersion(residuals: Residuals, sample: Sample, level: float) -> Check | None:
    """A chi-squared test of the scores, where the model sets their variance."""
    from scipy.special import chdtrc

    if residuals.estimates_scale or residuals.is_binary:
        return None
    if residuals.family not in (*_FIXED_VARIANCE, "pymc"):
        return None
    scores, pearson = map(residuals.unexplained, (residuals.scores, residuals.pearson))
    ratio = pearson @ pearson / residuals.df
    times = f"{ratio:,.0f}" if 100 <= ratio < 1e9 else f"{ratio:.3g}"
    summary = f"The residuals' variance is {times} times what the model allows"
    if not (chdtrc(residuals.df, scores @ scores) < level and ratio > MIN_DISPERSION):
        return Check(True, f"{summary}, which is no clear excess.")
    summary += ", so the intervals are too narrow."
    return Check(False, summary, advice.for_overdispersion(residuals))


def excess_zeros(residuals: Residuals, sample: Sample, level: float) -> Check | None:
    """The number of zeros, against a binomial of the same mean and variance."""
    from scipy.special import betainc

    if (zeros := residuals.zeros) is None:
        return None
    count, expected = int(np.sum(residuals.observed == 0)), zeros.sum()
    summary = f"{count:,} of {len(zeros):,} counts are zero, and the model expects {expected:,.0f}."
    if count <= max(1.1 * expected, expected + 0.01 * len(zeros)):
        return Check(True, summary)
    chance = max(float(zeros @ zeros), 1e-200) / max(float(expected), 1e-100)
    if betainc(count, max(expected / chance - count + 1, 1e-9), chance) >= level:
        return Check(True, summary)
    return Check(False, summary, advice.for_overdispersion(residuals, has_excess_zeros=True))


def distribution(residuals: Residuals, sample: Sample, level: float) -> Check | None:
    """Shapiro and Francia's test of the Q-Q plot, by Royston's (1993) approximation."""
    from scipy.special import chdtr, ndtr, ndtri

    if residuals.is_binary:
        return None
    scores, count = np.sort(residuals.studentised), int(residuals.is_free.sum())
    expected = ndtri((np.arange(1, count + 1) - 0.375) / (count + 0.25))
    curvature = 1 - np.corrcoef(scores, expected)[0, 1] ** 2
    u, v = np.log(count), np.log(np.log(count))
    z = (np.log(curvature) + 1.2725 - 1.0521 * (v - u)) / (1.0308 - 0.26758 * (v + 2 / u))
    variance = np.mean(scores**2)
    level /= 1 if residuals.estimates_scale else 2
    if ndtr(-z) < level and curvature > MIN_CURVATURE:
        standard = (scores - scores.mean()) / scores.std()
        skew, kurtosis = np.mean(standard**3), np.mean(standard**4) - 3
        fault = "heavy in the tails" if kurtosis > 0 else "light in the tails, or in clumps"
        if skew**2 / 6 > kurtosis**2 / 24 or (kurtosis > 0 and abs(np.median(standard)) > 0.12):
            fault = "skewed to the right" if skew > 0 else "skewed to the left"
    elif (
        not residuals.estimates_scale
        and variance < MAX_NARROWNESS
        and chdtr(residuals.df, residuals.df * variance) < level
    ):
        fault = "too narrow"
    else:
        return Check(True, "The residuals have about the distribution that the model assumes.")
    summary = f"Beside what the model assumes, the residuals are {fault}."
    return Check(False, summary, advice.for_the_distribution(residuals, sample, fault))
