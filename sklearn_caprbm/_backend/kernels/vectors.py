"""SIMD vector types and intrinsics for Numba: the package's only LLVM-level code.

Numba does not auto-vectorize accumulators that must stay in registers, `exp`, or loops as
short as a row of 40 gates. Kernels therefore compute on `Vector`, a portable LLVM vector
type. Operators act on each lane, scalars are broadcast, and comparisons give 0 or 1.

`load` and `store` take an array and an index, and access consecutive entries along the
last axis, which must be contiguous. Lanes past the end of that axis load as 0 and are not
stored, so no kernel needs a remainder loop. Nothing else is bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

# The number of 32-bit lanes in a SIMD register of the target CPU.
LANES = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8
_I32 = ir.IntType(32)
_I64 = ir.IntType(64)


class Vector(types.Type):
    """The Numba type of `count` lanes of a float dtype or of uint32."""

    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane_type, vector.count))


def _call_intrinsic(builder: Any, name: str, return_type: Any, *values: Any) -> Any:
    """Call an LLVM intrinsic. A * in `name` is replaced by the vector type's suffix."""
    for value_type in (return_type, values[0].type):
        if isinstance(value_type, ir.VectorType):
            name = name.replace(
                "*", f"v{value_type.count}{value_type.element.intrinsic_name}"
            )
    value_type = ir.FunctionType(return_type, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, value_type, f"llvm.{name}")
    return builder.call(function, values)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(lanes))


def _broadcast(builder: Any, value: Any, count: int) -> Any:
    single_lane = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _I32(0))
    return _shuffle(builder, single_lane, single_lane, [0] * count)


# Memory.


def _get_entry_pointer(
    context: Any, builder: Any, signature: Any, values: Any
) -> tuple[Any, Any]:
    """Return the address of ``array[index]``, and the entry count to the row's end."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    typed_indices = zip(
        cgutils.unpack_tuple(builder, values[1]), signature.args[1], strict=True
    )
    *outer_indices, last_index = (
        context.cast(builder, *index, types.int64) for index in typed_indices
    )
    row = builder.bitcast(array.data, cgutils.voidptr_t)
    for axis, index in enumerate(outer_indices):
        row = builder.gep(
            row, [builder.mul(index, builder.extract_value(array.strides, axis))]
        )
    n_remaining = builder.sub(
        builder.extract_value(array.shape, len(outer_indices)), last_index
    )
    return builder.gep(builder.bitcast(row, array.data.type), [last_index]), n_remaining


def _emit_memory_access(
    builder: Any, entry: Any, value: Any, is_store: bool, is_masked: bool
) -> Any:
    """Emit a store of `value`, or a load of its type.

    If `is_masked` is true, lanes past the end of the row are masked out.
    """
    value_type, slot = value.type, cgutils.alloca_once(builder, value.type)
    address, n_remaining = builder.bitcast(entry[0], value_type.as_pointer()), entry[1]
    fits = builder.icmp_signed(">=", n_remaining, _I64(value_type.count))
    with builder.if_else(fits if is_masked else cgutils.true_bit) as (
        full_access,
        masked_access,
    ):
        with full_access:
            if is_store:
                builder.store(value, address, align=1)
            else:
                builder.store(builder.load(address, align=1), slot)
        with masked_access:
            limits = _broadcast(builder, builder.trunc(n_remaining, _I32), value_type.count)
            mask = builder.icmp_signed(
                "<", limits.type(list(range(value_type.count))), limits
            )
            operands = address, _I32(1), mask
            if is_store:
                _call_intrinsic(
                    builder, "masked.store.*.p0", ir.VoidType(), value, *operands
                )
            else:
                builder.store(
                    _call_intrinsic(
                        builder, "masked.load.*.p0", value_type, *operands, value
                    ),
                    slot,
                )
    return builder.load(slot)


def _make_load_intrinsic(is_masked: bool) -> Any:
    @intrinsic
    def load_like(_: Any, array: Any, index: Any, reference: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            entry = _get_entry_pointer(context, builder, signature, values)
            return _emit_memory_access(
                builder, entry, values[2].type(None), False, is_masked
            )

        return reference(array, index, reference), emit

    return load_like


load_like = _make_load_intrinsic(is_masked=True)
load_unmasked = _make_load_intrinsic(
    is_masked=False
)  # The row must be padded to a whole vector.


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load `LANES` entries of `array`, starting at `index`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero_vector = context.get_value_type(signature.return_type)(None)
        return _emit_memory_access(
            builder,
            _get_entry_pointer(context, builder, signature, values),
            zero_vector,
            False,
            True,
        )

    return Vector(array.dtype)(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` in `array`, starting at `index`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _emit_memory_access(
            builder,
            _get_entry_pointer(context, builder, signature, values),
            values[2],
            True,
            True,
        )

    return types.void(array, index, vector), emit


# Constructors.


@intrinsic(prefer_literal=True)
def make_zero_vector(_: Any, array: Any, count: Any) -> Any:
    """Return zeros of the dtype of `array` in `count` registers, a literal constant."""
    vector = Vector(array.dtype, count.literal_value * LANES * 32 // array.dtype.bitwidth)
    return vector(array, count), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def broadcast_like(_: Any, reference: Any, number: Any) -> Any:
    """Return `number` in `LANES` lanes, with the dtype of `reference`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _broadcast(
            builder, context.cast(builder, values[1], number, reference.dtype), LANES
        )

    return Vector(reference.dtype)(reference, number), emit


