"""The user's own line behind a compile, which names a library's function better than the library does."""

import linecache
import os
import re
import sys
import sysconfig
from types import FrameType
from typing import NamedTuple

from hloenv_gym.package import FOLDER

_NOT_THE_USER_S = (f"{FOLDER}{os.sep}", sysconfig.get_path("stdlib"), "<frozen")
_LONGEST = 48


def is_the_user_s(path: str) -> bool:
    return not path.startswith(_NOT_THE_USER_S) and f"-packages{os.sep}" not in path


class Caller(NamedTuple):
    path: str = ""
    number: int = 0

    @classmethod
    def now(cls) -> "Caller":
        """The innermost line on the stack that belongs to no library."""
        frame: FrameType | None = sys._getframe()
        while frame:
            path = frame.f_code.co_filename
            if is_the_user_s(path):
                is_pickled = path == "<dynamic-code>"  # as joblib sends a function of the main script
                return cls(frame.f_globals.get("__file__", path) if is_pickled else path, frame.f_lineno)
            frame = frame.f_back
        return cls()

    @property
    def line(self) -> str:
        return f"{os.path.basename(self.path)}:{self.number}" if self.path else "-"

    def call_of(self, function: str) -> str:
        """The line's text, or nothing if the user's file has the function's name itself."""
        text, name = linecache.getline(self.path, self.number).strip(), re.escape(function)
        source = "".join(linecache.getlines(self.path))
        if re.search(rf"(?<![\w.]){name}\(", text) or re.search(rf"\bdef {name}\b", source):
            return ""
        text = re.sub(r"^(return |[\w\s,.()*\[\]]+ = )", "", text) + "...)" * text.endswith("(")
        return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."
