"""Outliers and influential rows, including those that mask one another."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.workflows.checks import advice
from bayesaudit.workflows.checks.report import Check
from bayesaudit.workflows.checks.residuals import Residuals, whitener
from bayesaudit.workflows.checks.sample import Sample

MIN_SHARE, GROSS = 0.01, 20.0
"""Outliers matter if they add this share to the sum of squares, or if one is so many sds out."""
MIN_SHIFT = 0.25
"""Far rows matter if they move the others' fitted values by this many sds of the noise."""
_AMPLE_DF, _MAX_STEPS, _MAX_SHARE = 50, 20, 0.4


def outliers(residuals: Residuals, sample: Sample, level: float) -> tuple[Check, Mask]:
    """The check, and the rows that are out of line with the rest."""
    scale = whitener(residuals.design[sample.is_random])
    regression = _Regression(residuals.design @ scale, residuals.scores, sample.is_random)
    far = _far_rows(sample)
    if residuals.estimates_scale:
        sizes = _masked_outliers(regression, far, level / 2, sample.n_read)
    else:
        limit = _limit(level / 2 / sample.n_read, np.inf)
        sizes = np.where(residuals.extremity > limit, residuals.extremity, 0.0)
    matters = sizes @ sizes > MIN_SHARE * sample.n_read or sizes.max() > GROSS
    is_outlier = sizes > 0
    pulls = np.zeros(len(sizes))
    if not residuals.is_discrete:  # A count's score is too coarse to extrapolate from.
        pulls = _discordant(regression, far & ~is_outlier, ~is_outlier, level / 2)
    if not (matters or pulls.any()):
        return _lone_row(sample) or _passing(regression, sample, sizes), is_outlier

    sizes = np.maximum(sizes, pulls)
    # Far in a tail the CDF rounds to 0 or 1, and the sizes tie.
    worst = np.lexsort([-np.abs(residuals.pearson), -sizes])[: np.count_nonzero(sizes)]
    count = f"{len(worst):,} rows lie" if len(worst) > 1 else "One row lies"
    summary = f"{count} far from what the others predict."
    if has_leverage := bool(pulls.any() or (far[worst].all() and len(worst) > 1)):
        summary = f"{count} far out in the predictors, and off the fit to the others."
    rows = f"{'Worst first:' if len(worst) > 1 else 'It is'} {sample.named(worst)}."
    remedy = advice.for_outliers(residuals, sample, len(worst), has_leverage=has_leverage)
    return Check(False, summary, remedy, rows), sizes > 0


@dataclass(frozen=True, eq=False)
class _Regression:
    """Least squares of the scores on a nearly orthonormal design."""

    design: Matrix
    scores: Vector
    eligible: Mask
    """The rows that may be fitted. The others are only judged."""

    def on(self, kept: Mask) -> _Fit:
        return _Fit(self, kept & self.eligible)

    def trimmed(self, distances: Vector) -> tuple[float, Mask]:
        """Least trimmed squares (Rousseeuw and Van Driessen 2006), from the nearest half."""
        half = (self.eligible.sum() + self.design.shape[1] + 1) // 2
        for _ in range(4):
            nearest = np.argpartition(np.where(self.eligible, distances, np.inf), half - 1)[:half]
            kept = np.zeros(len(distances), bool)
            kept[nearest] = True
            distances = (fit := self.on(kept)).errors ** 2
        return fit.squares, kept


@dataclass(frozen=True, eq=False)
class _Fit:
    """To some of the rows."""

    regression: _Regression
    kept: Mask

    @cached_property
    def _inverse(self) -> Matrix:
        """The ridge leaves a coefficient that these rows don't see with a vast variance."""
        design = self.regression.design[self.kept]
        return np.linalg.inv(design.T @ design + 1e-10 * np.eye(design.shape[1]))

    @cached_property
    def errors(self) -> Vector:
        design, scores = self.regression.design, self.regression.scores
        return scores - design @ (self._inverse @ (design.T @ (scores * self.kept)))

    @cached_property
    def squares(self) -> float:
        return np.sum(self.errors[self.kept] ** 2)

    @property
    def df(self) -> int:
        return int(self.kept.sum()) - self.regression.design.shape[1]

    @cached_property
    def leverages(self) -> Vector:
        return np.vecdot(self.regression.design @ self._inverse, self.regression.design)

    @cached_property
    def t_values(self) -> Vector:
        """The size of each row's error when it is predicted from the other kept rows."""
        spread = np.where(self.kept, np.maximum(1 - self.leverages, 1e-6), 1 + self.leverages)
        squares = self.errors**2 / spread
        others = np.maximum(self.squares - squares * self.kept, 1e-12 * self.squares)
        return np.sqrt(squares / others * (self.df - self.kept))

    def p_value(self, whole: _Fit) -> float:
        """Of the F test that the rows which only ``whole`` keeps follow this fit."""
        from scipy.special import betainc

        return betainc(self.df / 2, (whole.df - self.df) / 2, min(self.squares / whole.squares, 1))


