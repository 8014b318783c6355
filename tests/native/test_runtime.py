"""Regions inside XLA's runtime: threads, donation, memory, counters and the cache of code."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hloenv_gym import native
from hloenv_gym.hlo.text import parse_module, print_module
from hloenv_gym.native.machine import assembly, linking
from hloenv_gym.native.machine import program as programs
from hloenv_gym.native.machine.program import Program
from hloenv_gym.native.machine.target import host
from hloenv_gym.native.nests.kernels import write_kernels
from hloenv_gym.native.region import region_of
from hloenv_gym.xla.ingest import normalise
from hloenv_gym.xla.platforms import backend_for
from hloenv_gym.xla.regions import counting_nests
from tests.native.cases import integers, normal
from tests.native.comparing import assert_agree, compute, planned, regions_of, text_of


def relaxation(x):
    def step(_, x):
        return jnp.tanh(x - x.mean(0)) + x.sum() * 1e-6

    return jax.lax.fori_loop(0, 21, step, x)


def compiled(module):
    return backend_for("cpu").compile_stock(print_module(module))


@pytest.mark.parametrize("threads", [2, 64])
def test_calls_at_once_give_the_bits_of_one_thread(threads):
    inputs = [normal(600, 301) for _ in range(4)]
    module = planned(text_of(relaxation, inputs[0]), threads=threads)
    (call,) = regions_of(module)
    assert max(each.parts for each in native.nests_of(call)) > 1
    program, executable = Program(region_of(call)), compiled(module)
    alone = [program.run_apart([x], lambda size: np.zeros(size, np.uint8))[0] for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: executable.compute([x])[0], inputs * 5))
    assert [each.tobytes() for each in found] == [each.tobytes() for each in alone] * 5


def test_every_thread_treats_subnormal_numbers_as_xla_does():
    x = np.full((3000, 1000), 1e-20, np.float32)
    text = text_of(lambda x: jnp.tanh(x) * x, x)
    executable, (expected,) = compiled(planned(text)), compute(text, [x])
    for _ in range(3):
        assert executable.compute([x])[0].tobytes() == expected.tobytes()


def test_scratch_memory_is_counted_and_used_again():
    def chain(x):
        for _ in range(12):
            x = jnp.tanh(x - x.mean())
        return x.sum()

    x = normal(100_000)
    assert x.nbytes <= compiled(planned(text_of(chain, x))).memory()["temp"] < 2 * x.nbytes


@pytest.mark.parametrize("donated", [(), (0,)])
def test_an_update_in_place_spares_what_is_not_donated(donated):
    def update(table, row):
        return table.at[3].add(row * 2), table[5].sum()

    args = [normal(50, 40), normal(40)]
    text = text_of(update, *args, donate_argnums=donated)
    module, backend = planned(text), backend_for("cpu")
    assert "output_to_operand_aliasing" in regions_of(module)[0].attrs
    executable = backend.compile_plan(parse_module(backend.capture(print_module(module), barriers=False)[0]))
    given = executable.put(args)
    assert_agree(executable.run(given), compute(text, args))
    np.testing.assert_array_equal(given[0], args[0])


def test_a_donated_argument_is_overwritten_with_no_copy():
    def step(weights, gradient):
        return weights - gradient * 0.1, (weights * gradient).max()

    args = [normal(3001), normal(3001)]
    text = text_of(step, *args, donate_argnums=0)
    executable = compiled(planned(text))
    assert "copy" not in [each.opcode for each in executable.module.instructions()]
    assert_agree(executable.compute(args), compute(text, args))


def test_counters_count_only_while_they_are_open():
    x = normal(30, 20)
    module = planned(text_of(relaxation, x))
    executable = compiled(module)
    with counting_nests(print_module(module)) as counters:
        executable.compute([x])
    executable.compute([x])
    (rows,) = counters.values()
    assert len(rows) == len(native.nests_of(*regions_of(module)))
    assert rows[:, 1].max() == 21
    assert (rows[:, 0] > 0).all()


def test_a_loop_of_tiny_nests_is_one_kernel_with_the_bits_of_its_nests(monkeypatch):
    def function(rows):
        def step(state, row):
            a, b, count = state
            a = jax.lax.switch(count % 4 - 1, [lambda: a @ b.T / 3, lambda: b + row, lambda: a - a.max()])
            b = jax.lax.fori_loop(0, count % 3, lambda _, b: jnp.roll(b, 1, 0) * row, b)
            return (jnp.tanh(b), a, count + 1), a[1]

        return jax.lax.scan(step, (rows[:3], rows[3:6], 0), rows)

    loops, find = [], assembly.straight_loops
    monkeypatch.setattr(assembly, "straight_loops", lambda *a: loops.extend(find(*a)) or loops)
    x = normal(40, 3)
    module = planned(text := text_of(function, x))
    executable = compiled(module)
    straight = executable.compute([x])
    with counting_nests(print_module(module)):
        by_nest = executable.compute([x])
    assert len(loops) == 1
    assert [each.tobytes() for each in straight] == [each.tobytes() for each in by_nest]
    assert_agree(straight, compute(text, [x]))


@pytest.mark.parametrize("how", ["set", "add", "slice"])
@pytest.mark.parametrize("is_read", [False, True])
def test_a_select_between_an_array_and_its_update_is_one_update(how, is_read):
    def one(table, at, is_chosen):
        if how == "slice":
            updated = jax.lax.dynamic_update_slice_in_dim(table, table[:2] * 2, places[0, 0], 0)
        else:
            updated = getattr(table.at[at], how)(jnp.broadcast_to(table[0] * 2, (len(at), 3)))
        return jnp.where(is_chosen, table, updated) if is_read else jnp.where(is_chosen, updated, table), (
            updated[:, 0].max() if is_read else 0
        )

    def function(tables, at, are_chosen):
        nonlocal places
        places = at
        return jax.vmap(one)(tables, at, are_chosen)

    places = None
    args = normal(7, 50, 3), integers(-60, 60, 7, 9), np.arange(7) % 2 == 0
    module = planned(text := text_of(function, *args))
    assert not any(
        each.shape == (7, 50, 3) and "select" in each.code for each in native.nests_of(*regions_of(module))
    )
    assert_agree(compute(module, args), compute(text, args))


def test_calls_with_large_scratch_memory_never_share_it():
    def function(x):
        wide = jnp.cumsum(jnp.outer(x, x[:1500]), 1)
        return (wide * wide[::-1]).max(0)

    inputs = [normal(1700) for _ in range(3)]
    executable = compiled(planned(text_of(function, inputs[0])))
    assert executable.memory()["temp"] > 8 << 20
    alone = [executable.compute([x])[0].tobytes() for x in inputs]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda x: executable.compute([x])[0].tobytes(), inputs * 4)) == alone * 4


def test_a_planned_module_can_be_read_as_any_other():
    x = normal(9)
    text = text_of(jnp.tanh, x)
    assert_agree(
        compute(normalise("planned", print_module(planned(text)).encode())[0], [x]), compute(text, [x])
    )


def test_code_is_cached_by_nest_and_damaged_code_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOENV_GYM_CACHE", str(tmp_path))
    compiles, compile_object = [], linking.compile_object
    monkeypatch.setattr(
        linking, "compile_object", lambda *a, **k: compiles.append(a) or compile_object(*a, **k)
    )

    def compiles_of(function):
        region = region_of(*regions_of(planned(text_of(function, normal(999)))))
        kernels = [each.kernel for each in write_kernels(region.schedule().calls(), region.module)]
        compiles.clear()
        assert all(linking.Linker(host()).kernels(kernels))
        return len(compiles)

    assert compiles_of(lambda x: jnp.exp(x - x.max())) == 3  # with the runtime
    assert compiles_of(lambda x: jnp.exp(x - x.max())) == 0
    assert compiles_of(lambda x: jnp.sin(x - x.max())) == 1
    for path in tmp_path.rglob("*.o"):
        path.write_bytes(path.read_bytes()[:-5])
    assert compiles_of(lambda x: jnp.exp(x - x.max())) == 3


def test_a_region_that_was_loaded_before_is_not_planned_again(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOENV_GYM_CACHE", str(tmp_path))
    monkeypatch.setattr(programs, "linker", linking.Linker)  # as in a new process
    assembled, assemble = [], assembly.assemble
    monkeypatch.setattr(assembly, "assemble", lambda *a: assembled.append(a) or assemble(*a))
    table, x = normal(6, 3), normal(6, 3)
    region = region_of(*regions_of(planned(text_of(lambda x: relaxation(x * table), x))))

    def loaded():
        assembled.clear()
        program = Program(region)
        [found] = program.run_apart([x], lambda size: np.zeros(size, np.uint8))
        assert_agree([found], compute(region.text, [x]))
        return program, len(assembled)

    assert loaded()[1] == 1
    program, plannings = loaded()
    assert plannings == 0
    with program.counting() as counters:
        program.run_apart([x], lambda size: np.zeros(size, np.uint8))
    assert counters[:, 1].max() == 21
    for path in tmp_path.rglob("*.o"):  # the image without its kernels, as eviction may leave it
        if b"ELF" in path.read_bytes()[:40]:
            path.unlink()
    assert loaded()[1] == 1
