"""The conjugate prior of a Gaussian's mean vector and covariance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, check_positive
from bayesaudit.models.priors.arguments import ByLabel, check_size, covariance_root
from bayesaudit.numerics.arrays import Matrix, Vector


@dataclass(frozen=True, eq=False)
class NormalInverseWishart(ByLabel):
    """Σ is InverseWishart(df, scale), and μ given Σ is N(mean, Σ/kappa).

    ``mean`` is a number or a vector. ``scale`` is a number, a diagonal or a matrix. ``kappa``
    counts pseudo-observations of the mean, and ``df`` must exceed the dimension less one. A dict,
    Series or DataFrame is matched to the columns by label.
    """

    mean: Any
    kappa: float
    df: float
    scale: Any

    def __post_init__(self) -> None:
        for name in ("kappa", "df"):
            check_positive(name, getattr(self, name))
            object.__setattr__(self, name, float(getattr(self, name)))
        self._freeze("mean", 1)
        self._freeze("scale", 2)
        covariance_root("scale", self.scale)
        sizes = [len(part) for part in (self.mean, self.scale) if np.ndim(part)]
        if len(set(sizes)) > 1:
            raise InputError(
                f"mean has size {sizes[0]} and scale size {sizes[1]}: make them equal."
            )
        self._check_df(max(sizes, default=1))

    def sized(self, columns: Sequence[str]) -> tuple[Vector, Matrix]:
        """The mean, shape (d,), and the scale, shape (d, d), for these d columns."""
        size, own = len(columns), self.in_order(columns)
        check_size("mean", own.mean, columns, "columns")
        check_size("scale", own.scale, columns, "columns")
        self._check_df(size)
        scale = own.scale.copy() if np.ndim(own.scale) == 2 else own.scale * np.eye(size)
        return np.full(size, own.mean), scale

    def _check_df(self, dimension: int) -> None:
        if self.df <= dimension - 1:
            raise InputError(
                f"df must be above {dimension - 1} for {dimension} columns, not {self.df:g}. "
                f"df={dimension + 2} is weak, and makes scale the prior mean of the covariance."
            )
