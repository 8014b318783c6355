"""Measurements on disk. One small file for each, written atomically, so processes need no lock."""

import json
import math
from dataclasses import fields
from pathlib import Path

from hloenv_gym.errors import InvalidInput
from hloenv_gym.hlo.hashing import digest
from hloenv_gym.measure.records import Measurement
from hloenv_gym.storage import check_format, read_json, write_atomically

FORMAT = "hloenv-gym measurement"
VERSION = 1
# A timeout or a crash may be the machine's fault, so it is tried again.
_LASTING = ("ok", "unverified", "mismatch")

Key = dict[str, str | int | float]


class MeasurementCache:
    def __init__(self, directory: Path) -> None:
        self._directory = directory / "measurements"

    def get(self, key: Key) -> Measurement | None:
        """A damaged entry counts as missing, and is replaced by the next measurement."""
        path = self._path(key)
        try:
            record = check_format(read_json(path), FORMAT, VERSION, str(path))
        except InvalidInput:
            return None
        stored = record.get("measurement")
        if record.get("key") != key or not isinstance(stored, dict) or record.get("sum") != _checksum(stored):
            return None
        known = {each.name for each in fields(Measurement)}
        return Measurement(**{name: value for name, value in stored.items() if name in known})

    def put(self, key: Key, measurement: Measurement) -> None:
        if measurement.status in _LASTING and math.isfinite(measurement.speedup or 1):
            stored = measurement.to_dict()
            record = {"format": FORMAT, "version": VERSION, "key": key, "measurement": stored}
            write_atomically(self._path(key), json.dumps({**record, "sum": _checksum(stored)}))

    def _path(self, key: Key) -> Path:
        name = _checksum(key)
        return self._directory / name[:2] / f"{name}.json"


def _checksum(record: object) -> str:
    return digest(json.dumps(record, sort_keys=True))
