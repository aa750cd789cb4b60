"""Every case of every family, found in cases/, with the methods that it has."""

import importlib
from pathlib import Path

from bayesaudit.inference.methods import available_methods

CASES = {
    f"{path.stem}: {name}": case
    for path in sorted((Path(__file__).parent / "cases").glob("*.py"))
    for name, case in importlib.import_module(f"tests.contract.cases.{path.stem}").CASES.items()
}


def methods_of(name):
    model, data = CASES[name]()
    return available_methods(model.on(data))


def answer(member, *arguments):
    """What a member returns, or None where the fit says that it has no such thing."""
    import bayesaudit as ba

    try:
        return member(*arguments)
    except ba.InputError:
        return None
