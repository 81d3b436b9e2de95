"""The kernel language: Python operators and `with` blocks that write LLVM IR.

    f = Function("scale", POINTER, int64)
    data, count = f.arguments
    with f.loop(0, count, 8) as i:
        f.store(f.load(data + i * 4, float32, lanes=8) * 2.0, data + i * 4)

A pure instruction is written once, in the outermost loop that has its operands, so kernels need not hoist or share
anything by hand and LLVM has little left to optimise. Python numbers mix in as constants, and a scalar meeting a
vector is repeated over its lanes.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ranvier.core.dtypes import DType, bool_, float32, int32, int64, uint8

POINTER = DType("pointer", "uint", 8)


def type_name(dtype: DType, lanes: int = 1) -> str:
    """LLVM's name for a type. The 16-bit floats are held as their bits."""
    if dtype is POINTER:
        name = "ptr"
    elif dtype.is_floating_point and not dtype.is_half:
        name = "float" if dtype is float32 else "double"
    else:
        name = "i1" if dtype is bool_ else f"i{dtype.itemsize * 8}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _suffix(dtype: DType, lanes: int) -> str:
    name = type_name(dtype).replace("float", "f32").replace("double", "f64")
    return name if lanes == 1 else f"v{lanes}{name}"


@np.errstate(over="ignore")
def _literal(number: Any, dtype: DType) -> str:
    if dtype is bool_:
        return "true" if number else "false"
    if dtype.is_half:
        return str(np.array(number, dtype.numpy).view(np.int16))
    if dtype.is_floating_point:
        return "0x" + struct.pack(">d", float(dtype.numpy.type(number))).hex()
    half = 1 << (dtype.itemsize * 8 - 1)
    return str((int(number) + half) % (2 * half) - half)


def _operator(float_op: str, signed_op: str, unsigned_op: str = "", *, neutral: int | None = None) -> tuple[Any, Any]:
    def emit(a: Any, b: Any) -> Value:
        f: Function = (a if isinstance(a, Value) else b).function
        a, b = f.match(a, b)
        if a.dtype.is_floating_point:
            op = float_op if "cmp" in float_op else float_op + f.float_flags
        else:
            op = signed_op if a.dtype.kind == "int" else unsigned_op or signed_op
        return f.pure(f"{op} {a}, {b.name}", bool_ if "cmp" in op else a.dtype, a.lanes, a, b)

    def forward(a: Value, b: Any) -> Any:
        if type(b) is int and a.dtype.is_integer:  # index arithmetic is full of these
            if b == neutral:
                return a
            if b == 0 and signed_op == "mul":
                return 0
        return emit(a, b)

    return forward, forward if signed_op in ("add", "mul") else lambda b, a: emit(a, b)


