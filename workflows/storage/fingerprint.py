"""Knowing a loaded fit's training rows again, without having kept them."""

from collections.abc import Iterable

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.numerics.blocks import row_blocks


def check_same_rows(fingerprint: tuple[float, ...], blocks: Iterable[Rows]) -> None:
    """Refuse rows other than those that a loaded fit was made on. Their order is free."""
    if not fingerprint:
        return
    saved, given = np.reshape(fingerprint, (2, -1)), np.reshape(fingerprint_of(blocks), (2, -1))
    if (np.abs(given - saved) > 1e-6 * saved[1] + 1e-12 * np.abs(saved[0])).any():
        raise InputError(
            "data is not what this fit was made on: its means and sds differ. Pass the training "
            "data, or use log_density for new rows."
        )


def fingerprint_of(blocks: Iterable[Rows]) -> tuple[float, ...]:
    """The mean of each column, then the sd of each."""
    origin, sums, count = None, np.zeros((2, 1)), 0
    pieces = (
        rows.take(part)
        for rows in blocks
        for part in row_blocks(len(rows), 1 + rows.predictors.shape[1])
    )
    for rows in pieces:
        values = np.hstack([rows.predictors, rows.observed])
        origin = values[0].copy() if origin is None else origin
        values -= origin
        sums = sums + np.array([values.sum(axis=0), np.einsum("ij,ij->j", values, values)])
        count += len(values)
    means, squares = sums / count
    return tuple(np.append(origin + means, np.sqrt(np.abs(squares - means**2))).tolist())
