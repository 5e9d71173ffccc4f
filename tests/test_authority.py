"""The five passes are the real path: a change to the result of each changes the program."""

import dataclasses

import pytest
import torch
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import Net, assert_close, exported, load, r
from vkdelegate import stages
from vkdelegate.edge import graphs
from vkdelegate.edge.constants import PREPACK
from vkdelegate.edge.delegate import delegate_calls
from vkdelegate.edge.spec import DEDICATED, specs_of
from vkdelegate.passes import prepack
from vkdelegate.program.container import Reader
from vkdelegate.tools.inspection import contents

pytestmark = pytest.mark.filterwarnings("ignore:.*stay on the host")
X, LAST = r(2, 3, 4, 5), torch.channels_last
CLONE = torch.ops.vkdelegate.clone_dim_order.default


def built(model, *steps, shapes=None, kind=vkd.VulkanPartitioner, **options):
    edge = vkd.to_edge(exported(model, (X,), shapes)).transform(steps)
    return edge.to_backend(kind(targets=["portable"], **options)).to_program()


def orders(program):
    """Of the input and of the output, in the file."""
    (method,) = Reader(bytes(program)).program.methods
    return [list(port.dimOrder) for port in (*method.inputs.ports, *method.outputs)]


def assert_right(program, model):
    with load(program) as module:
        assert_close(module(X), model(X))
        assert module.statistics().dispatches > 0


def amend(monkeypatch, name, change):
    """Has every stage's use of a pass end with `change(graph_module)`."""

    class Amended(getattr(stages, name)):
        def call(self, graph_module):
            result = super().call(graph_module)
            change(graph_module)
            return result

    monkeypatch.setattr(stages, name, Amended)


def remove(monkeypatch, name):
    monkeypatch.setattr(stages, name, lambda: lambda _: None)


def channels_last(x):
    return (x + 1).clone(memory_format=LAST)


class TestMemoryFormat:
    def test_without_the_pass_nothing_asks_for_a_layout(self, monkeypatch):
        assert orders(built(channels_last))[1] == [0, 2, 3, 1]
        remove(monkeypatch, "MemoryFormatOpsPass")
        program = built(channels_last)
        assert orders(program)[1] == [0, 1, 2, 3]
        assert_right(program, channels_last)

    def test_a_layout_follows_the_dim_order_argument(self):
        def reorder(graph_module):
            (clone,) = graph_module.graph.find_nodes(op="call_function", target=CLONE)
            clone.update_kwarg("dim_order", [3, 1, 0, 2])

        def model(x):
            return x.clone().tanh()

        program = built(model, reorder)
        assert orders(program) == [[0, 1, 2, 3], [3, 1, 0, 2]]
        assert_right(program, model)

    def test_the_host_gets_what_the_revert_gives(self, monkeypatch):
        def host_call():
            blocks = Reader(bytes(built(channels_last, skip_ops=["aten.clone"]))).program.blocks
            actions = [step.action for block in blocks for step in block.instructions]
            return next(each.description for each in actions if hasattr(each, "description"))

        assert b"channels_last" in host_call()
        remove(monkeypatch, "DimOrderOpsRevertPass")
        assert b"dim_order" in host_call()


