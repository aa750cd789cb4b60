import dataclasses
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

import bayesaudit as ba
from bayesaudit.inference.loo.psis import smoothed_rows
from bayesaudit.models.findings import Finding
from bayesaudit.workflows.pages.headlines import audit_brief
from bayesaudit.workflows.pages.marginals import parameters
from bayesaudit.workflows.pages.predictive_plots import loo_pit
from tests.reports.reading import Document

LINE = ba.LinearRegression("y ~ x")
PENGUINS = ba.example("penguins").dropna().iloc[::4]


def line(rows=200, seed=0, noise=None):
    rng = np.random.default_rng(seed)
    x = rng.normal(5, 1, rows)
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + (noise or rng.standard_normal)(rows)})


def quietly(call, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ba.InferenceWarning)
        return call(*arguments, **options)


@pytest.fixture(scope="module")
def audit():
    return ba.audit(LINE, line(), methods=["nuts", "advi", "map"], seed=0)


def test_an_audits_page_opens_with_the_verdict_and_has_every_part(audit, tmp_path):
    figures = pyplot.get_fignums()
    calibration = ba.calibrate(LINE, line(30), method="exact", simulations=20, seed=0)

    page = Document.at(audit.to_html(tmp_path / "audit.html", calibration=calibration))

    assert page.headings[0] == "Trust NUTS. Take care with MAP. Reject mean-field ADVI."
    assert {
        "Each posterior over the reference",
        "Traces of NUTS",
        "Ranks of NUTS",
        "Energy of NUTS",
        "The ELBO's path",
        "Posterior predictive check: y",
        "LOO-PIT: y",
        "Prior predictive check: y",
        "Prior sensitivity",
        "Calibration",
    } <= set(page.headings)
    assert f"{audit.table.loc['advi', 'sd_ratio']:.3f}" in page.text
    assert pyplot.get_fignums() == figures


def test_an_audits_figure_lays_each_method_over_the_exact_density(audit):
    slope = audit.plot().axes[1]
    nuts, advi, point = (curve.get_xydata() for curve in slope.lines)
    exact = audit.reference.summary().loc["x"]

    assert nuts[:, 1].max() == pytest.approx(stats.norm.pdf(0, scale=exact["sd"]), rel=0.1)
    assert advi[:, 1].max() > 3 * nuts[:, 1].max()
    assert point[0, 0] == audit.fits["map"].summary().loc["x", "mean"]


def test_an_audit_explains_a_shared_cause_once(audit):
    cause = Finding("caution", "The posterior is a funnel. " + "Here is why. " * 12)
    fits = {
        method: dataclasses.replace(fit, solution=fit.solution.with_findings(cause))
        for method, fit in audit.fits.items()
    }

    reasons = audit_brief(dataclasses.replace(audit, fits=fits)).reasons

    assert ["funnel" in reason for reason in reasons] == [True, False]


def test_an_audit_names_a_method_that_failed_and_a_reference_that_did(audit):
    fits = {name: fit for name, fit in audit.fits.items() if name != "advi"}
    failed = dataclasses.replace(audit, fits=fits, failures={"advi": "It overflowed."})
    stuck = dataclasses.replace(audit.reference.solution, findings=(Finding("reject", "Stuck."),))
    blind = dataclasses.replace(
        audit, reference=dataclasses.replace(audit.reference, solution=stuck)
    )

    assert "Reject (mean-field ADVI): It overflowed." in audit_brief(failed).reasons
    assert audit_brief(blind).headline.startswith("Trust none of these")


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_a_curve_from_draws_matches_the_exact_density_in_any_units(scale):
    data = line(12) * [1, scale]
    exact, sampled = ba.fit(LINE, data), ba.fit(LINE, data, method="nuts", seed=0, draws=4000)

    for shown in parameters(exact.problem, {"a": exact.posterior, "b": sampled.posterior}, [1, 2]):
        truth, smooth = shown.main, shown.others[0]
        gaps = np.interp(truth.values, smooth.values, smooth.density, 0, 0) - truth.density
        assert np.trapezoid(truth.density, truth.values) == pytest.approx(0.999, abs=1e-3)
        assert np.trapezoid(np.abs(gaps), truth.values) < 0.06


