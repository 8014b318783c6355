"""Standing between a program and JAX, to see its compiles and its runs. JAX has no public way to.

Every private name that this needs is here. Each function raises if one is missing, and then changes nothing.
"""

import contextlib
import functools
import inspect
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

import jax
import numpy as np

from hloenv_gym.xla.compilation import Compilation

_COMPILE_ARGUMENTS = ("computation", "compile_options", "executable_devices")
_PATIENCE = 0.01  # seconds for which a program is held up by a first call, which it may mean to work beside
_BETWEEN_LOOKS = 0.1  # of the time so far, since each costs every jitted function one call through Python


class Watcher(Protocol):
    """Of one executable. Some of its calls are waited for and timed, and the others only counted."""

    executable: Any  # to run from the next timed call on
    turns: float  # how many of the next calls are to be timed

    @property
    def most_bytes(self) -> float:
        """Of arguments that may be copied."""

    @property
    def is_slight(self) -> bool:
        """Whether it is not worth waiting for other work to end, so as to time it."""

    @property
    def may_run_on(self) -> bool:
        """Whether the program may go on while this call is timed."""

    @property
    def is_urgent(self) -> bool:
        """Whether another executable is waiting to run."""

    def wants_arguments(self) -> bool: ...

    def starts(self, arguments: tuple[np.ndarray, ...] | None) -> None:
        """Before a timed call. It may take its time, and change the executable."""

    def ran(self, executable: Any, seconds: float, arguments: tuple[np.ndarray, ...] | None) -> None: ...

    def count(self) -> None:
        """A call that was not timed."""


