"""Compiled functions that call back into Python, as `pm.ode` and a user's own Op make them.

Such code is seldom safe on several threads, and its exceptions can't pass through a native sampler.
"""

import threading
from typing import Any

import numba
import numpy as np

from bayesaudit.numerics.arrays import Positions, Vector

# One for all functions: SciPy's integrators keep global state.
_RUNNING = threading.RLock()


def guarded(function: Any, errors: list[Exception]) -> Any:
    """The function, run by one thread at a time. The first exception is put in ``errors``."""

    def call(point: Vector, floats: Vector, integers: Positions) -> Vector:
        with _RUNNING:
            try:
                return function(point, floats, integers)[0]
            # As in compiled code, these mean a density of zero.
            except (np.linalg.LinAlgError, OverflowError):
                pass
            except Exception as error:
                errors[:] = errors or [error]
        return np.empty(0)

    @numba.njit
    def native(point: Vector, floats: Vector, integers: Positions) -> tuple[Vector]:
        with numba.objmode(result="float64[:]"):
            result = call(point, floats, integers)
        return (result,)

    return native
