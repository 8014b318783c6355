"""As it exits, Python searches all objects for cycles several times, to free memory that goes anyway.

Those searches also run finalisers, which may flush a file. So they are left out only where none could matter.
The rest of the exit is Python's own.
"""

import atexit
import contextlib
import functools
import gc
import io
import sys
from collections.abc import Iterator
from types import GeneratorType, ModuleType
from typing import Any

from hloenv_gym.deploy.scripts.callers import is_the_user_s

_JAX = {"jax", "jaxlib"}
# Their finalisers only free memory and close descriptors, as the end of the process does.
_ONLY_FREEING = ("jax.", "jaxlib.", "llvmlite.", "subprocess.", "multiprocessing.connection.", "_socket.")
# Their compiled types hold memory and nothing else. Files have finalisers, and are seen by those.
_INERT = {*_JAX, "nanobind", "ml_dtypes", "numpy", "pandas", "scipy", *sys.stdlib_module_names}
_INERT -= {"sqlite3", "_sqlite3", "_dbm", "_gdbm"}
_MOST_HELD = 100_000  # objects; a longer look costs what it could save
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


def shorten_teardown() -> None:
    atexit.register(_at_exit)  # the first to register is the last to run


def _at_exit() -> None:
    with contextlib.suppress(Exception):
        if "jax" in sys.modules and next(_reasons_to_collect(), None) is None:
            gc.freeze()


def _reasons_to_collect() -> Iterator[type]:
    everything = gc.get_objects()
    kinds = set(filter(_is_finalised, set(map(type, everything))))
    yield from (type(each) for each in everything if type(each) in kinds and _has_work_left(each))
    yield from _opaque_things_of_the_program()


def _is_finalised(kind: type) -> bool:
    if _package(kind) == "nanobind":  # it reports the classes that were not freed, unless they are jaxlib's
        return issubclass(kind, type)
    owners = (f"{base.__module__}." for base in kind.__mro__ if "__del__" in vars(base))
    return any(not each.startswith(_ONLY_FREEING) for each in owners)


def _has_work_left(thing: Any) -> bool:
    kind = type(thing)
    if kind is GeneratorType:
        return thing.gi_suspended and is_the_user_s(thing.gi_code.co_filename)
    if kind in (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO):
        return not (thing.closed or any(thing is each for each in _standard_streams()))
    if issubclass(kind, type):
        return _package(thing) not in (*_JAX, "nanobind")
    return kind not in (io.StringIO, io.BytesIO)


def _standard_streams() -> Iterator[object]:
    """Python flushes them itself, unless the program has put others in their place."""
    for name in ("stdin", "stdout", "stderr"):
        if (stream := getattr(sys, name)) is getattr(sys, f"__{name}__") and stream:
            yield from (stream, stream.buffer, getattr(stream.buffer, "raw", None))


def _opaque_things_of_the_program() -> Iterator[type]:
    """A compiled type's destructor cannot be seen. Here are such objects that the program's modules hold."""
    modules = [each for each in list(sys.modules.values()) if issubclass(type(each), ModuleType)]
    spaces = [object.__getattribute__(each, "__dict__") for each in modules]  # a lazy module stays unloaded
    level = [each for each in spaces if _is_the_programs(each)]
    names, seen = {each.get("__name__") for each in level}, set(map(id, [*spaces, sys.modules]))
    while level:
        if len(held := gc.get_referents(*level)) + len(seen) > _MOST_HELD:
            yield object
            return
        found = {id(each): each for each in held if id(each) not in seen}
        seen.update(found)
        level = [
            each for each in found.values() if not issubclass(type(each), type) or each.__module__ in names
        ]
        yield from filter(_is_opaque, set(map(type, level)))


@functools.cache
def _is_opaque(kind: type) -> bool:
    for base in kind.__mro__:
        is_compiled = base.__flags__ & _IMMUTABLE_TYPE or type(vars(base).get("__new__")) is type(len)
        is_unnamed = base.__flags__ & _HEAP_TYPE and _package(base) == "builtins"
        if is_compiled and (is_unnamed or _package(base) not in _INERT):
            return True
    return False


def _is_the_programs(space: dict[str, Any]) -> bool:
    path = space.get("__file__")
    return space.get("__name__") == "__main__" or (isinstance(path, str) and is_the_user_s(path))


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]
