"""Ordinary inputs on which regressions go wrong in silence."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesaudit as ba
from bayesaudit.models import priors
from tests.models.linear.test_exact import table

METHODS = ["exact", "nuts", "advi", "fullrank_advi", "laplace", "map"]
PLAIN = ba.LinearRegression("y ~ x + z")
quietly = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")


@quietly
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize(("scale", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
def test_units_and_origins_change_no_conclusion(method, column, scale, shift):
    frame = table(50)
    moved = frame.assign(**{column: frame[column] * scale + shift})
    unit = scale if column == "y" else 1.0

    before, after = (ba.fit(PLAIN, each, method=method, seed=0) for each in (frame, moved))

    # NUTS is chaotic, so a change in the last digit gives other draws.
    tolerance = 0.1 if method == "nuts" else 1e-2 if "advi" in method else 1e-4
    slope, moved_slope = before.summary().loc["z"], after.summary().loc["z"] / unit
    assert moved_slope["mean"] == pytest.approx(slope["mean"], abs=tolerance * 0.15)
    predicted = (after.predict(moved)["mean"] - shift * (column == "y")) / unit
    assert predicted.to_numpy() == pytest.approx(before.predict(frame)["mean"], abs=tolerance * 0.4)
    if not (method == "advi" and column == "x" and shift):  # its sds depend on the origin
        assert after.verdict == before.verdict
        if method != "map":
            evidence, expected = (
                after.log_evidence(),
                before.log_evidence().value - 50 * np.log(unit),
            )
            assert evidence.value == pytest.approx(expected, abs=1e-5 + 6 * evidence.se)


@pytest.mark.parametrize("formula", ["y ~ x * z", "y ~ z + x + I(x**2)", "y ~ x * z * g"])
@given(shift=st.floats(-3000, 3000), power=st.integers(-6, 6))
def test_interactions_and_powers_do_not_depend_on_origin_or_units(formula, shift, power):
    frame = table(50).assign(g=list("abc") * 16 + ["a", "b"])
    moved = frame.assign(x=(frame.x + shift) * 10.0**power)

    before, after = (ba.fit(ba.LinearRegression(formula), each) for each in (frame, moved))

    assert after.log_evidence().value == pytest.approx(before.log_evidence().value, abs=1e-7)
    assert after.predict(moved).to_numpy() == pytest.approx(
        before.predict(frame).to_numpy(), abs=1e-7
    )
    order = 2 if "**" in formula else 1
    highest = after.summary()["mean"].iloc[-2] * 10.0 ** (power * order)
    assert highest == pytest.approx(before.summary()["mean"].iloc[-2], rel=1e-6)


def test_the_band_is_narrowest_in_the_middle_of_the_data():
    frame = table(20).assign(x=np.arange(2001, 2021))
    fit = ba.fit(ba.LinearRegression("y ~ x"), frame)

    sds = fit.predict(pd.DataFrame({"x": [2010.5, 2001, 2020, 0]}))["sd"]

    assert sds[0] < sds[1] == pytest.approx(sds[2])
    intercept, noise = fit.summary().loc["Intercept"], fit.summary().loc["noise_sd"]
    assert sds[3] ** 2 == pytest.approx(
        intercept["sd"] ** 2 + noise["mean"] ** 2 + noise["sd"] ** 2
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("extra", "named"),
    [(lambda frame: frame.x, "'x', 'extra'"), (0.1, "'extra'"), (0.0, "'extra'")],
)
def test_a_duplicated_or_constant_column_is_named(method, extra, named):
    frame = table(50).assign(extra=extra)

    with pytest.warns(ba.InferenceWarning, match=f"collinear columns: {named}"):
        fit = ba.fit(ba.LinearRegression("y ~ x + z + extra"), frame, method=method, seed=0)

    expected = ba.fit(PLAIN, frame).predict(frame)["mean"]
    assert fit.predict(frame)["mean"].to_numpy() == pytest.approx(expected, abs=0.05)
    assert np.isfinite(fit.summary()["mean"]).all()


@pytest.mark.parametrize("prior", [priors.Flat(), priors.ZellnerG()])
def test_an_improper_prior_refuses_a_duplicated_column(prior):
    with pytest.raises(ba.InputError, match="'x', 'copy'"):
        ba.fit(ba.LinearRegression("y ~ x + z + copy", prior=prior), table().eval("copy = 3 * x"))


@quietly
@pytest.mark.parametrize(("rows", "columns"), [(10, 30), (2, 2), (3, 2)])
def test_too_few_rows_never_give_a_tiny_noise(rows, columns):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(rows, columns)), rng.normal(size=rows)

    audit = ba.audit(ba.LinearRegression(), data, seed=0)

    for fit in (audit.reference, *audit.fits.values()):
        assert fit.summary().loc["noise_sd", "mean"] > 0.2 * data[1].std()
    assert audit.table.loc["nuts", "mean_error"] < 0.1
    assert set(audit.failures) == {"map", "laplace"}
    assert "no" in audit.failures["map"]
    assert "peak" in audit.failures["map"]


@pytest.mark.parametrize("noise_sd", [0, -1.0, np.nan])
def test_a_bad_known_noise_is_refused_at_once(noise_sd):
    with pytest.raises(ba.InputError, match="noise_sd must be"):
        ba.GaussianMean(noise_sd=noise_sd)


def test_one_row_needs_a_prior():
    with pytest.raises(ba.InputError, match="sd of 'y', but there is only one row"):
        ba.fit(PLAIN, table(1))
    with pytest.raises(ba.InputError, match="one row says nothing of the noise"):
        ba.fit(ba.LinearRegression("y ~ x", prior=priors.Ridge(1)), table(1))


@quietly
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("response", ["0.1 + 0 * x", "1 + 2 * x - z", "1e9 + 2 * x"])
def test_a_perfect_fit_is_refused_unless_the_prior_holds_the_noise_up(method, response):
    frame = table(50).eval(f"y = {response}")
    with pytest.raises(ba.InputError, match="constant"):
        ba.fit(PLAIN, frame, method=method)

    model = ba.LinearRegression("y ~ x + z", prior=priors.NormalInverseGamma(0, 1e20, 2, 1))

    assert np.isfinite(ba.fit(model, frame, method=method, seed=0).summary()["mean"]).all()


@quietly
@pytest.mark.parametrize("method", METHODS)
def test_a_nearly_perfect_fit_has_a_small_noise(method):
    frame = table(50)
    frame["y"] = 1 + 2 * frame.x + 1e-9 * frame.z

    fit = ba.fit(ba.LinearRegression("y ~ x"), frame, method=method, seed=0)

    assert fit.summary().loc["noise_sd", "mean"] == pytest.approx(1e-9 * frame.z.std(), rel=0.1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: priors.Normal([0, 0], 1, priors.HalfNormal(1)), "3 .*'Intercept', 'x', 'z'"),
        (lambda: priors.NormalInverseGamma(0, np.eye(4), 1, 1), "3 .*'Intercept', 'x', 'z'"),
        (lambda: priors.NormalInverseGamma(0, np.ones((3, 3)), 1, 1), "positive definite"),
        (lambda: priors.NormalInverseGamma(0, [1, -1, 1], 1, 1), "positive definite"),
        (lambda: priors.NormalInverseGamma(0, 1, 0, 1), "shape"),
        (lambda: priors.Normal(0, 1), "noise"),
        (lambda: priors.Normal(np.nan, 1), "finite"),
        (lambda: "wide", "not a prior"),
    ],
)
def test_a_bad_prior_is_refused(make, message):
    with pytest.raises(ba.InputError, match=message):
        ba.fit(ba.LinearRegression("y ~ x + z", prior=make()), table())


@pytest.mark.parametrize("rows", [60, 30_000])
def test_batches_equal_one_fit_even_when_sorted_by_category_and_offset(rows):
    frame = table(rows).assign(g=np.repeat(["m", "z", "a"], rows // 3))
    frame["x"] += 1e9
    model = ba.LinearRegression("y ~ x + z * g")
    whole, fit = ba.fit(model, frame), ba.fit(model, frame[: rows // 2])

    fit = fit.update(frame[rows // 2 : -7]).update(frame[-7:])

    assert fit.n_rows == rows
    assert fit.log_evidence().value == pytest.approx(
        whole.log_evidence().value, rel=1e-12, abs=1e-9
    )
    pd.testing.assert_frame_equal(fit.summary(), whole.summary(), rtol=1e-9)
    assert fit.loo().elpd == pytest.approx(whole.loo().elpd, rel=1e-10)


def wide(rows=8, columns=12):
    values = np.random.default_rng(0).normal(size=(rows + 2, columns + 2))
    frame = pd.DataFrame(values, columns=["y", "v", *(f"x{at}" for at in range(columns))])
    return frame[:rows], frame[rows:], " + ".join(frame.columns[2:])


@pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")
@pytest.mark.parametrize("shape", [(8, 7), (8, 12), (70, 90)])
@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("y", {}),
        ("y", {"prior": ba.priors.Normal(0, 1, ba.priors.HalfCauchy(1))}),
        ("y", {"prior": ba.priors.Hierarchical(20, 20)}),
        ("y + v", {"noise": "diagonal"}),
        ("y + v", {"noise": "isotropic"}),
    ],
)
def test_a_row_that_the_fit_can_pass_through_has_an_infinite_density(response, options, shape):
    """p(σ) is above zero at zero, where the row's density is like 1/σ: the integral diverges."""
    frame, new, terms = wide(*shape)
    fit = ba.fit(ba.LinearRegression(f"{response} ~ {terms}", **options), frame)
    scores = fit.log_density(pd.concat([frame[:2], new])).to_numpy()
    assert (scores[:2] == np.inf).all()
    np.testing.assert_allclose(scores[2:], fit.log_density(new))
    assert np.isfinite(scores[2:]).all()
    if len(frame) < 10:
        assert fit.loo().p == np.inf
        assert np.isfinite(fit.loo().elpd)


@pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")
@pytest.mark.parametrize(
    ("noise", "density", "miss"),
    [
        (ba.priors.Exponential(1), lambda sd: np.exp(-sd), 1e-4),
        (ba.priors.InverseGamma(2, 1), lambda sd: sd**-5 * np.exp(-(sd**-2)), 0.0),
    ],
)
def test_that_density_is_finite_beside_the_row_or_if_the_noise_cannot_vanish(noise, density, miss):
    frame, _, terms = wide()
    row = frame[:1].assign(y=frame.y[0] + miss)
    fit = ba.fit(ba.LinearRegression(f"y ~ {terms}", prior=ba.priors.Normal(0, 1, noise)), frame)

    def evidence(rows):
        design, sds = (
            np.column_stack([np.ones(len(rows)), rows.iloc[:, 2:]]),
            np.logspace(-9, 2, 900),
        )
        axes, values, _ = np.linalg.svd(design)
        spreads = values**2 + sds[:, None] ** 2
        logs = -((rows.y @ axes) ** 2 / spreads + np.log(2 * np.pi * spreads)).sum(axis=1) / 2
        return np.log(np.exp(logs) @ (density(sds) * sds))

    expected = evidence(pd.concat([frame, row])) - evidence(frame)
    assert fit.log_density(row)[0] == pytest.approx(expected, abs=1e-7)
