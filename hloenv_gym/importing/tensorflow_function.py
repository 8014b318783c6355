"""A TensorFlow function or a Keras model as a module."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hloenv_gym.errors import InvalidInput, Unsupported, import_extra
from hloenv_gym.hlo.ir import Module
from hloenv_gym.hlo.source import Source
from hloenv_gym.importing.lowered import module_of, name_of, source_of, summary


def from_tensorflow(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Source:
    """The module that TensorFlow gives XLA for `function(*args, **kwargs)`.

    Arrays, tensors and `tf.TensorSpec`s among the arguments become parameters, in `tf.nest` order. The
    variables and tensors that the function captures, such as a model's weights, follow them. Anything
    else, and a tensor that XLA needs while compiling, such as an axis, is built into the module.
    The outputs are the flattened results, then the new value of each variable that the function assigns.
    Unless a `TensorSpec` is given, the source carries the parameters' present values as its inputs.
    """
    tf = import_extra("tensorflow", "tf")
    name = name_of(function)
    _check_callable(function, name)
    leaves = tf.nest.flatten((args, kwargs))
    kinds = (np.ndarray, np.generic, tf.Tensor, tf.TensorSpec)
    given = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, kinds)}
    specs = {number for number, leaf in enumerate(given.values()) if isinstance(leaf, tf.TensorSpec)}
    tensors = [_tensor(tf, leaf) for leaf in given.values()]

    def call(*traced: Any) -> list[Any]:
        replaced = dict(zip(given, traced))
        filled = [replaced.get(place, leaf) for place, leaf in enumerate(leaves)]
        positional, named = tf.nest.pack_sequence_as((args, kwargs), filled)
        results = tf.nest.flatten(function(*positional, **named), expand_composites=True)
        return [result for result in results if result is not None]

    module, concrete = _lower(tf, name, call, tensors)
    values = [*tensors, *concrete.captured_inputs]
    built_in: set[int] = set()
    if len(module.entry.parameters()) != len(values):
        built_in = _built_in(tf, name, call, tensors, concrete.captured_inputs)
    if specs & built_in:
        raise InvalidInput(
            f"XLA needs the value of tensor {min(specs & built_in)} of {name} while compiling: "
            "pass a value in place of its TensorSpec"
        )
    module.name = "".join(each if each.isascii() and each.isalnum() else "_" for each in f"tf_{name}")
    if specs:
        return source_of(name, module, None)
    variables = {id(variable.handle): variable for variable in concrete.variables}
    kept = [variables.get(id(value), value) for number, value in enumerate(values) if number not in built_in]
    return source_of(name, module, [np.array(value.numpy()) for value in kept])


def _check_callable(function: object, name: str) -> None:
    if not callable(function):
        raise InvalidInput(f"expected a function or a Keras model, not a {type(function).__name__}")
    keras = sys.modules.get("keras")
    if keras and isinstance(function, keras.layers.Layer) and keras.backend.backend() != "tensorflow":
        raise Unsupported(f"{name} runs on Keras's {keras.backend.backend()} back end: set KERAS_BACKEND")


def _tensor(tf: Any, leaf: Any) -> Any:
    if not isinstance(leaf, tf.TensorSpec):
        try:
            return tf.convert_to_tensor(leaf)
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"TensorFlow takes no array of type {leaf.dtype}") from error
    if not leaf.shape.is_fully_defined():
        raise InvalidInput(f"XLA needs every dimension, and {leaf} leaves some open")
    return tf.zeros(leaf.shape, leaf.dtype)


def _lower(tf: Any, name: str, call: Callable[..., Any], tensors: Sequence[Any]) -> tuple[Module, Any]:
    compiled = tf.function(call, jit_compile=True)
    try:
        concrete = compiled.get_concrete_function(*tensors)
    except (TypeError, ValueError, tf.errors.OpError) as error:
        raise InvalidInput(f"TensorFlow cannot trace {name}: {summary(error)}") from error
    try:
        proto = compiled.experimental_get_compiler_ir(*tensors)(stage="hlo_serialized")
    except (ValueError, tf.errors.OpError) as error:
        raise Unsupported(f"TensorFlow cannot give {name} to XLA: {summary(error)}") from error
    return module_of(proto), concrete


def _built_in(
    tf: Any, name: str, call: Callable[..., Any], tensors: Sequence[Any], captured: Sequence[Any]
) -> set[int]:
    """Which of the tensors, then of the captured values, TensorFlow has turned into constants.

    It does not say. So the function is lowered again, returning each of them too: one that is a
    parameter comes back as that parameter.
    """
    plain = {len(tensors) + n: each for n, each in enumerate(captured) if each.dtype != tf.resource}

    def echo(*traced: Any) -> list[Any]:
        results = call(*traced)
        return [tf.identity(each) for each in (*traced, *plain.values())] + results

    entry = _lower(tf, name, echo, tensors)[0].entry
    named = entry.by_name()
    root = named[entry.root]
    outputs = root.operands if root.opcode == "tuple" else [root.name]
    built_in = set()
    for number, output in zip([*range(len(tensors)), *plain], outputs):
        origin = named[output]
        while origin.operands:
            origin = named[origin.operands[0]]
        if origin.opcode != "parameter":
            built_in.add(number)
    return built_in
