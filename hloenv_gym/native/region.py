"""A region as its custom call describes it: all that is needed to build its code, in any process."""

from __future__ import annotations

import base64
import functools
import hashlib
import json
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hloenv_gym.errors import InvalidInput, Unsupported
from hloenv_gym.hlo.editing import custom_call_target
from hloenv_gym.hlo.ir import Instruction, Module
from hloenv_gym.hlo.text import parse_module

if TYPE_CHECKING:
    from hloenv_gym.native.schedule.stages import Schedule

TARGET_PREFIX = "native_region_"
_DESCRIPTION = re.compile(rf"({TARGET_PREFIX}[0-9a-f]{{32}}):([\w=-]+)", re.ASCII)
_LINES = re.compile(r"native region, lines ([\w=-]+)")


@functools.cache
def generator_version() -> str:
    """A hash of this package's source, so that no code outlives the generator that made it."""
    folder = Path(__file__).parent
    files = sorted(path for suffix in ("py", "ll") for path in folder.rglob(f"*.{suffix}"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


@dataclass(frozen=True)
class Region:
    text: str  # a module, with names that say nothing
    threads: int
    answers: tuple[int, ...]  # to the questions of its schedule, in order
    version: str

    @functools.cached_property
    def target(self) -> str:
        content = json.dumps([self.text, self.threads, self.answers, self.version])
        return TARGET_PREFIX + hashlib.sha256(content.encode()).hexdigest()[:32]

    @functools.cached_property
    def module(self) -> Module:
        return parse_module(self.text)

    def description(self) -> str:
        """One word, which no printer or parser changes."""
        return f"{self.target}:{_packed([self.version, self.text, self.threads, self.answers])}"

    def schedule(self) -> Schedule:
        from hloenv_gym.native.schedule.stages import schedule  # a script with a stored plan needs none

        asking = schedule(self.module, self.threads)
        try:
            next(asking)
            for answer in self.answers:
                asking.send(answer)
        except StopIteration as finished:
            return finished.value
        raise InvalidInput(f"{self.target} is damaged: it answers too few questions")


def is_region(instruction: Instruction) -> bool:
    return custom_call_target(instruction).startswith(TARGET_PREFIX)


def descriptions_in(text: str) -> dict[str, str]:
    """By target. The text may be of HLO, of StableHLO or of a proto's bytes."""
    return {found[1]: found[2] for found in _DESCRIPTION.finditer(text)} if TARGET_PREFIX in text else {}


def read_region(target: str, description: str) -> Region:
    try:
        version, text, threads, answers = _unpacked(description)
        region = Region(text, threads, tuple(answers), version)
    except (ValueError, TypeError, zlib.error) as error:
        raise InvalidInput(f"{target} is damaged: its description cannot be read") from error
    if region.target != target:
        raise InvalidInput(f"{target} is damaged: its description is not the one that it is named after")
    if version != generator_version():
        raise Unsupported(
            f"{target} was planned by another release of hloenv-gym; replay its plan with this one"
        )
    return region


def region_of(call: Instruction) -> Region:
    target = custom_call_target(call)
    return read_region(target, descriptions_in(call.attrs.get("backend_config", "")).get(target, ""))


def lines_as_name(lines: list[str]) -> str:
    """For a custom call's metadata, which no hash covers: each of its instructions' source lines."""
    return f"native region, lines {_packed(lines)}/region"  # XLA names the call after the last part


def lines_of(call: Instruction) -> list[str]:
    found = _LINES.search(call.attrs.get("metadata", ""))
    return _unpacked(found[1]) if found else []


def _packed(content: list) -> str:
    return base64.urlsafe_b64encode(zlib.compress(json.dumps(content).encode())).decode()


def _unpacked(word: str) -> list:
    return json.loads(zlib.decompress(base64.urlsafe_b64decode(word)))
