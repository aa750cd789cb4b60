"""Print the API reference from the numpydoc docstrings: `make docs` writes it to api.md."""

import functools
import importlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

import bayesaudit as ba
from bayesaudit.models.problem import Model

RESULTS = {
    "workflows.base_fit": ["Fit"],
    "workflows.family_fits": ["RegressionFit", "MixtureFit", "ClassifierFit", "PyMCFit"],
    "workflows.audit": ["Audit"],
    "workflows.compare": ["Comparison"],
    "workflows.cross_validate": ["CrossValidation", "NestedCrossValidation"],
    "workflows.select": ["Selection"],
    "workflows.bias_variance": ["BiasVariance"],
    "workflows.calibrate": ["Calibration"],
    "workflows.sensitivity": ["Sensitivity"],
    "inference.solution": ["Evidence"],
}
# Members through which the package's own parts talk to each other.
INTERNAL = {"bind", "from_statistics", "on", "panels", "parameters", "request", "restored", "title"}
INTERNAL |= {"findings", "leave_one_out", "posterior", "corrected"}


def signature(name: str, function: Any) -> str:
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def markdown(docstring: str | None) -> str:
    """Each section of a docstring becomes a list, and its examples a block."""
    summary, *sections = re.split(r"^(\w+)\n-{3,}\n", inspect.cleandoc(docstring or ""), flags=re.M)
    parts = [summary.strip().replace("``", "`")]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body.strip()}\n```")
            continue
        items = re.findall(r"^(\S.*)\n?((?: +.*\n?)*)", body.replace("``", "`"), re.M)
        lines = [f"- `{head}`: {' '.join(text.split())}".rstrip(": ") for head, text in items]
        parts.append("\n".join([f"{title}:", "", *lines]))
    return "\n\n".join(parts)


def members(kind: type) -> Iterator[str]:
    """Its properties as a list, and then its methods. A family lists only its own."""
    bases = (base for base in (ba.Fit, Model) if base in kind.__mro__[1:])
    inherited = [name for base in bases for name in dir(base)]
    values, methods = [], []
    for name, member in inspect.getmembers(kind):
        function = getattr(member, "fget", getattr(member, "func", member))
        is_ours = str(getattr(function, "__module__", "")).startswith("bayesaudit")
        if name.startswith("_") or name in (*INTERNAL, *inherited) or not is_ours:
            continue
        if not (inspect.isfunction(function) and (text := inspect.getdoc(member))):
            continue
        if isinstance(member, property | functools.cached_property):
            values.append(f"- `{name}`: {' '.join(markdown(text).split())}")
        else:
            methods.append(f"#### `{signature(name, member)}`\n\n{markdown(text)}")
    yield from filter(None, ["\n".join(values), *methods])


def entry(name: str, subject: Any, *, is_called: bool = True, has_members: bool = True) -> str:
    parts = [f"### {name}", f"`{signature(name, subject)}`"] if is_called else [f"### {name}"]
    parts.append(markdown(subject.__doc__))
    if inspect.isclass(subject) and has_members:
        parts += members(subject)
    return "\n\n".join(parts) + "\n"


def reference() -> str:
    public = {name: getattr(ba, name) for name in ba.__all__ if name not in ("priors", "Fit")}
    errors = {name: public.pop(name) for name in ("InputError", "InferenceWarning")}
    results = [
        getattr(importlib.import_module(f"bayesaudit.{module}"), name)
        for module, names in RESULTS.items()
        for name in names
    ]
    shared = entry("Every model", Model, is_called=False)
    sections = {
        "Models and estimators": [
            shared,
            *(entry(*each) for each in public.items() if inspect.isclass(each[1])),
        ],
        "Priors": [
            entry(f"priors.{name}", getattr(ba.priors, name), has_members=False)
            for name in ba.priors.__all__
        ],
        "Functions": [entry(*each) for each in public.items() if not inspect.isclass(each[1])],
        "Results": [entry(kind.__name__, kind, is_called=False) for kind in results],
        "Errors": [entry(*each, is_called=False) for each in errors.items()],
    }
    head = "# API reference\n\nMade from the docstrings by `make docs`. Every name is under `ba`.\n"
    return "\n".join(
        [head, *(f"## {name}\n\n" + "\n".join(each) for name, each in sections.items())]
    )


if __name__ == "__main__":
    print(reference(), end="")
