"""Several models on the same rows, with their scores on one scale."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data import tables
from bayesaudit.data.arrays import Array, Mask, Vector
from bayesaudit.data.dataset import Dataset
from bayesaudit.data.rows import Rows
from bayesaudit.errors import InputError, quoted, warn
from bayesaudit.models.problem import Model, Problem
from bayesaudit.workflows.fit import Fit


def named(models: Any) -> dict[Hashable, Any]:
    """The ``{name: model}`` argument, checked."""
    if not isinstance(models, Mapping) or not models:
        raise InputError(
            "Give the models as a dict with a name for each, such as {'small': …, 'large': …}, "
            f"not {'an empty one' if isinstance(models, Mapping) else type(models).__name__}."
        )
    return dict(models)


def is_estimator(model: Any) -> bool:
    """Whether it follows scikit-learn's interface."""
    return hasattr(model, "get_params") and hasattr(model, "fit") and not isinstance(model, type)


@dataclass(frozen=True, eq=False)
class Shared:
    """The rows that every model can use."""

    data: Any
    """Those rows in memory, or else the input as it was given."""
    kept: Mask | None = None
    """Which rows of the input they are; None where it is not in memory."""
    index: pd.Index | None = None

    @property
    def n_dropped(self) -> int:
        """How many rows were left out here."""
        return 0 if self.kept is None else int(np.count_nonzero(~self.kept))


def shared_rows(models: Mapping[Hashable, Any], data: Any) -> Shared:
    """Leave out, for all the models, each row in which one of them misses a value."""
    requests = [model.request for model in models.values() if isinstance(model, Model)]
    if data is None or (len(requests) == len(models) and tables.is_large(data, requests)):
        return Shared(data)
    data = tables.load(data, requests)
    first = data[0] if isinstance(data, tuple) else data
    index = first.index if isinstance(first, pd.DataFrame) else pd.RangeIndex(len(first))
    by_request = {request: tables.complete_rows(data, request) for request in set(requests)}
    usable = {
        name: by_request[model.request] if isinstance(model, Model) else _usable(model, data)
        for name, model in models.items()
    }
    kept = np.logical_and.reduce(list(usable.values()))
    if kept.all():
        return Shared(data, kept, index)
    lacking = [name for name, mask in usable.items() if not mask.all()]
    who = "the model uses" if len(models) == 1 else f"is used by {quoted(lacking, 5)}"
    if not kept.any():
        raise InputError(f"No usable rows: each misses a value in a column that {who}.")
    warn(
        f"{np.count_nonzero(~kept)} of {len(kept)} rows were left out"
        f"{' of every model' * (len(models) > 1)} for a missing value in a column that {who}."
    )
    return Shared(tables.take(data, kept), kept, index[kept])


def _usable(model: Any, data: Any) -> Mask:
    if isinstance(model, Fit) and hasattr(model.problem, "model"):
        if isinstance(model.problem.model, Model):
            return model.problem.encode(data, response=True).kept
    if is_estimator(model) and isinstance(data, tuple):
        # An estimator may impute its predictors, so only a missing response rules a row out.
        return ~np.asarray(pd.isna(data[1])).any(axis=1)
    return np.ones(tables.count(data), dtype=bool)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a model scores."""

    columns: tuple[str, ...]
    written: tuple[str, ...]
    """The same as the formula writes them: ``log(y)`` for ``y``."""
    classes: tuple[Any, ...] = ()
    values: Array | None = None
    """Shape (n, m), as modelled. None for a loaded fit."""
    index: pd.Index | None = None
    log_jacobian: Vector | None = None

    @classmethod
    def of(cls, problem: Problem) -> Outcome:
        """That of a model bound to its rows."""
        design = problem.design
        if problem.dataset is None:
            return cls(problem.outcome, design.responses, design.classes)
        return cls.of_dataset(problem.dataset, problem.outcome)

    @classmethod
    def of_dataset(cls, dataset: Dataset, columns: tuple[str, ...] | None = None) -> Outcome:
        """One pass over a large file, which keeps the responses alone."""
        design = dataset.design
        values, indices, jacobians = zip(*map(_response_of, dataset.blocks()), strict=True)
        return cls(
            columns or design.response_columns,
            design.responses,
            design.classes,
            np.concatenate(values),
            indices[0].append(list(indices[1:])),
            None if jacobians[0] is None else np.concatenate(jacobians),
        )

    def has_values_of(self, other: Outcome) -> bool:
        """Whether the two model the same numbers or labels, whatever they call them."""
        if self.values is None or other.values is None:
            return self.written == other.written
        if self.values.shape != other.values.shape:
            return False
        if self.classes and other.classes:
            places = pd.Index(other.classes).get_indexer(pd.Index(self.classes))
            return np.array_equal(places[self.values.astype(np.intp)], other.values)
        # A transform worked out by the user may differ from ours in the last digit.
        slack = 4 * np.spacing(np.abs(self.values))
        return bool((np.abs(self.values - other.values) <= slack).all())


def _response_of(rows: Rows) -> tuple[Array, pd.Index, Vector | None]:
    return rows.observed.copy(), rows.index, rows.log_jacobian


def common_scale(
    outcomes: Mapping[Hashable, Outcome], counts: Sequence[int]
) -> dict[Hashable, Vector]:
    """Check that the models score the same thing. Returns the log Jacobians that must be added."""
    (first_name, first), *others = outcomes.items()
    is_one_scale = True
    for (name, other), count in zip(others, counts[1:], strict=True):
        pair = f"'{first_name}' and '{name}'"
        has_same_columns = set(first.columns) == set(other.columns)
        if first.classes and not other.classes or other.classes and not first.classes:
            raise InputError(
                f"{pair} can't be compared: one gives probabilities of classes, and the other a "
                "density of numbers. Use classifiers for all, or regressions for all."
            )
        if count == counts[0] and (first is other or first.has_values_of(other)):
            continue
        if not has_same_columns:
            raise InputError(
                f"{pair} model different responses ({quoted(first.written)} against "
                f"{quoted(other.written)}), so their scores can't be compared. Give all the same "
                "response; a transform of it, such as log(y), belongs in the formula."
            )
        is_known = first.index is not None and other.index is not None
        is_same_index = not is_known or first.index.equals(other.index)  # type: ignore[union-attr]
        if count != counts[0] or first.written == other.written or not is_same_index:
            raise InputError(
                f"{pair} were not fitted on the same rows ({counts[0]:,} and {count:,} rows). "
                "Pass the models, not fits, with the data in memory: all then get the same rows."
            )
        is_one_scale &= set(first.written) == set(other.written)
    if is_one_scale:
        return {}
    for name, outcome in outcomes.items():
        if outcome.values is None and outcome.written != outcome.columns:
            raise InputError(f"The Jacobian of '{name}' needs its rows. Pass them as data.")
    return {
        name: outcome.log_jacobian
        for name, outcome in outcomes.items()
        if outcome.log_jacobian is not None
    }
