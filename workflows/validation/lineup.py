"""Several models on the same rows, with their scores on one scale."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data import tables
from bayesaudit.data.arrays import Array, Mask, Vector
from bayesaudit.data.common_rows import CommonRows
from bayesaudit.data.dataset import Dataset
from bayesaudit.data.design import Design
from bayesaudit.data.evaluation import Scope
from bayesaudit.data.inputs import table_of
from bayesaudit.data.learning import wanted_by
from bayesaudit.data.opening import source_of
from bayesaudit.data.responses import inverted
from bayesaudit.data.rows import Request, Rows
from bayesaudit.errors import InputError, quoted, warn
from bayesaudit.models.problem import Model, Problem
from bayesaudit.workflows.fit import Fit
from bayesaudit.workflows.fitting import is_pymc_model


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
    n_dropped: int = 0


def shared_rows(models: Mapping[Hashable, Any], data: Any, groups: Any = None) -> Shared:
    """Leave out, for all the models, each row in which one of them misses a value."""
    requests = [model.request for model in models.values() if isinstance(model, Model)]
    if data is None:
        return Shared(data)
    if len(requests) == len(models) and tables.is_large(data, requests):
        return _of_large(data, list(dict.fromkeys(requests)), groups)
    data = tables.load(data, requests)
    first = data[0] if isinstance(data, tuple) else data
    index = first.index if isinstance(first, pd.DataFrame) else pd.RangeIndex(len(first))
    complete = [tables.complete_rows(data, request) for request in dict.fromkeys(requests)]
    others = [_usable(model, data) for model in models.values() if not isinstance(model, Model)]
    kept = np.logical_and.reduce([*complete, *others])
    if kept.all():
        return Shared(data, kept, index)
    gaps = _columns_with_gaps(tables.take(data, ~kept), requests)
    if not kept.any():
        raise InputError(f"No usable rows: each misses a value in {gaps}. Fill or drop a column.")
    warn(
        f"{np.count_nonzero(~kept)} of {len(kept)} rows were left out"
        f"{' of every model' * (len(models) > 1)} for a missing value in {gaps}."
    )
    return Shared(tables.take(data, kept), kept, index[kept], int(np.count_nonzero(~kept)))


def _of_large(data: Any, requests: Sequence[Request], groups: Any) -> Shared:
    if len(requests) == 1:
        return Shared(data)
    wanted = wanted_by(requests)
    names = dict.fromkeys([*wanted.names, groups] if isinstance(groups, str) else wanted.names)
    source = source_of(data, replace(wanted, names=tuple(names)))
    assert source is not None
    common = CommonRows(source, requests)
    dropped, total = common.counts()
    if not dropped:
        return Shared(data)
    warn(f"{dropped} of {total} rows were left out of every model for a missing value.")
    return Shared(common, n_dropped=dropped)


def _columns_with_gaps(dropped: Any, requests: Sequence[Request]) -> str:
    table, wanted = table_of(dropped), wanted_by(requests)
    used = table.names if wanted.takes_all or not requests else wanted.names
    gaps = [name for name in used if table.missing(name, as_labels=True) is not None]
    return quoted(gaps) or "a column in use"


def _usable(model: Any, data: Any) -> Mask:
    if isinstance(model, Fit) and isinstance(model.problem.model, Model):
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
    design: Design | None = None
    is_discrete: bool = False
    """Whether a `pm.Model` scores whole numbers, which may stand for classes."""

    @classmethod
    def of(cls, problem: Problem) -> Outcome:
        """That of a model bound to its rows."""
        design = problem.design
        if problem.dataset is None:
            return cls(problem.outcome, design.responses, design.classes)
        outcome = cls.of_dataset(problem.dataset, problem.outcome)
        observed = problem.model.observed_RVs if is_pymc_model(problem.model) else []
        return replace(outcome, is_discrete=any("int" in variable.dtype for variable in observed))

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
            design,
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

    def has_rows_of(self, other: Outcome) -> bool:
        """Whether two ways of writing the same columns rest on the same rows, if that is known."""
        if self.index is None or other.index is None:
            return True
        ours, theirs = self._raw(), other._raw()
        if ours is None or theirs is None:
            return self.index.equals(other.index)
        return np.allclose(ours, theirs, rtol=1e-9, atol=1e-9 * np.abs(ours).max())

    def _raw(self) -> Array | None:
        """The columns themselves, by name; None if a transform also reads another column."""
        assert self.values is not None
        columns = list(self.values.T)
        if self.design is not None and self.written != self.columns:
            nodes = self.design.response_nodes
            if self.classes or any(len(set(node.variables)) > 1 for node in nodes):
                return None
            scope = Scope(table_of(pd.DataFrame(index=self.index)), None, self.design.state)
            try:
                columns = [
                    inverted(scope, *each)
                    for each in zip(nodes, self.columns, columns, strict=True)
                ]
            except InputError:
                return None
        return (
            np.array(columns)[np.argsort(self.columns)]
            if len(columns) == len(self.columns)
            else None
        )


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
        if bool(first.classes) != bool(other.classes) and not (
            first.is_discrete or other.is_discrete
        ):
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
        if count != counts[0] or first.written == other.written or not first.has_rows_of(other):
            raise InputError(
                f"{pair} were not fitted on the same rows ({counts[0]:,} and {count:,} rows). "
                "Pass the models and the data, not fits: all are then fitted on the same rows."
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
