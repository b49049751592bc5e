"""Compiles the kernels, and caches the machine code by source and CPU."""

import contextlib
import functools
import hashlib
import inspect
import logging
import threading
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, TypeVar, cast, get_args

import numba
import numpy as np
from numba import types
from numba.core import caching, codegen, compiler, registry
from numba.misc.appdirs import AppDirs
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

# Values that exist only in compiled code.
Pointer = Any
Lanes = Any
Record = Any


def _array(kind: Any, axes: int) -> Any:
    # Read-only accepts memory maps and writable arrays alike; kernels write through pointers.
    return types.Array(kind, axes, "C", readonly=True)


# The annotations of an entry point are its compiled signature.
Floats = Annotated[NDArray[np.float32], _array(types.float32, 1)]
FloatRows = Annotated[NDArray[np.float32], _array(types.float32, 2)]
Doubles = Annotated[NDArray[np.float64], _array(types.float64, 1)]
DoubleRows = Annotated[NDArray[np.float64], _array(types.float64, 2)]
Ints = Annotated[NDArray[np.int32], _array(types.int32, 1)]
IntRows = Annotated[NDArray[np.int32], _array(types.int32, 2)]
Longs = Annotated[NDArray[np.int64], _array(types.int64, 1)]
LongRows = Annotated[NDArray[np.int64], _array(types.int64, 2)]
ByteRows = Annotated[NDArray[np.int8], _array(types.int8, 2)]
Flags = Annotated[NDArray[np.bool_], _array(types.boolean, 1)]
Octets = Annotated[NDArray[np.uint8], _array(types.uint8, 1)]
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}

TRIPLE, CPU_NAME, CPU_FEATURES = registry.cpu_target.target_context.codegen().magic_tuple()


def _cache_folder() -> Path:
    # Numba watches only a function's own file, so a changed callee would go stale.
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    key = hashlib.sha256(repr((sources, numba.__version__, TRIPLE, CPU_NAME, CPU_FEATURES)).encode())
    return Path(numba.config.CACHE_DIR or AppDirs("nearcube", False).user_cache_dir, key.hexdigest()[:20])


_FOLDER = _cache_folder()


class _Locator(caching.InTreeCacheLocator):  # type: ignore[misc]
    def get_cache_path(self) -> str:
        return str(_FOLDER)


class _Results(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Results

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk only makes the next start slower.
            super().save_overload(signature, result)


class _LinkOnlyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Numba would optimise and assemble each inner kernel, and then do so again in every caller."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        # With no machine code, there is nowhere to note the function's Python environment, which kernels never use.
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


class _LinkOnlyCompiler(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, typing_context: Any, target_context: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing_context, target_context, _LinkOnlyLibrary(target_context.codegen(), "kernel"), *rest)


# No reassociation: a distance must come out the same wherever it is computed.
_OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_entries: list[Any] = []
_loading = threading.Lock()


def _hints(function: Callable[..., Any]) -> list[Any]:
    return [parameter.annotation for parameter in inspect.signature(function).parameters.values()]


def _inner(function: Function, forceinline: bool) -> Function:
    inner = {"no_cpython_wrapper": True, "_nrt": False, "pipeline_class": _LinkOnlyCompiler}
    dispatcher = numba.njit(function, forceinline=forceinline, **inner, **_OPTIONS)
    find_template = dispatcher.get_call_template

    def as_annotated(args: Any, keywords: Any) -> Any:
        # Otherwise each constant and each width of number passed would be compiled separately.
        return find_template(tuple(map(_SCALARS.get, _hints(function), args)), keywords)

    dispatcher.get_call_template = as_annotated
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """A compiled function that only other compiled functions call."""
    return _inner(function, forceinline=False)


def inline(function: Function) -> Function:
    """A kernel that is copied into its callers."""
    return _inner(function, forceinline=True)


def entry(function: Function) -> Function:
    """A compiled function that Python calls. It is loaded or compiled at its first call, and releases the GIL."""
    dispatcher = numba.njit(function, nogil=True, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # Numba's way to say that the folder is not writable.
        dispatcher._cache = _Cache(function)

    def load_as_annotated(*_: Any) -> Any:
        _load([dispatcher], _announce)
        return dispatcher

    # Numba calls this when it has no code for a call's arguments, and then calls what it returns.
    dispatcher._compile_for_args = load_as_annotated
    _entries.append(dispatcher)
    return cast(Function, dispatcher)


def warm_up(on_compile: Callable[[], None] | None = None) -> None:
    """Load every entry point imported so far; `on_compile` is called first if some are not cached."""
    _load(_entries, on_compile or _announce)


@functools.cache
def _announce() -> None:
    logging.getLogger("nearcube").warning("Nearcube is compiling its kernels for this CPU; later runs skip this")


def _load(entries: list[Any], on_compile: Callable[[], None]) -> None:
    with _loading:
        waiting = [dispatcher for dispatcher in entries if not dispatcher.overloads]
        if not all(any(_FOLDER.glob(f"*.{dispatcher.__name__}-*.nbc")) for dispatcher in waiting):
            on_compile()
        for dispatcher in waiting:
            dispatcher.compile(tuple(_SCALARS.get(hint) or get_args(hint)[1] for hint in _hints(dispatcher.py_func)))
            dispatcher.disable_compile()
