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
            raise Unsupported(f"the CUDA plugin of jaxlib {jaxlib.__version__} does not describe an {TARGET}")
        return content[start : content.find(b"\0", name)].decode()


def absent_device(api: Any, library: Path) -> Any:
    """A device that can be compiled for, and nothing else."""
    if tuple(map(int, re.findall(r"\d+", jaxlib.__version__)[:2])) < _OLDEST_WITHOUT_DEVICE:
        raise Unsupported(f"jaxlib {jaxlib.__version__} cannot compile for a GPU without one: {INSTALL}")
    topology = xla_client.make_c_api_device_topology(
        api, "", target_config=target_description(library), topology="1x1x1"
    )
    return topology._make_compile_only_devices()[0]
