"""The one table of scalar operations: their types, their GLSL, and what they cost a kernel."""

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import torch

from vkdelegate.backend.ir import dtypes

FLOAT, INT, LONG, BOOL = torch.float32, torch.int32, torch.int64, torch.bool


@dataclass(eq=False)
class _Row:
    """A spelling has one field per operand. `shaders/include` has the functions that they call."""

    spellings: Mapping[torch.dtype, str] = field(default_factory=dict)
    loops: Collection[torch.dtype] = ()
    is_bulky: bool = False


def _spelled(f32: str = "", i32: str = "", i64: str = "", boolean: str = "") -> _Row:
    pairs = zip((FLOAT, INT, LONG, BOOL), (f32, i32, i64, boolean), strict=True)
    return _Row({dtype: text for dtype, text in pairs if text})


def _bitwise(spelling: str, boolean: str) -> _Row:
    return _spelled(i32=spelling, i64=spelling, boolean=boolean)


class Operation(enum.Enum):
    ADD = _spelled("{} + {}", "{} + {}", "i64_add({}, {})")
    SUB = _spelled("{} - {}", "{} - {}", "i64_sub({}, {})")
    MUL = _spelled("{} * {}", "{} * {}", "i64_mul({}, {})")
    NEG = _spelled("-{}", "-{}", "i64_neg({})")
    ABS = _spelled("abs({})", "abs({})", "i64_abs({})")
    MAX = _spelled("f32_max({}, {})", "max({}, {})", "i64_max({}, {})", "{} || {}")
    MIN = _spelled("f32_min({}, {})", "min({}, {})", "i64_min({}, {})", "{} && {}")
    CLAMP = _spelled("f32_clamp({}, {}, {})")  # between bounds that are in order
    PEAK = _spelled("max({}, {})")  # anything if one is NaN
    RELU = _spelled("f32_relu({})")
    PRECISE_ADD = _spelled("f32_precise_add({}, {})")
    PRECISE_SUB = _spelled("f32_precise_sub({}, {})")

    DIV = _spelled("{} / {}")
    DIVIDE = _spelled("f32_divide({}, {})")  # exact where the quotient can be
    QUOTIENT = _Row({INT: "i32_quotient({}, {})", LONG: "i64_quotient({}, {})"}, loops=[LONG])
    FMOD = _Row({FLOAT: "f32_fmod({}, {})"}, loops=[FLOAT])
    POW = _Row({FLOAT: "f32_pow({}, {})", LONG: "i64_pow({}, {})"}, loops=[LONG], is_bulky=True)

    EXP = _spelled("f32_exp({})")
    EXPM1 = _spelled("f32_expm1({})")
    LOG = _spelled("f32_log({})")
    LOG1P = _spelled("f32_log1p({})")
    SQRT = _spelled("f32_sqrt({})")
    TANH = _spelled("f32_tanh({})")
    ERF = _spelled("f32_erf({})")
    SIN = _Row({FLOAT: "f32_sin({})"}, is_bulky=True)
    COS = _Row({FLOAT: "f32_cos({})"}, is_bulky=True)
    ATAN2 = _Row({FLOAT: "f32_atan2({}, {})"}, is_bulky=True)

    FLOOR = _spelled("floor({})")
    CEIL = _spelled("ceil({})")
    TRUNC = _spelled("trunc({})")
    ROUND = _spelled("roundEven({})")
    AS_FLOAT16 = _spelled("f32_as_float16({})")
    AS_BFLOAT16 = _spelled("f32_as_bfloat16({})")
    # Its operand. If that is a load of float16, the device may convert it, and flush denormals.
    FLUSHED = _spelled("{}")

    LT = _spelled("f32_lt({}, {})", "{} < {}", "i64_lt({}, {})", "!{} && {}")
    LE = _spelled("f32_le({}, {})", "{} <= {}", "i64_le({}, {})", "!{} || {}")
    EQ = _spelled("f32_eq({}, {})", "{} == {}", "{} == {}", "{} == {}")
    ISNAN = _spelled("f32_isnan({})")
    ISINF = _spelled("f32_isinf({})")
    INSIDE = _spelled(i32="uint({}) < uint({})")

    AND = _bitwise("{} & {}", "{} && {}")
    OR = _bitwise("{} | {}", "{} || {}")
    XOR = _bitwise("{} ^ {}", "{} != {}")
    NOT = _bitwise("~{}", "!{}")
    SHL = _spelled(i32="i32_shl({}, {})", i64="i64_shl({}, {})")
    SHR = _spelled(i32="i32_shr({}, {})", i64="i64_shr({}, {})")
    SIGNED_FIELD = _spelled(i32="{} << {} >> {}")
    PHILOX = _Row({LONG: "philox({}, {})"}, is_bulky=True)  # of a key and a counter
    BITS = _spelled("floatBitsToInt({})")
    FROM_BITS = _spelled(i32="intBitsToFloat({})")

    # These take every type, and the printer spells them.
    WHERE = _Row()
    CAST = _Row()
    CHECK = _Row()

    def spelling(self, dtype: torch.dtype) -> str | None:
        """For operands of a type. A small integer is an int32 in its range."""
        return self.value.spellings.get(INT if dtype in dtypes.SMALL_INTEGERS else dtype)

    def takes(self, dtype: torch.dtype) -> bool:
        return not self.value.spellings or self.spelling(dtype) is not None

    def loops(self, dtype: torch.dtype) -> bool:
        return dtype in self.value.loops

    @property
    def is_bulky(self) -> bool:
        """Whether its code is long."""
        return self.value.is_bulky
