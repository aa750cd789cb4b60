"""Independent outputs as one posterior, and as one target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.solution import Evidence, Marginals, Posterior
from bayesaudit.inference.target import Target
from bayesaudit.models.distributions.predictive import NumericPredictive
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.layout import Draws
from bayesaudit.models.multivariate.problem import JointPredictive
from bayesaudit.models.multivariate.separate import one_output, side_by_side
from bayesaudit.numerics.arrays import Matrix, Vector, split_by_sizes
from bayesaudit.numerics.native import call_kernel, kernel


@dataclass(frozen=True, eq=False)
class SeparatePosterior(Posterior):
    """The product of the outputs' posteriors, each with ``size`` coefficients."""

    parts: tuple[Posterior, ...]
    size: int

    def marginals(self, interval: float) -> Marginals:
        tables = np.array([list(vars(part.marginals(interval)).values()) for part in self.parts])
        blocks = (*tables[:, :, : self.size], *tables[:, :, self.size :])
        return Marginals(*np.hstack(blocks))

    def marginal_density(self, position: int, values: Vector) -> Vector | None:
        output, own = divmod(position, self.size)
        if output >= len(self.parts):
            output, own = position - self.size * len(self.parts), self.size
        return self.parts[output].marginal_density(own, values)

    def log_null_ratio(self, weights: Vector, value: float) -> Evidence | None:
        own, rest = np.split(weights, [self.size * len(self.parts)])
        own = own.reshape(-1, self.size)
        if rest.any() or len(used := np.flatnonzero(own.any(axis=1))) > 1:
            return None
        return self.parts[used[0]].log_null_ratio(own[used[0]], value)

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        return side_by_side([part.sample(rng, size) for part in self.parts])

    def predictive(self, rows: Rows) -> JointPredictive:
        margins = [part.predictive(one_output(rows, at)) for at, part in enumerate(self.parts)]
        numeric = [margin for margin in margins if isinstance(margin, NumericPredictive)]
        return JointPredictive(numeric, rows, self.log_density)

    def combinations(self, weights: Matrix) -> ScaleMixture | None:
        """Of one output's coefficients: a sum over several has no closed form."""
        by_output = weights.reshape(len(weights), len(self.parts), self.size)
        first, *others = np.flatnonzero(by_output.any(axis=(0, 2))).tolist() or [0]
        return None if others else self.parts[first].combinations(by_output[:, first])

    def log_density(self, rows: Rows) -> Vector:
        each = [part.log_density(one_output(rows, at)) for at, part in enumerate(self.parts)]
        return np.sum(each, axis=0)


@kernel
def _log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    """For each part, ``data`` holds its kernel, its two sizes, and then its own data."""
    total, first, at = 0.0, 0, 0
    while at < len(data):
        last, end = first + int(data[at + 1]), at + 3 + int(data[at + 2])
        own = data[at + 3 : end]
        total += call_kernel(np.int64(data[at]), point[first:last], gradient[first:last], own)
        first, at = last, end
    return total


class SeparateTarget(Target):
    """The parts' coordinates, end to end."""

    kernel = _log_density

    def __init__(self, parts: Sequence[Target]) -> None:
        self.parts = parts
        # An address has at most 48 bits, which a double holds exactly.
        self.data = np.concatenate(
            [[part.kernel.address, len(part.start), len(part.data), *part.data] for part in parts]
        )
        self.start = np.concatenate([part.start for part in parts])

    def __reduce__(self) -> tuple[Any, ...]:
        """Its data hold addresses, so another process must build it anew."""
        return type(self), (self.parts,)

    def constrain(self, points: Matrix) -> Draws:
        return side_by_side([part.constrain(own) for part, own in self._shares(points)])

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        each = [part.log_jacobian(own) for part, own in self._shares(points)]
        return np.sum([one[0] for one in each], axis=0), np.hstack([one[1] for one in each])

    def curvature(self, point: Vector) -> Matrix | None:
        from scipy.linalg import block_diag

        each = [(part.curvature(own), len(own)) for part, own in self._shares(point)]
        if all(known is None for known, _ in each):
            return None
        # One part has a corner, which differences must not straddle. All are nearly whitened.
        return block_diag(*(np.eye(size) if known is None else known for known, size in each))

    def own_axes(self) -> Matrix:
        from scipy.linalg import block_diag

        return block_diag(*(part.own_axes() for part in self.parts))

    def _shares(self, points: Matrix) -> Iterator[tuple[Target, Matrix]]:
        sizes = (len(part.start) for part in self.parts)
        return zip(self.parts, split_by_sizes(points, sizes), strict=True)
