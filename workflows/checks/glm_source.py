"""A generalised linear or multilevel model's rows as `Residuals`, by its family's own CDF."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.models.glm.problem import GLMProblem, sizes_of
from bayesaudit.models.glm.series import carried
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Vector
from bayesaudit.workflows.checks.residuals import Residuals, quantile_scores
from bayesaudit.workflows.checks.sample import Sample
from bayesaudit.workflows.checks.source import VERSIONS, Response, Source

_MAX_PERTURBED_ROWS, _STEP = 100_000, 1e-4


class GLMSource(Source[GLMProblem]):
    max_rows = 5000

    def check(self) -> None:
        has_terms = bool(self.problem.parameters.terms)
        if has_terms or self.is_wide(self.problem.n_rows):
            self.check_draws()
        if has_terms and self.fit.posterior.is_point and self.problem.n_rows > _MAX_PERTURBED_ROWS:
            raise InputError("With group effects, so many rows are checked only by a posterior.")

    def linearised(self, point: Draws, rows: Rows) -> tuple[Vector, Vector, Vector]:
        """η; each row's error over its sd, or its scale; and how much that falls as η rises."""
        family, sizes, observed = self.problem.family, sizes_of(rows), rows.observed[:, 0]
        eta, shapes = self.problem.eta(point, rows), self.problem.parameters.shapes_in(point)
        if family.link == "identity":
            return eta[0], (observed - eta[0]) * sizes / shapes[0, 0], sizes / shapes[0, 0]
        below, mean, above = (family.mean(eta + k * _STEP, shapes, sizes)[0] for k in (-1, 0, 1))
        sds = np.sqrt(np.maximum(family.variance(eta, shapes, sizes)[0], 1e-24))
        return eta[0], (observed - mean) / sds, (above - below) / (2 * _STEP * sds)

    def misfit(self, rows: Rows) -> Vector:
        return np.maximum(np.abs(self.linearised(self.draws[0], rows)[1]), self.remoteness(rows))

    def responses(self, sample: Sample) -> Iterator[Response]:
        problem, sample = self.problem, self._observations(sample)
        if problem.parameters.terms and self.fit.posterior.is_point:
            points = list(self._perturbed(self.centre))
        elif problem.parameters.terms or self.is_wide(len(sample.rows)):
            points = self.draws
        else:
            is_random = problem.family.is_discrete and problem.family.name != "bernoulli"
            points = [self.centre] * (VERSIONS if is_random else 1)
        yield sample, [self._residuals(point, sample.rows) for point in points]

    def _observations(self, sample: Sample) -> Sample:
        """A row for each observation: none for no trials, and several for a frequency."""
        rows, n_read = sample.rows, sample.n_read
        copies = (sizes_of(rows) > 0).astype(np.int64)
        if rows.frequencies is not None:
            counts = copies * rows.frequencies.astype(np.int64)
            n_read = max(n_read, int(n_read * counts[sample.is_random].mean()))
            share = min(self.max_rows / max(int(counts[sample.is_random].sum()), 1), 1.0)
            copies = np.where(sample.is_random, self.rng.binomial(counts, share), counts > 0)
        return replace(sample.take(np.repeat(np.arange(len(rows)), copies)), n_read=n_read)

    def _residuals(self, point: Draws, rows: Rows) -> Residuals:
        problem, family, observed = self.problem, self.problem.family, rows.observed[:, 0]
        eta, errors, slopes = self.linearised(point, rows)
        known = problem.design.responses[0], family.name, observed, eta
        if family.name == "gaussian":
            design = self.design(rows, eta, slopes)
            if problem.spacing:
                before, steps = problem.series.neighbours(rows)[0]
                earlier, kept = problem.rows.take(before), carried(point["ar1"], steps)[0]
                its_eta, its_errors, _ = self.linearised(point, earlier)
                both = self.design(
                    Rows.joined([rows, earlier]), np.append(eta, its_eta), slopes[:1]
                )
                design = both[: len(rows)] - kept[:, None] * both[len(rows) :]
                spread = np.sqrt(1 - kept**2)
                errors, design = (errors - kept * its_errors) / spread, design / spread[:, None]
            is_free = "noise_sd" not in problem.parameters.known
            parts = errors, errors, slopes, design, np.abs(errors)
            return Residuals(*known, *parts, estimates_scale=is_free)

        arguments = eta[None], problem.parameters.shapes_in(point), sizes_of(rows)
        up_to = family.cdf(observed, *arguments)[0]
        below = family.cdf(observed - 1, *arguments)[0] if family.is_discrete else up_to
        scores, is_count = (
            quantile_scores(below, up_to, self.rng),
            family.distribution.response == "count",
        )
        is_binary = len(problem.design.classes) == 2 or (
            family.name == "binomial" and sizes_of(rows).max() == 1
        )
        return Residuals(
            *known,
            **scores,
            pearson=errors if family.is_discrete else scores["scores"],
            slopes=slopes,
            design=self.design(rows, eta, slopes),
            is_discrete=family.is_discrete,
            is_binary=is_binary,
            zeros=family.cdf(np.zeros(len(rows)), *arguments)[0] if is_count else None,
            means=family.mean(*arguments)[0] if is_count else None,
        )

    def _perturbed(self, mode: Draws) -> Iterator[Draws]:
        """A point estimate's effects are shrunk, so draw them from Laplace's approximation."""
        from scipy import sparse
        from scipy.sparse.linalg import lsqr

        problem, rows, rng = self.problem, self.problem.rows, self.rng
        values, terms = problem.parameters.values(mode), problem.predictor(rows).terms
        roots = [
            sparse.kron(loading[0], sparse.eye_array(term.n_levels))
            for loading, term in zip(values.loadings, terms, strict=True)
        ]
        root = sparse.block_diag(roots, "csr")
        slopes = self.linearised(mode, rows)[2]
        slopes = slopes if rows.frequencies is None else slopes * np.sqrt(rows.frequencies)
        design = sparse.diags_array(slopes) @ sparse.hstack([t.matrix() for t in terms]) @ root
        for _ in range(VERSIONS):
            prior, noise = rng.standard_normal(root.shape[1]), rng.standard_normal(len(rows))
            drawn = root @ (prior + lsqr(design, noise - design @ prior, 1.0, iter_lim=200)[0])
            parts = np.split(drawn, np.cumsum([each.shape[0] for each in roots])[:-1])
            keys = (f"{key}_effects" for key in problem.parameters.keys)
            yield dict(mode) | {
                k: mode[k] + u.reshape(mode[k].shape) for k, u in zip(keys, parts, strict=True)
            }
