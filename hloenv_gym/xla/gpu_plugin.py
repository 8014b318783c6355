"""Finding JAX's CUDA plugin, and making it compile for an H100 that is not there."""

import importlib.util
import mmap
import re
from pathlib import Path
from typing import Any

import jaxlib
from jaxlib import xla_client

from hloenv_gym.errors import Unsupported

TARGET = "NVIDIA H100 80GB HBM3"
INSTALL = 'run pip install ".[gpu]" in the hloenv-gym checkout, with Python 3.12 or later'
_PLUGINS = ("jax_plugins.xla_cuda13", "jax_plugins.xla_cuda12")
_OLDEST_WITHOUT_DEVICE = (0, 11)
# For a plugin that has no description of its own. XLA's estimates differ, since it has no table of rates.
_ESSENTIALS = f"""
platform_name: "CUDA"
device_description_str: "{TARGET}"
gpu_device_info {{
  cuda_compute_capability {{ major: 9 feature_extension: ACCELERATED_FEATURES }}
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84942979072  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  thread_dim_limit_x: 1024  thread_dim_limit_y: 1024  thread_dim_limit_z: 64
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  reserved_shared_memory_per_block: 1024  max_blocks_per_multiprocessor: 32
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  driver_version: "13.0.0"  runtime_version: "13.0.0"  dnn_version: "9.12.0"
}}
"""


def plugin_library() -> Path:
    for name in _PLUGINS if importlib.util.find_spec("jax_plugins") else ():
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            return Path(spec.origin).with_name("xla_cuda_plugin.so")
    raise Unsupported(
        f'the GPU platform needs JAX\'s CUDA plugin, from the "gpu" extra: {INSTALL}. '
        'Or use the platform "cpu"'
    )


def target_description(library: Path) -> str:
    """XLA's own description of the target, which the plugin holds as text but has no call to return."""
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        name = content.find(f'\ndevice_description_str: "{TARGET}"'.encode())
        start = content.rfind(b"gpu_device_info {", 0, max(name, 0))
        if start < 0:
            return _ESSENTIALS
        return content[start : content.find(b"\0", name)].decode()


def absent_device(api: Any, library: Path) -> Any:
    """A device that can be compiled for, and nothing else."""
    if tuple(map(int, re.findall(r"\d+", jaxlib.__version__)[:2])) < _OLDEST_WITHOUT_DEVICE:
        raise Unsupported(f"jaxlib {jaxlib.__version__} cannot compile for a GPU without one: {INSTALL}")
    topology: Any = xla_client.make_c_api_device_topology(
        api, "", target_config=target_description(library), topology="1x1x1"
    )
    return topology._make_compile_only_devices()[0]
