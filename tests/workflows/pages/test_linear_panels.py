import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba
from bayesaudit.workflows.pages.families import plots_for

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")


def table(rows=60):
    rng = np.random.default_rng(0)
    x, z, group = rng.uniform(size=rows), rng.normal(size=rows), np.resize(["a", "$b$"], rows)
    y = np.sin(6 * x) + z + (group == "a") + 0.1 * rng.normal(size=rows)
    return pd.DataFrame({"x": x, "z": z, "group": group, "y": y, "y2": x + rng.normal(size=rows)})


def titles(fit):
    return [panel.title for panel in plots_for(fit).panels()]


def test_the_curve_is_the_prediction_and_the_points_are_the_rows():
    frame = table()
    frame.loc[3, "y"] = np.nan
    fit = ba.fit(ba.LinearRegression("y ~ bs(x, df=6)"), frame)
    (axes,) = fit.plot().axes
    grid, mean = axes.lines[0].get_data()
    np.testing.assert_allclose(mean, fit.predict({"x": grid})["mean"])
    np.testing.assert_allclose(axes.collections[0].get_offsets(), frame.dropna()[["x", "y"]])
    assert len(fit.plot(kind="bases").axes[0].lines) == 1 + 6


def test_other_columns_are_taken_out_of_the_points_and_each_level_has_a_curve():
    fit = ba.fit(ba.LinearRegression("y ~ gaussian(x, 8) + z + group"), table())
    (axes,) = fit.plot(x="x").axes
    assert len(axes.lines) == 2
    for line, points in zip(axes.lines, axes.collections, strict=False):
        x, y = points.get_offsets().T
        assert np.abs(y - np.interp(x, *line.get_data())).max() < 0.35


def test_the_gap_between_two_groups_curves_is_the_groups_own_coefficient():
    frame = table().assign(code=np.resize([1.0, 2.0], 60))
    frame["z"] += 3 * frame["code"]
    frame["y"] = frame["x"] + frame["z"] - frame["code"] + 0.1 * frame["y2"]
    fit = ba.fit(ba.LinearRegression("y ~ x + z + C(code)"), frame)

    lines = fit.plot(x="x").axes[0].lines
    first, second = (np.interp(0.5, *line.get_data()) for line in lines)

    assert second - first == pytest.approx(fit.summary().loc["C(code)[T.2]", "mean"])
    assert [line.get_label() for line in lines] == ["code = 1", "code = 2"]


def test_a_weighted_fit_is_drawn_at_its_median_weight():
    rng = np.random.default_rng(0)
    x, weight = rng.uniform(size=600), np.repeat([100.0, 400.0, 1600.0], 200)
    frame = pd.DataFrame({"x": x, "w": weight, "y": x + rng.normal(size=600) / np.sqrt(weight)})
    fit = ba.fit(ba.LinearRegression("y ~ x", weights="w"), frame)

    band = fit.plot().axes[0].collections[-1].get_paths()[0].vertices
    residuals = fit.plot(kind="residuals").axes[0].collections[0].get_offsets()[:, 1]

    assert np.abs(band[:, 1] - band[:, 0]).mean() == pytest.approx(1.96 / 20, rel=0.1)
    assert np.array(residuals).reshape(3, -1).std(axis=1) == pytest.approx(1 / 20, rel=0.15)


def test_each_fit_gets_the_panels_that_suit_it():
    frame = table()
    lasso = ba.fit(ba.LinearRegression("y ~ x + z", prior=ba.priors.Lasso(3)), frame)
    assert titles(lasso) == ["y against x", "y against z", "Regularisation path"]
    two = ba.fit(ba.LinearRegression("y + y2 ~ poly(x, 3)"), frame)
    assert {"Draws of the curve", "The basis in x", "y2 against x"} <= set(titles(two))
    assert titles(ba.fit(ba.GaussianMean("y"), frame)) == []
    assert titles(ba.fit(ba.LinearRegression("y ~ group"), frame)) == []


def test_a_loaded_fit_draws_the_rows_that_it_is_given(tmp_path):
    fit = ba.load(ba.fit(ba.LinearRegression("y ~ x"), table()).save(tmp_path / "fit.nc"))
    assert titles(fit) == []
    with pytest.raises(ba.InputError, match="data="):
        fit.plot(kind="fit")
    assert len(fit.plot(data=table(5000)).axes[0].collections[0].get_offsets()) == 2000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "path"}, "Ridge, Lasso or Lq"),
        ({"kind": "bases"}, "needs a basis"),
        ({"x": "xx"}, "Did you mean 'x'"),
        ({"output": "q"}, "output='q'"),
    ],
)
def test_a_plot_that_does_not_apply_says_why(options, message):
    with pytest.raises(ba.InputError, match=message):
        ba.fit(ba.LinearRegression("y ~ x"), table()).plot(**options)


def test_a_comparison_of_degrees_shows_evidence_against_complexity():
    models = {degree: ba.LinearRegression(f"y ~ poly(x, {degree}) + z") for degree in range(1, 6)}
    comparison = ba.compare(models, table(), by="evidence")
    (panel,) = plots_for(comparison.fits[comparison.best]).comparison_panels(comparison)
    assert panel.title == "Evidence against complexity"
