"""The plan is sound, and tight."""

import dataclasses
import itertools
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import vkdelegate as vkd
from scripts.drivers import environment
from tests.harness import OWN_TARGET, Net, assert_close, export, exported, load, r
from vkdelegate.backend.emit import variants
from vkdelegate.passes import allocation


def mutate(a, b):
    a = a.clone()
    a[1:3] += b[:2]
    return a


def branch(a, b):
    if not torch.compiler.is_exporting():
        return a * b if a.sum() > 0 else (a @ b).tanh()
    true, false = (lambda a, b: a * b), (lambda a, b: (a @ b).tanh())
    return torch.cond(a.sum() > 0, true, false, (a.contiguous().clone(), b.contiguous().clone()))


# Each maps two square matrices to one. `sin` is left on the host, and so cuts partitions.
STEPS = {
    "add": lambda a, b: a + b,
    "gate": lambda a, b: a.sigmoid() * b,
    "matmul": lambda a, b: a @ b / 4 + b,
    "softmax": lambda a, _: a.softmax(0),
    "center": lambda a, b: a - b.mean(1, keepdim=True),
    "transpose": lambda a, _: a.t(),
    "shuffle": lambda a, _: a.reshape(2, -1).t().reshape(a.shape),
    "cat": lambda a, b: torch.cat([a[3:], b[:3]]),
    "host": lambda a, _: a.sin(),
    "mutate": mutate,
    "branch": branch,
}
steps = st.tuples(st.sampled_from(sorted(STEPS)), st.integers(0, 3), st.integers(0, 9))


def model_of(recipe, size):
    def run(s, x, y):
        values = [s.state.clone(), x, y]
        for name, near, far in recipe:
            values.append(STEPS[name](values[-1 - near % len(values)], values[far % len(values)]))
        s.state.copy_(values[-2] + s.state * 0.5)
        return values[-1] + x.sin(), values[len(values) // 2] * 2

    return Net(run, state=torch.eye(size))


@settings(max_examples=12)
@given(
    st.lists(steps, min_size=5, max_size=12), st.sampled_from([6, 8]), st.sampled_from(OWN_TARGET)
)
def test_random_graphs_give_the_same_bits_under_every_plan(recipe, size, where):
    torch.manual_seed(0)
    calls = [(r(size, size), r(size, size)) for _ in range(3)]
    edge = vkd.to_edge(exported(model_of(recipe, size), calls[0]))
    results = []
    for switches in ({}, {"VKD_REUSE": "0"}, {"VKD_DEBUG_MEMORY": "1"}):
        partitioner = vkd.VulkanPartitioner(targets=where[1], skip_ops=["aten.sin"])
        with environment(switches), pytest.warns(UserWarning, match="sin"):
            program = edge.to_backend(partitioner).to_program()
        assert set(program.host_ops) == {"aten.sin.default"}
        module = load(program, *where)
        results.append([module(*inputs) for inputs in calls])
    eager = model_of(recipe, size)
    assert_close(results[0], [eager(*inputs) for inputs in calls])
    torch.testing.assert_close(results[1:], [results[0]] * 2, rtol=0, atol=0)


def two_alive(x):
    a, b = x.softmax(0), x.softmax(1)
    return a @ a + b @ a


def test_the_debug_mode_catches_overlapping_tensors(monkeypatch):
    def overlapping(kernels, options):
        plan = honest(kernels, options)
        moved = {
            b: dataclasses.replace(p, offset=p.offset // 512 * 256) for b, p in plan.places.items()
        }
        return dataclasses.replace(plan, places=moved)

    honest = variants.plan_scratch
    monkeypatch.setenv("VKD_DEBUG_MEMORY", "1")
    monkeypatch.setattr(variants, "plan_scratch", overlapping)
    with pytest.raises(vkd.Error, match="guard bytes"):
        vkd.load(export(two_alive, (r(8, 8),)))(r(8, 8))


def test_the_debug_mode_catches_overlapping_arguments(monkeypatch):
    def overlapping(lifetimes):
        return allocation.Packing(
            [(0, 256 * i) for i in range(len(lifetimes))], [4096][: len(lifetimes)]
        )

    monkeypatch.setenv("VKD_DEBUG_MEMORY", "1")
    monkeypatch.setattr(allocation, "pack", overlapping)
    with pytest.raises(vkd.Error, match="guard bytes"):
        vkd.load(export(lambda x: (x + 1, x.flip(0)), (r(8, 8),)))(r(8, 8))


def test_views_are_free_and_pointwise_results_overwrite_their_input():
    x = r(256, 256)
    chain = export(lambda x: (x.view(-1).exp().view(16, -1).t().t() + 1).view(256, 256), (x,))
    assert chain.arena_bytes == x.nbytes
    rows = export(lambda x: x.softmax(1).softmax(1).softmax(1).softmax(1), (x,))
    assert rows.arena_bytes == 2 * x.nbytes


def test_the_summary_gives_the_plan_beside_its_lower_bound(monkeypatch):
    widths = [64, 512, 128, 1024, 256, 32]
    model = nn.Sequential(*(nn.Linear(a, b) for a, b in itertools.pairwise(widths)))
    program = export(model, (r(16, 64),))
    figures = re.findall(r"(?:arena|lower bound): ([\d,]+)", program.summary())
    assert [int(n.replace(",", "")) for n in figures] == [(64 + 1024 + 256 + 32) * 16 * 4] * 2
    monkeypatch.setenv("VKD_REUSE", "0")
    assert export(model, (r(16, 64),)).arena_bytes == sum(widths) * 16 * 4


def test_a_long_chain_hits_no_recursion_limit():
    def chain(x):
        for step in range(700):
            x = (x + step % 3).t()
        return x

    x = torch.ones(2, 3)
    assert torch.equal(vkd.load(export(chain, (x,)))(x), chain(x))
