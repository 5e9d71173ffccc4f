"""The arithmetic of the shaders, at the values where drivers' own functions go wrong."""

import re

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import INF, NAN, OWN_AND_PORTABLE, OWN_TARGET, USUAL, check, export, load, r, t
from vkdelegate.backend.emit.glslang import Glslang

SPECIAL = t([0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 1e30, -1e30, INF, -INF, NAN, -NAN])


def spread(low, high):
    """Both signs, evenly over the decades."""
    sizes = torch.logspace(low, high, 1000)
    return torch.cat([sizes, -sizes])


def test_functions_are_accurate_at_every_size():
    def functions(x, wide):
        bounded = (x.exp(), x.expm1(), x.sigmoid(), F.silu(x))
        positive = (wide.abs().log(), wide.abs().log1p(), wide.abs().sqrt(), wide.abs().rsqrt())
        return *bounded, *positive, wide.tanh(), wide.erf(), wide.sin(), wide.cos()

    check(functions, (spread(-20, 1.9), spread(-30, 38)), tolerance=3e-6, each=True)


def test_inverse_and_hyperbolic_functions_are_accurate_at_every_size():
    def functions(unit, x, wide):
        inverses = unit.asin(), unit.acos(), unit.atanh(), wide.atan(), wide.asinh()
        others = (1 + wide.abs()).acosh(), x.sinh(), x.cosh(), x.exp2(), wide.abs().log10()
        return *inverses, *others, wide.atan2(wide.flip(0) * 3), x.clamp(max=3).erfc()

    check(functions, (spread(-20, 0), spread(-20, 1.9), spread(-30, 37)), tolerance=5e-6, each=True)


def test_results_that_get_rounded_down_are_exact():
    def exact(n, d):
        powers = 2.0 ** (n % 30), 10.0 ** (n % 10)
        return n * d / d, (n * n).sqrt(), *powers, powers[0].log2(), powers[1].log10()

    check(exact, (torch.arange(1.0, 3000)[:, None], torch.arange(1.0, 100)), tolerance=0, each=True)


def test_float_remainders_and_rounded_quotients_are_exact():
    def divide(x, y):
        near = x.clamp(-1e4, 1e4), y.sign() * y.abs().clamp(0.01, 1e4)
        modes = [torch.div(*near, rounding_mode=mode) for mode in ("floor", "trunc")]
        return x.fmod(y), x % y, *modes

    x, y = spread(-15, 20)[::17, None], spread(-15, 15)[::23]
    check(divide, (x.clone(), y.clone()), tolerance=0, each=True)
    special = SPECIAL[:, None].clone(), SPECIAL
    check(lambda a, b: (a.fmod(b), a % b), special, on=OWN_TARGET, tolerance=0, each=True)


@pytest.mark.parametrize("error", [-2, 2])
def test_quotients_are_exact_with_a_rough_division_and_an_unfused_fma(monkeypatch, error):
    """Vulkan allows both. The software drivers divide exactly, so the shaders are changed."""
    rough = f"""
        float rough(float q) {{
          return isinf(q) || isnan(q) || q == 0.0 ? q : intBitsToFloat(floatBitsToInt(q) + {error});
        }}
        float unfused(float a, float b, float c) {{ precise float sum = a * b + c; return sum; }}
        #define fma unfused
        float f32_quotient("""
    compile_as_it_is = Glslang.compile

    def compile_roughly(glslang, source):
        source, count = re.subn(r"mix\(a / b,", "mix(rough(a / b),", source)
        assert count == 1
        return compile_as_it_is(glslang, source.replace("float f32_quotient(", rough))

    def divide(n, d, x, y):
        whole = [(n * d).div(d, rounding_mode=mode) for mode in ("floor", "trunc")]
        return *whole, (n * d / d).long(), x / y, 1 / x, (n / 8).round(decimals=2)

    monkeypatch.setattr(Glslang, "compile", compile_roughly)
    whole = torch.arange(-300.0, 300)[:, None], torch.arange(1.0, 200)
    wide = spread(-15, 15)[::7, None].clone(), torch.cat([spread(-15, 15)[::11], t([0, INF])])
    check(divide, (*whole, *wide), on=[(USUAL, "portable")], tolerance=0, each=True)


