"""What goes into a measurement, and what comes out."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from hloenv_gym.errors import HloEnvError, InvalidInput
from hloenv_gym.measure import container
from hloenv_gym.measure.machine import usable_cores
from hloenv_gym.xla.settings import changed_settings

PLATFORMS = ("cpu", "gpu")
STATUSES = ("ok", "unverified", "mismatch", "invalid", "unsupported", "timeout", "crashed", "compiled")


def _most_of_the_memory() -> float:
    return 0.75 * container.memory_bytes() / 2**30


@dataclass(frozen=True)
class Settings:
    """How a worker measures."""

    platform: str = "cpu"
    threads: int | str = 1  # 1: one pinned core. "all": as an ordinary JAX process would run
    seed: int = 0  # of the generated inputs
    timeout: float = 120.0  # seconds for each stage of a measurement: a compile, a run, the timing
    memory_gb: float = field(default_factory=_most_of_the_memory)
    compile_only: bool = False  # run nothing, so that a GPU plan needs no GPU
    # JAX's settings that change a compile, as names and values. By default, those of this process.
    jax_config: tuple[tuple[str, Any], ...] = field(default_factory=changed_settings)
    sharers: int = 1  # of all cores: devices that run the module at once

    def __post_init__(self) -> None:
        if self.platform not in PLATFORMS:
            raise InvalidInput(f"platform must be one of {', '.join(PLATFORMS)}, not {self.platform!r}")
        if self.threads not in (1, "1", "all"):
            raise InvalidInput(f"threads must be 1 or 'all', not {self.threads!r}")
        if not (self.timeout > 0 and self.memory_gb > 0 and self.seed >= 0):
            raise InvalidInput("timeout and the memory limit must be positive, and the seed at least 0")
        object.__setattr__(self, "threads", "all" if self.threads == "all" else 1)

    @property
    def cores(self) -> int:
        """That one run of a module has."""
        return max(len(usable_cores()) // self.sharers, 1) if self.threads == "all" else 1

    @property
    def needs_gpu(self) -> bool:
        return self.platform == "gpu" and not self.compile_only


@dataclass(frozen=True)
class Measurement:
    """One plan against XLA's. `speedup` is XLA's time over the plan's, with a 95% interval.

    The interval is None when there were fewer than six pairs of runs.
    """

    status: str
    message: str = ""
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    reference_ns: float | None = None
    plan_ns: float | None = None
    pairs: int = 0
    largest_difference: float | None = None  # between the two sets of outputs, absolute
    reference_temp_bytes: int | None = None
    plan_temp_bytes: int | None = None
    compile_seconds: float = 0.0
    timing_seconds: float = 0.0
    machine: str = ""
    # These come with the status "compiled". An estimate is XLA's own, and never a measurement.
    reference_kernels: int | None = None
    plan_kernels: int | None = None
    reference_estimate_ns: float | None = None
    plan_estimate_ns: float | None = None
    fault: str = ""  # "reference" or "machine", for a failure that is not the plan's
    disturbance: str = ""  # what else took the cores during the timing, which may then be far off
    outputs_hash: str = ""  # of XLA's outputs and the plan's, for a caller that is going to run both again
    relative_difference: float | None = None  # the largest in any output, over that output's largest value

    @classmethod
    def failed(cls, error: HloEnvError, machine: str = "") -> Measurement:
        return cls(error.status, str(error), machine=machine, fault=error.fault)

    @property
    def verified_speedup(self) -> float | None:
        """The speed-up, if the plan has earned it."""
        return self.speedup if self.status == "ok" else None

    @property
    def is_clear_win(self) -> bool:
        """Whether the outputs matched and the whole interval lies above 1."""
        return self.status == "ok" and (self.speedup_low or 0) > 1

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
