"""Files that users keep: written whole or not at all, and always with a format version."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from hloenv_gym.errors import InvalidInput


def cache_directory() -> Path:
    if chosen := os.environ.get("HLOENV_GYM_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hloenv-gym"


def write_atomically(path: Path, content: str | bytes) -> None:
    """A reader, or a kill, never meets a half-written file."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from error


def read_json(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path} is not valid JSON: {error}") from error


def check_format(data: object, name: str, newest_version: int, origin: str) -> dict[str, Any]:
    if not isinstance(data, dict) or data.get("format") != name:
        raise InvalidInput(f"{origin} is not a {name}")
    version = data.get("version")
    if type(version) is not int or version < 1:
        raise InvalidInput(f"{origin} is damaged: it has no format version")
    if version > newest_version:
        raise InvalidInput(
            f"{origin} has format version {version}, and this release reads up to {newest_version}: "
            "upgrade hloenv-gym"
        )
    return data