def test_division_by_a_constant_zero():
    def divide(x):
        rounded = [x.div(0, rounding_mode=mode) for mode in ("floor", "trunc")]
        return x / 0, x / -0.0, x / torch.zeros_like(x), *rounded

    check(divide, (t([3, -0.5, 0, INF]),), on=OWN_TARGET, tolerance=0, each=True)


def test_fused_sums_round_one_by_one():
    check(lambda x: ((x + 2.0**23) - 2.0**23, 1 - (1 - x * 1e-9)), (r(64) * 9,), tolerance=0)


def test_integer_linspace_rounds_as_eager_does():
    check(lambda x: x + torch.linspace(4.3, -3, 50, dtype=torch.int64), (torch.arange(50),))


def test_gelu_and_powers_are_accurate():
    def functions(x, y):
        return F.gelu(x), F.gelu(x, approximate="tanh"), x.abs() ** y, x ** y.round(), 2.0**y

    check(functions, (torch.linspace(-21, 21, 500), r(500)), tolerance=2e-6)


def test_special_values_of_one_operand():
    names = (
        "exp expm1 log log1p sqrt rsqrt tanh erf sin cos sigmoid relu abs floor isnan isinf sign "
        "asin acos atan sinh cosh asinh acosh atanh exp2 log2 log10 erfc signbit round trunc"
    )
    functions = [getattr(torch, name) for name in [*names.split(), "reciprocal"]]
    check(
        lambda x: [*(f(x) for f in functions), x.clamp(-1, 1), x.bool()],
        (SPECIAL,),
        on=OWN_TARGET,
        tolerance=3e-6,
        each=True,
    )


def test_special_values_of_two_operands():
    names = ("add", "sub", "mul", "maximum", "minimum", "pow", "eq", "ne", "lt", "ge", "div")
    names += ("atan2", "hypot", "copysign", "fmax", "fmin", "floor_divide", "logaddexp")
    check(
        lambda x, y: [getattr(torch, name)(x, y) for name in names],
        (SPECIAL[:, None].clone(), SPECIAL),
        on=OWN_TARGET,
        tolerance=1e-4,
        each=True,
    )


def test_special_values_in_rows_and_windows():
    x = r(4, 8)
    x[0, 3], x[1, 2], x[2] = NAN, INF, -INF

    def functions(x):
        windows = F.max_pool1d(x, 3, 1, 1), F.conv1d(x[:, None], torch.ones(2, 1, 3), padding=1)
        return x.softmax(1), x.amax(1), x.argmax(1), x.sum(1), x.masked_fill(x > 0, NAN), *windows

    check(functions, (x,), on=OWN_TARGET)


def integer_functions(a, b):
    arithmetic = a + b, a - b, a * b, -a, a.abs(), torch.maximum(a, b), a < b, a <= b, a == b
    divisions = a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc")
    return *arithmetic, *divisions, a.float(), a.int(), a.long(), (a.float() / 4).long()


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_integers_are_exact(dtype):
    limits = torch.iinfo(dtype)
    program = export(
        integer_functions,
        (torch.ones(9, dtype=dtype), torch.ones(9, dtype=dtype)),
        targets=[target for _, target in OWN_AND_PORTABLE],
        require_full=True,
    )
    modules = [load(program, driver, target) for driver, target in OWN_AND_PORTABLE]
    numbers = st.one_of(st.integers(limits.min + 1, limits.max), st.integers(-9, 9))

    @settings(max_examples=60)
    @given(st.lists(st.tuples(numbers, numbers.filter(bool)), min_size=9, max_size=9))
    def agree(pairs):
        a, b = torch.tensor(pairs, dtype=dtype).unbind(1)
        for module in modules:
            torch.testing.assert_close(module(a, b), integer_functions(a, b), rtol=0, atol=0)

    agree()
