"""Penalties on the slopes: the MAP minimises ½‖y − Φw‖² + (lam/2) Σ|w|^q.

The intercept is not penalised and columns are not rescaled. Each is also the improper prior
p(w|σ) ∝ σ^(−2k/q) exp(−lam Σ|w|^q / 2σ²) on the k slopes, with p(σ) ∝ 1/σ: it has a posterior
and no evidence.
"""

import math
import numbers
from dataclasses import dataclass
from typing import ClassVar

from bayesaudit.errors import InputError, check_positive


@dataclass(frozen=True)
class Ridge:
    """The penalty (lam/2) Σ w². ``lam`` is scikit-learn's ``Ridge(alpha)``."""

    lam: float
    q: ClassVar[float] = 2.0

    def __post_init__(self) -> None:
        _check_strength(self)


@dataclass(frozen=True)
class Lasso:
    """The penalty (lam/2) Σ|w|. ``lam`` is 2n times scikit-learn's ``Lasso(alpha)``."""

    lam: float
    q: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        _check_strength(self)


@dataclass(frozen=True)
class Lq:
    """The penalty (lam/2) Σ|w|^q, for any q above zero. Below 1 the MAP is a local optimum."""

    lam: float
    q: float

    def __post_init__(self) -> None:
        _check_strength(self)
        check_positive("q", self.q)
        object.__setattr__(self, "q", float(self.q))


Penalty = Ridge | Lasso | Lq


def _check_strength(penalty: Penalty) -> None:
    lam: object = penalty.lam
    if isinstance(lam, bool) or not isinstance(lam, numbers.Real) or not 0 <= float(lam) < math.inf:
        raise InputError(f"lam must be a finite number, zero or above, not {lam!r}.")
    object.__setattr__(penalty, "lam", float(lam))
