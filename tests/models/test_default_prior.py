"""The default prior, against the joint density of y written out in full."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesaudit as ba

ROWS = 40
rng = np.random.default_rng(5)
a, b, g = rng.normal(5, 2, ROWS), rng.gamma(2, 3, ROWS), rng.choice(list("uvw"), ROWS)
u, v, w = (g == level for level in "uvw")
FRAME = pd.DataFrame({"a": a, "b": b, "g": g, "y": a * b / 5 + 2 * v + rng.normal(size=ROWS)})
FRAME["z"] = a + rng.normal(size=ROWS)


def dense_evidence(columns, parents, has_intercept, y):
    ones, residuals = np.ones((ROWS, has_intercept)), []
    for at, column in enumerate(columns):
        earlier = np.column_stack([ones, *(columns[each] for each in parents.get(at, []))])
        residuals.append(column - earlier @ np.linalg.pinv(earlier) @ column)

    def size(values):
        return np.sqrt(values @ values / (ROWS - has_intercept))

    centred = y - y.mean() * has_intercept
    root = 2.5 * size(centred) * np.column_stack([ones, *(each / size(each) for each in residuals)])
    values, axes = np.linalg.eigh(root @ root.T)
    sds = np.exp(np.arange(-5, 5, 0.01))
    joint = stats.norm.logpdf(centred @ axes, 0, np.sqrt(values + sds[:, None] ** 2)).sum(axis=1)
    return special.logsumexp(joint + stats.expon.logpdf(sds, scale=size(centred)), b=0.01 * sds)


@pytest.mark.parametrize(
    ("terms", "columns", "parents"),
    [
        ("1", [], {}),
        ("a * b", [a, b, a * b], {2: [0, 1]}),
        ("a + a:b", [a, a * b], {1: [0]}),
        ("a + I(a**2) + I(a**3)", [a, a**2, a**3], {1: [0], 2: [0, 1]}),
        ("a * g", [a, v, w, a * v, a * w], {3: [0, 1, 2], 4: [0, 1, 2]}),
        ("0 + a * b", [a, b, a * b], {2: [0, 1]}),
        ("0 + g + a", [u, v, w, a], {}),
    ],
)
def test_the_evidence_is_the_joint_density(terms, columns, parents):
    has_intercept = int(not terms.startswith("0"))
    y, z = (dense_evidence(columns, parents, has_intercept, FRAME[name].values) for name in "yz")
    for outputs, expected in {"y": y, "y + z": y + z}.items():
        fit = ba.fit(ba.LinearRegression(f"{outputs} ~ {terms}", noise="diagonal"), FRAME)
        assert fit.log_evidence().value == pytest.approx(expected, abs=1e-9)
