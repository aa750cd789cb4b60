from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

import bayesaudit as ba

MODEL = ba.LinearRegression("y ~ x")
CALLS = [
    lambda *data, **options: ba.cross_validate(MODEL, *data, folds=3, **options),
    lambda *data, **options: ba.nested_cv({"a": MODEL}, *data, outer=3, inner=2, **options),
    lambda *data, **options: ba.compare({"a": MODEL}, *data, by="cv", folds=3, **options),
]


@pytest.fixture
def original():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(36, 2)), columns=["x", "y"])
    return frame.assign(site=np.repeat(list("abcdef"), 6))


@pytest.mark.filterwarnings("ignore:1 of")
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("share", [1, 0.8])
def test_groups_follow_their_labels(original, call, share):
    shuffled = original.sample(frac=share, random_state=0)
    shuffled.iloc[3, 0] = np.nan
    found, named = (call(shuffled, groups=each, seed=0) for each in (original.site, "site"))
    assert found.pointwise.equals(named.pointwise)


def test_groups_follow_the_labels_of_any_input(original, tmp_path):
    shuffled = original.sample(frac=1, random_state=0)
    shuffled.to_parquet(path := tmp_path / "rows.parquet")
    X, y = shuffled[["x"]].to_numpy(), shuffled.y
    for model, data in [
        (MODEL, path),
        (MODEL, ba.read(path, block_bytes=200)),
        (ba.fit(MODEL, shuffled), None),
        (ba.LinearRegression(), (X, y)),
        (Ridge(), (sparse.csr_array(X), y)),
    ]:
        run = partial(ba.cross_validate, model, data, folds=3, loss="squared", seed=0)
        assert run(groups=original.site).mean == run(groups=shuffled.site.to_numpy()).mean
    run = partial(ba.cross_validate, ba.LinearRegression(), (X, y.to_numpy()), folds=3, seed=0)
    assert run(groups=shuffled.site).mean == run(groups=shuffled.site.to_numpy()).mean


@pytest.mark.parametrize(
    ("index", "message"), [(range(1, 37), "no row labelled '0'"), ([0, 1] * 18, "repeated")]
)
def test_labels_that_do_not_match_are_refused(original, index, message):
    with pytest.raises(ba.InputError, match=message):
        CALLS[0](original, groups=original.site.set_axis(index))


def test_masks_of_a_split_follow_their_labels(original):
    held = original.site == "a"
    result = ba.cross_validate(MODEL, original[::-1], folds=[(~held, held)])
    assert sorted(result.pointwise.dropna().index) == list(range(6))


def test_probabilities_follow_their_labels():
    ill = pd.Series({"ann": 0.9, "bob": 0.2})
    by_class = ba.decide({"ill": ill, "well": 1 - ill[::-1]})
    assert by_class["decision"].to_dict() == {"ann": "ill", "bob": "well"}
    case = pd.Series({"ill": 0.9, "well": 0.1})
    assert list(ba.decide([case, case[::-1]])["decision"]) == ["ill", "ill"]


def test_true_values_follow_their_labels(original):
    x = original.x
    run = partial(ba.bias_variance, {"line": MODEL}, x=x, noise_sd=0.1, datasets=3, seed=0)
    for truth in (2 * x[::-1], lambda x: 2 * x.sort_values()):
        assert run(truth).table.equals(run(2 * x.to_numpy()).table)


@pytest.mark.parametrize("share", [1, 0.8])
def test_the_row_numbers_of_a_text_file_are_not_taken_for_labels(original, tmp_path, share):
    shuffled = original.sample(frac=share, random_state=0)
    shuffled.to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(ba.InputError, match="only numbered"):
        CALLS[0](path, groups=(shuffled if share == 1 else original).site)
    found, named = (
        CALLS[0](path, groups=each, seed=0) for each in (pd.read_csv(path).site, "site")
    )
    assert found.mean == named.mean
