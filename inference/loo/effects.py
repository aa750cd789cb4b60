"""Scores of rows that have an effect nearly to themselves, with that effect integrated out.

Importance weights fail there, since without the row the effect's posterior is far wider. The
effects of the row's own small levels are integrated along one line, given the other rows of those
levels (after Vehtari et al. 2016). Any line gives valid weights. Were the rows Gaussian, this one
would be as good as integrating all those effects out, however many terms and slopes there are.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from bayesaudit.models.glm.integrals import line_integrals
from bayesaudit.models.glm.likelihood import RowLikelihood
from bayesaudit.models.glm.predictor import GroupTerm, LatentValues, LinearPredictor
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import map_shares

MAX_LEVEL_ROWS = 100
"""A larger level costs much to integrate out, and hardly depends on one row."""
_MIN_LEVERAGE = 0.1
"""The row's curvature times an effect's variance. Its least certain effect always counts."""
_TOLERANCE = 1e-2


@dataclass(frozen=True, eq=False)
class LatentDraws:
    """A model's training rows, and draws of all that their likelihood depends on."""

    likelihood: RowLikelihood
    predictor: LinearPredictor
    values: LatentValues

    def integrated_scores(self, which: Positions) -> Matrix | None:
        """See `Methods.integrated_scores`. A row with a frequency loses one of its copies."""
        if not any(isinstance(term, GroupTerm) for term in self.predictor.terms):
            return None
        shares = map_shares(lambda rows: [self._score(row) for row in rows], which.tolist())
        return np.concatenate(shares).T

    def _score(self, row: int) -> Vector:
        levels = self._levels(row)
        near = np.unique(np.concatenate([[row], *levels.values()]))
        near = np.append(row, near[near != row])
        rows, predictor = self.likelihood.take(near), self.predictor.take(near)
        eta, shapes, is_own = self.values.eta(predictor), self.values.shapes, near == row
        if not levels:
            return rows.evaluate(eta, shapes)[0][:, 0]
        others = replace(rows, frequencies=np.maximum(rows.frequencies - is_own, 0.0))
        one_each = replace(rows, frequencies=np.ones(len(rows)))
        curvatures = one_each.curvatures(eta.mean(axis=0), shapes.mean(axis=0))[0].clip(min=0)
        slopes, t = self._line(predictor, list(levels), others.frequencies * curvatures)
        intercepts = eta - slopes * t[:, None]

        def log_integral(frequencies: Vector) -> Vector:
            if not len(used := np.flatnonzero(frequencies)):
                return np.zeros(len(t))
            line = intercepts[:, used], slopes[:, used]
            guess = t, (1 + slopes**2 @ (frequencies * curvatures)) ** -0.5
            counted = replace(rows, frequencies=frequencies)
            return line_integrals(counted, used[None], shapes, line, guess, _TOLERANCE)[0]

        return log_integral(others.frequencies + is_own) - log_integral(others.frequencies)

    def _levels(self, row: int) -> dict[int, Positions]:
        """By term, the rows of this row's level, where that is small and moves its η much."""
        found, variances = {}, {}
        for at, term in enumerate(self.predictor.terms):
            if isinstance(term, GroupTerm):
                members = np.flatnonzero(term.levels == term.levels[row])
                if len(members) <= MAX_LEVEL_ROWS:
                    own = self.values.effects[at][..., term.levels[row]] @ term.covariates[row]
                    found[at], variances[at] = members, own.var()
        alone = np.array([row])
        eta, shapes = self.values.eta(self.predictor.take(alone)), self.values.shapes
        curvature = self.likelihood.take(alone).curvatures(eta.mean(axis=0), shapes.mean(axis=0))[0]
        least = min(max(variances.values(), default=0), _MIN_LEVERAGE / max(curvature[0], 1e-300))
        return {at: members for at, members in found.items() if variances[at] >= least}

    def _line(
        self, predictor: LinearPredictor, small: list[int], weights: Vector
    ) -> tuple[Matrix, Vector]:
        """How η moves with t, which is standard normal under the prior; and each draw's own t.

        The line is the regression of the first row's standardised effects on its η, given the
        other rows, whose curvatures are the ``weights``. It does not depend on those effects.
        """
        designs, standardised = [], []
        for at in small:
            term = predictor.terms[at]
            assert isinstance(term, GroupTerm)
            shares_level = term.levels == term.levels[0]
            designs.append(term.covariates * shares_level[:, None] @ self.values.loadings[at])
            own = self.values.effects[at][:, None, :, term.levels[0]]
            standardised.append(np.vecdot(self._inverse_loadings[at], own))
        design = np.concatenate(designs, axis=2)
        precision = np.eye(design.shape[2]) + design.mT * weights @ design
        direction = np.linalg.solve(precision, design[:, 0, :, None])[..., 0]
        direction /= np.linalg.norm(direction, axis=1, keepdims=True).clip(min=1e-300)
        return np.vecdot(design, direction[:, None]), np.vecdot(np.hstack(standardised), direction)

    @functools.cached_property
    def _inverse_loadings(self) -> list[Array]:
        return [np.linalg.pinv(loading) for loading in self.values.loadings]
