"""How types, literals and operations are spelled in GLSL."""

import math
import struct

import torch

from vkdelegate.backend.ir import dtypes
from vkdelegate.backend.ir.expr import Const, Op
from vkdelegate.backend.ir.operations import BOOL, FLOAT, INT, LONG, Operation

# int64 is two words, low first, since many devices lack it.
TYPES = {FLOAT: "float", INT: "int", LONG: "uvec2", BOOL: "bool"}
TYPES |= dict.fromkeys(dtypes.SMALL_INTEGERS, "int")

# A small integer is an int in its range. These bring any int back into it.
WRAPS = {torch.int8: "({}) << 24 >> 24", torch.uint8: "({}) & 255", torch.int16: "({}) << 16 >> 16"}

_CASTS = {
    (FLOAT, INT): "int({})",
    (FLOAT, LONG): "i64_from_float({})",
    (FLOAT, BOOL): "(floatBitsToUint({}) << 1) != 0u",
    (INT, LONG): "i64_from_int({})",
    (LONG, FLOAT): "i64_to_float({})",
    (LONG, INT): "int({}.x)",
    (LONG, BOOL): "{} != uvec2(0)",
    (BOOL, LONG): "uvec2({}, 0)",
}


def spelling(op: Op) -> str:
    """A format with one field per operand."""
    source = op.operands[0].dtype
    if op.operation is Operation.WHERE:
        # Never `?:`, which may branch. SwiftShader's compile time and memory double with each
        # branch inside a loop.
        return "mix({2}, {1}, bvec2({0}))" if op.dtype is LONG else "mix({2}, {1}, {0})"
    source, result = (INT if dtype in WRAPS else dtype for dtype in (source, op.dtype))
    cast = _CASTS.get((source, result), TYPES[result] + "({})")
    spelled = cast if op.operation is Operation.CAST else op.operation.spelling(source)
    assert spelled is not None, f"{op.operation.name} does not take {source}"
    return WRAPS.get(op.dtype, "{}").replace("{}", spelled)


def from_field(dtype: torch.dtype) -> str:
    """A format that reads a dtype of less than 32 bits from the low bits of a uint."""
    if dtype in dtypes.HALVES:
        return f"{dtypes.name(dtype)}_widen({{}})"
    return "({} & 255u) != 0u" if dtype is BOOL else WRAPS[dtype].format("int({})")


def to_field(dtype: torch.dtype) -> str:
    """The reverse, with the other bits clear."""
    if dtype in dtypes.HALVES:
        return f"{dtypes.name(dtype)}_bits({{}})"
    return f"(uint({{}}) & {(1 << 8 * dtype.itemsize) - 1}u)"


def integer(value: int) -> str:
    return (
        str(value) if value >= 0 else "(-2147483647 - 1)" if value == -(1 << 31) else f"({value})"
    )


def literal(constant: Const) -> str:
    bits = constant.bits
    if constant.dtype is BOOL:
        return "true" if bits else "false"
    if constant.dtype is INT or constant.dtype in WRAPS:
        return integer(bits)
    if constant.dtype is LONG:
        return f"uvec2({bits & 0xFFFFFFFF}u, {bits >> 32 & 0xFFFFFFFF}u)"
    (value,) = struct.unpack("<f", bits.to_bytes(4, "little"))
    if bits == 0 or (math.isfinite(value) and abs(value) > 1e-37):
        return f"{value:.9e}" if value >= 0 else f"({value:.9e})"
    return f"uintBitsToFloat({bits:#x}u)"
