"""Lowering once, and what each target then makes of the kernels."""

import dataclasses

import pytest
import sympy
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import (
    EACH_TARGET_ONCE,
    USUAL,
    Net,
    assert_close,
    check,
    export,
    kernel_counts,
    load,
    r,
)
from vkdelegate.backend.algorithms import panels
from vkdelegate.backend.emit import variants
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.calls import Catalog, Origin
from vkdelegate.backend.ir.expr import Load
from vkdelegate.backend.ir.graph import Unsupported
from vkdelegate.backend.ir.kernel import Pointwise, element_of
from vkdelegate.backend.ir.matmul_kernels import Contraction
from vkdelegate.backend.ir.tiles import Tile
from vkdelegate.backend.kernels import product_templates, registry
from vkdelegate.backend.ops.registry import REGISTRY, Entry, aten
from vkdelegate.backend.targets import BUILT_IN
from vkdelegate.edge import sizes


def counted(calls, function):
    return lambda *arguments: calls.append(arguments) or function(*arguments)


def test_an_operator_is_lowered_as_often_for_six_targets_as_for_one(monkeypatch):
    calls = []
    linear = aten.linear.default
    monkeypatch.setitem(REGISTRY, linear, Entry(counted(calls, REGISTRY[linear].lower)))
    for targets in (["portable"], BUILT_IN):
        calls.clear()
        export(nn.Linear(8, 8), (r(4, 8),), targets=targets, require_full=True)
        assert len(calls) == 2  # alone, to see that it is supported, and in its partition


def test_a_repeated_layer_is_built_once(monkeypatch):
    built = []
    monkeypatch.setattr(variants, "dispatches_of", counted(built, variants.dispatches_of))

    def builds(depth):
        built.clear()
        layer = lambda: nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8))  # noqa: E731
        check(nn.Sequential(*(layer() for _ in range(depth))), (r(4, 8),), on=EACH_TARGET_ONCE[:1])
        return len(built)

    assert builds(3) == builds(9)


@settings(max_examples=60)
@given(st.lists(st.lists(st.integers(0, 5), min_size=3, max_size=3), min_size=2, max_size=12))
def test_remembered_work_gives_each_call_its_own_buffers(choices):
    """Whichever of a call's operands are the same, or a constant and its copy."""
    stored = [Buffer(torch.float32, 8, Role.STORED) for _ in range(2)]
    scratch = [Buffer(torch.float32, 8, Role.SCRATCH) for _ in range(2)]
    pool, catalog = [*stored, *(each.uploaded for each in stored), *scratch], Catalog()

    def difference(buffers):
        a, b, c = (Load(element_of(each), each) for each in buffers)
        return a - b * c

    def from_the_file(kernel):
        a, product = kernel.result.operands
        loads = [load.buffer for load in (a, *product.operands)]
        return [Pointwise(kernel.output, difference([b.copy_of or b for b in loads]))]

    for numbers in choices:
        operands, output = [pool[n] for n in numbers], Buffer(torch.float32, 8, Role.SCRATCH)
        call = catalog.call(Pointwise(output, difference(operands)), Origin("label"), {})
        (made,) = catalog.apply(from_the_file, [call])
        a, product = made.form.kernel.result.operands
        found = [made.buffer_for(load.buffer) for load in (a, *product.operands)]
        assert (made.outputs, found) == ([output], [b.copy_of or b for b in operands])


@dataclasses.dataclass(frozen=True)
class Planted(product_templates.Tiled):
    time_taken: float = 0
    fails: bool = False

    def plan(self, problem, target):
        return product_templates.Plan(Tile(3, 12), 1, self.time_taken)

    def arrange(self, graph, kernel, target):
        if self.fails:
            raise Unsupported("its buffers are too large")
        super().arrange(graph, kernel, target)


@pytest.mark.parametrize(
    ("fields", "is_taken"), [({}, True), ({"time_taken": 1e9}, False), ({"fails": True}, False)]
)
def test_one_entry_adds_a_template_and_the_cheapest_that_can_is_taken(fields, is_taken):
    model, inputs, on = nn.Linear(20, 30), (r(17, 20),), [(USUAL, "portable")]
    usual = bytes(check(model, inputs, on=on))
    registry.TEMPLATES.append(Planted("planted", Contraction, panels.QUADS, **fields))
    try:
        assert (bytes(check(model, inputs, on=on)) != usual) == is_taken
    finally:
        registry.TEMPLATES.pop()


