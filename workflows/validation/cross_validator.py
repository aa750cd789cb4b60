"""Models, rows and a loss, ready to be scored on any folds."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesaudit.data.folds import Folds, Splitting
from bayesaudit.errors import InputError, quoted, warn
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.solution import Posterior
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, one_blas_thread
from bayesaudit.numerics.seeds import draw_seed
from bayesaudit.progress import with_progress
from bayesaudit.workflows.validation.candidates import (
    Declared,
    Linear,
    Source,
    candidates_of,
    forecast_of,
)
from bayesaudit.workflows.validation.complete_cases import Shared
from bayesaudit.workflows.validation.losses import Forecast, Loss, Measured, pooled, standard_error
from bayesaudit.workflows.validation.outcomes import common_scale, unlike_measures
from bayesaudit.workflows.validation.parallel import results_of
from bayesaudit.workflows.validation.ridges import ridge_losses
from bayesaudit.workflows.validation.summaries import Summaries, summaries_of

# From this width a fit's time goes to LAPACK, which leaves the GIL to other threads.
_WIDE = 100
_HELD_CELLS = 1 << 22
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
        shared: Shared,
        loss: Any,
        groups: Any,
        method: str,
        options: Mapping[str, Any],
        rng: np.random.Generator,
    ) -> None:
        """Bind the models to the rows, and check that the loss can compare them."""
        self.loss = Loss(loss)
        self.candidates = candidates_of(models, shared, method, options)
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
        kept = np.ones(first.count, dtype=bool) if shared.kept is None else shared.kept
        if (count := np.count_nonzero(kept)) != first.count:
            raise InputError(f"data has {count} usable rows, but the models have {first.count}.")
        if shared.kept is None:  # The models hold the rows, and a pm.Model's have no labels.
            own = (each for each in self.candidates.values() if not isinstance(each, Declared))
            shared = replace(shared, labels=next((each.outcome.index for each in own), None))
        codes = None if groups is None else shared.group_codes(groups, kept, first.index)
        self.index = first.index if shared.index is None else shared.index
        self._splitting = Splitting(
            kept, draw_seed(rng), first.values[:, 0], bool(self._classes), codes, shared.labels
        )
        self._every: list[Folds] = []
        self._summaries: dict[Source, dict[Folds, Summaries]] = {}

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
        for source, penalties in self._ridges().items():
            with one_blas_thread():
                scores[:, list(penalties)] = ridge_losses(
                    source, self._summaries_of(source), every, [*penalties.values()], self.loss.name
                )
        # What is still NaN is no ridge, or was unsafe to share, so each of its splits is fitted.
        rest = {
            (row, at): [_Task(names[at], every[row], split) for split in range(len(every[row]))]
            for row, at in np.argwhere(np.isnan(scores)).tolist()
        }
        measured = self._measured(list(itertools.chain(*rest.values())))
        for place, tasks in rest.items():
            scores[place] = self.loss.mean([measured[task] for task in tasks])
        return scores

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
        """Linear models are solved from their source's summaries, and all others are refitted."""
        routes: dict[Source | None, list[_Task]] = {}
        for task in dict.fromkeys(tasks):
            candidate = self.candidates[task.name]
            source = candidate.source if isinstance(candidate, Linear) else None
            routes.setdefault(source if source and source.is_fixed else None, []).append(task)
        done = itertools.chain.from_iterable(
            zip(own, self._summarised(source, own) if source else self._refitted(own), strict=True)
            for source, own in routes.items()
        )
        return dict(with_progress(done, sum(map(len, routes.values())), "Folds"))

    def _refitted(self, tasks: Sequence[_Task]) -> Iterator[Measured]:
        def measured(task: _Task) -> Measured:
            train, test = task.folds.train(task.split), task.folds.test(task.split)
            with self._blaming(task):
                forecast = self.candidates[task.name].forecast(train, test, self._rng(task))
                return self._measure(task, forecast)

        is_safe = all(self.candidates[task.name].is_thread_safe for task in tasks)
        return results_of(measured, tasks, threads=None if is_safe else False)

    def _summarised(self, source: Source, tasks: Sequence[_Task]) -> Iterator[Measured]:
        def solved(task: _Task) -> Posterior:
            candidate = self.candidates[task.name]
            assert isinstance(candidate, Linear)
            with self._blaming(task):
                return candidate.given(summaries[task.folds].training(task.split), self._rng(task))

        def scored(among: slice, rows: Rows, fit: tuple[_Task, Posterior]) -> Measured:
            task, posterior = fit
            test = task.folds.test(task.split, among)
            return self._measure(task, forecast_of(posterior, rows.take(test))) if len(test) else ()

        is_heavy = source.width * len(self.index) > len(tasks[0].folds) * CELLS_IN_CACHE
        threads = True if is_heavy or source.width >= _WIDE else None
        with one_blas_thread():
            summaries = self._summaries_of(source)
            if source.dataset.in_memory:
                (block,) = source.blocks()
                yield from results_of(
                    lambda task: scored(*block, (task, solved(task))), tasks, threads=threads
                )
                return
            # One more pass over a large file scores as many posteriors as can be held.
            for batch in itertools.batched(tasks, max(16, _HELD_CELLS // (source.width + 64) ** 2)):
                fits = list(zip(batch, results_of(solved, batch, threads=threads), strict=True))
                by_block = [
                    list(results_of(partial(scored, *block), fits, threads=threads))
                    for block in source.blocks()
                ]
                for parts in zip(*by_block, strict=True):
                    yield pooled([part for part in parts if part])

    def _measure(self, task: _Task, forecast: Forecast) -> Measured:
        measured = self.loss.measure(forecast, self._classes)
        is_transformed = task.name in self._transformed
        return (measured[0] - forecast.log_jacobian,) if is_transformed else measured

    def _summaries_of(self, source: Source) -> dict[Folds, Summaries]:
        if source not in self._summaries and source.is_fixed:
            self._summaries[source] = summaries_of(source, self._every)
        return self._summaries.get(source, {})

    def _ridges(self) -> dict[Source, dict[int, float]]:
        """The penalties that can share decompositions, by their places among the models."""
        found: dict[Source, dict[int, float]] = {}
        for place, (name, candidate) in enumerate(self.candidates.items()):
            is_quadratic = self.loss.name in ("log", "squared") and name not in self._transformed
            if is_quadratic and isinstance(candidate, Linear) and (penalty := candidate.ridge):
                found.setdefault(candidate.source, {})[place] = penalty
        return found

    def _rng(self, task: _Task) -> np.random.Generator:
        place = self._every.index(task.folds)
        return np.random.default_rng([self._splitting.seed, place, task.split])

    @contextmanager
    def _blaming(self, task: _Task) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            where = f"fold {task.split + 1} of {len(task.folds)}{self._of(task.name)}"
            raise InputError(f"In {where}: {error}") from error
