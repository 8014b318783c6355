"""The fixed suite. Any change to its modules makes a new version, since scores would not compare."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import hlo_texts
from hloenv_gym.errors import InvalidInput
from hloenv_gym.hlo.source import Source, find_sources
from hloenv_gym.tuning.table import short_names

NAME = "test-v1"
_FINGERPRINT = "405694ec972d74f0"


@dataclass(frozen=True)
class Suite:
    name: str
    sources: dict[str, Source]  # by the name that results use, which has no path of the machine in it


def _fingerprint(paths: list[Path]) -> str:
    contents = (path.read_bytes().replace(b"\r\n", b"\n") for path in paths)
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def load_suite(paths: list[str] | None = None) -> Suite:
    """The fixed suite, or one of the user's own modules, which is named after their contents."""
    files = [Path(source.name) for source in find_sources(paths)] if paths else hlo_texts.paths("test")
    try:
        fingerprint = _fingerprint(files)
    except OSError as error:
        raise InvalidInput(f"cannot read {error.filename}: {error.strerror}") from error
    if not paths and fingerprint != _FINGERPRINT:
        raise InvalidInput(f"the corpus's test split is not the one that suite {NAME} was made of")
    names = short_names([str(file) for file in files])
    return Suite(
        f"custom-{fingerprint}" if paths else NAME, {name: Source(path) for path, name in names.items()}
    )
