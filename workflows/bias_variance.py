"""`bias_variance`: where a model's error comes from, found by fitting many simulated data sets."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesaudit.data import tables
from bayesaudit.data.dataset import Dataset, prepare
from bayesaudit.data.tables import by_label, row_labels
from bayesaudit.errors import InputError, check_count, check_positive, quoted, warn
from bayesaudit.formula.parser import parse
from bayesaudit.models.distributions.predictive import NumericPredictive, Predictive
from bayesaudit.models.problem import Model
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.seeds import draw_seed, generator
from bayesaudit.progress import with_progress
from bayesaudit.reports.tables import as_text
from bayesaudit.reports.validation_plots import bias_variance_figure
from bayesaudit.workflows.pymc_arguments import RandomSeed, like_pm_sample
from bayesaudit.workflows.validation.candidates import BuiltInCandidate, EncodedData
from bayesaudit.workflows.validation.complete_cases import named
from bayesaudit.workflows.validation.losses import called_on_rows
from bayesaudit.workflows.validation.parallel import results_of
from bayesaudit.workflows.validation.sklearn_adapter import EstimatorCandidate, is_estimator

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from sklearn.base import BaseEstimator

_TEST_SETS = 16


@dataclass(frozen=True, eq=False, repr=False)
class BiasVariance:
    """Expected squared error = bias² + variance + noise, averaged over the points of ``x``.

    Attributes
    ----------
    table : DataFrame
        One row a model, in the order given: ``bias2``, ``variance``, ``noise``, and ``test_error``,
        which is measured on fresh responses.
    """

    table: pd.DataFrame

    @property
    def best(self) -> Any:
        """The name of the model with the least bias² + variance."""
        return self.table.index.tolist()[(self.table["bias2"] + self.table["variance"]).argmin()]

    def plot(self, *, log: bool | None = None) -> Figure:
        """Draw the parts of the error across the models.

        Parameters
        ----------
        log : bool, optional
            Whether names that are numbers lie on a log axis. By default, if they span decades.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return bias_variance_figure(self.table, log)

    def __repr__(self) -> str:
        return f"Least bias² + variance: '{self.best}'\n{as_text(self.table)}"


@like_pm_sample
def bias_variance(
    models: Mapping[Any, Model | BaseEstimator],
    truth: Callable[[Any], ArrayLike] | ArrayLike,
    x: pd.DataFrame | ArrayLike,
    noise_sd: float,
    *,
    datasets: int = 100,
    seed: int | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool | None = None,
    method: str = "auto",
) -> BiasVariance:
    """Fit models to many data sets y = truth(x) + noise, all at the same ``x``.

    Parameters
    ----------
    models : dict
        By name: regressions, ours or scikit-learn's. Every one sees the same data sets.
    truth : function or array-like
        A function of ``x``, or its values there.
    x : vector, matrix or DataFrame
        The predictors, with no missing value.
    noise_sd : float
        Of the Gaussian noise.
    datasets : int, default 100
        How many to simulate.
    seed : int, optional
        Makes the result repeatable.
    random_seed : optional
        PyMC's name for ``seed``. Give only one of the two.
    progressbar : bool, optional
        By default, slow work shows one on a terminal.
    method : str, default "auto"
        As in `fit`.

    Returns
    -------
    BiasVariance

    Examples
    --------
    >>> import numpy as np
    >>> models = {degree: ba.LinearRegression(f"y ~ poly(x, {degree})") for degree in (1, 3)}
    >>> ba.bias_variance(models, np.sin, np.linspace(0, 6, 30), 0.2, datasets=20, seed=0).best
    3
    """
    entries, rng = named(models), generator(seed)
    check_count("datasets", datasets, least=2)
    check_positive("noise_sd", noise_sd)
    inputs = tables.load(x)
    if isinstance(inputs, tuple) or np.asarray(pd.isna(inputs)).any():
        raise InputError("x must hold the predictors alone, with no missing values.")
    mean = _true_values(
        truth, x if isinstance(x, pd.Series) or np.ndim(x) == 1 else inputs, len(inputs)
    )
    responses = mean + noise_sd * rng.standard_normal((datasets, len(mean)))
    # The test error needs only the mean of the fresh noises, and the mean of their squares.
    fresh, fresh_square = np.zeros_like(responses), 0.0
    for _ in range(_TEST_SETS):
        noise = noise_sd * rng.standard_normal(responses.shape)
        fresh += noise / _TEST_SETS
        fresh_square += np.square(noise).mean() / _TEST_SETS
    table, base = [], draw_seed(rng)
    for name, model in with_progress(entries.items(), len(entries), "Models"):
        if is_estimator(model):
            errors = _estimator_means(name, model, inputs, responses, base) - mean
        else:
            errors = _model_means(name, model, inputs, responses, base, method) - mean
        total = np.square(errors).mean()
        # The mean of finitely many fits keeps a share of their variance, which is not bias.
        bias2 = max(total - errors.var(axis=0, ddof=1).mean(), 0.0)
        test_error = total - 2 * (errors * fresh).mean() + fresh_square
        table.append((bias2, total - bias2, float(noise_sd) ** 2, test_error))
    names = pd.Index(list(entries), name="model", tupleize_cols=False)
    return BiasVariance(pd.DataFrame(table, names, ["bias2", "variance", "noise", "test_error"]))


