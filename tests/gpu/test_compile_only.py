import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.soundness import differences_from_xla
from hloenv_gym.errors import Unsupported
from hloenv_gym.fusion.bench import bench_module
from hloenv_gym.fusion.emit import fused_module
from hloenv_gym.fusion.policies import as_xla, no_fusion, pick_first
from hloenv_gym.hlo.source import Source
from hloenv_gym.hlo.text import parse_module, print_module
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.records import Settings
from hloenv_gym.xla import gpu_kernels

CHAIN = """HloModule chain
ENTRY main {
  x = f32[256,512] parameter(0)
  a = f32[256,512] exponential(x)
  b = f32[256,512] multiply(a, x)
  ROOT c = f32[256,512] tanh(b)
}"""
BRANCHES = """HloModule branches, input_output_alias={ {}: (1, {}, may-alias) }
yes {
  p = f32[64,64] parameter(0)
  e = f32[64,64] exponential(p)
  ROOT t = f32[64,64] transpose(e), dimensions={1,0}
}
no {
  q = f32[64,64] parameter(0)
  s = f32[64,64] sine(q)
  ROOT m = f32[64,64] multiply(s, q)
}
ENTRY main {
  flag = pred[] parameter(0)
  x = f32[64,64] parameter(1)
  b = f32[64,64] opt-barrier(x)
  ROOT c = f32[64,64] conditional(flag, b, b), true_computation=yes, false_computation=no
}"""
NARROW = """HloModule narrow
ENTRY main {
  x = s4[256] parameter(0)
  wide = s8[256] convert(x)
  sum = s8[256] multiply(wide, wide)
  ROOT back = s4[256] convert(sum)
}"""


def test_the_figures_follow_the_plan(compiler):
    problem = compiler.load(Source("chain", CHAIN))
    apart, same = (compiler.measure(problem, problem.play(policy)) for policy in (no_fusion, as_xla))
    assert (apart.status, apart.reference_kernels, apart.plan_kernels) == ("compiled", 1, 3)
    assert apart.plan_estimate_ns > apart.reference_estimate_ns > 0
    assert apart.speedup is apart.plan_ns is apart.reference_ns is None
    assert "H100" in apart.machine
    assert (same.plan_kernels, same.plan_estimate_ns) == (1, same.reference_estimate_ns)


@pytest.mark.parametrize("text", [BRANCHES, NARROW], ids=["branches and donation", "four bits"])
def test_modules_unlike_the_corpus(compiler, text):
    problem = compiler.load(Source("module", text))
    assert differences_from_xla(compiler, problem) == []
    for policy in (no_fusion, pick_first):
        result = compiler.measure(problem, problem.play(policy))
        assert (result.status, result.message) == ("compiled", "")


def test_another_plan_is_told_from_xlas(compiler):
    problem = compiler.load(Source("chain", CHAIN))
    apart, together = (fused_module(problem.start().play(policy)) for policy in (no_fusion, as_xla))
    assert len(compiler.call_on(problem, "differences_from_xla", print_module(apart))) == 4
    assert "lacks the plan's" in gpu_kernels.differences(apart, together)
    assert gpu_kernels.differences(apart, parse_module(print_module(apart))) == ""


def test_kernels_compile_on_their_own_as_the_search_needs(compiler):
    problem = compiler.load(Source("chain", CHAIN))
    state = problem.start().play(no_fusion)
    units = [([kernel], [root]) for root, kernel in state.kernels.items() if kernel.inputs]
    for count in (1, 3):
        module, _ = bench_module(problem.graph, units[:count])
        assert compiler.measure_text(problem, print_module(module)).plan_kernels == count
    with pytest.raises(Unsupported, match="--compile-only"):
        compiler.time_kernels(print_module(module), seconds=0)


def test_an_agent_from_the_command_line(compiler, tmp_path):
    (tmp_path / "chain.hlo").write_text(CHAIN)
    arguments = [tmp_path / "chain.hlo", "--platform", "gpu", "--compile-only", "--json", tmp_path / "out"]
    command = [sys.executable, "-m", "agents.no_fusion", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], check=True)
    assert "kernels 1 -> 3" in done.stdout
    assert "geometric mean" not in done.stdout
    line = json.loads((tmp_path / "out").read_text())
    assert (line["status"], line["speedup"]) == ("compiled", None)


def test_the_cpu_can_compile_only_too():
    with Measurer(Settings(compile_only=True)) as measurer:
        problem = measurer.load(Source("chain", CHAIN))
        result = measurer.measure(problem, problem.play(no_fusion))
    assert (result.status, result.plan_kernels, result.speedup) == ("compiled", 3, None)
