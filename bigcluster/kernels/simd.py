"""Vectors as numba values.

A vector may be wider than a register. LLVM then spreads it over several, which is how one kernel
serves every CPU. Offsets count elements from the start of a C-ordered array, and are not checked.
In arithmetic, a scalar stands for that value in every lane.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from bigcluster.kernels.cpu import HAS_BYTE_PRODUCTS, LANES

_INT = ir.IntType(32)
_ELEMENTS = {types.float32: ir.FloatType(), types.float64: ir.DoubleType(), types.int32: _INT}


class Vector(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"{element}x{lanes}")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(_ELEMENTS[self.element], self.lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


# Building blocks, in LLVM's terms


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _suffix(kind: ir.VectorType) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def _math(name: str) -> Callable[..., Any]:
    return lambda builder, x, *rest: _call(builder, f"llvm.{name}.{_suffix(x.type)}", x.type, x, *rest)


def _shuffle(builder: Any, a: Any, b: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes)))


def _spread(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, _INT(0))
    return _shuffle(builder, first, first, [0] * lanes)


def _convert(builder: Any, value: Any, kind: ir.VectorType) -> Any:
    if value.type == kind:
        return value
    if _INT in (value.type.element, kind.element):
        return builder.fptosi(value, kind) if kind.element == _INT else builder.sitofp(value, kind)
    return builder.fpext(value, kind) if kind.element == ir.DoubleType() else builder.fptrunc(value, kind)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _read(builder: Any, address: Any, kind: ir.VectorType) -> Any:
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=4, typ=kind)


def _write(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)


def _read_first(builder: Any, addresses: Sequence[Any], kind: ir.VectorType, count: Any) -> list[Any]:
    """From each address, `count` elements and then zeros. Masks are slow on some CPUs, hence the branch."""
    slots = [cgutils.alloca_once(builder, kind) for _ in addresses]
    with builder.if_else(builder.icmp_signed(">=", count, count.type(kind.count))) as (whole, partial):
        with whole:
            for slot, address in zip(slots, addresses, strict=True):
                builder.store(_read(builder, address, kind), slot)
        with partial:
            lanes = ir.Constant(ir.VectorType(_INT, kind.count), list(range(kind.count)))
            mask = builder.icmp_signed("<", lanes, _spread(builder, builder.trunc(count, _INT), kind.count))
            name = f"llvm.masked.load.{_suffix(kind)}.p0"
            for slot, address in zip(slots, addresses, strict=True):
                builder.store(_call(builder, name, kind, address, _INT(4), mask, kind(None)), slot)
    return [builder.load(slot) for slot in slots]


def _lanewise(build: Callable[..., Any], *operands: Any, result: Any = None) -> tuple[Any, Any]:
    """An intrinsic's signature and code, with scalar operands spread over the lanes."""
    vector = next(operand for operand in operands if isinstance(operand, Vector))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [
            value
            if isinstance(kind, Vector)
            else _spread(builder, context.cast(builder, value, kind, vector.element), vector.lanes)
            for value, kind in zip(args, signature.args, strict=True)
        ]
        return build(builder, *values)

    return (result or vector)(*operands), emit


# Memory


@intrinsic(prefer_literal=True)
def zeros(_: Any, element: Any, lanes: Any) -> Any:
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(element.instance_type, lanes.literal_value)
    return vector(element, lanes), lambda *_: vector.llvm(None)


@intrinsic
def load(_: Any, like: Any, array: Any, offset: Any) -> Any:
    """A vector of `like`'s type from an array of its elements."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _read(builder, _address(context, builder, array, *args[1:]), like.llvm)

    return like(like, array, types.intp), emit


@intrinsic
def load_first(_: Any, like: Any, array: Any, offset: Any, count: Any) -> Any:
    """At most `count` elements converted to `like`'s type, with zeros after them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, *args[1:3])
        (value,) = _read_first(builder, [address], Vector(array.dtype, like.lanes).llvm, args[3])
        return _convert(builder, value, like.llvm)

    return like(like, array, types.intp, types.intp), emit


