"""A loaded module: all that is needed to make plans for it, with no process attached."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np

from hloenv_gym.errors import InvalidInput
from hloenv_gym.fusion.flatten import flatten
from hloenv_gym.fusion.graph import Graph
from hloenv_gym.fusion.plan import Plan
from hloenv_gym.fusion.platforms import RULES
from hloenv_gym.fusion.policies import Policy
from hloenv_gym.fusion.state import FusionState
from hloenv_gym.hlo.hashing import module_hash
from hloenv_gym.hlo.source import Source
from hloenv_gym.hlo.text import parse_module
from hloenv_gym.measure.messages import Captured
from hloenv_gym.xla.inputs import fitted_inputs


@dataclass(frozen=True, eq=False)
class Problem:
    name: str
    text: str
    hash: str
    graph: Graph
    inputs: tuple[np.ndarray, ...] | None
    notes: tuple[str, ...]  # what had to be changed on the way in

    @classmethod
    def of(cls, source: Source, captured: Captured, platform: str) -> "Problem":
        rules = RULES[platform](captured.jaxlib)
        graph = flatten(parse_module(captured.fused), rules, captured.single_kernel_bodies)
        module = parse_module(captured.text)
        try:
            inputs = None if source.inputs is None else fitted_inputs(module, source.inputs)
        except InvalidInput as error:
            raise InvalidInput(f"{source.name}: {error}") from error
        return cls(source.name, captured.text, module_hash(module), graph, inputs, tuple(captured.notes))

    def __repr__(self) -> str:
        return f"<Problem {self.name}: {len(self.graph.nodes)} instructions>"

    def __deepcopy__(self, memo: object) -> "Problem":
        return self

    @functools.cached_property
    def key(self) -> str:
        """Names the module together with its inputs."""
        if self.inputs is None:
            return self.hash
        inputs = hashlib.blake2b(digest_size=8)
        for array in self.inputs:
            inputs.update(array.tobytes())
        return f"{self.hash}-{inputs.hexdigest()}"

    def start(self) -> FusionState:
        return FusionState(self.graph)

    def plan_of(self, state: FusionState) -> Plan:
        return Plan.of(state, self.hash)

    def play(self, policy: Policy) -> Plan:
        return self.plan_of(self.start().play(policy))

    def replay(self, plan: Plan) -> FusionState:
        return plan.replay(self.graph, self.hash)
