"""Run a Python program with faster plans for what it compiles, or tune where its time goes."""

import argparse

from hloenv_gym.deploy.request import OBJECTIVES
from hloenv_gym.deploy.scripts.launch import launch
from hloenv_gym.errors import InvalidInput


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGUMENTS ...]"
    parser.allow_abbrev = False  # or a program's own option could be an ambiguous short form of ours
    add = parser.add_argument
    add("--tune", type=float, metavar="S", help="after the program ends, search for this many seconds")
    add("--plans", metavar="DIR", help="the folder of plans (default: one in the cache)")
    add("--agent", help="a built-in agent's name, or an import path such as my_module:agent")
    add("--objective", choices=OBJECTIVES, default="time")
    add(
        "--linger",
        action=argparse.BooleanOptionalAction,
        help="finish plans in the background after the program ends (default: those that matter most)",
    )
    add("--quiet", action="store_true", help="print warnings only")
    add("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    add("program", nargs=argparse.REMAINDER, help="the script or module, and its arguments")


def run(options: argparse.Namespace) -> int:
    """It does not return: this process becomes the program's."""
    program = options.program[options.program[:1] == ["--"] :]
    if not program:
        raise InvalidInput("name a script to run, or a module after -m")
    names = "tune", "plans", "agent", "objective", "quiet", "linger"
    wishes = {name: getattr(options, name) for name in names}
    launch(["-m" if options.is_module else "--", *program], **wishes)
