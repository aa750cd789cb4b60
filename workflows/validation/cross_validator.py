"""Models, rows and a loss, ready to be scored on any folds."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesaudit.data.folds import Folds, Splitting
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, quoted, warn
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.solution import Posterior
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, one_blas_thread
from bayesaudit.numerics.seeds import draw_seed
from bayesaudit.progress import with_progress
from bayesaudit.workflows.validation.candidates import (
    EncodedData,
    LinearCandidate,
    PyMCCandidate,
    candidates_of,
)
from bayesaudit.workflows.validation.complete_cases import CompleteCases
from bayesaudit.workflows.validation.fold_statistics import FoldStatistics, fold_statistics
from bayesaudit.workflows.validation.forecasts import Forecast, forecast_of
from bayesaudit.workflows.validation.losses import Loss, Measured, pooled, standard_error
from bayesaudit.workflows.validation.outcomes import common_scale, unlike_measures
from bayesaudit.workflows.validation.parallel import results_of
from bayesaudit.workflows.validation.ridges import ridge_losses

# From this width a fit's time goes to LAPACK, which leaves the GIL to other threads.
_MIN_THREADED_WIDTH = 40
_MAX_HELD_CELLS = 1 << 22
"""About how many numbers the posteriors that wait for a pass over a large file may hold."""


class _Task(NamedTuple):
    name: Hashable
    folds: Folds
    split: int


@dataclass(frozen=True, eq=False)
class Losses:
    """Each row's held-out loss, NaN if it was never held out, and how the rows depend on others."""

    values: Vector
    clusters: Positions | None
    is_ordered: bool
    split_sizes: Positions
    split_means: Vector

    def mean_se(self, values: Vector) -> float:
        """The standard error of the mean of these rows' losses, or of differences of them."""
        return standard_error(values, self.clusters, self.is_ordered)


