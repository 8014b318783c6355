import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from hloenv_gym.errors import InvalidInput
from hloenv_gym.fusion.policies import pick_first
from hloenv_gym.hlo.input_files import read_inputs
from hloenv_gym.hlo.source import Source
from hloenv_gym.hlo.text import parse_module
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.records import Settings
from hloenv_gym.measure.worker.own_plan import OwnPlan
from hloenv_gym.measure.worker.reference import Reference
from hloenv_gym.xla.ingest import normalise
from hloenv_gym.xla.inputs import InputMaker
from hloenv_gym.xla.platforms import backend_for

TYPES = "pred s2 s4 s8 s16 s32 s64 u2 u4 u8 u16 u32 u64 f16 bf16 f32 f64 c64 c128 f4e2m1fn f8e3m4 f8e4m3 "
TYPES += "f8e4m3fn f8e4m3fnuz f8e4m3b11fnuz f8e5m2 f8e5m2fnuz f8e8m0fnu"


def module(*lines, header="", before=""):
    return f"HloModule m{header}\n{before}\nENTRY e {{\n" + "\n".join(lines) + "\n}"


@pytest.mark.parametrize("dtype", TYPES.split())
def test_every_element_type(measured, dtype):
    shape = f"{dtype}[7,9]"
    text = module(
        f"x = {shape} parameter(0)",
        f"y = {shape} parameter(1)",
        f"r = {shape} reverse(x), dimensions={{1}}",
        f"ROOT z = {shape} {'xor' if dtype == 'pred' else 'add'}(r, y)",
    )
    result = measured(text)
    assert (result.status, result.message) == ("ok", "")


TUPLES = module(
    "k = token[] parameter(0)",
    "t = (f32[2,3]{0,1}, (s32[], token[], f32[2,3])) parameter(1)",
    "a = f32[2,3] get-tuple-element(t), index=0",
    "u = (s32[], token[], f32[2,3]) get-tuple-element(t), index=1",
    "b = f32[2,3] get-tuple-element(u), index=2",
    "d = f32[2,3]{0,1} subtract(a, b)",
    "after = token[] after-all(k)",
    "inner = (token[], f32[2,3]{0,1}) tuple(after, d)",
    "ROOT r = (f32[2,3], (token[], f32[2,3]{0,1})) tuple(b, inner)",
    header=", input_output_alias={ {1,1}: (1, {0}, may-alias) }",
)
COUNTDOWN = module(
    "n = f32[] parameter(0)",
    "zero = s32[] constant(0)",
    "start = (f32[], s32[]) tuple(n, zero)",
    "loop = (f32[], s32[]) while(start), condition=test, body=step",
    "ROOT steps = s32[] get-tuple-element(loop), index=1",
    before="""
    test { s = (f32[], s32[]) parameter(0)  zero = f32[] constant(0)  n = f32[] get-tuple-element(s), index=0
      ROOT c = pred[] compare(n, zero), direction=NE }
    step { s = (f32[], s32[]) parameter(0)  one = f32[] constant(1)  unit = s32[] constant(1)
      n = f32[] get-tuple-element(s), index=0  i = s32[] get-tuple-element(s), index=1
      m = f32[] subtract(n, one)  j = s32[] add(i, unit)  ROOT t = (f32[], s32[]) tuple(m, j) }""",
)
RNG = module(
    "low = f32[] constant(2)",
    "high = f32[] constant(3)",
    "a = f32[4000] rng(low, high), distribution=rng_uniform",
    "b = f32[4000] rng(low, high), distribution=rng_uniform",
    "c = f32[4000] rng(low, high), distribution=rng_normal",
    "two = s32[] constant(2)",
    "five = s32[] constant(5)",
    "d = s32[4000] rng(two, five), distribution=rng_uniform",
    "ROOT t = (f32[4000], f32[4000], f32[4000], s32[4000]) tuple(a, b, c, d)",
)
ELIDED = module(
    "x = f32[50,64] parameter(0)",
    "weights = f32[64,8] constant({...})",
    "variances = f32[1,8] constant({ ... })",
    "rows = s32[300,1] constant({...})",
    "others = (pred[20], c64[4,5], u8[30]) constant({...})",
    "g = f32[300,64] gather(x, rows), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0},"
    " index_vector_dim=1, slice_sizes={1,64}",
    "ROOT t = tuple(g, weights, variances, rows, others)",
)


