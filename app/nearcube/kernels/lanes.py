"""A vector of 16 numbers for compiled code. LLVM splits it into whatever registers the CPU has.

`+`, `-`, `*` and `&` work lane by lane, and a scalar on the right is repeated. A comparison gives
an integer with one bit for each lane.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import extending, types

from nearcube.kernels.memory import I16, I32, I64, call, intrinsic

LANES = 16


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


class _Model(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


extending.register_model(LanesType)(_Model)


def shuffle(builder: Any, first: Any, order: Iterable[int], second: Any = None) -> Any:
    """Emit a pick of lanes from one vector, or from two end to end."""
    picks = list(order)
    return builder.shuffle_vector(first, second or first, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def repeat(builder: Any, value: Any) -> Any:
    """Emit a vector with `value` in every lane."""
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, LANES), None), value, I32(0))
    return shuffle(builder, single, [0] * LANES)


def read(builder: Any, start: Any, offset: Any, kind: Any) -> Any:
    """Emit an unaligned load of `kind`, `offset` elements after `start`."""
    return builder.load(builder.bitcast(builder.gep(start, [offset]), kind.as_pointer()), align=1)


def write(builder: Any, start: Any, offset: Any, value: Any) -> None:
    """Emit an unaligned store."""
    builder.store(value, builder.bitcast(builder.gep(start, [offset]), value.type.as_pointer()), align=1)


def fold(builder: Any, value: Any, combine: Callable[[Any, Any], Any], lanes: int = 1) -> Any:
    """Emit the combining of a vector's halves until `lanes` are left."""
    while (half := value.type.count // 2) >= lanes:
        value = combine(shuffle(builder, value, range(half)), shuffle(builder, value, range(half, 2 * half)))
    return value if lanes > 1 else builder.extract_element(value, I32(0))


def _widened(context: Any, builder: Any, value: Any, kind: Any, like: LanesType) -> Any:
    return value if isinstance(kind, LanesType) else repeat(builder, context.cast(builder, value, kind, like.dtype))


Emitter = Callable[[Any, bool, Any, Any], Any]


def _lanewise(emitter: Emitter) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = signature.args
        other = _widened(context, builder, args[1], right, left)
        return emitter(builder, isinstance(left.dtype, types.Float), args[0], other)

    return emit


def _binary(emitter: Emitter) -> Callable[..., Any]:
    return intrinsic(lambda _, left, right: (left(left, right), _lanewise(emitter)))


def _reduction(emitter: Emitter) -> Callable[..., Any]:
    def across(_: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            real = isinstance(lanes.dtype, types.Float)
            return fold(builder, args[0], lambda left, right: emitter(builder, real, left, right))

        return lanes.dtype(lanes), emit

    return intrinsic(across)


def _arithmetic(name: str) -> Emitter:
    return lambda builder, real, left, right: getattr(builder, "f" * real + name)(left, right)


def _comparison(symbol: str) -> Emitter:
    def emit(builder: Any, real: bool, left: Any, right: Any) -> Any:
        compare = builder.fcmp_ordered if real else builder.icmp_signed
        return builder.zext(builder.bitcast(compare(symbol, left, right), I16), I64)

    return emit


def _choice(symbol: str) -> Emitter:
    return lambda builder, real, left, right: builder.select(builder.fcmp_ordered(symbol, left, right), left, right)


def _define(operations: Iterable[Any], emitter: Emitter, result: Any = None) -> None:
    def typer(_: Any) -> Any:
        return lambda left, right: (result or left) if isinstance(left, LanesType) else None

    for operation in operations:
        extending.type_callable(operation)(typer)
        extending.lower_builtin(operation, LanesType, types.Any)(_lanewise(emitter))


_define((operator.add, operator.iadd), _arithmetic("add"))
_define((operator.sub,), _arithmetic("sub"))
_define((operator.mul,), _arithmetic("mul"))
_define((operator.and_,), _arithmetic("and_"))
_define((operator.eq,), _comparison("=="), types.int64)
_define((operator.lt,), _comparison("<"), types.int64)
_define((operator.le,), _comparison("<="), types.int64)

minimum, maximum = _binary(_choice("<")), _binary(_choice(">"))
total, lowest, highest = _reduction(_arithmetic("add")), _reduction(_choice("<")), _reduction(_choice(">"))


@intrinsic
def load(_: Any, start: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return read(builder, args[0], args[1], context.get_value_type(signature.return_type))

    return LanesType(start.dtype)(start, types.int64), emit


@intrinsic
def store(_: Any, start: Any, offset: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        write(builder, *args)
        return context.get_dummy_value()

    return types.void(start, types.int64, LanesType(start.dtype)), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    return LanesType(value)(value), lambda context, builder, signature, args: repeat(builder, args[0])


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0 to 15."""
    numbers = ir.Constant(ir.VectorType(I32, LANES), list(range(LANES)))
    return LanesType(types.int32)(), lambda context, builder, signature, args: numbers


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` (a vector or a scalar) in the lanes whose bit is set, `otherwise` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.trunc(args[0], I16), ir.VectorType(ir.IntType(1), LANES))
        return builder.select(bits, _widened(context, builder, args[1], chosen, otherwise), args[2])

    return otherwise(types.int64, chosen, otherwise), emit


def _converter(target: Any) -> Callable[..., Any]:
    def convert(_: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            result = context.get_value_type(signature.return_type)
            if isinstance(lanes.dtype, types.Integer):
                return builder.sitofp(args[0], result)
            if isinstance(target, types.Integer):
                # Floats near 1.5 * 2^23 are whole numbers, so the sum's low bits are the rounded value.
                shifted = builder.fadd(args[0], repeat(builder, ir.FloatType()(1.5 * 2**23)))
                return builder.trunc(builder.bitcast(shifted, ir.VectorType(I32, LANES)), result)
            return (builder.fpext if target.bitwidth == 64 else builder.fptrunc)(args[0], result)

        return LanesType(target)(lanes), emit

    return intrinsic(convert)


to_floats, to_doubles, round_to_bytes = map(_converter, (types.float32, types.float64, types.int8))


@intrinsic
def magnitude(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(builder, "llvm.fabs.v16f32", args[0].type, args[0])

    return lanes(lanes), emit


@intrinsic
def pair_sums(_: Any, lanes: Any) -> Any:
    """In each of lanes 2i and 2i + 1, the sum of the two."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], shuffle(builder, args[0], (lane ^ 1 for lane in range(LANES))))

    return lanes(lanes), emit


@intrinsic
def hadamard(_: Any, lanes: Any) -> Any:
    """The unscaled Walsh-Hadamard transform of the 16 lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for bit in (1, 2, 4, 8):
            signs = ir.Constant(value.type, [-1.0 if lane & bit else 1.0 for lane in range(LANES)])
            partners = shuffle(builder, value, (lane ^ bit for lane in range(LANES)))
            value = builder.fadd(builder.fmul(value, signs), partners)
        return value

    return lanes(lanes), emit


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def first_bit(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(0))
