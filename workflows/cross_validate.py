"""`cross_validate` and `nested_cv`: the loss on rows that a fit has never seen."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError
from bayesaudit.numerics.seeds import generator
from bayesaudit.reports.validation_plots import fold_figure, validation_figure
from bayesaudit.workflows.validation.complete_cases import complete_cases, named
from bayesaudit.workflows.validation.cross_validator import CrossValidator, Losses

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The held-out loss of one model."""

    pointwise: pd.Series
    """Each usable row's loss, in row order. NaN for a row that no split holds out."""
    mean: float
    se: float
    """Of the mean, allowing for dependence within groups, or between neighbours in time."""
    loss: str
    per_fold: pd.DataFrame
    """Each split's number of test rows, and their mean loss."""
    notes: tuple[str, ...]
    """What was doubtful about the fits."""

    def __repr__(self) -> str:
        return "\n".join([f"Cross-validation: {self._headline}", *self.notes])

    @property
    def _headline(self) -> str:
        extent = f"{self.pointwise.count():,} rows in {len(self.per_fold):,} folds"
        return f"mean {self.loss} {self.mean:.5g} ± {self.se:.2g}, over {extent}"

    def plot(self) -> Figure:
        """Each fold's loss, beside the mean and its standard error."""
        return fold_figure(self.per_fold["loss"], self.mean, self.se, self.loss)


@dataclass(frozen=True, eq=False, repr=False)
class NestedCrossValidation(CrossValidation):
    """The held-out loss of choosing a model by cross-validation, and then fitting it."""

    chosen: list[Any]
    """The name chosen in each outer fold."""
    best: Any
    """The name chosen on all rows."""
    scores: pd.Series
    """Each model's inner score on all rows. The least of them is optimistic; `mean` is not."""
    inner_scores: pd.DataFrame
    """The same within each outer fold's training rows: a row a fold, a column a model."""

    def __repr__(self) -> str:
        times = sum(name == self.best for name in self.chosen)
        choice = (
            f"Best of {len(self.scores):,} on all rows: '{self.best}', which {times} of "
            f"{len(self.chosen)} folds chose too. Its own score, {self.scores.min():.5g}, is "
            "optimistic: report the nested one."
        )
        return "\n".join([f"Nested cross-validation: {self._headline}", choice, *self.notes])

    def plot(self, *, log: bool | None = None) -> Figure:
        """The validation curve, beside the nested estimate.

        Names that are numbers lie along the axis, on a log scale if they span decades or if
        ``log`` says so.
        """
        return validation_figure(self.scores, self.inner_scores, self.mean, self.se, self.loss, log)


def cross_validate(
    model: Any,
    data: Any = None,
    *,
    folds: Any = 10,
    loss: Any = "log",
    groups: Any = None,
    method: str = "auto",
    seed: int | None = None,
    **options: Any,
) -> CrossValidation:
    """Score each row by a fit that has not seen it.

    ``model`` is a built-in model, a `pm.Model`, or a scikit-learn estimator. ``folds`` is a count
    (shuffled, and stratified for a classifier), a scikit-learn splitter, or a list of (train,
    test) positions. ``groups`` is a column's name or a label for each row: a group is never split.

    ``loss`` is ``"log"`` (minus the log predictive density), ``"squared"``, ``"absolute"``,
    ``"zero_one"``, a loss matrix, or a function ``loss(true, predicted)`` of all the held-out
    rows at once. ``options`` go to the method.
    """
    if isinstance(model, Mapping):
        raise InputError("This takes one model. For several, use nested_cv or compare(by='cv').")
    models: dict[Hashable, Any] = {"model": model}
    rng, cases = generator(seed), complete_cases(models, data, groups)
    validator = CrossValidator(models, cases, loss, groups, method, options, rng)
    splits = validator.folds("folds", folds)
    (losses,) = validator.losses(splits, ["model"] * len(splits))
    return CrossValidation(*_findings(validator, losses))


def nested_cv(
    models: Mapping[Any, Any],
    data: Any = None,
    *,
    outer: Any = 5,
    inner: Any = 5,
    loss: Any = "log",
    groups: Any = None,
    method: str = "auto",
    seed: int | None = None,
    **options: Any,
) -> NestedCrossValidation:
    """Choose among ``{name: model}`` on inner folds, and score that choice on outer ones.

    The arguments are those of `cross_validate`. A tie goes to the model that is named first.
    """
    entries, rng = named(models), generator(seed)
    cases = complete_cases(entries, data, groups)
    validator = CrossValidator(entries, cases, loss, groups, method, options, rng)
    splits = validator.folds("outer", outer)
    within = [validator.folds("inner", inner, splits.train(split)) for split in range(len(splits))]
    scores = validator.scores(
        [*within, splits if inner is outer else validator.folds("inner", inner)]
    )
    names = pd.Index(list(entries), name="model", tupleize_cols=False)
    if np.isnan(scores).any():
        name = names[np.isnan(scores).any(axis=0).argmax()]
        raise InputError(f"The {validator.loss.title} of '{name}' is NaN. Choose another loss.")
    *chosen, best = (list(entries)[place] for place in scores.argmin(axis=1))
    (losses,) = validator.losses(splits, chosen)
    return NestedCrossValidation(
        *_findings(validator, losses),
        chosen=chosen,
        best=best,
        scores=pd.Series(scores[-1], names, name="loss"),
        inner_scores=pd.DataFrame(scores[:-1], pd.RangeIndex(len(splits), name="fold"), names),
    )


def _findings(
    validator: CrossValidator, losses: Losses
) -> tuple[pd.Series, float, float, str, pd.DataFrame, tuple[str, ...]]:
    folds = pd.RangeIndex(len(losses.split_sizes), name="fold")
    per_fold = pd.DataFrame({"rows": losses.split_sizes, "loss": losses.split_means}, folds)
    return (
        pd.Series(losses.values, validator.index, name="loss"),
        float(np.nanmean(losses.values)),
        losses.mean_se(losses.values),
        validator.loss.title,
        per_fold,
        tuple(validator.announce_doubts()),
    )
