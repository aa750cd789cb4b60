"""The call that made a fit, written as Python that repeats it."""

from __future__ import annotations

import dataclasses
import os
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesaudit.io.files import File
from bayesaudit.models import priors
from bayesaudit.models.problem import Model

_PACKAGES = ("bayesaudit", "numpy", "scipy", "pandas", "numba", "pymc", "pytensor", "nutpie")
_MAX_NUMBERS, _MAX_UPDATES = 2500, 20


@dataclass(frozen=True)
class Origin:
    """Plain text throughout, which holds none of the user's rows."""

    verb: str
    call: str
    """Such as ``ba.fit(model, "mass.csv", seed=1)``."""
    seed: int
    needs: tuple[str, ...] = ()
    """The names in it that stand for what can't be written down, such as a table in memory."""
    member: str = ""
    """How the fit is reached from the call's result."""
    updates: tuple[str, ...] = ()
    versions: str = ""
    """Set when it is saved. Until then they are those of this process."""

    @classmethod
    def of(cls, verb: str, data: Any, seed: int, options: Mapping[str, Any]) -> Origin:
        """Of ``ba.verb(model, data, seed=seed, **options)``."""
        needs: list[str] = []
        arguments = [_subject(verb), *([] if data is None else [_data_source(data, "data", needs)])]
        arguments += keywords({**options, "seed": seed}, needs)
        return cls(verb, f"ba.{verb}({', '.join(arguments)})", seed, tuple(needs))

    def part(self, member: str) -> Origin:
        """Of a fit within the call's result."""
        return replace(self, member=member)

    def updated(self, data: Any) -> Origin | None:
        """After `Fit.update`. None once a stream has had too many batches to list."""
        if len(self.updates) == _MAX_UPDATES:
            return None
        needs = list(self.needs)
        batch = _data_source(data, f"batch_{len(self.updates) + 1}", needs)
        return replace(self, updates=(*self.updates, batch), needs=tuple(needs))

    def settled(self) -> Origin:
        """With its versions."""
        return replace(self, versions=self.versions or installed_versions())

    def program(self, model: Any) -> tuple[str, list[str]]:
        """The lines that give it, and the names that they need."""
        needs, name = list(self.needs), _subject(self.verb)
        lines, declared = ["import bayesaudit as ba", ""], _source_or_name(model, name, needs)
        lines += [f"{name} = {declared}"] * (declared != name)
        lines.append(f"{self.verb} = {self.call}")
        lines += [f"fit = {self.verb}{self.member}"] * bool(self.member)
        lines += [f"fit = fit.update({batch})" for batch in self.updates]
        return "\n".join(lines), needs


def installed_versions() -> str:
    """Of Python, and of the packages that can change a result."""
    from importlib.metadata import PackageNotFoundError, version

    found = []
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            found.append(f"{name} {version(name)}")
    return ", ".join([*found, f"Python {platform.python_version()}"])


def keywords(options: Mapping[str, Any], needs: list[str]) -> list[str]:
    """Python for each option that is set."""
    return [
        f"{name}={_source_or_name(value, name, needs)}"
        for name, value in options.items()
        if not (value is None or (isinstance(value, str) and value == "auto"))
    ]


def _subject(verb: str) -> str:
    return "models" if verb == "compare" else "model"


def _source_or_name(value: Any, name: str, needs: list[str]) -> str:
    """Python for a value; or else ``name``, which is then added to ``needs``."""
    try:
        return _source(value)
    except TypeError:
        needs.append(name)
        return name


def _data_source(data: Any, name: str, needs: list[str]) -> str:
    """Rows in memory are never written out."""
    return _source_or_name(data if isinstance(data, str | os.PathLike | File) else ..., name, needs)


def _source(value: Any) -> str:
    match value:
        case np.ndarray() | np.generic() if value.size <= _MAX_NUMBERS:
            return _source(value.tolist())
        case float() if not np.isfinite(value):
            return f"float('{value}')"
        case None | bool() | int() | float() | str():
            return repr(value)
        case os.PathLike():
            return repr(os.fspath(value))
        case File():
            path = repr(value.typed or value.path.name)
            options = [f"{key}={each}" for key, each in _arguments(value).items() if key != "typed"]
            return f"ba.read({', '.join([path, *options])})" if options else path
        case tuple():
            return f"({', '.join(map(_source, value))}{',' * (len(value) == 1)})"
        case list():
            return f"[{', '.join(map(_source, value))}]"
        case pd.Series() if value.size <= _MAX_NUMBERS:
            return _source(value.to_dict())
        case Mapping() if isinstance(value, dict) or not hasattr(value, "dims"):
            return f"{{{', '.join(f'{_source(k)}: {_source(v)}' for k, v in value.items())}}}"
    name = type(value).__name__
    is_public = isinstance(value, Model) or name in priors.__all__
    if not (is_public and type(value).__module__.startswith("bayesaudit.")):
        raise TypeError(name)
    first, arguments = dataclasses.fields(cast(Any, value))[:1], _arguments(value)
    leading = [arguments.pop(f.name) for f in first if f.name in arguments and not f.kw_only]
    written = ", ".join([*leading, *(f"{key}={each}" for key, each in arguments.items())])
    return f"ba.{'' if isinstance(value, Model) else 'priors.'}{name}({written})"


def _arguments(record: Any) -> dict[str, str]:
    """Python for each field of a dataclass that is not at its default."""
    found = {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        is_default = type(value) is type(field.default) and value == field.default
        if field.init and not (is_default or isinstance(value, Path)):
            found[field.name] = _source(value)
    return {name: text for name, text in found.items() if text != "{}"}
