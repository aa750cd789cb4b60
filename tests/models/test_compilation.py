"""The disk cache of compiled code never changes an answer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bayesaudit

PACKAGE = Path(bayesaudit.__file__).parent
EVIDENCE = """
import numpy as np, bayesaudit as ba
y = np.random.default_rng(0).normal(size=30)
prior = ba.priors.Normal(0, 1, noise=ba.priors.HalfNormal(2))
model = ba.GaussianMean(prior=prior)
print(ba.fit(model, y, method="laplace", seed=0).log_evidence().value)
"""
DRAWS = """
import bayesaudit as ba
model = ba.LogisticRegression("sex ~ body_mass_g + bill_depth_mm + species")
print(ba.fit(model, ba.example("penguins").dropna(), seed=1).summary()["mean"].tolist())
"""


def printed(script, **environment):
    settings = os.environ | {name: str(value) for name, value in environment.items()}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def installed(folder):
    shutil.copytree(PACKAGE, folder / "bayesaudit", ignore=shutil.ignore_patterns("__pycache__"))
    return folder / "bayesaudit"


@pytest.mark.slow
def test_an_upgrade_of_a_callee_is_compiled_afresh(tmp_path):
    package = installed(tmp_path)
    settings = {"PYTHONPATH": tmp_path, "NUMBA_CACHE_DIR": tmp_path / "cache"}
    before = float(printed(EVIDENCE, **settings))
    assert list((tmp_path / "cache").rglob("*.nbc"))

    with (package / "models" / "priors" / "noise.py").open("a") as source:
        source.write(
            "\n\ndef log_sd_density(form, log_sd):\n    return -log_sd * log_sd, -2 * log_sd\n"
        )

    upgraded = printed(EVIDENCE, **settings)
    assert abs(float(upgraded) - before) > 0.1
    assert upgraded == printed(EVIDENCE, **settings | {"NUMBA_CACHE_DIR": tmp_path / "empty"})


@pytest.mark.slow
def test_it_compiles_without_a_cache_where_nothing_is_writable(tmp_path):
    # A file in a folder's place stops root too, as permissions would not.
    for folder in [path for path in installed(tmp_path).rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()
    (blocked := tmp_path / "blocked").touch()
    homeless = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked)

    assert printed(EVIDENCE, PYTHONPATH=tmp_path, **homeless) == printed(EVIDENCE)


@pytest.mark.slow
def test_a_seed_gives_the_same_draws_on_the_compiling_run_and_on_a_cached_one(tmp_path):
    assert printed(DRAWS, NUMBA_CACHE_DIR=tmp_path) == printed(DRAWS, NUMBA_CACHE_DIR=tmp_path)
