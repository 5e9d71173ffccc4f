"""IREE's Vulkan back end as a peer."""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.engines import Array, Runner


def _attention(
    query: Any, key: Any, value: Any, mask: Any = None, *_: Any, scale: float | None = None
) -> Any:
    """For the benchmark's models, whose masks are additive."""
    scores = query @ key.transpose(-1, -2) * (scale or query.shape[-1] ** -0.5)
    return (scores if mask is None else scores + mask).softmax(-1) @ value


def _batch_norm(x: Any, *parts: Any) -> Any:
    weight, bias, mean, variance = (part[:, None, None] for part in parts[:4])
    scale = weight * (variance + parts[5]).rsqrt()
    return x * scale + (bias - mean * scale), x.new_empty(0), x.new_empty(0)


def convert(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], path: Path) -> None:
    """Two operators that IREE cannot compile for Vulkan are spelled out first."""
    import iree.compiler as compiler
    from iree.turbine import aot

    aten = torch.ops.aten
    spelled_out: Any = {
        aten.scaled_dot_product_attention.default: _attention,
        aten._native_batch_norm_legit_no_training.default: _batch_norm,
    }
    program = torch.export.export(model, inputs).run_decompositions(spelled_out)
    source = path.with_suffix(".mlirbc")
    aot.export(program).save_mlir(source)
    options = ["--iree-hal-target-device=vulkan", "--iree-opt-level=O3"]
    try:
        compiler.compile_file(str(source), output_file=str(path), extra_args=options)
    except compiler.CompilerToolError as error:
        path.unlink(missing_ok=True)
        path.with_suffix(".failure").write_text(str(error).partition(": error: ")[2])


def _first_device() -> str:
    """By its UUID, since IREE hides lavapipe from its list."""
    import vulkan as vk

    from benchmarks.bare import first_physical_device

    identity = vk.VkPhysicalDeviceIDProperties()
    properties = vk.VkPhysicalDeviceProperties2(pNext=identity)
    vk.lib.vkGetPhysicalDeviceProperties2(first_physical_device(), vk.ffi.addressof(properties))
    return f"vulkan://{uuid.UUID(bytes=bytes(identity.deviceUUID))}"


def runner(path: Path) -> Runner:
    import iree.runtime as runtime

    if not path.exists():
        raise RuntimeError(path.with_suffix(".failure").read_text())
    config = runtime.Config(device=runtime.get_device(_first_device()))
    module: Any = runtime.load_vm_module(
        runtime.VmModule.mmap(config.vm_instance, str(path)), config
    )

    def run(inputs: Sequence[Array]) -> Array:
        return np.array(module.main(*inputs).to_host())

    return run