def lowered(function, *shapes, **options):
    return jax.jit(function, **options).lower(*[jnp.zeros(shape) for shape in shapes]).as_text()


TOKEN_LOOP = (
    COUNTDOWN.replace("(f32[], s32[])", "(f32[], s32[], token[])")
    .replace("n = f32[] parameter(0)", "n = f32[] parameter(0)  k = token[] parameter(1)")
    .replace("tuple(n, zero)", "tuple(n, zero, k)")
    .replace("ROOT t =", "k = token[] get-tuple-element(s), index=2  l = token[] after-all(k)  ROOT t =")
    .replace("tuple(m, j)", "tuple(m, j, l)")
    .replace("direction=NE", "direction=GT")
    .replace("constant(1)  unit", "constant(0.01)  unit")
)


def middle_of_three(x, y):
    """A reduction with three results, of which the first goes unused."""

    def larger(a, b):
        return tuple(jnp.where(a[0] > b[0], *pair) for pair in zip(a, b))

    _, first, second = jax.lax.reduce((x * 2, y, x + y), (-jnp.inf, 0.0, 0.0), larger, (1,))
    return first - 3 * second


def linear_algebra(a, b):
    definite = a @ a.T + jnp.eye(6)
    factor = jnp.linalg.cholesky(definite)
    return jnp.linalg.solve(definite, b) * 2, factor + jnp.linalg.qr(a)[1], jnp.linalg.eigvalsh(definite)


KINDS = {
    "tuples and tokens": lambda: TUPLES,
    "a token in a loop": lambda: TOKEN_LOOP,
    "empty arrays": lambda: lowered(lambda x, y: (x * 2, jnp.concatenate([x, y]) + x.sum()), (0, 3), (4, 3)),
    "no parameters": lambda: lowered(lambda: jnp.sin(jnp.arange(50.0))),
    "donation": lambda: lowered(lambda x, y: (x.at[3].add(y[0]), y * x), (9,), (9,), donate_argnums=(0, 1)),
    "rng": lambda: RNG,
    "rng-bit-generator": lambda: lowered(
        lambda x: x + jax.random.normal(jax.random.key(1, impl="rbg"), (9,)), (9,)
    ),
    "LAPACK": lambda: lowered(linear_algebra, (6, 6), (6, 2)),
    "unused results": lambda: lowered(middle_of_three, (9, 7), (9, 7)),
    "argmax": lambda: lowered(lambda x: jnp.argmax(x * x, axis=1) + 2, (9, 7)),
    "elided constants": lambda: ELIDED,
}


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_module(measured, kind):
    result = measured(KINDS[kind]())
    assert (result.status, result.message) == ("ok", "")


def test_tuples_are_spread_in_order_and_donation_follows(outputs_of):
    a, b = np.arange(12, dtype=np.float32).reshape(2, 2, 3) ** 2
    np.testing.assert_array_equal(outputs_of(TUPLES, a, np.int32(0), b), [b, a - b])
    assert "{1}: (0, {}, may-alias)" in normalise("test", TUPLES.encode())[0]


@pytest.mark.parametrize("opcode", ["asin", "acos", "asinh", "acosh", "atanh", "sinh", "cosh"])
def test_operations_of_newer_xla(outputs_of, opcode):
    x = np.linspace(0.1, 0.9, 5, dtype=np.float32) + (opcode == "acosh")
    [found] = outputs_of(module("x = f32[5] parameter(0)", f"ROOT y = f32[5] {opcode}(x)"), x)
    np.testing.assert_allclose(found, getattr(np, opcode)(x), rtol=1e-5)


def test_rng_keeps_its_distribution_and_repeats(outputs_of):
    a, b, c, d = first = outputs_of(RNG)
    assert 2 <= a.min() < 2.01 and 2.99 < a.max() < 3 and abs(np.corrcoef(a, b)[0, 1]) < 0.1
    assert abs(c.mean() - 2) < 0.2 and abs(c.std() - 3) < 0.2 and set(d) == {2, 3, 4}
    np.testing.assert_array_equal(first, outputs_of(RNG))


