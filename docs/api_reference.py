"""Print the API reference from the docstrings: `make docs` writes it to api.md."""

import ast
import dataclasses
import functools
import importlib
import inspect
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import bayesaudit as ba

RESULTS = {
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
INTERNAL = {
    "announced",
    "bind",
    "from_statistics",
    "holding",
    "on",
    "panels",
    "parameters",
    "request",
}
INTERNAL |= {"rng", "title", "problem", "solution", "posterior", "dropped_earlier", "fingerprint"}
INTERNAL |= {"findings", "leave_one_out", "seed"}


def signature(name: str, function: Any) -> str:
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def prose(text: str | None) -> str:
    return inspect.cleandoc(text or "").replace("``", "`")


def field_docs(kind: type) -> dict[str, str]:
    """The text under each field, which Python itself throws away."""
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0]
    return {
        field.target.id: text.value.value
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def members(kind: type) -> Iterator[tuple[str, str | None]]:
    if dataclasses.is_dataclass(kind):
        yield from field_docs(kind).items()
    for name, member in inspect.getmembers(kind):
        function = getattr(member, "fget", getattr(member, "func", member))
        is_ours = str(getattr(function, "__module__", "")).startswith("bayesaudit")
        if name.startswith("_") or not (is_ours and inspect.isfunction(function)):
            continue
        is_value = isinstance(member, property | functools.cached_property)
        yield (name if is_value else signature(name, member)), inspect.getdoc(member)


def entry(name: str, subject: Any, *, is_called: bool = True, has_members: bool = True) -> str:
    lines = [f"### {name}", ""]
    if is_called:
        lines += [f"`{signature(name, subject)}`", ""]
    lines += [prose(subject.__doc__), ""]
    if inspect.isclass(subject) and has_members:
        for member, text in members(subject):
            if text and member.partition("(")[0] not in INTERNAL:
                lines.append(f"- `{member}`: {' '.join(prose(text).split())}")
    return "\n".join(lines).rstrip() + "\n"


def reference() -> str:
    public = {name: getattr(ba, name) for name in ba.__all__ if name not in ("priors", "Fit")}
    errors = {name: public.pop(name) for name in ("InputError", "InferenceWarning")}
    results = [ba.Fit] + [
        getattr(importlib.import_module(f"bayesaudit.{module}"), name)
        for module, names in RESULTS.items()
        for name in names
    ]
    sections = {
        "Models and estimators": [
            entry(*each) for each in public.items() if inspect.isclass(each[1])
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
