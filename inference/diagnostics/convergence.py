"""Convergence of Markov chains (Vehtari et al. 2021), by ArviZ with its own defaults.

Values are shaped (chains, draws, parameters). A parameter that is constant, or not finite in some
draw, gets NaN.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesaudit.numerics.arrays import Array, Vector

MAX_SD_ERROR = 0.06
"""The Monte Carlo standard error, as a share of an sd, up to which it counts as settled."""


@dataclass(frozen=True, eq=False)
class ChainDiagnostics:
    """One value for each parameter, each worked out when it is first read."""

    values: Array

    @cached_property
    def r_hat(self) -> Vector:
        """The larger of the rank-normalised and the folded split R-hat."""
        values, half = self.values, self.values.shape[1] // 2
        if len(values) == 1:  # ArviZ needs two chains, so its halves stand for them.
            values = values[0, : 2 * half].reshape(2, half, -1)
        return _by_arviz("rhat", values)

    @cached_property
    def ess_bulk(self) -> Vector:
        """The effective number of draws, of the ranks."""
        return _by_arviz("ess", self.values, method="bulk")

    @cached_property
    def ess_tail(self) -> Vector:
        """The lesser effective number of draws for a low and for a high quantile."""
        from arviz_base import rcParams

        return _by_arviz("ess", self.values, method="tail", prob=rcParams["stats.ci_prob"])

    @cached_property
    def mcse_mean(self) -> Vector:
        """The Monte Carlo standard error of the mean."""
        return _by_arviz("mcse", self.values, method="mean")

    def columns(self) -> dict[str, Vector]:
        """Those of `summary()`."""
        return {
            name: getattr(self, name) for name in ("ess_bulk", "r_hat", "ess_tail", "mcse_mean")
        }


def ess_mean(values: Array) -> Vector:
    """The effective number of draws for estimating the mean."""
    return _by_arviz("ess", values, method="mean")


def sd_errors(values: Array) -> Vector:
    """The Monte Carlo standard error of the log of each sd."""
    with np.errstate(divide="ignore", invalid="ignore"):
        standard = (values - values.mean(axis=(0, 1))) / values.std(axis=(0, 1))
    return _by_arviz("mcse", standard, method="sd")


def _by_arviz(statistic: str, values: Array, **options: Any) -> Vector:
    from arviz_stats.base import array_stats

    result = np.full(values.shape[2], np.nan)
    with np.errstate(all="ignore"):
        spans = np.ptp(values, axis=(0, 1))
        if (varies := (spans > 0) & np.isfinite(spans)).any():
            # ArviZ takes a span under 1e-15 as constant. A power of two changes no rank.
            units = np.ldexp(1.0, np.frexp(spans[varies])[1])
            scaled = np.moveaxis(values, -1, 0)[varies] / units[:, None, None]
            found = getattr(array_stats, statistic)(scaled, **options)
            result[varies] = found * units if statistic == "mcse" else found
    return result
