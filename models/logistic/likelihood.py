"""The softmax likelihood and its derivatives, a block of rows at a time.

The first class is the reference, with a logit of zero. Arrays of logits have the C other classes
on their first axis.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, map_shares, row_blocks
from bayesaudit.numerics.sparse import MaybeSparse, dense

SAFE_LOGIT = 300.0
"""Below this size an exponential can neither overflow nor vanish, even when it is squared."""
# Below this many operations, a Hessian costs no more than the overhead of a step.
_CHEAP_HESSIAN = 2e5


def log_normaliser(logits: Array) -> Array:
    """ln(1 + Σ exp(logit)), without overflow: minus the reference class's log probability."""
    if logits.max(initial=0.0) <= SAFE_LOGIT:
        return np.log1p(np.exp(logits).sum(axis=0))
    largest = logits.max(axis=0, initial=0.0)
    return largest + np.log(np.exp(-largest) + np.exp(logits - largest).sum(axis=0))


def with_reference(logits: Array) -> Array:
    """The logits of all K classes."""
    return np.concatenate([np.zeros_like(logits[:1]), logits])


def _shares(logits: Matrix) -> tuple[Matrix, Vector]:
    """The C classes' probabilities, and the `log_normaliser`."""
    if logits.max() > SAFE_LOGIT:
        normaliser = log_normaliser(logits)
        return np.exp(logits - normaliser), normaliser
    odds = np.exp(logits)
    total = 1.0 + odds.sum(axis=0)
    return odds / total, np.log(total)


@dataclass(frozen=True, eq=False)
class SoftmaxLikelihood:
    """ln p(classes | point), where class c's logits are point[c] · features.

    A point is flat: the r coordinates of each of the C classes lie end to end.
    """

    columns: MaybeSparse
    """The features, shape (r, n). A first one that is all ones may be left out, to save a copy."""
    codes: Positions
    contrasts: int
    """C: the number of classes less one."""
    basis: Matrix
    """Shape (p + 1, r): a row's features are [1, x − origin] · basis."""
    gram: Matrix
    """The features' cross-product."""

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def size(self) -> int:
        """The length of a point."""
        return self.contrasts * len(self.gram)

    @property
    def sample_size(self) -> int:
        """Enough rows to stand in for all, in a rough curvature."""
        return max(1000, 40 * self.size)

    @property
    def steps_per_hessian(self) -> int:
        """As `newton` takes it."""
        return 1 if len(self) * self.size**2 < _CHEAP_HESSIAN else math.isqrt(self.size)

    def reduce[T](
        self, work: Callable[[SoftmaxLikelihood], T], merge: Callable[[T, T], T] = operator.add
    ) -> T:
        """Over the parts of the rows that fit in memory: here, all at once."""
        return work(self)

    def thinned(self, count: int) -> SoftmaxLikelihood:
        """``count`` evenly spaced rows."""
        chosen = np.arange(count) * (len(self) - 1) // (count - 1)
        columns, gram = self.columns[:, chosen], self.gram * (count / len(self))
        return dataclasses.replace(self, columns=columns, codes=self.codes[chosen], gram=gram)

    def features(self, block: slice) -> MaybeSparse:
        """Shape (r, rows)."""
        columns = self._columns(block)
        return np.vstack([np.ones(columns.shape[1]), columns]) if self._lacks_ones else columns

    @functools.cached_property
    def is_own(self) -> Mask:
        """Shape (C, n): whether each row is of each class."""
        return self.codes == np.arange(1, self.contrasts + 1)[:, None]

    def evaluate(self, point: Vector) -> tuple[float, Vector]:
        """The log likelihood and its gradient."""

        def terms(block: slice) -> Vector:
            logits, is_own = self._logits(point, block), self.is_own[:, block]
            shares, normaliser = _shares(logits)
            residuals = is_own - shares
            gradient = residuals @ self._columns(block).T
            if self._lacks_ones:
                gradient = np.column_stack([residuals.sum(axis=1), gradient])
            # Row by row, or an outlier's logit would round the others' terms away.
            return np.append(((is_own * logits).sum(axis=0) - normaliser).sum(), gradient)

        total = self._total(terms, self._blocks)
        return float(total[0]), total[1:]

    def curvature(self, point: Vector) -> Matrix:
        """Minus the Hessian."""
        width, contrasts = len(self.gram), self.contrasts
        if not point.any():  # At even odds it needs no pass over the rows.
            between = (np.eye(contrasts) - 1 / (contrasts + 1)) / (contrasts + 1)
            return np.kron(between, self.gram).astype(float, copy=False)

        def terms(block: slice) -> Matrix:
            features, shares = self.features(block), _shares(self._logits(point, block))[0]
            if contrasts == 1:
                weighted = features * np.sqrt(shares * (1.0 - shares))
                return dense(weighted @ weighted.T)
            weighted = _for_each_class(features, shares)
            total, axis = -dense(weighted @ weighted.T), np.arange(contrasts)
            own = dense(weighted @ features.T).reshape(contrasts, width, width)
            total.reshape(contrasts, width, contrasts, width)[axis, :, axis] += own
            return total

        # With many columns, a block must be tall enough to pay for adding its Hessian.
        return self._total(terms, self._blocks_of(min(4 * self.size, 4096)))

    def squared_logits(self, point: Vector) -> float:
        """Their sum over all rows and classes."""
        weights = point.reshape(self.contrasts, len(self.gram))
        return float(np.vdot(weights @ self.gram, weights))

    def margin_range(self, direction: Vector) -> tuple[float, float]:
        """The least and the most that a row's own logit gains on any class's, its own included."""
        least = most = 0.0
        for block in self._blocks:
            logits = self._logits(direction, block)
            own = (logits * self.is_own[:, block]).sum(axis=0)
            least = min(least, (own - logits.max(axis=0, initial=0.0)).min())
            most = max(most, (own - logits.min(axis=0, initial=0.0)).max())
        return least, most

    @functools.cached_property
    def _lacks_ones(self) -> bool:
        return bool(self.columns.shape[0] < len(self.gram))

    @functools.cached_property
    def _blocks(self) -> list[slice]:
        return self._blocks_of(1)

    def _blocks_of(self, least: int) -> list[slice]:
        if not isinstance(self.columns, np.ndarray):
            return [slice(0, len(self))]
        # Rows that lie apart in memory are read slowly in short runs.
        least = max(least, 64 if self.columns.flags.f_contiguous else 512)
        return row_blocks(len(self), max(self.size, 16), 4 * CELLS_IN_CACHE, least)

    def _columns(self, block: slice) -> MaybeSparse:
        # Even a whole slice of a sparse array is a copy.
        return self.columns if block == slice(0, len(self)) else self.columns[:, block]

    def _logits(self, point: Vector, block: slice) -> Matrix:
        weights = point.reshape(self.contrasts, len(self.gram))
        if self._lacks_ones:
            return weights[:, 1:] @ self._columns(block) + weights[:, :1]
        return weights @ self._columns(block)

    def _total(self, terms: Callable[[slice], Array], every: list[slice]) -> Array:
        def of_share(blocks: Sequence[slice]) -> Array:
            return functools.reduce(operator.iadd, map(terms, blocks))

        return functools.reduce(operator.iadd, map_shares(of_share, every))


def _for_each_class(features: MaybeSparse, shares: Matrix) -> MaybeSparse:
    """Shape (C·r, n): the features times each class's probabilities."""
    if isinstance(features, np.ndarray):
        return (shares[:, None] * features).reshape(-1, features.shape[1])
    from scipy.sparse import vstack

    return vstack([features * share for share in shares], format="csr")
