"""What every classifier shares: its classes, their statistics, and draws of a class."""

from __future__ import annotations

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesaudit.data.dataset import Dataset, extend
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.data.updating import joined
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.effects import with_simpler_effects
from bayesaudit.formula.expressions import Category
from bayesaudit.formula.recoding import recoding_matrix
from bayesaudit.formula.rows import Rows
from bayesaudit.limits import check_limit
from bayesaudit.models.layout import Draws, Layout, Variable, count_draws
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Array, Matrix, Positions
from bayesaudit.numerics.blocks import row_blocks

MAX_CLASSES = 1000
_MAX_SINGLE_ROWS = 10
"""So many numeric classes may have one row each, however few the others are."""
_BLOCK_CELLS = 1 << 22

type ClassStatistics = tuple[SufficientStatistics, ...]
"""The predictors of each class's rows, in the order of `Design.classes`."""


@dataclass(frozen=True, eq=False)
class ClassifierProblem(Problem):
    """A problem whose response is a class."""

    model: Any
    design: Design
    dataset: Dataset | None
    dropped: int

    @property
    def n_dropped(self) -> int:
        return self.dropped

    @property
    @abstractmethod
    def predictor_statistics(self) -> SufficientStatistics:
        """The predictors of all the rows."""

    def titled(self, family: str) -> str:
        """The family's name, then the formula or else the number of predictors."""
        return f"{family}: {self.model.formula or f'{len(self.design.columns)} predictors'}"

    def blockwise(self, function: Callable[[Rows], Matrix], draws: Draws, rows: Rows) -> Matrix:
        """Shape (draws, n), from a function whose arrays hold that much for every class."""
        result = np.empty((count_draws(draws), len(rows)))
        for block in row_blocks(len(rows), len(result) * len(self.design.classes), _BLOCK_CELLS):
            result[:, block] = function(rows.take(block))
        return result


@dataclass(frozen=True, eq=False)
class GenerativeProblem(ClassifierProblem):
    """A classifier that sees its rows only through each class's sufficient statistics."""

    statistics: ClassStatistics

    @property
    def n_rows(self) -> int:
        return int(class_counts(self.statistics).sum())

    @property
    def predictor_statistics(self) -> SufficientStatistics:
        return pooled(self.statistics)

    def with_rows(self, rows: Rows) -> Self:
        dataset = Dataset.of(self.design, rows)
        statistics = class_statistics(dataset)
        return dataclasses.replace(self, dataset=dataset, dropped=0, statistics=statistics)

    def updated(self, data: Any) -> Self:
        # A saved fit may be coded otherwise than today's default prior needs.
        coding = self.model.request.coding if self.design.has_intercept else self.design.coding
        is_same = coding == self.design.coding
        batch = extend(
            self.design if is_same else dataclasses.replace(self.design, coding=coding), data
        )
        design, later = batch.design, class_statistics(batch)
        change = recoding_matrix(self.design, design)
        earlier = dict(zip(self.design.classes, self.statistics, strict=True))
        statistics = tuple(
            earlier[label].widened(change).merged(new) if label in earlier else new
            for label, new in zip(design.classes, later, strict=True)
        )
        return dataclasses.replace(
            self,
            design=design,
            dataset=joined(self.dataset, batch),
            dropped=self.dropped + batch.n_dropped,
            statistics=statistics,
        )


def contrast_layout(classes: tuple[Any, ...], names: tuple[str, ...]) -> Layout:
    """The named coefficients of each class but the first. Past two classes, labels say whose."""
    if len(classes) > 2:
        names = tuple(f"{label}:{name}" for label in classes[1:] for name in names)
    return Layout((Variable("coefficients", names, ("coefficient",)),), {"coefficient": names})


def contrast_groups(design: Design) -> Positions:
    """For each column, the first of those among which a change of coding may rotate it."""
    groups = np.arange(len(design.columns))
    for _, own, _ in () if design.is_plain else with_simpler_effects(design.effects):
        groups[own] = own[0]
    return groups


def class_codes(rows: Rows) -> Positions:
    """Each row's class, as its position in `Design.classes`."""
    return rows.observed[:, 0].astype(np.intp)


def check_classes(design: Design, counts: Array) -> None:
    """Refuse rows that leave nothing to tell apart."""
    if np.count_nonzero(counts) < 2:
        raise InputError(
            f"'{design.responses[0]}' has only one class, '{design.classes[counts.argmax()]}', in "
            "the usable rows. A classifier needs rows of two classes or more; for the share of "
            "one outcome, use Proportion."
        )
    classes, name = design.classes, design.responses[0]
    is_numeric = not any(isinstance(label, str) for label in classes)
    is_named = isinstance(design.response_nodes[0], Category)
    singles = np.count_nonzero(counts == 1)
    if is_numeric and not is_named and singles > max(_MAX_SINGLE_ROWS, len(classes) / 2):
        raise InputError(
            f"The response '{name}' holds counts or measurements, not classes: {singles} of its "
            f"{len(classes)} values occur only once. Use LinearRegression, or ba.GLM with "
            f"family='poisson'. If each value is a class, write C({name}), or give them as text."
        )


def check_class_count(design: Design) -> None:
    """Refuse a response with too many classes, before any memory is taken for them."""
    what = f"The number of classes of '{design.responses[0]}'"
    check_limit(what, len(design.classes), MAX_CLASSES, "Group them, or choose another response.")


def class_statistics(dataset: Dataset) -> ClassStatistics:
    """One pass over the rows, wherever they are."""
    design = dataset.design
    check_class_count(design)
    if not design.columns:
        raise InputError("This classifier needs a predictor. Add one to the formula.")
    return dataset.reduce(functools.partial(_summarise, len(design.classes)), _merge)


def _summarise(n_classes: int, rows: Rows) -> ClassStatistics:
    codes, predictors = class_codes(rows), rows.predictors
    members = (np.flatnonzero(codes == code) for code in range(n_classes))
    if predictors.flags.f_contiguous:  # There, take(axis=0) would copy all rows for each class.
        return tuple(SufficientStatistics.of(predictors[own]) for own in members)
    return tuple(SufficientStatistics.of(predictors.take(own, axis=0)) for own in members)


def _merge(first: ClassStatistics, second: ClassStatistics) -> ClassStatistics:
    return tuple(one.merged(other) for one, other in zip(first, second, strict=True))


def class_counts(statistics: ClassStatistics) -> Array:
    """How many rows each class has."""
    return np.array([one.count for one in statistics])


def pooled(statistics: ClassStatistics) -> SufficientStatistics:
    """The statistics of all classes' rows together."""
    return statistics[0].merged(*statistics[1:])


def draw_classes(log_probabilities: Array, rng: np.random.Generator) -> Array:
    """Class codes shaped (draws, n), from log probabilities shaped (K, draws, n)."""
    below = np.exp(log_probabilities[:-1]).cumsum(axis=0)
    return (rng.random(below.shape[1:]) >= below).sum(axis=0, dtype=np.float64)