@intrinsic
def get_lane_indices(_: Any) -> Any:
    """Return ``range(LANES)`` as a uint32 vector."""
    return Vector(types.uint32)(), lambda *_: ir.VectorType(_I32, LANES)(list(range(LANES)))


@intrinsic
def cast_to_float(_: Any, vector: Any, reference: Any) -> Any:
    """Convert `vector` to the dtype of `reference`, which must be at least as wide.

    Integer lanes must be below 2**31.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convert = builder.sitofp if vector.dtype == types.uint32 else builder.fpext
        return convert(values[0], context.get_value_type(signature.return_type))

    return Vector(reference.dtype)(vector, reference), emit


@intrinsic
def transpose_tile(_: Any, source: Any, source_index: Any, out: Any, out_index: Any) -> Any:
    """Write the transpose of a `LANES` x `LANES` tile of `source` to `out`.

    The tile may extend past the bounds of `source`, but not of `out`.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero_vector = context.get_value_type(Vector(source.dtype))(None)

        def iterate_row_pointers(argument_index: int, clamp_rows: bool) -> Any:
            argument_types = signature.args[argument_index:]
            array, index = values[argument_index : argument_index + 2]
            row = builder.extract_value(index, 0)
            shape = context.make_array(argument_types[0])(context, builder, array).shape
            last_row = builder.sub(builder.extract_value(shape, 0), _I64(1))
            for i in range(LANES):
                row_index = builder.add(row, _I64(i))
                row_index = (
                    _call_intrinsic(builder, "smin.i64", _I64, row_index, last_row)
                    if clamp_rows
                    else row_index
                )
                arguments = array, builder.insert_value(index, row_index, 0)
                yield _get_entry_pointer(
                    context, builder, types.void(*argument_types), arguments
                )

        tile = [
            _emit_memory_access(builder, entry, zero_vector, False, True)
            for entry in iterate_row_pointers(0, True)
        ]
        half = LANES // 2
        interleave_masks = [
            [h + k // 2 + LANES * (k % 2) for k in range(LANES)] for h in (0, half)
        ]
        for _ in range(half.bit_length()):
            pairs = zip(tile[:half], tile[half:], strict=True)
            tile = [
                _shuffle(builder, *pair, lanes)
                for pair in pairs
                for lanes in interleave_masks
            ]
        for entry, row in zip(iterate_row_pointers(2, False), tile, strict=True):
            _emit_memory_access(builder, entry, row, True, False)

    index = types.UniTuple(types.int64, 2)
    return types.void(source, index, out, index), emit


# Arithmetic.


def _make_binary_intrinsic(
    emit_float: Callable[..., Any] | None, integer_instruction: str | None = None
) -> Any:
    @intrinsic
    def function(_: Any, first: Any, second: Any) -> Any:
        vector = first if isinstance(first, Vector) else second

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = (
                value
                if value_type == vector
                else _broadcast(
                    builder,
                    context.cast(builder, value, value_type, vector.dtype),
                    vector.count,
                )
                for value_type, value in zip(signature.args, values, strict=True)
            )
            if emit_float and vector.dtype != types.uint32:
                return emit_float(builder, *operands)
            return getattr(builder, str(integer_instruction))(*operands)

        return vector(first, second), emit

    return function


def _make_contractible_emitter(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _emit_less_than(builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered("<", a, b)


def _overload_operators(names: str, function: Any) -> None:
    def resolve_overload(a, b):  # type: ignore[no-untyped-def]  # Numba compares the signatures
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: function(a, b)

    for name in names.split():
        overload(getattr(operator, name), jit_options={"forceinline": True})(
            resolve_overload
        )


_overload_operators(
    "add iadd", _make_binary_intrinsic(_make_contractible_emitter("fadd"), "add")
)
_overload_operators("sub isub", _make_binary_intrinsic(_make_contractible_emitter("fsub")))
_overload_operators(
    "mul imul", _make_binary_intrinsic(_make_contractible_emitter("fmul"), "mul")
)
_overload_operators(
    "truediv itruediv", _make_binary_intrinsic(_make_contractible_emitter("fdiv"))
)
_overload_operators("xor ixor", _make_binary_intrinsic(None, "xor"))
_overload_operators("rshift", _make_binary_intrinsic(None, "lshr"))
_overload_operators(
    "lt",
    _make_binary_intrinsic(
        lambda builder, a, b: builder.uitofp(_emit_less_than(builder, a, b), a.type)
    ),
)
_overload_operators(
    "gt",
    _make_binary_intrinsic(
        lambda builder, a, b: builder.uitofp(_emit_less_than(builder, b, a), a.type)
    ),
)
# NaN in the first operand propagates, so that callers can detect overflow.
minimum = _make_binary_intrinsic(
    lambda builder, a, b: builder.select(_emit_less_than(builder, b, a), b, a)
)
maximum = _make_binary_intrinsic(
    lambda builder, a, b: builder.select(_emit_less_than(builder, a, b), b, a)
)


def _make_unary_intrinsic(
    emit: Callable[..., Any], get_return_type: Callable[[Any], Any] = lambda v: v
) -> Any:
    @intrinsic
    def function(_: Any, x: Any) -> Any:
        return get_return_type(x)(x), lambda _, builder, __, values: emit(
            builder, values[0], x
        )

    return function


def _get_float_layout(vector: Vector) -> tuple[Any, Any, Any]:
    """Return the integer vector type of equal width, mantissa bits and exponent bias."""
    integer_type = ir.VectorType(ir.IntType(vector.dtype.bitwidth), LANES)
    info = np.finfo(str(vector.dtype))
    return (
        integer_type,
        integer_type([info.nmant] * LANES),
        integer_type([info.maxexp - 1] * LANES),
    )


def _emit_exp2(builder: Any, n: Any, vector: Vector) -> Any:
    integer_type, mantissa_bits, bias = _get_float_layout(vector)
    return builder.bitcast(
        builder.shl(builder.add(builder.fptosi(n, integer_type), bias), mantissa_bits),
        n.type,
    )


def _emit_floor_log2(builder: Any, x: Any, vector: Vector) -> Any:
    integer_type, mantissa_bits, bias = _get_float_layout(vector)
    return builder.sitofp(
        builder.sub(builder.lshr(builder.bitcast(x, integer_type), mantissa_bits), bias),
        x.type,
    )


def _emit_reduce_sum(builder: Any, x: Any, _: Vector) -> Any:
    while (half := x.type.count // 2) > 0:
        x = builder.fadd(
            *(_shuffle(builder, x, x, [*range(h, h + half)]) for h in (0, half))
        )
    return builder.extract_element(x, _I32(0))


def _emit_nonzero_mask(builder: Any, x: Any, _: Vector) -> Any:
    is_nonzero = builder.fcmp_unordered("!=", x, x.type(None))
    return builder.zext(builder.bitcast(is_nonzero, ir.IntType(LANES)), _I64)


rint = _make_unary_intrinsic(
    lambda builder, x, _: _call_intrinsic(builder, "rint.*", x.type, x)
)
sqrt = _make_unary_intrinsic(
    lambda builder, x, _: _call_intrinsic(builder, "sqrt.*", x.type, x)
)
exp2 = _make_unary_intrinsic(
    _emit_exp2
)  # For integer values in the dtype's exponent range.
floor_log2 = _make_unary_intrinsic(_emit_floor_log2)  # For positive values.
reduce_sum = _make_unary_intrinsic(_emit_reduce_sum, lambda vector: vector.dtype)
get_nonzero_mask = _make_unary_intrinsic(_emit_nonzero_mask, lambda _: types.int64)
# For a nonzero int64 scalar.
count_trailing_zeros = _make_unary_intrinsic(
    lambda builder, x, _: builder.cttz(x, cgutils.true_bit)
)
