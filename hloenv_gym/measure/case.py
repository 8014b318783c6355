"""One module inside the worker: XLA's executable, inputs that tell plans apart, and XLA's outputs."""

from collections.abc import Callable, Sequence

import numpy as np

from hloenv_gym.hlo.ir import Module
from hloenv_gym.hlo.limits import check_memory
from hloenv_gym.hlo.text import parse_module
from hloenv_gym.measure.compare import Checker, errors, finite_share, nudged, tolerance_for, varies
from hloenv_gym.measure.records import Settings
from hloenv_gym.xla.backend import Backend
from hloenv_gym.xla.inputs import STYLES, InputMaker

_SEEDS_FOR_CONSTANT_OUTPUTS = 8
_MOST_SWINGING_SHARE = 0.05  # a few elements at a threshold are normal, and the checker allows for them


class Case:
    def __init__(
        self,
        backend: Backend,
        text: str,
        inputs: Sequence[np.ndarray] | None,
        seed: int,
        announce: Callable[[str], None],
        memory_gb: float | None = None,
    ) -> None:
        self.text = text
        module = parse_module(text)
        announce("compiling XLA's own plan")
        self.reference = backend.compile_stock(text)
        sizes = self.reference.memory()
        check_memory(sizes["argument"], sizes["output"], sizes["temp"], memory_gb or Settings().memory_gb)
        self._announce = announce
        self.loop_warning = _loop_warning(self.reference.module, has_own_inputs=inputs is not None)
        self._maker = InputMaker(module)
        self._is_fixed = not _reads_inputs(self.reference.module)
        types = {each.shape.dtype for each in module.instructions() if each.shape.is_float}
        self._tolerance = tolerance_for(types)
        if inputs is None:
            inputs, outputs, telling = self._best_inputs(seed)
        else:
            outputs = self.run_reference(inputs)
            if self.loop_warning:  # on generated inputs the loop may never end
                telling = [varies(each) or _is_specific(each) for each in outputs]
            else:
                telling = self._telling(outputs, seed, STYLES[0])
        self.arguments = self.reference.put(inputs)
        self.checker = Checker(inputs, outputs, telling, self._tolerance, self.run_reference)
        self.bytes = sum(array.nbytes for array in (*inputs, *inputs, *outputs))

    def run_reference(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        self._announce(f"running XLA's own plan{self.loop_warning}")
        return self.reference.run(self.reference.put(inputs))

    def _best_inputs(self, seed: int) -> tuple[list[np.ndarray], list[np.ndarray], list[bool]]:
        """The first style on which the outputs are finite, telling and steady, or else the closest."""
        best_score, is_usable = -1.0, False
        for style in STYLES:
            inputs = self._maker.make(seed, style)
            outputs = self.run_reference(inputs)
            telling = self._telling(outputs, seed, style)
            shares = [finite_share(output) for output in outputs]
            score = sum(share * tells for share, tells in zip(shares, telling))
            if score > best_score and not is_usable:
                best_score, best = score, (inputs, outputs, telling)
            # Some outputs, such as a count of steps, are constant whatever the inputs.
            if min(shares, default=1) == 1 and 2 * sum(telling) > len(telling):
                if self._is_steady(inputs, outputs):
                    return inputs, outputs, telling
                is_usable = True
        return best

    def _is_steady(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> bool:
        """On ill-conditioned inputs rounding alone moves the outputs, and a right plan looks wrong."""
        rng = np.random.default_rng(0)
        others = self.run_reference([nudged(array, rng) for array in inputs])
        return all(
            np.count_nonzero(errors(output, other) > self._tolerance) <= _MOST_SWINGING_SHARE * output.size
            for output, other in zip(outputs, others)
        )

    def _telling(self, outputs: list[np.ndarray], seed: int, style: str) -> list[bool]:
        """An output tells when its elements differ, or when it changes with the inputs."""
        is_finite = [finite_share(output) > 0 for output in outputs]
        if self._is_fixed:  # there is only one right answer
            return is_finite
        telling = [varies(output) or (output.size == 1 and _is_unusual(output)) for output in outputs]
        for attempt in range(1, _SEEDS_FOR_CONSTANT_OUTPUTS + 1):
            if any(telling) or not any(is_finite):
                break
            others = self.run_reference(self._maker.make(seed + attempt, style))
            telling = [varies(np.stack([a.ravel()[:1], b.ravel()[:1]])) for a, b in zip(outputs, others)]
        return telling


def _is_unusual(scalar: np.ndarray) -> bool:
    """A sum or a loss, as opposed to a flag or a zero."""
    value = complex(scalar.item())
    return bool(np.isfinite(value)) and value.real != round(value.real)


def _is_specific(output: np.ndarray) -> bool:
    """One number, such as a count of steps, that is not a flag or a zero."""
    return output.size == 1 and finite_share(output) == 1 and abs(output.item()) not in (0, 1)


def _reads_inputs(module: Module) -> bool:
    entry = module.entry
    used = {entry.root, *(operand for each in entry.instructions for operand in each.operands)}
    return any(each.name in used and each.shape.elements for each in entry.parameters())


def _loop_warning(module: Module, *, has_own_inputs: bool) -> str:
    for each in module.instructions():
        if each.opcode == "while" and "known_trip_count" not in each.attrs.get("backend_config", ""):
            remedy = "check the inputs or raise --timeout" if has_own_inputs else "try your own (--inputs)"
            return f"; the module has a loop whose length depends on its inputs, so {remedy}"
    return ""
