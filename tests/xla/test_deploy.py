"""The dispatcher, with an executable that negates the true result, so that each call shows its path."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hloenv_gym.xla import deploy
from hloenv_gym.xla.platforms import backend_for

X = np.arange(1, 5, dtype=np.float32)


def marked(function, *args, jit=None, **kwargs):
    def negated(*args, **kwargs):
        return jax.tree.map(jnp.negative, function(*args, **kwargs))

    other = deploy.JitCall(jax.jit(negated, **jit or {}), args, kwargs)
    call = deploy.JitCall(jax.jit(function, **jit or {}), args, kwargs)
    return deploy.dispatcher(call, backend_for("cpu").compile_stock(other.text()))


def twice(function, *args, **kwargs):
    """The first call goes through Python, and the second through JAX's C++ cache."""
    first, second = function(*args, **kwargs), function(*args, **kwargs)
    jax.tree.map(np.testing.assert_array_equal, first, second)
    return second


def test_the_plan_runs_for_every_kind_of_array_and_without_python(monkeypatch):
    fast = marked(lambda x: 2 * x, X)
    arrays = [X, X.astype(np.float64), jnp.asarray(X), jax.device_put(X, jax.devices()[0])]
    for array in arrays:
        np.testing.assert_array_equal(twice(fast, array), -2 * X)
    twice(fast, X[:3])
    monkeypatch.setattr(deploy, "JitCall", None)
    for array in arrays:
        np.testing.assert_array_equal(fast(array), -2 * X)
    np.testing.assert_array_equal(fast(X[:3]), 2 * X[:3])


def test_results_are_committed_and_weakly_typed_as_under_jit():
    def function(x, scale):
        return x * scale, scale + 1

    fast, jitted = marked(function, X, 2.0), jax.jit(function)
    for x in (X, jax.device_put(X, jax.devices()[0])):
        for scale in (3.0, np.float32(3)):
            for ours, theirs in zip(twice(fast, x, scale), jitted(x, scale)):
                np.testing.assert_array_equal(ours, -theirs)
                assert (ours.aval, ours.committed) == (theirs.aval, theirs.committed)


def test_pytrees_keywords_static_and_unused_arguments():
    def function(power, tree, unused, *, shift, mode):
        return {"y": [tree["a"] ** power + shift], "z": tree["b"] * (2 if mode == "double" else 1), "n": None}

    tree, jit = {"a": X, "b": X + 1}, {"static_argnums": 0, "static_argnames": "mode"}
    fast = marked(function, 2, tree, X, shift=1.0, mode="double", jit=jit)
    found = twice(fast, 2, tree, X, mode="double", shift=5.0)
    assert found["n"] is None
    np.testing.assert_array_equal(found["y"][0], -(X**2 + 5))
    np.testing.assert_array_equal(found["z"], -2 * (X + 1))
    np.testing.assert_array_equal(twice(fast, 3, tree, X, shift=0.0, mode="double")["y"][0], X**3)
    np.testing.assert_array_equal(twice(fast, 2, tree, X, shift=0.0, mode="single")["z"], X + 1)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_other_shapes_types_and_modes_fall_back():
    fast = marked(lambda x: 2 * x, X)
    twice(fast, X)
    np.testing.assert_array_equal(twice(fast, X[:2]), 2 * X[:2])
    np.testing.assert_array_equal(twice(fast, X.astype(np.int32)), 2 * X)
    with jax.enable_x64(True):
        found = twice(fast, X.astype(np.float64))
    assert found.dtype == np.float64 and found[0] == 2
    with jax.disable_jit():
        np.testing.assert_array_equal(twice(fast, X), 2 * X)
    np.testing.assert_array_equal(fast(X), -2 * X)
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        fast(X * np.float32(np.nan))


def test_transformations_fall_back():
    fast = marked(lambda x: (x**2).sum(), X)
    twice(fast, X)
    assert twice(jax.jit(fast), X) == 30
    assert twice(jax.jit(lambda: fast(X))) == 30
    np.testing.assert_array_equal(jax.grad(fast)(X), 2 * X)
    np.testing.assert_array_equal(jax.vmap(fast)(np.stack([X, 2 * X])), [30, 120])
    assert fast(X) == -30


def test_donation():
    fast = marked(lambda x, y: x + y, X, X, jit={"donate_argnums": 0})
    for _ in range(2):
        given, kept = jnp.array(X), jnp.array(X)
        np.testing.assert_array_equal(fast(given, kept), -2 * X)
        assert given.is_deleted() and not kept.is_deleted()


def test_inputs_are_those_the_executable_takes():
    key, constant = jax.random.key(7), jnp.arange(4.0)
    jitted = jax.jit(lambda unused, x, key, n: x * n + constant + jax.random.uniform(key, (4,)))
    call = deploy.JitCall(jitted, (X, X.astype(np.float64), key, 3), {})
    executable = backend_for("cpu").compile_stock(call.text())
    (found,) = executable.run(executable.put(call.inputs()))
    np.testing.assert_allclose(found, jitted(X, X, key, 3), rtol=1e-6)
    np.testing.assert_array_equal(twice(deploy.dispatcher(call, executable), X, X, key, 3), found)


def test_a_plan_never_brings_its_own_constants_to_another_call():
    """Some versions of JAX write large constants into the program, and others pass them in."""
    tables = [np.zeros(5000, np.float32), np.zeros(5000, np.float32)]
    tables[1][2500] = 7
    jitted = jax.jit(lambda x, which: (x[0] + tables[which]).max(), static_argnums=1)
    call = deploy.JitCall(jitted, (X, 0), {})
    fast = deploy.dispatcher(call, backend_for("cpu").compile_stock(call.text()))
    assert [twice(fast, X, 0), twice(fast, X, 1), fast(X, 0)] == [1, 8, 1]


def test_the_original_and_other_threads_are_untouched():
    jitted = jax.jit(lambda x: 2 * x)
    negated = deploy.JitCall(jax.jit(lambda x: -2 * x), (X,), {})
    fast = deploy.dispatcher(
        deploy.JitCall(jitted, (X,), {}), backend_for("cpu").compile_stock(negated.text())
    )
    seen = []

    def use():
        seen.extend((float(fast(X)[0]), float(jitted(X)[0])) for _ in range(20))

    threads = [threading.Thread(target=use) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [(-2, 2)] * 80
    assert jitted.lower(X).compile()(X)[0] == 2
