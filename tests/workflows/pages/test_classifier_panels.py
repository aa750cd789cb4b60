import io

import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba
from bayesaudit.workflows.pages.decision_regions import drawable_columns, grid_of
from bayesaudit.workflows.pages.families import plots_for

pytestmark = pytest.mark.filterwarnings("ignore:.*point estimate")
CLASSES = ["$a$ <b>", "_\\frac{$"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    codes = np.arange(200) % 2
    frame = pd.DataFrame(rng.normal(size=(200, 3)) + 9, columns=["noise", "x", "z"])
    frame[["x", "z"]] += codes[:, None]
    return frame.assign(y=np.array(CLASSES)[codes], g=rng.choice(["u", "v"], 200))


def logistic(data, formula="y ~ x + z"):
    return ba.fit(ba.LogisticRegression(formula), data, method="map")


@pytest.mark.parametrize(
    ("model", "count"),
    [(ba.LogisticRegression, 7), (ba.GaussianClassifier, 4), (ba.LinearDiscriminant, 2)],
)
def test_every_panel_is_drawn_on_the_clearest_columns(data, model, count):
    fit = ba.fit(model("y ~ noise + x + z"), data, seed=1)

    panels = plots_for(fit).panels()

    assert len(panels) == count
    axes = panels[0].figure.axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x", "z")
    for panel in panels:
        panel.figure.savefig(io.BytesIO(), format="png", dpi=30)


@pytest.mark.parametrize("formula", ["y ~ x * z + I(x**2)", "y ~ x * g + z", "y ~ log(x) + z"])
def test_the_grid_holds_the_rows_that_data_at_its_nodes_would_give(data, formula):
    problem = logistic(data, formula).problem
    design = problem.design

    grid = grid_of(design, problem.summary, drawable_columns(design), problem.rows.predictors)

    x, z = (axis.ravel() for axis in np.meshgrid(*grid.ticks))
    nodes = pd.DataFrame({"x": np.exp(x) if "log" in formula else x, "z": z, "g": "u"})
    np.testing.assert_allclose(
        grid.rows.predictors, design.encode(nodes, response=False).rows.predictors
    )


def test_the_reject_band_lies_where_decide_rejects(data):
    fit = logistic(data, "y ~ x")

    image = fit.plot(reject_below=0.7).axes[0].images[0]

    colours = np.asarray(image.get_array())[0]
    nodes = pd.DataFrame({"x": np.linspace(*image.get_extent()[:2], len(colours))})
    rejected = fit.decide(nodes, reject_below=0.7)["decision"].isna()
    assert 0 < rejected.mean() < 1
    np.testing.assert_array_equal((colours == colours[rejected.argmax()]).all(axis=1), rejected)


def test_the_confusion_matrix_and_reject_curve_count_the_given_rows(data):
    fit, held_out = logistic(data[:120]), data[120:]
    decisions = fit.decide(held_out, reject_below=0.7)["decision"].fillna("rejected")

    cells = fit.plot(kind="confusion", data=held_out, reject_below=0.7).axes[0].texts
    curve = fit.plot(kind="rejection", data=held_out).axes[0].lines[0].get_xydata()

    expected = pd.crosstab(held_out["y"], decisions).loc[CLASSES, [*CLASSES, "rejected"]]
    assert [int(cell.get_text()) for cell in cells] == expected.to_numpy().ravel().tolist()
    kept = decisions != "rejected"
    error = (decisions != held_out["y"])[kept].mean()
    assert np.interp(1 - kept.mean(), *curve.T) == pytest.approx(error)


def test_the_calibration_curve_equals_scikit_learn(data):
    from sklearn.calibration import calibration_curve

    fit = logistic(data)

    curve = fit.plot(kind="calibration").axes[0].lines[1].get_xydata()

    expected = calibration_curve(
        data["y"] == CLASSES[1], fit.predict_proba(data)[CLASSES[1]], n_bins=10, strategy="uniform"
    )
    np.testing.assert_allclose(curve.T, expected[::-1])


def test_each_calibration_bar_holds_its_share_even_at_zero_or_one(data):
    (axes,) = logistic(data).plot(kind="calibration", data=data[:30]).axes

    shares = axes.lines[1].get_ydata()
    lower, upper = np.array(axes.collections[0].get_segments())[:, :, 1].T

    assert {0, 1} <= set(shares)
    assert ((lower <= shares) & (shares <= upper)).all()


def test_a_loaded_fit_draws_its_regions_and_asks_for_rows_for_the_rest(data, tmp_path):
    loaded = ba.load(ba.fit(ba.GaussianClassifier("y ~ x + z"), data).save(tmp_path / "fit.nc"))

    assert [panel.title for panel in plots_for(loaded).panels()] == ["Decision regions"]
    assert loaded.plot().axes[0].images
    with pytest.raises(ba.InputError, match="Pass them as data"):
        loaded.plot(kind="confusion")


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ bs(x, df=4)", "y ~ 1"])
def test_without_a_column_to_draw_the_plot_is_the_confusion_matrix(data, formula):
    fit = logistic(data, formula)

    assert fit.plot().axes[0].get_ylabel() == "true class"
    assert plots_for(fit).panels()[0].figure is None


@pytest.mark.parametrize("options", [{"kind": "roc"}, {"columns": "w"}, {"columns": ["x", "x"]}])
def test_bad_options_are_refused(data, options):
    with pytest.raises(ba.InputError, match=next(iter(options))):
        logistic(data).plot(**options)
