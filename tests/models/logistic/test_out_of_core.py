"""Rows that stay in their file, or on Dask, give the answers that they give in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import bayesaudit as ba
from bayesaudit.data.dataset import StreamedDataset

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr(StreamedDataset, "rows", lambda _: pytest.fail("The rows were loaded."))
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=900), rng.choice(list("abc"), 900)
    latent = x + (g == "b") + rng.logistic(size=900)
    columns = {"x": 1e4 + x, "g": g, "two": 1 * (latent > 0), "three": np.digitize(latent, [0, 2])}
    return pd.DataFrame(columns | {"far": np.append(1e6, x[1:]), "split": 1 * (x > 0)})


def in_blocks(table, folder):
    table.to_parquet(folder / "rows.parquet")
    return ba.read(folder / "rows.parquet", block_bytes=8000)


@pytest.mark.parametrize(
    ("formula", "method"),
    [
        ("two ~ x + g", "ml"),
        ("two ~ x + g", "laplace"),
        ("C(three) ~ x + g", "map"),
        ("C(three) ~ x", "laplace"),
        ("two ~ far", "map"),
        ("split ~ x + g", "map"),
    ],
)
def test_a_file_in_blocks_gives_the_same_fit(table, tmp_path, formula, method):
    whole, streamed = (
        ba.fit(ba.LogisticRegression(formula), data, method=method, seed=1)
        for data in (table, in_blocks(table, tmp_path))
    )

    columns = ["mean", "sd"]
    np.testing.assert_allclose(streamed.summary()[columns], whole.summary()[columns], rtol=1e-5)
    assert streamed.verdict == whole.verdict
    if method == "laplace":
        assert streamed.log_evidence().value == pytest.approx(whole.log_evidence().value)


def test_dask_gives_the_maximum_likelihood_of_statsmodels(table):
    fit = ba.fit(ba.LogisticRegression("two ~ x"), dd.from_pandas(table, 2), method="ml")

    peer = smf.logit("two ~ x", table).fit(disp=False)
    np.testing.assert_allclose(fit.summary()[["mean", "sd"]].T, [peer.params, peer.bse], rtol=1e-5)
    assert fit.log_likelihood == pytest.approx(peer.llf)


def test_least_squares_in_blocks_has_the_log_likelihood_of_statsmodels(table, tmp_path):
    fit = ba.fit(ba.LinearRegression("x ~ g"), in_blocks(table, tmp_path), method="ml")

    assert fit.log_likelihood == pytest.approx(smf.ols("x ~ g", table).fit().llf)


def test_separation_is_found_in_blocks(table, tmp_path):
    table.loc[table["g"] == "c", "two"] = 0

    with pytest.raises(ba.InputError, match="separable"):
        ba.fit(ba.LogisticRegression("two ~ x + g"), in_blocks(table, tmp_path), method="ml")
