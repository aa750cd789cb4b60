"""From a user's ``seed`` to random numbers, and from those to seeds for later work."""

from typing import Any

import numpy as np

from bayesaudit.errors import InputError


def generator(seed: Any) -> np.random.Generator:
    """The random numbers that a ``seed`` argument stands for."""
    is_count = isinstance(seed, (int, np.integer)) and seed >= 0
    if not (seed is None or is_count or isinstance(seed, np.random.Generator)):
        raise InputError(f"seed must be None or a whole number of at least 0, not {seed!r}.")
    return np.random.default_rng(seed)


def definite_seed(seed: Any) -> int:
    """A number that stands for a ``seed`` argument, so that a run can be repeated without it."""
    return int(seed if isinstance(seed, int | np.integer) else generator(seed).integers(2**32))


def draw_seed(rng: np.random.Generator) -> int:
    """A seed for work that is done later, or elsewhere."""
    return int(rng.integers(2**62))


def named_stream(seed: int, name: str) -> np.random.Generator:
    """Random numbers for one purpose, which do not depend on what else has been drawn."""
    return np.random.default_rng([seed, *name.encode()])