def test_loo_pit_equals_that_of_refits():
    data, rng = line(25), np.random.default_rng(0)
    fit = ba.fit(ba.LinearRegression("y ~ x", prior=ba.priors.Flat(), noise_sd=1.0), data)
    problem, draws = fit.problem, fit.posterior.sample(rng, 20_000)
    weights = smoothed_rows(-problem.log_likelihood(draws, problem.rows).T)[0].T

    simulated = problem.replicate(draws, problem.rows, rng)[..., 0]
    pit = loo_pit(data["y"].to_numpy(), simulated, weights, rng)

    design = np.column_stack([np.ones(25), data["x"]])
    hat = design @ np.linalg.pinv(design)
    expected = stats.norm.cdf((data["y"] - hat @ data["y"]) / np.sqrt(1 - hat.diagonal()))
    np.testing.assert_allclose(pit, expected, atol=4 * 0.5 / np.sqrt(10_000))


def test_the_pit_of_counts_is_uniform_despite_their_ties():
    rng = np.random.default_rng(0)
    observed, simulated = rng.poisson(0.5, 2000), rng.poisson(0.5, (500, 2000))

    pit = loo_pit(observed, simulated, np.full(simulated.shape, 1 / 500), rng)

    assert stats.kstest(pit, "uniform").pvalue > 0.01


def test_heavy_tails_fail_the_checks_and_are_named_under_the_verdict(tmp_path):
    data = line(400, noise=np.random.default_rng(1).standard_cauchy)

    text = Document.at(ba.fit(LINE, data, seed=0).to_html(tmp_path / "fit.html")).text

    assert text.index("Trust") < text.index("may not suit the data") < text.index("Summary")
    assert text.index("The computation") < text.index("The model") < text.index("outliers: ")
    assert 'family="student_t"' in text


