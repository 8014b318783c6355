"""Waiting for a plan that is carried over, and finishing it after the run. Plans win by their memory."""

import itertools
import os
import re
import shutil
import signal
import sys
import weakref
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tqdm

import hloenv_gym
from hloenv_gym.deploy.scripts import beside, orders, patience
from hloenv_gym.deploy.scripts import usage as usage_module
from hloenv_gym.deploy.scripts.accounts import Account, functions_of
from hloenv_gym.deploy.scripts.constants import keep_constants
from hloenv_gym.deploy.scripts.edits import Edits
from hloenv_gym.deploy.scripts.foresight import Foresight
from hloenv_gym.deploy.scripts.usage import Usage
from hloenv_gym.deploy.store import Store
from hloenv_gym.hlo.outline import Outline
from hloenv_gym.measure import cores
from hloenv_gym.measure.records import Measurement
from hloenv_gym.xla.compilation import Compilation
from tests.deploy.relaxation import X, memory, records, relaxing, work


def settling(rate, steps=40):
    def settle(x):
        return jax.lax.fori_loop(0, steps, lambda _, x: jnp.tanh(relaxing(rate)(x)), x)

    return jax.jit(settle)


def until(end):
    return jax.jit(lambda x: jax.lax.while_loop(lambda x: x[0] < end, lambda x: x + 0.25, x))


def outline(function, x=X):
    return Outline.of(function.lower(x).as_text())


def used(record, seconds, calls=1, speedup=10.0, **others):
    measured = replace(record.report.measurement, speedup=speedup)
    use = replace(record.use, seconds=seconds, calls=calls, compile_seconds=0.5, plan_seconds=2.0)
    return replace(record, report=replace(record.report, measurement=measured), use=use, **others)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("plans"))
    with hloenv_gym.enable(0, plans=store.folder, objective="memory"):
        work(settling(0.5))
    return store


@pytest.fixture
def store(tuned, tmp_path, monkeypatch):
    """By its record, the function's one call took so long that a wait pays on any machine."""
    monkeypatch.setattr(cores, "_LOCKS", tmp_path)
    monkeypatch.setattr(beside, "has_a_spare_core", lambda: False)
    monkeypatch.setattr(orders.Tuner, "give_way", lambda _: None)  # or a busy machine would starve it
    store = Store(shutil.copytree(tuned.folder, tmp_path / "plans"))
    store.path(store.ids()[0]).write_text(used(records(store)[0], 1000, is_shortened=True).to_json())
    return store


def test_the_first_call_after_an_edit_runs_a_checked_plan(store, monkeypatch, capsys):
    monkeypatch.setattr(patience, "_MOST_OVERRUN", 200)
    expected, stock = settling(0.6)(X), memory(settling(0.6))
    with hloenv_gym.enable(plans=store.folder, linger=False):
        found = settling(0.6)(X).block_until_ready()
        assert len(store.ids()) == 2 and memory(settling(0.6)) < stock
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    told = capsys.readouterr().err
    assert "0.5 became 0.6, so made in this run, in use from call 1" in told, told
    [new] = [each for each in records(store) if each.use.is_provisional]
    assert "on its first trips" in new.report.reason and new.use.seconds < 1000


def test_after_too_long_a_wait_xla_s_own_executable_runs(store, monkeypatch, capsys):
    monkeypatch.setattr(patience.Patience, "before_a_first_call", lambda *_: 1e-3)
    compiled, run = [], Compilation.without_a_plan
    monkeypatch.setattr(
        Compilation, "without_a_plan", lambda self: compiled.append(run(self)) or compiled[-1]
    )
    ran, note = [], Usage.ran
    monkeypatch.setattr(Usage, "ran", lambda self, *given: ran.append(given[0]) or note(self, *given))
    expected = settling(0.6)(X)
    with hloenv_gym.enable(plans=store.folder, linger=False):
        function = settling(0.6)
        found = [function(X).block_until_ready() for _ in range(5)]
    assert len(compiled) == 1 and ran and all(each is compiled[0] for each in ran)
    assert all((each == expected).all() for each in found) and len(store.ids()) == 1


def test_what_a_signal_handler_raises_during_a_wait_reaches_the_program(store, monkeypatch):
    def time_out(*_):
        raise TimeoutError("the program's own")

    hurry = beside.Beside.hurry
    monkeypatch.setattr(beside.Beside, "hurry", lambda *a: (hurry(*a), signal.setitimer(0, 0.2))[0])
    monkeypatch.setattr(beside.Beside, "_try", lambda *_: None)  # so that the wait lasts
    expected, usual = settling(0.6)(X), signal.signal(signal.SIGALRM, time_out)
    try:
        with hloenv_gym.enable(plans=store.folder, linger=False):
            function = settling(0.6)
            with pytest.raises(TimeoutError, match="the program's own"):
                function(X)
            assert (function(X) == expected).all()
    finally:
        signal.signal(signal.SIGALRM, usual)


