"""Pretrained models, from export to the runner."""

import numpy as np
import pytest
import torch
from torch.export import Dim

import vkdelegate as vkd
from benchmarks import models
from tests.harness import DRIVERS, OWN_TARGET, assert_close, load, run_runner


@pytest.mark.parametrize(("name", "arena_limit"), [("ResNet-50", 12e6), ("MiniLM", 3e6)])
def test_wholly_on_each_driver_and_from_the_runner(name, arena_limit, tmp_path, monkeypatch):
    workload = models.WORKLOADS[name]()
    edge = vkd.to_edge(torch.export.export(workload.model, workload.inputs))
    program = edge.to_backend(vkd.VulkanPartitioner()).to_program()
    assert program.host_ops == []
    assert "1 partition(s)" in program.summary()
    assert program.arena_bytes <= arena_limit
    program.save(tmp_path / "model.vkd")
    with torch.no_grad():
        expected = workload.model(*workload.inputs)

    for driver, target in OWN_TARGET:
        monkeypatch.setenv("VK_ICD_FILENAMES", str(DRIVERS[driver]))
        with vkd.load(tmp_path / "model.vkd") as module:
            got = module(*workload.inputs)
            assert module.target == target
        assert type(got) is type(expected)
        assert_close(got, expected, driver)
    arrays = [x.numpy() for x in workload.inputs]
    process, outputs = run_runner(tmp_path, tmp_path / "model.vkd", inputs=arrays)
    assert (process.returncode, process.stderr) == (0, "")
    for output, tensor in zip(outputs, got.values(), strict=True):
        np.testing.assert_array_equal(output, tensor.numpy())
    assert_close(load(program, target="portable")(*workload.inputs), expected, "portable")


def test_minilm_is_one_file_for_every_batch_and_length():
    model = models.minilm().model
    shape = {0: Dim("batch", min=1, max=8), 1: Dim("length", min=2, max=512)}
    program = vkd.export(model, models.tokens(2, 16), dynamic_shapes=(shape, shape))
    assert program.host_ops == []
    for driver, _ in OWN_TARGET:
        with load(program, driver) as module:
            allocations = module.statistics().allocations
            largest = [(8, 512)] if driver == OWN_TARGET[-1][0] else []
            for size in [(1, 2), (3, 37), (1, 128), (8, 23), *largest]:
                inputs = models.tokens(*size)
                with torch.no_grad():
                    assert_close(module(*inputs), model(*inputs), f"{driver} at {size}")
            assert module.statistics().allocations == allocations
