"""The primitives that differ between CPUs: byte products, table look-ups and packing chosen lanes."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearcube.kernels.compiler import CPU_FEATURES, TRIPLE
from nearcube.kernels.lanes import LANES, LanesType, fold, read, repeat, shuffle, write
from nearcube.kernels.memory import I8, I16, I32, I64, LINE, call, intrinsic


def _choose_backend() -> str:
    features = set(CPU_FEATURES.split(","))
    if {"+avx512bw", "+avx512vnni"} <= features:
        return "avx512"
    if "+avx2" in features:
        return "avx2"
    return "neon" if TRIPLE.startswith(("aarch64", "arm64")) else "portable"


BACKEND = _choose_backend()
# x86 multiplies unsigned by signed bytes. So a product comes out too large by this much times
# the sum of its second operand's bytes, which callers know and take off.
PRODUCT_OFFSET = 128 if BACKEND in ("avx512", "avx2") else 0
TILE_GROUPS, TILE_ROWS = 2, 8

_BYTES, _WORDS, _INTS = ir.VectorType(I8, LINE), ir.VectorType(I16, LINE // 2), ir.VectorType(I32, LANES)
# For each 8-bit mask, the numbers of its set bits, padded to 8.
_SET_LANES = b"".join(bytes(lane for lane in range(8) if bits >> lane & 1).ljust(8, b"\0") for bits in range(256))


def _filled(kind: Any, value: int) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _in_pieces(builder: Any, size: int, operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Apply an instruction that takes `size` bytes to two lines, and join its results."""
    spans = [range(start, start + size) for start in range(0, LINE, size)]
    pieces = [operation(shuffle(builder, left, span), shuffle(builder, right, span)) for span in spans]
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [shuffle(builder, low, range(2 * low.type.count), high) for low, high in pairs]
    return pieces[0]


def _add_products(builder: Any, slot: Any, left: Any, right: Any) -> None:
    """Add to each of 16 sums the products of four signed bytes.

    In `right`, the sizes of each pair add up to 128 at most, or else AVX2's 16-bit sums would saturate.
    """

    def avx2(left: Any, right: Any) -> Any:
        pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(I16, 16), left, right)
        return call(builder, "llvm.x86.avx2.pmadd.wd", ir.VectorType(I32, 8), pairs, _filled(pairs.type, 1))

    def portable(left: Any, right: Any) -> Any:
        wide = ir.VectorType(I16, 16)
        value = builder.sext(builder.mul(builder.sext(left, wide), builder.sext(right, wide)), _INTS)
        for count in (16, 8):
            value = builder.add(*(shuffle(builder, value, range(first, count, 2)) for first in (0, 1)))
        return value

    sums = builder.load(slot)
    if PRODUCT_OFFSET:
        left = builder.xor(left, _filled(_BYTES, -128))
    if BACKEND == "avx512":
        sums = call(builder, "llvm.x86.avx512.vpdpbusd.512", _INTS, sums, left, right)
    else:
        size, operation = (32, avx2) if BACKEND == "avx2" else (16, portable)
        sums = builder.add(sums, _in_pieces(builder, size, operation, left, right))
    builder.store(sums, slot)


def _look_up(builder: Any, tables: Any, nibbles: Any) -> Any:
    """Replace each nibble by its entry in the 16-byte table at the same place."""

    def instruction(name: str) -> Callable[[Any, Any], Any]:
        return lambda table, index: call(builder, name, table.type, table, index)

    def portable(table: Any, index: Any) -> Any:
        found = table
        for lane in map(I32, range(LANES)):
            entry = builder.extract_element(table, builder.extract_element(index, lane))
            found = builder.insert_element(found, entry, lane)
        return found

    size, operation = {
        "avx512": (64, instruction("llvm.x86.avx512.pshuf.b.512")),
        "avx2": (32, instruction("llvm.x86.avx2.pshuf.b")),
        "neon": (16, instruction("llvm.aarch64.neon.tbl1.v16i8")),
        "portable": (16, portable),
    }[BACKEND]
    return _in_pieces(builder, size, operation, tables, nibbles)


def _zeroed(builder: Any, kind: Any) -> Any:
    return cgutils.alloca_once_value(builder, ir.Constant(kind, None))


