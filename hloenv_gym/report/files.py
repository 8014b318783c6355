"""The folder that a profile is written to."""

import json
import os
import tempfile
from pathlib import Path

from hloenv_gym.errors import InvalidInput, Unsupported
from hloenv_gym.report import log_folder, text
from hloenv_gym.report.page import html_page
from hloenv_gym.report.result import PARTS, Profile
from hloenv_gym.report.trace import chrome_trace
from hloenv_gym.storage import write_atomically

SUFFIXES = {"text": "txt", "json": "json"}


def prepare_folder(folder: Path) -> None:
    """Fail now, and not after a long search."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file, not a folder" if os.path.isfile(folder) else error.strerror
        raise InvalidInput(f"cannot write to {folder}: {cause}") from error


def as_json(profile: Profile, *parts: str) -> str:
    return json.dumps(profile.to_dict(*parts), indent=1) + "\n"


def write_files(profile: Profile, folder: Path, format: str, split: bool) -> None:
    """What cannot be written for lack of an extra becomes one of the profile's notes."""
    log_folder.write_xprof(profile, folder / "tensorboard")
    try:
        log_folder.write_graphs(profile, folder / "tensorboard")
    except Unsupported as error:
        profile.notes.append(f"TensorBoard's graph was not written: {error}")
    render = as_json if format == "json" else text.report
    for stem, parts in ({part: (part,) for part in PARTS} if split else {"report": PARTS}).items():
        write_atomically(folder / f"{stem}.{SUFFIXES[format]}", render(profile, *parts))
    write_atomically(folder / "graph.json", as_json(profile, "graph"))
    write_atomically(folder / "trace.json", chrome_trace(profile))
    write_atomically(folder / "report.html", html_page(profile))
    profile.plan.save(folder / "plan.json")
