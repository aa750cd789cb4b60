import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import solve_triangular

import bayesaudit as ba
from bayesaudit.data.dataset import StreamedDataset, prepare
from bayesaudit.inference.methods import methods_for
from bayesaudit.io.sources import FrameSource

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")

NIST = ["filip", "longley", "noint1", "noint2", "norris", "pontius"]
NIST += [f"wampler{number}" for number in range(1, 6)]


def digits(found, certified):
    """The fewest correct digits; of the absolute error where the certified value is zero."""
    errors = np.abs(np.subtract(found, certified)) / np.where(certified, np.abs(certified), 1)
    return -np.log10(max(np.max(errors), 1e-15))


def householder(design, response):
    rotation, triangle = np.linalg.qr(design)
    coefficients = solve_triangular(triangle, rotation.T @ response)
    sd = np.linalg.norm(response - design @ coefficients) / np.sqrt(len(design) - len(triangle))
    spread = solve_triangular(triangle, np.eye(len(triangle)))
    return coefficients, sd * np.linalg.norm(spread, axis=1), sd


def nist_digits(data, case):
    """Ours and Householder's worst over 50 row orders: coefficients, their sds, the residual sd."""
    if case.get("degree"):
        powers = range(1, case["degree"] + 1)
        terms, columns = (
            [f"I(x**{k})" for k in powers],
            [data.x.to_numpy(float) ** k for k in powers],
        )
    else:
        terms = [name for name in data if name != "y"]
        columns = [data[name] for name in terms]
    design = np.column_stack([np.ones(len(data))] * case["intercept"] + columns)
    certified = case["coef"], case["coef_sd"], case["residual_sd"]
    orders = [np.random.default_rng(seed).permutation(len(data)) for seed in range(50)]
    peers = [householder(design[order], data.y.to_numpy(float)[order]) for order in orders]
    theirs = np.min([list(map(digits, peer, certified)) for peer in peers], axis=0)

    formula = f"y ~ {int(case['intercept'])} + {' + '.join(terms)}"
    fit = ba.fit(ba.LinearRegression(formula), data, method="ml")
    table = fit.summary()[:-1]
    return np.array(
        list(map(digits, (table["mean"], table["sd"], fit.residual_sd), certified))
    ), theirs


@pytest.mark.parametrize("name", NIST)
def test_nist_cases_have_as_many_digits_as_householder_qr(reference, name):
    ours, theirs = nist_digits(*reference(f"nist-{name}"))
    assert (ours >= theirs - 0.5).all()


def test_the_prostate_case_gives_its_published_table(reference):
    data, case = reference("esl-prostate")
    names, published = case["predictors"], case["published"]
    data[names] = (data[names] - data[names].mean()) / data[names].std()
    train, test = data[data.train == 1], data[data.train == 0]
    fit = ba.fit(ba.LinearRegression(f"lpsa ~ {' + '.join(names)}"), train, method="ml")
    table = fit.summary()[:-1]
    assert table["mean"].round(3).tolist() == published["coef"]
    assert table["sd"].round(2).tolist() == published["coef_sd"]
    assert (table["mean"] / table["sd"]).round(2).tolist() == published["z"]
    assert round(((fit.predict(test)["mean"] - test.lpsa) ** 2).mean(), 3) == published["test_mse"]


def table(rows=50):
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, rows))
    return pd.DataFrame(
        {"x": x, "z": x + z + 4, "y": 1 + 2 * x - z + noise, "w": rng.uniform(0.2, 5, rows)}
    )


@pytest.mark.parametrize("rows", [50, 200_000])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x + z"])
def test_weighted_least_squares_is_that_of_statsmodels(formula, rows):
    import statsmodels.formula.api as smf

    frame = table(rows)
    fit = ba.fit(ba.LinearRegression(formula, weights="w"), frame, method="ml")
    peer = smf.wls(formula, frame, weights=frame.w).fit()
    np.testing.assert_allclose(
        fit.summary()[:-1], np.column_stack([peer.params, peer.bse, peer.conf_int()])
    )
    assert fit.residual_sd == pytest.approx(np.sqrt(peer.scale))
    assert fit.log_density(frame).sum() == pytest.approx(peer.llf)


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        (lambda d: 3 * d.x, "'x', 'extra'"),
        (7.0, "'extra'"),
        (lambda d: d.x - d.z + 1, "'x', 'z', 'extra'"),
    ],
)
@pytest.mark.parametrize("method", ["ml", "sgd"])
def test_a_deficient_design_gives_the_minimum_norm_and_names_the_columns(extra, named, method):
    frame = table().assign(extra=extra)
    with pytest.warns(
        ba.InferenceWarning, match=f"minimum-norm solution; it is arbitrary for {named}"
    ):
        fit = ba.fit(ba.LinearRegression("y ~ x + z + extra"), frame, method=method, seed=0)
    inverse = np.linalg.pinv(
        np.column_stack([np.ones(50), frame[["x", "z", "extra"]]]), rcond=1e-12
    )
    found = fit.summary()[:-1]
    assert (
        abs(found["mean"] - inverse @ frame.y) <= (1e-9 if method == "ml" else 0.01) * found["sd"]
    ).all()
    np.testing.assert_allclose(found["sd"], fit.residual_sd * np.linalg.norm(inverse, axis=1))
    assert fit.rank == 3


