"""The command-line options of everything that measures."""

import argparse

from hloenv_gym.measure.pool import Pool
from hloenv_gym.measure.ray_pool import ray_pool
from hloenv_gym.measure.records import PLATFORMS, Settings


def add_worker_options(parser: argparse.ArgumentParser, threads: str = "1") -> None:
    """For a command with one worker, which has to run its plans."""
    defaults = Settings()
    parser.set_defaults(compile_only=False)
    add = parser.add_argument_group("measuring").add_argument
    add("--seed", type=int, default=0, help="seeds the agent and the generated inputs")
    add("--platform", choices=PLATFORMS, default="cpu")
    add(
        "--threads",
        choices=["1", "all"],
        default=threads,
        help="one pinned core, or as an ordinary JAX process (default: %(default)s)",
    )
    add("--timeout", type=float, default=defaults.timeout, metavar="S", help="seconds for one compile or run")
    add("--memory-gb", type=float, default=defaults.memory_gb, metavar="GB", help="a worker's memory limit")


def add_measuring_options(parser: argparse.ArgumentParser) -> None:
    """For a command that measures through a pool."""
    add_worker_options(parser)
    add = parser.add_argument_group("workers").add_argument
    add("--compile-only", action="store_true", help="compile plans and run nothing; needs no GPU")
    add("--jobs", type=int, metavar="N", help="workers, each on its own core (default: 1, or all with --ray)")
    add("--ray", metavar="ADDRESS", help="measure on a Ray cluster: HOST:PORT, auto, or local to start one")


def settings_from(options: argparse.Namespace) -> Settings:
    return Settings(
        options.platform,
        options.threads,
        options.seed,
        options.timeout,
        options.memory_gb,
        options.compile_only,
    )


def pool_from(options: argparse.Namespace) -> Pool:
    settings = settings_from(options)
    if options.ray is not None:
        return ray_pool(settings, options.ray, options.jobs)
    return Pool.local(settings, 1 if options.jobs is None else options.jobs)
