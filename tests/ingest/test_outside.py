"""Files that other projects wrote, from start to end."""

import pytest

from agents import pick_first, random
from hloenv_gym.errors import Unsupported
from hloenv_gym.hlo.source import find_sources
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.records import Settings
from hloenv_gym.tuning.task import Task

REFUSED = {
    "sharded_2_devices.hlo": "several devices",
    "transformer_engine_softmax.hlo": 'unknown custom call "te_scaled_softmax_forward_ffi"',
}
# EfficientNet on 250 images: one run takes most of a minute and several GB, so it is only loaded and planned.
TOO_SLOW = "module_0698.jit__lambda_.256.before_optimizations.txt"


@pytest.mark.slow
def test_outside_files_end_ok_or_are_refused_by_cause(shared):
    sources = find_sources(shared / "outside")
    assert len(sources) == 43
    failures, passed = [], 0
    with Measurer(Settings(timeout=300)) as measurer:
        for source in sources:
            name = source.name.rpartition("/")[2]
            if name in REFUSED:
                with pytest.raises(Unsupported, match=REFUSED[name]):
                    measurer.load(source)
                continue
            problem = measurer.load(source)
            plans = [agent(Task(problem, measurer)) for agent in (pick_first.agent, random.agent)]
            if name != TOO_SLOW:
                results = [measurer.measure(problem, plan, seconds=0.01) for plan in plans]
                failures += [(name, each.status, each.message) for each in results if each.status != "ok"]
                passed += 1
    assert not failures and passed == 40
