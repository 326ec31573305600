"""Python numbers that carry both their real value and their recorded origin.

They subclass torch.SymInt and its kin, so PyTorch's argument parser hands them to the dispatcher
intact. They cannot subclass int, which CPython reads without calling any hook. Arithmetic on them
is recorded, and wherever Python itself needs the value, that becomes a guard.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from . import stack
from .answers import key_of
from .ir import Value

if TYPE_CHECKING:
    from .recorder import Recorder

Number = bool | int | float

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "lshift": "<<", "rshift": ">>", "and_": "&", "or_": "|", "xor": "^",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_BITWISE = ("and_", "or_", "xor")
_LONGEST_TEXT = 100
MATH_FUNCTIONS = ("sqrt", "log", "log2", "exp", "sin", "cos", "tanh")

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in (*_INFIX, "neg", "abs")},
    **{f"math.{name}": getattr(math, name) for name in (*MATH_FUNCTIONS, "floor", "ceil", "trunc")},
    "builtins.round": round,
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_not": operator.not_,
    "torch.sym_float": float,
    "torch.sym_ite": lambda condition, a, b: a if condition else b,
}
_LARGEST_EXPONENT = math.log(sys.float_info.max)
_ROUNDINGS = ("math.floor", "math.ceil", "math.trunc", "builtins.round")
# The functions, what they raise, and what their last operand must be for them not to.
_PRECONDITIONS: list[tuple[tuple[str, ...], type[Exception], Callable[[Any], Any]]] = [
    (
        ("_operator.truediv", "_operator.floordiv", "_operator.mod"),
        ZeroDivisionError,
        lambda x: x != 0,
    ),
    (("math.log", "math.log2"), ValueError, lambda x: (x > 0) | (x != x)),
    (("math.sqrt",), ValueError, lambda x: (x >= 0) | (x != x)),
    (("math.exp",), OverflowError, lambda x: (x <= _LARGEST_EXPONENT) | (x - x != 0)),
    (_ROUNDINGS, ValueError, lambda x: x == x),
    (_ROUNDINGS, OverflowError, lambda x: abs(x) != math.inf),
]
_MAY_RAISE = frozenset(name for names, _, _ in _PRECONDITIONS for name in names)


class Origin:
    """The `node` of a traced number. Its methods are those that PyTorch's C++ calls."""

    def __init__(self, real: Number, value: Value | None, recorder: Recorder) -> None:
        self.real, self.value, self.recorder = real, value, recorder
        self.numpy: type | None = None  # the NumPy type of the number that it stands for
        self.hash: int | None = None  # which must not change once a table has it
        self.is_cache_key = False

    @property
    def is_live(self) -> bool:
        """A number that outlives its trace is an ordinary one."""
        return self.value is not None and self.recorder.is_recording

    def force(self, *_: Any, **options: Any) -> Any:
        """The value, on which the trace depends from here on."""
        if self.value and self.is_live:
            with stack.Unwatched():
                return self.recorder.guard(self.value, self.real, **options)
        return self.real

    def key(self) -> Any:
        """Equal for numbers that are known to be equal."""
        return key_of(self.value) if self.value else self.real

    guard_int = guard_float = guard_bool = int_ = bool_ = force
    guard_size_oblivious = guard_or_false = guard_or_true = force

    def expect_true(self, *_: Any) -> bool:
        if (
            self.is_live
            and self.value
            and stack.catches(stack.caught(stack.frames()), RuntimeError)
        ):
            return bool(self.force())
        if self.is_live and self.real:
            arguments = {"self": self.value, "assert_msg": "the model's own check failed"}
            self.recorder.add("aten._assert_scalar.default", _assert_scalar, arguments, [], True)
        return bool(self.real)

    def is_int(self) -> bool:
        return type(self.real) is int

    def is_float(self) -> bool:
        return type(self.real) is float

    def is_bool(self) -> bool:
        return type(self.real) is bool

    def is_nested_int(self, *_: Any) -> bool:
        return False

    is_constant = statically_known_true = is_nested_int

    def has_hint(self) -> bool:
        return True

    is_symbolic = has_hint

    def maybe_as_int(self) -> None:
        return None

    def wrap_int(self, real: Number) -> Origin:
        return Origin(real, None, self.recorder)

    wrap_float = wrap_bool = wrap_int

    def clone(self) -> Origin:
        return self

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Arithmetic from C++, such as the sign test that precedes a factory."""
        if name in ("str", "_graph_repr"):
            return lambda: str(self.real)
        alias = {"sym_and": "and_", "sym_or": "or_", "int_floordiv": "floordiv"}.get(name, name)
        for function in (f"_operator.{alias}", f"torch.{alias}", f"math.{alias}"):
            if function in _FUNCTIONS:
                return lambda *others: self._apply(function, others)  # noqa: B023
        raise AttributeError(name)

    def _apply(self, function: str, others: tuple[Origin, ...]) -> Origin:
        result = compute(function, *(wrap(origin) for origin in (self, *others)))
        return origin_of(result) or self.wrap_int(result)


def _assert_scalar(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def origin_of(number: Any) -> Origin | None:
    """PyTorch wraps an origin that passed through C++ in its own classes, not in ours."""
    if isinstance(number, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return number.node if isinstance(number.node, Origin) else None
    return None


def is_traced(number: Any) -> bool:
    origin = origin_of(number)
    return origin is not None and origin.is_live


def real(number: Any) -> Any:
    """The value in this example, with no guard. Anything else is returned as it is."""
    origin = origin_of(number)
    return origin.real if origin else number


def forced(number: Any) -> Any:
    """The value in this example, with a guard. Anything else is returned as it is."""
    origin = origin_of(number)
    return origin.force() if origin else number


def pinned(number: Any) -> Any:
    """The same, where the real value is used whatever the answer, so no other can be forced."""
    origin = origin_of(number)
    return origin.force(can_force=False) if origin else number


def wrap(origin: Origin) -> Any:
    if not origin.is_live:
        return origin.real
    kinds: dict[type, Any] = {bool: TracedBool, int: TracedInt, float: TracedFloat}
    return kinds[type(origin.real)](origin)


def compute(name: str, *operands: Any) -> Any:
    """Applies one of the scalar functions, and records it if an operand is traced."""
    traced = [operand for operand in operands if is_traced(operand)]
    reals = list(map(real, operands))
    if traced and name in _MAY_RAISE and not _holds_if_caught(name, operands):
        reals[-1] = type(reals[-1])(1)  # It is forced to succeed, and any operand will do.
    result = _FUNCTIONS[name](*reals)
    if not traced:
        return result
    if name == "_operator.eq" and len(traced) == 2 and type(real(traced[0])) is int:
        if traced[0].node.key() == traced[1].node.key():
            return True
    if type(result) is complex or (type(result) is int and abs(result) >= 2**63):
        return _FUNCTIONS[name](*map(forced, operands))
    recorder: Recorder = traced[0].node.recorder
    arguments = {key: recorder.argument(item) for key, item in zip("abc", operands, strict=False)}
    with stack.Unwatched():
        text = _describe(name, list(arguments.values()))
        return recorder.add_number(name, _FUNCTIONS[name], arguments, result, text)


def _holds_if_caught(name: str, operands: tuple[Any, ...]) -> bool:
    """An exception that the model catches is a guard."""
    caught = stack.caught(stack.frames()) if is_traced(operands[-1]) else set()
    is_real = True
    for names, error, holds in _PRECONDITIONS:
        if name in names and stack.catches(caught, error):
            if not (condition := holds(operands[-1])):
                raise error(f"{name} fails")
            is_real &= bool(real(condition))
    return is_real


def _describe(name: str, operands: list[Any]) -> str:
    texts = [item.text if isinstance(item, Value) else repr(item) for item in operands]
    short = name.rpartition(".")[2]
    if short in _INFIX:
        bare = short in _COMPARISONS  # They bind more loosely than arithmetic.
        text = f" {_INFIX[short]} ".join(t if bare or " " not in t else f"({t})" for t in texts)
    else:
        text = f"{short.removeprefix('sym_')}({', '.join(texts)})"
    return text if len(text) <= _LONGEST_TEXT else "..."


def as_int(number: Any) -> Any:
    """int(number), still traced."""
    if type(real(number)) is bool:
        return compute("torch.sym_ite", number, 1, 0)
    return compute("math.trunc", number) if type(real(number)) is float else number


def as_float(number: Any) -> Any:
    """float(number), still traced."""
    return number if type(real(number)) is float else compute("torch.sym_float", as_int(number))


def as_bool(number: Any) -> Any:
    """bool(number), still traced."""
    return number if type(real(number)) is bool else compute("_operator.ne", number, 0)


def numpy_type(number: Any) -> Any:
    origin = origin_of(number)
    return origin.numpy if origin else type(number) if isinstance(number, np.generic) else None


def retyped(number: Any, kind: type | None) -> Any:
    """As a number of one of NumPy's types, or else of Python's."""
    origin = origin_of(number)
    if origin is None or not origin.is_live:
        return kind(real(number)) if kind else real(number)
    origin = Origin(origin.real, origin.value, origin.recorder)
    origin.numpy = kind
    return wrap(origin)


def _narrowed(number: Any, kind: type) -> Any:
    if kind is np.float32:
        return torch.scalar_tensor(number, dtype=torch.float32).item()
    return (number + 2**31) % 2**32 - 2**31 if kind is np.int32 else number


def _binary(name: str, a: Any, b: Any) -> Any:
    """NumPy's narrow numbers round or wrap after each operation."""
    types = numpy_type(a), numpy_type(b)
    if not any(types) or not all(isinstance(x, (int, float, np.number, np.bool_)) for x in (a, b)):
        return _python_binary(name, a, b)
    ones = [(kind or type(real(x)))(1) for kind, x in zip(types, (a, b), strict=True)]
    common, kind = type(ones[0] + ones[1]), type(getattr(operator, name)(*ones))
    a, b = (retyped(x, None) if origin_of(x) else x.item() if numpy_type(x) else x for x in (a, b))
    if common is np.float32:
        a, b = (
            x if own is common else _narrowed(x, common)
            for own, x in zip(types, (a, b), strict=True)
        )
    result = _python_binary(name, a, b)
    return retyped(as_bool(result) if kind is np.bool_ else _narrowed(result, kind), kind)


