"""One program is tuned once. Its plans are adopted for their memory, which also shows when they run."""

import json
import re
import runpy
import shutil
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from jax._src import compiler

import hloenv_gym
from hloenv_gym import cli
from hloenv_gym.deploy import builds
from hloenv_gym.deploy.record import Record
from hloenv_gym.deploy.store import Store
from hloenv_gym.errors import InvalidInput, TuneWarning
from tests.ingest.test_custom_calls import users_product

pytestmark = pytest.mark.filterwarnings("error::hloenv_gym.TuneWarning")

FIT = Path(__file__).parent / "programs" / "fit.py"
RUN = ("-m", "hloenv_gym.cli", "run")
PROGRAM = runpy.run_path(str(FIT))
X = np.linspace(0, 1, 128, dtype=np.float32)


@pytest.fixture(scope="module")
def tuning(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")
    done = python(*RUN, "--tune", 0, "--agent", "pick_first", "--objective", "memory", "--plans", folder, FIT)
    assert done.returncode == 0, done.stderr
    return folder, done


@pytest.fixture
def plans(tuning, tmp_path):
    """A copy, as another checkout would have."""
    return Store(shutil.copytree(tuning[0], tmp_path / "plans"))


@pytest.fixture
def stock(tuning):
    return json.loads(tuning[1].stdout)


def loop_memory(function=PROGRAM["loop"], x=X, **options):
    return jax.jit(function, **options).lower(x).compile().memory_analysis().temp_size_in_bytes


def assert_planned(found, stock):
    np.testing.assert_allclose(found["values"], stock["values"], rtol=1e-4)
    assert all(found["memory"][name] < stock["memory"][name] for name in ("step", "loop"))


def test_tuning_tells_what_it_found_and_repeats_no_callback(tuning, stock):
    for name in ("step", "loop"):
        assert re.search(rf"^{name} +fit.py:\d+ .* \d+% +[\d.]+x: chosen for its", tuning[1].stderr, re.M)
    assert "this run took" in tuning[1].stderr and "Warning" not in tuning[1].stderr
    assert len(stock["values"]) == len(X) + 11 * PROGRAM["STEPS"]


def test_later_runs_use_the_plans_and_the_persistent_cache_keeps_them_apart(python, plans, stock, tmp_path):
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    first = python(*RUN, "--plans", plans.folder, FIT, **cache)
    assert_planned(json.loads(first.stdout), stock)
    assert "ran with plans" in first.stderr
    assert json.loads(python(FIT, **cache).stdout) == stock
    assert len(list((tmp_path / "cache").glob("jit_loop*-cache"))) == 2
    again = python(*RUN, "--quiet", "--plans", plans.folder, FIT, **cache)
    assert again.stdout == first.stdout and "hloenv-gym" not in again.stderr


def test_enable_reaches_what_was_already_compiled_and_disable_undoes_it(plans, stock):
    assert loop_memory() == stock["memory"]["loop"]
    hloenv_gym.enable(plans=plans.folder)
    try:
        assert_planned(PROGRAM["results"](), stock)
    finally:
        hloenv_gym.disable()
    assert loop_memory() == stock["memory"]["loop"]


def test_with_an_empty_cache_a_plan_is_built_from_its_decisions_in_time(plans, stock, tmp_path, monkeypatch):
    """The loop's are for its shortened form."""
    monkeypatch.setenv("HLOENV_GYM_CACHE", str(tmp_path / "empty"))
    with hloenv_gym.enable(plans=plans.folder):
        assert loop_memory() < stock["memory"]["loop"]
        found = jax.jit(PROGRAM["loop"])(X)
    np.testing.assert_allclose(found[0], jax.jit(PROGRAM["loop"])(X)[0], rtol=1e-4)


def test_another_release_s_plan_runs_only_after_a_check(plans, stock, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HLOENV_GYM_CACHE", str(tmp_path / "empty"))
    path = plans.path(plans.ids()[0])
    path.write_text(text := replace(Record.load(path), code="another release's").to_json())
    with pytest.warns(TuneWarning, match="made again and checked"), hloenv_gym.enable(plans=plans.folder):
        assert loop_memory() == stock["memory"]["loop"]
        jax.jit(PROGRAM["loop"])(X)
    assert "made again for the next run" in capsys.readouterr().err
    with hloenv_gym.enable(plans=plans.folder):
        assert loop_memory() < stock["memory"]["loop"]
    assert path.read_text() == text


def test_a_plan_serves_committed_arrays_and_load_tuned_too(plans, stock):
    expected = jax.jit(PROGRAM["loop"])(X)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("all",))
    with hloenv_gym.enable(plans=plans.folder):
        for placed in (
            jax.device_put(X, each) for each in (jax.devices()[0], jax.NamedSharding(mesh, jax.P()))
        ):
            assert loop_memory(x=placed) < stock["memory"]["loop"]
            found = jax.jit(PROGRAM["loop"])(placed)
            assert found[0].sharding == placed.sharding
            np.testing.assert_allclose(found[0], expected[0], rtol=1e-4)
    loaded = hloenv_gym.load_tuned(plans.path(plans.ids()[0]), PROGRAM["loop"], X)
    assert loaded.report.tuned
    np.testing.assert_array_equal(loaded(X)[0], found[0])


def test_a_custom_call_of_the_program_is_stood_in_for_and_stays_real(tmp_path):
    product = users_product()

    def step(x):
        return PROGRAM["relaxed"](x + jax.numpy.resize(product(x[:12], x[-6:]), x.shape))

    with hloenv_gym.enable(0, plans=tmp_path, agent="pick_first", objective="memory"):
        expected, before = [jax.jit(step)(X) for _ in range(500)][-1], loop_memory(step)
    with hloenv_gym.enable(plans=tmp_path):
        assert loop_memory(step) < before
        np.testing.assert_allclose(jax.jit(step)(X), expected, rtol=1e-4)


def test_tuning_again_with_no_more_budget_searches_nothing(plans, capsys):
    before = {path: path.stat().st_mtime_ns for path in plans.folder.iterdir()}
    with hloenv_gym.enable(0, plans=plans.folder, agent="pick_first", objective="memory"):
        jax.jit(PROGRAM["loop"])(X)
    assert "chosen for its memory" in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in plans.folder.iterdir()} == before


