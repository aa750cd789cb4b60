"""Priors by name: the named parameter gets exactly its prior, and the rest keep the default."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import bayesaudit as ba
from bayesaudit.models.priors import Beta, Exponential, HalfNormal, Normal
from bayesaudit.workflows.bayes_factors import savage_dickey

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.InferenceWarning")
GIVEN = Normal(0.7, sd=0.2)


def table(rows=45, slope=1.0):
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, rows))
    y = x + slope * z + noise
    columns = {"x": x + 20, "z": z, "y": y, "y2": x - noise, "up": y > 0, "n": rng.poisson(3, rows)}
    groups = {"g": np.resize(list("abc"), rows), "site": np.resize(list("pqrst"), rows)}
    return pd.DataFrame(columns | groups | {"rating": rng.integers(1, 5, rows)})


@pytest.mark.parametrize(
    ("kind", "formula", "options", "name", "moved"),
    [
        (ba.LinearRegression, "y ~ x + z + g", {}, "x", ["Intercept"]),
        (ba.LinearRegression, "y ~ x + z + g", {}, "Intercept", []),
        (ba.LinearRegression, "y ~ x + g", {}, "g[T.b]", ["Intercept"]),
        (ba.LinearRegression, "y ~ 0 + g + x", {}, "g[b]", []),
        (ba.LinearRegression, "y ~ x * z", {}, "x:z", ["Intercept", "x", "z"]),
        (ba.LinearRegression, "y + y2 ~ x + z", {"noise": "diagonal"}, "y2:x", ["y2:Intercept"]),
        (ba.LogisticRegression, "up ~ x + g", {}, "x", ["Intercept"]),
        (ba.LogisticRegression, "g ~ x + z", {}, "c:x", ["c:Intercept"]),
        (ba.GLM, "n ~ x + g + (z | site)", {"family": "poisson"}, "g[T.c]", ["Intercept"]),
    ],
)
def test_only_the_named_row_and_what_is_net_of_it_change(kind, formula, options, name, moved):
    default, named = (kind(formula, prior=p, **options).on(table()) for p in (None, {name: GIVEN}))
    before, after = (
        pd.DataFrame(each.prior_marginals(), each.layout.labels)[["mean", "sd"]]
        for each in (default, named)
    )
    draws = named.layout.flatten(named.draw_prior(np.random.default_rng(0), 4000))
    own = draws[:, named.layout.labels.index(name)]

    assert after.loc[name].tolist() == pytest.approx([0.7, 0.2])
    assert stats.kstest(own, stats.norm(0.7, 0.2).cdf).pvalue > 1e-3
    pd.testing.assert_frame_equal(*(each.drop([name, *moved]) for each in (after, before)))


@pytest.mark.parametrize("slope", [1.0, 0.0])
def test_the_evidence_and_mean_are_those_of_the_stated_prior_by_brute_force(slope):
    data = table(slope=slope)
    fit = ba.fit(ba.LinearRegression("y ~ x + z", prior={"x": GIVEN}), data)
    x, z, size = data.x - data.x.mean(), data.z - data.z.mean(), data.y.std()
    rest = (2.5 * size) ** 2 + np.outer(z, z) * (size / z.std()) ** 2
    errors, sds = (data.y - data.y.mean() - 0.7 * x).to_numpy(), np.linspace(0.3, 3, 200)
    joint, means = np.empty((2, 8, len(sds)))
    for step in range(8):
        values, axes = np.linalg.eigh(16.0**step * rest + 0.04 * np.outer(x, x))
        variances = np.where(values > 1e-11 * values[-1], values, 0) + sds[:, None] ** 2
        joint[step] = stats.norm.logpdf(errors @ axes, 0, variances**0.5).sum(axis=1)
        joint[step] += stats.expon.logpdf(sds, scale=size) + np.log(31 / 32 ** (step + 1))
        means[step] = 0.7 + 0.04 * ((x @ axes) * (errors @ axes) / variances).sum(axis=1)

    assert fit.method == "exact"
    expected = np.log(integrate.trapezoid(np.exp(joint).sum(axis=0), sds))
    assert fit.log_evidence().value == pytest.approx(expected, abs=1e-7)
    assert fit.summary().loc["x", "mean"] == pytest.approx((special.softmax(joint) * means).sum())


def test_clear_data_still_overrule_the_default_of_the_rest():
    data = table().assign(near=lambda t: t.z + 1e-4 * t.y2, y=lambda t: t.y2 + 0.01 * t.y)
    fit = ba.fit(ba.LinearRegression("y ~ x + z + near", prior={"x": Normal(0, sd=1)}), data)

    assert fit.summary().loc["near", "mean"] == pytest.approx(1e4, rel=0.02)


@pytest.mark.parametrize("prior", [{"x": GIVEN, "noise_sd": HalfNormal(2)}, ba.priors.JZS()])
def test_loo_update_saving_and_validation_follow(prior, tmp_path):
    data, model = table(), ba.LinearRegression("y ~ x + g", prior=prior)
    data.loc[0, "y"] = 40.0
    fit = ba.fit(model, data)
    problem, rows = fit.problem, fit.problem.rows
    for at in (0, 1):
        rest = problem.with_rows(rows.take(np.arange(len(rows)) != at))
        posterior = type(fit.posterior).of(rest)
        assert fit.loo().elpd_i[at] == pytest.approx(
            posterior.log_density(rows.take([at]))[0], abs=1e-5
        )

    for other in (ba.fit(model, data[:30]).update(data[30:]), ba.load(fit.save(tmp_path / "f.nc"))):
        pd.testing.assert_frame_equal(other.summary(), fit.summary())
        pd.testing.assert_frame_equal(other.prior, fit.prior)
    assert np.isfinite(ba.cross_validate(model, data, folds=2, seed=0).mean)
    assert (
        ba.select(model, data).table["log_evidence"].sub(fit.log_evidence().value).abs().min()
        < 1e-8
    )


@pytest.mark.parametrize(("null", "name"), [("y ~ z", "x"), ("y ~ x", "z")])
def test_a_point_null_is_the_model_without_the_coefficient(null, name):
    prior = {"x": GIVEN}
    fit = ba.fit(ba.LinearRegression("y ~ x + z", prior=prior), table())
    without = ba.fit(ba.LinearRegression(null, prior=prior if name == "z" else None), table())

    found = savage_dickey(fit, fit.summary().index == name, 0.0).log_value

    assert found == pytest.approx(fit.log_evidence().value - without.log_evidence().value, abs=1e-6)


def test_a_term_takes_one_prior_or_one_for_each_column():
    priors = {"g": Normal({"g[T.c]": 2, "g[T.b]": 1}, sd=3), "x": GIVEN}
    fit = ba.fit(ba.LinearRegression("y ~ x + g", prior=priors), table())

    assert fit.prior.loc[["g[T.b]", "g[T.c]"], "distribution"].tolist() == [
        "Normal(1, sd=3)",
        "Normal(2, sd=3)",
    ]


@pytest.mark.parametrize(
    ("model", "row", "mean"),
    [
        (ba.GaussianMean("y", prior={"mean": GIVEN}), "mean", 0.7),
        (ba.GaussianMean(["y", "z"], prior={"mean[z]": GIVEN}), "mean[z]", 0.7),
        (ba.Proportion("up", prior={"p": Beta(1, 3)}), "p", 0.25),
        (ba.GaussianMixture(2, "y", prior={"mean": GIVEN, "sd": Exponential(2)}), "sd[1, y]", 0.5),
        (ba.GLM("y ~ (z | site)", prior={"sd(z | site)": Exponential(4)}), "sd(z | site)", 0.25),
        (ba.GLM("y ~ (1 | g)", prior={"(1 | g)": Exponential(4)}), "sd(Intercept | g)", 0.25),
        (ba.GLM("y ~ (1 | g)", prior={"noise_sd": Exponential(4)}), "noise_sd", 0.25),
        (ba.GLM("n ~ x", family="negative_binomial", prior={"shape": Exponential(1)}), "shape", 1),
        (ba.GLM("rating ~ x", family="ordinal", prior={"cut": GIVEN}), "cut[1]", 0.7),
    ],
)
def test_every_model_takes_names(model, row, mean):
    problem = model.on(table())

    found = problem.prior_marginals()[problem.layout.labels.index(row)]

    assert found.mean == pytest.approx(mean, abs=0.005)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: ba.LinearRegression("y ~ x + g", prior={"w": GIVEN}),
            "'w'.*'g.T.c.', 'noise_sd', 'g'",
        ),
        (lambda: ba.LogisticRegression("up ~ x", prior={"X": GIVEN}), "Did you mean 'x'"),
        (lambda: ba.GLM("y ~ (1 | g)", prior={"g": GIVEN}), r"sd\(Intercept \| g\)"),
        (lambda: ba.LinearRegression("y ~ x", prior={"x": HalfNormal(1)}), "must be Normal"),
        (lambda: ba.LinearRegression("y ~ x", prior={"noise_sd": GIVEN}), "must be HalfNormal"),
        (lambda: ba.LinearRegression("y ~ x", prior={"x": 3}), "maps a parameter's name"),
        (lambda: ba.LinearRegression("y ~ g", prior={"g": GIVEN, "g[T.b]": GIVEN}), "both give"),
        (lambda: ba.LinearRegression("y + z ~ x", prior={"x": GIVEN}, noise="full"), "diagonal"),
        (lambda: ba.GLM("rating ~ x", family="ordinal", prior={"cut[0]": GIVEN}), "in order"),
        (lambda: ba.GaussianMixture(2, "y", prior={"mean[0, y]": GIVEN}), "'mean' and 'sd'"),
        (lambda: ba.GaussianClassifier("g ~ x", prior={"mean": GIVEN}), "NormalInverseWishart"),
        (lambda: Normal(0, 1, sd=1), "either sd or cov"),
        (lambda: Normal(0, sd=-1), "above zero"),
    ],
)
def test_what_can_not_be_meant_is_refused(make, message):
    with pytest.raises(ba.InputError, match=message):
        make().on(table())


@pytest.mark.parametrize(
    ("formula", "written", "name"),
    [
        ("y ~ poly(x,2) + z", "poly(x,2)", "poly(x, 2)"),
        ("y ~ np.log(x) + z", "np.log(x)", "log(x)"),
        ("y ~ `x` + z", "`x`", "x"),
    ],
)
def test_a_term_is_known_as_the_formula_wrote_it(formula, written, name):
    first, second = (ba.LinearRegression(formula, prior={key: GIVEN}) for key in (written, name))
    pd.testing.assert_frame_equal(ba.fit(first, table()).prior, ba.fit(second, table()).prior)
    pd.testing.assert_frame_equal(ba.select(first, table()).table, ba.select(second, table()).table)
    with pytest.raises(ba.InputError, match="twice"):
        ba.fit(ba.LinearRegression(formula, prior={written: GIVEN, name: GIVEN}), table())


def test_a_group_term_is_known_as_the_formula_wrote_it():
    model = ba.GLM("y ~ z + (1+z|site)", prior={"(1+z|site)": Exponential(4)})
    rows = dict(zip((own := model.on(table())).layout.labels, own.prior_marginals(), strict=True))
    assert rows["sd(z | site)"].mean == rows["sd(Intercept | site)"].mean == pytest.approx(0.25)
