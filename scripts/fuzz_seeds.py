"""Writes the files that the fuzzers start from, into runtime/fuzz/seeds, and one for the C++ tests.

Between them, the programs use every table of the schema. Their shaders are stubs, which keeps them
small, so only the null driver can load them, and their trials accept any result. Few changes to
compressed bytes survive, so only one program keeps its packs.
"""

import os
import struct
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast
from unittest import mock

import numpy as np
import torch
import xxhash
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import while_loop

import vkdelegate as vkd
from vkdelegate.backend.checking import values
from vkdelegate.backend.emit.glslang import Glslang
from vkdelegate.program import container
from vkdelegate.program.packs import Packed
from vkdelegate.program.tables import schema

_SEEDS = Path(__file__).resolve().parent.parent / "runtime/fuzz/seeds"
_SPIRV_MAGIC, _SPIRV_1_3 = 0x07230203, 0x10300
_PACKED = "weights"
_SEVERAL = ["lavapipe22", "desktop", "portable"]


class _Model(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        self.layer = torch.nn.Linear(4, 4)
        self.register_buffer("total", torch.ones(4))

    def forward(self, x: torch.Tensor, count: int) -> Any:
        return self.function(self, x, count)


def _branches(model: Any, x: torch.Tensor, count: int) -> Any:
    rows = map_rows(lambda row, *_: row + 1, x)
    return torch.cond(x.sum() > 0, lambda x: -x, lambda x: x[:1] * 2, (rows,)), count // 2


def _loop(model: Any, x: torch.Tensor, count: int) -> Any:
    return while_loop(lambda x: x.sum() > 1, lambda x: (x / 2,), (x,))


def _stub(_: Glslang, source: str) -> bytes:
    return struct.pack("<II", _SPIRV_MAGIC, _SPIRV_1_3) + xxhash.xxh3_128_digest(source.encode())


def _trimmed(data: bytes, keeps_packs: bool) -> bytes:
    """Without the notes, which the runtime does not read."""
    reader = container.Reader(data)
    program = reader.program
    blobs: dict[int, Any] = {each.key: reader.blob(each.key) for each in program.blobs}
    for pack in program.packs:
        del blobs[pack.blob]
        for key in (member.key for member in pack.members):
            packed = Packed(reader.blob(key), pack.blob, pack.coding == schema.Coding.Spirv)
            blobs[key] = packed if keeps_packs else packed.data
    for index in range(len(program.partitions)):
        blobs.pop(reader.delegate(index).notes, None)
    return b"".join(cast(list[bytes], container.assemble(program, blobs)))


def _write(name: str, function: Callable[..., Any], most: int | None = 8, **options: Any) -> None:
    shapes = ({0: torch.export.Dim("rows", min=1, max=most)}, torch.export.Dim.DYNAMIC)
    options.setdefault("targets", ["portable"])
    program = vkd.export(
        _Model(function).eval(), (torch.ones(3, 4), 5), dynamic_shapes=shapes, **options
    )
    (_SEEDS / f"program/{name}.vkd").write_bytes(_trimmed(bytes(program), name == _PACKED))


def _write_programs() -> None:
    _write(_PACKED, lambda m, x, n: m.layer(x) * n, targets=["lavapipe26"])
    _write("targets", lambda m, x, n: (m.layer(x) * 2).softmax(0), targets=_SEVERAL)
    _write("state", lambda m, x, n: m.total.add_(x[0]) + m.layer.bias)
    _write("branches", _branches)
    _write("loop", _loop)
    _write("growing", lambda m, x, n: (x + n).softmax(0), None, memory_planning="full_dynamic")
    _write("host", lambda m, x, n: (x + 1).tanh() * 2, skip_ops=[torch.ops.aten.tanh.default])
    narrow = vkd.Target("narrow", window_bytes=1024)
    _write("repeats", lambda m, x, n: x.repeat(1, 64) + 1, targets=[narrow])
    with mock.patch.dict(os.environ, VKD_DEBUG_MEMORY="1"):
        _write("guards", lambda m, x, n: x + 1)


def _write_arrays() -> None:
    grid = np.arange(6).reshape(2, 3)
    arrays = {
        "plain": grid.astype("<f4"),
        "fortran": np.asfortranarray(grid.astype(">c8")),
        "scalar": np.array(True),
        "empty": np.empty((2, 0), "f2"),
    }
    for index, (name, array) in enumerate(arrays.items()):
        with (_SEEDS / f"npy/{name}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version=(index % 3 + 1, 0))


def _write_layer() -> None:
    layer = torch.nn.Linear(4, 4).requires_grad_(False)
    layer.weight.copy_(2 * torch.eye(4))
    layer.bias.fill_(1)
    shapes = ({0: torch.export.Dim("rows", min=1, max=64)},)
    program = vkd.export(layer, (torch.ones(3, 4),), dynamic_shapes=shapes, targets=_SEVERAL)
    (_SEEDS.parents[1] / "tests/layer.vkd").write_bytes(_trimmed(bytes(program), True))


def main() -> None:
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", ".*stay on the host")
    for kind in ("program", "npy"):
        (_SEEDS / kind).mkdir(parents=True, exist_ok=True)
    with (
        mock.patch.object(Glslang, "compile", _stub),
        mock.patch.object(values, "_NEGLIGIBLE", 1e30),
    ):
        _write_programs()
    _write_arrays()
    _write_layer()


if __name__ == "__main__":
    main()