def test_more_columns_than_rows_interpolate_and_claim_no_noise():
    rng = np.random.default_rng(0)
    predictors, response = rng.normal(size=(10, 30)), rng.normal(size=10)
    fit = ba.fit(ba.LinearRegression(), (predictors, response), method="ml")
    expected = np.linalg.pinv(np.column_stack([np.ones(10), predictors])) @ response
    np.testing.assert_allclose(fit.summary()["mean"][:-1], expected)
    np.testing.assert_allclose(fit.predict(predictors)["mean"], response)
    assert fit.verdict == "reject"
    assert np.isnan(fit.residual_sd)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"x": lambda d: d.x * 1e-9, "y": lambda d: d.y * 1e9},
        {"x": lambda d: d.x + 1e6},
        {"z": lambda d: 1.0 * (d.index == 7)},
        {"y": lambda d: d.x - d.z + 1e-5 * d.y},
    ],
)
@pytest.mark.parametrize("rows", [8, 5000])
def test_sgd_reaches_least_squares_with_no_tuning(change, rows):
    frame, model = table(rows).assign(**change), ba.LinearRegression("y ~ x + z", weights="w")
    exact, found = (ba.fit(model, frame, method=method, seed=1) for method in ("ml", "sgd"))
    errors = (found.summary()["mean"] - exact.summary()["mean"]) / exact.summary()["sd"]
    assert errors.abs().max() <= 0.01
    assert found.verdict == "caution"


def test_sgd_reads_a_sorted_stream_block_by_block(monkeypatch):
    frame, model = table(3000).sort_values("x"), ba.LinearRegression("y ~ x + z")
    monkeypatch.setattr("bayesaudit.data.dataset.BLOCK_CELLS", 900)
    monkeypatch.setattr(StreamedDataset, "rows", None)
    problem = model.bind(StreamedDataset(prepare(frame, model.request).design, FrameSource(frame)))
    found = (
        methods_for(problem)
        .solvers()["sgd"](problem, np.random.default_rng(0))
        .posterior.marginals(0.9)
    )
    exact = ba.fit(model, frame, method="ml").summary()
    assert ((found.mean - exact["mean"]) / exact["sd"]).abs().max() <= 0.01


def test_sgd_says_when_it_stopped_early():
    fit = ba.fit(ba.LinearRegression("y ~ x + z"), table(), method="sgd", max_iter=1, seed=0)
    assert fit.verdict == "reject"
    assert "stopped" in fit.reasons[0]


@pytest.mark.parametrize(
    ("shared", "noise"), [(0, 0.1), (0, 0.05), (0, 1e-9), (10, 1), (20, 9), (50, 1), (1e4, 1)]
)
def test_either_side_of_extended_precision_has_as_many_digits_as_householder_qr(shared, noise):
    rng = np.random.default_rng(0)
    predictors = rng.normal(size=(2000, 6)) + shared * rng.normal(size=(2000, 1))
    response = 1 + predictors @ [1, -1, 1, -1, 1, -1] + noise * rng.normal(size=2000)
    design = np.column_stack([np.ones(2000), predictors])
    with mpmath.workdps(60):  # On integers the normal equations are formed without rounding.
        whole = np.frompyfunc(int, 1, 1)(np.column_stack([design, response]) * 2.0**100)
        products = mpmath.matrix((whole.T @ whole).tolist()) / 2**200
        inverse = products[:7, :7] ** -1
        means = inverse * products[:7, 7]
        sd = mpmath.sqrt((products[7, 7] - (products[7, :7] * means)[0]) / (2000 - 7))
        errors = [sd * mpmath.sqrt(inverse[at, at]) for at in range(7)]
        exact = [np.array(each, dtype=float) for each in (list(means), errors, sd)]

    fit = ba.fit(ba.LinearRegression(), (predictors, response), method="ml")
    found = fit.summary()["mean"][:-1], fit.summary()["sd"][:-1], fit.residual_sd
    for ours, theirs, truth in zip(found, householder(design, response), exact, strict=True):
        assert digits(ours, truth) >= min(digits(theirs, truth) - 0.5, 14)
