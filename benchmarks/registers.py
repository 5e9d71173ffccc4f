"""Compiles the GPU targets' shaders with AMD's compiler, without hardware, and lists their use of
registers. Fails if one spills. It needs RADV (Debian: mesa-vulkan-drivers)."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import vulkan as vk

import vkdelegate as vkd
from benchmarks.bare import BareDevice
from benchmarks.models import WORKLOADS
from vkdelegate.program.tables import schema

_STATISTICS = ("VGPRs", "Spilled VGPRs", "Spilled SGPRs", "Subgroups per SIMD")


def shaders_of(model: str, target: str) -> Iterator[tuple[bytes, int]]:
    """Each one's SPIR-V, and how many buffers it binds."""
    workload = WORKLOADS[model]()
    edge = vkd.to_edge(torch.export.export(workload.model, workload.inputs))
    for node in edge.to_backend(vkd.VulkanPartitioner(targets=target)).graph_module().graph.nodes:
        if "delegate" in node.meta:
            compiled = node.meta["delegate"].compiled
            (variant,) = schema.DelegateT.InitFromObj(
                schema.Delegate.GetRootAs(compiled.data)
            ).variants
            yield from {(compiled.blobs[d.shader], len(d.operands)) for d in variant.dispatches}


def statistics_of(device: BareDevice, code: bytes, buffers: int) -> dict[str, int]:
    pipeline = device.pipeline(code, buffers, vk.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR)
    address = vk.lib.vkGetDeviceProcAddr(device.handle, b"vkGetPipelineExecutableStatisticsKHR")
    ask: Any = vk.ffi.cast("PFN_vkGetPipelineExecutableStatisticsKHR", address)
    found, count = vk.ffi.new("VkPipelineExecutableStatisticKHR[64]"), vk.ffi.new("uint32_t*", 64)
    for each in found:
        each.sType = vk.VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR
    ask(
        device.handle,
        vk.ffi.addressof(vk.VkPipelineExecutableInfoKHR(pipeline=pipeline)),
        count,
        found,
    )
    return {vk.ffi.string(each.name).decode(): each.value.u64 for each in found[0 : count[0]]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--targets", nargs="+", default=["desktop", "mobile"])
    parser.add_argument("--family", default="navi21", help="such as gfx1100 or vangogh")
    options = parser.parse_args()
    manifest = next(Path("/usr/share/vulkan/icd.d").glob("radeon_icd*.json"), None)
    if manifest is None:
        sys.exit("RADV is not installed (Debian: mesa-vulkan-drivers)")
    os.environ.update(VK_ICD_FILENAMES=str(manifest), RADV_FORCE_FAMILY=options.family)
    feature = vk.VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR(pipelineExecutableInfo=1)
    device = BareDevice(("VK_KHR_pipeline_executable_properties",), feature)
    print("| Target | Shaders | Most VGPRs | Spilled VGPRs | Spilled SGPRs | Fewest waves |")
    print("|---" * 6 + "|")
    spills = 0
    for target in options.targets:
        shaders = {shader for model in options.models for shader in shaders_of(model, target)}
        every = [statistics_of(device, *shader) for shader in shaders]
        used, vector, scalar, waves = ([each[name] for each in every] for name in _STATISTICS)
        cells = target, len(every), max(used), sum(vector), sum(scalar), min(waves)
        print("|", " | ".join(map(str, cells)), "|")
        spills += sum(vector) + sum(scalar)
    sys.exit("some shaders spill registers" if spills else 0)


if __name__ == "__main__":
    main()
