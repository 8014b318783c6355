import os
import platform

import pytest

RUN = ("-m", "hloenv_gym.cli", "run", "--quiet")


@pytest.fixture
def run(python, tmp_path):
    def output(program, *, prefix=RUN, **environment):
        (tmp_path / "program.py").write_text(program)
        cache = {"HLOENV_GYM_CACHE": str(tmp_path / "cache")}
        done = python(*prefix, "program.py", cwd=tmp_path, **cache, **environment)
        return done.stdout.split(), done.stderr

    return output


def test_bytecode_that_python_does_not_keep_is_kept_elsewhere_and_sees_every_edit(run, tmp_path):
    program = """
import sys
sys.addaudithook(lambda event, args: event == "compile" and "helper" in str(args[1]) and print("compiled"))
import helper
"""
    helper, outputs = tmp_path / "helper.py", []
    for number in (1, 1, 2):
        helper.write_text(f"print({number})")
        os.utime(helper, (0, 0))
        outputs.append(run(program, PYTHONDONTWRITEBYTECODE="1"))
    assert outputs == [(["compiled", "1"], ""), (["1"], ""), (["compiled", "2"], "")]
    assert not (tmp_path / "__pycache__").exists()
    helper.write_text("print(")
    assert run("import helper", PYTHONDONTWRITEBYTECODE="1") == run("import helper", prefix=())


def test_full_collections_are_put_off_once_and_the_programs_thresholds_stay(run):
    usual, _ = run("import gc; print(*gc.get_threshold())", prefix=())
    ending = "; gc.collect(); print(*gc.get_threshold())"
    found, _ = run("import gc; print(gc.get_threshold()[2])" + ending)
    assert found[1:] == usual and (int(found[0]) > int(usual[2]) or usual[2] == "0")
    assert run("import gc; gc.set_threshold(900, 8)" + ending)[0][:2] == ["900", "8"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_freed_memory_is_kept_within_a_bound_unless_the_user_has_chosen(run):
    program = """
import os, threading
def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
def held(count):
    before = resident()
    blocks = [b"x" * (20 << 20) for _ in range(count)]
    del blocks
    print(resident() - before)
held(5)
held(20)
threading.Thread(target=held, args=(20,)).start()
"""
    few, many, in_a_thread = map(int, run(program)[0])
    assert few >= 90 and few + many <= 270 and in_a_thread <= 140
    assert int(run(program, MALLOC_TRIM_THRESHOLD_="131072")[0][0]) < 10


# The first of the searches at the exit calls back as any other does.
ENDING = """
import gc, os, sys, types
sys.modules["jax"] = types.ModuleType("jax")  # its import would only take time
report = "lambda *_: count() > before + 1000 and write(1, b'shortened ')"  # it must not hold these globals
names = {"write": os.write, "count": gc.get_freeze_count, "before": gc.get_freeze_count()}
gc.callbacks.append(eval(report, names))
"""


@pytest.mark.parametrize(
    ("program", "printed"),
    [
        ("open(os.devnull).close(); cycle = [1]; cycle.append(cycle)", "shortened"),
        ("from hloenv_gym.native.machine import linking as l, target as t; l.linker(t.host())", "shortened"),
        ("file = open(os.dup(1), 'w'); file.write('flushed')", "flushed"),
        ("class A:\n def __del__(self): print('deleted')\na = A(); a.me = a; del a", "deleted"),
        ("def f():\n try: yield\n finally: print('closed')\nnext(g := f())", "closed"),
        ("import sqlite3; held = {'by': [sqlite3.connect(':memory:')]}; print('whole')", "whole"),
    ],
)
def test_the_exit_is_shortened_only_where_no_finaliser_could_matter(run, program, printed):
    assert set(run(ENDING + program)[0]) == {printed}