def _python_binary(name: str, a: Any, b: Any) -> Any:
    a, b = (x.item() if isinstance(x, np.generic) else x for x in (a, b))
    if not all(isinstance(real(x), (int, float)) for x in (a, b)):
        if any(isinstance(x, (complex, np.ndarray)) for x in (a, b)):
            return getattr(operator, name)(forced(a), forced(b))
        return NotImplemented
    if name not in _BITWISE or not all(type(real(x)) is bool for x in (a, b)):
        a, b = (as_int(x) if type(real(x)) is bool else x for x in (a, b))
    if name == "pow" and type(real(a)) is type(real(b)) is int and b < 0:
        a = as_float(a)  # The exponent's sign decides the result's type.
    return compute(f"_operator.{name}", a, b)


def _of_float(name: str, number: Any) -> Any:
    return compute(name, as_float(number))


def _rounded_float(name: str, number: Any) -> Any:
    return as_float(compute(name, number) if type(real(number)) is float else number)


def _extreme(name: str, a: Any, b: Any) -> Any:
    is_float = float in (type(real(a)), type(real(b)))
    return compute(name, *map(as_float if is_float else as_int, (a, b)))


# NumPy's functions of single numbers. The others pin their operands.
_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_of_float, f"math.{name}") for name in MATH_FUNCTIONS},
    **{n: functools.partial(_rounded_float, f"math.{n}") for n in ("floor", "ceil", "trunc")},
    "rint": functools.partial(_rounded_float, "builtins.round"),
    "maximum": functools.partial(_extreme, "torch.sym_max"),
    "minimum": functools.partial(_extreme, "torch.sym_min"),
    "absolute": abs, "negative": operator.neg, "square": lambda x: x * x,
}  # fmt: skip
_UFUNC_OPERATORS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "power": "pow", "divide": "truediv",
    "floor_divide": "floordiv", "remainder": "mod", "equal": "eq", "not_equal": "ne", "less": "lt",
    "less_equal": "le", "greater": "gt", "greater_equal": "ge",
}  # fmt: skip


