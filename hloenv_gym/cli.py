"""The `hloenv-gym` command. Each subcommand is a module with a function `main(argv) -> int`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from hloenv_gym.tuning.command import guarded

_COMMANDS = {
    "tune": ("hloenv_gym.tuning.tune_command", "find a faster plan for an HLO file"),
    "profile": ("hloenv_gym.report.command", "show where a plan and XLA's spend their time"),
    "import": ("hloenv_gym.importing.command", "write a JAX or TensorFlow function as an HLO file"),
    "extract": ("hloenv_gym.importing.extract_command", "cut subgraphs out of large modules, to train on"),
    "fit": ("hloenv_gym.tuning.fit_command", "refit the cost model for this machine"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="hloenv-gym",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="commands:\n" + "\n".join(f"  {name:9}{summary}" for name, (_, summary) in _COMMANDS.items()),
    )
    parser.add_argument("command", choices=list(_COMMANDS))
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see hloenv-gym COMMAND --help")
    options = parser.parse_args(argv)
    return guarded(lambda: importlib.import_module(_COMMANDS[options.command][0]).main(options.arguments))


if __name__ == "__main__":
    sys.exit(main())
