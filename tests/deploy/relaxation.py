"""What the tests of edits share."""

import runpy
import time
from pathlib import Path

import numpy as np

from hloenv_gym.deploy.record import Record

PROGRAM = Path(__file__).parent / "programs" / "relax.py"
relaxing = runpy.run_path(str(PROGRAM))["relaxing"]
X = np.linspace(0, 1, 256, dtype=np.float32)


def work(function, x=X, seconds=0.2):
    """For so long, so that it is hot on any machine."""
    function(x).block_until_ready()
    calls, end = 1, time.monotonic() + seconds
    while time.monotonic() < end or calls < 10:
        result, calls = function(x).block_until_ready(), calls + 1
    return result, calls


def memory(function, x=X):
    return function.lower(x).compile().memory_analysis().temp_size_in_bytes


def records(store):
    return [Record.load(store.path(each)) for each in store.ids()]