class Value:
    """A scalar or a vector in a register. `//` and `%` are for indices, which are never negative."""

    __slots__ = ("depth", "dtype", "function", "lanes", "name", "number")
    __array_ufunc__ = None

    def __init__(self, function: Function, name: str, dtype: DType, lanes: int, depth: int, number: Any = None) -> None:
        self.function, self.name, self.dtype, self.lanes = function, name, dtype, lanes
        self.depth = depth  # of the block that defines it
        self.number = number  # for a constant, the number in every lane

    @property
    def serial(self) -> int:
        """Orders the values of one function by when they were written."""
        return int(self.name[2:]) if self.name.startswith("%") else 0

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("A kernel's value is not known while the kernel is written; use `with f.when(...)`.")

    _add, __radd__ = _operator("fadd", "add", neutral=0)
    __sub__, __rsub__ = _operator("fsub", "sub", neutral=0)
    __mul__, __rmul__ = _operator("fmul", "mul", neutral=1)
    __truediv__, __rtruediv__ = _operator("fdiv", "sdiv", "udiv")
    __floordiv__, __rfloordiv__ = _operator("", "udiv", neutral=1)
    __mod__, __rmod__ = _operator("", "urem")
    __and__, __rand__ = _operator("", "and")
    __or__, __ror__ = _operator("", "or")
    __xor__, __rxor__ = _operator("", "xor")
    __lshift__, __rlshift__ = _operator("", "shl")
    __rshift__, __rrshift__ = _operator("", "ashr", "lshr")
    __lt__, __gt__ = _operator("fcmp olt", "icmp slt", "icmp ult")
    __le__, __ge__ = _operator("fcmp ole", "icmp sle", "icmp ule")
    equals, _ = _operator("fcmp oeq", "icmp eq")
    differs, _ = _operator("fcmp une", "icmp ne")

    def __add__(self, other: Any) -> Any:
        """A sum; for a pointer, the address `other` bytes further on."""
        if self.dtype is not POINTER:
            return self._add(other)
        if isinstance(other, int) and other == 0:
            return self
        offset = self.function.value(other, int64)
        return self.function.pure(f"getelementptr i8, {self}, {offset}", POINTER, 1, self, offset)

    def __neg__(self) -> Value:
        if self.dtype.is_floating_point:
            return self.function.pure(f"fneg {self}", self.dtype, self.lanes, self)
        return 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def convert(self, op: str, dtype: DType) -> Value:
        """One of LLVM's conversions, such as "bitcast" or "sitofp"."""
        if type_name(dtype) == type_name(self.dtype):
            return Value(self.function, self.name, dtype, self.lanes, self.depth)
        return self.function.pure(f"{op} {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes, self)

    def lane(self, index: int) -> Value:
        return (
            self if self.lanes == 1 else self.function.pure(f"extractelement {self}, i32 {index}", self.dtype, 1, self)
        )

    def spread(self, lanes: int) -> Value:
        """A scalar repeated over `lanes`."""
        if self.lanes == lanes:
            return self
        if self.number is not None:
            return self.function.value(self.number, self.dtype, lanes)
        first = self.function.pure(
            f"insertelement {type_name(self.dtype, 2)} poison, {self}, i32 0", self.dtype, 2, self
        )
        return self.function.shuffle(first, first, [0] * lanes)


Index = Any  # an int64 Value, or a Python int where it is known


class Variable:
    """A value that changes in a loop or a branch. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._function, self._dtype, self._lanes = initial.function, initial.dtype, initial.lanes
        self._slot = self._function.stack(type_name(self._dtype, self._lanes))
        self.set(initial)

    def get(self) -> Value:
        return self._function.effect(
            f"load {type_name(self._dtype, self._lanes)}, {self._slot}", self._dtype, self._lanes
        )

    def set(self, value: Any) -> None:
        self._function.statement(f"store {self._function.value(value, self._dtype, self._lanes)}, {self._slot}")


@dataclass
class _Block:
    floor: int  # nothing written inside moves further out than this depth
    lines: list[str] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)


class Function:
    """One LLVM function without a result, being written."""

    def __init__(self, name: str, *parameters: DType, masks: bool = False) -> None:
        self.name = name
        self.arguments = [Value(self, f"%a{i}", dtype, 1, 0) for i, dtype in enumerate(parameters)]
        self.declarations: set[str] = set()
        self.float_flags = ""
        self._masks = masks  # whether the processor has cheap masked loads and stores
        self._blocks = [_Block(0)]
        self._stack: list[str] = []
        self._count = 0

    def text(self) -> str:
        head = f"define void @{self.name}({', '.join(map(str, self.arguments))}) #0 {{"
        return "\n".join([head, *self._stack, *self._blocks[0].lines, "ret void", "}"])

    def _fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def statement(self, text: str) -> None:
        self._blocks[-1].lines.append(text)

    def effect(self, text: str, dtype: DType, lanes: int = 1) -> Value:
        """An instruction that must run exactly here."""
        name = self._fresh()
        self.statement(f"{name} = {text}")
        return Value(self, name, dtype, lanes, len(self._blocks) - 1)

    def pure(self, text: str, dtype: DType, lanes: int, *operands: Value) -> Value:
        """An instruction that depends on `operands` alone."""
        for block in self._blocks:
            if text in block.known:
                known = block.known[text]
                return known if known.dtype is dtype else Value(self, known.name, dtype, lanes, known.depth)
        depth = max(self._blocks[-1].floor, *[x.depth for x in operands])
        block = self._blocks[depth]
        value = block.known[text] = Value(self, self._fresh(), dtype, lanes, depth)
        block.lines.append(f"{value.name} = {text}")
        return value

    def value(self, x: Any, dtype: DType, lanes: int = 1) -> Value:
        """`x`, a Value or a Python number, as a Value of `lanes`."""
        if isinstance(x, Value):
            return x.spread(lanes)
        text = _literal(x, dtype)
        return Value(self, text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes, 0, x)

    def constants(self, numbers: Sequence[Any], dtype: DType) -> Value:
        """A vector with one of `numbers` in each lane."""
        if len(numbers) == 1:
            return self.value(numbers[0], dtype)
        items = ", ".join(f"{type_name(dtype)} {_literal(x, dtype)}" for x in numbers)
        return Value(self, f"<{items}>", dtype, len(numbers), 0)

    def match(self, *operands: Any) -> list[Value]:
        """The operands as Values of one type and one number of lanes."""
        values = [x for x in operands if isinstance(x, Value)]
        dtype, lanes = values[0].dtype if values else int64, max((x.lanes for x in values), default=1)
        return [self.value(x, dtype, lanes) for x in operands]

    def where(self, condition: Value, a: Any, b: Any) -> Value:
        a, b = self.match(a, b)
        lanes = max(condition.lanes, a.lanes)
        condition, a, b = (x.spread(lanes) for x in (condition, a, b))
        return self.pure(f"select {condition}, {a}, {b}", a.dtype, lanes, condition, a, b)

    def opaque(self, x: Value) -> Value:
        """The same value, but one fixed number even if it is undefined."""
        return self.pure(f"freeze {x}", x.dtype, x.lanes, x)

    def lesser(self, a: Any, b: Any) -> Any:
        """`a` if a < b, else `b`: one instruction, which gives `b` if either is NaN."""
        return self.where(a < b, a, b) if isinstance(a, Value) or isinstance(b, Value) else min(a, b)

    def greater(self, a: Any, b: Any) -> Any:
        """`a` if a > b, else `b`."""
        return self.where(a > b, a, b) if isinstance(a, Value) or isinstance(b, Value) else max(a, b)

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        """The lanes `picks` of `a` followed by `b`."""
        if len(picks) == 1:
            return (a if picks[0] < a.lanes else b).lane(picks[0] % a.lanes)
        order = ", ".join(f"i32 {pick}" for pick in picks)
        return self.pure(f"shufflevector {a}, {b}, <{len(picks)} x i32> <{order}>", a.dtype, len(picks), a, b)

    def vector(self, scalars: Sequence[Value]) -> Value:
        result, dtype, lanes = scalars[0], scalars[0].dtype, len(scalars)
        if lanes > 1:
            result = Value(self, "poison", dtype, lanes, 0)
            for index, x in enumerate(scalars):
                result = self.pure(f"insertelement {result}, {x}, i32 {index}", dtype, lanes, result, x)
        return result

    def _call(self, name: str, result: str, operands: Sequence[Value]) -> str:
        self.declarations.add(f"declare {result} @{name}({', '.join(type_name(x.dtype, x.lanes) for x in operands)})")
        return f"call {result} @{name}({', '.join(map(str, operands))})"

    def intrinsic(self, name: str, *operands: Any) -> Value:
        """An elementwise LLVM intrinsic, such as "sqrt" or "fmuladd"."""
        values = self.match(*operands)
        return self.function_of(f"llvm.{name}.{_suffix(values[0].dtype, values[0].lanes)}", *values)

    def function_of(self, symbol: str, *operands: Value) -> Value:
        """A call of a function without effects, whose result is like its first operand."""
        dtype, lanes = operands[0].dtype, operands[0].lanes
        return self.pure(self._call(symbol, type_name(dtype, lanes), operands), dtype, lanes, *operands)

    def call(self, callee: str | Value, *operands: Value, result: DType | None = None) -> Any:
        """A call of a named function or of a pointer to one."""
        returns = "void" if result is None else type_name(result)
        if isinstance(callee, Value):
            text = f"call {returns} {callee.name}({', '.join(map(str, operands))})"
        else:
            text = self._call(callee, returns, operands)
        return self.statement(text) if result is None else self.effect(text, result)

    def stack(self, what: str) -> Value:
        """A pointer to room in this function's frame for the LLVM type `what`."""
        name = self._fresh()
        self._stack.append(f"{name} = alloca {what}, align 64")
        return Value(self, name, POINTER, 1, 0)

    def load(self, pointer: Value, dtype: DType, lanes: int = 1, *, fixed: bool = False) -> Value:
        """`lanes` consecutive elements. `fixed` promises that they do not change while the function runs."""
        if dtype is bool_:
            return self.load(pointer, uint8, lanes, fixed=fixed).differs(0)
        whole, mask = self._mask(dtype, lanes)
        text = f"load {type_name(dtype, lanes)}, {pointer}, align 1"
        if mask is not None:
            operands = [pointer, mask, self.value(0, dtype, whole)]
            text = self._call(f"llvm.masked.load.{_suffix(dtype, whole)}.p0", type_name(dtype, whole), operands)
        value = self.pure(text, dtype, whole, pointer) if fixed else self.effect(text, dtype, whole)
        return value if mask is None else self.shuffle(value, value, range(lanes))

    def store(self, value: Value, pointer: Value) -> None:
        if value.dtype is bool_:
            value = value.convert("zext", uint8)
        whole, mask = self._mask(value.dtype, value.lanes)
        if mask is None:
            self.statement(f"store {value}, {pointer}, align 1")
        else:
            wide = self.shuffle(value, value, [min(lane, value.lanes - 1) for lane in range(whole)])
            self.call(f"llvm.masked.store.{_suffix(value.dtype, whole)}.p0", wide, pointer, mask)

    def prefetch(self, pointer: Value, level: int = 1) -> None:
        """Ask for a line to be brought to a cache. Any address will do."""
        self.call("llvm.prefetch.p0", pointer, *(self.value(flag, int32) for flag in (0, 4 - level, 1)))

    def _mask(self, dtype: DType, lanes: int) -> tuple[int, Value | None]:
        """Without masks, LLVM moves an odd number of lanes in pieces of a power of two."""
        whole = 1 << (lanes - 1).bit_length()
        if whole == lanes or not self._masks or dtype.itemsize < 4:
            return lanes, None
        return whole, self.constants([lane < lanes for lane in range(whole)], bool_)

    @contextmanager
    def _block(self, floor: int, head: list[str]) -> Iterator[list[str]]:
        block = _Block(floor, head)
        self._blocks.append(block)
        yield block.lines
        self._blocks.pop()
        self._blocks[-1].lines += block.lines  # after whatever was hoisted out of it

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
        """`for i in range(start, stop, step)`, with a positive step."""
        known = isinstance(start, int) and isinstance(stop, int)
        if known and len(range(start, stop, step)) == 1:
            yield start
            return
        first, limit = self.value(start, int64), self.value(stop, int64)
        label, i = self._fresh("loop"), self._fresh("%i")
        runs = self.value(start < stop, bool_)
        head = [f"br {runs}, label %{label}.in, label %{label}.out", f"{label}.in:", f"br label %{label}", f"{label}:"]
        head.append(f"{i} = phi i64 [{first.name}, %{label}.in], [{i}.next, %{label}.again]")
        with self._block(self._blocks[-1].floor, head) as lines:
            yield Value(self, i, int64, 1, len(self._blocks) - 1)
            lines += [f"br label %{label}.again", f"{label}.again:", f"{i}.next = add nsw i64 {i}, {step}"]
            lines.append(f"{i}.more = icmp slt i64 {i}.next, {limit.name}")
            lines += [f"br i1 {i}.more, label %{label}, label %{label}.out", f"{label}.out:"]

    @contextmanager
    def when(self, condition: Value | bool, hoist: bool = False) -> Iterator[None]:
        """`if condition`. With `hoist`, pure instructions inside are safe and worth running even if it is false."""
        if condition is True:
            yield
            return
        label = self._fresh("if")
        head = [f"br {self.value(condition, bool_)}, label %{label}, label %{label}.out", f"{label}:"]
        with self._block(self._blocks[-1].floor if hoist else len(self._blocks), head) as lines:
            yield
            lines += [f"br label %{label}.out", f"{label}.out:"]

    @contextmanager
    def forever(self) -> Iterator[str]:
        """A loop that runs until `leave` is given the label that this yields."""
        label = self._fresh("repeat")
        with self._block(len(self._blocks), [f"br label %{label}", f"{label}:"]) as lines:
            yield f"{label}.out"
            lines += [f"br label %{label}", f"{label}.out:"]

    def leave(self, condition: Value, label: str | None = None) -> None:
        """If `condition`, leave the `forever` loop of `label`, or else the function."""
        with self.when(condition):
            self.statement("ret void" if label is None else f"br label %{label}")
            self.statement(self._fresh("unreached") + ":")

    @contextmanager
    def contracting(self) -> Iterator[None]:
        """Let products and sums written in this block become fused multiply-adds."""
        outer, self.float_flags = self.float_flags, " contract"
        yield
        self.float_flags = outer
