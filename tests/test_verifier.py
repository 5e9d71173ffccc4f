"""Behind checksums that match: each wrong index, range or count is refused by its name."""

import numpy as np
import pytest
import torch
from torch import nn

import vkdelegate as vkd
from tests.harness import export, r
from tests.program_files import Unpacked, integer
from vkdelegate.program.tables import schema, table

X = np.ones((2, 3), np.float32)


@pytest.fixture(scope="module")
def data():
    return bytes(export(nn.Linear(3, 2), (r(2, 3),)))


def refused(data, change, message):
    file = Unpacked(data)
    change(file)
    with pytest.raises(vkd.Error, match=message):
        vkd.load(file)(X)


def test_an_unchanged_file_survives_the_round(data):
    module = vkd.load(Unpacked(data))
    assert torch.equal(module(torch.ones(2, 3)), vkd.load(data)(torch.ones(2, 3)))
    assert module.statistics().dispatches > 0


PLACES = {
    "method": lambda f: f.method,
    "input": lambda f: f.method.inputs.ports[0],
    "output": lambda f: f.method.outputs[0],
    "call": lambda f: f.actions("Call")[0],
    "argument": lambda f: f.actions("Call")[0].arguments[0],
    "dispatch": lambda f: f.dispatches[0],
    "operand": lambda f: next(o for o in f.dispatches[0].operands if o.written),
    "resident": lambda f: f.delegate.variants[0].residents[0],
    "memory": lambda f: f.program.memories[0],
    "program": lambda f: f.program,
}


@pytest.mark.parametrize(
    ("place", "field", "value", "message"),
    [
        ("method", "body", 99, "a block is missing"),
        ("input", "dtype", 99, "unknown dtype"),
        ("input", "dimOrder", [1, 1], "no permutation"),
        ("input", "minShape", [2], "wrong rank"),
        ("output", "minShape", [-2, 2], "impossible range"),
        ("output", "shape", [999, 0], "a scalar is missing"),
        ("call", "delegate", 1, "a delegate is missing"),
        ("call", "arguments", [], "does not match its delegate"),
        ("argument", "memory", 9, "a memory is missing"),
        ("memory", "nbytes", 8, "a range lies outside its memory"),
        ("dispatch", "shader", 1, "a blob is missing"),
        ("dispatch", "workgroups", 999, "a scalar is missing"),
        ("operand", "index", 9, "argument is missing"),
        ("operand", "space", 9, "unknown kind"),
        ("resident", "nbytes", 4, "lies outside its"),
        ("memory", "nbytes", 2**36 + 1, "in one tensor or arena, and the limit is 68719476736"),
        ("resident", "nbytes", 2**64 - 1, "in one tensor or arena, and the limit"),
        ("program", "variableCount", 2**20 + 1, "variables, and the limit is 1048576"),
        ("input", "shape", [0] * 17, "17 axes in one tensor, and the limit is 16"),
        ("program", "memories", [table("Memory")] * 2049, "memories, and the limit is 2048"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_field(data, place, field, value, message):
    refused(data, lambda file: setattr(PLACES[place](file), field, value), message)


@pytest.mark.parametrize(
    ("place", "field", "value", "message"),
    [
        ("operand", "offset", 2**63 - 1, "an operand lies outside its memory"),
        ("operand", "nbytes", 4097, "an operand lies outside its memory"),
        ("operand", "nbytes", -1, "negative size"),
        ("dispatch", "workgroups", 2**31, "a grid of 2147483648 is too large"),
        ("dispatch", "repeats", 2**17 + 1, "dispatches in one call of a partition, and the limit"),
    ],
)
def test_a_wrong_size_in_a_dispatch(data, place, field, value, message):
    refused(data, lambda f: setattr(PLACES[place](f), field, integer(f.delegate, value)), message)


def nest(file, levels):
    always = integer(file.program, 1)
    for _ in range(levels - 1):
        inner = file.method.body
        branch = table("Branch", condition=always, then_block=inner, else_block=inner)
        step = table("Instruction", action_type=schema.Action.Branch, action=branch)
        file.program.blocks.append(table("Block", instructions=[step]))
        file.method.body = len(file.program.blocks) - 1


def deepen(file, levels):
    scalars = file.program.scalars
    integer(file.program, 1)
    for _ in range(levels - 1):
        scalars.append(table("Scalar", op=schema.ScalarOp.Not, operands=[len(scalars) - 1]))


@pytest.mark.parametrize(("grow", "most"), [(nest, 64), (deepen, 512)])
def test_the_deepest_nesting_runs_and_one_more_level_is_refused(data, grow, most):
    file = Unpacked(data)
    grow(file, most)
    assert np.array_equal(vkd.load(file)(X), vkd.load(data)(X))
    refused(data, lambda file: grow(file, most + 1), f"has {most + 1} levels.*the limit is {most}")


def test_a_table_that_is_too_large_is_refused_unread(data, tmp_path):
    path, size = tmp_path / "sparse.vkd", 2**31
    with path.open("wb") as file:
        file.write(data[:16] + size.to_bytes(8, "little") + (size - 40).to_bytes(8, "little"))
        file.truncate(size)
    with pytest.raises(vkd.LoadError, match="bytes in one table, and the limit is 1073741824"):
        vkd.load(path)
