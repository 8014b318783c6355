import pytest

from hloenv_gym.errors import Unsupported
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.records import Settings
from hloenv_gym.xla.gpu_plugin import plugin_library


@pytest.fixture(scope="session")
def compiler():
    """A worker that compiles for an H100."""
    try:
        plugin_library()
    except Unsupported:
        pytest.skip("JAX's CUDA plugin is not installed")
    with Measurer(Settings("gpu", compile_only=True)) as measurer:
        with pytest.MonkeyPatch.context() as patch:
            # It serves collectives alone, and building its tables takes a sixth of each compile.
            patch.setenv("XLA_FLAGS", "--xla_gpu_enable_analytical_sol_latency_estimator=false", prepend=" ")
            assert measurer.description  # starts the worker
        yield measurer
