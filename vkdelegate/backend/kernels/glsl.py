"""How types, literals and operations are spelled in GLSL."""

import math
import struct

import torch

from vkdelegate.backend.ir import dtypes
from vkdelegate.backend.ir.expr import Const, Op

FLOAT, INT, LONG, BOOL = torch.float32, torch.int32, torch.int64, torch.bool

# int64 is two words, low first, since many devices lack it.
TYPES = {FLOAT: "float", INT: "int", LONG: "uvec2", BOOL: "bool"}
TYPES |= dict.fromkeys(dtypes.SMALL_INTEGERS, "int")

# A small integer is an int in its range. These bring any int back into it.
WRAPS = {torch.int8: "({}) << 24 >> 24", torch.uint8: "({}) & 255", torch.int16: "({}) << 16 >> 16"}

_ARITHMETIC = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "neg": "-{}", "abs": "abs({})"}
_ORDER = {"lt": "{} < {}", "le": "{} <= {}", "eq": "{} == {}"}
_BITS = {"and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}", "not": "~{}"}


def _helpers(prefix: str, unary: str, binary: str) -> dict[str, str]:
    """Functions of `shaders/include`."""
    spelled = {name: f"{prefix}_{name}({{}})" for name in unary.split()}
    return spelled | {name: f"{prefix}_{name}({{}}, {{}})" for name in binary.split()}


# By the type of the operands.
_OPERATIONS: dict[torch.dtype, dict[str, str]] = {
    FLOAT: {
        **_ARITHMETIC,
        **{name: f"{name}({{}})" for name in ("floor", "ceil", "trunc")},
        "round": "roundEven({})",
        "div": "{} / {}",
        "peak": "max({}, {})",  # anything if one is NaN
        **_helpers("f32", "isnan isinf relu exp expm1 log log1p sqrt sin cos tanh erf", ""),
        **_helpers("f32", "as_float16 as_bfloat16", "lt le eq max min divide pow atan2 fmod"),
        **_helpers("f32", "", "precise_add precise_sub"),
        "bits": "floatBitsToInt({})",
    },
    INT: {
        **_ARITHMETIC,
        **_ORDER,
        **_BITS,
        "max": "max({}, {})",
        "min": "min({}, {})",
        "signed_field": "{} << {} >> {}",
        "inside": "uint({}) < uint({})",
        "from_bits": "intBitsToFloat({})",
        **_helpers("i32", "", "quotient shl shr"),
    },
    LONG: {
        **_BITS,
        "eq": "{} == {}",
        **_helpers("i64", "neg abs", "add sub mul lt le max min quotient shl shr pow"),
    },
    BOOL: {
        **dict.fromkeys(("and", "min"), "{} && {}"),
        **dict.fromkeys(("or", "max"), "{} || {}"),
        "xor": "{} != {}",
        "not": "!{}",
        "eq": "{} == {}",
        "lt": "!{} && {}",
        "le": "!{} || {}",
    },
}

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


def spelling(op: Op) -> str | None:
    """A format with one field per operand; None if the operation is not defined for their type."""
    source = op.operands[0].dtype
    if op.name == "where":
        # Never `?:`, which may branch. SwiftShader's compile time and memory double with each
        # branch inside a loop.
        return "mix({2}, {1}, bvec2({0}))" if op.dtype is LONG else "mix({2}, {1}, {0})"
    source, result = (INT if dtype in WRAPS else dtype for dtype in (source, op.dtype))
    if op.name == "cast":
        spelled = _CASTS.get((source, result), TYPES[result] + "({})")
    elif (spelled := _OPERATIONS[source].get(op.name, "")) == "":
        return None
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
