"""Giving JAX's persistent cache a place for its entries, in a program that has chosen none.

JAX still makes the keys, and writes and loads the executables. Naming a folder in its settings would not do.
JAX writes there in place, so another process can read half an entry, and it never replaces a damaged one. It
would also ignore a folder that the program names after its first compile.
"""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Protocol

import jax

from hloenv_gym.xla import hook

_LEAST_SECONDS, _USUAL_LEAST_SECONDS = "jax_persistent_cache_min_compile_time_secs", 1.0
_Change = tuple[Any, str, Callable[..., Any]]  # a function's owner and name, and a stand-in that is given it


class Entries(Protocol):
    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, value: bytes) -> None: ...


_lent: list[Entries] = []
_foreign_passes: set[str] = set()  # the program's own, which JAX's key leaves out and a hit would skip


def is_on() -> bool:
    """Whether a compile may be answered from a persistent cache, and so skip XLA's hook."""
    return bool(jax.config.values["jax_compilation_cache_dir"]) or is_ours()


def lend(entries: Entries) -> contextlib.ExitStack:
    """Until the result is closed. It raises if JAX lacks a private name, and then changes nothing."""
    from jax._src import compilation_cache, compiler, config, traceback_util, xla_transform

    least_seconds = config.persistent_cache_min_compile_time_secs

    def write(original: Any, *args: Any, **kwargs: Any) -> None:
        is_chosen = least_seconds.value != _USUAL_LEAST_SECONDS or _LEAST_SECONDS.upper() in os.environ
        with least_seconds(0.0) if is_ours() and not is_chosen else contextlib.nullcontext():
            original(*args, **kwargs)

    changes: list[_Change] = [
        (compilation_cache, "_get_cache", lambda own, backend: entries if is_ours() else own(backend)),
        (compiler, "_cache_read", _read),
        (compiler, "_cache_write", write),
        (xla_transform._xla, "register_xla_transform", _register_pass),
    ]
    if "host_callbacks" not in inspect.signature(compiler._cache_read).parameters:
        changes.append((compiler, "_compile_and_write_cache", _with_callbacks))
    traceback_util.register_exclusion(__file__)  # as JAX hides its own frames
    with contextlib.ExitStack() as undo:
        for owner, name, stand_in in changes:
            undo.callback(setattr, owner, name, original := getattr(owner, name))
            setattr(owner, name, functools.wraps(original)(functools.partial(stand_in, original)))
        _lent.append(entries)
        undo.callback(_lent.remove, entries)
        return undo.pop_all()


def is_ours() -> bool:
    """Asked at each compile, since a program can change its settings at any time."""
    settings: Any = jax.config
    return bool(
        _lent
        and not _foreign_passes
        and settings.jax_compilation_cache_dir is None
        and settings.jax_enable_compilation_cache
        and settings.jax_compilation_cache_max_size != 0
        and not jax.distributed.is_initialized()  # hosts that compile together must all hit, or none
    )


def _read(original: Any, name: str, key: str, options: Any, *args: Any, **kwargs: Any) -> Any:
    """JAX's key leaves out a wish for XLA's dumps, which only a real compile writes."""
    flags = [os.environ.get("XLA_FLAGS", ""), *(flag for flag, _ in options.env_option_overrides)]
    if is_ours() and any("xla_dump" in each for each in flags):
        return None, None
    return original(name, key, options, *args, **kwargs)


def _register_pass(original: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    if name != hook.NAME:
        _foreign_passes.add(name)
    return original(name, *args, **kwargs)


def _with_callbacks(
    original: Any, backend: Any, module: Any, devices: Any, options: Any, callbacks: Any, name: str, key: str
) -> Any:
    """JAX 0.10.2 saves no program with callbacks, though its jaxlib can load one as later versions do.

    The executable calls them by their place in a list, and this run's list is bound when it is loaded.
    """
    from jax._src import compiler

    if not (callbacks and is_ours() and backend.platform == "cpu"):
        return original(backend, module, devices, options, callbacks, name, key)
    key += "-callbacks"  # under its own key, JAX would load it without them
    loader = SimpleNamespace(
        deserialize_executable=lambda *args: backend.deserialize_executable(*args, callbacks)
    )
    executable, _ = compiler._cache_read(name, key, options, loader, devices)
    if executable is None:
        executable = original(backend, module, devices, options, callbacks, name, key)
        compiler._cache_write(key, 0.0, name, backend, executable, ())  # type: ignore[call-arg]
    return executable