def test_a_compile_that_the_program_holds_is_never_a_placeholder(store, monkeypatch):
    given, placeholder = [], Compilation.placeholder
    monkeypatch.setattr(Compilation, "placeholder", lambda self: given.append(placeholder(self)) or given[-1])
    monkeypatch.setattr(patience.Patience, "before_a_first_call", lambda *_: 1e-3)
    with hloenv_gym.enable(plans=store.folder, linger=False):
        settling(0.6).lower(X).compile()
        settling(0.7)(X)
    assert [each is None for each in given] == [True, False]


@pytest.mark.parametrize("reason", ["quiet", "another lingers"])
def test_no_process_stays_behind_untold_or_beside_another(store, monkeypatch, reason):
    lingering = []
    monkeypatch.setattr(orders.Tuner, "linger", lambda *given: lingering.append(given))
    store.path(store.ids()[0]).write_text(used(records(store)[0], 1.0).to_json())
    lock = cores.lock("nothing" if reason == "quiet" else "after-a-run")
    with lock, hloenv_gym.enable(plans=store.folder, quiet=reason == "quiet"):
        work(settling(0.6, 2))
    assert not lingering


def test_a_short_run_does_not_wait_and_its_plan_is_ready_for_the_next(store, capsys):
    stock = memory(settling(0.6, 2))
    store.path(store.ids()[0]).write_text(used(records(store)[0], 1.0).to_json())
    with hloenv_gym.enable(plans=store.folder):
        work(settling(0.6, 2))
    told = capsys.readouterr().err
    assert "waiting" not in told
    os.waitpid(int(re.search(r"process (\d+) makes the missing plans", told)[1]), 0)
    with hloenv_gym.enable(plans=store.folder):
        assert memory(settling(0.6, 2)) < stock


def test_a_wait_must_be_covered_by_the_first_call_or_by_what_the_run_has_saved(tuned):
    [record], waiting = records(tuned), patience.Patience()
    long_call = used(record, 30, is_shortened=True)
    assert waiting.before_a_first_call(long_call, 30, 2) > 0
    assert waiting.before_a_first_call(long_call, 0.3, 2) == 0  # the edit made it short
    assert waiting.before_a_first_call(used(long_call, 30, speedup=1.05), 30, 2) == 0
    many_calls = used(record, 30, calls=3000)
    assert waiting.before_a_first_call(many_calls, 0.01, 2) == 0  # the edit may have left five of them
    waiting.spared = 8
    assert 0 < waiting.before_a_first_call(many_calls, 0.01, 2) <= 8.1
    assert waiting.before_a_first_call(used(record, 0.3, calls=30), 0.01, 2) == 0
    waiting.waited = 7
    assert waiting.before_a_first_call(many_calls, 0.01, 2) == 0


def test_calls_that_are_sure_to_come_cover_a_wait_and_a_new_plan_risks_under_a_twentieth(tuned):
    [record], waiting = records(tuned), patience.Patience()
    donor, so_far = used(record, 30, calls=3000), used(record, 0.1, calls=10).use
    assert waiting.after_calls(so_far, 12, donor, 2) > 0 == waiting.after_calls(so_far, 1, donor, 2)
    assert waiting.after_calls(so_far, 12, None, 2) == 0
    assert waiting.after_calls(so_far, 1e6, None, 2) == 0  # too early to be so sure
    assert 0 < waiting.after_calls(used(record, 7, calls=700).use, 200, None, 2) < 10


def test_the_calls_to_come_are_read_from_the_callers_loops():
    def foreseen(program):
        foresight, found = Foresight(), []
        program(lambda: found.append(foresight.calls_to_come(len(found))))
        return found

    def plain(call):
        options = SimpleNamespace(steps=50)
        for _ in range(2, 2 * options.steps + 2):
            call()

    def seldom(call):
        with tqdm.trange(100, disable=True) as bar:
            for step in bar:
                if step % 10 == 0:
                    call()

    def nested(call):
        for _ in tqdm.tqdm(range(5), disable=True):
            for _batch in iter([1, 2, 3, 4]):
                call()

    def breaking(call):
        for step in range(1000):
            call()
            if step == 3:
                break

    def generating(call):
        list(itertools.islice(yield_all(call), 3))

    def yield_all(call):
        for _ in range(1000):
            yield call()

    def deleting(call):
        for _ in range(2):
            held = weakref.ref(thing := Foresight())
            call()
            del thing
            assert held() is None

    def with_an_effect(call):
        lengths = [2, 3]
        for _ in range(lengths.pop()):
            call()
        assert lengths == [2]

    assert foreseen(plain) == [0, *range(98, -1, -1)]
    assert foreseen(seldom)[1:3] == [8.9, 7.9]
    assert foreseen(nested)[3] == 12 and foreseen(nested)[-1] == 0
    assert foreseen(breaking) == [0] * 4 and foreseen(with_an_effect) == [0] * 3
    assert foreseen(generating) == [0] * 3 and foreseen(deleting) == [0, 0]


