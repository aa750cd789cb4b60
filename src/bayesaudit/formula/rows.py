"""What a model asks of the data, and the numbers that it gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError
from bayesaudit.limits import check_limit
from bayesaudit.numerics.arrays import Mask, Matrix, Positions, Vector

type Coding = Literal["written", "treatment", "indicators"]
"""How categories become columns. A model of the columns themselves may overrule the formula's
``0 +`` and contrasts, for an intercept and either treatment contrasts or a column for each level.
"""


@dataclass(frozen=True)
class Request:
    """The columns that a model reads.

    A ``regression`` or ``classification`` has a formula, or else takes ``(X, y)``. ``values``
    have no predictors: the named columns, or else a whole array, are the response.
    """

    kind: Literal["regression", "classification", "values"]
    formula: str | None = None
    columns: tuple[str, ...] | None = None
    weights: str | None = None
    coding: Coding = "written"
    is_multilevel: bool = False
    """Whether the formula may have group terms, offsets, splines, ``ar1`` and ``cbind``."""
    frequencies: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str | None):
            raise InputError(f"The formula must be text like 'y ~ x', not {self.formula!r}.")
        if not isinstance(self.weights, str | None):
            raise InputError("weights must be the name of a column. Add them to the data as one.")
        if not isinstance(self.frequencies, str | None):
            raise InputError("frequencies must be a column's name. Add them to the data as one.")
        if self.columns is not None:
            object.__setattr__(self, "columns", tuple(map(str, self.columns)))

    @property
    def is_positional(self) -> bool:
        """Whether it names no columns, so that an array's columns are taken in order."""
        return self.formula is None and self.columns is None


@dataclass(frozen=True, eq=False)
class Rows:
    """The n usable rows of an input, as finite numbers. Never write to these arrays."""

    predictors: Matrix
    """Shape (n, p), in either memory order, without the intercept's column of ones."""
    response: Matrix | None
    """Shape (n, m). A class is its position in `Design.classes`. None if not asked for."""
    index: pd.Index
    """The labels of these n rows in the input."""
    weights: Vector | None = None
    log_jacobian: Vector | None = None
    """Shape (n,): ln|d response / d column| where the formula transforms the response."""
    _: KW_ONLY
    frequencies: Vector | None = None
    """How many times each row occurs."""
    offset: Vector | None = None
    trials: Vector | None = None
    """Of ``cbind``, whose successes are the response."""
    groups: Positions | None = None
    """Shape (n, groupings): each row's place in `Design.group_levels`. New levels come after."""
    covariates: Matrix | None = None
    """The group terms' slopes, and then the splines' bases. See `RandomEffects`."""
    times: Vector | None = None
    """Of ``ar1``."""

    def __len__(self) -> int:
        return len(self.predictors)

    @property
    def observed(self) -> Matrix:
        """The response of rows that were encoded with one."""
        assert self.response is not None
        return self.response

    @staticmethod
    def joined(blocks: Sequence[Rows]) -> Rows:
        """Blocks of rows, one after another."""
        first, *rest = blocks
        parts: dict[str, Any] = {
            name: np.concatenate([getattr(block, name) for block in blocks])
            for name in ("predictors", *_OPTIONAL)
            if getattr(first, name) is not None
        }
        return Rows(index=first.index.append([block.index for block in rest]), **parts)

    def take(self, which: slice | Mask | Positions) -> Rows:
        """Some of these rows. A slice copies nothing."""
        parts: dict[str, Any] = {
            name: None if (part := getattr(self, name)) is None else part[which]
            for name in _OPTIONAL
        }
        return Rows(_taken(self.predictors, which), index=self.index[which], **parts)


def copies_of(frequencies: Vector) -> Positions:
    """Which row each copy is of, were the rows written out as often as they occur."""
    what, remedy = "To take rows one by one, their total frequency", "Use a sample of them."
    check_limit(what, int(frequencies.sum()), MAX_COPIES, remedy)
    return np.repeat(np.arange(len(frequencies)), frequencies.astype(np.intp))


MAX_COPIES = 20_000_000
_OPTIONAL = [each.name for each in fields(Rows) if each.name not in ("predictors", "index")]


def _taken(values: Matrix, which: slice | Mask | Positions) -> Matrix:
    """``values[which]``. Cross-validation is bound by this, and ``take`` is twice as quick."""
    if isinstance(which, slice) or np.asarray(which).dtype == bool or not values.flags.forc:
        return values[which]
    return values.take(which, 0) if values.flags.c_contiguous else values.T.take(which, 1).T