SEVERAL_OUTPUTS = {
    "pointwise": lambda s, x: (y := x.sin(), y > 0.1),
    "product": lambda s, x: (y := s.even(x), y.tanh()),
    "ragged product": lambda s, x: (y := s.odd(x), y.tanh()),
    "rows": lambda s, x: (y := x.softmax(1), y + 1),
    "totals": lambda s, x: (y := x.sum(1), y * y),
}


@pytest.mark.parametrize("name", SEVERAL_OUTPUTS)
def test_one_kernel_writes_a_result_and_what_follows_from_it(name):
    model = Net(SEVERAL_OUTPUTS[name], even=nn.Linear(12, 8), odd=nn.Linear(12, 7))
    calls, rows = [(r(n, 12),) for n in (9, 1, 30)], {0: Dim("rows", min=1, max=30)}
    assert kernel_counts(check(model, *calls, shapes=(rows,), on=EACH_TARGET_ONCE)) == {1}


def test_several_outputs_in_scratch_and_in_state(monkeypatch):
    def model(s, x):
        s.total.add_(x)
        a = (s.total * 2).softmax(1)
        b = a.exp()
        c = b * a
        return a.t() @ b + c.t() @ a

    monkeypatch.setenv("VKD_DEBUG_MEMORY", "1")
    check(Net(model, total=r(6, 10)), (r(6, 10),), (r(6, 10),))


@pytest.mark.parametrize(
    "model", [lambda *xs: torch.cat(xs, 1), lambda *xs: sum(x * x for x in xs).amax(1)]
)
def test_a_target_with_more_bindings_undoes_the_cuts_that_others_need(model):
    inputs = tuple(r(5, 4) for _ in range(6))
    counts = kernel_counts(check(model, inputs))
    assert min(counts) == 1 < max(counts)


def test_what_a_target_could_not_schedule_stays_on_the_host():
    narrow, x = vkd.Target("narrow", window_bytes=1024), r(2, 900)
    model = lambda x: x.sort(1).values * 2  # noqa: E731
    program = export(model, (x,), targets=[narrow, "portable"])
    assert program.host_ops == ["aten.sort.default"]
    assert "too large to be bound" in program.summary()
    assert_close(load(program, target="narrow")(x), model(x))


@pytest.mark.software
def test_only_some_targets_keep_to_the_loop_limit_and_the_others_say_what_they_need():
    inputs = r(1, 1, 1, 64), r(1, 1, 20_000, 64), r(1, 1, 20_000, 4)
    on = [("lavapipe", "lavapipe22"), ("lavapipe", "portable"), ("swiftshader", "swiftshader")]
    program = check(F.scaled_dot_product_attention, inputs, on=on)
    with load(program, "lavapipe") as module:
        limit = module.device_properties("maxLoopIterations")["maxLoopIterations"]
    if limit == 65_535:
        with pytest.raises(vkd.LoadError, match="maxLoopIterations"):
            load(program, "lavapipe", "swiftshader")


SYMBOLS = [sizes.Ranged("n", 1, 9), sizes.Ranged("m", 0, 40)]
FACTORS = st.sampled_from([2, 3, 4, *SYMBOLS, SYMBOLS[0] + 1, sizes.ceil_divide(SYMBOLS[1], 3)])
TERMS = st.lists(FACTORS, max_size=3).map(sizes.product)


@settings(max_examples=100, deadline=None)
@given(st.lists(TERMS, min_size=1, max_size=2), TERMS, st.booleans())
def test_exact_quotients_agree_with_sympy(terms, divisor, is_a_multiple):
    dividend = sizes.normal(sum(terms) * (divisor if is_a_multiple else 1))
    numerator, denominator = sympy.cancel(sympy.sympify(dividend) / divisor).as_numer_denom()
    assert sizes.quotient(dividend, divisor) == (
        sizes.normal(numerator) if denominator == 1 else None
    )
