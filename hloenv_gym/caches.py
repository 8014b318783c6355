"""Files that can be made again. Together they have one size limit, and the least recently used go first.

Only the entries of `KINDS` are ever deleted. Saved plans, the plans of `run` and fitted cost models lie
beside them, and stay.
"""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from hloenv_gym.errors import InvalidInput
from hloenv_gym.storage import write_atomically

KINDS = (
    "measurements",
    "modules",
    "nests",
    "references",
    "tuned",
    "built",
    "examples",
    "constants",
    "compiled",
    "bytecode",
    "runs",
)  # a folder each; a new kind of cache adds its own
_LIMIT, _DEFAULT_GB = "HLOENV_GYM_CACHE_GB", "2"
_ENTRY = re.compile(r"[0-9a-f]{24}\.[a-z.]+")  # a checksum, which is no name that a user would choose
_BLOCK = 4096  # the least that a file takes on a disk
_KEPT = 0.9  # of the limit, so that the folder is not searched at every write
_LEDGER = ".written"  # a byte for each block since the last search; appending needs no lock


def store(path: Path, content: str | bytes) -> None:
    """Write an entry, at `<root>/<kind>/.../<checksum>.<suffix>`, and make room for it."""
    limit = _limit_in_blocks()
    root = next(folder.parent for folder in path.parents if folder.name in KINDS)
    write_atomically(path, content)
    with contextlib.suppress(OSError), open(root / _LEDGER, "ab") as ledger:
        is_first = not ledger.tell()
        ledger.write(bytes(_blocks(len(content))))
        if is_first or ledger.tell() > (1 - _KEPT) * limit:
            ledger.truncate(1)
            _evict(root, _KEPT * limit)


def mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


def _limit_in_blocks() -> float:
    text = os.environ.get(_LIMIT) or _DEFAULT_GB
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 2**30 / _BLOCK
    raise InvalidInput(f"{_LIMIT} must be a number of gigabytes, 0 or more, not {text!r}")


def _blocks(size: int) -> int:
    return math.ceil(size / _BLOCK)


def _evict(root: Path, room: float) -> None:
    for _, blocks, path in sorted(_entries(root), reverse=True):
        if (room := room - blocks) < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _entries(root: Path) -> Iterator[tuple[int, int, str]]:
    for folder, _, names in (found for kind in KINDS for found in os.walk(root / kind)):
        for name in filter(_ENTRY.fullmatch, names):
            with contextlib.suppress(OSError):  # another process may have deleted it
                facts = os.stat(path := os.path.join(folder, name))
                yield facts.st_mtime_ns, _blocks(facts.st_size), path
