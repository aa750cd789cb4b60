"""Every case of every family, found in cases/, with the methods that it has."""

import importlib
from pathlib import Path

import bayesaudit as ba
from bayesaudit.inference.solve import available_methods

CASES = {
    f"{path.stem}: {name}": case
    for path in sorted((Path(__file__).parent / "cases").glob("*.py"))
    for name, case in importlib.import_module(f"tests.contract.cases.{path.stem}").CASES.items()
}
FIRST_CASES = {type(case()[0]): name for name, case in reversed(CASES.items())}.values()
"""One case for each model."""


def methods_of(name):
    model, data = CASES[name]()
    return available_methods(model.on(data))


def answer(member, *arguments):
    """What a member returns, or None where the fit says that it has no such thing."""
    try:
        return member(*arguments)
    except ba.InputError:
        return None
