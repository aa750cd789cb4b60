"""Every public name documents its parameters, and has an example that runs."""

import doctest
import inspect
import re

import pytest

import bayesaudit as ba
from bayesaudit.models.problem import Model

PUBLIC = {name: getattr(ba, name) for name in ba.__all__ if name != "priors"}
PUBLIC |= {f"priors.{name}": getattr(ba.priors, name) for name in ba.priors.__all__}


def methods(kind):
    """Those that users call. The hooks that a family fills in for the package are left out."""
    hooks = {"bind", "on", "restored"}
    for name, member in vars(kind).items():
        if inspect.isfunction(member) and not name.startswith("_") and name not in hooks:
            yield f"{kind.__name__}.{name}", member


METHODS = dict(
    pair for kind in (*ba.Fit.__mro__[:-1], Model, ba.DiscreteNetwork) for pair in methods(kind)
)


def arguments(documented):
    if isinstance(documented, type) and issubclass(documented, Exception | ba.Fit):
        return []
    hidden = ("self", "labels")
    return [name for name in inspect.signature(documented).parameters if name not in hidden]


@pytest.mark.parametrize("name", PUBLIC | METHODS)
def test_it_documents_each_parameter_and_its_example_runs(name, tmp_path, monkeypatch):
    documented = (PUBLIC | METHODS)[name]
    text = inspect.getdoc(documented)
    section = text.partition("Parameters\n----------\n")[2].partition("\n---")[0]
    described = re.findall(r"\w+", " ".join(re.findall(r"^(\S.*?)(?: :|$)", section, re.M)))
    assert set(arguments(documented)) <= set(described)

    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(
        text.partition("Examples\n--------\n")[2], {"ba": ba}, name, None, 0
    )
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    result = doctest.DocTestRunner(optionflags=options).run(example)
    assert result.attempted
    assert not result.failed