@intrinsic
def load_repeated(_: Any, like: Any, array: Any, offset: Any) -> Any:
    """One register's worth of elements, repeated to fill a vector of `like`'s type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        part = _read(builder, _address(context, builder, array, *args[1:]), Vector(like.element, LANES).llvm)
        return _shuffle(builder, part, part, [lane % LANES for lane in range(like.lanes)])

    return like(like, array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        converted = _convert(builder, args[2], Vector(array.dtype, value.lanes).llvm)
        _write(builder, _address(context, builder, array, *args[:2]), converted)

    return types.void(array, types.intp, value), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring an element into the second-level cache. Any offset is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))

    return types.void(array, types.intp), emit


@intrinsic
def load_columns(_: Any, rows: Any, starts: Any, column: Any, origin: Any, scale: Any) -> Any:
    """A tuple of LANES float32 columns, from `column` on, of `(row - origin) * scale`.

    The rows begin at the first LANES offsets in `starts`. Columns past the last are zero.
    """
    kind, narrow = Vector(rows.dtype, LANES).llvm, Vector(types.float32, LANES)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = args[2]
        row_starts = [
            builder.load(_address(context, builder, starts, args[1], _INT(i))) for i in range(LANES)
        ]
        addresses = [_address(context, builder, rows, args[0], builder.add(at, first)) for at in row_starts]
        width = builder.extract_value(context.make_array(rows)(context, builder, args[0]).shape, 1)
        addresses.append(_address(context, builder, origin, args[3], first))
        *values, shift = _read_first(builder, addresses, kind, builder.sub(width, first))
        factor = _spread(builder, args[4], LANES)
        values = [
            _convert(builder, builder.fmul(builder.fsub(x, shift), factor), narrow.llvm) for x in values
        ]
        # Interleaving the two halves log2(LANES) times transposes the square.
        half = LANES // 2
        zips = [[low + i // 2 + LANES * (i % 2) for i in range(LANES)] for low in (0, half)]
        for _ in range(half.bit_length()):
            values = [_shuffle(builder, values[i], values[i + half], z) for i in range(half) for z in zips]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(narrow, LANES)(rows, starts, types.intp, origin, rows.dtype), emit


# Arithmetic


def _define_operator(function: Any, on_floats: str, on_integers: str) -> None:
    @type_callable(function)
    def typer(_: Any) -> Any:
        return lambda a, b: a if isinstance(a, Vector) else None

    @lower_builtin(function, Vector, types.Any)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = on_integers if signature.return_type.element == types.int32 else on_floats
        _, emit = _lanewise(lambda builder, a, b: getattr(builder, name)(a, b), *signature.args)
        return emit(context, builder, signature, args)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "sdiv")


@intrinsic
def full(_: Any, like: Any, value: Any) -> Any:
    return _lanewise(lambda builder, _, value: value, like, value)


@intrinsic
def convert(_: Any, like: Any, value: Any) -> Any:
    return _lanewise(lambda builder, like, value: _convert(builder, value, like.type), like, value)


@intrinsic
def absolute(_: Any, x: Any) -> Any:
    return _lanewise(_math("fabs"), x)


@intrinsic
def rounded(_: Any, x: Any) -> Any:
    return _lanewise(_math("rint"), x)


@intrinsic
def root(_: Any, x: Any) -> Any:
    return _lanewise(_math("sqrt"), x)


def _add_byte_products(builder: Any, unsigned: Any, signed: Any, total: Any) -> Any:
    if not HAS_BYTE_PRODUCTS:
        return total  # Never reached there, but the branch that holds it must compile.
    name, register = f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", ir.VectorType(_INT, LANES)
    parts = []
    for first in range(0, total.type.count, LANES):
        operands = [_shuffle(builder, x, x, range(first, first + LANES)) for x in (total, unsigned, signed)]
        parts.append(_call(builder, name, register, *operands))
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return parts[0]


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, total: Any) -> Any:
    """`a * b + total`. In an int32 lane, the dot product of a's four unsigned and b's four signed bytes."""
    return _lanewise(_add_byte_products if a.element == types.int32 else _math("fmuladd"), a, b, total)


def _fold(combine: Callable[..., Any], x: Vector) -> tuple[Any, Any]:
    def build(builder: Any, x: Any) -> Any:
        while (half := x.type.count // 2) > 0:
            low, high = (_shuffle(builder, x, x, range(first, first + half)) for first in (0, half))
            x = combine(builder, low, high)
        return builder.extract_element(x, _INT(0))

    return _lanewise(build, x, result=x.element)


@intrinsic
def lane_sum(_: Any, x: Any) -> Any:
    return _fold(ir.IRBuilder.fadd, x)


@intrinsic
def part_sums(_: Any, x: Any) -> Any:
    """A short vector with the sum of each LANES neighbouring lanes."""

    def build(builder: Any, x: Any) -> Any:
        width = LANES
        while (width := width // 2) > 0:
            lows = [lane for lane in range(x.type.count) if lane // width % 2 == 0]
            x = builder.fadd(
                _shuffle(builder, x, x, lows), _shuffle(builder, x, x, [low + width for low in lows])
            )
        return x

    return _lanewise(build, x, result=Vector(x.element, x.lanes // LANES))


# Comparison. Every test is false for NaN.


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(_lesser, a, b)


@intrinsic
def lane_min(_: Any, x: Any) -> Any:
    return _fold(_lesser, x)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), a, b)


@intrinsic
def where_at_most(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    def build(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", a, b), yes, no)

    return _lanewise(build, a, b, yes, no)


@intrinsic
def lanes_at_most(_: Any, a: Any, b: Any) -> Any:
    """An int64 with a bit set for each lane in which `a <= b`."""

    def build(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(a.type.count))
        return builder.zext(bits, ir.IntType(64))

    return _lanewise(build, a, b, result=types.int64)


@intrinsic
def first_lane(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""
    return types.int64(types.int64), lambda context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)
