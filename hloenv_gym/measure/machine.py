"""Which machine a measurement comes from. Timings from unlike machines must never be mixed."""

import functools
import math
import os
import platform
import re
from pathlib import Path

from hloenv_gym.hlo.hashing import digest
from hloenv_gym.measure import container
from hloenv_gym.xla.settings import describe_settings

_TOPOLOGY = Path("/sys/devices/system/cpu")


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def physical_core(core: int) -> int:
    """The same for the hyperthreads of one core, which slow each other down."""
    siblings = _TOPOLOGY / f"cpu{core}/topology/thread_siblings_list"
    return int(re.findall(r"\d+", siblings.read_text())[0]) if siblings.exists() else core


def most_workers() -> int:
    """How many plans can be timed at once."""
    return max(1, math.floor(min(len(set(map(physical_core, usable_cores()))), container.cpu_quota())))


def has_a_spare_core() -> bool:
    return most_workers() > 1


def describe_threads() -> str:
    """What decides how many threads XLA starts."""
    limits = [f", {name}={os.environ[name]}" for name in ("PJRT_NPROC", "NPROC") if name in os.environ]
    return f"{len(usable_cores())} in use{''.join(limits)}"


@functools.cache
def _processor() -> tuple[str, str]:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    model = re.search(r"^model name\s*: (.*)", text, re.M)
    details = re.findall(r"^(?:model|cache size|flags|Features|CPU part)\s*: .*", text.split("\n\n")[0], re.M)
    return " ".join(model[1].split()) if model else platform.processor() or platform.machine(), str(details)


def describe_machine() -> str:
    """The same for alike machines: processor, core count, and any flags or settings that change the code."""
    model, details = _processor()
    flags = sorted(flag for flag in os.environ.get("XLA_FLAGS", "").split() if "--xla_dump" not in flag)
    return f"{model}, {os.cpu_count()} cores [{digest(details + str(flags))[:6]}]{describe_settings()}"
