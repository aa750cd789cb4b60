"""The project's frozen records as JSON and plain arrays, and back, with no pickle."""

import dataclasses
import importlib
import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data.arrays import Array
from bayesaudit.models.target import Target

# A file can name only the project's own records of plain values, and nothing that reads or runs.
_HOMES = ("models.", "data.design", "data.rows")
_NEVER = ("models.pymc_model", "models.accelerate")


def packed(value: Any) -> bytes:
    """An ``.npz`` archive, whose checksums guard every byte."""
    packer = _Packer()
    root = packer.encode(value)
    manifest = json.dumps({"records": packer.records, "root": root}).encode()
    buffer = io.BytesIO()
    np.savez(buffer, *packer.arrays, manifest=np.frombuffer(manifest, np.uint8), allow_pickle=False)
    return buffer.getvalue()


def unpacked(archive: bytes) -> Any:
    """The reverse of `packed`."""
    arrays = np.load(io.BytesIO(archive), allow_pickle=False)
    manifest = json.loads(arrays["manifest"].tobytes())
    records: list[Any] = []

    def decode(node: Any) -> Any:
        match node:
            case list():
                return tuple(map(decode, node))
            case {"list": items}:
                return list(map(decode, items))
            case {"dict": pairs}:
                return dict(decode(pairs))
            case {"array": int(position)}:
                return arrays[f"arr_{position}"]
            case {"index": labels}:
                return pd.Index(decode(labels))
            case {"record": int(position)}:
                return records[position]
            case dict():
                raise ValueError(f"it holds an unknown kind of value, {list(node)}")
        return node

    for name, fields in manifest["records"]:
        records.append(_record_type(name)(**{key: decode(node) for key, node in fields.items()}))
    return decode(manifest["root"])


def _record_type(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    if module.startswith(_HOMES) and not module.startswith(_NEVER):
        kind = getattr(importlib.import_module(f"bayesaudit.{module}"), attribute)
        is_record = isinstance(kind, type) and dataclasses.is_dataclass(kind)
        if is_record and kind.__module__ == f"bayesaudit.{module}" and not issubclass(kind, Target):
            return kind
    raise ValueError(f"'{name}' is not one of the records that a fit is made of")


class _Packer:
    """Lists each record once, after the records that it holds."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.records: list[tuple[str, dict[str, Any]]] = []
        self._seen: dict[int, tuple[Any, dict[str, int]]] = {}

    def encode(self, value: Any) -> Any:
        match value:
            case np.generic():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case tuple():
                return [self.encode(item) for item in value]
            case list():
                return {"list": self.encode(tuple(value))}
            case Mapping():
                return {"dict": self.encode(tuple(value.items()))}
            case pd.Index():
                labels = value.to_numpy()
                is_plain = labels.dtype.kind in "biufmM"
                return {"index": self.encode(labels if is_plain else [str(at) for at in labels])}
        if id(value) not in self._seen:
            self._seen[id(value)] = value, self._stored(value)
        return self._seen[id(value)][1]

    def _stored(self, value: Any) -> dict[str, int]:
        if isinstance(value, np.ndarray):
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        name = f"{type(value).__module__.removeprefix('bayesaudit.')}.{type(value).__name__}"
        fields = [field.name for field in dataclasses.fields(_record_type(name)) if field.init]
        # The user's rows are in a problem's dataset and nowhere else.
        held = {
            key: None if key == "dataset" else self.encode(getattr(value, key)) for key in fields
        }
        self.records.append((name, held))
        return {"record": len(self.records) - 1}
