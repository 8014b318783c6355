import jax
import pytest

from hloenv_gym.fusion.policies import pick_first
from hloenv_gym.hlo.source import Source
from hloenv_gym.xla.ingest import normalise
from hloenv_gym.xla.platforms import backend_for


@pytest.fixture(scope="session")
def outputs_of():
    """Read a module as the worker does, and run it in this process under XLA's own pipeline."""
    backend = backend_for("cpu")

    def run(text, *inputs):
        with jax.enable_x64():
            executable = backend.compile_stock(normalise("test", text.encode())[0])
            return executable.run(executable.put(inputs))

    return run


@pytest.fixture(scope="session")
def measured(measurer):
    def measure(text, inputs=None):
        problem = measurer.load(Source("test", text, inputs))
        return measurer.measure(problem, problem.play(pick_first), seconds=0.01)

    return measure
