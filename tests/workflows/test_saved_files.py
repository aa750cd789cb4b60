"""Files that earlier releases saved still open, and predict what they did then.

After raising the format, add its files with ``python -m tests.workflows.test_saved_files``.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba
from bayesaudit.workflows.storage import FORMAT

SAVED = Path(__file__).parents[1] / "saved"
MODELS = {
    "regression": (ba.LinearRegression("log(body_mass_g) ~ bs(bill_length_mm, df=3) + sex"), {}),
    "outputs": (ba.LinearRegression("body_mass_g + bill_length_mm ~ sex"), {}),
    "mean": (ba.GaussianMean("body_mass_g"), {}),
    "mixture": (ba.GaussianMixture(2, ["flipper_length_mm"]), {"method": "gibbs", "draws": 400}),
    "logistic": (ba.LogisticRegression("sex ~ body_mass_g"), {"draws": 400}),
    "gaussian_classifier": (ba.GaussianClassifier("sex ~ body_mass_g"), {}),
    "discriminant": (ba.LinearDiscriminant("species ~ bill_length_mm"), {}),
    "proportion": (ba.Proportion("sex", success="male"), {}),
}
PENGUINS = ba.example("penguins").dropna()


def answers(fit):
    """The estimates and some predictions, as one column of numbers."""
    predicted = pd.DataFrame(fit.predict(PENGUINS[::40])).to_numpy().ravel()
    if predicted.dtype == object:
        predicted = np.unique(predicted, return_inverse=True)[1]
    return np.append(fit.summary()["mean"], predicted)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize("name", MODELS)
def test_a_kept_file_gives_its_recorded_answers(version, name):
    path = SAVED / f"format-{version}" / f"{name}.nc"

    np.testing.assert_allclose(answers(ba.load(path)), np.loadtxt(path.with_suffix(".txt")))


if __name__ == "__main__":
    (folder := SAVED / f"format-{FORMAT}").mkdir(parents=True, exist_ok=True)
    for name, (model, options) in MODELS.items():
        fit = ba.fit(model, PENGUINS, seed=0, **options)
        np.savetxt(fit.save(folder / f"{name}.nc").with_suffix(".txt"), answers(fit))
