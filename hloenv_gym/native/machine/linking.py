"""Object code and regions' images, kept on disk by content and processor. Code is loaded for good."""

import contextlib
import functools
import hashlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from hloenv_gym import caches
from hloenv_gym.errors import InvalidInput
from hloenv_gym.native.loops.ir import Kernel
from hloenv_gym.native.loops.printing import print_kernel
from hloenv_gym.native.machine.target import Target, compile_object, new_machine
from hloenv_gym.native.region import generator_version
from hloenv_gym.storage import cache_directory

_ON_X86 = """
declare void @llvm.x86.sse2.pause()
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
define internal void @pause() {
  call void @llvm.x86.sse2.pause()
  ret void
}
define internal i64 @get_mode() {
  %at = alloca i64
  store i64 0, ptr %at
  call void @llvm.x86.sse.stmxcsr(ptr %at)
  %mode = load i64, ptr %at
  ret i64 %mode
}
define internal void @set_mode(i64 %mode) {
  %at = alloca i64
  store i64 %mode, ptr %at
  call void @llvm.x86.sse.ldmxcsr(ptr %at)
  ret void
}
"""
_ON_AARCH64 = """
declare void @llvm.aarch64.hint(i32)
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
define internal void @pause() {
  call void @llvm.aarch64.hint(i32 1)
  ret void
}
define internal i64 @get_mode() {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}
define internal void @set_mode(i64 %mode) {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
"""
_HANDLER = """
define ptr @{name}(ptr %frame) {{
  %error = tail call ptr inttoptr (i64 {handle} to ptr)(ptr %frame, ptr inttoptr (i64 {program} to ptr))
  ret ptr %error
}}
"""
_CHECKSUM_BYTES = 32


def runtime_source(target: Target) -> str:
    source = Path(__file__).with_name("runtime.ll").read_text()
    clock = f"@clock_id = internal constant i32 {time.CLOCK_MONOTONIC}\n"
    return source + clock + (_ON_X86 if target.is_x86 else _ON_AARCH64)


class Linker:
    """XLA never forgets a handler, so nothing is ever unloaded. It is for one thread at a time."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), new_machine(target))
        self._addresses: dict[str, int] = {}
        name = self.name("runtime")
        if not self.load_kept([name]):
            code = compile_object(runtime_source(target), target, optimises=True)
            self._link({name: self.keep(name, code)})
        self.run, self.slices = map(self._engine.get_function_address, ("run", "slices"))

    def name(self, text: str) -> str:
        content = f"{generator_version()} {llvmlite.__version__} {self._target}\n{text}"
        return f"nest_{hashlib.sha256(content.encode()).hexdigest()[:24]}"

    def name_of(self, kernel: Kernel) -> str:
        return self.name(print_kernel(kernel))

    def address(self, name: str) -> int:
        return self._addresses[name]

    def kernels(self, kernels: Sequence[Kernel]) -> list[int]:
        """Their addresses."""
        names = list(map(self.name_of, kernels))
        self.load(dict(zip(names, kernels)))
        return list(map(self.address, names))

    def load(self, kernels: Mapping[str, Kernel]) -> None:
        from hloenv_gym.native.machine.codegen import llvm_source  # a kept image needs none

        def compiled(name: str) -> bytes:
            source = llvm_source(kernels[name], name, self._target)
            return self.keep(name, compile_object(source, self._target))

        new = [name for name in kernels if name not in self._addresses]
        self._link({name: self.find(name) or compiled(name) for name in new})

    def load_kept(self, names: Sequence[str]) -> bool:
        """All of them, or none."""
        objects = {name: self.find(name) for name in names if name not in self._addresses}
        if is_whole := all(objects.values()):
            self._link(objects)
        return is_whole

    def handler(self, program: int) -> int:
        """A function for XLA's FFI that runs the program at this address."""
        name = f"handler_{program:x}"
        source = _HANDLER.format(
            name=name, handle=self._engine.get_function_address("handle"), program=program
        )
        self._link({name: compile_object(source, self._target)})
        return self._addresses[name]

    def find(self, name: str) -> bytes:
        """Empty if the cache lacks it. A damaged file would crash the process, so each has a checksum."""
        try:
            content = _path(name).read_bytes()
        except OSError:
            return b""
        code = content[_CHECKSUM_BYTES:]
        if hashlib.sha256(name.encode() + code).digest() != content[:_CHECKSUM_BYTES]:
            return b""
        caches.mark_used(_path(name))
        return code

    def keep(self, name: str, code: bytes) -> bytes:
        with contextlib.suppress(InvalidInput):  # a cache that cannot be written only costs time
            caches.store(_path(name), hashlib.sha256(name.encode() + code).digest() + code)
        return code

    def _link(self, objects: Mapping[str, bytes]) -> None:
        """All at once, so that they share pages."""
        for code in objects.values():
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._addresses.update((name, self._engine.get_function_address(name)) for name in objects)


def _path(name: str) -> Path:
    return cache_directory() / "nests" / name[5:7] / f"{name[5:]}.o"


linker = functools.cache(Linker)