def test_elided_constants_get_sane_values_and_one_note(outputs_of):
    _, weights, variances, rows, flags, *_ = outputs_of(ELIDED, np.ones((50, 64), np.float32))
    assert 0.1 < weights.std() < 0.15 and variances.min() >= 0.1 and set(flags) == {False, True}
    assert rows.min() >= 0 and rows.max() < 50 and len(np.unique(rows)) > 40
    text, notes = normalise("test", ELIDED.encode())
    assert notes == ["filled 4 constants printed as {...} with seeded values"]
    assert text == normalise("test", ELIDED.encode())[0]


def test_elided_constants_in_stablehlo(outputs_of):
    text = """func.func @main() -> tensor<40xf32> {
      %0 = stablehlo.constant dense_resource<__elided__> : tensor<40xf32>
      return %0 : tensor<40xf32>
    }"""
    [values] = outputs_of(text)
    assert values.min() >= 0.1 and len(np.unique(values)) > 10


def test_generated_indices_are_varied_and_in_range():
    text = jax.jit(lambda table, rows: table[rows]).lower(np.ones((500, 2)), np.ones(4000, int)).as_text()
    _, rows = InputMaker(parse_module(normalise("test", text.encode())[0])).make(0, "normal")
    assert rows.min() >= 0 and rows.max() < 500 and len(np.unique(rows)) > 480


def test_generated_inputs_avoid_a_style_on_which_rounding_moves_the_outputs():
    def swings_on_negatives(x):
        return jnp.where(x < 0, jnp.sin(x * 1e6), x)

    def first_input(function):
        text = normalise("test", lowered(function, (200,)).encode())[0]
        backend, how = backend_for("cpu"), (Settings(), lambda *_, **__: None)
        return np.asarray(Reference(backend, OwnPlan(backend, text, *how), None, *how).arguments[0])

    assert first_input(swings_on_negatives).min() > 0 > first_input(jnp.sin).min()


@pytest.mark.slow
def test_a_loop_that_depends_on_inputs_times_out_and_runs_on_the_users_own(measured):
    assert measured(COUNTDOWN, (np.float32(40),)).status == "ok"
    with Measurer(Settings(timeout=3)) as impatient:
        impatient.description  # noqa: B018 - starts the worker
        problem = impatient.load(Source("test", COUNTDOWN))
        result = impatient.measure(problem, problem.play(pick_first))
    assert result.status == "timeout" and "loop whose length depends on its inputs" in result.message


TWO_INPUTS = module("x = bf16[2,3] parameter(0)", "n = s64[] parameter(1)", "ROOT t = tuple(x, n)")
X = np.arange(6).reshape(3, 2).T.astype(ml_dtypes.bfloat16)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_inputs_come_from_an_npz_file(measurer, tmp_path, save):
    save(tmp_path / "in.npz", z=X, a=np.array(7, ">i8"))
    x, n = measurer.load(Source("test", TWO_INPUTS, read_inputs(tmp_path / "in.npz"))).inputs
    assert (x.dtype, x.tolist(), n.dtype, n.item()) == (X.dtype, X.tolist(), np.int64, 7)
    save(tmp_path / "many.npz", *range(12))
    assert [each.item() for each in read_inputs(tmp_path / "many.npz")] == list(range(12))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((X,), r"test: it takes 2 inputs \(bf16\[2,3\], s64\[\]\), and was given 1"),
        ((X.T, 1), r"input 0 has shape \[3, 2\], and the module takes bf16\[2,3\]"),
        ((X, 1.0), r"input 1 is float64, and the module takes s64\[\]; convert it"),
        (([[1], [2, 3]], 1), "input 0 is not an array"),
        (X, "must be a tuple of arrays"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(measurer, inputs, message):
    with pytest.raises(InvalidInput, match=message):
        measurer.load(Source("test", TWO_INPUTS, inputs))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text("1,2,3"), "not an .npz file"),
        (lambda path: np.savez(path, np.array([{}])), "Object arrays cannot be loaded"),
        (lambda path: np.savez(path, 1, y=2), "order is unclear"),
    ],
)
def test_bad_input_files_are_refused(tmp_path, write, message):
    write(tmp_path / "in.npz")
    with pytest.raises(InvalidInput, match=message):
        read_inputs(tmp_path / "in.npz")
