"""`cross_validate` and `nested_cv`: the loss on rows that a fit has never seen."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesaudit.errors import InputError
from bayesaudit.io.inputs import Data
from bayesaudit.numerics.seeds import generator
from bayesaudit.reports.validation_plots import fold_figure, validation_figure
from bayesaudit.workflows.decide import LossLike
from bayesaudit.workflows.fitting import AnyModel
from bayesaudit.workflows.pymc_arguments import RandomSeed, like_pm_sample
from bayesaudit.workflows.results import Result
from bayesaudit.workflows.validation.complete_cases import complete_cases, named
from bayesaudit.workflows.validation.cross_validator import CrossValidator, Losses

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from sklearn.base import BaseEstimator
    from sklearn.model_selection import BaseCrossValidator, BaseShuffleSplit

type Comparable = AnyModel | Result | BaseEstimator
"""What can be cross-validated and compared: a model, a fit or a scikit-learn estimator."""
type FoldsLike = int | BaseCrossValidator | BaseShuffleSplit | Iterable[tuple[ArrayLike, ArrayLike]]


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The held-out loss of one model.

    Attributes
    ----------
    pointwise : Series
        Each usable row's loss, in row order. NaN for a row that no split holds out. A row with a
        frequency has the mean of its copies', which all count in ``mean``.
    mean : float
        Of the rows' losses.
    se : float
        Of the mean, allowing for dependence within groups, or between neighbours in time.
    loss : str
        The loss's name.
    per_fold : DataFrame
        Each split's number of test rows, and their mean loss.
    notes : tuple of str
        What was doubtful about the fits.
    """

    pointwise: pd.Series
    mean: float
    se: float
    loss: str
    per_fold: pd.DataFrame
    notes: tuple[str, ...]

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
    """The held-out loss of choosing a model by cross-validation, and then fitting it.

    It has the attributes of `CrossValidation` too.

    Attributes
    ----------
    chosen : list
        The name chosen in each outer fold.
    best : hashable
        The name chosen on all rows.
    scores : Series
        Each model's inner score on all rows. The least of them is optimistic; ``mean`` is not.
    inner_scores : DataFrame
        The same within each outer fold's training rows: a row a fold, a column a model.
    """

    chosen: list[Any]
    best: Any
    scores: pd.Series
    inner_scores: pd.DataFrame

    def __repr__(self) -> str:
        times = sum(name == self.best for name in self.chosen)
        choice = (
            f"Best of {len(self.scores):,} on all rows: '{self.best}', which {times} of "
            f"{len(self.chosen)} folds chose too. Its own score, {self.scores.min():.5g}, is "
            "optimistic: report the nested one."
        )
        return "\n".join([f"Nested cross-validation: {self._headline}", choice, *self.notes])

    def plot(self, *, log: bool | None = None) -> Figure:
        """Draw the validation curve, beside the nested estimate.

        Parameters
        ----------
        log : bool, optional
            Whether names that are numbers lie on a log axis. By default, if they span decades.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return validation_figure(self.scores, self.inner_scores, self.mean, self.se, self.loss, log)


@like_pm_sample
def cross_validate(
    model: Comparable | None = None,
    data: Data | None = None,
    *,
    folds: FoldsLike = 10,
    loss: LossLike = "log",
    groups: str | ArrayLike | None = None,
    method: str = "auto",
    seed: int | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool | None = None,
    **options: Any,
) -> CrossValidation:
    """Score each row by a fit that has not seen it.

    Parameters
    ----------
    model : Model, pm.Model, bambi.Model, Fit or scikit-learn estimator
        It is fitted again for each split. By default, that of the enclosing ``with model:`` block.
    data : Data, optional
        A table, a path, an array or ``(X, y)``. A `pm.Model` holds its own.
    folds : int, splitter or list, default 10
        A count (shuffled, and stratified for a classifier), a scikit-learn splitter, or a list of
        (train, test) positions.
    loss : str, matrix or function, default "log"
        ``"log"`` (minus the log predictive density), ``"squared"``, ``"absolute"``, ``"zero_one"``,
        a loss matrix, or a function ``loss(true, predicted)`` of all the held-out rows at once.
    groups : str or array-like, optional
        A column's name, or a label for each row. A group is never split.
    method : str, default "auto"
        As in `fit`.
    seed : int, optional
        Makes the result repeatable.
    random_seed : optional
        PyMC's name for ``seed``. Give only one of the two.
    progressbar : bool, optional
        By default, slow work shows one on a terminal.
    **options
        They go to the method, or as ``initvals`` to a `pm.Model`.

    Returns
    -------
    CrossValidation

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> model = ba.LinearRegression("body_mass_g ~ flipper_length_mm")
    >>> round(ba.cross_validate(model, penguins, seed=0).mean, 1)
    7.4
    """
    if isinstance(model, Mapping):
        raise InputError("This takes one model. For several, use nested_cv or compare(by='cv').")
    models: dict[Hashable, Any] = {"model": model}
    rng, cases = generator(seed), complete_cases(models, data, groups)
    validator = CrossValidator(models, cases, loss, groups, method, options, rng)
    splits = validator.folds("folds", folds)
    (losses,) = validator.losses(splits, ["model"] * len(splits))
    return CrossValidation(*_fields(validator, losses))


@like_pm_sample
def nested_cv(
    models: Mapping[Any, Comparable],
    data: Data | None = None,
    *,
    outer: FoldsLike = 5,
    inner: FoldsLike = 5,
    loss: LossLike = "log",
    groups: str | ArrayLike | None = None,
    method: str = "auto",
    seed: int | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool | None = None,
    **options: Any,
) -> NestedCrossValidation:
    """Choose among models on inner folds, and score that choice on outer ones.

    Parameters
    ----------
    models : dict
        By name, anything that `cross_validate` takes. A tie goes to the one that is named first.
    data : Data, optional
        A table, a path, an array or ``(X, y)``. A `pm.Model` holds its own.
    outer, inner : int or splitter, default 5
        As ``folds`` in `cross_validate`. Only ``outer`` can be a list of positions.
    loss, groups : optional
        As in `cross_validate`.
    method : str, default "auto"
        As in `fit`.
    seed : int, optional
        Makes the result repeatable.
    random_seed : optional
        PyMC's name for ``seed``. Give only one of the two.
    progressbar : bool, optional
        By default, slow work shows one on a terminal.
    **options
        They go to the method.

    Returns
    -------
    NestedCrossValidation

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> formula = "body_mass_g ~ species + sex"
    >>> ridges = {lam: ba.LinearRegression(formula, prior=ba.priors.Ridge(lam)) for lam in (1, 99)}
    >>> ba.nested_cv(ridges, penguins, loss="squared", seed=0).best
    1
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
        *_fields(validator, losses),
        chosen=chosen,
        best=best,
        scores=pd.Series(scores[-1], names, name="loss"),
        inner_scores=pd.DataFrame(scores[:-1], pd.RangeIndex(len(splits), name="fold"), names),
    )


def _fields(
    validator: CrossValidator, losses: Losses
) -> tuple[pd.Series, float, float, str, pd.DataFrame, tuple[str, ...]]:
    folds = pd.RangeIndex(len(losses.split_sizes), name="fold")
    per_fold = pd.DataFrame({"rows": losses.split_sizes, "loss": losses.split_means}, folds)
    return (
        validator.by_row(losses.values),
        float(np.nanmean(losses.values)),
        losses.mean_se(losses.values),
        validator.loss.title,
        per_fold,
        tuple(validator.announce_doubts()),
    )
