import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from sklearn import datasets, linear_model

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.models import priors
from tests.models.linear.declared import check_target

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")

DIABETES = datasets.load_diabetes(return_X_y=True, scaled=False)


def coefficients(fit):
    return fit.summary()["mean"].drop("noise_sd").to_numpy()


def table(rows=25):
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, rows))
    return pd.DataFrame(
        {"x": x + 2, "z": x + z, "y": 1 + x + noise, "w": rng.uniform(0.5, 2, rows)}
    )


@pytest.mark.parametrize("lam", [0.1, 300.0, 1e5])
@pytest.mark.parametrize("rows", [8, 442])
def test_ridge_and_lasso_are_those_of_scikit_learn(lam, rows):
    data = DIABETES[0][:rows], DIABETES[1][:rows]
    peers = {
        priors.Ridge(lam): linear_model.Ridge(lam, solver="svd"),
        priors.Lasso(lam): linear_model.LassoLars(lam / (2 * rows)),
    }
    if rows > 10:
        peers[priors.Lq(lam, 1)] = linear_model.Lasso(lam / (2 * rows), tol=1e-14, max_iter=10**6)
    for prior, peer in peers.items():
        fit = ba.fit(ba.LinearRegression(prior=prior), data)
        expected = [peer.fit(*data).intercept_, *peer.coef_]
        assert fit.method == "map"
        np.testing.assert_allclose(coefficients(fit), expected, rtol=1e-6, atol=1e-9)


def test_weights_and_a_missing_intercept_are_those_of_scikit_learn():
    frame = table()
    fit = ba.fit(ba.LinearRegression("y ~ 0 + x + z", prior=priors.Lasso(9), weights="w"), frame)
    peer = linear_model.Lasso(9 / (2 * frame.w.sum()), fit_intercept=False, tol=1e-14)
    peer.fit(frame[["x", "z"]], frame.y, sample_weight=frame.w)
    np.testing.assert_allclose(coefficients(fit), peer.coef_, atol=1e-9)


@pytest.mark.parametrize("q", [1.5, 2, 4])
def test_least_squares_under_the_reported_constraint_gives_the_same_fit(q):
    frame = table()
    fit = ba.fit(ba.LinearRegression("y ~ x + z", prior=priors.Lq(20, q)), frame)
    design = np.column_stack([np.ones(len(frame)), frame.x, frame.z])
    bound = {"type": "ineq", "fun": lambda w: fit.constraint - (np.abs(w[1:]) ** q).sum()}
    best = optimize.minimize(
        lambda w: ((frame.y - design @ w) ** 2).mean(),
        np.full(3, 0.1),
        constraints=bound,
        tol=1e-14,
    )
    np.testing.assert_allclose(coefficients(fit), best.x, atol=1e-5)


@pytest.mark.parametrize("q", [0.5, 1, 2, 4])
def test_a_path_runs_from_almost_nothing_to_least_squares(q):
    fit = ba.fit(ba.LinearRegression(prior=priors.Lq(50, q)), DIABETES)
    path = fit.path()
    free = coefficients(ba.fit(ba.LinearRegression(), DIABETES, method="ml"))
    assert path["constraint"].is_monotonic_increasing
    assert np.linalg.norm(path.iloc[0, 1:-1]) < 0.03 * np.linalg.norm(free[1:])
    assert np.linalg.norm(path.iloc[-1, 1:-1] - free[1:]) < 0.05 * np.linalg.norm(free[1:])
    np.testing.assert_allclose(fit.path([50]).iloc[0], [*coefficients(fit), fit.constraint])
    assert any("local optimum" in reason for reason in fit.reasons) == (q < 1)


@pytest.mark.parametrize(
    "model",
    [
        ba.LinearRegression("y ~ x + z", prior=priors.Ridge(3)),
        ba.LinearRegression("y ~ x + z", prior=priors.Lasso(3), weights="w"),
        ba.LinearRegression("y ~ 0 + x + z", prior=priors.Lq(3, 0.5)),
        ba.LinearRegression("y ~ x + z", prior=priors.Lq(3, 4), noise_sd=2),
    ],
)
def test_the_kernel_equals_the_declaration(model):
    check_target(model.on(table()))


@pytest.mark.parametrize("prior", [priors.Ridge(3), priors.Lq(3, 4)])
def test_the_penalised_fit_is_the_mode_of_the_declared_density(prior):
    from bayesaudit.inference.engines.map import run

    problem = ba.LinearRegression("y ~ x + z", prior=prior).on(table())
    climbed, solved = (
        solver(problem, None) for solver in (run, methods_for(problem).solvers()["map"])
    )
    np.testing.assert_allclose(
        *(each.posterior.draws["coefficients"] for each in (climbed, solved)), atol=1e-6
    )


