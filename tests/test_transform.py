"""A user's passes, between any two stages."""

import copy
import operator

import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn
from torch.export import Dim
from torch.fx.passes.dialect.common.cse_pass import CSEPass
from torch.fx.passes.infra.pass_base import PassBase, PassResult

import vkdelegate as vkd
from tests.harness import Net, assert_close, exported, load, r, t
from vkdelegate import passes
from vkdelegate.edge import graphs

pytestmark = pytest.mark.filterwarnings("ignore:.*stay on the host")
aten, ROWS = torch.ops.aten, ({0: Dim("n", min=1, max=8)},)
A, B, X = r(4, 4), r(4, 4), r(5, 4)


def model(s, x):
    s.count += 1
    return (x @ s.a).relu() @ s.b + s.count * x.shape[0]


def expected(middle=torch.relu):
    return middle(X @ A) @ B + len(X)


@pytest.fixture(scope="module")
def program():
    return exported(Net(model, a=A, b=B, count=t(0.0)), (r(3, 4),), ROWS)


@pytest.fixture(scope="module")
def edge(program):
    return vkd.to_edge(program)


def delegated(edge, **options):
    return edge.to_backend(vkd.VulkanPartitioner(targets=["portable"], **options))


def run(edge, *inputs, host=()):
    program = edge.to_program()
    assert program.host_ops == list(host)
    with load(program) as module:
        result = module(*inputs)
        assert module.statistics().dispatches > 0
    return result


def find(graph_module, target=aten.relu.default):
    return next(node for node in graphs.all_nodes(graph_module) if node.target is target)


def to_tanh(graph_module):
    find(graph_module).target = aten.tanh.default


class ToTanh(PassBase):
    def call(self, graph_module):
        to_tanh(graph_module)
        return PassResult(graph_module, True)


def on_a_copy(graph_module):
    to_tanh(result := copy.deepcopy(graph_module))
    return result


class Rebuilding(fx.Transformer):
    def call_function(self, target, args, kwargs):
        target = aten.tanh.default if target is aten.relu.default else target
        return super().call_function(target, args, kwargs)


def by_pattern(graph_module):
    fx.replace_pattern(graph_module, lambda x: aten.relu.default(x), lambda x: x.sinh() / x.cosh())


def replacing(build, target=aten.relu.default):
    """A pass that puts `build(graph_module, argument)` in the place of a call."""

    def replace(graph_module):
        old = find(graph_module, target)
        with old.graph.inserting_before(old):
            old.replace_all_uses_with(build(graph_module, old.args[0]))
        old.graph.erase_node(old)

    return replace


@pytest.mark.parametrize(
    "step",
    [
        to_tanh,
        ToTanh(),
        ToTanh().call,
        on_a_copy,
        lambda module: Rebuilding(module).transform(),
        by_pattern,
    ],
)
def test_each_kind_of_pass_changes_a_new_object(edge, step):
    before = edge.graph_module().code
    assert_close(run(delegated(edge.transform([step])), X), expected(torch.tanh))
    assert edge.graph_module().code == before


def test_no_pass_changes_no_byte(edge):
    want = bytes(delegated(edge).to_program())
    assert bytes(delegated(edge.transform([])).transform(lambda _: None).to_program()) == want


def test_after_to_backend_a_pass_sees_the_host_operators(edge):
    partial = delegated(edge, skip_ops=[aten.relu])
    changed = partial.transform([lambda module: Rebuilding(module).transform()])
    assert_close(run(changed, X, host=["aten.tanh.default"]), expected(torch.tanh))
    assert_close(run(delegated(changed), X), expected(torch.tanh))
    assert_close(run(partial, X, host=["aten.relu.default"]), expected())


def test_a_pass_that_merges_equal_calls_tells_constants_apart(edge):
    assert_close(run(delegated(edge.transform([CSEPass()])), X), expected())


