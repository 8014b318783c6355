"""XLA's hook for replacing a module while it compiles.

The hook is process-wide and may run on any thread. So each of our compiles gives its module a unique
name, and every module with another name passes untouched.
"""

import contextlib
import re
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import jax.extend.xla

Transform = Callable[[bytes], bytes | None]

_NAME = re.compile(rb"hloenv_[0-9a-f]{32}")
_waiting: dict[bytes, "Interception"] = {}
_registered: set[str] = set()
_lock = threading.Lock()


@dataclass
class Interception:
    module_name: str
    transform: Transform
    fired: bool = False
    error: Exception | None = None  # what the transform raised; XLA reports only its text


def dispatch(proto: bytes) -> bytes | None:
    name = _NAME.search(proto[:128])  # the name is the proto's first field
    interception = _waiting.get(name[0]) if name else None
    if interception is None:
        return None
    interception.fired = True
    try:
        return interception.transform(proto)
    except Exception as error:
        interception.error = error
        raise


def register(platform: str) -> None:
    with _lock:
        if platform not in _registered:
            jax.extend.xla.register_hlo_module_transformation(dispatch, name="hloenv-gym", platforms=platform)
            _registered.add(platform)


@contextlib.contextmanager
def intercept(transform: Transform) -> Iterator[Interception]:
    """While open, a module compiled under the name `module_name` goes through `transform`."""
    interception = Interception(f"hloenv_{uuid.uuid4().hex}", transform)
    key = interception.module_name.encode()
    _waiting[key] = interception
    try:
        yield interception
    finally:
        del _waiting[key]


def renamed(text: str, module_name: str) -> str:
    return re.sub(r"HloModule [^,\s]+", f"HloModule {module_name}", text, count=1)
