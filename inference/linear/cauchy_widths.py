"""The integral over the widths of a JZS prior, given which all else is conjugate.

Throughout, u is the vector of the groups' log widths. A few are integrated by the trapezoid rule,
after a sinh transform about the mode that shortens their long tails. More take quasi-Monte Carlo.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.limits import check_limit
from bayesaudit.models.linear.grouped_prior import GroupedPrior
from bayesaudit.models.linear.noise_posterior import log_conjugate_mean
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.line_scan import on_axis
from bayesaudit.numerics.linear_algebra import column_norms
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp
from bayesaudit.numerics.quadrature import recombined

_SCAN = np.arange(-3.0, 28.0, 0.5)
_FIRST_STEP, _MAX_NODES, _MAX_OPERATIONS = 0.5, 40_000, 1e10
# Between the rule and that of twice its step: where to stop, and what still counts as exact. The
# error is about the gap's square.
_GOAL_GAP, _MAX_EXACT_GAP = 1e-4, 3e-3
_SCRAMBLES, _MIN_POWER, _MAX_POWER = 8, 5, 11
_MAX_COEFFICIENTS, _MAX_MOMENTS, _MAX_DEGREE = 1000, 140, 10

type Integrand = Callable[[Matrix], Vector]


@dataclass(frozen=True, eq=False)
class Rule:
    """Values of u, shaped (N, G), and the logs of their shares of the integral."""

    nodes: Matrix
    log_masses: Vector
    se: float = 0.0
    """Of the integral's log. Zero where quadrature has settled it."""

    @property
    def log_integral(self) -> float:
        return float(log_sum_exp(self.log_masses))


