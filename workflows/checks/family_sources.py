"""The rows of linear regressions, classifiers and proportions as `Residuals`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.models.classes import ClassifierProblem, GenerativeProblem
from bayesaudit.models.distributions.predictive import LabelPredictive
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.base import GaussianProblem
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.workflows.checks.residuals import Residuals, quantile_scores
from bayesaudit.workflows.checks.sample import Sample
from bayesaudit.workflows.checks.source import MAX_RESPONSES, Response, Source


class GaussianSource(Source[GaussianProblem]):
    max_rows = 5000

    def check(self) -> None:
        problem = self.problem
        if self.fit.posterior.is_point and problem.n_rows < 2 * len(problem.design.columns):
            raise InputError("A point estimate of so many coefficients leaves too few residuals.")
        if self.is_wide(problem.n_rows):
            self.check_draws()

    def _moments(self, draw: Draws, rows: Rows) -> tuple[Matrix, Matrix]:
        """The rows' means, and each output's sd at a weight of 1."""
        problem: Any = self.problem
        if len(problem.design.responses) > 1:
            coefficients = problem.outputs.coefficients(draw)[0]
            sds = np.linalg.norm(problem.noise_roots(draw)[0], axis=-1)
        else:
            coefficients, sds = problem.parameters.split(draw)
        intercepts, slopes = np.hsplit(coefficients, [int(problem.design.has_intercept)])
        return rows.predictors @ slopes.T + intercepts.sum(axis=1), sds

    def misfit(self, rows: Rows) -> Vector:
        means, sds = self._moments(self.centre, rows)
        sizes = np.abs((rows.observed - means) / sds)[:, :MAX_RESPONSES].max(axis=1)
        return np.maximum(sizes * _precisions(rows), self.remoteness(rows))

    def responses(self, sample: Sample) -> Iterator[Response]:
        rows = sample.rows
        points = self.draws if self.is_wide(len(rows)) else [self.centre]
        moments = [self._moments(point, rows) for point in points]
        for at, name in enumerate(self.problem.design.responses[:MAX_RESPONSES]):
            versions = []
            for means, sds in moments:
                observed, fitted = rows.observed[:, at], means[:, at]
                # Errors that are all rounding have no pattern worth a word.
                if np.std(observed - fitted) <= 1e-13 * np.abs(observed).max():
                    raise InputError(f"'{name}' is fitted perfectly, so it has no residuals.")
                slopes = _precisions(rows) / sds[at]
                scores, design = (observed - fitted) * slopes, self.design(rows, fitted, slopes)
                parts = observed, fitted, scores, scores, slopes, design, np.abs(scores)
                is_free = self.problem.model.noise_sd is None
                versions.append(Residuals(name, "gaussian", *parts, estimates_scale=is_free))
            yield sample, versions


class ClassSource(Source[ClassifierProblem]):
    """Each class against the others. Ignoring the others' coefficients only makes tests milder."""

    max_rows = 5000

    def check(self) -> None:
        if not self.problem.gives_probabilities:
            raise InputError("This model gives labels only, so it has no residuals to check.")
        if self.is_wide(self.problem.n_rows):
            self.check_draws()

    def _probabilities(self, rows: Rows) -> list[Matrix]:
        posterior = self.fit.posterior
        if self.is_wide(len(rows)):
            found = [self.problem.predictive(draw, rows) for draw in self.draws]
        elif isinstance(posterior, SampledPosterior):
            found = [self.problem.predictive(self.centre, rows)]
        else:
            found = [posterior.predictive(rows)]
        return [
            np.exp(each.log_probabilities) for each in found if isinstance(each, LabelPredictive)
        ]

    def responses(self, sample: Sample) -> Iterator[Response]:
        rows, design = sample.rows, self.problem.design
        tables, codes = self._probabilities(rows), rows.observed[:, 0]
        is_two = len(design.classes) == 2
        family = (
            "bernoulli" if is_two and not isinstance(self.problem, GenerativeProblem) else "classes"
        )
        common = np.argsort(-np.bincount(codes.astype(int)), kind="stable")[:MAX_RESPONSES]
        for at in [1] if is_two else sorted(common):
            name = design.responses[0] + f" = {design.classes[at]}" * (not is_two)
            is_own = codes == at
            yield (
                sample,
                [self.of_events(name, family, rows, is_own, each[:, at]) for each in tables],
            )

    def of_events(self, name: str, family: str, rows: Rows, happened: Mask, p: Vector) -> Residuals:
        p = p.clip(1e-12, 1 - 1e-12)
        fitted, sds = np.log(p / (1 - p)), np.sqrt(p * (1 - p))
        return Residuals(
            name,
            family,
            happened.astype(float),
            fitted,
            pearson=(happened - p) / sds,
            slopes=sds,
            design=self.design(rows, fitted, sds),
            **quantile_scores(np.where(happened, 1 - p, 0), np.where(happened, 1, 1 - p), self.rng),
            is_discrete=True,
            is_binary=True,
        )


class ProportionSource(ClassSource):
    def check(self) -> None:
        return

    def responses(self, sample: Sample) -> Iterator[Response]:
        rows, p = sample.rows, np.full(len(sample.rows), self.centre["p"][0])
        name, happened = self.problem.design.responses[0], rows.observed[:, 0] == 1
        yield sample, [self.of_events(name, "bernoulli", rows, happened, p)]


def _precisions(rows: Rows) -> Vector:
    return np.ones(len(rows)) if rows.weights is None else np.sqrt(rows.weights)
