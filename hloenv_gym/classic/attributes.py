"""Opcodes, element types and attributes as numbers."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hloenv_gym.fusion.alternatives import Choice
from hloenv_gym.hlo.ir import Instruction

# Agents are trained on these positions: add new names at the end only.
OPCODES = tuple(
    """other alternatives abs acos acosh add add-dependency after-all and asin asinh atan2 atanh
    batch-norm-grad batch-norm-inference batch-norm-training bitcast bitcast-convert broadcast call cbrt ceil
    cholesky clamp compare complex concatenate conditional constant convert convolution copy cosh cosine
    count-leading-zeros custom-call divide dot dynamic-reshape dynamic-slice dynamic-update-slice erf
    exponential exponential-minus-one fft floor fusion gather get-dimension-size get-tuple-element imag iota
    is-finite log log-plus-one logistic map maximum minimum multiply negate not opt-barrier or pad parameter
    popcnt power real reduce reduce-precision reduce-window remainder reshape reverse rng rng-bit-generator
    rng-get-and-update-state round-nearest-afz round-nearest-even rsqrt scatter select select-and-scatter
    set-dimension-size shift-left shift-right-arithmetic shift-right-logical sign sine sinh slice sort sqrt
    subtract tan tanh topk transpose triangular-solve tuple while xor""".split()  # noqa: SIM905
)
OPCODE_NUMBERS = {name: number for number, name in enumerate(OPCODES)}
# XLA's PrimitiveType, in which 0 stands for no type.
_DTYPES = """none pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 tuple opaque c64 bf16 token c128
    f8e5m2 f8e4m3fn s4 u4"""
DTYPE_NUMBERS = {name: number for number, name in enumerate(_DTYPES.split())}
_AXES = 6  # an attribute has room for this many; the next value stands for no axis


class _Field(NamedTuple):
    """A part of an opcode's attributes, of one width for every instruction."""

    width: int
    is_enum: bool
    read: Callable[[Instruction], list[int]]


def _one_hot(value: int, size: int) -> list[int]:
    return [int(position == value) for position in range(size)]


def _padded(values: Sequence[int], size: int, filler: int) -> list[int]:
    return [*values, *[filler] * size][:size]


def _integers(width: int, read: Callable[[Instruction], Sequence[int]]) -> _Field:
    return _Field(width, False, lambda each: _padded(read(each), width, -1))


def _numbers(attribute: str, width: int = 1, default: Sequence[int] = ()) -> _Field:
    return _integers(width, lambda each: each.ints(attribute) or default)


def _axes_from(read: Callable[[Instruction], Sequence[int]], count: int) -> _Field:
    def encode(each: Instruction) -> list[int]:
        axes = _padded(read(each), count, _AXES)
        return [bit for axis in axes for bit in _one_hot(min(axis, _AXES), _AXES + 1)]

    return _Field(count * (_AXES + 1), True, encode)


def _axes(attribute: str, count: int = _AXES) -> _Field:
    return _axes_from(lambda each: each.ints(attribute), count)


def _enum(attribute: str, names: str) -> _Field:
    """The first name is the one that XLA's printer leaves out."""
    options = names.split()

    def encode(each: Instruction) -> list[int]:
        words = re.findall(r"\w+", each.attrs.get(attribute, "")) or options
        return [int(option == words[0]) for option in options]

    return _Field(len(options), True, encode)


def _flag(attribute: str) -> _Field:
    return _enum(attribute, "false true")


def _triples(text: str, defaults: Sequence[int]) -> list[int]:
    numbers = [int(number) for number in re.findall(r"-?\d+", text)]
    return [*numbers, *defaults[len(numbers) :]]


def _slice(each: Instruction) -> list[int]:
    return [n for axis in re.findall(r"\[(.*?)\]", each.attrs["slice"]) for n in _triples(axis, (0, 0, 1))]


def _padding(each: Instruction) -> list[int]:
    return [n for axis in each.attrs.get("padding", "").split("x") for n in _triples(axis, (0, 0, 0))]


def _window(each: Instruction) -> list[int]:
    """For each axis: size, stride, low and high padding, the two dilations, and reversal."""
    parts = {
        key: value.split("x") for key, value in re.findall(r"(\w+)=([\w\-]+)", each.attrs.get("window", ""))
    }
    defaults = {
        "size": "",
        "stride": "1",
        "pad": "0_0",
        "lhs_dilate": "1",
        "rhs_dilate": "1",
        "rhs_reversal": "0",
    }
    return [
        int(number)
        for axis in range(len(parts.get("size", ())))
        for key, default in defaults.items()
        for number in (parts[key][axis] if key in parts else default).split("_")
    ]


def _labels(side: int, leading: str) -> _Field:
    """Where a convolution's input, kernel or output has its two named axes, then its spatial ones."""

    def read(each: Instruction) -> list[int]:
        labels = re.split(r"_|->", each.attrs["dim_labels"])[side]
        return [labels.index(label) for label in leading + "012345" if label in labels]

    return _axes_from(read, 2 + _AXES)


_FIELDS: dict[str, list[_Field]] = {
    **{
        opcode: [_axes("dimensions")]
        for opcode in ("broadcast", "concatenate", "reduce", "reverse", "transpose")
    },
    "compare": [_enum("direction", "EQ NE GE GT LE LT"), _enum("type", "FLOAT TOTALORDER SIGNED UNSIGNED")],
    "convolution": [
        _integers(14, _window),
        _numbers("feature_group_count", default=[1]),
        _numbers("batch_group_count", default=[1]),
        *(_labels(side, leading) for side, leading in enumerate(("bf", "io", "bf"))),
    ],
    "dot": [
        *(_axes(f"{side}_{role}_dims") for side in ("lhs", "rhs") for role in ("batch", "contracting")),
        _enum("operand_precision", "default high highest"),
    ],
    "dynamic-slice": [_numbers("dynamic_slice_sizes", _AXES)],
    "fusion": [_enum("kind", "kLoop kInput kOutput kCustom"), _enum("choice", " ".join(Choice.__members__))],
    "gather": [
        _numbers("index_vector_dim"),
        _numbers("slice_sizes", _AXES),
        *map(_axes, ("offset_dims", "collapsed_slice_dims", "start_index_map")),
        _flag("indices_are_sorted"),
    ],
    "get-tuple-element": [_numbers("index")],
    "iota": [_axes("iota_dimension", 1)],
    "pad": [_integers(3 * _AXES, _padding)],
    "reduce-window": [_integers(7 * _AXES, _window)],
    "scatter": [
        _numbers("index_vector_dim"),
        *map(_axes, ("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims")),
        *map(_flag, ("indices_are_sorted", "unique_indices")),
    ],
    "slice": [_integers(3 * _AXES, _slice)],
    "sort": [_axes("dimensions", 1), _flag("is_stable")],
    "triangular-solve": [
        *map(_flag, ("left_side", "lower", "unit_diagonal")),
        _enum("transpose_a", "TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT"),
    ],
}


def attribute_counts(opcode: str) -> tuple[int, int]:
    """How many integers an opcode's attributes begin with, and how many one-hot values follow."""
    fields = _FIELDS.get(opcode, [])
    one_hot = sum(field.width for field in fields if field.is_enum)
    return sum(field.width for field in fields) - one_hot, one_hot


def attributes(instruction: Instruction) -> list[int]:
    return [value for field in _FIELDS.get(instruction.opcode, ()) for value in field.read(instruction)]
