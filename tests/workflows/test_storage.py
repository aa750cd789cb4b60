import json
import multiprocessing
import re
import resource
import signal
import subprocess
import sys
import time

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba
from bayesaudit.io import columns
from bayesaudit.workflows.storage import netcdf


@pytest.fixture(scope="module")
def frame():
    values = np.random.default_rng(0).normal(size=(41, 2))
    return pd.DataFrame(values, columns=["x", "y"], index=[f"patient {at}" for at in range(41)])


@pytest.fixture(scope="module")
def fit(frame):
    return ba.fit(ba.LinearRegression("y ~ x"), frame, seed=0)


@pytest.fixture
def path(fit, tmp_path):
    return fit.save(tmp_path / "fit.nc")


def test_arviz_opens_the_file(fit, path):
    means = az.summary(az.from_netcdf(path), round_to="none")["mean"]

    assert means.to_numpy() == pytest.approx(fit.sample(40_000, seed=0).mean(), abs=0.015)


def test_rows_are_shared_only_on_request(fit, frame, path):
    secrets = [value.tobytes() for value in frame.to_numpy().ravel()] + [b"patient"]
    assert not any(secret in path.read_bytes() for secret in secrets)
    with pytest.raises(ba.InputError, match="does not hold its rows"):
        ba.load(path).loo()
    assert ba.load(path).loo(frame).elpd == pytest.approx(fit.loo().elpd)

    fit.save(path, rows=True)

    assert ba.load(path).loo().elpd_i.equals(fit.loo().elpd_i)


def test_loo_refuses_other_rows_than_the_training_ones(frame, path):
    for other in (frame[1:], frame.assign(y=frame.y + 0.1)):
        with pytest.raises(ba.InputError, match="Pass the training data"):
            ba.load(path).loo(other)


def test_paths_are_checked_and_may_start_at_home(fit, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert fit.save("~/fit.nc") == tmp_path / "fit.nc"
    assert ba.load("~/fit.nc").n_rows == 41
    for call in (fit.save, ba.load):
        with pytest.raises(ba.InputError, match="path of a file"):
            call(None)


def test_a_fit_is_saved_though_its_borrowed_array_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "MIN_VIEWED_CELLS", 0)
    values = np.random.default_rng(0).normal(size=(30, 2))
    fit = ba.fit(ba.LinearRegression(), (values, np.arange(30)))
    values *= 2

    assert ba.load(fit.save(tmp_path / "fit.nc")).summary().equals(fit.summary())


def flipped(name):
    def spoil(path):
        with h5py.File(path, "r+") as file:
            file[name][0, 0] += 1e-9

    return spoil


def reworded(path, old="trust", new="reject"):
    with h5py.File(path, "r+") as file:
        file["bayesaudit"].attrs["fit"] = file["bayesaudit"].attrs["fit"].replace(old, new)


def newer(path):
    with h5py.File(path, "r+") as file:
        file["bayesaudit"].attrs["format"] = 99


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1000]), "truncated"),
        (lambda path: path.write_text("x,y\n1,2\n"), "not a fit"),
        (lambda path: path.write_bytes(b""), "not a fit"),
        (
            lambda path: az.from_dict({"posterior": {"a": np.ones((1, 2))}}).to_netcdf(path),
            "not a fit",
        ),
        (lambda path: path.unlink(), "no file"),
        (newer, "format 99"),
        (flipped("bayesaudit/statistics/factor"), "damaged"),
        (flipped("bayesaudit/prior/coefficients_coefficients_basis"), "damaged"),
        (reworded, "damaged"),
    ],
)
def test_a_spoilt_file_gets_a_clear_error(path, spoil, message):
    spoil(path)

    with pytest.raises(ba.InputError, match=message):
        ba.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"LinearRegression"', '"read"', "not a known model"),
        ('"Exponential"', '"gaussian"', "not one of ba.priors"),
        ('[["`x`"]]', """[["print('ran')"]]""", "print"),
    ],
)
def test_a_file_runs_nothing_of_its_own(frame, path, old, new, message, capsys, monkeypatch):
    reworded(path, old, new)
    with h5py.File(path) as file:
        stated = file["bayesaudit"].attrs["checksum"]
    monkeypatch.setattr(netcdf, "_checksum", lambda *_: stated)

    with pytest.raises(ba.InputError, match=message):
        ba.load(path).predict(frame)

    assert capsys.readouterr().out == ""


def test_a_file_names_only_public_things(path):
    with h5py.File(path) as file:
        text = file["bayesaudit"].attrs["fit"]

    assert json.loads(text)["model"]["name"] == "LinearRegression"
    assert not re.search(r"models\.|inference\.|Problem|Posterior", text)


def test_a_full_disk_leaves_the_earlier_file_whole(fit, path):
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(ba.InputError, match="Can't write"):
            fit.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_kill_at_any_moment_leaves_a_whole_file(fit, frame, path):
    def save_for_ever():
        while True:
            fit.save(path)

    for delay in np.random.default_rng(0).uniform(0.01, 0.15, 15):
        saver = multiprocessing.get_context("fork").Process(target=save_for_ever)
        saver.start()
        time.sleep(delay)
        saver.kill()
        saver.join()

        assert saver.exitcode == -signal.SIGKILL
        assert ba.load(path).predict(frame).equals(fit.predict(frame))


def test_loading_imports_neither_pymc_nor_arviz(path):
    script = f"import sys, bayesaudit as ba; ba.load({str(path)!r}).summary(); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    assert not {"pymc", "arviz"} & set(run.stdout.split())


def test_the_draws_that_stand_for_a_wide_closed_form_do_not_swell_the_file(tmp_path):
    values = np.random.default_rng(0).normal(size=(200, 40))
    fit = ba.fit(ba.GaussianMean(), values)

    path = fit.save(tmp_path / "fit.nc")

    assert path.stat().st_size < 15e6
    assert ba.load(path).summary().equals(fit.summary())


@pytest.mark.filterwarnings("ignore::bayesaudit.InferenceWarning")
def test_an_updated_mixture_counts_every_row_left_out(tmp_path):
    table = ba.example("penguins")
    fit = ba.fit(ba.GaussianMixture(2, ["flipper_length_mm"]), table[:200], method="em", seed=0)

    updated = fit.update(table[200:])

    assert (updated.n_rows, updated.n_dropped) == (342, 2)
    with pytest.raises(ba.InputError, match="needs all its rows"):
        ba.load(fit.save(tmp_path / "fit.nc")).update(table[200:])
