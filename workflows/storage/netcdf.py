"""A nested dict of plain values and arrays, as JSON beside netCDF groups. There is no pickle."""

from __future__ import annotations

import dataclasses
import json
import re
import zlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.models import priors
from bayesaudit.models.state import fields_of
from bayesaudit.numerics.arrays import Array

if TYPE_CHECKING:
    import h5py
    import xarray as xr


def groups_of(
    document: Mapping[str, Any], held: Mapping[str, Array], root: str
) -> dict[str, xr.Dataset]:
    """The group ``root``, whose attribute ``fit`` is the JSON, and groups of arrays under it.

    ``held`` are arrays by their paths that the file has elsewhere. They are not written twice.
    """
    import xarray as xr

    arrays: dict[str, Array] = {}
    paths = {id(values): path for path, values in held.items()}

    def path_of(values: Array, keys: tuple[str, ...]) -> str:
        if id(values) not in paths:
            name = re.sub(r"\W+", "_", "_".join(keys[1:] or keys), flags=re.ASCII)
            path = f"{root}/{keys[0]}/{name}"
            paths[id(values)] = path = f"{path}_{len(arrays)}" if path in arrays else path
            arrays[path] = values
        return paths[id(values)]

    text = json.dumps(_plain(document, (), path_of))
    checksum = _checksum(text, {**held, **arrays})
    groups = {root: xr.Dataset(attrs={"fit": text, "checksum": checksum})}
    for path, values in arrays.items():
        group, _, name = path.rpartition("/")
        dims = [f"{name}_dim_{axis}" for axis in range(values.ndim)]
        groups.setdefault(group, xr.Dataset())[name] = dims, _numbers(values)
    return groups


def document_in(file: h5py.File, root: str) -> dict[str, Any]:
    """The reverse of `groups_of`. Lists come back as tuples, and records as dicts."""
    text, arrays = file[root].attrs["fit"], {}

    def decoded(node: Any) -> Any:
        match node:
            case list():
                return tuple(map(decoded, node))
            case {"$array": str(path), "dtype": str(dtype)}:
                arrays[path] = np.asarray(file[path][()]).view(dtype)
                return arrays[path]
            case {"$prior": str(name), **arguments}:
                return prior_named(name, decoded(arguments))
            case dict():
                return {key: decoded(value) for key, value in node.items()}
        return node

    document = decoded(json.loads(text))
    if _checksum(text, arrays) != file[root].attrs["checksum"]:
        raise ValueError("its checksum is wrong")
    return document


def prior_named(name: str, arguments: Mapping[str, Any]) -> Any:
    """One of `ba.priors`. A file can name nothing else that is called."""
    if name not in priors.__all__:
        raise ValueError(f"'{name}' is not one of ba.priors")
    return getattr(priors, name)(**arguments)


def is_plain(value: Any) -> bool:
    """Whether it is data. An option of PyMC's fitters may be code, such as an optimiser."""
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and is_plain(item) for key, item in value.items())
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return value is None or isinstance(value, str | int | float | np.generic | np.ndarray)


def _plain(value: Any, keys: tuple[str, ...], path_of: Callable[..., str]) -> Any:
    match value:
        case np.generic():
            return value.item()
        case np.ndarray():
            return {"$array": path_of(value, keys), "dtype": value.dtype.name}
        case Mapping():
            return {key: _plain(item, (*keys, str(key)), path_of) for key, item in value.items()}
        case tuple() | list():
            return [_plain(item, (*keys, str(at)), path_of) for at, item in enumerate(value)]
        case _ if dataclasses.is_dataclass(value):
            name = type(value).__name__
            tag = {"$prior": name} if name in priors.__all__ else {}
            return tag | _plain(fields_of(value), keys, path_of)
    return value


def _numbers(values: Array) -> Array:
    """netCDF has no booleans or times, so their bits are kept as integers."""
    return values.view(f"i{values.itemsize}") if values.dtype.kind in "bmM" else values


def _checksum(text: str, arrays: Mapping[str, Array]) -> str:
    total = zlib.crc32(text.encode())
    for path in sorted(arrays):
        total = zlib.crc32(np.ascontiguousarray(_numbers(arrays[path])).data, total)
    return f"{total:08x}"
