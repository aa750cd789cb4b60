import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.models import priors


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z + rare", {"weights": "w"}),
        ("y ~ 0 + x + z", {}),
        ("y ~ 1", {}),
        ("y ~ x + I(2 * x) + w", {}),
        ("x ~ 0 + w", {"prior": priors.ARD(), "noise_sd": 50}),
        ("y ~ x + z", {"prior": priors.Normal(0, [1, 1e-4, 1], noise=priors.HalfCauchy(1))}),
        ("y ~ x + z + rare", {"prior": priors.NormalInverseGamma(0, 100, 2, 2), "weights": "w"}),
        ("y ~ x + z + rare", {"prior": priors.ARD()}),
    ],
)
def test_one_leverage_for_all_nodes_gives_the_scores_of_refits(formula, options, monkeypatch):
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 6000))
    frame = pd.DataFrame({"x": x, "z": z + 50, "y": x + noise, "w": rng.uniform(0.5, 2, 6000)})
    frame["rare"] = 1.0 * (frame.index == 1)
    frame.loc[2, "y"] = 60
    problem = ba.LinearRegression(formula, **options).on(frame)
    shared = methods_for(problem).exact.leave_one_out(problem.rows)
    monkeypatch.setattr("bayesaudit.inference.linear.leave_one_out._MIN_ROWS_TO_SHARE", 10**9)
    each = methods_for(problem).exact.leave_one_out(problem.rows)

    np.testing.assert_allclose(shared.log_density, each.log_density, rtol=1e-10)
    np.testing.assert_allclose(shared.fitted_log_density, each.fitted_log_density, rtol=1e-10)
    for row in range(3):
        is_row = frame.index == row
        refit = methods_for(problem.without(is_row)).exact.log_density(problem.rows.take(is_row))[0]
        assert shared.log_density[row] == pytest.approx(refit, rel=1e-8)


def test_a_few_nodes_give_the_intervals_of_the_whole_lattice(monkeypatch):
    rng = np.random.default_rng(0)
    data, new = (rng.normal(size=(6000, 2)), rng.normal(size=6000)), np.array([[0, 1], [300, -90]])
    few = ba.fit(ba.LinearRegression(), data)
    found = few.predict(new, interval=0.999999)
    assert len(few.posterior.predictive(few.problem.rows).weights) < 25
    monkeypatch.setattr("bayesaudit.inference.linear.exact._MAX_NARROW_SPAN", 0)
    whole = ba.fit(ba.LinearRegression(), data).predict(new, interval=0.999999)
    np.testing.assert_allclose(found, whole, rtol=1e-10)
