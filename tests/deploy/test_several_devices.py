"""A script on two devices, tuned once. Its plans are adopted for their memory, which shows when they run."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from hloenv_gym.errors import Unsupported
from hloenv_gym.hlo.collectives import Collectives
from hloenv_gym.hlo.text import parse_module
from hloenv_gym.measure import records

SCRIPT = Path(__file__).parent / "programs" / "several_devices.py"
RUN = ("-m", "hloenv_gym.cli", "run")
TUNED = ("pmap", "pmap with a sum", "shard_map", "by rows", "as one share of that, on the second device")


@pytest.fixture(scope="module")
def runs(python, tmp_path_factory):
    """What plain JAX gives and what the plans give, on other inputs than they were tuned on."""
    folder = tmp_path_factory.mktemp("several")
    run, saved = (*RUN, "--plans", folder / "plans"), folder / "results"

    def results(*command, seed=1, seconds=0):
        done = python(*command, SCRIPT, saved, seed, seconds)
        assert done.returncode == 0 and "TuneWarning" not in done.stderr, done.stderr
        return pickle.loads(saved.read_bytes())

    results(*run, "--tune", 0, "--agent", "native", "--objective", "memory", seed=0, seconds=0.3)
    return results(), results(*run)


@pytest.mark.parametrize("name", TUNED)
@pytest.mark.slow
def test_the_plan_is_in_the_executable(runs, name):
    stock, planned = (results[name] for results, _ in runs)
    assert planned["is_native"] and planned["memory"] < stock["memory"]


@pytest.mark.parametrize("name", [*TUNED, "by columns", "on both"])
@pytest.mark.slow
def test_values_and_shardings_are_plain_jax_s(runs, name):
    stock, planned = (results[name] for results, _ in runs)
    assert planned["shardings"] == stock["shardings"]
    for found, expected in zip(planned["values"], stock["values"], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, strict=True)


def test_another_sharding_is_another_program(python):
    program = """if True:
        import jax, numpy as np
        from hloenv_gym.hlo.outline import Outline
        from hloenv_gym.xla.program import program_hash
        x, mesh = np.ones((4, 4)), jax.sharding.Mesh(np.array(jax.devices()), ("i",))
        placed = [jax.device_put(x, jax.NamedSharding(mesh, jax.P(*axes))) for axes in (["i"], [None, "i"])]
        modules = [jax.jit(abs).lower(each).compiler_ir() for each in (x, *placed)]
        whole, rows, columns = (Outline.of(str(each)) for each in modules)
        programs = set(map(program_hash, modules))
        print(len(programs), rows.changes_since(whole), columns.changes_since(rows), sep=";")"""
    done = python("-c", program, JAX_NUM_CPU_DEVICES="2")
    assert done.stdout == "3;its number of devices went from 1 to 2;its sharding changed\n", done.stderr


@pytest.mark.slow
def test_each_device_calls_back(runs):
    assert [heard for _, heard in runs] == [{0, 1}, {0, 1}]


@pytest.mark.parametrize(("sharers", "cores"), [(1, 8), (3, 2), (16, 1)])
def test_devices_share_the_cores(monkeypatch, sharers, cores):
    monkeypatch.setattr(records, "usable_cores", lambda: list(range(8)))
    assert records.Settings(threads="all", sharers=sharers).cores == cores


def with_root(root):
    return parse_module(f"HloModule m\nENTRY main {{\n  x = f32[8] parameter(0)\n  ROOT y = {root}\n}}")


@pytest.mark.parametrize(
    "groups",
    ["{{0,1,2,3},{4,5,6,7}}", "[2,4]<=[8]", "mesh['a'=2,'b'=4] {'b'}", "mesh['a'=2,'b'=4] {'a','b':(1)2}"],
)
def test_an_all_to_all_gets_a_piece_for_each_of_its_group(groups):
    found = Collectives(with_root(f"f32[8] all-to-all(x), replica_groups={groups}, dimensions={{0}}"))
    [real] = (each for each in found.restored(found.hidden).instructions() if each.opcode == "all-to-all")
    assert [each.dims for each in real.shape.parts] == [(2,)] * 4 and real.attrs == {"replica_groups": groups}


@pytest.mark.parametrize(
    ("root", "reason"),
    [
        ("bf16[8] all-reduce(x)", "all-reduce of bf16"),
        ("f32[8] collective-broadcast(x)", "collective-broadcast"),
    ],
)
def test_a_collective_that_cannot_be_kept_is_named(root, reason):
    with pytest.raises(Unsupported, match=reason):
        Collectives(with_root(root))
