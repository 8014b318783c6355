import numpy as np
import pytest

from hloenv_gym.classic import GeneralFusionPipeline

SMALL = """HloModule small

add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT sum = f32[] add(a, b)
}

ENTRY main {
  x = f32[4,6,5]{2,1,0} parameter(0)
  e = f32[4,6,5]{2,1,0} exponential(x)
  t = f32[6,5,4]{2,1,0} transpose(e), dimensions={1,2,0}
  s = f32[3,5,4]{2,1,0} slice(t), slice={[0:6:2], [0:5], [0:4]}
  zero = f32[] constant(0)
  r = f32[3,4]{1,0} reduce(s, zero), dimensions={1}, to_apply=add
  m = f32[4,6,5]{2,1,0} multiply(e, x)
  n = f32[4,6,5]{2,1,0} negate(e)
  ROOT out = (f32[3,4]{1,0}, f32[4,6,5]{2,1,0}, f32[4,6,5]{2,1,0}) tuple(r, m, n)
}
"""


@pytest.fixture
def small():
    return SMALL


@pytest.fixture
def usual_loop():
    """Steps 3 to 5 of the usual script. `choose(graph, node)` gives an operand's index."""

    def run(env, choose=lambda graph, node: 1):
        pipeline = GeneralFusionPipeline(env)
        env.run(pipeline.pre_pass_optimizations)
        while True:
            env.run(pipeline.pre_dry_pass_passes)
            env.run(pipeline.pass_dry_run)
            graph = env.get_hlo_graph(do_hash_verification=False)
            if len(graph.alternative_indices) == 0:
                break
            rows = [(graph.node_features.uids[at], choose(graph, at)) for at in graph.alternative_indices]
            env.apply_alternatives(np.array(rows))
            env.run(pipeline.post_dry_pass_passes)
        env.run(pipeline.post_pass_optimizations)

    return run
