"""The conjugate prior of a Gaussian's mean vector and covariance."""

from collections.abc import Sequence
from dataclasses import dataclass

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.errors import InputError, check_positive
from bayesaudit.models.priors.arguments import (
    Covariance,
    Mean,
    checked_covariance,
    checked_mean,
    covariance_matrix,
    mean_vector,
)


@dataclass(frozen=True)
class NormalInverseWishart:
    """Σ is InverseWishart(df, scale), and μ given Σ is N(mean, Σ/kappa).

    ``mean`` is a number or a vector. ``scale`` is a number, a diagonal or a matrix. ``kappa``
    counts pseudo-observations of the mean, and ``df`` must exceed the dimension less one.
    """

    mean: Mean
    kappa: float
    df: float
    scale: Covariance

    def __post_init__(self) -> None:
        for name in ("kappa", "df"):
            check_positive(name, getattr(self, name))
            object.__setattr__(self, name, float(getattr(self, name)))
        object.__setattr__(self, "mean", checked_mean("mean", self.mean))
        object.__setattr__(self, "scale", checked_covariance("scale", self.scale))
        sizes = [len(part) for part in (self.mean, self.scale) if isinstance(part, tuple)]
        if len(set(sizes)) > 1:
            raise InputError(
                f"mean has size {sizes[0]} and scale size {sizes[1]}: make them equal."
            )
        self._check_df(max(sizes, default=1))

    def sized(self, columns: Sequence[str]) -> tuple[Vector, Matrix]:
        """The mean, shape (d,), and the scale, shape (d, d), for these d columns."""
        mean = mean_vector("mean", self.mean, columns)
        scale = covariance_matrix("scale", self.scale, columns)
        self._check_df(len(columns))
        return mean, scale

    def _check_df(self, dimension: int) -> None:
        if self.df <= dimension - 1:
            raise InputError(
                f"df must be above {dimension - 1} for {dimension} columns, not {self.df:g}. "
                f"df={dimension + 2} is weak, and makes scale the prior mean of the covariance."
            )
