"""Basis functions laid over the range of the training rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from bayesaudit.errors import InputError, check_choice, check_count, check_positive
from bayesaudit.formula.transforms import State, Transform, check_number
from bayesaudit.limits import MAX_BASIS_FUNCTIONS, MAX_DEGREE, MAX_KNOTS, check_limit
from bayesaudit.numerics.arrays import Array, Vector
from bayesaudit.numerics.sketches import Extent, Histogram, Sketch


def _check_size(size: float) -> None:
    check_limit("the number of basis functions", size, MAX_BASIS_FUNCTIONS, "Ask for fewer.")


def _numbered(count: int, first: int = 1) -> tuple[str, ...]:
    return tuple(str(number) for number in range(first, first + count))


@dataclass(frozen=True)
class Bounded(Transform):
    """A basis on an interval: that of the training rows, unless bounds are given."""

    lower_bound: float | None = field(default=None, kw_only=True)
    upper_bound: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_number("lower_bound", self.lower_bound)
        check_number("upper_bound", self.upper_bound)

    @property
    def learns(self) -> bool:
        return self.lower_bound is None or self.upper_bound is None

    def sketch(self, values: Vector, counts: Vector | None) -> Sketch:
        return Extent.of(values)

    def span(self, state: State) -> tuple[float, float]:
        """The interval that it was laid over."""
        return state["origin"], state["origin"] + state.get("span", state.get("period"))

    def overshoot(self, values: Vector, state: State) -> Vector:
        """How far each value is past a bound that the rows set, as a share of the interval."""
        lower, upper = self.span(state)
        below, above = (lower - values) * (self.lower_bound is None), values - upper
        return np.maximum(below, above * (self.upper_bound is None)) / (upper - lower)

    def bounds(self, extent: Extent | None) -> tuple[float, float]:
        seen = extent or Extent(np.nan, np.nan)
        lower = seen.lower if self.lower_bound is None else float(self.lower_bound)
        upper = seen.upper if self.upper_bound is None else float(self.upper_bound)
        if not lower < upper:
            raise InputError(
                f"it needs a range of values, and has {lower:g} to {upper:g}. Leave the term out, "
                "or give lower_bound and upper_bound."
            )
        return lower, upper


@dataclass(frozen=True)
class Bumps(Bounded):
    """``n`` Gaussian bumps, evenly spaced from end to end, with the spacing as their sd."""

    n: int
    width: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n", self.n)
        _check_size(self.n)
        if self.width is not None:
            check_positive("width", self.width)

    @property
    def suffixes(self) -> tuple[str, ...]:
        return _numbered(self.n)

    def state(self, sketch: Extent | None) -> State:
        lower, upper = self.bounds(sketch)
        span = upper - lower
        centres = np.linspace(0, span, self.n) if self.n > 1 else np.array([span / 2])
        spacing = span / (self.n - 1) if self.n > 1 else span / 2
        return {
            "origin": lower,
            "centres": centres,
            "width": self.width or self.default_width(spacing),
        }

    def apply(self, values: Vector, state: State) -> Array:
        return self.shape((values - state["origin"] - state["centres"][:, None]) / state["width"])

    def span(self, state: State) -> tuple[float, float]:
        return state["origin"], state["origin"] + state["centres"][0] + state["centres"][-1]

    def default_width(self, spacing: float) -> float:
        """The default width."""
        return spacing

    def shape(self, distance: Array) -> Array:
        """The function of the distance from a centre, in widths."""
        # Far out it is zero, so that a bump with no rows under it is a constant column.
        return np.exp(-0.5 * distance**2) * (np.abs(distance) < 18)


class Sigmoids(Bumps):
    """``n`` logistic steps, half the spacing wide."""

    def default_width(self, spacing: float) -> float:
        return spacing / 2

    def shape(self, distance: Array) -> Array:
        return 0.5 + 0.5 * np.tanh(distance / 2)


class Tanhs(Bumps):
    """``n`` tanh steps. By default they span the same curves as the sigmoids."""

    def shape(self, distance: Array) -> Array:
        return np.tanh(distance)


@dataclass(frozen=True)
class Fourier(Bounded):
    """The sine and cosine of ``n`` harmonics. Without a period, the range is one cycle."""

    n: int
    period: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n", self.n)
        _check_size(2 * self.n)
        if self.period is not None:
            check_positive("period", self.period)

    @property
    def suffixes(self) -> tuple[str, ...]:
        return tuple(wave + number for number in _numbered(self.n) for wave in ("sin", "cos"))

    @property
    def learns(self) -> bool:
        return self.period is None and super().learns

    def state(self, sketch: Extent | None) -> State:
        if self.period is not None:
            return {"origin": 0.0, "period": float(self.period)}
        lower, upper = self.bounds(sketch)
        return {"origin": lower, "period": upper - lower}

    def apply(self, values: Vector, state: State) -> Array:
        cycles = np.mod(values - state["origin"], state["period"]) / state["period"]
        angles = 2 * np.pi * np.arange(1, self.n + 1)[:, None] * cycles
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=1).reshape(2 * self.n, -1)
        # sin(k pi) must be 0: a prior that scales each column would blow its rounding error up.
        waves[np.abs(waves) < 4e-15 * self.n] = 0.0
        return waves


@dataclass(frozen=True)
class Wavelets(Bounded):
    """The 2**level - 1 periodised wavelets of the coarsest scales, constant past the ends."""

    level: int
    family: str = "haar"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("level", self.level)
        check_limit("the level", self.level, MAX_BASIS_FUNCTIONS.bit_length() - 1, "Lower it.")
        if self.family != "haar":
            import pywt

            families = ("haar", "db", "sym", "coif")
            check_choice("family", self.family, [n for f in families for n in pywt.wavelist(f)])

    @property
    def suffixes(self) -> tuple[str, ...]:
        return tuple(f"{scale}.{shift}" for scale in range(self.level) for shift in range(2**scale))

    def state(self, sketch: Extent | None) -> State:
        lower, upper = self.bounds(sketch)
        return {"origin": lower, "span": upper - lower}

    def apply(self, values: Vector, state: State) -> Array:
        place = np.clip((values - state["origin"]) / state["span"], 0, 1 - 1e-12)
        scales = []
        for count in (2**scale for scale in range(self.level)):
            within = np.mod(count * place - np.arange(count)[:, None], count)
            scales.append(np.sqrt(count) * self._wrapped(within, count))
        return np.concatenate(scales)

    def _wrapped(self, within: Array, period: int) -> Array:
        if self.family in ("haar", "db1"):
            return np.where(within < 0.5, 1.0, -1.0) * (within < 1)
        grid, mother = _mother_wavelet(self.family)
        laps = np.arange(0, grid[-1], period)
        return np.asarray(sum(np.interp(within + lap, grid, mother, right=0.0) for lap in laps))


@lru_cache
def _mother_wavelet(family: str) -> tuple[Vector, Vector]:
    import pywt

    _, mother, grid = pywt.Wavelet(family).wavefun(level=12)
    return grid, mother


@dataclass(frozen=True)
class Spline(Bounded):
    """B-splines with knots at quantiles. Past the ends the outer pieces continue."""

    df: int | None = None
    knots: tuple[float, ...] | None = None
    degree: int = 3
    include_intercept: bool = False
    extrapolation: str = "extend"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("degree", self.degree, least=0)
        check_limit("the degree", self.degree, MAX_DEGREE, "Raise df instead.")
        check_choice("extrapolation", self.extrapolation, ("extend", "clip", "raise"))
        if self.df is not None:
            check_count("df", self.df, least=max(1, self.degree + bool(self.include_intercept)))
        if self.knots is not None:
            if self.df is not None or not isinstance(self.knots, tuple):
                raise InputError("give either df, or knots as a list of numbers.")
            for knot in self.knots:
                check_number("each knot", knot)
        _check_size(self._size)

    @property
    def _size(self) -> int:
        return self.df or len(self.knots or ()) + self.degree + bool(self.include_intercept)

    @property
    def suffixes(self) -> tuple[str, ...]:
        return _numbered(self._size, first=0 if self.include_intercept else 1)

    @property
    def learns(self) -> bool:
        return self.df is not None or super().learns

    @property
    def spans_intercept(self) -> bool:
        return bool(self.include_intercept)

    def sketch(self, values: Vector, counts: Vector | None) -> Sketch:
        return Histogram.of(values, counts)

    def state(self, sketch: Histogram | None) -> State:
        lower, upper = self.bounds(sketch.extent if sketch else None)
        inner = np.sort(np.array(self.knots or (), dtype=float))
        if sketch and self.df:
            count = self.df - self.degree - bool(self.include_intercept)
            inner = sketch.quantiles(np.linspace(0, 1, count + 2)[1:-1], lower, upper)
        if not np.all((lower < inner) & (inner < upper)):
            raise InputError(f"the knots must lie inside the range, {lower:g} to {upper:g}.")
        return {"knots": np.pad([lower, *inner, upper], self.degree, mode="edge")}

    def span(self, state: State) -> tuple[float, float]:
        return state["knots"][0], state["knots"][-1]

    def apply(self, values: Vector, state: State) -> Array:
        from scipy.interpolate import BSpline

        knots = state["knots"]
        if self.extrapolation != "extend":
            inside = np.clip(values, knots[0], knots[-1])
            if self.extrapolation == "raise" and np.any(inside != values):
                raise InputError(
                    f"{values[inside != values][0]:g} is outside the range {knots[0]:g} to "
                    f"{knots[-1]:g}. Widen the bounds, or pass extrapolation='extend'."
                )
            values = inside
        if not len(values):
            return np.empty((self._size, 0))
        basis = BSpline.design_matrix(values, knots, self.degree, extrapolate=True)
        return basis.toarray(order="F").T[0 if self.include_intercept else 1 :]


@dataclass(frozen=True)
class PenalisedSpline(Bounded):
    """The curved part of a natural cubic spline with ``k`` knots at quantiles.

    Standard normal coefficients give a density ∝ exp(−c ∫f″²), and a curve of variance 1 on
    average over the knots, where it has no mean and no trend. Past the ends it is a line.
    """

    k: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("k", self.k, least=3)
        check_limit("k", self.k, MAX_KNOTS, "Ask for fewer knots.")

    @property
    def suffixes(self) -> tuple[str, ...]:
        return _numbered(self.k - 2)

    @property
    def learns(self) -> bool:
        return True

    def sketch(self, values: Vector, counts: Vector | None) -> Sketch:
        return Histogram.of(values, counts)

    def state(self, sketch: Histogram) -> State:
        lower, upper = self.bounds(sketch.extent)
        if (count := min(self.k, len(sketch.values))) < 3:
            raise InputError("a curve needs three distinct values. Use the column as it is.")
        inner = np.quantile(sketch.values, np.linspace(0, 1, count)[1:-1])
        inner = (inner[(lower < inner) & (inner < upper)] - lower) / (upper - lower)
        knots = np.unique([0, *(inner if len(inner) else [0.5]), 1])
        gaps = np.diff(knots)
        # Green and Silverman's penalty on the values at the knots is Q R⁻¹ Qᵀ.
        q = np.diff(np.diff(np.eye(len(knots)), axis=0) / gaps[:, None], axis=0).T
        r = (
            np.diag((gaps[:-1] + gaps[1:]) / 3)
            + (np.diag(gaps, 1) + np.diag(gaps, -1))[1:-1, 1:-1] / 6
        )
        left, sizes, _ = np.linalg.svd(np.linalg.pinv(q).T @ np.linalg.cholesky(r), False)
        heights = left * np.sign(left[0] + 1e-9) * sizes * np.sqrt(len(knots) / (sizes @ sizes))
        return {"origin": lower, "span": upper - lower, "knots": knots, "heights": heights}

    def apply(self, values: Vector, state: State) -> Array:
        from scipy.interpolate import CubicSpline

        curves = CubicSpline(state["knots"], state["heights"], bc_type="natural")
        places = (values - state["origin"]) / state["span"]
        basis = curves(places.clip(0, 1))
        for end, beyond in ((0, places < 0), (1, places > 1)):
            basis[beyond] += np.outer(places[beyond] - end, curves(end, 1))
        return basis.T
