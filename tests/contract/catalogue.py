"""Every case of every family, found in cases/, with its methods and what each must refuse."""

import functools
import importlib
import warnings
from pathlib import Path

import bayesaudit as ba
from bayesaudit import priors
from bayesaudit.inference.solve import available_methods
from bayesaudit.workflows.fitting import problem_of

CASES = {
    f"{path.stem}: {name}": case
    for path in sorted((Path(__file__).parent / "cases").glob("*.py"))
    for name, case in importlib.import_module(f"tests.contract.cases.{path.stem}").CASES.items()
}
FIRST_CASES = list({type(case()[0]): name for name, case in reversed(CASES.items())}.values())
"""One case for each model."""
WITH_DATA = [name for name, case in CASES.items() if case()[1] is not None]
"""The others hold their own data, and are not in their saved fits."""
POINT_METHODS = ("map", "ml", "sgd", "em")


@functools.cache
def problem(name):
    return problem_of(*CASES[name]())


# SMC is the slowest, and sees nothing of a model that the other engines don't.
PAIRS = [
    (name, method)
    for name in CASES
    for method in available_methods(problem(name))
    if method != "smc" or name in FIRST_CASES
]
WITH_POSTERIOR = list(dict.fromkeys(name for name, method in PAIRS if method not in POINT_METHODS))


@functools.cache
def fitted(name, method):
    """The fit and its warnings, made once for all the tests."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        return ba.fit(*CASES[name](), method=method, seed=0), caught


def table(name):
    """The case's training rows, as its fit takes new ones."""
    stem, own = name.split(": ", 1)
    if name in WITH_DATA:
        return CASES[name]()[1]
    return importlib.import_module(f"tests.contract.cases.{stem}").TABLES[own]


def reopened(name, path):
    """A saved fit, with its model if the file can't hold that."""
    return ba.load(path, model=None if name in WITH_DATA else CASES[name]()[0])


def best_method(name):
    return next(each for each in ("exact", "gibbs", "nuts") if (name, each) in PAIRS)


def is_improper(name):
    prior = getattr(CASES[name]()[0], "prior", None)
    return isinstance(prior, priors.Flat | priors.Ridge | priors.Lasso | priors.Lq)