def test_a_call_s_expected_time_follows_trips_sizes_and_numbers_that_may_end_a_loop(tuned):
    def expected(before, after, x=X, count=450):
        donor = used(records(tuned)[0], 10, outline=outline(before))
        keep_constants(
            donor := replace(donor, key=replace(donor.key, program=repr(donor.outline))), [X, np.int32(450)]
        )
        return patience.expected_call_seconds(donor, outline(after, x), [x, np.int32(count)])

    assert expected(settling(0.5), settling(0.005)) == 10
    assert expected(settling(0.5), settling(0.5, 10)) == pytest.approx(2.5, 0.01)
    assert 2.5 < expected(settling(0.5), settling(0.5), X[:128]) < 3.5
    assert expected(until(1500.0), until(15.0)) == pytest.approx(0.1)
    assert expected(until(1500.0), until(0.25)) == 0  # no number of its own is left
    assert expected(until(1500.0), until(1500.0), count=9) == pytest.approx(0.2)
    assert expected(settling(0.5), settling(0.5), count=9) == 10


def test_a_check_at_full_length_overrules_one_on_the_first_trips(tuned):
    [record] = records(tuned)
    provisional = replace(record, use=replace(record.use, is_provisional=True))
    failed = {
        status: record.rejected("", measurement=Measurement(status)) for status in ("mismatch", "timeout")
    }
    assert failed["mismatch"].refutes(provisional)
    assert not failed["timeout"].refutes(provisional) and not failed["mismatch"].refutes(record)


def test_a_program_that_was_compiled_twice_has_the_plan_that_either_compile_got(tuned):
    [record] = records(tuned)
    without = Account(record, 1, 0.5, 0, 0, False, False, None, None, "", "", job="one")
    planned = Account(record, 9, 0.1, 2, 1, True, False, record, None, "", "in use")
    [[account]] = functions_of([planned, without])
    assert (account.built, account.note, account.calls, account.has_run_a_plan) == (
        record,
        "in use",
        10,
        True,
    )


def test_calls_that_follow_each_other_within_microseconds_are_no_longer_counted(monkeypatch):
    def is_dropped(seconds_apart):
        clock = itertools.count(0, seconds_apart)
        monkeypatch.setattr(usage_module, "time", SimpleNamespace(perf_counter=lambda: now))
        usage, now = Usage(None, None, lambda _: None, lambda _: None, turns=0), 0.0
        usage.ran(None, 1e-4, None)
        while not usage.turns:
            now = next(clock)
            usage.count()
        return usage.is_tiny

    assert is_dropped(2e-5) and not is_dropped(2e-4)


def test_a_carried_plan_is_checked_on_a_later_call_than_the_first_if_there_is_one(tuned):
    usage = Usage(SimpleNamespace(is_small=False), None, lambda _: None, lambda _: None, keeps_arguments=True)
    usage.donor = records(tuned)[0]
    while not (usage.calls and usage.is_hot):
        arguments = (np.array(usage.calls),) if usage.wants_arguments() else None
        usage.starts(arguments)
        usage.ran(None, 0.03, arguments)
    assert usage.arguments == (4,)


def test_an_edit_is_noticed_as_a_run_starts(tmp_path, monkeypatch):
    (script := tmp_path / "script.py").touch()
    monkeypatch.setattr(sys, "argv", [str(script)])
    assert not Edits(str(tmp_path)).are_likely
    Edits(str(tmp_path)).note(has_plans=True)
    assert not Edits(str(tmp_path)).are_likely
    os.utime(script, (0, 0))
    assert Edits(str(tmp_path)).are_likely
    monkeypatch.setattr(sys, "orig_argv", ["python", "--", "another.py"])
    assert Edits(str(tmp_path)).are_likely
    Edits(str(tmp_path)).note(has_plans=False)
    assert not Edits(str(tmp_path)).are_likely
