"""The posterior of derived quantities, summarised: exactly where that can be, or from draws."""

from collections.abc import Callable

import numpy as np

from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import for_each_block, row_blocks
from bayesaudit.workflows.results import Result, rng_for

COLUMNS = ("mean", "sd", "lower", "upper", "p_positive")
DRAWS = 4000
"""How many are taken from a closed form, for a quantity that has none."""


def posterior_draws(fit: Result, size: int = DRAWS) -> Draws:
    """The same on every call: the fit's own, or ``size`` from its closed form."""
    return fit.posterior.all_draws(rng_for(fit, "answers"), size)


def of_draws(values: Matrix, interval: float, threshold: float = 0.0) -> Matrix:
    """The `COLUMNS` of each row of draws. The last is the share above ``threshold``."""
    ordered, count = np.sort(values, axis=1), values.shape[1]
    places = np.array([1 - interval, 1 + interval]) / 2 * (count - 1)
    below = places.astype(np.intp)
    low, high = ordered[:, below], ordered[:, np.minimum(below + 1, count - 1)]
    above = np.count_nonzero(ordered > threshold, axis=1) / count
    # About one of the draws, so that a constant has an sd of exactly zero.
    middle = ordered[:, count // 2].copy()
    ordered -= middle[:, None]
    mean = ordered.mean(axis=1)
    sd = np.sqrt((np.vecdot(ordered, ordered) - count * mean**2).clip(min=0) / (count - 1))
    return np.column_stack([middle + mean, sd, low + (places - below) * (high - low), above])


def summarised(draws: Array, interval: float, threshold: float = 0.0) -> Array:
    """From (n, m, draws) to (n, m, columns)."""
    table = of_draws(draws.reshape(-1, draws.shape[-1]), interval, threshold)
    return table.reshape(*draws.shape[:2], len(COLUMNS))


def of_mixture(mixture: ScaleMixture, interval: float, shift: Vector | float = 0.0) -> Matrix:
    """The `COLUMNS` of exact distributions, each moved by its ``shift``."""

    def mirrored(block: slice) -> tuple[Matrix, Matrix]:
        location, scale = mixture.components(block)
        return -location, scale

    shifts = np.zeros((mixture.size, 1)) + np.reshape(shift, (-1, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        table = mixture.statistics(interval) + shifts * [1, 0, 1, 1]
        # The lower tail of the mirror image keeps the digits of a small probability.
        mirror = ScaleMixture(mixture.size, mirrored, mixture.weights, mixture.df)
        above = mirror.cdf(shifts)[:, 0].clip(0, 1)
    is_constant = table[:, 1] == 0
    table[is_constant, 2:] = table[is_constant, :1]
    return np.column_stack([table, np.where(is_constant, table[:, 0] > 0, above)])


def in_blocks(work: Callable[[slice], Matrix], count: int, width: int) -> Matrix:
    """The rows that ``work`` gives for ``count`` quantities, each of ``width`` numbers."""
    return np.concatenate(for_each_block(work, row_blocks(count, width) or [slice(0, 0)]))
