"""Where rows come from: memory, a file, or a Dask DataFrame."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from bayesaudit.data.inputs import in_memory, library_of
from bayesaudit.data.nodes import Level


@dataclass(frozen=True)
class Wanted:
    names: tuple[str, ...] = ()
    takes_all: bool = False

    @classmethod
    def of(
        cls, uses: Iterable[tuple[str, bool]], optional: Iterable[str] = (), levels: Any = None
    ) -> Wanted:
        return cls(tuple(dict.fromkeys(name for name, _ in uses)))

    def and_the_rest(self) -> Wanted:
        return replace(self, takes_all=True)


def whole(data: Any, wanted: Wanted) -> Any:
    if isinstance(data, str | os.PathLike):
        return pd.read_parquet(data) if str(data).endswith(".parquet") else pd.read_csv(data)
    return in_memory(data.compute() if library_of(data) == "dask" else data)
