"""Files too large to hold, and Dask. ``python -m benchmarks.scale`` projects to a cluster."""

import io
import json
import logging
import math
import pickle
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import bayesaudit as ba
from bayesaudit.data.dataset import prepare
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.io.dask_frames import FAN_IN
from benchmarks.harness import Row, correlated_regression, timed, timed_process, with_peak_memory

BLOCK_ROWS, BLOCKS, COLUMNS = 100_000, 21, 50
MODEL = ba.LinearRegression("y ~ .")

PEER = """
import sys, pandas
from sklearn.linear_model import BayesianRidge
data = getattr(pandas, "read_" + sys.argv[1].rsplit(".")[-1])(sys.argv[1])
y = data.pop("y")
print(BayesianRidge().fit(data, y).coef_[0])
"""


def block() -> pa.Table:
    predictors, response = correlated_regression(BLOCK_ROWS, COLUMNS)
    return pa.table({"y": response, **{f"x{k}": column for k, column in enumerate(predictors.T)}})


@contextmanager
def large_file(kind: str, blocks: int = BLOCKS) -> Iterator[Path]:
    """One block of rows, written many times over: 2 GB as CSV."""
    table = block()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"rows.{kind}"
        if kind == "parquet":
            pyarrow.parquet.write_table(
                pa.concat_tables([table] * blocks), path, use_dictionary=False
            )
        else:
            pyarrow.csv.write_csv(table, text := io.BytesIO())
            header, _, body = text.getvalue().partition(b"\n")
            with path.open("wb") as file:
                file.writelines([header, b"\n", *[body] * blocks])
        yield path


def _file_row(kind: str, target: float) -> Row:
    with large_file(kind) as path:
        program = str(Path(sys.executable).with_name("bayesaudit"))
        command = (program, "fit", str(path), "--formula", "y ~ .", "--json")
        ours = timed_process(*command)
        peak = with_peak_memory(*command)[1]
        theirs = timed_process(sys.executable, "-c", PEER, str(path))
        size = path.stat().st_size
    slope = json.loads(ours.result)["summary"]["x0"]
    assert abs(slope["mean"] - float(theirs.result)) < 0.1 * slope["sd"]
    return Row(
        f"bayesaudit fit, {size / 1e9:.1f} GB of {kind}, whole process",
        f"pandas.read_{kind}, then BayesianRidge",
        theirs,
        ours,
        target,
        note=f"peak memory {peak / 1e9:.2f} GB (target: under 1)",
    )


def csv_file() -> Iterator[Row]:
    yield _file_row("csv", 2)


def parquet_file() -> Iterator[Row]:
    yield _file_row("parquet", 3)


@contextmanager
def cluster(workers: int) -> Iterator[Any]:
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=workers, silence_logs=logging.CRITICAL, **options) as local,
        Client(local) as client,
    ):
        yield client


def dask_workers() -> Iterator[Row]:
    import dask.dataframe as dd

    timings = []
    with large_file("csv") as path:
        frame = dd.read_csv(path)
        for workers in (1, 2):
            with cluster(workers):
                timing = timed(lambda: ba.fit(MODEL, frame), repeats=2, budget=15)
            timings.append(replace(timing, result=timing.result.log_evidence().value))
    assert math.isclose(timings[0].result, timings[1].result, rel_tol=1e-12)
    yield Row("Dask, two single-threaded workers, 2 GB of CSV", "one such worker", *timings, 1.7)


JOBS = [csv_file, parquet_file, dask_workers]


def project_to_a_cluster(partitions: int = 2000) -> None:
    """Measure each cost of a fit on Dask, and add them up for more workers than are here."""
    import dask.dataframe as dd

    table = block().to_pandas()
    summary = prepare(table, MODEL.request).reduce(
        SufficientStatistics.of_rows, SufficientStatistics.merged
    )
    merge = timed(lambda: summary.merged(summary)).seconds
    with large_file("csv", 4) as path, cluster(1):
        frame = dd.read_csv(path, blocksize=path.stat().st_size // 4)
        work = timed(lambda: ba.fit(MODEL, frame)).seconds / frame.npartitions
        # The scheduler runs in this process, so its processor time is what workers can't share.
        crumbs = dd.from_pandas(table.iloc[: 2 * partitions, :2], npartitions=partitions)
        started = time.process_time()
        ba.fit(MODEL, crumbs)
        overhead = (time.process_time() - started) / partitions
        read = path.stat().st_size / frame.npartitions
    sent = len(pickle.dumps(summary))
    print(f"a partition: {read / 1e6:.0f} MB read in {work:.2f} s, {sent} bytes sent")
    print(f"a merge: {merge * 1e3:.2f} ms; scheduling a partition: {overhead * 1e3:.1f} ms")
    levels = math.ceil(math.log(partitions, FAN_IN))
    workers = np.array([1, 10, 100])
    serial = partitions * overhead + levels * (FAN_IN - 1) * merge
    seconds = np.ceil(partitions / workers) * work + serial
    for count, total in zip(workers, seconds, strict=True):
        print(f"{partitions} partitions, {count} workers: {total:.0f} s, {seconds[0] / total:.0f}x")


if __name__ == "__main__":
    project_to_a_cluster()
