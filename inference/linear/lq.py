"""Minimise ½‖z − Rw‖² + (lam/2) Σ|w|^q, on the few rows (R, z) that stand for all the data."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.linear_algebra import (
    column_norms,
    is_safe_to_square,
    least_norm,
    safe_cholesky,
    triangular_inverse,
)

_MAX_PIVOTS = 40
MAX_ITER = 500
TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class PenalisedSquares:
    """One least-squares problem, solved under any penalty. Nothing here depends on units."""

    factor: Matrix
    """R, upper triangular, shape (r, k)."""
    rotated: Vector
    """z, shape (r,)."""

    @cached_property
    def lengths(self) -> Vector:
        """The length of each column, or 1 where that is zero."""
        lengths = column_norms(self.factor)
        return np.where(lengths > 0, lengths, 1.0)

    def objective(self, slopes: Vector, lam: float, q: float) -> float:
        """The quantity that is minimised."""
        residual = self.rotated - self.factor @ slopes
        with np.errstate(over="ignore"):
            return float(residual @ residual + lam * (np.abs(slopes) ** q).sum()) / 2

    def solve(
        self, lam: float, q: float, max_iter: int = MAX_ITER, tol: float = TOLERANCE
    ) -> tuple[Vector, bool]:
        """The slopes, and whether they converged. For q below 1, the best of three local optima."""
        if not (self.factor.any() and self.rotated.any()):
            return np.zeros(len(self.lengths)), True
        if q == 2 or lam == 0:
            return self.ridge(lam), True
        if q == 1:
            return self.lasso(lam), True
        # Carries lam to a penalty with another power, at the typical size of a slope.
        size = float(np.linalg.norm(self.rotated) / np.linalg.norm(self.lengths))
        starts = [self.lasso(lam * size ** (q - 1)) if q < 1.2 else np.zeros(len(self.lengths))]
        if q < 1:
            starts += [self.ridge(lam * size ** (q - 2)), self.ridge(0.0)]
        ends = [self._descend(start, lam, q, max_iter, tol) for start in starts]
        return min(ends, key=lambda end: self.objective(end[0], lam, q))

    def ridge(self, lam: float) -> Vector:
        """By the normal equations of the rows or the columns, whichever are fewer, if safe."""
        factor, rotated = self.factor, self.rotated
        height, count = factor.shape
        if not lam:
            return np.linalg.lstsq(factor / self.lengths, rotated)[0] / self.lengths
        if (whitener := self._ridge_whitener(lam)) is None:
            return self._ridge_by_least_squares(lam)
        # In each case the second step regains the digits that squaring lost.
        if height < count:
            duals = whitener @ rotated @ whitener
            duals += whitener @ (rotated - factor @ (duals @ factor) - lam * duals) @ whitener
            return duals @ factor
        slopes = whitener @ (rotated @ factor) @ whitener
        return slopes + whitener @ ((rotated - factor @ slopes) @ factor - lam * slopes) @ whitener

    def _ridge_by_least_squares(self, lam: float) -> Vector:
        """With a column added for each residual, or a row for each slope: nothing is squared."""
        height, count = self.factor.shape
        if height < count:
            columns = np.hstack([self.factor, math.sqrt(lam) * np.eye(height)])
            return least_norm(columns, self.rotated)[:count]
        lengths = np.hypot(self.lengths, math.sqrt(lam))
        rows = np.vstack([self.factor, math.sqrt(lam) * np.eye(count)]) / lengths
        return np.linalg.lstsq(rows, np.append(self.rotated, np.zeros(count)))[0] / lengths

    def _ridge_whitener(self, lam: float) -> Matrix | None:
        """W, where WᵀW inverts lam·I plus RᵀR or RRᵀ, whichever is smaller. None if unsafe."""
        if lam not in self._whiteners:
            tall = self.factor.T if len(self.factor) < self.factor.shape[1] else self.factor
            with np.errstate(over="ignore", invalid="ignore"):
                products = tall.T @ tall
            products.flat[:: len(products) + 1] += lam
            root = safe_cholesky(products)
            self._whiteners.clear()
            self._whiteners[lam] = None if root is None else triangular_inverse(root.T)
        return self._whiteners[lam]

    @cached_property
    def _whiteners(self) -> dict[float, Matrix | None]:
        """The latest one, by its penalty: `ridge` and `determined` share it."""
        return {}

    def determined(self, slopes: Vector, lam: float, q: float) -> float:
        """γ: how many of a solution's slopes follow the response. It is the hat matrix's trace."""
        if q == 2 and lam and (whitener := self._ridge_whitener(lam)) is not None:
            return max(len(whitener) - lam * float(np.vdot(whitener, whitener)), 0.0)
        free = self._free(slopes) | (q == 2)
        if q <= 1 or not lam:
            if self._is_safe:
                return float(np.count_nonzero(free))
            return float(np.linalg.matrix_rank(self.factor[:, free] / self.lengths[free]))
        curvatures = lam * q * (q - 1) / 2 * np.abs(slopes[free]) ** (q - 2)
        gains = np.linalg.svdvals(self.factor[:, free] / np.sqrt(curvatures))
        return float(((gains / np.hypot(1, gains)) ** 2).sum())

    def lasso(self, lam: float) -> Vector:
        """Exactly, in finitely many steps, however correlated the columns are.

        The lasso's residual is the point nearest to z with |Rᵀr| ≤ lam/2. Lawson and Hanson reduce
        such a problem to non-negative least squares, whose solution holds the slopes' two signs.
        """
        if (slopes := self._lasso_by_pivots(lam)) is not None:
            return slopes
        from scipy.optimize import nnls

        size = np.linalg.norm(self.rotated)
        columns = self.factor / self.lengths
        signed = np.hstack([columns, -columns])
        # No unit column meets a unit residual above 1, so larger bounds all act alike.
        bounds = np.minimum(lam / (2 * size * self.lengths), 2.0)
        excess = self.rotated / size @ signed - np.tile(bounds, 2)
        last = np.append(np.zeros(len(signed)), 1.0)
        parts = nnls(np.vstack([signed, excess]), last, maxiter=100 * len(excess))[0]
        positive, negative = np.split(parts / (1 - excess @ parts), 2)
        return (positive - negative) * size / self.lengths

    def _lasso_by_pivots(self, lam: float) -> Vector | None:
        """Guess all the signs, and mend all the wrong ones at once until none is left.

        It is far quicker than changing one sign at a time. None if it does not settle.
        """
        if not self._is_safe:
            return None
        signs = np.sign(self._inverse @ self.rotated) * (abs(self.rotated @ self.factor) > lam / 2)
        for _ in range(_MAX_PIVOTS):
            slopes = self._with_signs(signs, lam)
            gradients = (self.rotated - self.factor @ slopes) @ self.factor
            is_wanted = np.where(signs, slopes * signs > 0, abs(gradients) > lam / 2)
            if (is_wanted == (signs != 0)).all():
                return slopes
            signs = np.where(signs, signs, np.sign(gradients)) * is_wanted
        return None

    def _with_signs(self, signs: Vector, lam: float) -> Vector:
        """The lasso, were these its signs: by solving for the free slopes, or for the others."""
        is_free, slopes = signs != 0, np.zeros(len(signs))
        if 2 * np.count_nonzero(is_free) <= len(signs):
            columns = self.factor[:, is_free]
            gradients = self.rotated @ columns - lam / 2 * signs[is_free]
            slopes[is_free] = np.linalg.solve(columns.T @ columns, gradients)
            return slopes
        # The fit R·w is the nearest point to this one at which the other slopes are zero.
        fit, held = self.rotated - lam / 2 * signs @ self._inverse, self._inverse[~is_free]
        if len(held):
            fit -= np.linalg.solve(held @ held.T, held @ fit) @ held
        return np.where(is_free, self._inverse @ fit, 0.0)

    @cached_property
    def _is_safe(self) -> bool:
        return is_safe_to_square(self.factor)

    @cached_property
    def _inverse(self) -> Matrix:
        return triangular_inverse(self.factor.T).T

    def _descend(
        self, slopes: Vector, lam: float, q: float, max_iter: int, tol: float
    ) -> tuple[Vector, bool]:
        """Coordinate descent settles which slopes are zero, and Newton's method the others."""
        for _ in range(max_iter):
            previous, slopes = slopes, self._sweep(self._newton(slopes, lam, q), lam, q)
            moved = np.abs(slopes - previous) @ self.lengths
            gain = self.objective(previous, lam, q) - self.objective(slopes, lam, q)
            at_rounding = gain <= 1e-22 * (self.rotated @ self.rotated)
            if at_rounding or moved <= tol * (np.abs(slopes) @ self.lengths):
                return slopes, True
        return slopes, False

    def _sweep(self, slopes: Vector, lam: float, q: float) -> Vector:
        slopes = slopes.copy()
        residual = self.rotated - self.factor @ slopes
        for j, (column, square) in enumerate(zip(self.factor.T, self.lengths**2, strict=True)):
            best = _shrunk(slopes[j] + column @ residual / square, lam / square, q)
            residual -= (best - slopes[j]) * column
            slopes[j] = best
        return slopes

    def _free(self, slopes: Vector) -> Mask:
        return np.abs(slopes) * self.lengths > 1e-100 * np.linalg.norm(self.rotated)

    def _newton(self, slopes: Vector, lam: float, q: float) -> Vector:
        free = self._free(slopes)
        if not free.any():
            return slopes
        columns, values = self.factor[:, free], slopes[free]
        ridge = lam * q / 2 * np.abs(values) ** (q - 2)
        descent = columns.T @ (self.rotated - columns @ values) - ridge * values
        step = _newton_step(columns, (q - 1) * ridge, descent)
        # Near the optimum a true gain is lost in rounding, and must not be taken for a loss.
        best, least = slopes, self.objective(slopes, lam, q) * (1 + 1e-14)
        for halvings in range(30):
            moved = values + step / 2**halvings
            trial = slopes.copy()
            trial[free] = np.where((moved * values < 0) & (q < 1.5), 0.0, moved)
            value = self.objective(trial, lam, q)
            if value < least:
                best, least = trial, value * (1 - 1e-14)
            elif best is not slopes:
                break
        return best