@intrinsic
def byte_product(_: Any, left: Any, right: Any, width: Any) -> Any:
    """The dot product of two rows of `width` bytes, a multiple of 64. See `PRODUCT_OFFSET`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        slot = _zeroed(builder, _INTS)
        with cgutils.for_range_slice(builder, I64(0), args[2], I64(LINE)) as (offset, _):
            _add_products(builder, slot, *(read(builder, row, offset, _BYTES) for row in args[:2]))
        return fold(builder, builder.load(slot), builder.add)

    return types.int32(left, right, types.int64), emit


def _panel_multiplier(groups: int, rows: int) -> Callable[..., Any]:
    # As many sums at a time as there are registers for.
    groups_at_once, rows_at_once = (groups, rows) if BACKEND == "avx512" else (max(4 // rows, 1), min(rows, 4))

    def multiply(_: Any, panel: Any, int8_vectors: Any, positions: Any, width: Any, stride: Any, out: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            # Read before anything is written, so `positions` may lie in `out`.
            places = [builder.sext(read(builder, args[2], I64(row), I32), I64) for row in range(rows)]
            starts = [builder.gep(args[1], [builder.mul(place, args[4])]) for place in places]
            for group in range(0, groups, groups_at_once):
                for row in range(0, rows, rows_at_once):
                    part(builder, args, starts, range(group, group + groups_at_once), range(row, row + rows_at_once))
            return context.get_dummy_value()

        return types.void(panel, int8_vectors, positions, types.int64, types.int64, out), emit

    def part(builder: Any, args: Any, starts: list[Any], some_groups: range, some_rows: range) -> None:
        panel, _, _, width, stride, out = args
        slots = {(row, group): _zeroed(builder, _INTS) for row in some_rows for group in some_groups}
        with cgutils.for_range_slice(builder, I64(0), width, I64(4)) as (axis, _):
            for (row, group), slot in slots.items():
                offset = builder.mul(builder.add(builder.mul(stride, I64(group)), axis), I64(LANES))
                four = builder.bitcast(repeat(builder, read(builder, starts[row], axis, I32)), _BYTES)
                _add_products(builder, slot, read(builder, panel, offset, _BYTES), four)
        for (row, group), slot in slots.items():
            write(builder, out, I64((row * groups + group) * LANES), builder.load(slot))

    return intrinsic(multiply)


# multiply(panel, int8_vectors, positions, width, stride, out) writes out[row][group][lane], the products of
# a panel's first groups with the int8 vectors at the first positions. See `PRODUCT_OFFSET`.
multiply_tile = _panel_multiplier(TILE_GROUPS, TILE_ROWS)
STRIP_GROUPS = 4
multiply_strip = _panel_multiplier(STRIP_GROUPS, 1)


@intrinsic
def sum_tables(_: Any, codes: Any, tables: Any, size: Any) -> Any:
    """For a block's 16 codes of `size` bytes in all, the sums of their nibbles' entries (0 to 127)."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        both, odd, eight = _zeroed(builder, _WORDS), _zeroed(builder, _WORDS), _filled(_WORDS, 8)
        with cgutils.for_range_slice(builder, I64(0), args[2], I64(LINE)) as (offset, _):
            low = read(builder, args[0], offset, _WORDS)
            found = [
                _look_up(
                    builder,
                    read(builder, args[1], builder.add(builder.shl(offset, I64(1)), I64(LINE * half)), _BYTES),
                    builder.and_(builder.bitcast(bits, _BYTES), _filled(_BYTES, 15)),
                )
                for half, bits in enumerate([low, builder.lshr(low, _filled(_WORDS, 4))])
            ]
            pairs = builder.bitcast(builder.add(*found), _WORDS)
            builder.store(builder.add(builder.load(both), pairs), both)
            builder.store(builder.add(builder.load(odd), builder.lshr(pairs, eight)), odd)
        # A word summed two codes' bytes; taking the odd one's share off leaves the even one's.
        odds = builder.load(odd)
        evens = builder.sub(builder.load(both), builder.shl(odds, eight))
        halves = [fold(builder, sums, builder.add, LANES // 2) for sums in (evens, odds)]
        woven = shuffle(builder, halves[0], (lane // 2 + lane % 2 * 8 for lane in range(LANES)), halves[1])
        return builder.zext(woven, _INTS)

    return LanesType(types.int32)(codes, tables, types.int64), emit


@intrinsic
def store_chosen(_: Any, start: Any, offset: Any, lanes: Any, mask: Any) -> Any:
    """Store the lanes whose bit is set, side by side. Up to 16 places may be overwritten."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, offset, values, mask = args
        if BACKEND == "avx512":
            bits = builder.bitcast(builder.trunc(mask, I16), ir.VectorType(ir.IntType(1), LANES))
            whole = builder.bitcast(values, _INTS)
            packed = call(builder, "llvm.x86.avx512.mask.compress.v16i32", _INTS, whole, whole, bits)
            write(builder, start, offset, packed)
        elif BACKEND == "avx2":
            # A table says how to permute each half, since a loop over the bits would mispredict.
            orders = builder.bitcast(context.insert_const_bytes(builder.module, _SET_LANES), I8.as_pointer())
            whole, half = builder.bitcast(values, _INTS), ir.VectorType(I32, 8)
            for first in (0, 8):
                bits = builder.and_(builder.lshr(mask, I64(first)), I64(255))
                order = builder.zext(read(builder, orders, builder.shl(bits, I64(3)), ir.VectorType(I8, 8)), half)
                lanes = shuffle(builder, whole, range(first, first + 8))
                write(builder, start, offset, call(builder, "llvm.x86.avx2.permd", half, lanes, order))
                offset = builder.add(offset, builder.ctpop(bits))
        else:
            left = cgutils.alloca_once_value(builder, mask)
            with cgutils.for_range(builder, builder.ctpop(mask)) as loop:
                bits = builder.load(left)
                value = builder.extract_element(values, builder.cttz(bits, ir.IntType(1)(1)))
                write(builder, start, builder.add(offset, loop.index), value)
                builder.store(builder.and_(bits, builder.sub(bits, I64(1))), left)
        return context.get_dummy_value()

    return types.void(start, types.int64, LanesType(start.dtype), types.int64), emit
