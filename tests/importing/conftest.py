import pytest


@pytest.fixture
def outputs_of(measurer):
    """Runs a source on the inputs that it carries, through the same loading as an agent."""

    def run(source):
        problem = measurer.load(source)
        return measurer.worker.call(
            "evaluate", "time", (problem.text, False), problem.text, problem.inputs, 1
        )[2]

    return run
