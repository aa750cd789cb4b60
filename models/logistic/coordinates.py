"""The coordinates in which the log posterior is maximised: the columns' own, or a rotation."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.models.classes import class_codes
from bayesaudit.models.logistic.likelihood import SoftmaxLikelihood
from bayesaudit.models.logistic.log_posterior import LogPosterior
from bayesaudit.models.logistic.prior import CoefficientPrior
from bayesaudit.models.logistic.streamed import StreamedLikelihood
from bayesaudit.models.priors.default import default_root
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.linear_algebra import triangular, triangular_inverse
from bayesaudit.numerics.sparse import solved, sparse_difference, sparse_if_faster

# Directions whose singular values are below this share of the greatest count as collinear.
_RANK_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Training rows and a prior, which give a log posterior on any basis of [1, x − origin]."""

    design: Design
    rows: Rows | Dataset
    """A `Dataset` is read again for each sum over it."""
    summary: SufficientStatistics
    prior: CoefficientPrior

    def log_posterior(self) -> LogPosterior:
        """At a width of 1, in coordinates where its Hessians keep their digits."""
        prior = self.prior
        if prior.is_flat:
            return self.unpenalised()
        if (plain := self._plain()) is not None:
            to_prior = solved(prior.square(prior.basis), prior.square(plain.basis))
            found = self._penalised(plain, self._class_penalty(to_prior))
            if found.is_well_conditioned:
                return found
        return self._whitened(prior.basis, self._class_penalty())

    def in_row_space(self) -> LogPosterior:
        """The same in the span of the rows, which holds the mode if the prior is isotropic."""
        prior = self.prior
        basis, means = sparse_if_faster(prior.basis), prior.mean.reshape(prior.contrasts, -1)
        rows = self.summary.factor_about(prior.origin) @ basis
        span = np.linalg.qr(np.vstack([np.eye(1, rows.shape[1]), rows, means]).T)[0]
        return self._whitened(basis @ span, self._class_penalty(span))

    def unpenalised(self) -> LogPosterior:
        """The likelihood alone, in as many coordinates as the rows determine."""
        plain = self._plain() if self.summary.count > len(self.design.columns) else None
        if plain is not None and (found := LogPosterior.unpenalised(plain)).is_well_conditioned:
            return found
        return LogPosterior.unpenalised(self.determined())

    def determined(self, columns: Mask | slice = np.s_[:]) -> SoftmaxLikelihood:
        """On the directions that the rows determine, whitened, whatever the columns' units.

        They lie in the span of these ``columns`` of `default_root`.
        """
        span = default_root(self.design, self.summary)[:, columns]
        # Halved, since a row's curvature at even odds is a quarter of its square.
        _, sizes, directions = np.linalg.svd(self.summary.factor @ span / 2, full_matrices=False)
        kept = sizes > _RANK_TOLERANCE * sizes[0]
        basis = span @ (directions[kept].T / sizes[kept])
        basis[0] += (self.prior.origin - self.summary.origin) @ basis[1:]
        return self._rotated(basis)

    def _plain(self) -> SoftmaxLikelihood | None:
        """On the columns as they are, which keeps their zeros and needs no copy.

        None if one of them varies only by rounding, or has units whose squares might overflow.
        """
        if isinstance(self.rows, Dataset):
            return None
        predictors, first = self.rows.predictors, int(self.design.has_intercept)
        sizes = self.summary.sizes(self.design.has_intercept)
        centre, is_unfit = self.prior.origin * first, (sizes < 1e-100) | (sizes > 1e100)
        if self.summary.factor_about(centre)[:, 1:][:, is_unfit].any():
            return None
        if (sparse := sparse_difference(predictors, centre)) is not None:
            from scipy.sparse import vstack

            columns = vstack([np.ones((first, len(predictors))), sparse.T], format="csr")
        else:
            columns, centre = predictors.T, np.zeros_like(centre)
        basis = np.eye(len(centre) + 1)[:, 1 - first :]
        basis[0, first:] = self.prior.origin - centre
        factor, codes = self.summary.factor_about(centre)[:, 1 - first :], class_codes(self.rows)
        return SoftmaxLikelihood(columns, codes, self.prior.contrasts, basis, factor.T @ factor)

    def _rotated(self, basis: Matrix) -> SoftmaxLikelihood:
        """On a copy of the columns, turned by ``basis``."""
        factor = self.summary.factor_about(self.prior.origin) @ basis
        shared = self.prior.contrasts, basis, factor.T @ factor
        of_rows = functools.partial(_on_basis, self.prior.origin, *shared)
        if isinstance(self.rows, Rows):
            return of_rows(self.rows)
        columns, codes = np.empty((basis.shape[1], 0)), np.empty(0, np.intp)
        return StreamedLikelihood(columns, codes, *shared, self.rows, of_rows)

    def _whitened(self, basis: Matrix, penalty: Matrix) -> LogPosterior:
        """With the basis turned so that the curvature at even odds is about the identity."""
        rows = self.summary.factor_about(self.prior.origin) @ basis
        factor = triangular(rows / 2, penalty / np.sqrt(self.prior.contrasts))
        inverse = triangular_inverse(factor.T).T
        return self._penalised(self._rotated(basis @ inverse), penalty @ inverse)

    def _class_penalty(self, to_prior: Matrix | None = None) -> Matrix:
        """The precision factor, a class's columns to a row, for points u with z = to_prior·u."""
        by_class = self.prior.precision_factor.reshape(-1, self.prior.basis.shape[1])
        return by_class if to_prior is None else sparse_if_faster(by_class) @ to_prior

    def _penalised(self, likelihood: SoftmaxLikelihood, by_class: Matrix) -> LogPosterior:
        penalty = sparse_if_faster(by_class.reshape(-1, likelihood.size))
        return LogPosterior(likelihood, penalty, self.prior.precision_factor @ self.prior.mean)


def _on_basis(
    origin: Vector, contrasts: int, basis: Matrix, gram: Matrix, rows: Rows
) -> SoftmaxLikelihood:
    columns = np.empty((basis.shape[1], len(rows)))
    for block in row_blocks(len(rows), min(len(basis), 256)):
        columns[:, block] = basis[1:].T @ (rows.predictors[block] - origin).T
    columns += basis[0, :, None]
    return SoftmaxLikelihood(columns, class_codes(rows), contrasts, basis, gram)