def test_a_plan_is_for_exactly_its_program_and_settings(plans, monkeypatch, capsys):
    def loop(start):
        return PROGRAM["loop"](start + 1)

    with hloenv_gym.enable(plans=plans.folder):
        loop_memory(loop)
        loop_memory(x=X[:64])
        loop_memory(compiler_options={"xla_cpu_enable_fast_math": True})
        monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
        loop_memory()
    assert "ran with plans" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_plan_with_options_for_xlas_own_fusion(python, tmp_path):
    (tmp_path / "with_options.py").write_text(
        "from hloenv_gym.fusion.policies import pick_first\n"
        "def agent(task):\n"
        "    taken = [o for o in task.problem.offers if o.site < 0 and o.argument == 0]\n"
        "    return task.problem.rewrite(taken).play(pick_first)\n"
    )
    wishes = ("--tune", 0, "--agent", "with_options", "--objective", "memory")
    assert (
        "INVALID_ARGUMENT"
        not in python(*RUN, *wishes, "--plans", tmp_path / "plans", FIT, cwd=tmp_path).stderr
    )
    assert "ran with plans" in python(*RUN, "--plans", tmp_path / "plans", FIT).stderr


def test_a_stored_plan_does_not_reach_a_call_on_several_devices(python, plans, stock):
    program = f"""if True:
        import jax, numpy as np, runpy, hloenv_gym
        loop = jax.jit(runpy.run_path({str(FIT)!r})["loop"])
        x, mesh = np.linspace(0, 1, 128, dtype="f4"), jax.sharding.Mesh(np.array(jax.devices()), ("x",))
        placed = jax.device_put(x, jax.NamedSharding(mesh, jax.P()))
        expected = loop(placed)[0]
        with hloenv_gym.enable(plans={str(plans.folder)!r}):
            print(loop.lower(x).compile().memory_analysis().temp_size_in_bytes)
            found = loop(placed)[0]
        assert found.sharding == expected.sharding and np.array_equal(found, expected)"""
    done = python("-c", program, JAX_NUM_CPU_DEVICES="2")
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < stock["memory"]["loop"]


