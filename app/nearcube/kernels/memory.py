"""Raw pointers and structs for the kernels.

Numba unpacks each array argument on every call, which would cost as much as a search. So Python
packs a segment's addresses into a struct once, and a call passes that struct's address.
"""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numpy.typing import DTypeLike, NDArray

LINE = 64
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


def intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    """Make a compiled function from one that returns a signature and an LLVM emitter."""
    made: Callable[..., Any] = extending.intrinsic(define)
    return made


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Emit a call to an LLVM intrinsic."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """A zeroed array that starts on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + LINE, np.uint8)
    return raw[-raw.ctypes.data % LINE :][:size].view(dtype).reshape(shape)


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """An array's first element. The caller keeps the array alive."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def advance(_: Any, start: Any, count: Any) -> Any:
    """The pointer `count` elements further on."""
    return start(start, types.int64), lambda context, builder, signature, args: builder.gep(args[0], [args[1]])


def _caster(target: Any) -> Callable[..., Any]:
    def cast(_: Any, place: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            convert = builder.inttoptr if isinstance(place, types.Integer) else builder.bitcast
            return convert(args[0], context.get_value_type(target))

        return target(place), emit

    return intrinsic(cast)


BYTES, INTS, LONGS, FLOATS, DOUBLES = (
    types.CPointer(kind) for kind in (types.int8, types.int32, types.int64, types.float32, types.float64)
)
_DTYPES = {kind: [np.dtype(kind.dtype.name)] for kind in (BYTES, INTS, LONGS, FLOATS, DOUBLES)}
_DTYPES[BYTES] += [np.dtype(np.uint8), np.dtype(np.bool_)]
as_bytes, as_ints, as_longs, as_floats, as_doubles = map(_caster, (BYTES, INTS, LONGS, FLOATS, DOUBLES))


@intrinsic
def address(_: Any, place: Any) -> Any:
    """A pointer as a number; 0 stands for none."""
    return types.int64(place), lambda context, builder, signature, args: builder.ptrtoint(args[0], I64)


@intrinsic
def prefetch(_: Any, place: Any) -> Any:
    """Ask for a cache line. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line = builder.bitcast(args[0], I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(3), I32(1))
        return context.get_dummy_value()

    return types.void(place), emit


@intrinsic
def keep_alive(_: Any, array: Any) -> Any:
    """Mark the last use of an array whose pointer was taken, so that it is not freed before."""
    return types.void(array), lambda context, builder, signature, args: context.get_dummy_value()


class _Record(types.Record):  # type: ignore[misc]
    @property
    def dtype(self) -> np.dtype[np.void]:
        # NumPy has no pointer fields, and Numba needs only the size.
        return np.dtype((np.void, self.size))


extending.register_model(_Record)(extending.models.RecordModel)


class Struct:
    """A record of 8-byte fields: `int`, `float`, or a pointer type.

    Each of the `optional` groups of fields is packed whole or not at all, and is then 0.
    """

    def __init__(self, *optional: dict[str, Any], **required: Any) -> None:
        self.fields = required | {name: kind for group in optional for name, kind in group.items()}
        self._required, self._optional = required.keys(), [group.keys() for group in optional]
        numbers = {int: types.int64, float: types.float64}
        members = [
            (name, {"type": numbers.get(kind, kind), "offset": 8 * place})
            for place, (name, kind) in enumerate(self.fields.items())
        ]
        self.size = 8 * len(members)
        self.at = _caster(_Record(members, self.size, aligned=True))
        self._format = struct.Struct("".join("d" if kind is float else "q" for kind in self.fields.values()))
        self._dtypes = {name: _DTYPES[kind] for name, kind in self.fields.items() if kind not in numbers}

    def pack(self, *records: dict[str, Any]) -> "Packed":
        """Lay records out one after another. An array stands for its address, and None for a field left out."""
        return Packed(np.frombuffer(b"".join(map(self._pack, records)), np.int64), records)

    def _pack(self, record: dict[str, Any]) -> bytes:
        # Kernels trust what they are given, so a slip here would read wild memory.
        values = {name: self._number(name, value) for name, value in record.items() if value is not None}
        wanted = set(self._required).union(*(group for group in self._optional if not group.isdisjoint(values)))
        if wanted != values.keys():
            raise TypeError(f"these fields are missing or unknown: {sorted(wanted ^ values.keys())}")
        return self._format.pack(*[values.get(name, 0) for name in self.fields])

    def _number(self, name: str, value: Any) -> Any:
        if (dtypes := self._dtypes.get(name)) is None:
            return value.address if isinstance(value, Packed) else value
        if not isinstance(value, np.ndarray) or value.dtype not in dtypes or not value.flags.c_contiguous:
            raise TypeError(f"{name} should be a contiguous array of {dtypes[0]}")
        return value.ctypes.data


class Packed:
    """Packed structs, which keep alive everything that they point to."""

    def __init__(self, data: NDArray[np.int64], targets: object) -> None:
        self._owned = data, targets
        self.address: int = data.ctypes.data
