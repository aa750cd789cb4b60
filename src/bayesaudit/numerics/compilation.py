"""Numba's decorators, which import Numba and compile only when the function is first used.

So any module may import a kernel, and an exact fit still starts quickly. The disk cache is keyed
on every source that a function uses. Numba's own checks only the function's file: it would keep an
old callee after an upgrade, and it raises where no folder is writable.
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

import numpy as np

_PACKAGE = __name__.partition(".")[0]


class Compiled:
    """A function that Python and compiled code can both call."""

    def __init__(self, function: Callable[..., Any], build: Callable[[], Any]) -> None:
        functools.update_wrapper(self, function)
        self._build, self._native = build, None

    @property
    def native(self) -> Any:
        """Numba's own object."""
        if self._native is None:
            # Numba compiles under a lock of its own, which a callee is built inside.
            from numba.core.compiler_lock import global_compiler_lock

            with global_compiler_lock:
                self._native = self._native or self._build()
        return self._native

    @property
    def address(self) -> int:
        """Of a `cfunc`."""
        return int(self.native.address)

    @property
    def _numba_type_(self) -> Any:
        from numba.core.registry import cpu_target

        native, context = self.native, cpu_target.typing_context
        context.refresh()
        return context.resolve_value_type(native)

    def __call__(self, *arguments: Any) -> Any:
        return self.native(*arguments)


def jit(function: Any = None, /, **options: Any) -> Any:
    """`numba.njit`, cached on disk where that is possible."""
    if function is None:
        return functools.partial(jit, **options)

    def build() -> Any:
        import numba

        # A callee that is not inlined has two copies, which round differently under fastmath. Which
        # of them runs would depend on what was loaded first, and so would a seed's draws.
        dispatcher: Any = numba.njit(forceinline=True, **options)(function)
        dispatcher._cache = _disk_cache(function, options)
        return dispatcher

    return Compiled(function, build)


compiled = jit(nogil=True, error_model="numpy")
"""The usual options: threads may run it, and a division by zero does not raise."""
inner = jit(error_model="numpy", _nrt=False)
"""For a function that allocates nothing. Counting its arrays' references would outweigh it."""
vectorised = inner(fastmath={"reassoc", "contract"})
"""The same, with its sums taken in any order, so that they use SIMD."""


def cfunc(signature: Any, **options: Any) -> Callable[[Any], Compiled]:
    """`numba.cfunc`, cached on disk where that is possible."""

    def build(function: FunctionType) -> Any:
        from numba.core import ccallback, sigutils

        types = sigutils.normalize_signature(signature)
        native: Any = ccallback.CFunc(function, types, {}, options)
        native._cache = _disk_cache(function, options)
        native.compile()
        return native

    return lambda function: Compiled(function, functools.partial(build, function))


def intrinsic(function: Any) -> Compiled:
    """`numba.extending.intrinsic`."""

    def build() -> Any:
        from numba import extending

        return extending.intrinsic(function)

    return Compiled(function, build)


def _source_digest(function: FunctionType) -> str:
    """A hash of this package's files and constants that the function reaches, through any calls."""
    digest, seen, waiting = hashlib.sha256(), {function}, [function]
    while waiting:
        caller = waiting.pop()
        digest.update(_file_digest(inspect.getfile(caller)))
        for value in _referenced(caller):
            callee = inspect.unwrap(value) if callable(value) else value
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
    from numba.core.config import CACHE_DIR
    from numba.misc.appdirs import user_cache_dir

    beside = Path(__file__).parent / "__pycache__"
    for parent in filter(None, (CACHE_DIR, beside, user_cache_dir("numba"))):
        with suppress(OSError):
            (folder := Path(parent, _PACKAGE)).mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return str(folder)
    return None


def _disk_cache(function: FunctionType, options: dict[str, Any]) -> Any:
    from numba.core import caching

    if (folder := _folder()) is None:
        return caching.NullCache()
    flags = {
        name: sorted(flag) if isinstance(flag, set) else flag for name, flag in options.items()
    }
    key = hashlib.sha256(f"{_source_digest(function)}{flags}".encode()).hexdigest()[:24]

    class Locator(caching._CacheLocator):
        @classmethod
        def from_function(cls, function: FunctionType, path: str) -> "Locator":
            return cls()

        def get_cache_path(self) -> str | None:
            return folder

        def get_source_stamp(self) -> str:
            return key

        get_disambiguator = get_source_stamp

    class Implementation(caching.CompileResultCacheImpl):
        _locator_classes = (Locator,)

    class Cache(caching.FunctionCache):
        _impl_class = Implementation

        def save_overload(self, signature: Any, result: Any) -> None:
            with suppress(OSError):  # a full disk costs a compilation, not the fit
                super().save_overload(signature, result)

    return Cache(function)
