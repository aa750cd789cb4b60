"""The predictive distribution of several outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.data.rows import Rows
from bayesaudit.models.predictive import NumericPredictive


@dataclass(frozen=True, eq=False)
class JointPredictive(NumericPredictive):
    """Each output's own distribution, and the density of all together."""

    margins: Sequence[NumericPredictive]
    rows: Rows
    score: Callable[[Rows], Vector]

    def log_density(self, response: Matrix) -> Vector:
        return self.score(replace(self.rows, response=response))

    def moments(self) -> tuple[Matrix, Matrix]:
        means, sds = zip(*(margin.moments() for margin in self.margins), strict=True)
        return np.hstack(means), np.hstack(sds)

    def quantile(self, probability: float) -> Matrix:
        return np.hstack([margin.quantile(probability) for margin in self.margins])

    def statistics(self, interval: float) -> Matrix:
        tables = np.stack([margin.statistics(interval) for margin in self.margins], axis=-1)
        return tables.reshape(len(tables), 4 * len(self.margins))

    def cdf(self, values: Matrix) -> Matrix:
        return np.hstack([margin.cdf(values[:, [at]]) for at, margin in enumerate(self.margins)])
