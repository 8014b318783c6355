"""Plans after an edit, beside a run and in child processes. They are adopted for their memory."""

import os
import re
import shutil
import time
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hloenv_gym
from hloenv_gym.deploy import carrying
from hloenv_gym.deploy.scripts import beside, missing, orders, tuning
from hloenv_gym.deploy.scripts.rounding import relative_difference
from hloenv_gym.deploy.store import Store
from hloenv_gym.episode.departures import Departures
from hloenv_gym.episode.plan import Plan
from hloenv_gym.hlo.outline import Outline
from tests.deploy.relaxation import PROGRAM, X, memory, records, relaxing, work

FOR_MEMORY = {"agent": "pick_first", "objective": "memory"}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """By a program that fails after its computation."""
    folder = tmp_path_factory.mktemp("plans")
    with pytest.raises(OSError, match="plot"), hloenv_gym.enable(0, plans=folder, **FOR_MEMORY):
        work(relaxing(0.5))
        raise OSError("cannot save the plot")
    return folder


@pytest.fixture
def store(tuned, tmp_path, monkeypatch):
    monkeypatch.setattr(beside, "has_a_spare_core", lambda: False)
    return Store(shutil.copytree(tuned, tmp_path / "plans"))


def test_a_renamed_function_keeps_its_plan_and_its_calls_are_counted(store, capsys):
    stock = memory(relaxing(0.5))
    with hloenv_gym.enable(plans=store.folder):
        _, calls = work(renamed := relaxing(0.5, "renamed"))
        assert memory(renamed) < stock
    told = capsys.readouterr().err
    assert re.search(rf"relaxation.py:\d+ +{calls} ", told) and "ran with plans" in told
    assert told.count("round differently") == 1 and "--tune" not in told


@pytest.mark.parametrize(
    ("rate", "x", "cause"), [(0.6, X, "0.5 became 0.6"), (0.5, X[:250], "f32[256] became f32[250]")]
)
def test_a_miss_tells_what_changed(store, capsys, rate, x, cause):
    stock = memory(relaxing(rate), x)
    with hloenv_gym.enable(plans=store.folder, linger=False):
        work(function := relaxing(rate), x)
        assert memory(function, x) == stock
    assert f"{cause} since it was tuned" in capsys.readouterr().err


def test_a_plan_is_carried_over_beside_the_run_and_swapped_in(store, monkeypatch, capsys):
    monkeypatch.setattr(beside, "has_a_spare_core", lambda: True)
    monkeypatch.setattr(orders.Tuner, "give_way", lambda _: None)  # or a busy machine would starve it
    swapped, swap = [], missing.MissingPlans._swap
    monkeypatch.setattr(missing.MissingPlans, "_swap", lambda *given: swapped.append(swap(*given)))
    x = X[:250]
    expected, stock = relaxing(0.6)(x), memory(relaxing(0.6), x)
    with hloenv_gym.enable(plans=store.folder):
        function, end = relaxing(0.6), time.monotonic() + 500
        while not swapped and time.monotonic() < end:
            work(function, x, seconds=0.01)
            time.sleep(0.03)
        assert swapped and len(store.ids()) == 2
        [new] = [each for each in records(store) if each.use.is_provisional]
        assert new.report.reason.startswith("carried over") and new.report.temp_bytes_after < stock
        np.testing.assert_allclose(work(function, x)[0], expected, rtol=1e-4)
    assert "made in this run, in use from call" in capsys.readouterr().err


