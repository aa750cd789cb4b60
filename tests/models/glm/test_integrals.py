"""Integrals of a likelihood under a normal, against a dense grid."""

import numpy as np
import pytest
from scipy import stats

from bayesaudit.models.glm.integrals import line_integrals
from bayesaudit.models.glm.likelihood import KERNELS, RowLikelihood
from tests.models.glm.test_likelihood import SHAPES


def by_grid(row, shapes, a, b):
    """The trapezoid rule, on nodes that are dense both under the normal and where η is small."""
    t = np.union1d(np.linspace(-40, 40, 20_001), (np.linspace(-20, 20, 40_001) - a) / b)
    repeated = row.take(np.zeros(len(t), dtype=int))
    values = np.nan_to_num(repeated.evaluate(a + b * t, shapes)[0], nan=-np.inf)
    values += stats.norm.logpdf(t)
    heights = np.exp(values - values.max())
    mass, first, second = np.trapezoid(heights * t ** np.arange(3)[:, None], t)
    return values.max() + np.log(mass), first / mass, second / mass - (first / mass) ** 2


@pytest.mark.parametrize(("family", "link"), KERNELS)
def test_wide_normals_and_narrow_likelihoods_are_integrated_from_a_poor_guess(family, link):
    responses = {"gamma": [1e-3, 500], "beta": [0.01, 0.6], "ordinal": [0, 2, 3]}
    y = np.array(responses.get(family, [0, 1, 10] if link == "identity" else [0, 1, 50_000]), float)
    sizes = np.array([1, 1, 10 if link == "identity" else 100_000.0])[: len(y)]
    rows, shapes = RowLikelihood(family, link, y, sizes, np.ones(len(y))), SHAPES.get(family, [])
    lines = [(0.5, 0.05), (-2, 1), (4, 3), (-30, 40), (100, 300)]
    which = np.repeat(np.arange(len(y)), len(lines))
    a, b = np.tile(lines, (len(y), 1)).T
    guess = np.zeros(len(a)), np.ones(len(a))
    is_near = (y[which] < 10) | (b > 0.1)  # The others lie beyond the grid.

    found = line_integrals(
        rows, which[:, None], np.array([shapes]), (a[:, None], b[:, None]), guess, 1e-4
    )

    for at in np.flatnonzero(is_near):
        log_mass, mean, variance = by_grid(rows.take(which[[at]]), np.array(shapes), a[at], b[at])
        assert found[0, at] == pytest.approx(log_mass, abs=1e-4), (which[at], b[at])
        assert found[1, at] == pytest.approx(mean, abs=2e-4 * variance**0.5), (which[at], b[at])
        assert found[2, at] == pytest.approx(variance, rel=1e-3), (which[at], b[at])
