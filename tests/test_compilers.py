"""The counting of benchmarks/compilers. `make test-gpus` tries it on the real compilers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from benchmarks.compilers import gpus, work
from benchmarks.compilers.assembly import Count, read_listing
from benchmarks.compilers.layers import LAYERS, Layer
from benchmarks.compilers.plan import plan_of
from benchmarks.compilers.subjects import multiply_adds_of, noting_templates, shaped_like
from tests.harness import Net, export, ids, r
from vkdelegate.program.container import Reader


def listing(family, *lines, head="", subgroup=None):
    text = "\n".join([head, "=== NIR", "mad.f32 v_fma_f32", "=== Assembly", *lines])
    return read_listing(text, family, subgroup)


@pytest.mark.parametrize(
    ("family", "lines", "count"),
    [
        (
            gpus.ADRENO,
            [
                "l1:",
                "(rpt3)mad.f32 r0.x",
                "(rpt1)mad.f16 hr0.x",
                "(nop2) add.u r1.x",
                "ldp.u32 r2.x",
                "dp4acc r3.x",
                "jump #l1",
            ],
            Count(4 + 1 + 3 + 1 + 1 + 1, 4 + 2 + 4, 1, 1),
        ),
        (
            gpus.AMD,
            [
                "BB1:",
                "v_dual_fmac_f32 v0 :: v_dual_fmac_f32 v1",
                "v_pk_fma_f16 v2",
                "ds_read_b128 v4",
                "v_wmma_f32_16x16x16_f16 v8",
                "s_cbranch_scc0 BB1",
            ],
            Count(5, 2 + 2 + 64, 1, 0),
        ),
        (
            gpus.NVIDIA,
            [
                "block 1 L2 [0] -> {",
                "r0 = ffma r1",
                "r0..4 = hmma.m16n8k16.f32 r4",
                "r5 = ld.local.b32 [r6]",
                "bra pT L2",
                "} -> [1]",
            ],
            Count(4, 1 + 64, 1, 1),
        ),
        (
            gpus.INTEL,
            [
                "L3:",
                "mad (8) r1:f r2:f",
                "mad (8) r1:d r2:d",
                "send.hdc1 (8) r3 // untyped_read",
                "while (8) L3",
            ],
            Count(4, 1, 1, 0),
        ),
        (
            gpus.MALI,
            ["FMA.v2f16 r0", "STORE.i32 @r1, thread_local_pointer", "BRANCHZ r2, offset:-3"],
            Count(3, 2, 0, 1),
        ),
    ],
    ids=lambda value: getattr(value, "driver", ""),
)
def test_each_instruction_set_is_counted(family, lines, count):
    found = listing(family, "before", *lines, "after")
    assert found.inner.own == count
    assert found.whole.slots == count.slots + 2
    assert found.spill_accesses == count.spill_accesses


def test_a_driver_without_assembly_gives_its_statistics():
    found = read_listing("GPRs\t159\nThreads\t640\nSpills\t3\n", gpus.APPLE)
    assert (found.registers, found.occupancy, found.spills, found.whole) == (159, 640, 3, None)


def loop(name, *body):
    return [f"BB{name}:", *body, f"s_cbranch_scc0 BB{name}"]


FMA, OTHER, LOAD = "v_fma_f32 v0", "v_add_u32 v1", "buffer_load_b128 v2"


@given(*[st.integers(1, 30)] * 5)
def test_a_products_slots_are_those_of_running_its_loops(around, fmas, others, turns, invocations):
    inner = loop(2, *[FMA] * fmas, *[OTHER] * others)
    single = listing(gpus.AMD, *[OTHER] * around, *inner)
    each = around + turns * (fmas + others + 1)
    done = invocations * turns * fmas
    assert work.product_slots(single, invocations, done) == pytest.approx(invocations * each)
    nested = listing(gpus.AMD, *loop(1, *[OTHER] * around, *inner))
    assert nested.inner.own == single.inner.own
    slots = work.product_slots(nested, invocations, done * turns)
    assert slots == pytest.approx(invocations * turns * (each + 1))


def test_a_loop_inside_the_inner_one_does_half_of_the_work():
    found = listing(gpus.AMD, *loop(1, *[FMA] * 8, *loop(2, FMA, FMA, LOAD)))
    assert work.product_slots(found, 10, 10 * 3 * 16) == 10 * 3 * (9 + 4 * 4)


def test_a_tiny_loop_inside_a_large_one_counts_once():
    found = listing(gpus.AMD, *loop(1, *[FMA] * 999, *loop(2, FMA, LOAD)))
    assert work.product_slots(found, 1, 2 * 1000) == 2 * (1000 + 3)


def test_a_last_turn_behind_the_loop_counts_once():
    found = listing(gpus.AMD, *loop(1, FMA, FMA, LOAD), FMA, FMA)
    assert work.product_slots(found, 1, 5 * 2) == 4 * 4 + 2


def test_a_reduction_goes_through_its_operand():
    found = listing(gpus.AMD, OTHER, *loop(1, LOAD, OTHER))
    assert work.other_slots(found, 8, 8 * 5 * 16) == 8 * (1 + 5 * 3)


@pytest.mark.parametrize("kind", sorted({layer.kind for layer in LAYERS}))
def test_a_layers_multiply_adds_are_eagers(kind):
    layer = Layer.parse(f"{kind}-4x6x8")
    model, inputs = shaped_like(layer)
    assert multiply_adds_of(lambda: model(*inputs)) == layer.multiply_adds


@pytest.mark.parametrize("name", ["product", "product-1x2", "product-0x1x1", "pool-1x1x1"])
def test_a_wrong_layer_is_refused(name):
    with pytest.raises(ValueError, match="KIND-AxBxC"):
        Layer.parse(name)


def test_a_plan_has_the_runtimes_dispatches_and_the_bytes_that_they_move():
    model = Net(
        lambda s, at: s.linear(s.table(at)),
        table=nn.Embedding(5000, 64),
        linear=nn.Linear(64, 32, bias=False),
    )
    with noting_templates() as templates:
        program = export(model, (ids(5000, 9),), ({0: Dim("n", min=1, max=16)},))
    for rows, template in [(1, "strip_matmul"), (12, "matmul")]:
        plan = plan_of(Reader(bytes(program)), "portable", [(rows,)], templates)
        timed = vkd.load(program).profile(ids(5000, rows))
        assert [launch.operations for launch in plan.launches] == [d.operations for d in timed]
        product = plan.launches[-1]
        assert (product.template, product.operator) == (template, "aten.linear.default")
        assert product.operations == 2 * rows * 64 * 32
        weights, result = 4 * 64 * 32, 4 * rows * 32
        assert {weights, result} <= set(product.operands)
        # Of the table, only a part counts.
        assert weights + result + 4 * rows * 64 <= plan.least_bytes < 4 * 5000 * 64 / 4


def test_the_least_traffic_is_the_inputs_outputs_and_weights():
    model = nn.Sequential(
        nn.Linear(16, 64, bias=False), nn.Softmax(1), nn.Linear(64, 8, bias=False)
    )
    with noting_templates() as templates:
        program = export(model, (r(4, 16),))
    plan = plan_of(Reader(bytes(program)), "portable", [(4, 16)], templates)
    assert plan.least_bytes == 4 * (4 * 16 + 16 * 64 + 64 * 8 + 4 * 8)
    moved = sum(sum(launch.operands) for launch in plan.launches)
    assert moved == plan.least_bytes + 4 * (4 * 4 * 64)  # two tensors, each written and read
