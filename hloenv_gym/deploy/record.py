"""What tuning found for one program, and the file that holds it. docs/tune.md has the format.

A file holds decisions and never a module, so nothing that a later release has fixed can run from one.
"""

import functools
import importlib.metadata
import json
import zipfile
import zlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from hloenv_gym.deploy import earlier
from hloenv_gym.deploy.report import Report
from hloenv_gym.deploy.request import Request
from hloenv_gym.errors import InvalidInput
from hloenv_gym.hlo.hashing import checksum
from hloenv_gym.hlo.options import Flags
from hloenv_gym.hlo.outline import Outline
from hloenv_gym.measure.machine import describe_machine, describe_threads
from hloenv_gym.package import this_code
from hloenv_gym.storage import check_format, read_json

FORMAT, VERSION = "hloenv-gym tuned plan", 3
FIRST_TRIPS = "checked and timed on its first trips"  # among the reasons of such a report
_PLAIN_FIELDS = ("plan", "fingerprint", "is_shortened", "repair", "code")


@functools.cache
def _jaxlib() -> str:
    return importlib.metadata.version("jaxlib")


@dataclass(frozen=True)
class Key:
    """What a plan was checked and timed for."""

    program: str  # a hash, which covers shapes, types, static arguments, constants and donation
    platform: str
    machine: str  # with the cores in use, XLA_FLAGS and JAX's settings
    jaxlib: str

    @classmethod
    def here(
        cls, program: str, platform: str = "cpu", device: str = "cpu", threads: int | str = "all"
    ) -> "Key":
        cores = describe_threads() if threads == "all" else "1 in use"
        machine = f"{describe_machine()}, {cores}" + f", {device}" * (device != "cpu")
        return cls(program, platform, machine, _jaxlib())

    def differences(self, here: "Key") -> list[str]:
        return ["another program, or other shapes"] * (self.program != here.program) + [
            f"{name} {getattr(self, name)} (here: {getattr(here, name)})"
            for name in ("platform", "machine", "jaxlib")
            if getattr(self, name) != getattr(here, name)
        ]


@dataclass(frozen=True)
class Use:
    """Of a function in the run of a script that was tuned."""

    line: str = "-"  # which first called it
    seconds: float = 0.0  # under XLA's plan
    share: float = 0.0
    call: str = ""  # the text of that line, if the function is a library's and its own name says nothing
    difference: float | None = None  # the largest of the plan's from XLA's, relative to an output's size
    is_provisional: bool = False  # timed beside the script, or checked only on its loops' first trips
    calls: int = 0
    compile_seconds: float = 0.0  # XLA's
    plan_seconds: float = 0.0  # from a search's start until its first plan was verified


@dataclass(frozen=True)
class Record:
    key: Key
    report: Report
    request: Request = Request(0)  # with the seconds of search that it really had
    plan: dict[str, Any] | None = None  # the decisions, which are XLA's if the report is not `tuned`
    fingerprint: str = ""  # of the module that was checked and timed
    is_shortened: bool = False  # the decisions are for the module with a limit on its loops' trips
    repair: str | None = None  # what XLA has to do without to give the right values
    code: str = field(default_factory=this_code)  # that made and checked it
    use: Use = Use()
    details: str = ""  # the printed report, which is all that a script's plan of version 1 has
    # For carrying a script's plan over to another program of the same structure.
    outline: Outline | None = None
    departures: dict[str, Any] | None = None
    # What this code has built from the decisions. Only `builds` stores these.
    fused: str | None = None
    placed: bytes = b""  # the proto that a script's compile gets at XLA's last hook
    flags: Flags = field(default_factory=dict)  # for that compile

    @property
    def title(self) -> str:
        """The function, as its user knows it."""
        return self.use.call or self.report.name

    @property
    def is_outdated(self) -> bool:
        return self.code != this_code()

    def refutes(self, stored: "Record") -> bool:
        """Whether its check, which failed, has more weight than the one that a stored plan passed."""
        status = self.report.measurement and self.report.measurement.status
        return stored.use.is_provisional and status in ("mismatch", "unverified")

    def rejected(self, reason: str, **facts: Any) -> "Record":
        """With XLA's plan in place of its own. `facts` go to the report."""
        report = replace(self.report, tuned=False, reason=reason, changes=(), native_share=0.0, **facts)
        return Record(self.key, report, self.request, use=self.use, outline=self.outline)

    def to_dict(self) -> dict[str, Any]:
        parts = {"target": asdict(self.key), "report": asdict(self.report), "use": asdict(self.use)}
        if self.outline:
            outline = replace(self.outline, numbers="")  # which are the user's
            parts |= {"outline": asdict(outline), "departures": self.departures or {}}
        return (
            parts
            | {"request": self.request.to_dict()}
            | {name: getattr(self, name) for name in _PLAIN_FIELDS}
        )

    @classmethod
    def from_dict(cls, body: dict[str, Any], origin: str) -> "Record":
        return cls(
            Key(**body["target"]),
            Report.from_dict(body["report"] | {"origin": origin}),
            Request(**body["request"]),
            use=Use(**body["use"]),
            details=body.get("details", ""),
            outline=Outline(**body["outline"]) if "outline" in body else None,
            departures=body.get("departures") or None,
            **{name: body[name] for name in _PLAIN_FIELDS},
        )

    def to_json(self) -> str:
        body = self.to_dict()
        return (
            json.dumps({"format": FORMAT, "version": VERSION, "checksum": checksum(body), "body": body})
            + "\n"
        )

    @classmethod
    def load(cls, path: Path, origin: str = "file") -> "Record":
        """Of any format that a release has written."""
        try:
            if earlier.is_script_plan(path):
                return cls.from_dict(earlier.from_script_plan(path), origin)
            stored = check_format(read_json(path), FORMAT, VERSION, str(path))
            if stored.get("checksum") != checksum(body := stored["body"]):
                raise ValueError("its checksum does not match")
            return cls.from_dict(body if stored["version"] >= 3 else earlier.from_tuned_plan(body), origin)
        except InvalidInput:
            raise
        except (
            KeyError,
            TypeError,
            AttributeError,
            ValueError,
            EOFError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise InvalidInput(f"{path} is damaged: {error}") from error
