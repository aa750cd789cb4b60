import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba

PENGUINS = ba.example("penguins").dropna()
NEW = PENGUINS[::60]
COLUMNS = ["flipper_length_mm", "bill_length_mm"]
MODELS = [
    (ba.LinearRegression("body_mass_g ~ flipper_length_mm"), ["body_mass_g"]),
    (ba.LinearRegression("log(body_mass_g) ~ flipper_length_mm + sex"), ["body_mass_g"]),
    (ba.LinearRegression("body_mass_g + year ~ flipper_length_mm"), ["body_mass_g", "year"]),
    (ba.GaussianMean("body_mass_g"), ["body_mass_g"]),
    (ba.LogisticRegression("sex ~ body_mass_g", prior=ba.priors.Flat()), ["sex"]),
]


@pytest.mark.filterwarnings("ignore::bayesaudit.InferenceWarning")
@pytest.mark.parametrize(("model", "responses"), MODELS)
def test_new_rows_need_no_response(model, responses, tmp_path):
    method = "laplace" if isinstance(model, ba.LogisticRegression) else "exact"
    fit = ba.fit(model, PENGUINS, method=method, seed=0)
    expected = fit.simulate(NEW, seed=0)
    gaps = NEW.assign(**{name: NEW[name].where(np.arange(len(NEW)) % 2 > 0) for name in responses})
    absent = NEW.drop(columns=responses)
    absent.to_csv(tmp_path / "new.csv", index=False)

    assert expected[responses].notna().all(axis=None)
    pd.testing.assert_frame_equal(fit.simulate(gaps, seed=0), expected)
    pd.testing.assert_frame_equal(fit.simulate(absent, seed=0), expected, check_like=True)
    from_file = fit.simulate(tmp_path / "new.csv", seed=0)
    assert from_file[responses].to_numpy().tolist() == expected[responses].to_numpy().tolist()


def test_a_row_with_a_missing_predictor_gets_no_response():
    fit = ba.fit(MODELS[0][0], PENGUINS)

    drawn = fit.simulate({"flipper_length_mm": [180, np.nan, 230]}, seed=0)["body_mass_g"]

    assert drawn.isna().tolist() == [False, True, False]
    assert drawn[0] < drawn[2]


@pytest.mark.parametrize("response", ["body_mass_g", ["body_mass_g", "year"]])
@pytest.mark.parametrize("given_as", [np.asarray, lambda table: table])
def test_a_fit_of_arrays_simulates_from_x_alone(response, given_as):
    x, y = given_as(PENGUINS[COLUMNS]), given_as(PENGUINS[response])
    fit = ba.fit(ba.LinearRegression(), (x, y))

    _, drawn = fit.simulate(x, seed=0)

    assert type(drawn) is type(y)
    np.testing.assert_array_equal(drawn, fit.simulate((x, y), seed=0)[1])
