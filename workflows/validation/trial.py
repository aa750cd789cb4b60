"""Models, rows and a loss, ready to be scored on any folds."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data.arrays import Matrix, Positions, Vector
from bayesaudit.data.folds import Folds, Splitting, group_codes
from bayesaudit.data.opening import source_of
from bayesaudit.data.rows import Rows
from bayesaudit.data.sources import Wanted
from bayesaudit.errors import InputError, quoted, suggestion, warn
from bayesaudit.models.blocks import CELLS_IN_CACHE, row_blocks
from bayesaudit.models.linear.model import GaussianModel
from bayesaudit.models.seeds import draw_seed
from bayesaudit.models.solution import Posterior
from bayesaudit.workflows.validation.candidates import (
    BuiltIn,
    Candidate,
    Source,
    candidates_of,
    forecast_of,
)
from bayesaudit.workflows.validation.lineup import Shared
from bayesaudit.workflows.validation.losses import (
    Forecast,
    Loss,
    Measured,
    jackknife_blocks,
    standard_error,
)
from bayesaudit.workflows.validation.merging import Summaries
from bayesaudit.workflows.validation.outcomes import common_scale
from bayesaudit.workflows.validation.ridges import ridge_losses, ridge_penalty
from bayesaudit.workflows.validation.running import (
    in_parallel,
    map_over_rows,
    on_summaries,
    with_progress,
)

_POSTERIORS_HELD = 256


@dataclass(frozen=True, eq=False)
class Job:
    """Some splits of one set of folds, for one model."""

    name: Hashable
    folds: Folds
    splits: Sequence[int]


@dataclass(frozen=True, eq=False)
class Losses:
    """Each row's held-out loss, NaN if it was never held out, and how the rows depend on others."""

    values: Vector
    clusters: Positions | None
    is_ordered: bool
    per_split: list[tuple[int, float]]
    """The number of test rows, and their mean loss."""

    def mean_se(self, values: Vector) -> float:
        """The standard error of the mean of these rows' losses, or of differences of them."""
        return standard_error(values, self.clusters, self.is_ordered)