class _Kind(type):
    """Makes type(size) == int true, as it is in eager."""

    plain: type

    def __eq__(cls, other: object) -> bool:
        return other is cls or other == cls.plain

    def __hash__(cls) -> int:
        return hash(cls.plain)


class _Traced:
    """What the three kinds of number share. The binary operators are added below."""

    node: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes isinstance(size, int) true, as it is in eager."""
        return type(self.node.real)

    def __bool__(self) -> bool:
        return bool(forced(as_bool(self)))

    def __int__(self) -> int:
        return int(forced(as_int(self)))

    def __float__(self) -> float:
        return float(forced(self))

    def __hash__(self) -> int:
        """One that matches nothing, if the table may be a cache. caches.py then finds out."""
        origin, recorder = self.node, self.node.recorder
        is_ours = stack.is_ours(sys._getframe(1).f_code.co_filename)
        if origin.hash is not None and (origin.is_cache_key or is_ours or not origin.is_live):
            return int(origin.hash)
        if origin.is_live and not origin.value.is_read and not recorder.knowledge.is_literal:
            site = recorder.place(stack.frames())[0]
            if site not in recorder.knowledge.pinned_keys:
                recorder.keys.append((site, origin))
                recorder.knowledge.used_stand_ins = True
                origin.hash, origin.is_cache_key = hash((id(recorder), origin.key())), True
                return int(origin.hash)
        origin.real = forced(self)  # As a key, it may outlive this run.
        origin.hash = hash(origin.real)
        return int(origin.hash)

    def __format__(self, specification: str) -> str:
        """Text that is only logged does not pin a size."""
        return format(real(self) if stack.is_reporting() else forced(self), specification)

    def __repr__(self) -> str:
        return format(self, "")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(forced(self), dtype)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        inputs = tuple(x[()] if isinstance(x, np.ndarray) else x for x in inputs)
        is_scalar = all(isinstance(x, (int, float, np.number)) for x in inputs)
        if (
            method == "__call__"
            and is_scalar
            and not options
            and function.__name__ in _UFUNCS | _UFUNC_OPERATORS
        ):
            if function.__name__ in _UFUNC_OPERATORS:
                return _binary(_UFUNC_OPERATORS[function.__name__], *inputs)
            numbers = (x.item() if isinstance(x, np.generic) else x for x in inputs)
            result = _UFUNCS[function.__name__](*numbers)
            return retyped(result, np.float64 if isinstance(result, float) else np.int64)
        return getattr(function, method)(*map(forced, inputs), **options)

    def item(self) -> Any:
        """As NumPy's numbers have, for which this may stand."""
        return retyped(self, None)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self

    __copy__ = __pos__ = __deepcopy__

    def __neg__(self) -> Any:
        return compute("_operator.neg", self._arithmetic())

    def __abs__(self) -> Any:
        return compute("_operator.abs", self._arithmetic())

    def __invert__(self) -> Any:
        if self.node.numpy is np.bool_:
            return retyped(compute("torch.sym_not", self), np.bool_)
        return -1 - as_int(self)

    def __divmod__(self, other: Any) -> Any:
        return _binary("floordiv", self, other), _binary("mod", self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return _binary("floordiv", other, self), _binary("mod", other, self)

    def __trunc__(self) -> Any:
        return as_int(self)

    def __floor__(self) -> Any:
        return self._rounded("math.floor")

    def __ceil__(self) -> Any:
        return self._rounded("math.ceil")

    def __round__(self, digits: Any = None) -> Any:
        return self._rounded("builtins.round") if digits is None else round(forced(self), digits)

    def is_integer(self) -> Any:
        return _binary("eq", as_int(self), self)

    def _rounded(self, function: str) -> Any:
        return compute(function, self) if self.node.is_float() else as_int(self)

    def _arithmetic(self) -> Any:
        return as_int(self) if self.node.is_bool() else self


def _add_operator(name: str) -> None:
    method = name.rstrip("_")
    setattr(_Traced, f"__{method}__", lambda a, b: _binary(name, a, b))
    if name not in _COMPARISONS:
        setattr(_Traced, f"__r{method}__", lambda a, b: _binary(name, b, a))


for _name in _INFIX:
    _add_operator(_name)


class TracedInt(_Traced, torch.SymInt, metaclass=_Kind):
    """An int that is known only at run time."""

    plain = int
    __index__ = _Traced.__int__


class TracedFloat(_Traced, torch.SymFloat, metaclass=_Kind):
    """A float that is known only at run time."""

    plain = float


class TracedBool(_Traced, torch.SymBool, metaclass=_Kind):
    """A bool that is known only at run time."""

    plain = bool
    __index__ = _Traced.__int__

    @classmethod
    def __torch_function__(cls, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Having this method gets it past PyTorch's parser where a real bool is required."""
        return func(*map(forced, args), **{k: forced(v) for k, v in (kwargs or {}).items()})
