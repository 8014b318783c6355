"""Which files of a folder are modules. XLA's dump folders hold each module many times, among much else."""

import os
import re
from pathlib import Path

from hloenv_gym.hlo.envelope import is_other_text

_MODULE = re.compile(r".+\.(hlo|txt|mlir|stablehlo|pb)(?:\.gz)?", re.IGNORECASE)
_BEFORE_OPTIMISATION = re.compile(r"(.*)\bbefore_optimizations\.(?:hlo\.pb|pb|hlo|txt)(?:\.gz)?")
_AFTER_OPTIMISATION = re.compile(r"(.*)after_optimizations\.(?:hlo\.pb|txt)(?:\.gz)?")
_DUMPED = re.compile(r"(?:\d+\.)?module_\d+\.")
_START_BYTES = 1 << 17


def module_files(folder: Path) -> list[Path]:
    found: list[Path] = []
    dumps: set[Path] = set()
    for place, folders, files in os.walk(folder):
        here = Path(place)
        folders[:] = [name for name in folders if not name.startswith(".")]
        names = sorted(name for name in files if not name.startswith(".") and _MODULE.fullmatch(name))
        dumped = _one_for_each(_BEFORE_OPTIMISATION, names) or _one_for_each(_AFTER_OPTIMISATION, names)
        if any(_DUMPED.match(name) for name in dumped):
            dumps.add(here)
        if dumps.intersection((here, *here.parents)):
            names = [name for name in names if name in dumped or _is_hlo_beside_dump(name)]
        found += [here / name for name in names if name in dumped or not _is_prose(here / name)]
    return sorted(found)


def _one_for_each(pattern: re.Pattern[str], names: list[str]) -> set[str]:
    """The proto where there is one, since the text leaves out large constants."""
    protos_last = sorted(names, key=lambda name: ".pb" in name[-6:])
    return set({match[1]: name for name in protos_last if (match := pattern.fullmatch(name))}.values())


def _is_hlo_beside_dump(name: str) -> bool:
    return name.removesuffix(".gz").endswith(".hlo") and not _DUMPED.match(name)


def _is_prose(path: Path) -> bool:
    if not path.name.lower().removesuffix(".gz").endswith(".txt") or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return is_other_text(file.read(_START_BYTES))
    except OSError:
        return False  # loading it reports the cause
