import json
import os
import stat

import pytest

from hloenv_gym.deploy.scripts.closing import time_line
from hloenv_gym.deploy.scripts.code_cache import CodeCache
from hloenv_gym.deploy.scripts.saved_compiles import SavedCompiles
from hloenv_gym.errors import InvalidInput

RUN = ("-m", "hloenv_gym.cli", "run", "--quiet")
PROGRAM = """
import collections, json, os, sys
import jax, jax.extend.xla, numpy as np

events, seen = collections.Counter(), {}
jax.monitoring.register_event_listener(lambda name, **_: events.update([name.split("/")[-1]]))
x, factor = np.float32(3), float(sys.argv[1])

def note(name, function=lambda x: x + 1, **options):
    jax.clear_caches()
    events.clear()
    seen[name] = [float(jax.jit(function, **options)(x)), events["cache_hits"], events["cache_misses"]]

def setting(name, value):
    before = jax.config.values[name]
    jax.config.update(name, value)
    note(name, lambda x: x + len(name))
    jax.config.update(name, before)

note("small")
note("callback", lambda x: jax.pure_callback(lambda x: np.float32(float(x) * factor), x, x))
setting("jax_enable_compilation_cache", False)
setting("jax_compilation_cache_max_size", 0)
setting("jax_persistent_cache_min_compile_time_secs", 1e6)
note("dumped", compiler_options={"xla_dump_to": f"dump{factor}"})
jax.extend.xla.register_hlo_module_transformation(lambda _: events.update(["pass"]), name="mine")
note("with a pass")
seen["passes"] = events["pass"]
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
setting("jax_compilation_cache_dir", "own")
print(json.dumps(seen))
"""
SMALL = """
import jax
jax.monitoring.register_event_listener(lambda name, **_: name.endswith("hits") and print("hit"))
print(jax.jit(lambda x: x + 1)(1))
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOENV_GYM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "compiled"


def test_nothing_is_compiled_twice_unless_the_program_says_so(python, tmp_path, cache):
    (tmp_path / "program.py").write_text(PROGRAM)
    runs = [python(*RUN, "program.py", factor, cwd=tmp_path) for factor in (2, 5)]
    assert [(each.returncode, "Warning" in each.stderr) for each in runs] == [(0, False)] * 2, runs
    first, second = (json.loads(each.stdout) for each in runs)
    assert (first["small"], second["small"]) == ([4, 0, 1], [4, 1, 0])
    assert (first["callback"], second["callback"][::2]) == ([6, 0, 1], [15, 0])  # this run's own callback
    for name in ("enable_compilation_cache", "compilation_cache_max_size"):
        assert second[f"jax_{name}"][1] == 0
    assert second["jax_persistent_cache_min_compile_time_secs"][1:] == [0, 0]
    assert second["dumped"][1] == 0 and any((tmp_path / "dump5.0").iterdir())
    assert second["jax_compilation_cache_dir"][1] == 1 and len(list((tmp_path / "own").iterdir())) >= 1
    assert second["passes"] == 1
    assert len(list(cache.iterdir())) in (2, 3)  # the dumped one has a key of its own in some versions


def test_a_damaged_entry_is_replaced_and_other_threads_get_their_own(python, tmp_path, cache):
    (tmp_path / "program.py").write_text(SMALL)

    def output(**environment):
        done = python(*RUN, "program.py", cwd=tmp_path, **environment)
        return done.stdout.split(), done.stderr

    assert output() == (["2"], "")
    [entry] = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [output(), output(), output(PJRT_NPROC="3")] == [(["2"], ""), (["hit", "2"], ""), (["2"], "")]


def test_the_folder_is_private(cache):
    cache.mkdir(parents=True)
    cache.chmod(0o755)
    CodeCache("compiled")
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    cache.chmod(0o777)
    with pytest.raises(InvalidInput, match="another user can write"):
        CodeCache("compiled")


def test_an_entry_answers_only_to_its_own_key(cache):
    entries = CodeCache("compiled")
    entries.put(b"a", b"1")
    entries.put(b"b", b"2")
    assert [entries.get(key) for key in (b"a", b"b", b"c")] == [b"1", b"2", None]
    os.replace(*cache.iterdir())
    assert entries.get(b"a") is entries.get(b"b") is None


def test_a_cache_that_cannot_be_written_only_misses(cache):
    cache.parent.write_text("not a folder")
    entries = CodeCache("compiled")
    entries.put(b"a", b"1")
    assert entries.get(b"a") is None


def test_the_size_is_bounded(cache, monkeypatch):
    monkeypatch.setenv("HLOENV_GYM_CACHE_GB", str(2**-10))
    entries = CodeCache("compiled")
    for number in range(40):
        entries.put(b"%d" % number, bytes(100_000))
    assert 0 < sum(each.stat().st_size for each in cache.iterdir()) <= 2**20


def test_a_child_process_gets_the_saved_compiles_and_bytecode(python, tmp_path, cache):
    (tmp_path / "work.py").write_text(SMALL)
    start = "multiprocessing.get_context('spawn').Process(target=exec, args=('import work',)).start()"
    (tmp_path / "program.py").write_text(f"import multiprocessing\nif __name__ == '__main__': {start}")
    (tmp_path / "alone.py").write_text(SMALL)
    python(*RUN, "alone.py", cwd=tmp_path)
    done = python(*RUN, "program.py", cwd=tmp_path, PYTHONDONTWRITEBYTECODE="1")
    assert done.stdout.split() == ["hit", "2"]
    assert any(b"work.py" in each.read_bytes() for each in (cache.parent / "bytecode").iterdir())


DRAWS = """
import hashlib, jax, numpy as np
from jax import random
from jax._src import compiler

levels, compile = [], compiler.backend_compile_and_load
def noting(backend, module, devices, options, *others):
    levels.append(options.executable_build_options.debug_options.xla_backend_optimization_level)
    return compile(backend, module, devices, options, *others)
compiler.backend_compile_and_load = noting
key = random.key(0)
for draw in (
    lambda: random.normal(key, (8, 6)),
    lambda: random.gumbel(key, (33,)),
    lambda: random.normal(key, (300, 300)),
    lambda: random.categorical(key, np.zeros((5, 37), 'f4')),
    jax.jit(lambda: random.uniform(key, (3,))),
):
    print(hashlib.sha256(np.asarray(draw())).hexdigest(), levels[-1])
"""


def test_small_draws_are_compiled_with_less_effort_and_keep_their_bits(python, tmp_path, cache):
    (tmp_path / "program.py").write_text(DRAWS)
    plain, ours = (python(*way, "program.py", cwd=tmp_path).stdout.split() for way in ((), RUN))
    assert ours[::2] == plain[::2] and (plain[1::2], ours[1::2]) == (list("33333"), list("22333"))


def test_the_closing_lines_tell_what_saved_compiles_saved(cache):
    first, later = SavedCompiles(), SavedCompiles()
    with first.lend(), later.lend():
        assert first.get("key") is None
        first.put("key", b"code")
        assert later.get("key") == b"code" and later.seconds > 0 == first.seconds
    assert "saved about 2.5 s" in time_line(4, {}, 0, 2.5) and "saved" not in time_line(4, {}, 0, 0)
