"""Numba's decorators, with a disk cache that is keyed on every source that a function uses.

Numba's own cache checks only the function's file. It would keep an old callee after an upgrade,
and it raises where no folder is writable.
"""

import functools
import hashlib
import inspect
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import caching, ccallback
from numba.misc.appdirs import user_cache_dir

_PACKAGE = __name__.partition(".")[0]


def jit(function: Any = None, /, **options: Any) -> Any:
    """`numba.njit`, cached on disk where that is possible."""
    if function is None:
        return functools.partial(jit, **options)
    # A callee that is not inlined has two copies, which round differently under fastmath. Which of
    # them runs would depend on what was loaded first, and so would a seed's draws.
    dispatcher = numba.njit(forceinline=True, **options)(function)
    dispatcher._cache = _OptionalCache(function, options)
    return dispatcher


def cfunc(signature: Any, **options: Any) -> Callable[[Any], Any]:
    """`numba.cfunc`, cached on disk where that is possible. It compiles at once."""

    def decorate(function: Any) -> Any:
        compiled = ccallback.CFunc(function, (signature.args, signature.return_type), {}, options)
        compiled._cache = _OptionalCache(function, options)
        compiled.compile()
        return compiled

    return decorate


def source_digest(function: FunctionType) -> str:
    """A hash of this package's files and constants that the function reaches, through any calls."""
    digest, seen, waiting = hashlib.sha256(), {function}, [function]
    while waiting:
        caller = waiting.pop()
        digest.update(_file_digest(inspect.getfile(caller)))
        for value in _referenced(caller):
            # A dispatcher holds its Python function as py_func, and an intrinsic as _defn.
            callee = getattr(value, "py_func", None) or getattr(value, "_defn", value)
            if isinstance(callee, FunctionType):
                if callee.__module__.partition(".")[0] == _PACKAGE and callee not in seen:
                    seen.add(callee)
                    waiting.append(callee)
            elif isinstance(value, int | float | tuple | np.ndarray):
                digest.update(pickle.dumps(value))
    return digest.hexdigest()


def _referenced(function: FunctionType) -> list[Any]:
    """The globals that it names, and the attributes that it names of this package's modules."""
    names = list(_global_names(function.__code__))
    values = [function.__globals__.get(name) for name in names]
    own = [each for each in values if inspect.ismodule(each) and _PACKAGE in each.__name__]
    return values + [vars(module).get(name) for module in own for name in names]


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


@functools.cache
def _file_digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


@functools.cache
def _folder() -> str | None:
    """The first writable one of NUMBA_CACHE_DIR, the installation and the user's cache."""
    beside = Path(__file__).parent / "__pycache__"
    for parent in filter(None, (numba.config.CACHE_DIR, beside, user_cache_dir("numba"))):
        with suppress(OSError):
            (folder := Path(parent, _PACKAGE)).mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return str(folder)
    return None


class _OptionalCache(caching.NullCache):
    """Opens the disk cache on first use, when the function's callees have all been defined."""

    def __init__(self, function: FunctionType, options: dict[str, Any]) -> None:
        self._function, self._options = function, options

    @functools.cached_property
    def _disk(self) -> Any:
        if (folder := _folder()) is None:
            return caching.NullCache()
        flags = {name: sorted(v) if isinstance(v, set) else v for name, v in self._options.items()}
        key = hashlib.sha256(f"{source_digest(self._function)}{flags}".encode()).hexdigest()[:24]

        class Locator(caching._CacheLocator):
            from_function = classmethod(lambda cls, function, path: cls())

            def get_cache_path(self) -> str:
                return folder

            def get_source_stamp(self) -> str:
                return key

            get_disambiguator = get_source_stamp

        class Implementation(caching.CompileResultCacheImpl):
            _locator_classes = (Locator,)

        class Cache(caching.FunctionCache):
            _impl_class = Implementation

        return Cache(self._function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        return self._disk.load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs a compilation, not the fit
            self._disk.save_overload(signature, compiled)
