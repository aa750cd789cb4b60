"""Whole, in blocks, by update and on a cluster, a fit is the same."""

import logging
import os
import signal
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.model_selection import KFold

import bayesaudit as ba
from bayesaudit.data.dataset import StreamedDataset
from bayesaudit.io.parquet_files import ParquetFile
from bayesaudit.models import passes

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": 1e9 + RNG.normal(size=600), "z": RNG.normal(size=600), "g": np.repeat([*"dbca"], 150)}
)
DATA["y"] = 2 * (DATA.x - 1e9) - DATA.z * (DATA.g == "a") + RNG.normal(size=600)
MODEL = ba.LinearRegression("y ~ x + g * z")


def assert_same(fit, whole):
    assert fit.n_rows == whole.n_rows
    assert fit.log_evidence().value == pytest.approx(whole.log_evidence().value, abs=1e-9, rel=0)
    pd.testing.assert_frame_equal(fit.summary(), whole.summary(), rtol=1e-9, atol=0)
    pd.testing.assert_frame_equal(fit.predict(DATA), whole.predict(DATA), rtol=0, atol=1e-9)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("model", [MODEL, ba.LinearRegression("y ~ poly(x, 3) + g * bs(z, df=4)")])
def test_blocks_of_a_file(tmp_path, kind, model):
    getattr(DATA, f"to_{kind}")(path := tmp_path / f"data.{kind}")
    fit, whole = ba.fit(model, ba.read(path, block_bytes=2000)), ba.fit(model, DATA)
    assert_same(fit, whole)
    np.testing.assert_allclose(fit.loo().elpd_i, whole.loo().elpd_i, atol=1e-9)


def test_updates_that_bring_new_categories():
    with pytest.warns(ba.InferenceWarning, match="'g' is constant"):
        fit = ba.fit(MODEL, DATA[:100])
    for start in range(100, 600, 100):
        fit = fit.update(DATA[start : start + 100])
    assert_same(fit, ba.fit(MODEL, DATA))


def test_a_cluster_also_when_a_worker_dies(tmp_path):
    def die_once(marker, tester, partition):
        if 400 in partition.index and os.getpid() != tester and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return partition

    frame = dd.from_pandas(DATA, npartitions=12)
    fatal = frame.map_partitions(
        partial(die_once, tmp_path / "died", os.getpid()), meta=frame._meta
    )
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        calm, disturbed = ba.fit(MODEL, frame), ba.fit(MODEL, fatal)
    assert (tmp_path / "died").exists()
    assert_same(calm, ba.fit(MODEL, DATA))
    pd.testing.assert_frame_equal(disturbed.summary(), calm.summary(), check_exact=True)


@pytest.fixture
def large(tmp_path, monkeypatch):
    """A file that must never be loaded. It has a category of one row, and a gross outlier."""
    data = DATA.assign(g=DATA.g.mask(DATA.index == 310, "e"), w=DATA.z + RNG.normal(size=600))
    data.loc[50, "y"] = 1e6
    data.to_parquet(tmp_path / "data.parquet")
    monkeypatch.setattr(passes, "BLOCK_CELLS", 0)
    monkeypatch.delattr(StreamedDataset, "rows")
    monkeypatch.setattr(ParquetFile, "whole", None)
    return data, ba.read(tmp_path / "data.parquet", block_bytes=4000)


@pytest.mark.parametrize(
    "model",
    [
        ba.LinearRegression("y ~ z + g"),
        ba.LinearRegression("y ~ z", prior=ba.priors.Hierarchical(1, 1)),
        *(ba.LinearRegression("w + y ~ z", noise=noise) for noise in ("full", "diagonal")),
        ba.LinearRegression("w + y ~ z", noise="isotropic"),
        ba.GaussianClassifier("g ~ z + w"),
    ],
)
def test_loo_never_loads_a_large_file(large, tmp_path, model):
    data, file = large
    whole = ba.fit(model, data)
    for loo in (ba.fit(model, file).loo(), ba.load(whole.save(tmp_path / "fit.nc")).loo(file)):
        pd.testing.assert_series_equal(
            loo.elpd_i.to_series(), whole.loo().elpd_i.to_series(), rtol=1e-8
        )


def test_nor_do_engines_comparisons_and_mixtures(large):
    data, file = large
    models = {"z": ba.LinearRegression("w ~ z"), "x": ba.LinearRegression("w ~ x")}
    for work in (
        lambda data: ba.fit(models["z"], data, method="laplace", seed=0).loo().elpd_i,
        lambda data: ba.compare(models, data).table.elpd,
        lambda data: ba.cross_validate(models["z"], data, folds=KFold(3)).pointwise,
        lambda data: ba.fit(ba.GaussianMixture(1, ["z", "w"]), data, method="vb", seed=0).means,
    ):
        np.testing.assert_allclose(work(file), work(data), rtol=1e-6)


def test_nor_does_prediction(large):
    data, file = large
    regression = ba.fit(ba.LinearRegression("w ~ z + g"), data)
    classifier = ba.fit(ba.GaussianClassifier("g ~ z + w"), data)
    for member in (regression.predict, regression.log_density, classifier.predict_proba):
        pd.testing.assert_frame_equal(
            pd.DataFrame(member(file)), pd.DataFrame(member(data)), rtol=1e-9
        )


@pytest.mark.parametrize("rows", [slice(None), slice(50, None), slice(90, 3, -2), [5, 2, 70]])
def test_predictions_from_parquet_in_blocks_keep_its_index(rows, tmp_path):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["x", "y"])
    fit, new = ba.fit(ba.LinearRegression("y ~ x"), data), data.iloc[rows]
    new.to_parquet(tmp_path / "new.parquet")

    predicted = fit.predict(ba.read(tmp_path / "new.parquet", block_bytes=100))

    pd.testing.assert_frame_equal(predicted, fit.predict(new))