def test_no_process_outlives_a_run_that_forbids_it(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(beside, "has_a_spare_core", lambda: True)
    monkeypatch.setattr(orders, "give_way", started.append)
    with hloenv_gym.enable(plans=tmp_path, linger=False):
        function, end = relaxing(0.7), time.monotonic() + 500
        while not started and time.monotonic() < end:
            work(function, seconds=0.01)
    with pytest.raises(ProcessLookupError):
        os.kill(started[0], 0)


def test_a_sweep_is_one_function_and_each_program_has_its_own_build(store, monkeypatch, capsys):
    monkeypatch.setattr(tuning, "_MOST_RUNS", 1e9)
    rates = 0.5, 0.8
    expected = [relaxing(rate)(X) for rate in rates]
    with hloenv_gym.enable(0, plans=store.folder, **FOR_MEMORY):
        for rate, seconds in zip(rates, (1.0, 0.1)):
            work(relaxing(rate), seconds=seconds)
    assert "compiled 2 times with other constants, of which 2 with a plan" in capsys.readouterr().err
    assert len({each.fingerprint for each in records(store)}) == 2
    with hloenv_gym.enable(plans=store.folder):
        for rate, values in zip(rates, expected):
            np.testing.assert_allclose(relaxing(rate)(X), values, rtol=1e-4)
    assert "of which 2 with a plan" in capsys.readouterr().err


def test_nobody_is_told_to_tune_after_tuning_found_nothing(store, capsys):
    [record] = records(store)
    store.path(store.ids()[0]).write_text(record.rejected("no clear win").to_json())
    with hloenv_gym.enable(plans=store.folder):
        work(relaxing(0.5))
    told = capsys.readouterr().err
    assert "tuning gained nothing (no clear win)" in told and "--tune" not in told


def test_tuning_ends_at_its_limit_and_a_stored_plan_stays(store, monkeypatch, capsys):
    monkeypatch.setattr(tuning, "limit_for", lambda _: 0.0)
    monkeypatch.setattr(tuning, "_why_not", lambda *_, **__: "")
    with hloenv_gym.enable(60, plans=store.folder, **FOR_MEMORY):
        work(relaxing(0.5))
    assert "chosen for its memory; the stored plan stays, since no time was left" in capsys.readouterr().err


@pytest.mark.parametrize("pool", ["spawn", "forkserver", "fork", "joblib"])
def test_child_processes_use_the_plans_and_are_counted(python, store, pool):
    if pool == "joblib":
        pytest.importorskip("joblib")
    done = python("-m", "hloenv_gym.cli", "run", "--plans", store.folder, PROGRAM, pool)
    assert int(done.stdout) < memory(relaxing(0.5)), done.stderr
    assert re.search(r"1 child process\n.*\nrelax +relax.py.*chosen for its memory", done.stderr)


def test_child_processes_count_toward_tuning(python, tmp_path):
    wishes = "--tune", 0, "--agent", "pick_first", "--objective", "memory", "--plans", tmp_path
    done = python("-m", "hloenv_gym.cli", "run", *wishes, PROGRAM, "spawn")
    assert [each.report.tuned for each in records(Store(tmp_path))] == [True], done.stderr


def test_only_answers_that_leave_the_rules_are_carried(measurer):
    def load(size):
        x = np.ones((size, 64), "f4")
        return measurer.load(hloenv_gym.from_jax(lambda x: jnp.exp(x - x.max(1)[:, None]).sum(0), x))

    def departures(problem, plan: Plan):
        return carrying.departures_of(problem, plan.to_dict())

    first, other = load(96), load(100)
    assert departures(first, Departures().plan(first))["regions"] == []
    stage = Departures().followed(first)[0]
    question = next(each for each in reversed(stage.questions) if len(each.options) > 1)
    argument = next(each.argument for each in question.options if each != question.default)
    answer = question.kind.name.lower(), question.site, argument
    stored = departures(first, Departures(regions=(answer,)).plan(first))
    assert stored["regions"] == [list(answer)]
    assert answer in other.plan_of(carrying.followed(other, stored)).regions
    illegal = stored | {"regions": [[*answer[:2], 12345]], "rewrites": [["no_such_rewrite", 0, 0]]}
    assert other.plan_of(carrying.followed(other, illegal)) == Departures().plan(other)


def test_the_structure_outlasts_numbers_sizes_and_names_but_not_code():
    def outline(function, x=X):
        return Outline.of(function.lower(x).as_text())

    first = outline(relaxing(0.5))
    assert first.structure == outline(relaxing(0.25, "other"), X[:9]).structure
    assert outline(jax.jit(jnp.sin)).changes_since(first) == "its code changed"
    assert replace(first, sizes="").changes_since(first) == "a size in it changed"


def test_a_difference_is_relative_to_its_output_s_size():
    expected = [np.array([1000, np.inf, 0], "f4"), np.array([1, 2])]
    assert relative_difference(expected, [np.array([1000, np.inf, 1], "f4"), np.array([1, 2])]) == 1e-3
