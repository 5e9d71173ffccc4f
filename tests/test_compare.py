"""`vkdelegate compare` finds faults that are planted in the backend."""

import dataclasses
import inspect
import json

import numpy as np
import pytest
import torch
from torch import nn

from tests.harness import INF, NAN, Net, exported, r, t
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ops.registry import REGISTRY, Entry, aten, elementwise
from vkdelegate.backend.schedule import fusion
from vkdelegate.tools.analysis.divergence import Tolerance, difference
from vkdelegate.tools.command import main


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.squash = nn.Linear(6, 8), nn.Linear(8, 4), nn.Sigmoid()

    def forward(self, x, *, scale=2.0):
        hidden = self.first(x).relu()
        hidden = self.squash(hidden * scale)
        values, _ = self.second(hidden).sort(1)
        return {"sorted": values, "total": hidden.sum()}


def line_of(text):
    lines, start = inspect.getsourcelines(Model.forward)
    return f"test_compare.py:{start + next(i for i, line in enumerate(lines) if text in line)}"


@pytest.fixture
def compare(tmp_path, capsys):
    def compare(program, *options):
        torch.export.save(program, tmp_path / "model.pt2")
        status = main(["compare", str(tmp_path / "model.pt2"), "--target=portable", *options])
        out = capsys.readouterr().out
        return status, json.loads(out) if "--json" in options else out

    return compare


def plant(monkeypatch, operator, function):
    monkeypatch.setitem(REGISTRY, operator, Entry(lambda g, x: elementwise(g, function, x)))


def model():
    return torch.export.export(Model(), (r(5, 6),), {"scale": 3.0})


def test_a_right_model_agrees_on_its_examples_and_on_given_inputs(compare, tmp_path):
    status, text = compare(model())
    assert (status, text.splitlines()[-1]) == (0, "all outputs agree with eager")
    np.save(tmp_path / "x.npy", r(5, 6).numpy())
    status, report = compare(model(), "--json", "--input", str(tmp_path / "x.npy"))
    assert (status, report["first_divergence"], len(report["outputs"])) == (0, None, 2)


def test_it_names_the_operator_with_its_line_and_module(compare, monkeypatch):
    plant(monkeypatch, aten.sigmoid.default, lambda x: x * 0.25 + 0.5)
    status, text = compare(model())
    assert status == 3
    assert "first to diverge: aten.sigmoid.default" in text
    assert line_of("self.squash(") in text
    assert "in the module squash" in text


def test_it_finds_a_fault_that_shows_only_when_fused(compare, monkeypatch):
    honest = fusion._as_epilogue

    def spoils_a_relu_epilogue(producer, consumer, limits):
        is_relu = getattr(consumer.result, "operation", None) is Operation.RELU
        merged = honest(producer, consumer, limits)
        return [dataclasses.replace(each, result=each.result + is_relu) for each in merged]

    monkeypatch.setattr(fusion, "_as_epilogue", spoils_a_relu_epilogue)
    layers = nn.Sequential(nn.Linear(6, 8, False), nn.ReLU(), nn.Linear(8, 4), nn.Tanh())
    program = exported(layers, (r(5, 6),))
    found = compare(program, "--json")[1]["first_divergence"]
    assert (found["operator"], found["input_error"]) == ("aten.relu.default", None)


def test_it_looks_inside_a_branch_and_at_state(compare, monkeypatch):
    def forward(s, x):
        old = s.kept + 0
        s.kept.copy_(torch.cond(x.sum() > 0, lambda x: x.cos().tanh(), lambda x: x.sin(), (x,)))
        return old

    plant(monkeypatch, aten.tanh.default, lambda x: x)
    report = compare(exported(Net(forward, kept=r(3)), (torch.ones(3),)), "--json")[1]
    assert [each["is_within"] for each in report["outputs"]] == [True, False]
    assert report["first_divergence"]["operator"] == "aten.tanh.default"


def test_a_mutated_input_counts_and_a_given_tolerance_holds_for_16_bits(compare, monkeypatch):
    plant(monkeypatch, aten.tanh.default, lambda x: x * 0.78)
    program = exported(lambda x: x.tanh_().argmax(), (torch.ones(2, dtype=torch.bfloat16),))
    assert compare(program)[0] == 0
    report = compare(program, "--json", "--tolerance=1e-3")[1]
    assert [each["is_within"] for each in report["outputs"]] == [True, False]


@pytest.mark.parametrize(
    ("got", "expected", "error"),
    [
        ([1.0, NAN, INF], [1.0, NAN, INF], 0),
        ([1.0, 2.0], [1.0, NAN], INF),
        ([NAN, 2.0], [1.0, 2.0], INF),
        ([-INF], [INF], INF),
        ([0.5, 4.0], [0.0, 4.0], 0.125),
        ([2.0, -3e38], [1.0, -3e38], 1),
        ([2.0, -1e4], [1.0, -1e4], 1),
        ([1 << 60], [(1 << 60) + 1], INF),
        ([1.0], [1.0, 1.0], INF),
    ],
)
def test_the_measure_of_error(got, expected, error):
    assert difference("", t(got), t(expected), Tolerance(1e-4, True)).error == error
