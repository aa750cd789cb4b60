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

import bayesaudit as ba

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