def test_our_own_passes_run_between_any_stages(program, edge):
    shapes = passes.DynamicShapePropPass(program)
    own = [
        passes.DimOrderOpsRevertPass(),
        passes.MemoryFormatOpsPass(),
        passes.SpecPropPass(),
        passes.insert_prepack_nodes,
        shapes,
        passes.DelegateScratchSpecPass(shapes),
        passes.MemoryPlanningPass(),
    ]
    early = edge.transform([replacing(with_an_attribute), *own])
    assert "prepack" in early.graph_module().code
    assert_close(run(delegated(early).transform(own), X), expected(lambda x: x * A[0]))


LAYER = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Dropout()).eval()


def with_a_module(module, x):
    module.add_module("layer", LAYER)
    return module.graph.call_module("layer", (x,))


def with_an_attribute(module, x):
    module.register_buffer("scale", A[0])
    return module.graph.call_function(aten.mul.Tensor, (x, module.graph.get_attr("scale")))


def by_proxy(function):
    return lambda m, x: function(fx.Proxy(x, fx.proxy.GraphAppendingTracer(m.graph))).node


def sized(x):
    return F.gelu(x.flip(1)[:, 0:4].reshape(x.shape[0], 2, 2).flatten(1)) * x.size(0) + x[0, 1]


def several(x):
    return x.max(1, keepdim=True)[0] + torch.cat([x.chunk(2, 1)[1], x.split(2, 1)[0]], 1)


@pytest.mark.parametrize(
    ("build", "eager"),
    [
        (with_a_module, LAYER),
        (with_an_attribute, lambda x: x * A[0]),
        (lambda m, x: m.graph.call_function(operator.sub, (A[1], x)), lambda x: A[1] - x),
        (lambda m, x: m.graph.call_function(aten.sigmoid, (x,)), torch.sigmoid),
        (by_proxy(sized), sized),
        (by_proxy(several), several),
    ],
)
def test_what_a_pass_adds_needs_no_metadata(edge, build, eager):
    changed = delegated(edge.transform([replacing(build)]))
    assert_close(run(changed, X), expected(eager).detach())


def test_stale_shapes_and_dtypes_follow_and_the_next_pass_sees_them():
    def other_axis(module):
        find(module, aten.sum.dim_IntList).update_arg(1, [0])

    seen = []
    edge = vkd.to_edge(exported(lambda x: x.sum(1).relu() + 1, (r(3, 4),), ROWS))
    edge = edge.transform([other_axis, lambda m: seen.append(find(m).meta["spec"].shape)])
    assert seen == [(4,)]
    edge = edge.transform([replacing(lambda m, x: m.graph.call_method("int", (x,)))])
    assert_close(run(delegated(edge), X * 9), (X * 9).sum(0).int() + 1)


def test_metadata_that_is_copied_from_another_node_misleads_nothing(edge):
    def after(node, target, *rest):
        with node.graph.inserting_after(node):
            new = node.graph.call_function(target, (node, *rest))
        node.replace_all_uses_with(new, lambda user: user is not new, propagate_meta=True)
        return new

    def double_a_weight(module):
        after(find(module, aten.matmul.default).args[1], aten.mul.Tensor, 2)

    def subtract_a_flip(module):
        relu = find(module)
        after(after(relu, aten.flip.default, [0]), aten.sub.Tensor, relu)

    changed = delegated(edge.transform([double_a_weight]), skip_ops=[aten.relu])
    host = ["aten.relu.default", "aten.flip.default", "aten.sub.Tensor"]
    got = run(changed.transform([subtract_a_flip]), X, host=host)
    assert_close(got, expected(lambda x: 2 * (x.relu().flip(0) - x.relu())))


def test_a_size_from_data_may_be_added():
    edge = vkd.to_edge(exported(lambda x: x.relu() * 2, (r(3, 4),), ROWS))
    edge = edge.transform([replacing(lambda m, x: m.graph.call_function(torch.nonzero, (x,)))])
    got = run(delegated(edge), X.relu())
    assert_close(got, X.relu().nonzero() * 2)


