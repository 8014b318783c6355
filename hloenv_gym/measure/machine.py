"""Which machine a measurement comes from. Timings from unlike machines must never be mixed."""

import functools
import os
import platform
import re
from pathlib import Path

from hloenv_gym.hlo.hashing import digest


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


@functools.cache
def _processor() -> tuple[str, str]:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    model = re.search(r"^model name\s*: (.*)", text, re.M)
    details = re.findall(r"^(?:model|cache size|flags|Features|CPU part)\s*: .*", text.split("\n\n")[0], re.M)
    return " ".join(model[1].split()) if model else platform.processor() or platform.machine(), str(details)


def describe_machine() -> str:
    """The same for alike machines: processor, core count, and any XLA flags that can change the code."""
    model, details = _processor()
    flags = sorted(flag for flag in os.environ.get("XLA_FLAGS", "").split() if "--xla_dump" not in flag)
    return f"{model}, {os.cpu_count()} cores [{digest(details + str(flags))[:6]}]"