def _true_values(truth: Any, x: Any, count: int) -> Vector:
    x = x if hasattr(x, "iloc") else np.asarray(x)

    def in_order(points: Any) -> Any:
        values = truth(points)
        # A function may build a Series afresh, whose labels then say nothing of the rows.
        own, labels = row_labels(values), row_labels(points)
        is_reordered = own is not None and labels is not None and labels.isin(own).all()
        return by_label("truth(x)", values, labels) if is_reordered else values

    if callable(truth):
        values = called_on_rows("truth(x)", in_order, x)
    else:
        values = by_label("truth", truth, row_labels(x))
    try:
        mean = np.broadcast_to(np.squeeze(np.asarray(values, dtype=np.float64)), count)
    except (TypeError, ValueError):
        mean = np.array([np.nan])
    if not np.isfinite(mean).all():
        raise InputError(f"truth must give one finite number for each of the {count} rows of x.")
    return mean


def _estimator_means(
    name: Hashable, estimator: Any, inputs: Any, responses: Matrix, seed: int
) -> Matrix:
    """Shape (data sets, n): a scikit-learn estimator's predictions at the training points."""
    every = np.arange(len(inputs))

    def means(number: int) -> Vector:
        candidate = EstimatorCandidate(estimator, (inputs, responses[number, :, None]))
        forecast = candidate.forecast(every, every, np.random.default_rng([seed, number]))
        return _means(name, forecast.predictive())

    return np.array(list(results_of(means, range(len(responses)))))


def _model_means(
    name: Hashable, model: Any, inputs: Any, responses: Matrix, seed: int, method: str
) -> Matrix:
    """The same for a built-in model, whose predictors are encoded once."""
    if not isinstance(model, Model) or model.request.kind != "regression":
        raise InputError(f"'{name}' must be a LinearRegression or a scikit-learn regressor.")
    formula, example = model.request.formula, responses[0]
    data = (inputs, example) if formula is None else _frame(formula, inputs, example)
    encoded = EncodedData(prepare(data, model.request))
    design, rows = encoded.dataset.design, encoded.rows
    if len(design.responses) > 1 or not np.array_equal(rows.observed[:, 0], example):
        raise InputError(f"'{name}' must model one response as it stands, as in 'y ~ x'.")
    candidate = BuiltInCandidate(model, encoded, method=method, options={})

    def means(number: int) -> Vector:
        problem = model.bind(Dataset.of(design, replace(rows, response=responses[number, :, None])))
        posterior = candidate.solved(problem, np.random.default_rng([seed, number]))
        return _means(name, posterior.predictive(rows))

    found = np.array(list(results_of(means, range(len(responses)))))
    if doubts := candidate.doubts:
        warn(f"{len(doubts)} of the fits of '{name}' were rejected. For one: {min(doubts)}")
    return found


def _means(name: Hashable, predictive: Predictive) -> Vector:
    if not isinstance(predictive, NumericPredictive):
        raise InputError(f"'{name}' predicts classes. Give a regression.")
    return predictive.moments()[0][:, 0]


def _frame(formula: str, inputs: Any, response: Vector) -> pd.DataFrame:
    """The columns under the formula's names: a lone vector is its one predictor, whatever it is."""
    frame = pd.DataFrame(inputs, copy=True)
    if not isinstance(inputs, pd.DataFrame):
        frame = frame.add_prefix("x")
    parsed = parse(formula, tuple(map(str, frame.columns)))
    used = set(parsed.variables)
    if frame.shape[1] == len(used) == 1:
        frame.columns = list(used)
    written = [name for node in parsed.response_nodes for name in node.variables]
    if both := used.intersection(written):
        raise InputError(f"{quoted(both)} can't be both a predictor and the simulated response.")
    return frame.assign(**dict.fromkeys(written, response))