class TestSpecs:
    def test_an_input_lies_as_its_spec_says(self, monkeypatch):
        def reorder(graph_module):
            graphs.placeholders(graph_module)[0].meta["spec"].dim_order = (1, 3, 2, 0)
            graphs.placeholders(graph_module)[0].meta["spec"].pinned = True

        program = built(torch.tanh, reorder)
        assert orders(program)[0] == [1, 3, 2, 0]
        assert_right(program, torch.tanh)
        amend(monkeypatch, "SpecPropPass", reorder)
        assert bytes(built(torch.tanh)) == bytes(program)

    def test_the_backend_reads_the_specs_of_a_partition(self):
        class Misinforming(vkd.VulkanPartitioner):
            def preprocess(self, partition):
                specs_of(graphs.placeholders(partition.graph_module))[0].dim_order = (3, 2, 1, 0)
                return super().preprocess(partition)

        program = built(torch.tanh, kind=Misinforming)
        assert_right(program, lambda x: x.view(5, 4, 3, 2).permute(3, 2, 1, 0).tanh())

    def test_what_a_partitioner_is_given(self):
        asked, partitions = [], []

        class Watching(vkd.VulkanPartitioner):
            def refusal(self, node, ranges):
                asked.append([specs_of(each) for each in (node, *node.all_input_nodes)])
                return super().refusal(node, ranges)

            def preprocess(self, partition):
                partitions.append(partition.graph_module)
                return super().preprocess(partition)

        def model(s, x):
            return channels_last(torch.stack([x[0], s.total.add_(x[1]) * s.weight]))

        built(Net(model, total=r(3, 4, 5), weight=r(5)), kind=Watching)
        assert len(asked) > 7  # the parts of stack too
        assert all(map(all, asked))
        (graph_module,) = partitions
        inputs, output = graphs.placeholders(graph_module), graph_module.graph.output_node()
        roles = {n.name: (n.meta["spec"].const, n.meta["spec"].mem_obj_id) for n in inputs}
        assert roles == {
            "b_weight": (True, None),
            "b_total": (False, DEDICATED),
            "inputs_0": (False, None),
        }
        assert all(n.meta["dim_order"] == n.meta["spec"].dim_order for n in inputs[1:])
        wanted = [spec.dim_order for spec in specs_of(output)]
        assert output.meta["dim_orders"] == wanted == [(0, 1, 2), (0, 2, 3, 1)]


def test_memory_is_planned_for_the_bounds_in_the_specs(monkeypatch):
    def double(graph_module):
        for spec in set(specs_of(list(graph_module.graph.nodes))):
            spec.upper_bound_shape = (2 * spec.upper_bound_shape[0], *spec.upper_bound_shape[1:])

    shapes = ({0: Dim("n", max=64)},)
    usual = built(torch.tanh, shapes=shapes).arena_bytes
    amend(monkeypatch, "DynamicShapePropPass", double)
    program = built(torch.tanh, shapes=shapes)
    assert program.arena_bytes == 2 * usual
    assert_right(program, torch.tanh)


class TestPrepack:
    model = Net(lambda s, x: x + s.bias, bias=r(3, 4, 5))

    def test_dedicated_memory_comes_from_the_spec(self, monkeypatch):
        usual, insert = bytes(built(self.model)), prepack.prepack_stored

        def undedicated(graph_module, packs):
            insert(graph_module, packs)
            for node in graph_module.graph.find_nodes(op="call_function", target=PREPACK):
                node.meta["spec"].mem_obj_id = None

        monkeypatch.setattr(prepack, "prepack_stored", undedicated)
        program = built(self.model)
        assert bytes(program) != usual
        assert_right(program, self.model)

    def test_only_what_is_marked_const_is_stored(self, monkeypatch):
        def nothing_is_const(_, graph_module):
            for spec in specs_of(graphs.placeholders(graph_module)):
                spec.const = False

        bias = self.model.bias.numpy().tobytes()
        assert bias in bytes(built(self.model))
        monkeypatch.setattr(prepack, "update_placeholder_tensor_specs", nothing_is_const)
        assert bias not in bytes(built(self.model))

    @pytest.mark.parametrize("name", ["b_bias", "inputs_0"])
    def test_a_spec_that_is_wrongly_const_or_not_is_refused(self, name):
        def flip(graph_module):
            spec = next(n for n in graph_module.graph.nodes if n.name == name).meta["spec"]
            spec.const = not spec.const

        with pytest.raises(vkd.ExportError, match="const"):
            built(self.model, flip, skip_ops=["aten.add"])


def test_scratch_has_the_label_and_the_size_of_its_spec(monkeypatch):
    def enlarge(graph_module):
        (call,) = delegate_calls(graph_module)
        (spec,) = call.meta["scratch_specs"]
        call.meta["scratch_specs"] = [dataclasses.replace(spec, shape=(1 << 20,), label="roomy")]

    def scratch(program):
        (stage,) = contents.read(bytes(program)).methods[0].plans[0].stages
        return [(block.label, block.nbytes) for block in stage.scratch]

    def model(x):
        return x.cumsum(0).cumsum(1).cumsum(3)

    assert scratch(built(model))[0][0] == "intermediates 0"
    amend(monkeypatch, "DelegateScratchSpecPass", enlarge)
    program = built(model)
    assert scratch(program) == [("roomy", 1 << 20)]
    assert program.arena_bytes > 1 << 20
    assert_right(program, model)