@dataclass(eq=False)
class Trial:
    """Ask for all the folds first: linear models then read the rows once for all of them."""

    candidates: dict[Hashable, Candidate]
    loss: Loss
    splitting: Splitting
    index: pd.Index
    transformed: frozenset[Hashable]
    """The models whose log loss needs the Jacobian of their response."""
    classes: tuple[Any, ...]
    """Empty where the responses are scored as numbers."""
    _folds: list[Folds] = field(default_factory=list)
    _summaries: dict[Source, Summaries] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        models: Mapping[Hashable, Any],
        shared: Shared,
        *,
        loss: Any,
        groups: Any,
        method: str,
        options: Mapping[str, Any],
        rng: np.random.Generator,
    ) -> Trial:
        """Bind the models to the rows, and check that the loss can compare them."""
        loss = Loss(loss)
        candidates = candidates_of(models, shared, method, options)
        outcomes = {name: candidate.outcome for name, candidate in candidates.items()}
        first = next(iter(outcomes.values()))
        assert first.values is not None
        assert first.index is not None
        counts = [np.shape(outcome.values)[0] for outcome in outcomes.values()]  # type: ignore[arg-type]
        jacobians = common_scale(outcomes, counts)
        if jacobians and loss.name != "log":
            written = dict.fromkeys(name for each in outcomes.values() for name in each.written)
            raise InputError(
                f"The {loss.title} of {quoted(written)} is in different units. Use loss='log', "
                "which adds the Jacobian, or write the response alike in every model."
            )
        classes = next((each.classes for each in outcomes.values() if each.classes), ())
        if loss.needs_classes and not classes and first.is_discrete:
            classes = tuple(range(max(int(first.values.max()), 1) + 1))
        loss.check(classes)
        kept = np.ones(counts[0], dtype=bool) if shared.kept is None else shared.kept
        if np.count_nonzero(kept) != counts[0]:
            raise InputError(f"data has {kept.sum()} usable rows, but the models have {counts[0]}.")
        codes = None
        if isinstance(groups, str):
            column = _column(shared, groups, first.index)
            codes = group_codes(column, np.ones(counts[0], dtype=bool))
        elif groups is not None:
            codes = group_codes(groups, kept)
        splitting = Splitting(kept, draw_seed(rng), first.values[:, 0], bool(classes), codes)
        index = first.index if shared.index is None else shared.index
        return cls(candidates, loss, splitting, index, frozenset(jacobians), classes)

    def folds(self, name: str, given: Any, within: Positions | None = None) -> Folds:
        """The folds that an argument asks for."""
        self._folds.append(self.splitting.folds(name, given, within))
        return self._folds[-1]

    def losses(self, jobs: Sequence[Sequence[Job]]) -> list[Losses]:
        """The rows' losses under each list of jobs, which between them cover one set of folds."""
        measured = iter(self._measured([job for each in jobs for job in each]))
        return [self._pointwise(each, list(itertools.islice(measured, len(each)))) for each in jobs]

    def scores(self, every: Sequence[Folds]) -> Matrix:
        """Shape (sets of folds, models): the mean of the splits' mean losses, as scikit-learn's."""
        names = list(self.candidates)
        scores = np.full((len(every), len(names)), np.nan)
        for source, penalties in self._ridges().items():
            places = [names.index(name) for name in penalties]
            for row, folds in enumerate(every):
                summaries = self._summaries_of(source)
                scores[row, places] = ridge_losses(
                    summaries, folds, list(penalties.values()), self.loss.name
                )
        rest = np.argwhere(np.isnan(scores))
        jobs = [Job(names[at], every[row], range(len(every[row]))) for row, at in rest]
        for (row, at), splits in zip(rest, self._measured(jobs), strict=True):
            scores[row, at] = self.loss.mean(splits)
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

    def _pointwise(self, jobs: Sequence[Job], measured: list[list[list[Measured]]]) -> Losses:
        tests = [job.folds.test(split) for job in jobs for split in job.splits]
        rows = np.concatenate(tests)
        clusters, size = self.splitting.groups, len(self.index)
        units = np.arange(size) if clusters is None else clusters
        parts = [part for job in measured for split in job for part in split]
        values, is_jackknifed = self.loss.pointwise(parts, jackknife_blocks(units)[rows])
        if np.isnan(values).any():
            row = self.index[rows[np.isnan(values).argmax()]]
            raise InputError(f"The {self.loss.title} of row {row} is NaN. Choose another loss.")
        if np.isinf(values).any():
            infinite = quoted(self.index[rows[np.isinf(values)]], 5)
            warn(f"The {self.loss.title}{self._of(jobs[0].name)} is infinite in row {infinite}.")
        times = np.bincount(rows, minlength=size)
        means = np.bincount(rows, values, size) / np.where(times, times, np.nan)
        if is_jackknifed and (blocks := jackknife_blocks(units)) is not units:
            clusters = blocks
        by_split = np.split(values, np.cumsum([len(test) for test in tests[:-1]], dtype=np.intp))
        per_split = [(len(each), float(each.mean())) for each in by_split]
        return Losses(means, clusters, jobs[0].folds.is_ordered, per_split)

    def _measured(self, jobs: Sequence[Job]) -> list[list[list[Measured]]]:
        """For each job, for each split, for each block of rows."""
        results: dict[Job, list[list[Measured]]] = {job: [] for job in jobs}
        merged = [job for job in jobs if self._source(job.name)]
        tasks = [(job, split) for job in jobs if not self._source(job.name) for split in job.splits]
        threads = all(self.candidates[job.name].is_thread_safe for job, _ in tasks)
        done = itertools.chain(
            *map(self._from_summaries, merged), in_parallel(self._refitted, tasks, threads=threads)
        )
        for job, parts in with_progress(done, sum(len(job.splits) for job in jobs), "Folds"):
            results[job].append(parts)
        return list(results.values())

    def _refitted(self, task: tuple[Job, int]) -> tuple[Job, list[Measured]]:
        job, split = task
        train, test = job.folds.train(split), job.folds.test(split)
        with self._blaming(job, split):
            forecast = self.candidates[job.name].forecast(train, test, self._rng(job, split))
            return job, [self._measure(job.name, forecast)]

    def _from_summaries(self, job: Job) -> Iterator[tuple[Job, list[Measured]]]:
        candidate = self.candidates[job.name]
        assert isinstance(candidate, BuiltIn)
        assert isinstance(candidate.model, GaussianModel)
        summaries, design = self._summaries_of(candidate.source), candidate.source.dataset.design
        training = zip(job.splits, summaries.training(job.folds, job.splits), strict=True)
        for batch in itertools.batched(training, _POSTERIORS_HELD):
            posteriors = {}
            for split, summary in batch:
                with self._blaming(job, split), on_summaries(len(summary.origin)):
                    problem = candidate.model.from_summary(design, summary)
                    posteriors[split] = candidate.solved(problem, self._rng(job, split))
            parts: dict[int, list[Measured]] = {split: [] for split in posteriors}
            for among, rows in summaries.blocks():
                score = partial(self._of_block, job, among, rows)
                scored = map_over_rows(score, list(posteriors.items()), rows)
                for split, measured in zip(posteriors, scored, strict=True):
                    parts[split] += measured
            yield from ((job, each) for each in parts.values())

    def _of_block(
        self, job: Job, among: slice, rows: Rows, fitted: tuple[int, Posterior]
    ) -> list[Measured]:
        split, posterior = fitted
        test = job.folds.test(split, among)
        # Gathered a few at a time, the rows are still in the cache when they are scored.
        pieces = row_blocks(len(test), rows.predictors.shape[1], 2 * CELLS_IN_CACHE)
        return [
            self._measure(job.name, forecast_of(posterior, rows.take(test[at]))) for at in pieces
        ]

    def _measure(self, name: Hashable, forecast: Forecast) -> Measured:
        measured = self.loss.measure(forecast, self.classes)
        return (measured[0] - forecast.log_jacobian,) if name in self.transformed else measured

    def _source(self, name: Hashable) -> Source | None:
        """The rows of a model whose every split can be fitted from a summary."""
        candidate = self.candidates[name]
        if not (isinstance(candidate, BuiltIn) and isinstance(candidate.model, GaussianModel)):
            return None
        return candidate.source if candidate.source.is_fixed and candidate.method != "sgd" else None

    def _summaries_of(self, source: Source) -> Summaries:
        return self._summaries.setdefault(source, Summaries(source, self._folds))

    def _ridges(self) -> dict[Source, dict[Hashable, float]]:
        found: dict[Source, dict[Hashable, float]] = {}
        for name, candidate in self.candidates.items():
            is_quadratic = self.loss.name in ("log", "squared") and name not in self.transformed
            penalty = ridge_penalty(candidate)
            if isinstance(candidate, BuiltIn) and penalty and is_quadratic:
                found.setdefault(candidate.source, {})[name] = penalty
        return found

    def _rng(self, job: Job, split: int) -> np.random.Generator:
        return np.random.default_rng([self.splitting.seed, self._folds.index(job.folds), split])

    @contextmanager
    def _blaming(self, job: Job, split: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            where = f"fold {split + 1} of {len(job.folds)}{self._of(job.name)}"
            raise InputError(f"In {where}: {error}") from error


def _column(shared: Shared, name: str, index: pd.Index) -> pd.Series:
    """The column that names the groups."""
    if shared.kept is None and shared.data is not None:
        source = source_of(shared.data, Wanted((name,)))
        assert source is not None
        frames = (
            _column(Shared(frame, np.ones(len(frame), dtype=bool)), name, index)
            for frame in source.frames()
        )
        labels = pd.concat(frames)
        if len(labels) != len(index) and not labels.index.is_unique:
            raise InputError(
                "With groups, first remove the rows that miss a value from this table."
            )
        return labels if len(labels) == len(index) else labels.reindex(index)
    frame = shared.data[0] if isinstance(shared.data, tuple) else shared.data
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"groups='{name}' needs data with named columns. Pass the labels instead.")
    if name not in frame:
        raise InputError(f"groups='{name}' is not a column. {suggestion(name, frame.columns)}")
    return frame[name]
