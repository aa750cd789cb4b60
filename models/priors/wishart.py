"""The conjugate prior of a Gaussian's mean vector and covariance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesaudit.errors import InputError, check_positive
from bayesaudit.models.priors.arguments import ByLabel, Entries, check_size, covariance_root
from bayesaudit.numerics.arrays import Matrix, Vector


@dataclass(frozen=True, eq=False)
class NormalInverseWishart(ByLabel):
    """Σ is InverseWishart(df, scale), and μ given Σ is N(mean, Σ/kappa).

    It serves a vector mean, several outputs, `GaussianClassifier` and `GaussianMixture`.

    Parameters
    ----------
    mean : float, array_like, dict or Series
        One number for all columns, or one each. A dict or Series is matched to them by label.
    kappa : float
        How many rows the mean is worth, above zero.
    df : float
        Above the number of columns d less one. At d + 2, ``scale`` is the prior mean of Σ.
    scale : float, array_like, dict, Series or DataFrame
        One number for the whole diagonal, the diagonal, or a matrix. Labels work as in ``mean``.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> prior = ba.priors.NormalInverseWishart(mean=[40, 20], kappa=1, df=4, scale=[25, 4])
    >>> fit = ba.fit(ba.GaussianMean(["bill_length_mm", "bill_depth_mm"], prior=prior), penguins)
    >>> print(fit.summary().loc["mean[bill_length_mm]", "mean"].round(1))
    44.0
    """

    mean: Entries
    kappa: float
    df: float
    scale: Entries

    def __post_init__(self) -> None:
        for name in ("kappa", "df"):
            check_positive(name, getattr(self, name))
            object.__setattr__(self, name, float(getattr(self, name)))
        self._freeze("mean", 1)
        self._freeze("scale", 2)
        covariance_root("scale", self.scale)
        sizes = [len(part) for part in map(np.asarray, (self.mean, self.scale)) if part.ndim]
        if len(set(sizes)) > 1:
            raise InputError(
                f"mean has size {sizes[0]} and scale size {sizes[1]}: make them equal."
            )
        self._check_df(max(sizes, default=1))

    def sized(self, columns: Sequence[str]) -> tuple[Vector, Matrix]:
        """The mean, shape (d,), and the scale, shape (d, d), for these d columns."""
        size, own = len(columns), self.in_order(columns)
        mean, scale = np.asarray(own.mean), np.array(own.scale)
        check_size("mean", mean, columns, "columns")
        check_size("scale", scale, columns, "columns")
        self._check_df(size)
        return np.full(size, mean), scale if scale.ndim == 2 else scale * np.eye(size)

    def _check_df(self, dimension: int) -> None:
        if self.df <= dimension - 1:
            raise InputError(
                f"df must be above {dimension - 1} for {dimension} columns, not {self.df:g}. "
                f"df={dimension + 2} is weak, and makes scale the prior mean of the covariance."
            )
