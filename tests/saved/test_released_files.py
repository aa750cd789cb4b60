"""Files that releases saved still open, answer as they did then, and update."""

import functools
import json
from pathlib import Path

import pandas as pd
import pytest

import bayesaudit as ba
from tests.saved.catalogue import CASES, LATER, WITH_ROWS, answers, training

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.InferenceWarning")
FILES = sorted(Path(__file__).parent.glob("format-*/*.nc"))
# A refitted row was scored by the refit's draws alone, with an error of 0.05 to 0.1. It is now
# bridged, which estimates the same number more precisely.
MONTE_CARLO_ERRORS = {("format-1", "mixture-half-normal.gibbs", "loo"): 0.1}
each_file = pytest.mark.parametrize("path", FILES, ids=lambda at: f"{at.parent.name}/{at.stem}")


@functools.cache
def recorded(folder):
    return json.loads((folder / "answers.json").read_text())


def test_every_case_is_kept_in_every_format():
    for folder in {path.parent for path in FILES}:
        assert {path.stem for path in folder.glob("*.nc")} == set(CASES) == set(recorded(folder))


@each_file
def test_a_kept_file_gives_its_recorded_answers(path):
    then = recorded(path.parent)[path.stem]
    now = answers(ba.load(path), training(path.stem))

    if then["verdict"] == "reject":
        # The first release reweighted draws that it knew were not the posterior's.
        then = then | {"loo": "refused"}

    for member, answer in then.items():
        if not isinstance(answer, dict):
            assert now[member] == answer, member
            continue
        assert now[member] != "refused", member
        for column, values in answer.items():
            given, expected = pd.Series(now[member][column]), pd.Series(values)
            error = MONTE_CARLO_ERRORS.get((path.parent.name, path.stem, member), 1e-10)
            pd.testing.assert_series_equal(given, expected, rtol=1e-7, atol=error, obj=member)


@each_file
def test_a_kept_file_updates_to_the_fit_of_all_rows(path):
    fit, data = ba.load(path), training(path.stem)
    # Rows like the first, so that a basis learned from those still suits them.
    more = data[:5].assign(y=LATER["y"][:5])
    needs_rows = isinstance(fit.model, ba.GaussianMixture | ba.LogisticRegression)
    if (needs_rows or fit.method == "sgd") and path.stem not in WITH_ROWS:
        with pytest.raises(ba.InputError, match="rows"):
            fit.update(more)
        return

    updated = fit.update(more)

    assert (updated.n_rows, updated.method) == (len(data) + 5, fit.method)
    if fit.method in ("exact", "ml") and not path.stem.startswith(("polynomial", "transforms")):
        whole = ba.fit(fit.model, pd.concat([data, more]), method=fit.method)
        pd.testing.assert_frame_equal(updated.summary(), whole.summary(), rtol=1e-6, atol=1e-9)
