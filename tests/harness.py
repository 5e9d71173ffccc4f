"""Exports a model, runs it on the drivers and compares it with eager PyTorch."""

import copy
import dataclasses
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_map_only

import vkdelegate as vkd
from scripts import drivers
from vkdelegate.backend.kernels import bounds
from vkdelegate.backend.targets import MatrixBlock, Tile
from vkdelegate.program.container import Reader
from vkdelegate.program.notes import Notes

r, t, INF, NAN = torch.randn, torch.tensor, float("inf"), float("nan")
RUNNER = Path(os.environ.get("VKD_TEST_RUNNERS") or Path(sys.executable).parent, "vkd-run")
GENERATOR = RUNNER.with_name("vkd-generate")

DRIVERS = drivers.drivers_to_test()
# What runs wherever a test names no driver.
USUAL = "gpu" if "gpu" in DRIVERS else "lavapipe"

# The targets that each driver can run, with the one that it picks first.
_ABLE = {
    "swiftshader": ("swiftshader", "mobile", "portable"),
    "lavapipe": ("lavapipe22", "lavapipe26", "swiftshader", "desktop", "portable"),
    "lavapipe26": ("lavapipe26", "lavapipe22", "swiftshader", "desktop", "mobile", "portable"),
    "gpu": ("desktop", "mobile", "portable"),
}

# Sets of (driver, target) to run on.
EVERY_TARGET = [(driver, target) for driver in DRIVERS for target in _ABLE[driver]]
OWN_TARGET = [(driver, _ABLE[driver][0]) for driver in DRIVERS]
OWN_AND_PORTABLE = [*OWN_TARGET, (USUAL, "portable")]
# One driver for each target: its own, if it has one.
DRIVER_FOR = {target: driver for driver, target in EVERY_TARGET + OWN_AND_PORTABLE}
EACH_TARGET_ONCE = [(driver, target) for target, driver in DRIVER_FOR.items()]
# It can run the target of every family, and has float16 arithmetic and integer dot products.
VERSATILE = "gpu" if "gpu" in DRIVERS else "lavapipe26"
GPU_TARGETS = [(VERSATILE, name) for name in os.environ.get("VKD_TEST_TARGETS", "").split()] or [
    (DRIVER_FOR[target], target) for target in _ABLE["gpu"]
]


class Net(nn.Module):
    """`function(self, *inputs)` as a module; tensors among `parts` become buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def as_module(model):
    return (model if isinstance(model, nn.Module) else Net(lambda _, *xs: model(*xs))).eval()


def ids(high, *shape):
    return torch.randint(high, shape)


def trained(norm):
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    for parameter in norm.parameters():
        parameter.data.normal_()
    return norm


def fresh(inputs):
    return tree_map_only(torch.Tensor, torch.clone, inputs)


def exported(model, inputs, shapes=None):
    model = as_module(model)
    shapes = (shapes,) if shapes and isinstance(model, Net) else shapes
    return torch.export.export(model, fresh(inputs), dynamic_shapes=shapes)


def export(model, inputs, shapes=None, memory_planning="upper_bound", **options):
    """For `portable` alone, unless told otherwise."""
    partitioner = vkd.VulkanPartitioner(**{"targets": ["portable"], **options})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*stay on the host")
        edge = vkd.to_edge(exported(model, inputs, shapes)).to_backend(partitioner)
    return edge.to_program(memory_planning)


def load(program, driver=USUAL, target=None, **options):
    with drivers.environment({"VK_ICD_FILENAMES": str(DRIVERS[driver])}):
        return vkd.load(program, target=target, **options)


def assert_close(got, want, where="", tolerance=1e-4, each=False):
    """Floats agree within `tolerance` of the largest finite value, or of `each` value."""
    (got, got_tree), (want, want_tree) = tree_flatten(got), tree_flatten(want)
    assert got_tree.num_leaves == want_tree.num_leaves
    for index, (g, w) in enumerate(zip(got, want, strict=True)):
        if not isinstance(w, torch.Tensor):
            assert (type(g), g) == (type(w), w)
            continue
        rtol = atol = 0
        if w.is_floating_point() or w.is_complex():
            finite = w[w.isfinite()].abs()
            scale = float(finite.max()) if finite.numel() else 0.0
            rtol, atol = (tolerance, 1e-37) if each else (0, tolerance * scale + 1e-7)
        message = lambda text, index=index: f"output {index} on {where}: {text}"  # noqa: E731
        torch.testing.assert_close(g, w, rtol=rtol, atol=atol, equal_nan=True, msg=message)


def sources_of(program):
    reader = Reader(bytes(program))
    for index in range(len(reader.program.partitions)):
        yield from Notes.unpack(reader.blob(reader.delegate(index).notes)).sources.values()


def assert_one_type_per_binding(program):
    for source in sources_of(program):
        bindings = re.findall(r"binding = (\d+)", source)
        assert len(bindings) == len(set(bindings))


def check(model, *calls, on=OWN_AND_PORTABLE, host=(), tolerance=1e-4, each=False, **options):
    """Exports with the first call's inputs, and makes all the calls in order on each driver.

    Exactly the operators in `host` may stay off the device, and the self-check must pass. A run of
    the tests that checks bounds takes the targets of GPUs in place of the usual sets.
    """
    if bounds.are_checked() and on in (
        OWN_TARGET,
        OWN_AND_PORTABLE,
        EACH_TARGET_ONCE,
        EVERY_TARGET,
    ):
        on = GPU_TARGETS
    eager = copy.deepcopy(as_module(model))
    targets = list(dict.fromkeys(target for _, target in on))
    program = export(model, calls[0], targets=targets, **options)
    assert program.host_ops == list(host), program.summary()
    assert_one_type_per_binding(program)
    after = fresh(calls)
    with torch.no_grad():
        expected = [fresh(eager(*inputs)) for inputs in after]
    for driver, target in on:
        with load(program, driver, target, self_check=True) as module:
            given = fresh(calls)
            results = [module(*inputs) for inputs in given]
            assert module.target == target
            assert module.statistics().dispatches > 0
        assert_close((results, given), (expected, after), f"{driver}/{target}", tolerance, each)
    return program


def with_small_matrices(target):
    """lavapipe 26 has matrices of half the side in subgroups of 8, and compiles large tiles for
    minutes."""
    if VERSATILE == "gpu" or not target.matrices:
        return target
    return dataclasses.replace(target, matrices=(MatrixBlock(16, 32, 32, Tile(8, 16), 8, 8),))


def kernel_counts(program):
    (listed,) = re.findall(r"kernels by target: (.*)", program.summary())
    return {int(count) for count in re.findall(r" (\d+)(?:,|$)", listed)}


def run_generator(*arguments, typed=""):
    command = [GENERATOR, *map(str, arguments)]
    process = subprocess.run(command, input=typed, capture_output=True, encoding="utf-8")
    return process.returncode, process.stdout, process.stderr


def run_runner(folder, *arguments, inputs=(), **environment):
    """Runs vkd-run with the arrays as its inputs. Gives the process and its output arrays."""
    flags = ["--output-dir", folder / "out"]
    for index, array in enumerate(inputs):
        np.save(folder / f"input {index}.npy", array)
        flags += ["--input", folder / f"input {index}.npy"]
    process = subprocess.run(
        [RUNNER, *arguments, *flags],
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
    )
    written = sorted((folder / "out").glob("*")) if process.returncode == 0 else []
    return process, [np.load(path) for path in written]
