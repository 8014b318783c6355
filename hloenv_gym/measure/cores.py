"""Locks that give a worker a core or a GPU to itself, among all processes of the host."""

import contextlib
import fcntl
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from hloenv_gym.measure.machine import physical_core

_Name = TypeVar("_Name")

# Not TMPDIR, which differs between processes that share the same cores.
_LOCKS = Path("/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir())


@contextlib.contextmanager
def lock(name: str, *, wait: bool = True) -> Iterator[bool]:
    """Yields whether the lock is held. The system releases it when its holder dies."""
    with lock_to_pass_on(name, wait=wait) as descriptor:
        try:
            yield descriptor is not None
        finally:
            if descriptor is not None:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may hold a copy of the descriptor


@contextlib.contextmanager
def lock_to_pass_on(name: str, *, wait: bool) -> Iterator[int | None]:
    """Yields a descriptor if the lock is held. Any process that gets a copy goes on holding it."""
    path = _LOCKS / f"hloenv-gym-{name}.lock"
    try:
        descriptor = os.open(path, os.O_RDONLY)  # also works on another user's file
    except FileNotFoundError:
        _create_for_everyone(path)
        descriptor = os.open(path, os.O_RDONLY)
    try:
        held = None
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            held = descriptor
        yield held
    finally:
        os.close(descriptor)


def _create_for_everyone(path: Path) -> None:
    """Under another name first, so that no other user meets it before its mode is set."""
    private = path.with_suffix(f".{uuid.uuid4().hex}")
    private.touch()
    try:
        private.chmod(0o644)  # whatever the umask
        with contextlib.suppress(FileExistsError):
            os.link(private, path)
    finally:
        private.unlink()


@contextlib.contextmanager
def one_core(cores: Sequence[int], preferred: int) -> Iterator[int]:
    """Any free core, or else the preferred one once it is free."""
    with _one_of(lambda core: f"core-{physical_core(core)}", cores, preferred) as core:
        yield core


@contextlib.contextmanager
def one_gpu(uuids: Sequence[str], preferred: str) -> Iterator[str]:
    """Any free GPU, or else the preferred one once it is free."""
    with _one_of("gpu-{}".format, uuids, preferred) as chosen:
        yield chosen


@contextlib.contextmanager
def _one_of(lock_name: Callable[[_Name], str], names: Sequence[_Name], preferred: _Name) -> Iterator[_Name]:
    for name in (preferred, *names):
        with lock(lock_name(name), wait=False) as is_held:
            if is_held:
                yield name
                return
    with lock(lock_name(preferred)):
        yield preferred


@contextlib.contextmanager
def all_cores(cores: Sequence[int]) -> Iterator[None]:
    """A process that gives way to every other takes none, since it would hold them while it is starved."""
    if hasattr(os, "SCHED_IDLE") and os.sched_getscheduler(0) == os.SCHED_IDLE:
        cores = ()
    with contextlib.ExitStack() as stack:
        for core in sorted(
            set(map(physical_core, cores))
        ):  # in one order, so that two takers cannot deadlock
            stack.enter_context(lock(f"core-{core}"))
        yield


def pin(pid: int, core: int) -> None:
    """Move every thread of a process to one core. Where the system cannot, this does nothing."""
    threads = Path(f"/proc/{pid}/task")
    if hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(FileNotFoundError):
            for thread in os.listdir(threads):
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread), {core})
