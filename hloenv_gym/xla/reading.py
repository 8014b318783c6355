"""XLA's parsers, with errors that say where a user's file is wrong."""

import os
import re

import jax
import jaxlib

from hloenv_gym.errors import InvalidInput, Unsupported
from hloenv_gym.hlo import versions
from hloenv_gym.hlo.envelope import Content, Form
from hloenv_gym.xla.backend import first_line
from hloenv_gym.xla.convert import from_stablehlo, proto_to_text, to_proto

_HLO_ERROR = re.compile(r"^was parsing (\d+):(\d+): error: (.*)", re.MULTILINE)
_MLIR_ERROR = re.compile(r"-:(\d+):(\d+): error: (.*)")
_UNKNOWN_ATTRIBUTE = re.compile(r'unexpected attribute "([\w\-]+)"')
_WRAPPERS = 2  # an HloSnapshot holds an HloProto, which holds the module, each as its first field
_MOST_UNKNOWN_ATTRIBUTES = 20


class SyntaxProblem(InvalidInput):
    """Its message starts with a line and a column."""


def printed_by_xla(content: Content) -> str:
    """The module as the installed XLA prints it."""
    try:
        if content.form is Form.HLO:
            return proto_to_text(_parsed(content.text), metadata=True)
        if content.form is Form.PROTO:
            return _from_proto(content.data)
        return proto_to_text(_converted(content), metadata=True)
    except (jax.errors.JaxRuntimeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"XLA cannot read it as {content.form.value}: {first_line(error)}") from error


def _parsed(original: str) -> bytes:
    text = versions.spell_out_tuple_elements(versions.mark_elided(original))
    for _ in range(_MOST_UNKNOWN_ATTRIBUTES):
        try:
            return to_proto(text)
        except (jax.errors.JaxRuntimeError, UnicodeDecodeError) as error:
            found = _HLO_ERROR.findall(_message(error))
            if not found:
                raise
        # The parser first tries an operand as a nested instruction, and reports that as well.
        number, column, cause = next(
            (each for each in found if "nested instruction" not in each[2]), found[0]
        )
        attribute = _UNKNOWN_ATTRIBUTE.match(cause)
        shorter = attribute and versions.without_attribute(
            text, attribute[1], _line(text, int(number)), int(column)
        )
        if not shorter:
            break
        text = shorter
    if attribute or "Unknown opcode" in cause:
        cause = attribute[0] if attribute else cause[cause.index("Unknown opcode") :]
        cause += f"; if a newer XLA than jaxlib {jaxlib.__version__} wrote it, upgrade jaxlib"
    raise _syntax_problem(original, text, int(number), int(column), cause)


def _converted(content: Content) -> bytes:
    text = versions.mark_elided_in_mlir(content.text)
    try:
        return from_stablehlo(text)
    except (jax.errors.JaxRuntimeError, UnicodeDecodeError) as error:
        if found := _MLIR_ERROR.search(_message(error)):
            raise _syntax_problem(content.text, text, int(found[1]), int(found[2]), found[3]) from error
        if "?x" in text:
            raise Unsupported("it has dynamic shapes; lower it for fixed sizes") from error
        raise


def _from_proto(data: bytes) -> str:
    causes = []
    for _ in range(_WRAPPERS + 1):
        try:
            return proto_to_text(data, metadata=True)
        except (jax.errors.JaxRuntimeError, UnicodeDecodeError) as error:
            causes.append(first_line(error))
        data = _first_field(data)
    telling = next((cause for cause in causes if "parse" not in cause.lower()), causes[0])
    raise InvalidInput(f"it is a binary file, and not a whole HLO proto ({telling})")


def _first_field(message: bytes) -> bytes:
    length = 0
    for count, byte in enumerate(message[1:6]):  # a base-128 number follows the tag
        length |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            field = message[count + 2 : count + 2 + length]
            return field if len(field) == length else b""
    return b""


def _message(error: Exception) -> str:
    """XLA may quote a line up to the middle of a character."""
    return error.object.decode(errors="replace") if isinstance(error, UnicodeDecodeError) else str(error)


def _line(text: str, number: int) -> str:
    return "".join(text.split("\n", number)[number - 1 : number])


def _syntax_problem(original: str, parsed: str, number: int, column: int, cause: str) -> SyntaxProblem:
    written, edited = _line(original, number), _line(parsed, number)
    if column > len(os.path.commonprefix([written, edited])):  # our own edits moved the rest of the line
        column = max(column + len(written) - len(edited), 1)
    if number > original.rstrip().count("\n") and original.count("{") > original.count("}"):
        cause = f"the text ends in the middle of the module, so the file is cut off ({cause[:200]})"
    return SyntaxProblem(f"{number}:{column}: {cause[:400]}")
