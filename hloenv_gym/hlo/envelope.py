"""Find the module in a file as people save it: packed, in any Unicode encoding, with other text around."""

import gzip
import io
import json
import re
import zlib
from dataclasses import dataclass
from enum import Enum

import numpy as np

from hloenv_gym.errors import InvalidInput, Unsupported
from hloenv_gym.hlo import limits

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|//.*|/\*(?s:.*?)(?:\*/|\Z)')
_HEADER = r"HloModule[ \t]+%?[\w.\-]++[ \t]*+(?:,|$|//|/\*|[%\w.\-]++[ \t]*+[%\w.\-]*+[ \t]*+[{(])"
_HEADER_ON_ITS_LINE = re.compile(rf"^[ \t]*+({_HEADER})", re.MULTILINE)
_HEADER_AFTER_PREFIX = re.compile(rf"^(?![ \t]*+//)[^\n]{{0,300}}?\b({_HEADER})", re.MULTILINE)
_COMPUTATION = re.compile(r"^[ \t]*+((?:ENTRY[ \t]+)?%?[\w.\-]++[ \t]*+(?:\(.*->.*)?\{)", re.MULTILINE)
_ENTRY = re.compile(r"ENTRY\s+%?[\w.\-]++\s*+[{(]")
_INSTRUCTION = re.compile(r"^[ \t]*+(?:ROOT |%?[\w.\-]++ = \(*+[a-z]+\d*\w*\[)", re.MULTILINE)
_HASH_COMMENT = re.compile(r"^[ \t]*+#.*", re.MULTILINE)
_MLIR_START = re.compile(
    r'^[ \t]*+(?:#\w++ = |module\b.*\{|func\.func |"builtin\.module")|\bmodule @', re.MULTILINE
)
_MLIR_LAST_LINE = re.compile(r"^[ \t]*+(?:\}|#\w++ = |#-\}).*", re.MULTILINE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")
_TEXT_PROTO = re.compile(r"^\s*+entry_computation_name: ", re.MULTILINE)
_START_BYTES = 1 << 16
_FORMS = "HLO text, StableHLO or a binary HLO proto"


class Form(Enum):
    HLO = "HLO text"
    STABLEHLO = "StableHLO text"
    PROTO = "HLO proto"


@dataclass(frozen=True)
class Content:
    """Text keeps the file's lines and columns: whatever stood before the module is blank."""

    form: Form
    text: str = ""
    data: bytes = b""


def unwrap(data: bytes) -> Content:
    data = _unpacked(data, limits.MOST_FILE_BYTES + 1)
    limits.check_file_size(len(data))
    if data.startswith(b"ML\xefR"):  # its reader allocates whatever a damaged file claims
        raise Unsupported("it is MLIR bytecode; save StableHLO as text, with jax.jit(f).lower(...).as_text()")
    start = _decoded(data[:_START_BYTES])
    if _CONTROL_CHARACTER.search(start[:1024]) and not _HEADER_ON_ITS_LINE.search(start):
        if data.startswith(b"\n"):  # the tag of a proto's first field
            return Content(Form.PROTO, data=data)
        raise InvalidInput(f"it is a binary file, not {_FORMS}")
    text = _decoded(data)
    if not text.strip():
        raise InvalidInput("it is empty")
    if ("HloModule" in text or _ENTRY.search(text)) and (hlo := _hlo_part(text)):
        return Content(Form.HLO, hlo)
    if mlir := _MLIR_START.search(text):
        return Content(Form.STABLEHLO, _mlir_part(text, mlir.start()))
    if _TEXT_PROTO.search(start):
        raise InvalidInput("it is a proto in text format; dump with --xla_dump_hlo_as_text or _as_proto")
    raise InvalidInput(f"no module found: no line starts with 'HloModule NAME'; give {_FORMS}")


def is_other_text(start: bytes) -> bool:
    """Whether the start of a file is prose or a report, such as a licence, and not a damaged module."""
    try:
        text = _decoded(_unpacked(start, _START_BYTES))
    except InvalidInput:
        return False
    is_module = "HloModule" in text or _ENTRY.search(text) or _MLIR_START.search(text)
    return bool(text.strip()) and not is_module and not _CONTROL_CHARACTER.search(text)


def code_of(text: str) -> str:
    """The text with its strings and comments blanked, so that every offset stays."""
    return _STRING_OR_COMMENT.sub(lambda match: _blank(match[0]), text)


def _unpacked(data: bytes, most: int) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read(most)
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInput(f"the gzip file is cut off or damaged: {error}") from error


def _decoded(data: bytes) -> str:
    # Bytes that do not decode can stand only in comments and metadata, or the parser refuses them.
    text = data.decode(json.detect_encoding(data), errors="replace")
    return re.sub(r"\r++\n?", "\n", text).replace("\xa0", " ").replace("\ufeff", "")


def _blank(text: str) -> str:
    return "\n".join(" " * len(line) for line in text.split("\n")) if "\n" in text else " " * len(text)


def _hlo_part(text: str) -> str | None:
    first = _HEADER_ON_ITS_LINE.search(text) or _HEADER_AFTER_PREFIX.search(text) or _COMPUTATION.search(text)
    if first is None or (first.re is _COMPUTATION and _MLIR_START.search(text)):
        return None
    text = _blank(text[: first.start(1)]) + _HASH_COMMENT.sub("", text[first.start(1) :])
    code = code_of(text)
    entry = _ENTRY.search(code)
    if entry is None:  # XLA would take the last computation for the entry
        raise InvalidInput("it has no ENTRY computation: the file is cut off, or the word ENTRY is missing")
    end = _end_of_computation(code, entry.start())
    if other := _HEADER_ON_ITS_LINE.search(text, end):
        line = text.count("\n", 0, other.start()) + 1
        raise InvalidInput(f"a second module starts at line {line}; save each module in a file of its own")
    if _INSTRUCTION.search(text, end):  # a stray brace must be a syntax error, not the module's end
        end = len(text)
    _check_limits(code[:end])
    return text[:end]


def _mlir_part(text: str, start: int) -> str:
    end = max((line.end() for line in _MLIR_LAST_LINE.finditer(text, start)), default=len(text))
    if (code := code_of(text[start:end])).count("{") != code.count("}"):
        end = len(text)  # cut off, which the parser then reports at the right line
    text = _blank(text[:start]) + text[start:end]
    _check_limits(code_of(text))
    return text


def _end_of_computation(code: str, start: int) -> int:
    positions, depths = _brackets(code[start:], "{", "}")
    opened = start
    for position in positions[depths == 0] + start:
        if "=" in code[opened:position]:  # and not a layout in the signature
            return int(position) + 1
        opened = position
    return len(code)


def _check_limits(code: str) -> None:
    limits.check_nesting(int(_brackets(code, "({[", ")}]")[1].max(initial=0)), "brackets")
    limits.check_code(code)


def _brackets(code: str, opening: str, closing: str) -> tuple[np.ndarray, np.ndarray]:
    """The offset of each bracket, and the depth after it."""
    table = bytes((chr(byte) in opening) + 255 * (chr(byte) in closing) for byte in range(256))
    steps = np.frombuffer(code.encode("ascii", errors="replace").translate(table), np.int8)
    positions = np.flatnonzero(steps)
    return positions, np.cumsum(steps[positions], dtype=np.int32)
