"""A SIMD value for Numba: one float64 for each of WIDTH canvases, held in registers.

Numba does not vectorise a short loop over gathered rows, so these few operations say it in LLVM's own
vector type, which LLVM fits to whatever processor it runs on.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 32
# Rows that `store_transposed` turns at once: a cache line for each lane.
TILE = 8

DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
FRACTION_BITS, EXPONENT_BIAS = 52, 1023


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name=f"Lanes{WIDTH}")


lanes = Lanes()


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, DOUBLES)


def _constant(vector: Any, value: float) -> Any:
    return ir.Constant(vector, [value] * WIDTH)


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], types.int64)
    return builder.bitcast(builder.gep(data, [builder.mul(row, row.type(WIDTH))]), DOUBLES.as_pointer())


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """Row `row` of a contiguous array, seen as (rows, WIDTH)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, arguments), align=8)

    return lanes(array, row), generate


@intrinsic
def store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row_pointer(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.none(array, row, lanes), generate


@intrinsic
def store_transposed(typing: Any, source: Any, row: Any, target: Any, column: Any) -> Any:
    """target[:WIDTH, column : column + TILE] = source[row : row + TILE].T, by shuffles in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def shuffle(first: Any, second: Any, picks: list[int]) -> Any:
            return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(picks))(picks))

        top = _row_pointer(context, builder, signature, arguments)
        vectors = [builder.load(builder.gep(top, [cgutils.intp_t(k)]), align=8) for k in range(TILE)]
        zipped = [lane + WIDTH * side for lane in range(WIDTH) for side in (0, 1)]
        for _ in range(TILE.bit_length() - 1):
            vectors = [
                shuffle(first, second, half)
                for first, second in zip(vectors[: TILE // 2], vectors[TILE // 2 :], strict=True)
                for half in (zipped[:WIDTH], zipped[WIDTH:])
            ]
        array = context.make_array(signature.args[2])(context, builder, arguments[2])
        columns = builder.extract_value(array.shape, 1)
        for lane in range(WIDTH):
            index, offset = divmod(lane * TILE, WIDTH)
            line = shuffle(vectors[index], vectors[index], list(range(offset, offset + TILE)))
            place = builder.add(builder.mul(columns, cgutils.intp_t(lane)), arguments[3])
            builder.store(line, builder.bitcast(builder.gep(array.data, [place]), line.type.as_pointer()), align=8)
        return context.get_dummy_value()

    return types.none(source, types.int64, target, types.int64), generate


@intrinsic
def load_column(typing: Any, array: Any, column: Any) -> Any:
    """A column of a contiguous integer matrix of up to WIDTH rows. Spare lanes repeat the last row."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
        rows, columns = cgutils.unpack_tuple(builder, matrix.shape)
        last = builder.sub(rows, cgutils.intp_t(1))
        vector = INTEGERS(ir.Undefined)
        for lane in map(cgutils.intp_t, range(WIDTH)):
            row = builder.select(builder.icmp_signed("<", lane, last), lane, last)
            place = builder.add(builder.mul(row, columns), arguments[1])
            vector = builder.insert_element(vector, builder.load(builder.gep(matrix.data, [place])), lane)
        return builder.sitofp(vector, DOUBLES)

    return lanes(array, types.int64), generate


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """`value` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(DOUBLES(ir.Undefined), arguments[0], cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, _constant(ir.VectorType(cgutils.int32_t, WIDTH), 0))

    return lanes(types.float64), generate


@intrinsic
def lane_of(typing: Any, value: Any, lane: Any) -> Any:
    return types.float64(lanes, types.int64), lambda _, builder, __, args: builder.extract_element(*args)


def _selection(comparison: str) -> Any:
    @intrinsic
    def select(typing: Any, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *arguments[:2]), *arguments[2:])

        return lanes(lanes, lanes, lanes, lanes), generate

    return select


#: (first, second, then, otherwise), lane by lane.
if_equal, if_above = _selection("=="), _selection(">")


@intrinsic
def exponent_of(typing: Any, value: Any) -> Any:
    """⌊log₂ value⌋ of a positive value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        biased = builder.lshr(builder.bitcast(arguments[0], INTEGERS), _constant(INTEGERS, FRACTION_BITS))
        return builder.fsub(builder.sitofp(biased, DOUBLES), _constant(DOUBLES, float(EXPONENT_BIAS)))

    return lanes(lanes), generate


@intrinsic
def power_of_two(typing: Any, exponent: Any) -> Any:
    """2 to a whole exponent of at most 1023; zero below float64's normal range."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = _constant(DOUBLES, 0.0)
        biased = builder.fadd(arguments[0], _constant(DOUBLES, float(EXPONENT_BIAS)))
        biased = builder.select(builder.fcmp_ordered(">", biased, zero), biased, zero)
        bits = builder.shl(builder.fptosi(biased, INTEGERS), _constant(INTEGERS, FRACTION_BITS))
        return builder.bitcast(bits, DOUBLES)

    return lanes(lanes), generate


@intrinsic
def any_nonzero(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("!=", arguments[0], _constant(DOUBLES, 0.0)), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(lanes), generate


@intrinsic
def random_share(typing: Any, seeds: Any, index: Any) -> Any:
    """Output `index` of each lane's SplitMix64 stream, in [0, 1). A lane's bits are its seed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def each(value: int) -> Any:
            return _constant(INTEGERS, value)

        first = builder.insert_element(INTEGERS(ir.Undefined), arguments[1], cgutils.int32_t(0))
        indices = builder.shuffle_vector(first, first, _constant(ir.VectorType(cgutils.int32_t, WIDTH), 0))
        bits = builder.add(builder.bitcast(arguments[0], INTEGERS), builder.mul(indices, each(0x9E3779B97F4A7C15)))
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits = builder.mul(builder.xor(bits, builder.lshr(bits, each(shift))), each(multiplier))
        one_to_two = builder.or_(builder.lshr(bits, each(64 - FRACTION_BITS)), each(EXPONENT_BIAS << FRACTION_BITS))
        return builder.fsub(builder.bitcast(one_to_two, DOUBLES), _constant(DOUBLES, 1.0))

    return lanes(lanes, types.int64), generate


def _define(python_operator: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, first: Any, second: Any) -> Any:
        return lanes(lanes, lanes), lambda _, builder, __, args: getattr(builder, instruction)(*args)

    @overload(python_operator, strict=False)
    def on_lanes(first: Any, second: Any) -> Any:
        if first == lanes and second == lanes:
            return lambda first, second: apply(first, second)
        return None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