class CauchyWidths:
    """The flat level is taken out once, which leaves ‖response − factor·z‖² + residual."""

    def __init__(self, prior: GroupedPrior, statistics: SufficientStatistics) -> None:
        whole, flat = prior.factor(statistics), prior.unit.n_flat
        self.factor, self.response = whole[flat:-1, flat:-1], whole[flat:-1, -1]
        self.residual, self.count = whole[-1, -1] ** 2, statistics.count - flat
        self.noise = prior.unit.noise
        self.members = prior.members[flat:]
        self.constant = (statistics.log_weight - self.count * LOG_2PI) / 2
        self.constant -= np.log(np.abs(whole.diagonal()[:flat])).sum()
        self.information = column_norms(self.factor) ** 2 @ self.members / self.members.sum(axis=0)
        if len(self.information) > 1:
            what = "Under JZS with several terms, the number of coefficients"
            check_limit(what, len(prior.groups), _MAX_COEFFICIENTS, "Use the default prior.")
        # One rotation makes the largest group diagonal at every width.
        self.largest = int(self.members.sum(axis=0).argmax())
        self.is_largest = self.members[:, self.largest] > 0
        left, self.gains, self.axes = np.linalg.svd(self.factor[:, self.is_largest])
        self.others, self.response = left.T @ self.factor[:, ~self.is_largest], self.response @ left

    def rule(self, loadings: Vector | None = None, gap: float = 0.0) -> Rule:
        """For the evidence; or for that given loadings·z = gap, over the proper z."""
        count, cells = self.members.shape[1], len(self.others) * (self.others.shape[1] + 1)

        def log_joint(nodes: Matrix) -> Vector:
            blocks = row_blocks(len(nodes), cells, 1 << 18)
            each = [self._log_evidence(nodes[block], loadings, gap) for block in blocks]
            log_prior = math.log(2 / math.pi) / 2 - nodes - np.exp(-2 * nodes) / 2
            return np.concatenate(each) + log_prior.sum(axis=1)

        mode, sds = _mode(log_joint, count)
        most = min(_MAX_NODES, _MAX_OPERATIONS / cells / (self.others.shape[1] + 1))
        step, found = _FIRST_STEP, None
        while math.prod(len(t) for t in _ticks(mode, sds, step)) <= most:
            found = _trapezoid(log_joint, mode, sds, step)
            if found.se < _GOAL_GAP:
                break
            step /= 1.4
        if found and found.se < _MAX_EXACT_GAP:
            return Rule(found.nodes, found.log_masses)
        return _quasi_random(log_joint, mode, sds, most)

    @property
    def has_heavy_tails(self) -> bool:
        """Whether a group has an unseen direction, and too few seen ones to bound its variance."""
        groups = (self.factor[:, own > 0] for own in self.members.T)
        least = 1e-9 * math.sqrt(self.count)
        return any(np.linalg.matrix_rank(own, least) < min(own.shape[1], 2) for own in groups)

    def few_nodes(self, rule: Rule) -> tuple[Matrix, Vector]:
        """Widths and weights with the rule's moments of each group's shrinkage.

        In a balanced design, every posterior mean and variance is a cubic in those.
        """
        weights = np.exp(rule.log_masses - rule.log_integral)
        widths, weights = np.exp(rule.nodes[weights > 1e-14]), weights[weights > 1e-14]
        if (count := widths.shape[1]) == 1:
            return widths, weights
        shrinkage = 1 / (1 + widths**2 * np.maximum(self.information, 1.0))
        shrinkage -= weights @ shrinkage
        shrinkage /= np.sqrt(weights @ shrinkage**2)
        fitting = (d for d in range(_MAX_DEGREE + 1) if math.comb(count + d, d) <= _MAX_MOMENTS)
        factors = np.column_stack([np.ones(len(widths)), shrinkage])
        products = itertools.combinations_with_replacement(range(count + 1), max(*fitting, 1))
        powers = np.transpose([factors[:, list(each)].prod(axis=1) for each in products])
        kept, weights = recombined(powers, weights)
        return widths[kept], weights

    def _log_evidence(self, nodes: Matrix, loadings: Vector | None, gap: float) -> Vector:
        """The largest group comes first, and is eliminated. The others have a Schur complement."""
        size, others, gains = len(self.gains), self.others, self.gains
        order = np.argsort(~self.is_largest, kind="stable")
        variances = np.exp(2 * nodes) @ self.members[order].T
        own = np.zeros(len(order)) if loadings is None else loadings[order]
        own[:size] = self.axes @ own[:size]
        precisions, shares = gains**2 + 1 / variances[:, :size], np.ones_like(variances)
        shares[:, :size] = 1 / (precisions * variances[:, :size])
        schur, at = (others.T * shares[:, None]) @ others, np.arange(others.shape[1])
        # The floor keeps a direction that the rows do not see from rounding to nothing.
        schur[:, at, at] += np.maximum(1 / variances[:, size:], 1e-14 * schur[:, at, at])
        sides = (
            shares * self.response @ others,
            own[size:] - gains * own[:size] / precisions @ others[:size],
        )
        rest = np.moveaxis(np.linalg.solve(schur, np.stack(sides, axis=-1)), -1, 0)
        firsts = np.array([gains * self.response[:size], own[:size]])[:, None]
        firsts = (firsts - gains * (rest @ others[:size].T)) / precisions
        means, steps = np.concatenate([firsts, rest], axis=-1)
        log_det = np.linalg.slogdet(schur)[1] + np.log(precisions).sum(1) + np.log(variances).sum(1)
        centres: Matrix | float = 0.0
        if loadings is not None:  # Condition the prior and the posterior on the equality.
            before, after = variances @ own**2, steps @ own
            centres = variances * own * (gap / before)[:, None]
            means += steps * ((gap - means @ own) / after)[:, None]
            log_det += np.log(after / before)
        errors = self.response - means[:, size:] @ others.T
        errors[:, :size] -= gains * means[:, :size]
        misfit = self.residual + (errors**2 + (means - centres) ** 2 / variances).sum(axis=1)
        return self.constant + log_conjugate_mean(self.noise, self.count, misfit) - log_det / 2


