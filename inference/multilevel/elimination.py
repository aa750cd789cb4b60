"""Gaussian elimination of the terms with many levels, which keeps to the design's own sparsity.

It is exact for nested terms. For crossed ones it drops the fill, as an incomplete Cholesky
factorisation does, and conjugate gradients then give what must be exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from bayesaudit.numerics.arrays import Array, Matrix, Vector

_MAX_STEPS, _TOLERANCE = 200, 1e-7


def by_level(blocks: Array) -> csr_array:
    """The matrix of a term's r·J effects that has these (J, r, r) blocks, one for each level."""
    levels, r, _ = blocks.shape
    columns = np.tile(np.arange(levels)[:, None] + levels * np.arange(r), (r, 1))
    parts = blocks.swapaxes(0, 1).ravel(), columns.ravel(), r * np.arange(r * levels + 1)
    return csr_array(parts, shape=(r * levels, r * levels))


def level_blocks(matrix: Matrix | csr_array, r: int) -> Array:
    """The reverse of `by_level`, with negative eigenvalues raised to zero."""
    levels = matrix.shape[0] // r
    blocks = np.empty((levels, r, r))
    for a, b in zip(*np.triu_indices(r), strict=True):
        blocks[:, a, b] = blocks[:, b, a] = matrix.diagonal((b - a) * levels)[a * levels :][:levels]
    if r == 1:
        return blocks.clip(min=0)
    values, vectors = np.linalg.eigh(blocks)
    return vectors * values.clip(min=0)[:, None] @ vectors.mT


@dataclass(frozen=True, eq=False)
class Elimination:
    """Of the precision ZᵀWZ + Σ⁻¹, from the last term to the first. Lists have an entry a term."""

    products: list[list[csr_array]]
    """ZᵀWZ, in its blocks on and below the diagonal."""
    precisions: Sequence[Matrix]
    """Σ⁻¹, shaped (r, r)."""
    curvatures: list[Array]
    """What the rows say of each level, (J, r, r), once the later terms are integrated out."""
    couplings: list[list[csr_array]]
    """The same between a term and each earlier one."""
    covariances: list[csr_array]
    """Of a term's effects, given the earlier terms."""
    is_exact: bool

    @classmethod
    def of(
        cls, designs: Sequence[csr_array], weights: Vector, precisions: Sequence[Matrix]
    ) -> "Elimination":
        weighted = [csr_array(design.T.multiply(weights)) for design in designs]
        products = [[left @ each for each in designs[: k + 1]] for k, left in enumerate(weighted)]
        reduced = [list(row) for row in products]
        curvatures: list[Array] = []
        covariances: list[csr_array] = []
        widths, is_exact = [len(each) for each in precisions], True
        for k in reversed(range(len(designs))):
            curvatures.insert(0, level_blocks(reduced[k].pop(), widths[k]))
            covariances.insert(0, by_level(np.linalg.inv(curvatures[0] + precisions[k])))
            row = reduced[k]
            is_nested = [
                each.nnz <= each.shape[0] * r for each, r in zip(row, widths, strict=False)
            ]
            is_exact &= all(is_nested)
            for i, coupling in enumerate(row):
                moved = covariances[0] @ coupling
                for j in range(i + 1):
                    if is_nested[i] or is_nested[j]:
                        reduced[i][j] = reduced[i][j] - moved.T @ row[j]
                    elif i == j:
                        reduced[i][i] = reduced[i][i] - _own_level(moved, coupling, widths[i])
        return cls(products, precisions, curvatures, reduced, covariances, is_exact)

    def prior_product(self, k: int, x: Array) -> Array:
        """Σ⁻¹x, for effects of term k."""
        return (self.precisions[k] @ x.reshape(len(self.precisions[k]), -1)).reshape(x.shape)

    def linear_term(self, k: int, effects: Sequence[Array]) -> Array:
        """The one that makes these the conditional mean of term k, given the earlier ones'."""
        own = by_level(self.curvatures[k]) @ effects[k] + self.prior_product(k, effects[k])
        return own + sum(c @ x for c, x in zip(self.couplings[k], effects, strict=False))

    def solve(self, sides: Sequence[Matrix]) -> list[Matrix]:
        """The precision's inverse times these, by preconditioned conjugate gradients."""
        if self.is_exact:
            return self._approximate(sides)
        ends = np.cumsum([len(side) for side in sides])[:-1]
        residual = np.vstack(sides)
        solution, direction, size = np.zeros_like(residual), 0.0, 1.0
        for step in range(_MAX_STEPS):
            scaled = np.vstack(self._approximate(np.split(residual, ends)))
            before, size = size, np.einsum("ij,ij->j", residual, scaled) + 1e-300
            if step == 0:
                enough = _TOLERANCE**2 * size + 1e-299
            if (size <= enough).all():
                break
            direction = scaled + size / before * direction
            image = np.vstack(self._product(np.split(direction, ends)))
            length = size / (np.einsum("ij,ij->j", direction, image) + 1e-300)
            solution += length * direction
            residual -= length * image
        return np.split(solution, ends)

    def _product(self, x: Sequence[Matrix]) -> list[Matrix]:
        found = [self.prior_product(k, each) for k, each in enumerate(x)]
        for k, row in enumerate(self.products):
            for j, block in enumerate(row):
                found[k] += block @ x[j]
                if j < k:
                    found[j] += block.T @ x[k]
        return found

    def _approximate(self, sides: Sequence[Matrix]) -> list[Matrix]:
        x = list(sides)
        for k in reversed(range(len(x))):
            for j, coupling in enumerate(self.couplings[k]):
                x[j] = x[j] - coupling.T @ (self.covariances[k] @ x[k])
        for k, row in enumerate(self.couplings):
            x[k] = self.covariances[k] @ (x[k] - sum(c @ x[j] for j, c in enumerate(row)))
        return x


def _own_level(left: csr_array, right: csr_array, r: int) -> csr_array:
    """The entries of leftᵀ·right that join two effects of one level."""
    levels = left.shape[1] // r
    parts = [[each[:, a * levels : (a + 1) * levels] for a in range(r)] for each in (left, right)]
    sums = [[(one * other).sum(axis=0) for other in parts[1]] for one in parts[0]]
    return by_level(np.moveaxis(np.array(sums), -1, 0))
