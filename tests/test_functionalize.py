"""Functionalization call by call gives what eager gives, or leaves the program to the retrace."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.export import Dim, ExportedProgram

import vkdelegate as vkd
from tests.harness import OWN_TARGET, Net, check, exported, fresh, r, t, trained
from vkdelegate.edge import graphs, parts
from vkdelegate.edge.functionalize import functionalize

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture
def no_retrace(monkeypatch):
    monkeypatch.setattr(ExportedProgram, "run_decompositions", lambda *_: pytest.fail("retraced"))


def assert_like_eager(model, *calls, shapes=None):
    """In results, in what the inputs are afterwards, and in state."""
    eager = copy.deepcopy(model)
    program = functionalize(exported(copy.deepcopy(model), calls[0], shapes))
    assert not any(map(graphs.mutates, graphs.all_nodes(program.graph_module)))
    module = program.module(check_guards=False)
    for inputs in calls:
        ours, theirs = fresh(inputs), fresh(inputs)
        with torch.no_grad():
            torch.testing.assert_close((module(*ours), ours), (eager(*theirs), theirs))
        torch.testing.assert_close(dict(module.named_buffers()), dict(eager.named_buffers()))


def cached(s, x):
    keys = s.cache[..., :2]
    s.cache.index_copy_(0, torch.arange(x.shape[0]) + s.length, x)
    with torch.no_grad():
        s.length += x.shape[0]
    return keys.sum(0), s.length.to(torch.int64)


def rotary(_, x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        angle = x.float() * t([1.0, 2, 3, 4])
    return angle.cos(), angle.view(-1, 2, 2).mT.flatten(1).relu_().chunk(2, 1)[1]


def test_a_convolutional_network_is_not_traced_again(no_retrace):
    def block(s, x):
        y = s.norm(s.conv(x))
        y += x
        return F.dropout(F.relu6(y, inplace=True), training=False).flatten(1)

    model = Net(block, conv=nn.Conv2d(3, 3, 1), norm=trained(nn.BatchNorm2d(3)))
    check(model, (r(2, 3, 4, 4),), on=OWN_TARGET[-1:])


@pytest.mark.parametrize("function", [cached, rotary])
def test_nor_is_a_decoder(function, no_retrace):
    model = Net(function, cache=r(9, 4), length=t(0))
    assert_like_eager(model, (r(3, 4),), (r(5, 4),), shapes=({0: Dim("n", max=8)},))


def test_a_repeated_layer_is_traced_once(monkeypatch, no_retrace):
    traces, trace = [], parts.trace
    monkeypatch.setattr(parts, "trace", lambda *given: traces.append(given) or trace(*given))
    layers = [m for _ in range(6) for m in (nn.BatchNorm1d(4), nn.ReLU(True), nn.Softsign())]
    edge = vkd.to_edge(exported(nn.Sequential(*layers), (r(2, 4),)))
    assert len(traces) == 2
    edge = vkd.to_edge(exported(lambda x: [x := x.roll(1, 0) for _ in range(6)], (r(2, 4),)))
    traces.clear()
    edge.to_backend(vkd.VulkanPartitioner(targets=["portable"], require_full=True))
    assert len(traces) <= 1


def test_calls_that_differ_only_in_a_scalars_type_or_sign_are_not_confused():
    def model(x, y):
        return 1 / x.clone().fill_(0.0), 1 / x.clone().fill_(-0.0), x.lerp(y, y), x.lerp(x, y)

    check(model, (r(4), r(4)), on=OWN_TARGET[-1:])


@pytest.mark.parametrize("shapes", [None, ({0: Dim("n", max=8)},)])
def test_a_size_from_data_that_the_model_checks_stays_known(shapes):
    def model(x):
        places = x.exp().nonzero()
        torch._check(places.shape[0] == x.shape[0])
        return places[:, 0] + x

    check(model, (r(4),), shapes=shapes, on=OWN_TARGET[-1:])


def test_a_graph_that_the_user_has_edited_is_not_taken_at_its_old_word():
    program = exported(lambda x: (x + 1).to(torch.int32), (t([1, 2], dtype=torch.int32),))
    (add,) = program.graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor)
    add.update_arg(1, 1.5)
    for node in [n for n in program.graph.nodes if "assert" in n.name]:
        program.graph.erase_node(node)
    (result,) = functionalize(program).graph_module(t([1, 2], dtype=torch.int32))
    assert (result.dtype, result.tolist()) == (torch.int32, [2, 3])


# Each takes and gives 4 x 4 tensors. Some alias always, some never, and some by their strides.
STEPS = {
    "transpose": lambda a, _: a.t(),
    "reshape": lambda a, _: a.reshape(16).view(4, 4),
    "contiguous": lambda a, _: a.contiguous(),
    "same dtype": lambda a, _: a.to(torch.float32),
    "other dtype": lambda a, _: a.double().float(),
    "type_as": lambda a, b: a.type_as(b),
    "dropout": lambda a, _: F.dropout(a, training=False),
    "detach": lambda a, _: a.detach(),
    "unsqueeze": lambda a, _: a[None].movedim(0, 2)[..., 0],
    "clone": lambda a, _: a.clone(),
    "subtract": lambda a, b: a - b * 2,
    "relu_": lambda a, _: a.relu_(),
    "add_": lambda a, b: a.add_(b.clone()),
    "mul_ by itself": lambda a, _: a.mul_(a),
    "copy_": lambda a, b: a.copy_(b + 1),
    "fill_ a row": lambda a, _: (a[1].fill_(3), a)[1],
    "write a column": lambda a, b: (a[:, 1:2].copy_(b[:, :1].clone()), a)[1],
    "write a chunk": lambda a, _: (a.chunk(2, 1)[1].neg_(), a)[1],
    "write the diagonal": lambda a, _: (a.diagonal().zero_(), a)[1],
    "index_put_": lambda a, b: a.index_put_((t([2, 0]),), b[:2].clone()),
    "masked_fill_": lambda a, b: a.masked_fill_(b > 0, 0.5),
}
_ANY = st.integers(0, 9)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(sorted(STEPS)), _ANY, _ANY), min_size=2, max_size=8))
def test_any_mix_of_views_and_writes_is_like_eager(steps):
    def run(s, x):
        values = [s.state, x, x * 2]
        for name, a, b in steps:
            values.append(STEPS[name](values[-1 - a % len(values)], values[b % len(values)]))
        return [value + 0 for value in values[2:]]

    assert_like_eager(Net(run, state=r(4, 4)), (r(4, 4),), (r(4, 4),))


def strided(_, x):
    y = x + 1
    window = y.as_strided((2, 2), (1, 2), 1)
    y.mul_(2)
    return window + 0


@pytest.mark.parametrize(
    "function",
    [
        strided,
        lambda _, x: (x + 1).t_().unsqueeze_(0),
        lambda _, x: torch.add(x, 1, out=x.clone()),
        lambda _, x: (x.t() + 1).add_(x).t().view(-1),
        lambda _, x: x.int().add_(x.long()),
    ],
)
def test_what_is_left_to_the_retrace_is_like_eager_too(function):
    assert_like_eager(Net(function), (r(4, 4),))
