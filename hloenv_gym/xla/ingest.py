"""From what a user brought to text as the installed XLA prints it."""

import jax

from hloenv_gym.errors import InvalidInput
from hloenv_gym.xla.backend import first_line
from hloenv_gym.xla.convert import proto_to_text, to_proto


def normalise(name: str, data: bytes) -> tuple[str, list[str]]:
    """The module's text, and notes for the user on whatever had to be changed."""
    try:
        return proto_to_text(to_proto(data.decode()), metadata=True), []
    except (jax.errors.JaxRuntimeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"{name}: {first_line(error)}") from error