def _newton_step(columns: Matrix, diagonal: Vector, descent: Vector) -> Vector:
    """(RᵀR + diag(diagonal))⁻¹·descent, or a way downhill where a concave penalty spoils that."""
    height, count = columns.shape
    if height < count:
        # The Hessian is the identity but for a few directions, so it need never be formed.
        scale = np.sqrt(np.abs(diagonal) + 1e-14 * np.vecdot(columns.T, columns.T))
        _, gains, axes = np.linalg.svd(columns / scale, full_matrices=False)
        seen = axes @ (descent / scale)
        unseen = descent / scale - seen @ axes
        unseen -= axes @ unseen @ axes  # Again, since the first time leaves rounding errors.
        return (unseen + seen / (1 + gains**2) @ axes) / scale
    hessian = columns.T @ columns
    scale = np.sqrt(np.diag(hessian) + np.abs(diagonal))
    curvatures, axes = np.linalg.eigh((hessian + np.diag(diagonal)) / np.outer(scale, scale))
    return axes @ (descent / scale @ axes / np.maximum(np.abs(curvatures), 1e-15)) / scale


def _shrunk(value: float, lam: float, q: float) -> float:
    """The global minimum over w of (w − value)² + lam |w|^q."""
    if value == 0:
        return 0.0
    # With w = u · value, a stationary point has u + κ u^(q − 1) = 1.
    log_kappa = math.log(lam * q / 2) + (q - 2) * math.log(abs(value))
    if q < 1:
        jump = 2 * (1 - q) / (2 - q)
        if log_kappa >= math.log(1 - jump) + (1 - q) * math.log(jump):
            return 0.0
    # The left side's logarithm is convex in ln u, so Newton's steps fall straight to the root.
    log_u = min(0.0, -log_kappa / (q - 1)) if q > 1 else 0.0
    for _ in range(100):
        u, penalty = math.exp(log_u), math.exp(log_kappa + (q - 1) * log_u)
        step = math.log(u + penalty) * (u + penalty) / (u + (q - 1) * penalty)
        log_u -= step
        if step < 1e-15:
            break
    return value * math.exp(log_u)
