"""The agent that searches on the cost model, and the model's own measurements."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.soundness import random_state
from hloenv_gym import Choice, HloEnvError, Task
from hloenv_gym.agent.estimating.anneal import anneal
from hloenv_gym.agent.estimating.finish import NEVER_MERGE, finish
from hloenv_gym.agent.estimating.greedy import _keeping_whole_loops, greedy
from hloenv_gym.agent.estimating.grouping import Grouping
from hloenv_gym.agent.estimating.prices import Prices
from hloenv_gym.cli import main as command
from hloenv_gym.fusion.policies import as_xla
from hloenv_gym.learned.cost import CostModel, cost_network_for, load_cost_network
from hloenv_gym.learned.network import Network
from tests.programs import normalised_rows, pairwise, random_program, source_of


@pytest.fixture(scope="module")
def problem(measurer):
    return measurer.load(source_of(pairwise, (192, 3)))


def start_of(problem):
    return Grouping.of_xla(Prices(CostModel(problem.graph, load_cost_network()), seed=0))


@pytest.mark.parametrize("seed", range(4))
def test_an_edited_grouping_is_a_plan_that_an_episode_reaches(measurer, seed):
    problem = measurer.load(source_of(*random_program(seed)))
    grouping = start_of(problem)
    anneal(grouping, random.Random(seed), 200, heat=5.0)
    other = Grouping.of(grouping.prices, random_state(problem, seed))
    for region in grouping.regions(other)[::2]:
        grouping.take(region, margin=-100)
    reached = finish(grouping, margin=1.0, loops=()).partition().kernels
    constants = {node.id for node in problem.graph.nodes if node.opcode == "constant"}
    wanted = grouping.partition().kernels
    assert {root: reached[root] for root in reached.keys() - constants} == {
        root: wanted[root] for root in wanted.keys() - constants
    }


def test_no_kernel_is_timed_twice(measurer, problem):
    grouping = start_of(problem)
    units = list(grouping.units.values())
    assert grouping.prices.time(measurer, units, deadline=float("inf")) == len(grouping.prices.timed) > 0
    before = measurer.measurements
    assert grouping.prices.time(measurer, units, deadline=float("inf")) == 0
    assert measurer.measurements == before


def test_greedy_measures_nothing(measurer, problem):
    before = measurer.measurements
    plan = greedy(Task(problem, measurer))
    assert measurer.measurements == before
    assert plan == greedy(Task(problem, measurer)) != problem.play(as_xla)
    assert measurer.measure(problem, plan, seconds=0).status == "ok"


def test_variants_of_a_module_are_timed_against_it(measurer):
    first, other = (source_of(each, (64, 64)).text for each in (jnp.tanh, jnp.exp))
    [speedup] = measurer.time_variants(first, [other], seconds=0, timeout=600)
    assert speedup > 0


@pytest.mark.slow
def test_a_refitted_model_replaces_the_shipped_one(measurer, tmp_path, monkeypatch):
    monkeypatch.setenv("HLOENV_GYM_CACHE", str(tmp_path))
    (tmp_path / "rows.hlo").write_text(source_of(normalised_rows, (64, 128)).text)
    assert command(["fit", str(tmp_path / "rows.hlo"), "--seconds", "5"]) == 0
    assert cost_network_for(*measurer.description, "cpu").about["modules"] == 1
    assert cost_network_for("another machine", "0.12.2", "cpu") is load_cost_network()


def test_a_stored_network_outlives_new_features(tmp_path):
    network = Network.random(["a", "b"], [4, 1], np.random.default_rng(0))
    network.save(tmp_path / "network.json", "test network")
    loaded = Network.load(tmp_path / "network.json", "test network", ["b", "new", "a"], outputs=1)
    assert loaded(np.array([2, 9, 1], "f4")) == pytest.approx(network(np.array([1, 2], "f4")))
    with pytest.raises(HloEnvError, match="damaged"):
        Network.load(tmp_path / "network.json", "test network", ["a", "b"], outputs=7)


def test_a_loop_that_xla_makes_one_kernel_stays_one_when_nothing_is_measured(measurer):
    def stepped(values):
        def step(number, state):
            return state.at[(number + jnp.arange(2)) % 4].add(jnp.tanh(state[:2]) * 2 + 1)

        return jax.lax.fori_loop(0, 50, step, values)

    problem = measurer.load(source_of(stepped, (4,)))
    whole = problem.graph.xla.single_kernel_loops
    unfused = Grouping.of(start_of(problem).prices, problem.start().play(lambda *_: Choice.KEEP))
    if finish(unfused, NEVER_MERGE).single_kernel_loops >= whole:
        pytest.skip("this jaxlib makes no loop with a scatter one kernel")
    assert finish(_keeping_whole_loops(unfused), NEVER_MERGE).single_kernel_loops >= whole


@pytest.mark.parametrize("kind", ["loop", "library"])
def test_only_a_tiny_kernel_takes_much_less_in_place_than_it_is_timed_at(measurer, kind):
    graph = measurer.load(source_of(jnp.tanh, (2048, 64))).graph
    model, kind = CostModel(graph, load_cost_network()), graph.rules.kinds[kind]
    assert model.in_place_ns(kind, rough_ns=410, timed_ns=700) < 100
    assert model.in_place_ns(kind, rough_ns=1e5, timed_ns=1e5) == pytest.approx(1e5, rel=0.02)
