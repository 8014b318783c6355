"""The kinds of kernel that each platform has."""

from hloenv_gym.fusion.graph import Rules
from hloenv_gym.fusion.kinds import all_kinds


def rules_for(platform: str, jaxlib: str) -> Rules:
    return Rules(platform, jaxlib, {kind.name: kind for kind in all_kinds() if platform in kind.platforms})