def test_the_posteriors_that_are_drawn_unasked_include_every_variable():
    rng = np.random.default_rng(0)
    fit = ba.fit(ba.LinearRegression(), (rng.normal(size=(60, 20)), rng.normal(size=60)))

    titles = [axes.get_title("left") for axes in fit.plot().axes]

    assert titles == ["Intercept", *(f"x{at}" for at in range(10)), "noise_sd"]


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (ba.LinearRegression("body_mass_g ~ sex", prior=ba.priors.Lasso(1.0)), "auto"),
        (ba.LinearRegression("log(body_mass_g) ~ sex", prior=ba.priors.Flat()), "ml"),
        (ba.GaussianMean(["body_mass_g", "bill_depth_mm"]), "exact"),
        (ba.GaussianMixture(2, ["flipper_length_mm"]), "vb"),
        (ba.LogisticRegression("sex ~ body_mass_g"), "laplace"),
        (ba.GaussianClassifier("species ~ bill_length_mm"), "exact"),
        (ba.LinearDiscriminant("species ~ bill_length_mm"), "auto"),
        (ba.Proportion("sex", success="male"), "exact"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_each_family_has_a_page_a_figure_and_a_card_with_or_without_rows(model, method, tmp_path):
    fitted = quietly(ba.fit, model, PENGUINS, method=method, seed=0)

    for fit in (fitted, ba.load(fitted.save(tmp_path / "fit.nc"))):
        page = Document.at(fit.to_html(tmp_path / "fit.html", sensitivity=False))
        assert page.headings[0].lower().startswith(fit.verdict)
        for label in fit.summary().index:
            assert label in page.text
            assert label in Document(fit._repr_html_()).text
        assert ("saved without its rows" in page.text) == (fit is not fitted)
        assert fit.plot().axes[0].has_data()


def test_a_loaded_fit_given_its_rows_writes_the_same_page(tmp_path):
    fit = ba.fit(LINE, line(), seed=0)
    loaded = ba.load(fit.save(tmp_path / "fit.nc"))

    again = loaded.to_html(tmp_path / "again.html", data=line())

    assert again.read_bytes() == fit.to_html(tmp_path / "first.html").read_bytes()


def test_a_large_table_is_checked_on_a_sample(tmp_path):
    path = ba.fit(LINE, line(200_000), seed=0).to_html(tmp_path / "fit.html")

    assert "1,000 of the 200,000 rows" in Document.at(path).text
    assert path.stat().st_size < 1_000_000


def test_a_page_of_many_responses_says_what_it_left_out(tmp_path):
    values = np.random.default_rng(0).normal(size=(200, 32))

    page = Document.at(ba.fit(ba.GaussianMean(), values, seed=0).to_html(tmp_path / "fit.html"))

    assert "Only 8 of the 32 responses are checked." in page.text
    assert "Too many to draw here." in page.text
    assert "Left out to save time" in page.headings


@pytest.mark.parametrize(("rows", "shape"), [(1, 0.5), (50, 0.001)])
def test_one_row_or_a_prior_that_overflows_gives_a_page_without_warnings(rows, shape, tmp_path):
    prior = ba.priors.NormalInverseGamma(0.0, 1e6, shape, 0.001)
    fit = quietly(ba.fit, ba.LinearRegression("y ~ x", prior=prior), line(rows), seed=0)

    with warnings.catch_warnings(action="error"):
        page = Document.at(fit.to_html(tmp_path / "fit.html"))

    assert "Prior predictive check: y" in page.headings


def test_names_from_the_data_stay_text_on_the_page_and_in_its_figures(tmp_path):
    response, predictor = "<b>$\\frac{a$", "_cost $x$"
    data = line().rename(columns={"y": response, "x": predictor})
    models = {"<i>$0$": f"`{response}` ~ 1", "$1$ & co": f"`{response}` ~ `{predictor}`"}
    comparison = ba.compare({k: ba.LinearRegression(f) for k, f in models.items()}, data)

    page = Document.at(comparison.to_html(tmp_path / "comparison.html"))

    assert page.headings[0] == "'$1$ & co' ranks first by leave-one-out prediction."
    assert not {"b", "i"} & {*page.tags, *Document(comparison._repr_html_()).tags}
    assert {response, *models} <= set(page.drawn)
    assert predictor in page.text


@pytest.mark.parametrize(("by", "column"), [("loo", "elpd"), ("evidence", "log_evidence")])
def test_a_comparisons_figure_shows_the_criterion_that_ranked_it(by, column):
    comparison = ba.compare({"mean": ba.GaussianMean("y"), "line": LINE}, line(), by=by)
    scores = comparison.table[column]

    dots = comparison.plot().axes[0].lines[-1]

    np.testing.assert_allclose(dots.get_xdata(), scores - scores.max())


def test_close_models_are_not_announced_as_a_winner():
    data = line().assign(z=np.random.default_rng(1).normal(size=200))
    comparison = ba.compare({"a": LINE, "b": ba.LinearRegression("y ~ x + z")}, data)

    assert "Cannot tell the best models apart." in Document(comparison._repr_html_()).text


def test_wrong_options_are_refused_by_name(tmp_path):
    fit = ba.fit(LINE, line())

    with pytest.raises(ba.InputError, match="Did you mean 'noise_sd'"):
        fit.plot(parameters=["noise"])
    with pytest.raises(ba.InputError, match="no option 'parameter'.*'parameters'"):
        fit.plot(parameter="x")
    with pytest.raises(ba.InputError, match="result of ba.calibrate"):
        fit.to_html(tmp_path / "fit.html", calibration=True)


def test_a_prior_that_cannot_be_simulated_costs_only_its_own_check(tmp_path):
    import pymc as pm

    x = np.linspace(-3, 3, 30)
    with pm.Model() as model:
        rate = pm.math.exp(pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * x)
        pm.Poisson("y", rate, observed=np.random.default_rng(0).poisson(3, 30))

    path = ba.fit(model, seed=0).to_html(tmp_path / "page.html", sensitivity=False)

    page = Document(path.read_text(encoding="utf-8"))
    assert {"Posterior predictive check: y", "LOO-PIT: y", "Prior predictive check"} <= {
        *page.headings
    }
    assert "This could not be made. New values of" in page.text


@pytest.mark.parametrize(
    "spoilt", ["workflows.pages.families.linear.RegressionPlots.panels", "reports.page.embed"]
)
def test_a_panel_that_fails_does_not_cost_the_page(spoilt, tmp_path, monkeypatch):
    def overflow(*arguments):
        raise OverflowError("too large")

    monkeypatch.setattr(f"bayesaudit.{spoilt}", overflow)
    path = ba.fit(ba.LinearRegression("y ~ x"), line(20)).to_html(tmp_path / "page.html")

    page = Document(path.read_text(encoding="utf-8"))
    assert "could not be" in page.text
    assert "LOO-PIT: y" in page.headings


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")
def test_a_regression_too_wide_for_the_memory_is_refused():
    script = """
import resource, numpy as np, bayesaudit as ba
X = np.random.default_rng(0).normal(size=(200, 6000))
ba.fit(ba.LinearRegression(), (X[:, :300], X[:, -1]))
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2 * 8 * 6000**2,) * 2)
ba.fit(ba.LinearRegression(), (X, X[:, 0] + X[:, 1] ** 2))
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InputError: This needs more memory" in ended.stderr
