"""How many calls of a function are still to come, by the `for` loops that its callers are in.

Only loops over a range that nothing leaves early count. No code of the program's runs for this.
"""

import ast
import contextlib
import dis
import functools
import inspect
import linecache
import operator
import sys
import traceback
import warnings
from collections import ChainMap
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

_NOT_CALLERS = ("jax.", "hloenv_gym.")
_USERS_OF_THE_COPY = frozenset(("locals", "vars", "exec", "eval"))
_FOR_ITER = dis.opmap["FOR_ITER"]
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_ARITHMETIC |= {ast.FloorDiv: operator.floordiv, ast.Div: operator.truediv}
_ON_NUMBERS: dict[str, Any] = {"range": range, "trange": range, "int": int}


class Foresight:
    def __init__(self) -> None:
        self._first_seen: dict[object, tuple[int, int]] = {}  # by loop: its trips left, and the calls so far

    def calls_to_come(self, calls: int) -> float:
        """Ask it within calls of the function. The first time, and where no loop tells, it gives 0."""
        most = 0.0
        for loop, left in _open_loops():
            left_then, calls_then = self._first_seen.setdefault(loop, (left, calls))
            if left > left_then:  # it has begun again
                self._first_seen[loop] = left, calls
            else:
                most = max(most, left * (calls - calls_then) / max(left_then - left, 1))
        return most


def _open_loops() -> Iterator[tuple[object, int]]:
    """Each with its trips after the present one."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        has_loops = _FOR_ITER in code.co_code[::2]  # or its file need not be parsed
        if not has_loops or str(frame.f_globals.get("__name__")).startswith(_NOT_CALLERS):
            continue
        for loop in _whole_loops(code.co_filename):
            if code.co_firstlineno <= loop.lineno and loop.body[0].lineno <= line <= _last_line(loop):
                with contextlib.suppress(LookupError, TypeError, ValueError, ArithmeticError):
                    names = _names_in(frame)
                    trips, now = _value(loop.iter, names), _value(loop.target, names)
                    if type(trips) is range and type(now) is int:
                        yield (id(frame), loop.lineno), len(trips) - trips.index(now) - 1


def _last_line(loop: ast.For) -> int:
    return loop.body[-1].end_lineno or 0


def _names_in(frame: FrameType) -> Mapping[str, Any]:
    """Before Python 3.13 a function's locals are copied for this, and the copy would keep them alive."""
    if sys.version_info >= (3, 13) or not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return ChainMap(frame.f_locals, frame.f_globals)
    if sys.gettrace() or not _USERS_OF_THE_COPY.isdisjoint(frame.f_code.co_names):
        raise LookupError("the program may be using the copy")
    own = dict(copy := frame.f_locals)
    copy.clear()
    return ChainMap(own, frame.f_globals)


@functools.cache
def _whole_loops(path: str) -> list[ast.For]:
    source = "".join(linecache.getlines(path))
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has given them once
            loops = [each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.For)]
    except (SyntaxError, ValueError):
        return []
    return [each for each in loops if not any(map(_may_leave, ast.walk(each)))]


def _may_leave(node: ast.AST) -> bool:
    """A generator's reader may stop at any time."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name in ("exit", "_exit", "quit")
    return isinstance(node, ast.Break | ast.Return | ast.Raise | ast.Yield | ast.YieldFrom | ast.Await)


def _value(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            is_a_bar = type(found := names[name]).__module__.startswith("tqdm")
            return vars(found)["iterable"] if is_a_bar else found
        case ast.Attribute(owner, name):
            return vars(_value(owner, names))[name]
        case ast.BinOp(left, operation, right):
            return _ARITHMETIC[type(operation)](_number(left, names), _number(right, names))
        case ast.Call(ast.Name("tqdm") | ast.Attribute(attr="tqdm"), [inner, *_]):
            return _value(inner, names)
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), arguments):
            return _ON_NUMBERS[name](*(_number(each, names) for each in arguments))
    raise ValueError("only running it would tell")


def _number(node: ast.expr, names: Mapping[str, Any]) -> float:
    if type(value := _value(node, names)) not in (int, float):
        raise TypeError("its arithmetic would be the program's code")
    return value
