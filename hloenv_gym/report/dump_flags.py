"""XLA's dump flags reach the worker untouched. These are the ones that cannot do there what users expect."""

import re

_FLAG = re.compile(r"""--(xla_dump\w*)(?:=("[^"]*"|'[^']*'|\S*))?""")
_TO_STANDARD_OUTPUT = re.compile(r"xla_dump_hlo_(as_\w+|pass_re|snapshots)")


def dump_conflicts(xla_flags: str) -> list[str]:
    flags = {name: value.strip("\"'") for name, value in _FLAG.findall(xla_flags) if value != "false"}
    asked = [name for name in flags if _TO_STANDARD_OUTPUT.fullmatch(name)]
    conflicts = []
    if flags.get("xla_dump_to") == "-" or (asked and not flags.get("xla_dump_to")):
        flag = "xla_dump_to=-" if flags.get("xla_dump_to") else asked[0]
        conflicts.append(
            f"--{flag} in XLA_FLAGS dumps to the measuring process's output, which is not shown: "
            "use --xla_dump_to=FOLDER"
        )
    if (pattern := flags.get("xla_dump_hlo_module_re")) and "hloenv" not in pattern and pattern != ".*":
        conflicts.append(
            "--xla_dump_hlo_module_re in XLA_FLAGS may leave out the plan, which is compiled as a module "
            "named hloenv_...: add |hloenv to the pattern"
        )
    return conflicts
