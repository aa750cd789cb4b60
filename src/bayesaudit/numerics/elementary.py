"""Elementary functions for compiled loops. libm's are calls, which keep a loop from using SIMD."""

import math

import numpy as np

from bayesaudit.numerics.compilation import jit

# Reassociating would undo the two-part constants.
_in_order = jit(nogil=True, error_model="numpy", fastmath={"contract"})

_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52
"""Adding it leaves the nearest integer in a double's low bits."""
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_HALF_LOG_2PI = 0.5 * math.log(math.tau)


@_in_order
def exp(x: float) -> float:
    """Within a few units in the last place. It is 0 below −708, and infinite above 709."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    power = shifted - _ROUNDER
    r = (x - power * _LOG_2_HIGH) - power * _LOG_2_LOW
    high = 1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800 + r * (1 / 479001600)))
    high = 1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * high)))
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * high))))
    scale = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    value = 0.0 if x < -708.0 else series * scale
    return math.inf if x > 709.0 else value


@_in_order
def exp_minus(gap: float) -> float:
    """exp(−gap) for gap ≥ 0, within 1e-14, as a polynomial's 64th power: cheaper than `exp`.

    Beyond 45 it is 0, where rounding would lose it beside 1.
    """
    x = (gap if gap < 45.0 else 45.0) * (-1 / 64)
    high = 1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320 + x * (1 / 362880))))
    y = 1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * high))))
    for _ in range(6):
        y *= y
    return y if gap < 45.0 else 0.0


@_in_order
def log(x: float) -> float:
    """Within a few units in the last place. It is −∞ below 1e-307."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    r = s * s
    high = 2 / 11 + r * (2 / 13 + r * (2 / 15 + r * (2 / 17 + r * (2 / 19))))
    series = s * (2.0 + r * (2 / 3 + r * (2 / 5 + r * (2 / 7 + r * (2 / 9 + r * high)))))
    value = -math.inf if x < 1e-307 else np.float64(np.int32(power)) * math.log(2) + series
    return value if x < math.inf else x


@_in_order
def log1p(x: float) -> float:
    """ln(1 + x), corrected for the rounding of that sum."""
    total = 1.0 + x
    return log(total) + (x - (total - 1.0)) * (2.0 - total if total < 2.0 else 0.0)


@_in_order
def softplus(x: float) -> tuple[float, float]:
    """ln(1 + eˣ), and its derivative, the logistic function."""
    small = exp(-abs(x))
    return (x if x > 0.0 else 0.0) + log1p(small), (1.0 if x > 0.0 else small) / (1.0 + small)


@_in_order
def log_gamma(x: float) -> tuple[float, float]:
    """ln Γ(x) and its derivative for x > 0, by Stirling's series at 12 or more."""
    product, by_x = 1.0, 0.0
    for pair in range(6):
        factor = (x + pair) * (x + (11 - pair))
        product, by_x = product * factor, by_x * factor + product * (2.0 * x + 11.0)
    product, by_x, x = (product, by_x, x + 12.0) if x < 12.0 else (1.0, 0.0, x)
    inverse, log_x = 1.0 / x, log(x)
    r = inverse * inverse
    series = inverse * (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188))))
    derivative = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    value = (x - 0.5) * log_x - x + _HALF_LOG_2PI + series - log(product)
    return value, log_x - 0.5 * inverse - derivative - by_x / product


@_in_order
def log_normal_cdf(x: float) -> tuple[float, float]:
    """ln Φ(x) and its derivative, however far into either tail."""
    log_density = -0.5 * x * x - _HALF_LOG_2PI
    if x < -35.0:
        r = 1.0 / (x * x)
        ratio = -x / (1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r)))))
        return log_density - log(ratio), ratio
    tail = 0.5 * math.erfc(abs(x) * math.sqrt(0.5))
    value = math.log1p(-tail) if x > 0.0 else log(tail)
    return value, exp(log_density - value)