def _limit(level: float, df: float) -> float:
    from scipy.special import stdtrit

    return -stdtrit(df, level / 2)


def _masked_outliers(regression: _Regression, far: Mask, level: float, n_read: int) -> Vector:
    """Each outlier's t value, and zero for other rows (after Hadi and Simonoff 1993).

    Rows rejoin a high-breakdown fit while it predicts them. Few rows can agree closely by chance,
    so there the rest must also pass Bonferroni's bound over all subsets of their number.
    """
    from scipy.special import binom

    whole = regression.on(regression.eligible)
    scores, count = regression.scores, whole.kept.sum()
    starts = whole.errors**2, np.abs(scores - np.median(scores)), whole.leverages + far
    start = min(map(regression.trimmed, starts), key=lambda found: found[0])[1]
    for fit in (regression.on(start), whole):
        for _ in range(_MAX_STEPS):
            # Many rows that agree exactly, as repeated values do, give no scale to judge by.
            if is_degenerate := fit.df < 3 or fit.squares < 1e-14 * whole.squares:
                break
            is_outlier = fit.t_values > _limit(level / n_read, fit.df - 1)
            if np.array_equal(regression.eligible & ~is_outlier, fit.kept):
                break
            fit = regression.on(~is_outlier)
        left_out = whole.df - fit.df
        if is_degenerate and left_out > 0.1 * count or left_out > _MAX_SHARE * count:
            continue
        if is_degenerate:
            return np.where(regression.eligible & ~fit.kept, whole.t_values + GROSS, 0.0)
        if (
            not left_out
            or fit.df >= _AMPLE_DF
            or fit.p_value(whole) * binom(count, left_out) < level
        ):
            return fit.t_values * is_outlier
    return whole.t_values * (whole.t_values > _limit(level / n_read, whole.df - 1))


def _far_rows(sample: Sample) -> Mask:
    """Those far from the bulk of the numeric predictors, by a robust Mahalanobis distance."""
    from scipy.special import chdtri

    columns = [each for each in sample.numbers.values() if len(np.unique(each)) > 5]
    count = len(sample.rows)
    if not 0 < len(columns) < count / 5:
        return np.zeros(count, bool)
    values = np.column_stack(columns)
    values = (values - np.median(values, axis=0)) / values.std(axis=0)
    distances = np.sum((values / (np.median(np.abs(values), axis=0) + 1e-9)) ** 2, axis=1)
    for _ in range(3):  # Concentration steps of the minimum covariance determinant.
        is_near = distances <= np.sort(distances)[3 * count // 4]
        centred = values - values[is_near].mean(axis=0)
        distances = np.sum((centred @ whitener(centred[is_near])) ** 2, axis=1)
    return distances > np.median(distances) * np.divide(*chdtri(len(columns), [0.001, 0.5]))


def _discordant(regression: _Regression, far: Mask, kept: Mask, level: float) -> Vector:
    """The t values of far rows that pull the fit away from the rest, and zero for others.

    The predictors alone chose them, so one F test is exact, however they mask one another.
    """
    whole, near = regression.on(kept), regression.on(kept & ~far)
    if 3 <= near.df < whole.df and near.squares > 0 and near.p_value(whole) < level:
        shifts = (whole.errors - near.errors)[near.kept]
        if np.mean(shifts**2) > MIN_SHIFT**2 * near.squares / near.df:
            return near.t_values * (far & (near.t_values > 3))
    return np.zeros(len(far))


def _lone_row(sample: Sample) -> Check | None:
    """A row that alone sets a slope has no residual to give it away, as in Anscombe's fourth set.

    A column of zeros and ones is meant to mark its row.
    """
    for name, values in sample.numbers.items() if len(sample.rows) == sample.n_read else ():
        others = np.flatnonzero(values != np.median(values))
        if len(others) == 1 and not np.isin(values, (0, 1)).all():
            return Check(
                False,
                f"One row alone sets the slope of '{name}', which is the same in all the others.",
                f"Look for an error there. Leave '{name}' out, or collect more values of it.",
                f"It is {sample.named(others)}.",
            )
    return None


def _passing(regression: _Regression, sample: Sample, sizes: Vector) -> Check:
    if count := np.count_nonzero(sizes):
        summary = f"The outliers, {count:,} of {sample.n_read:,} rows, are too slight to matter."
        return Check(
            True, summary, rows=f"Worst first: {sample.named(np.argsort(-sizes)[:count])}."
        )
    summary = "No row lies far from what the others predict."
    fit, width = regression.on(regression.eligible), regression.design.shape[1]
    if len(sizes) == sample.n_read and width:
        spread = np.where(fit.leverages < 1 - 1e-6, 1 - fit.leverages, np.inf)
        cook = (fit.errors / spread) ** 2 * fit.leverages / (width * fit.squares / fit.df)
        if len(influential := np.flatnonzero(cook > 1)):
            rows = f"The fit leans on {sample.named(influential)}: Cook's distance is over 1."
            return Check(True, summary, rows=rows)
    return Check(True, summary)