def cut_short(store, id):
    store.path(id).write_bytes(store.path(id).read_bytes()[:200])


def from_the_future(store, id):
    with zipfile.ZipFile(store.path(id), "w") as archive:
        archive.writestr("plan.json", '{"format": "hloenv-gym script plan", "version": 99}')


def with_an_unknown_option(store, id):
    stored = Record.load(store.path(id))
    built, other = builds.find(stored, stored.key), replace(stored, fingerprint="of an entry of its own")
    builds.keep(other, other.key, replace(built, flags={"xla_no_such_option": True}))
    store.path(id).write_text(other.to_json())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (cut_short, "is not valid JSON"),
        (from_the_future, "version 99"),
        (with_an_unknown_option, "no_such_option"),
    ],
)
def test_a_bad_plan_leaves_xlas_own_with_one_warning(plans, stock, spoil, cause):
    spoil(plans, next(each for each in plans.ids() if each.startswith("loop")))
    with pytest.warns(TuneWarning, match=cause) as caught, hloenv_gym.enable(plans=plans.folder):
        assert loop_memory() == stock["memory"]["loop"]
        jax.clear_caches()
        loop_memory()
    assert len(caught) == 1


def test_a_jax_without_the_private_names_runs_its_own_even_where_warnings_raise(
    plans, stock, monkeypatch, capsys
):
    original = compiler.compile_or_get_cached
    monkeypatch.setattr(compiler, "compile_or_get_cached", lambda *renamed: original(*renamed))
    with warnings.catch_warnings(action="error"), hloenv_gym.enable(1, plans=plans.folder):
        assert loop_memory() == stock["memory"]["loop"]
    assert capsys.readouterr().err.count("lacks something that plans need") == 1


def test_listing_showing_and_deleting(plans, capsys):
    def command(*arguments):
        status = cli.main(["plans", *arguments, "--plans", str(plans.folder)])
        return status, "".join(capsys.readouterr())

    loop, step = plans.ids()
    assert [line.split()[0] for line in command("list")[1].splitlines()] == ["id", loop, step]
    shown = command("show", "loop")[1]
    assert jax.__version__ in shown and "temporary memory" in shown
    assert "fit.py:" in shown.splitlines()[0] and "one call" in shown and len(shown.splitlines()) <= 12
    assert command("show", "absent") == (2, f"error: no plans in {plans.folder} begin with 'absent'\n")
    assert command("delete")[0] == command("delete", "")[0] == 2
    assert command("delete", "step")[0] == 0 and plans.ids() == [loop]
    cut_short(plans, loop)
    assert "is not valid JSON" in command("list")[1]
    assert command("delete", "--all")[0] == 0 and "there are no plans" in command("list")[1]


@pytest.mark.parametrize(
    ("wishes", "cause"),
    [
        ({"tune": -1}, "0 seconds or more"),
        ({"tune": 1, "agent": "no_such_agent"}, "cannot load the agent"),
        ({"tune": 1, "agent": print}, "name it"),
        ({"objective": "memory"}, "needs a budget"),
        ({"plans": FIT}, "not a folder"),
    ],
)
def test_a_mistake_shows_before_the_program_runs(wishes, cause):
    with pytest.raises(InvalidInput, match=cause):
        hloenv_gym.enable(**wishes)
