import tracemalloc

import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")
CLASSIFIERS = [ba.LogisticRegression, ba.GaussianClassifier, ba.LinearDiscriminant]


def responses():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    successes = rng.binomial(9, 1 / (1 + np.exp(-x)))
    columns = {"share": successes / 10, "price": rng.integers(300, size=60), "stars": successes / 2}
    return pd.DataFrame({"x": x, **columns})


@pytest.mark.parametrize("family", CLASSIFIERS)
@pytest.mark.parametrize(("name", "remedy"), [("share", "binomial"), ("price", "LinearRegression")])
def test_numbers_are_not_classes_unless_the_formula_says_so(family, name, remedy):
    data = responses()
    for model, given in (family(f"{name} ~ x"), data), (family(), (data[["x"]], data[name])):
        with pytest.raises(ba.InputError, match=remedy):
            ba.fit(model, given)

    assert len(family(f"C({name}) ~ x").on(data).design.classes) == data[name].nunique()


def test_half_stars_are_classes():
    assert 2.5 in ba.fit(ba.GaussianClassifier("stars ~ x"), responses()).classes


def test_a_proportion_of_shares_names_the_binomial():
    with pytest.raises(ba.InputError, match="binomial"):
        ba.fit(ba.Proportion("share"), responses())


def test_many_classes_are_simulated_and_scored_without_an_array_of_every_class_draw_and_row():
    rng, classes = np.random.default_rng(0), np.arange(2000) % 400
    fit = ba.fit(ba.GaussianClassifier(), (classes[:, None] + rng.normal(size=(2000, 1)), classes))
    problem, draws = fit.problem, fit.posterior.sample(rng, 50)

    tracemalloc.start()
    simulated = problem.replicate(draws, problem.rows, rng)
    scores = problem.log_likelihood(draws, problem.rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 8 * 400 * scores.size
    assert np.median(np.abs(simulated[..., 0] - classes)) <= 2