def intercept_compiles(handle: Callable[[Compilation], Any]) -> contextlib.ExitStack:
    """Until the result is closed, `handle` gives the executable of each compile, cached by JAX or not."""
    from jax._src import compiler, traceback_util

    original = compiler.compile_or_get_cached
    signature = inspect.signature(original)
    if missing := set(_COMPILE_ARGUMENTS) - signature.parameters.keys():
        raise TypeError(f"compile_or_get_cached takes no {', '.join(sorted(missing))}")
    for function in (intercept_compiles, Compilation.as_it_is, handle):  # as JAX hides its own frames
        traceback_util.register_exclusion(inspect.getfile(function))

    @functools.wraps(original)
    def compile_or_get_cached(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        module, options, devices = (given[name] for name in _COMPILE_ARGUMENTS)
        return handle(
            Compilation(module, options, devices, lambda used: original(**given | {"compile_options": used}))
        )

    return _replaced((compiler, "compile_or_get_cached", compile_or_get_cached))


def intercept_runs(watcher_of: Callable[[Any], Watcher | None]) -> contextlib.ExitStack:
    """Until the result is closed, each run of an executable that has a watcher is timed or counted."""
    from jax._src import pjit, tree_util
    from jax._src.interpreters import pxla

    run, fast_call = pxla.ExecuteReplicated.__call__, pxla.MeshExecutable.create_cpp_call
    fast_path, is_provisional = pjit._get_fastpath_data, pjit._need_to_rebuild_with_fdo
    caches = pjit._cpp_pjit_cache_fun_only, pjit._cpp_pjit_cache_explicit_attributes
    registry, stopwatch, this_thread = tree_util.dispatch_registry, _Stopwatch(), threading.local()
    started = looked = time.monotonic()

    def watcher_behind(holder: Any) -> Watcher | None:
        if watcher := watcher_of(getattr(holder, "xla_executable", None)):
            holder.xla_executable = watcher.executable
        return watcher

    def timed_run(self: Any, *args: Any) -> Any:
        if (watcher := watcher_behind(self)) is None:
            return run(self, *args)
        is_timed, watcher.turns = watcher.turns > 0, max(watcher.turns - 1, 0)
        if not is_timed or (watcher.is_slight and stopwatch.is_behind(args)):
            watcher.count()
            return run(self, *args)
        stopwatch.catch_up(args)
        arguments = _copied_arguments(self, args, watcher.most_bytes) if watcher.wants_arguments() else None
        watcher.starts(arguments)
        watcher_behind(self)
        executable, start = self.xla_executable, time.perf_counter()
        results = run(self, *args)
        stopwatch.time(
            results[:1],  # the outputs of one run become ready together
            lambda: watcher.ran(executable, time.perf_counter() - start, arguments),
            may_run_on=watcher.may_run_on,
        )
        return results

    def count(watcher: Watcher) -> None:
        nonlocal looked
        watcher.count()
        if watcher.turns:
            now = time.monotonic()
            if watcher.is_urgent or now - looked > _BETWEEN_LOOKS * (now - started):
                looked = now
                for cache in caches:  # nothing is traced or compiled again for that
                    cache.clear()

    # After a first call JAX goes on in C++, where only the building of a call's result can be seen.
    def counted_path(executable: Any, *args: Any, **kwargs: Any) -> Any:
        watcher, data = watcher_behind(executable), None
        this_thread.is_timing = bool(watcher and watcher.turns)
        if not this_thread.is_timing and (data := fast_path(executable, *args, **kwargs)) and watcher:
            with contextlib.suppress(Exception):  # then its calls are not counted
                counter = registry.flatten(_Counter(functools.partial(count, watcher)))[1]
                data = data._replace(out_pytree_def=counter.compose(data.out_pytree_def))
        return data

    def will_ask_again(*args: Any) -> bool:
        """Otherwise JAX would keep a call in Python for ever, once it is refused the way through C++."""
        return vars(this_thread).pop("is_timing", False) or is_provisional(*args)

    def counted_call(self: Any, *how: Any, **named: Any) -> Any:
        """For a function that was compiled ahead of time. A new C++ call makes its first run in Python."""
        watcher, call = watcher_behind(self), fast_call(self, *how, **named)
        if not (watcher and call):
            return call

        def counted(*args: Any, **kwargs: Any) -> Any:
            nonlocal call
            if watcher.turns and watcher_behind(self):
                call = fast_call(self, *how, **named)
            else:
                watcher.count()
            return call(*args, **kwargs)

        return counted

    patches = _replaced(
        (pxla.ExecuteReplicated, "__call__", timed_run),
        (pxla.MeshExecutable, "create_cpp_call", counted_call),
        (pjit, "_get_fastpath_data", counted_path),
        (pjit, "_need_to_rebuild_with_fdo", will_ask_again),
    )
    for cache in caches:
        patches.callback(cache.clear)
    patches.callback(stopwatch.catch_up, (), _PATIENCE)
    return patches


class _Counter:
    """A node of a pytree that is rebuilt as its one child, and tells that it was."""

    def __init__(self, tell: Callable[[], None]) -> None:
        self.tell = tell

    @staticmethod
    def rebuilt(tell: Callable[[], None], children: Any) -> Any:
        tell()
        return children[0]


jax.tree_util.register_pytree_node(_Counter, lambda node: ((0,), node.tell), _Counter.rebuilt)


class _Stopwatch:
    """JAX returns from a call before its work is done."""

    def __init__(self) -> None:
        self._waiter = threading.Thread()

    def is_behind(self, args: tuple[Any, ...]) -> bool:
        with contextlib.suppress(Exception):  # if the arguments are at fault, the run itself says so
            return self._waiter.is_alive() or not _are_ready(args)
        return True

    def catch_up(self, args: tuple[Any, ...], seconds: float | None = None) -> None:
        if self._waiter.is_alive():
            self._waiter.join(seconds)
        _wait_for(args)

    def time(self, results: Any, stop: Callable[[], None], *, may_run_on: bool) -> None:
        def wait() -> None:
            _wait_for(results)
            stop()

        if may_run_on and self.is_behind(results):
            self._waiter = threading.Thread(target=wait)  # no daemon, which XLA's code cannot end as
            with contextlib.suppress(RuntimeError):  # none starts while Python exits
                self._waiter.start()
                return self._waiter.join(_PATIENCE)
        return wait()


def _are_ready(values: Any) -> bool:
    return all(each.is_ready() for each in values if hasattr(each, "is_ready"))


def _wait_for(values: Any) -> None:
    with contextlib.suppress(Exception):  # a failed run raises again where the program reads its result
        for each in values:
            if hasattr(each, "block_until_ready"):
                each.block_until_ready()


def _copied_arguments(call: Any, args: tuple[Any, ...], most_bytes: float) -> tuple[np.ndarray, ...] | None:
    """The arrays that the executable takes. Copies, since it may use them up."""
    try:
        kept = [each for number, each in enumerate(args) if number in call.kept_var_idx]
        if sum(getattr(each, "nbytes", 0) for each in kept) > most_bytes:
            return None
        with jax.transfer_guard("allow"):
            return tuple(map(np.array, call.in_handler([*kept, *(call.mut.in_mut if call.mut else ())])))
    except Exception:  # if the arguments are at fault, the run itself says so
        return None


def _replaced(*changes: tuple[Any, str, Any]) -> contextlib.ExitStack:
    undo = contextlib.ExitStack()
    for owner, name, value in changes:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
    return undo