def _mode(log_joint: Integrand, count: int) -> tuple[Vector, Vector]:
    """By scans along each axis in turn; and the sd along each, up to 1/2."""
    mode, sds = np.zeros(count), np.full(count, 0.5)
    for _ in range(len(_SCAN)):
        before = mode.copy()
        for axis in range(count):
            mode[axis] = _SCAN[np.argmax(log_joint(on_axis(mode, axis, _SCAN)))]
        if count == 1 or np.array_equal(mode, before):
            break
    if mode.max() == _SCAN[-1]:
        raise InputError(
            "The response is constant or fitted perfectly, so under JZS the evidence is infinite. "
            "Check that no predictor is a copy of it, or give noise_sd."
        )
    for axis in list(range(count)) * 3:
        step = sds[axis] / 2
        low, middle, high = log_joint(on_axis(mode, axis, mode[axis] + step * np.arange(-1, 2)))
        curvature = max((2 * middle - low - high) / step**2, 4.0)
        mode[axis] += np.clip((high - low) / (2 * step * curvature), -0.25, 0.25)
        sds[axis] = curvature**-0.5
    return mode, sds


def _ticks(mode: Vector, sds: Vector, step: float) -> list[Vector]:
    """For each axis, the t at which u = mode + 2 sd sinh(t/2) covers prior and posterior."""
    reaches = np.maximum(7 * sds, mode + 2.2), np.maximum(36 * sds, 10)
    lows, highs = np.ceil(2 * np.arcsinh(np.array(reaches) / (2 * sds)) / step)
    return [step * np.arange(-low, high + 1) for low, high in zip(lows, highs, strict=True)]


def _placed(log_joint: Integrand, mode: Vector, sds: Vector, ticks: Matrix) -> Rule:
    """The nodes at these t, with the integrand's density in t."""
    nodes = mode + 2 * sds * np.sinh(ticks / 2)
    return Rule(nodes, log_joint(nodes) + np.log(sds * np.cosh(ticks / 2)).sum(axis=1))


def _trapezoid(log_joint: Integrand, mode: Vector, sds: Vector, step: float) -> Rule:
    """Its ``se`` is the largest gap between the odd and the even nodes along one axis."""
    ticks = np.stack(np.meshgrid(*_ticks(mode, sds, step)), axis=-1).reshape(-1, len(mode))
    rule = _placed(log_joint, mode, sds, ticks)
    gaps = np.exp(rule.log_masses - rule.log_integral) @ (1 - 2 * (np.rint(ticks / step) % 2))
    return Rule(rule.nodes, rule.log_masses + len(mode) * math.log(step), np.abs(gaps).max())


def _quasi_random(log_joint: Integrand, mode: Vector, sds: Vector, most: float) -> Rule:
    """Importance sampling at Sobol' points, from the flattened slices through the mode."""
    from scipy.stats import qmc

    power = int(np.clip(math.log2(most / _SCRAMBLES), _MIN_POWER, _MAX_POWER))
    # The seeds are fixed, so that the result belongs to the model and the rows alone.
    sets = (qmc.Sobol(len(mode), seed=seed).random_base2(power) for seed in range(_SCRAMBLES))
    ticks, step = np.vstack([*sets]), _FIRST_STEP / 4
    log_volumes = np.full(len(ticks), -math.log(len(ticks)))
    for axis, own in enumerate(_ticks(mode, sds, step)):
        heights = log_joint(on_axis(mode, axis, mode[axis] + 2 * sds[axis] * np.sinh(own / 2)))
        shares = np.exp(0.8 * (heights - heights.max())) * np.cosh(own / 2) + 1e-4
        edges = np.append(0, shares.cumsum()) / shares.sum()
        cells = np.searchsorted(edges, ticks[:, axis], side="right") - 1
        log_volumes += np.log(step * shares.sum() / shares[cells])
        ticks[:, axis] = np.interp(ticks[:, axis], edges, np.append(own, own[-1] + step) - step / 2)
    rule = _placed(log_joint, mode, sds, ticks)
    log_masses = rule.log_masses + log_volumes
    each = np.exp(log_masses - log_masses.max()).reshape(_SCRAMBLES, -1).sum(axis=1)
    return Rule(rule.nodes, log_masses, float(each.std(ddof=1) / each.mean() / _SCRAMBLES**0.5))
