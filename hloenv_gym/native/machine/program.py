"""A region, loaded: its kernels, its code and the table of its arrays."""

from __future__ import annotations

import contextlib
import ctypes
import math
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hloenv_gym.native.literals import numpy_type
from hloenv_gym.native.machine.image import Image, Place, Word
from hloenv_gym.native.machine.linking import linker
from hloenv_gym.native.machine.target import Target, host
from hloenv_gym.native.region import Region

if TYPE_CHECKING:
    from hloenv_gym.native.loops.ir import Kernel
    from hloenv_gym.native.machine.assembly import Assembly

_COUNTERS, _ARENA, _CALLS, _HEADER = 7, 8, 9, 12  # words of the header, and its length
_MANY_SHORT_JOBS = 8
_IN_ARENA = range(8 << 20, 512 << 20)  # bytes of scratch; malloc keeps less by itself, and more is not kept
_KEPT_BY_MALLOC = 31 << 20
_linking = threading.Lock()


class Program:
    """It must outlive every call of its handler."""

    def __init__(self, region: Region, target: Target | None = None) -> None:
        self._region, self._target = region, target or host()
        self._put_off: dict[int, Kernel] | None = None  # unknown, if the image was kept
        with _linking:
            self._linker = linker(self._target)
            self._image = image = self._loaded()
        self._header = np.zeros(_HEADER, np.int64)
        places: dict[Word, int] = {name: self._linker.address(name) for name in image.kernels}
        places |= {Place.SLICES: self._linker.slices, Place.HEADER: self._header.ctypes.data}
        self._words = np.array([places.get(each, each) for each in image.words], np.int64)
        self._slots = np.array(
            [each.ctypes.data if isinstance(each, np.ndarray) else each for each in image.slots], np.int64
        )
        sizes = [len(image.slots), image.relative, image.arguments, len(image.results) + 1, image.threads]
        self._header[:_COUNTERS] = [*sizes, self._slots.ctypes.data, self._words.ctypes.data]
        self._header[_CALLS] = 0 if image.short_jobs >= _MANY_SHORT_JOBS else -1
        self._header[_ARENA] = image.scratch_bytes * (image.scratch_bytes in _IN_ARENA)
        # Once glibc has freed a block this large, it stops giving smaller ones back to the system after each
        # call. XLA's own temporaries teach it that, and ours are often too small to.
        np.empty(_KEPT_BY_MALLOC, np.uint8)
        self._counters = np.zeros((image.nests, 2), np.int64)

    def handler(self) -> int:
        with _linking:
            return self._linker.handler(self._header.ctypes.data)

    @contextlib.contextmanager
    def counting(self) -> Iterator[np.ndarray]:
        """While open, each nest adds its nanoseconds and its calls to its row."""
        with _linking:
            if self._put_off is None:
                assembly = self._assembled()
                assert assembly.image.words == self._image.words
                self._put_off = assembly.put_off
            self._words[list(self._put_off)] = self._linker.kernels(list(self._put_off.values()))
            self._put_off = {}
        self._counters[:] = 0
        self._header[_COUNTERS] = self._counters.ctypes.data
        try:
            yield self._counters
        finally:
            self._header[_COUNTERS] = 0

    def run_apart(
        self, arguments: Sequence[np.ndarray], allocate: Callable[[int], np.ndarray]
    ) -> list[np.ndarray]:
        """Runs without XLA, with each array in bytes of its own from `allocate`, such as between guard pages.

        It runs on this thread alone, which does not flush subnormal numbers as XLA's do.
        """
        image = self._image
        tables = {slot: each for slot, each in enumerate(image.slots) if isinstance(each, np.ndarray)}
        memory = {slot: allocate(size) for slot, size in image.scratch.items()}
        for slot, array in (dict(enumerate(arguments)) | tables).items():
            memory[slot] = allocate(array.nbytes)
            memory[slot][:] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for number, (dtype, dims) in enumerate(image.results):
            memory[image.arguments + number] = (
                memory[image.aliases[number]]
                if number in image.aliases
                else allocate(numpy_type(dtype).itemsize * math.prod(dims))
            )
        slots = np.array(
            [memory[n].ctypes.data if n in memory else 0 for n in range(len(image.slots))], np.int64
        )
        run = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(self._linker.run)
        run(self._header.ctypes.data, slots.ctypes.data, None, None)
        return [
            memory[image.arguments + number].view(numpy_type(dtype)).reshape(dims).copy()
            for number, (dtype, dims) in enumerate(image.results)
        ]

    def _loaded(self) -> Image:
        """From the cache, if that has the image and all of its kernels."""
        name = self._linker.name(self._region.target)
        image = pickle.loads(kept) if (kept := self._linker.find(name)) else None
        if image and self._linker.load_kept(image.kernels):
            return image
        assembly = self._assembled()
        self._linker.load(assembly.kernels)
        self._linker.keep(name, pickle.dumps(assembly.image))
        self._put_off = assembly.put_off
        return assembly.image

    def _assembled(self) -> Assembly:
        from hloenv_gym.native.machine.assembly import (
            assemble,  # a script with a stored plan needs none of it
        )

        return assemble(self._region, self._target.registers, self._linker.name_of)
