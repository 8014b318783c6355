import itertools
import struct

import jax.extend.random
import numpy as np
import pytest
import scipy.linalg
from scipy.linalg import get_lapack_funcs

from hloenv_gym.errors import InvalidInput

NAMES = {"float32": "f32", "float64": "f64", "complex64": "c64", "complex128": "c128", "int32": "s32"}
NAMES |= {"uint32": "u32", "int8": "s8"}
WORKSPACE = np.zeros(16, np.int8)


def shape_of(array):
    return f"{NAMES[array.dtype.name]}{list(array.shape)}".replace(" ", "")


def custom_call(target, operands, results, descriptor=()):
    """A module as JAX wrote it for CUDA. `results` only gives the shapes."""
    config = "".join(f"\\{byte:03o}" for byte in struct.pack(f"<{len(descriptor)}i", *descriptor))
    shape = f"({', '.join(map(shape_of, results))})" if isinstance(results, list) else shape_of(results)
    lines = [f"p{number} = {shape_of(each)} parameter({number})" for number, each in enumerate(operands)]
    names = ", ".join(f"p{number}" for number in range(len(operands)))
    lines.append(
        f'ROOT r = {shape} custom-call({names}), custom_call_target="{target}", backend_config="{config}"'
    )
    return "HloModule m\nENTRY e {\n" + "\n".join(lines) + "\n}"


@pytest.fixture
def check(outputs_of):
    def check(target, operands, expected, descriptor=()):
        text = custom_call(target, operands, [*expected, WORKSPACE], descriptor)
        for found, wanted in zip(outputs_of(text, *operands), expected):
            tolerance = 1e-4 if wanted.dtype.name in ("float32", "complex64") else 1e-11
            np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)

    return check


def random(dtype, *shape):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def each_matrix(function, *batches):
    results = [function(*matrices) for matrices in zip(*batches)]
    columns = [np.array(column) for column in zip(*results)]
    return [column.astype(np.int32) if column.dtype.kind == "i" else column for column in columns]


@pytest.mark.parametrize("shape", [(), (1000,), (3, 5), (0,)])
def test_threefry_matches_jax_bit_for_bit(outputs_of, shape):
    operands = [
        np.asarray(each) for each in np.random.default_rng(0).integers(0, 2**32, (4, *shape), np.uint32)
    ]
    found = outputs_of(custom_call("cuda_threefry2x32", operands, operands[:2]), *operands)
    np.testing.assert_array_equal(found, jax.extend.random.threefry2x32_p.bind(*operands))


@pytest.mark.parametrize(("right", "upper", "operation"), list(itertools.product((0, 1), (0, 1), (0, 1, 2))))
def test_trsm(check, right, upper, operation):
    unit = (right + upper + operation) % 2
    a = random("complex128", 2, 4, 4) + 3 * np.eye(4)
    b = random("complex128", 2, *((3, 4) if right else (4, 3)))
    options = {"side": right, "lower": 1 - upper, "trans_a": operation, "diag": unit}
    expected = each_matrix(lambda a, b: [scipy.linalg.blas.ztrsm(1, a, b, **options)], a, b)
    check("cublas_trsm_batched", [a, b], expected, (3, 2, *b.shape[1:], right, upper, operation, unit))


@pytest.mark.parametrize(
    ("target", "dtype", "shape"),
    [
        ("cublas_getrf_batched", "float32", (5, 5)),
        ("cusolver_getrf", "float64", (7, 4)),
        ("cusolver_getrf", "complex128", (4, 7)),
    ],
)
def test_getrf(check, target, dtype, shape):
    a = random(dtype, 3, *shape)
    a[2, :, 1] = 0  # singular
    packed, pivots, info = each_matrix(get_lapack_funcs("getrf", [a]), a)
    assert list(info) == [0, 0, 2]
    check(target, [a], [packed, pivots + 1, info])  # SciPy counts from 0


def test_pivots_to_permutation(outputs_of):
    a = random("float64", 3, 7, 4)
    pivots = each_matrix(scipy.linalg.lapack.dgetrf, a)[1]
    expected = np.array([scipy.linalg.lu(matrix)[0].argmax(axis=0) for matrix in a], np.int32)
    [found] = outputs_of(custom_call("cuda_lu_pivots_to_permutation", [pivots], expected), pivots)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("dtype", "upper"), [("float32", 0), ("complex128", 0), ("complex128", 1)])
def test_potrf(check, outputs_of, dtype, upper):
    a = random(dtype, 2, 5, 5)
    a = a @ a.conj().mT + np.eye(5, dtype=dtype) + (np.tril(a, -1) if upper else np.triu(a, 1))
    potrf = get_lapack_funcs("potrf", [a])
    expected = each_matrix(lambda matrix: potrf(matrix, lower=1 - upper, clean=0), a)
    check("cusolver_potrf", [a], expected, (0, upper))
    a[1, 2, 2] = -1
    assert list(outputs_of(custom_call("cusolver_potrf", [a], expected, (0, upper)), a)[1]) == [0, 3]


@pytest.mark.parametrize(
    ("dtype", "shape"), [("float32", (7, 4)), ("float64", (4, 6)), ("complex128", (5, 5))]
)
def test_geqrf_and_orgqr(check, dtype, shape):
    a = random(dtype, 2, *shape)
    a[1, :, 0] = 0
    geqrf, orgqr = get_lapack_funcs(["geqrf", "orgqr"], [a])
    packed, taus, _, info = each_matrix(geqrf, a)
    check("cusolver_geqrf", [a], [packed, taus, info])
    packed = packed[..., : min(shape)]
    q, _, info = each_matrix(orgqr, packed, taus)
    check("cusolver_orgqr", [packed, taus], [q, info])


def test_plans_run_on_loops_that_carry_one_value_twice(measured):
    a = random("float32", 3, 3)
    text = custom_call("cusolver_getrf", [a], [a, np.zeros(3, np.int32), np.zeros((), np.int32)])
    assert measured(text).status == "ok"


def test_a_call_that_does_not_fit_its_target_is_refused(outputs_of):
    a = random("float32", 3, 3)
    for text in (
        custom_call("cublas_trsm_batched", [a, a], [a]),
        custom_call("cusolver_getrf", [a], [a, a, a]),
    ):
        with pytest.raises(InvalidInput, match="does not have the operands, results and descriptor of"):
            outputs_of(text)