def test_every_method_and_nested_graph_is_reached():
    def branching(x):
        return torch.cond(x.sum() > 0, lambda x: x.relu(), lambda x: x * 2, (x,))

    methods = {"forward": exported(branching, (X,)), "other": exported(torch.relu, (X,))}
    with load(delegated(vkd.to_edge(methods).transform([to_tanh])).to_program()) as module:
        assert_close([module(X.abs()), module.methods["other"](X)], [X.abs().tanh(), X.tanh()])
        assert module.statistics().dispatches > 0


def test_a_constant_is_replaced_and_the_model_keeps_its_own(edge):
    def double(module):
        node = find(module, aten.matmul.default).args[1]
        node.meta["constant"] = node.meta["constant"] * 2

    assert_close(run(delegated(edge.transform([double])), X), expected(lambda x: 2 * x.relu()))
    assert_close(run(delegated(edge), X), expected())


def returning(choose):
    def change(module):
        module.graph.output_node().args = (choose(module, *graphs.outputs(module)),)

    return change


def add_input(module):
    with module.graph.inserting_before():
        module.graph.placeholder("extra")


def swap_inputs(module):
    first, second = graphs.placeholders(module)
    first.prepend(second)


def use_before_definition(module):
    find(module).prepend(next(iter(find(module).users)))


def call(target, *rest):
    return replacing(lambda m, x: m.graph.call_function(target, (x, *rest)))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (add_input, r"pass add_input failed on the method 'forward': the graph has 3 input\(s\)"),
        (swap_inputs, "has moved to the place of"),
        (returning(lambda _, y, count: (y,)), r"1 output\(s\) now, and had 2"),
        (returning(lambda _, y, count: (count, y)), "the new value of 'count' is .* must stay"),
        (returning(lambda _, y, count: (None, count)), "output 0 is the fixed value None"),
        (use_before_definition, "used before it has been defined"),
        (call(aten.relu_.default), "writes in place"),
        (call(F.relu, True), "writes in place"),
        (call(aten.sum.default), "the shapes of 'matmul_1' .* do not fit"),
        (call(aten.view.default, [12]), "would hold only for sizes where"),
        (call(lambda x: x.numpy()), "cannot be traced"),
        (lambda module: module.graph, "it gave a Graph; give a PassResult"),
        (lambda module: 1 / 0, "ZeroDivisionError"),
        (passes.SpecPropPass, "SpecPropPass is a class"),
        ("fuse", "'fuse' cannot be called"),
    ],
)
def test_a_pass_that_breaks_the_graph_is_named_and_harms_nothing(edge, step, message):
    before = edge.graph_module().print_readable(print_output=False)
    with pytest.raises(vkd.ExportError, match=message):
        edge.transform([step])
    assert edge.graph_module().print_readable(print_output=False) == before


def test_a_write_to_the_models_weights_is_reported():
    def double(module):
        find(module, aten.mul.Tensor).args[1].meta["constant"].mul_(2)

    edge = vkd.to_edge(exported(Net(lambda s, x: x * s.w, w=r(4)), (X,)))
    with pytest.raises(vkd.ExportError, match="wrote to the constant 'b_w'"):
        edge.transform([double])


def test_a_compiled_partition_keeps_its_arguments(edge):
    with pytest.raises(vkd.ExportError, match=r"was compiled for .*float32.* now gets .*float64"):
        delegated(edge, skip_ops=[aten.relu]).transform([call(torch.Tensor.double)])


def test_partitions_that_disagree_on_a_layout_cannot_be_joined():
    def turned(x):
        return (x.t() + 1).contiguous() * 2

    edge = delegated(vkd.to_edge(exported(turned, (X,))), skip_ops=[aten.clone])
    joined = edge.transform(
        [replacing(lambda _, x: x, torch.ops.vkdelegate.clone_dim_order.default)]
    )
    with pytest.raises(vkd.ExportError, match=r"needs the dim order \[0, 1\] of a tensor that is"):
        joined.to_program()
