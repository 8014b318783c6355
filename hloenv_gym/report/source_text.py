"""The text of the source lines that kernels came from, where those files are on this machine."""

import contextlib
import os
from pathlib import Path

from hloenv_gym.hlo.locations import Location

_LARGEST_FILE = 4 << 20
_LONGEST_LINE = 200


class SourceText:
    def __init__(self) -> None:
        self._files: dict[str, list[str]] = {}

    def line(self, place: Location) -> str:
        if place.path not in self._files:
            self._files[place.path] = _python_lines(place.path)
        lines = self._files[place.path]
        return lines[place.line - 1].strip()[:_LONGEST_LINE] if 0 < place.line <= len(lines) else ""


def _python_lines(name: str) -> list[str]:
    """A module can name any path and the page gets passed around, so only Python files are read."""
    with contextlib.suppress(OSError, ValueError):
        path = Path(os.path.realpath(name))
        if path.suffix == ".py" and path.is_file() and path.stat().st_size <= _LARGEST_FILE:
            return path.read_text(encoding="utf-8", errors="replace").split("\n")
    return []
