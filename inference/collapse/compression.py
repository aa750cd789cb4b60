"""A Gaussian likelihood with as few rows as it has columns, for each of its noise scales."""

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.inference.collapse.factors import Factor
from bayesaudit.inference.collapse.forms import Form, sparse_rows
from bayesaudit.inference.collapse.obstacle import Obstacle
from bayesaudit.inference.collapse.sparse_qr import Pattern, sparsest_first
from bayesaudit.numerics.arrays import Matrix, Positions
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.linear_algebra import triangular

_DENSE_SHARE = 0.25
_FEW_SCALES = 32
# In passes over the rows; a sampler makes tens of thousands.
_MAX_PASSES = 2000


def compressed(factor: Factor) -> Factor:
    """The same function of the parameters; the same rows too, where nothing would be gained."""
    rows, tape = factor.residuals.rows, factor.residuals.tape
    used = np.flatnonzero(np.bincount(rows.indices))
    groups, scales = _numbered(factor.noise)
    if rows.shape[0] <= max(len(used), len(scales)) or not len(used):
        return factor
    if len(scales) <= _FEW_SCALES and rows.nnz >= _DENSE_SHARE * rows.shape[0] * len(used):
        shares = [rows] if len(scales) == 1 else [rows[groups == k] for k in range(len(scales))]
        parts = [_dense_factor(share, used) for share in shares]
        fewer = sparse.vstack(parts, format="csr")
        noise = np.repeat(scales, [part.shape[0] for part in parts])
    else:
        try:
            fewer, groups = _sparse_factor(rows, groups)
        except Obstacle:
            return factor
        noise = scales[groups]
    if fewer.nnz >= rows.nnz:
        return factor
    return Factor(Form(tape, (len(noise),), fewer), noise, factor.log_scale)


def _numbered(keys: Positions) -> tuple[Positions, Positions]:
    """Each key's place among the distinct ones, and those. A table is quicker than a sort."""
    if keys.max(initial=0) > 4 * len(keys):
        return np.unique(keys, return_inverse=True)[::-1]
    is_used = np.bincount(keys) > 0
    return (np.cumsum(is_used) - 1)[keys], np.flatnonzero(is_used)


def _dense_factor(rows: csr_array, used: Positions) -> csr_array:
    places = np.zeros(rows.shape[1], dtype=rows.indices.dtype)
    places[used] = np.arange(len(used))
    narrow = csr_array((rows.data, places[rows.indices], rows.indptr), (rows.shape[0], len(used)))
    blocks = row_blocks(rows.shape[0], len(used), cells=max(1 << 22, 8 * len(used) ** 2))
    factors = [_block_factor((narrow[at] if blocks[1:] else narrow).toarray()) for at in blocks]
    held = sparse_rows(triangular(*factors))
    return csr_array((held.data, used[held.indices], held.indptr), (held.shape[0], rows.shape[1]))


def _block_factor(block: Matrix) -> Matrix:
    """A summary has its own column of ones; a second would force it to take its slow route."""
    varies = block[0] != block[-1]
    for column in np.flatnonzero(~varies):
        varies[column] = (block[:, column] != block[0, column]).any()
    runs = np.flatnonzero(np.diff(varies, prepend=False, append=False)).reshape(-1, 2)
    summary = SufficientStatistics.of(block[:, :0], *(block[:, start:stop] for start, stop in runs))
    own = summary.factor_about(np.zeros(varies.sum()))
    factor = own[:, :1] * block[0]
    factor[:, varies] = own[:, 1:]
    return factor


def _sparse_factor(rows: csr_array, groups: Positions) -> tuple[csr_array, Positions]:
    """Each group gets columns of its own, so that one factorisation serves them all."""
    count, width = rows.shape
    keys = np.repeat(groups, np.diff(rows.indptr)) * width + rows.indices
    columns, keys = _numbered(keys)
    if len(keys) >= count:
        raise Obstacle("it has no more rows than columns")
    places = sparsest_first(columns, len(keys))
    apart = csr_array((rows.data, places[columns], rows.indptr), (count, len(keys)))
    pattern = Pattern.of(apart)
    if len(pattern.columns) >= rows.nnz or pattern.work > _MAX_PASSES * rows.nnz:
        raise Obstacle("its factor would fill in")
    factor = pattern.factor(apart)
    factor.eliminate_zeros()
    owners, slots = np.divmod(keys[np.argsort(places)], width)
    fewer = csr_array((factor.data, slots[factor.indices], factor.indptr), (len(keys), width))
    is_used = np.diff(fewer.indptr) > 0
    return fewer[is_used], owners[is_used]