def test_a_ridge_has_the_mode_of_its_noise_and_predicts_by_generalised_cross_validation():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 12)), rng.normal(size=30)
    model = ba.LinearRegression(prior=priors.Ridge(2))
    fit, exact = ba.fit(model, (x, y)), ba.fit(model, (x, y), method="exact")

    sd = fit.summary().loc["noise_sd", "mean"]
    assert exact.posterior.marginal_density(13, sd * np.array([0.999, 1, 1.001])).argmax() == 1
    centred = x - x.mean(axis=0)
    rest = (
        np.eye(30)
        - 1 / 30
        - centred @ np.linalg.solve(centred.T @ centred + 2 * np.eye(12), centred.T)
    )
    assert fit.predict(x)["sd"][0] ** 2 == pytest.approx(
        30 * (rest @ y) @ (rest @ y) / rest.trace() ** 2
    )


@pytest.mark.parametrize(
    "prior", [priors.Ridge(1), priors.Lasso(1), priors.Lasso(20), priors.Lq(1, 1.5)]
)
@pytest.mark.parametrize(("rows", "columns", "outputs"), [(50, 200, 1), (100, 60, 1), (50, 80, 2)])
def test_the_band_covers_new_rows_when_the_slopes_are_many(prior, rows, columns, outputs):
    rng, covered = np.random.default_rng(0), []
    model = ba.LinearRegression(prior=prior, noise="diagonal")
    for _ in range(5):
        x = rng.normal(size=(rows + 200, columns))
        y = (2 * x[:, :1] - x[:, 1:2] + rng.normal(size=(len(x), outputs))).squeeze()
        band = ba.fit(model, (x[:rows], y[:rows])).predict(x[rows:])
        covered.append(abs(band["mean"] - y[rows:]) < 1.96 * band["sd"])
        assert np.max(band["sd"]) < 2 * y.std()
    assert np.mean(covered) > 0.9


@pytest.mark.parametrize(("lam", "q"), [(20, 1), (10, 0.5), (5, 4)])
def test_nuts_gives_the_posterior_that_a_grid_gives(lam, q):
    frame = table()
    fit = ba.fit(
        ba.LinearRegression("y ~ x + z", prior=priors.Lq(lam, q)), frame, method="nuts", seed=0
    )
    # With the intercept and σ integrated out, the density is a power of the penalised squares.
    axis, centred = np.linspace(-2.5, 2.5, 1000), frame - frame.mean()
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    columns = centred[["x", "z"]].to_numpy()
    squares = centred.y @ centred.y - 2 * grid @ (centred.y.to_numpy() @ columns)
    squares += ((grid @ (columns.T @ columns)) * grid).sum(1) + lam * (np.abs(grid) ** q).sum(1)
    weights = squares ** (-(len(frame) - 1 + 4 / q) / 2)
    mean = weights @ grid / weights.sum()
    sd = np.sqrt(weights @ (grid - mean) ** 2 / weights.sum())
    found = fit.summary().loc[["x", "z"]]
    assert fit.verdict == "trust", fit.reasons
    assert (abs(found["mean"] - mean) < 4 * sd / np.sqrt(found["ess_bulk"])).all()
    np.testing.assert_allclose(found["sd"], sd, rtol=0.1)


@pytest.mark.parametrize("prior", [priors.Ridge(3), priors.Lasso(3)])
def test_a_penalty_has_no_evidence_and_no_prior_draws(prior):
    model = ba.LinearRegression("y ~ x + z", prior=prior)
    with pytest.raises(ba.InputError, match="improper"):
        ba.fit(model, table()).log_evidence()
    with pytest.raises(ba.InputError, match="improper"):
        model.simulate(table())


@pytest.mark.parametrize("prior", [priors.Ridge(3), priors.Lasso(3), priors.Lq(3, 0.5)])
def test_an_origin_or_a_constant_column_changes_no_slope(prior):
    plain = ba.fit(ba.LinearRegression("y ~ x + z", prior=prior), table())
    frame = table().assign(x=lambda d: d.x + 1e9, k=0.1)
    moved = ba.fit(ba.LinearRegression("y ~ x + z + k", prior=prior), frame)
    np.testing.assert_allclose(coefficients(moved)[1:], [*coefficients(plain)[1:], 0], atol=1e-6)