class CrossValidator:
    """Ask for all the folds first: linear models then read the rows once for all of them."""

    def __init__(
        self,
        models: Mapping[Hashable, Any],
        cases: CompleteCases,
        loss: Any,
        groups: Any,
        method: str,
        options: Mapping[str, Any],
        rng: np.random.Generator,
    ) -> None:
        """Bind the models to the rows, and check that the loss can compare them."""
        self.loss = Loss(loss)
        self.candidates = candidates_of(models, cases, method, options)
        outcomes = {name: candidate.outcome for name, candidate in self.candidates.items()}
        first = next(iter(outcomes.values()))
        assert first.values is not None
        assert first.index is not None
        self._transformed = frozenset(common_scale(outcomes))
        if self._transformed and self.loss.name != "log":
            written = dict.fromkeys(name for each in outcomes.values() for name in each.written)
            raise InputError(
                f"The {self.loss.title} of {quoted(written)} is in different units. Use "
                "loss='log', which adds the Jacobian, or write the response alike in every model."
            )
        if self.loss.name == "log" and (cause := unlike_measures(outcomes)):
            raise InputError(cause)
        self._classes = next((each.classes for each in outcomes.values() if each.classes), ())
        if self.loss.needs_classes and not self._classes and first.is_discrete:
            self._classes = tuple(range(max(int(first.values.max()), 1) + 1))
        self.loss.check(self._classes)
        kept = np.ones(first.count, dtype=bool) if cases.kept is None else cases.kept
        if (count := np.count_nonzero(kept)) != first.count:
            raise InputError(f"data has {count} usable rows, but the models have {first.count}.")
        if cases.kept is None:  # The models hold the rows, and a pm.Model's have no labels.
            own = (each for each in self.candidates.values() if not isinstance(each, PyMCCandidate))
            cases = replace(cases, labels=next((each.outcome.index for each in own), None))
        codes = None if groups is None else cases.group_codes(groups, kept, first.index)
        self.index = first.index if cases.index is None else cases.index
        self.row_index, self.copies, response = self.index, first.copies, first.values[:, 0]
        if self.copies is not None:
            self.index, response = self.index[self.copies], response[self.copies]
            codes = None if codes is None else codes[self.copies]
        self._splitting = Splitting(
            kept, draw_seed(rng), response, bool(self._classes), codes, cases.labels, self.copies
        )
        self._every: list[Folds] = []
        self._statistics: dict[EncodedData, dict[Folds, FoldStatistics]] = {}

    def folds(self, name: str, given: Any, within: Positions | None = None) -> Folds:
        """The folds that an argument asks for."""
        self._every.append(self._splitting.folds(name, given, within))
        return self._every[-1]

    def losses(self, folds: Folds, *plans: Sequence[Hashable]) -> list[Losses]:
        """The rows' losses under each plan, which names a model for each split."""
        tasks = [[_Task(name, folds, split) for split, name in enumerate(plan)] for plan in plans]
        measured = self._measured(list(itertools.chain(*tasks)))
        return [self._pointwise(own[0], [measured[task] for task in own]) for own in tasks]

    def scores(self, every: Sequence[Folds]) -> Matrix:
        """Shape (sets of folds, models): the mean of the splits' mean losses, as scikit-learn's."""
        names = list(self.candidates)
        scores = np.full((len(every), len(names)), np.nan)
        for encoded, penalties in self._ridges().items():
            scores[:, list(penalties)] = self._ridge_scores(encoded, every, [*penalties.values()])
        # What is still NaN is no ridge, or was unsafe to share, so each of its splits is fitted.
        rest = {
            (row, at): [_Task(names[at], every[row], split) for split in range(len(every[row]))]
            for row, at in np.argwhere(np.isnan(scores)).tolist()
        }
        measured = self._measured(list(itertools.chain(*rest.values())))
        for place, tasks in rest.items():
            scores[place] = self.loss.mean([measured[task] for task in tasks])
        return scores

    def by_row(self, values: Vector) -> pd.Series:
        """The `Losses.values`. A row with a frequency gets the mean of its copies'."""
        if self.copies is not None:
            means = pd.Series(values).groupby(self.copies).mean()
            values = means.reindex(range(len(self.row_index))).to_numpy()
        return pd.Series(values, self.row_index, name="loss")

    def announce_doubts(self) -> list[str]:
        """Warn once for each model that had a rejected fit, and return the warnings."""
        messages = [
            f"{len(candidate.doubts)} of the fits{self._of(name)} in the folds were rejected. "
            f"For one: {min(candidate.doubts)}"
            for name, candidate in self.candidates.items()
            if candidate.doubts
        ]
        for message in messages:
            warn(message)
        return messages

    def _of(self, name: Hashable) -> str:
        return f" of '{name}'" if len(self.candidates) > 1 else ""

    def _pointwise(self, first: _Task, measured: list[Measured]) -> Losses:
        tests = [first.folds.test(split) for split in range(len(first.folds))]
        rows, size = np.concatenate(tests), len(self.index)
        values, clusters = self.loss.pointwise(measured, rows, size, self._splitting.groups)
        if np.isnan(values).any():
            row = self.index[rows[np.isnan(values).argmax()]]
            raise InputError(f"The {self.loss.title} of row {row} is NaN. Choose another loss.")
        if np.isinf(values).any():
            infinite = quoted(self.index[rows[np.isinf(values)]], 5)
            warn(f"The {self.loss.title}{self._of(first.name)} is infinite in row {infinite}.")
        times = np.bincount(rows, minlength=size)
        means = np.bincount(rows, values, size) / np.where(times, times, np.nan)
        sizes = np.array([len(test) for test in tests])
        by_split = np.add.reduceat(values, np.cumsum(sizes) - sizes) / sizes
        return Losses(means, clusters, first.folds.is_ordered, sizes, by_split)

    def _measured(self, tasks: Sequence[_Task]) -> dict[_Task, Measured]:
        """Linear models are solved from sufficient statistics, and all others are refitted."""
        routes: dict[EncodedData | None, list[_Task]] = {}
        for task in dict.fromkeys(tasks):
            candidate = self.candidates[task.name]
            encoded = candidate.encoded if isinstance(candidate, LinearCandidate) else None
            routes.setdefault(encoded if encoded and encoded.is_fixed else None, []).append(task)
        done = itertools.chain.from_iterable(
            zip(
                own,
                self._from_statistics(encoded, own) if encoded else self._refitted(own),
                strict=True,
            )
            for encoded, own in routes.items()
        )
        return dict(with_progress(done, sum(map(len, routes.values())), "Folds"))

    def _refitted(self, tasks: Sequence[_Task]) -> Iterator[Measured]:
        def measured(task: _Task) -> Measured:
            train, test = task.folds.train(task.split), task.folds.test(task.split)
            each: Any = slice(None)
            if self.copies is not None:
                train = self.copies[train]
                test, each = np.unique(self.copies[test], return_inverse=True)
            with self._naming_fold(task):
                forecast = self.candidates[task.name].forecast(train, test, self._rng(task))
                parts = self._measure(task, forecast)
            return tuple(p.iloc[each] if isinstance(p, pd.DataFrame) else p[each] for p in parts)

        is_safe = all(self.candidates[task.name].is_thread_safe for task in tasks)
        return results_of(measured, tasks, threads=None if is_safe else False)

    def _from_statistics(self, encoded: EncodedData, tasks: Sequence[_Task]) -> Iterator[Measured]:
        def solved(task: _Task) -> Posterior:
            candidate = self.candidates[task.name]
            assert isinstance(candidate, LinearCandidate)
            with self._naming_fold(task):
                return candidate.given(statistics[task.folds].training(task.split), self._rng(task))

        def scored(among: slice, rows: Rows, fit: tuple[_Task, Posterior]) -> Measured:
            task, posterior = fit
            test = task.folds.test(task.split, among)
            return self._measure(task, forecast_of(posterior, rows.take(test))) if len(test) else ()

        is_heavy = encoded.width * len(self.index) > len(tasks[0].folds) * CELLS_IN_CACHE
        threads = True if is_heavy or encoded.width >= _MIN_THREADED_WIDTH else None
        with one_blas_thread():
            statistics = self._statistics_of(encoded)
            # One more pass over the rows scores as many posteriors as can be held.
            for batch in itertools.batched(
                tasks, max(16, _MAX_HELD_CELLS // (encoded.width + 64) ** 2)
            ):
                fits = list(zip(batch, results_of(solved, batch, threads=threads), strict=True))
                by_block = [
                    list(results_of(partial(scored, *block), fits, threads=threads))
                    for block in encoded.blocks()
                ]
                for parts in zip(*by_block, strict=True):
                    yield pooled([part for part in parts if part])

    def _measure(self, task: _Task, forecast: Forecast) -> Measured:
        measured = self.loss.measure(forecast, self._classes)
        is_transformed = task.name in self._transformed
        return (measured[0] - forecast.log_jacobian,) if is_transformed else measured

    def _statistics_of(self, encoded: EncodedData) -> dict[Folds, FoldStatistics]:
        if encoded not in self._statistics and encoded.is_fixed:
            self._statistics[encoded] = fold_statistics(encoded, self._every)
        return self._statistics.get(encoded, {})

    def _ridges(self) -> dict[EncodedData, dict[int, float]]:
        """The penalties that can share decompositions, by their places among the models."""
        found: dict[EncodedData, dict[int, float]] = {}
        for place, (name, candidate) in enumerate(self.candidates.items()):
            is_quadratic = self.loss.name in ("log", "squared") and name not in self._transformed
            if (
                is_quadratic
                and isinstance(candidate, LinearCandidate)
                and (penalty := candidate.ridge)
            ):
                found.setdefault(candidate.encoded, {})[place] = penalty
        return found

    def _ridge_scores(
        self, encoded: EncodedData, every: Sequence[Folds], lams: list[float]
    ) -> Matrix:
        lam, has_intercept = np.array(lams), encoded.dataset.design.has_intercept

        def losses(place: tuple[Folds, int]) -> Vector:
            folds, split = place
            if encoded.is_fixed:
                train, test = (part(split) for part in statistics[folds])
            else:
                _, *parts = encoded.split(folds.train(split), folds.test(split))
                train, test = map(SufficientStatistics.of_rows, parts)
            return ridge_losses(train, test, lam, has_intercept, self.loss.name)

        splits = [(folds, split) for folds in every for split in range(len(folds))]
        with one_blas_thread():
            statistics = self._statistics_of(encoded)
            threads = (encoded.is_fixed and encoded.width >= _MIN_THREADED_WIDTH) or None
            by_split = np.array(list(results_of(losses, splits, threads=threads)))
        sizes = np.array([len(folds) for folds in every])
        return np.add.reduceat(by_split, sizes.cumsum() - sizes) / sizes[:, None]

    def _rng(self, task: _Task) -> np.random.Generator:
        place = self._every.index(task.folds)
        return np.random.default_rng([self._splitting.seed, place, task.split])

    @contextmanager
    def _naming_fold(self, task: _Task) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            where = f"fold {task.split + 1} of {len(task.folds)}{self._of(task.name)}"
            raise InputError(f"In {where}: {error}") from error
