"""Each public pass, used alone. The backend here is not Vulkan."""

import dataclasses
import operator

import pytest
import torch
import torch.nn.functional as F
from torch import cond, nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import while_loop
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import Net, exported, r, t
from vkdelegate.edge import graphs
from vkdelegate.edge.constants import PREPACK
from vkdelegate.edge.delegate import Partitioner, Preprocessed, delegate_calls
from vkdelegate.edge.spec import Dynamism, TensorSpec, specs_of
from vkdelegate.passes import (
    DelegateScratchSpecPass,
    DimOrderOpsRevertPass,
    DynamicShapePropPass,
    MemoryFormatOpsPass,
    MemoryPlanningPass,
    SpecPropPass,
    insert_prepack_nodes,
    update_placeholder_tensor_specs,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*stay on the host", "ignore::FutureWarning")
aten, LAST, N = torch.ops.aten, torch.channels_last, Dim("n", min=1, max=32)


def functional(model, inputs, shapes=None):
    return exported(model, inputs, shapes).run_decompositions({})


def with_specs(model, inputs, shapes=None):
    program = functional(model, inputs, shapes)
    SpecPropPass()(program.graph_module)
    return program


def calls_of(graph_module, target):
    return [node for node in graphs.all_nodes(graph_module) if node.target is target]


def results(graph_module):
    return graph_module.graph.output_node().meta["spec"]


def run_twice(step, graph_module):
    """The first run changes something, and the second nothing."""
    first = step(graph_module)
    assert (first.graph_module, first.modified) == (graph_module, True)
    state = str(graph_module.graph), specs_of(list(graphs.all_nodes(graph_module)))
    assert not step(graph_module).modified
    assert state == (str(graph_module.graph), specs_of(list(graphs.all_nodes(graph_module))))


def branching(p, x):
    return cond(p, lambda x: (x + 1).relu(), lambda x: x * 2, (x,))


class Tiny(Partitioner):
    """Takes additions, on its third device, and declares the scratch that it is told to."""

    backend, device, device_index = "tiny", "npu", 2

    def __init__(self, scratch=(("workspace", 1000), ("spill", 24))):
        self.scratch = scratch

    def refusal(self, node, ranges):
        return None if node.target is aten.add.Tensor else "it is no addition"

    def preprocess(self, partition):
        return Preprocessed(b"tiny", self.scratch)


def delegated(model=branching, inputs=None, shapes=None, **options):
    edge = vkd.to_edge(exported(model, inputs or (t(True), r(8)), shapes))
    return edge.to_backend(Tiny(**options))


class TestSpecProp:
    def test_every_tensor_of_every_nested_graph_gets_a_spec(self):
        graph_module = functional(
            branching, (t(True), r(2, 3, 4, 5).to(memory_format=LAST))
        ).graph_module
        run_twice(SpecPropPass(), graph_module)
        assert all("spec" in node.meta for node in graphs.all_nodes(graph_module))
        spec = calls_of(graph_module, aten.relu.default)[0].meta["spec"]
        expected = TensorSpec(
            torch.float32, (2, 3, 4, 5), (0, 2, 3, 1), upper_bound_shape=(2, 3, 4, 5)
        )
        assert vars(spec) == vars(expected)
        assert (spec.const, spec.dynamism, spec.device, spec.mem_obj_id) == (False, 0, "cpu", None)

    def test_stale_shapes_are_recomputed(self):
        graph_module = with_specs(lambda x: x.sum(0) + 1, (r(3, 5),)).graph_module
        calls_of(graph_module, aten.sum.dim_IntList)[0].update_arg(1, [1])
        run_twice(SpecPropPass(), graph_module)
        assert results(graph_module)[0].shape == (3,)

    def test_a_node_with_another_ones_metadata_gets_a_spec_of_its_own(self):
        graph_module = with_specs(lambda x: x.relu().tanh(), (r(3),)).graph_module
        _, relu, tanh, _ = graph_module.graph.nodes
        tanh.meta = dict(relu.meta)
        run_twice(SpecPropPass(), graph_module)
        assert tanh.meta["spec"] is not relu.meta["spec"]

    def test_getitem_and_output_share_their_producers_specs(self):
        graph_module = with_specs(lambda x: x.max(0).indices, (r(3, 5),)).graph_module
        made = calls_of(graph_module, aten.max.dim)[0].meta["spec"][1]
        assert calls_of(graph_module, operator.getitem)[-1].meta["spec"] is made
        assert results(graph_module)[0] is made

    def test_a_delegate_call_gets_specs_and_keeps_those_that_it_has(self):
        graph_module = delegated().graph_module()
        SpecPropPass()(graph_module)
        (call,) = delegate_calls(graph_module)
        assert [(s.shape, s.device, s.device_index) for s in call.meta["spec"]] == [
            ((8,), "npu", 2)
        ]
        call.meta["spec"] = own = (TensorSpec(torch.int8, (32,), (0,)),)
        SpecPropPass()(graph_module)
        assert call.meta["spec"] is own

    @pytest.mark.parametrize("capture", [functional, exported])
    def test_what_is_never_mutated_is_const(self, capture):
        parts = {"weight": nn.Parameter(r(2)), "fixed": r(2), "state": r(2)}
        model = Net(lambda s, x: s.state.add_(x) * s.weight + s.fixed + t([1.0, 2]), **parts)
        program = capture(model, (r(2),))
        SpecPropPass()(program.graph_module)
        update_placeholder_tensor_specs(program, program.graph_module)
        varying = [
            n.name for n in graphs.placeholders(program.graph_module) if not n.meta["spec"].const
        ]
        assert varying == ["b_state", "inputs_0"]
        assert len(graphs.placeholders(program.graph_module)) == 5


def formats(x, odd):
    return (
        x.clone(memory_format=LAST),
        x.to(torch.int32, memory_format=LAST),
        torch.ones_like(odd),
        torch.full_like(odd, 2, memory_format=torch.contiguous_format),
        odd.clone(memory_format=torch.preserve_format),
        torch.empty(2, 3, 4, 5, memory_format=LAST),
        torch.empty(2, 3),
    )


class TestMemoryFormat:
    inputs = (r(2, 3, 4, 5), r(2, 3, 4).permute(1, 2, 0))

    def assert_equivalent(self, graph_module):
        got, expected = graph_module(*self.inputs), formats(*self.inputs)
        assert [(x.shape, x.stride()) for x in got] == [(x.shape, x.stride()) for x in expected]
        torch.testing.assert_close(got[:5], expected[:5])

    def test_formats_become_orders_and_back(self):
        graph_module = functional(formats, self.inputs).graph_module
        run_twice(MemoryFormatOpsPass(), graph_module)
        assert "memory_format=" not in graph_module.code.replace(" ", "")
        last, odd = [0, 2, 3, 1], [2, 0, 1]
        orders = [node.kwargs["dim_order"] for node in graphs.outputs(graph_module)]
        assert orders == [last, last, odd, [0, 1, 2], odd, last, [0, 1]]
        self.assert_equivalent(graph_module)

        run_twice(DimOrderOpsRevertPass(), graph_module)
        kept, plain = torch.preserve_format, torch.contiguous_format
        named = [node.kwargs["memory_format"] for node in graphs.outputs(graph_module)]
        assert named == [LAST, LAST, kept, plain, kept, LAST, plain]
        self.assert_equivalent(graph_module)

    def test_any_permutation_is_an_order_but_not_each_reverts(self):
        graph_module = functional(torch.clone, (r(2, 3, 4),)).graph_module
        MemoryFormatOpsPass()(graph_module)
        graphs.outputs(graph_module)[0].update_kwarg("dim_order", [1, 2, 0])
        graph_module.recompile()
        assert graph_module(r(2, 3, 4))[0].stride() == (1, 8, 2)
        with pytest.raises(vkd.Error, match=r"no memory format gives the dim order \[1, 2, 0\]"):
            DimOrderOpsRevertPass()(graph_module)


class TestDynamicShapes:
    def bounds(self, model, inputs, shapes, mode="upper_bound"):
        program = with_specs(model, inputs, shapes)
        DynamicShapePropPass(program.range_constraints, mode)(program.graph_module)
        return [(s.dynamism, s.upper_bound_shape) for s in results(program.graph_module)]

    def test_bounds_are_true_and_come_from_the_range_constraints(self):
        program = with_specs(
            lambda x: (x.new_ones(64 - x.shape[0]), x.repeat(2), x.sum()), (r(8),), ({0: N},)
        )
        run_twice(DynamicShapePropPass(program), program.graph_module)
        assert Dynamism.STATIC < Dynamism.DYNAMIC_BOUND < Dynamism.DYNAMIC_UNBOUND
        found = [(s.dynamism, s.upper_bound_shape) for s in results(program.graph_module)]
        assert found == [(1, (63,)), (1, (64,)), (0, ())]

    def test_full_dynamic_bounds_nothing(self):
        found = self.bounds(lambda x: (x + 1, x.sum()), (r(8),), ({0: N},), "full_dynamic")
        assert found == [(Dynamism.DYNAMIC_UNBOUND, None), (Dynamism.STATIC, ())]

    def test_only_a_size_from_data_may_lack_a_bound(self):
        assert self.bounds(lambda n: torch.ones(n.item()), (t(3),), None) == [(2, None)]
        with pytest.raises(vkd.Error, match="input 'inputs_0' has no upper bound"):
            self.bounds(lambda x: x + 1, (r(8),), ({0: Dim("free")},))

    def test_bounds_flow_through_control_flow(self):
        def model(p, x):
            either = cond(p, lambda x: x.repeat(2, 1), lambda x: x.new_ones(40, 3), (x,))
            looped = while_loop(lambda x: x.sum() < 9, lambda x: (x + 1,), (x,))[0]
            return either, map_rows(lambda row: row.repeat(2), x), looped

        found = self.bounds(model, (t(True), r(8, 3)), (None, {0: N}))
        assert found == [(1, (64, 3)), (1, (32, 6)), (1, (32, 3))]

    def test_bounds_flow_through_a_delegate_call(self):
        program = exported(lambda x: x + 1, (r(8),), ({0: N},))
        graph_module = vkd.to_edge(program).to_backend(Tiny()).graph_module()
        SpecPropPass()(graph_module)
        DynamicShapePropPass(program)(graph_module)
        assert delegate_calls(graph_module)[0].meta["spec"][0].upper_bound_shape == (32,)

    def test_it_needs_specs(self):
        program = functional(torch.relu, (r(2),))
        with pytest.raises(vkd.Error, match="run SpecPropPass first"):
            DynamicShapePropPass(program)(program.graph_module)


class TestPrepack:
    def prepacked(self, function, **parts):
        model, x = Net(function, **parts), r(100, 100)
        source = with_specs(model, (x,))
        before = str(source.graph)
        program = insert_prepack_nodes(source)
        assert str(source.graph) == before
        torch.testing.assert_close(program.module()(x), model(x))
        again = insert_prepack_nodes(program)
        assert str(again.graph) == str(program.graph)
        assert not SpecPropPass()(again.graph_module).modified
        return program.graph_module, [n for n in program.graph.nodes if "constant" in n.meta]

    def test_each_use_gets_the_form_that_it_needs(self):
        graph_module, (weight,) = self.prepacked(lambda s, x: F.linear(x, s.w) + s.w, w=r(100, 100))
        (prepack,) = calls_of(graph_module, PREPACK)
        assert calls_of(graph_module, aten.linear.default)[0].args[1] is weight
        assert calls_of(graph_module, aten.add.Tensor)[0].args[1] is prepack
        spec = prepack.meta["spec"]
        assert spec is not weight.meta["spec"]
        assert (spec.const, spec.mem_obj_id, spec.shape) == (True, -1, (100, 100))

    def test_unused_constants_are_dropped_and_equal_ones_stored_once(self):
        _, stored = self.prepacked(lambda s, x: x * s.a + s.b, a=(a := r(100)), b=a.clone(), c=r(3))
        assert len(stored) == 1

    def test_work_on_constants_is_folded(self):
        _, (stored,) = self.prepacked(
            lambda s, x: x * (1 + s.a.exp() * s.b), a=(a := r(100)), b=a * 2
        )
        torch.testing.assert_close(stored.meta["constant"], 1 + a.exp() * a * 2)

    def test_views_and_results_that_grow_are_not_folded(self):
        def model(s, x):
            return x @ s.w.t() + s.row.expand(100, 100) + s.row[:, None] * s.row

        _, stored = self.prepacked(model, w=(w := r(100, 100)), row=r(100))
        assert sorted(node.meta["constant"].numel() for node in stored) == [100, 10_000]
        assert any(node.meta["constant"].equal(w) for node in stored)

    def test_it_needs_specs(self):
        with pytest.raises(vkd.Error, match="run SpecPropPass first"):
            insert_prepack_nodes(functional(torch.relu, (r(2),)))


class TestScratch:
    def call_with_specs(self, **options):
        graph_module = delegated(**options).graph_module()
        SpecPropPass()(graph_module)
        return graph_module, delegate_calls(graph_module)[0]

    def test_blocks_become_specs_of_a_nested_call_and_get_ranges(self):
        graph_module, call = self.call_with_specs()
        arguments = call.args
        assert call.graph is not graph_module.graph
        run_twice(DelegateScratchSpecPass(), graph_module)
        found = [(s.dtype, s.shape, s.device, s.device_index) for s in call.meta["scratch_specs"]]
        assert found == [(torch.uint8, (1000,), "npu", 2), (torch.uint8, (24,), "npu", 2)]
        assert call.args == arguments

        run_twice(MemoryPlanningPass(), graph_module)
        ranges = call.meta["scratch_ranges"]
        assert [nbytes for _, _, nbytes in ranges] == [1000, 24]
        ranges += [(s.mem_obj_id, s.mem_offset, s.nbytes) for s in specs_of((call, call.args))]
        (memory,) = {memory for memory, _, _ in ranges}
        arena = graph_module.meta["memory_plan"].objects[memory]
        assert (arena.device, arena.device_index) == ("npu", 2)
        used = [byte for _, offset, nbytes in ranges for byte in range(offset, offset + nbytes)]
        assert len(set(used)) == len(used)
        assert max(used) < arena.nbytes

    def test_scratch_lives_for_one_call(self):
        def arena(model):
            return (
                delegated(model, (r(8),), scratch=[("workspace", 1 << 20)]).to_program().arena_bytes
            )

        assert 1 << 20 < arena(lambda x: ((x + 1).relu() + 1).relu() + 1) < 1.01 * (1 << 20)

    def test_a_rerun_clears_old_specs(self):
        graph_module, call = self.call_with_specs()
        DelegateScratchSpecPass()(graph_module)
        MemoryPlanningPass()(graph_module)
        call.meta["delegate"] = dataclasses.replace(
            call.meta["delegate"], compiled=Preprocessed(b"")
        )
        assert DelegateScratchSpecPass()(graph_module).modified
        assert not {"scratch_specs", "scratch_ranges"} & call.meta.keys()

    def test_an_empty_block_is_an_error(self):
        graph_module, _ = self.call_with_specs(scratch=[("nothing", 0)])
        with pytest.raises(vkd.Error, match="0 bytes for its scratch 'nothing'"):
            DelegateScratchSpecPass()(graph_module)

    def test_it_needs_specs(self):
        with pytest.raises(vkd.Error, match="run SpecPropPass first"):
            DelegateScratchSpecPass()(delegated().graph_module())

    def test_the_runtime_names_a_backend_that_it_lacks(self):
        with pytest.raises(vkd.LoadError, match="needs the backend 'tiny'"):
            vkd.load(delegated().to_program())
