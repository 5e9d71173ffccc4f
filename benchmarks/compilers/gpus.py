"""The GPUs that Mesa's drivers can pretend to have."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Family:
    """A driver: its manifest is `{driver}_icd.json`, and `shim` stands in for its kernel module."""

    driver: str
    shim: str
    architecture: str  # that Debian builds both for
    chooser: str  # the variable that tells the shim which chip it is
    environment: Mapping[str, str] = field(default_factory=dict)


ADRENO = Family("freedreno", "freedreno", "amd64", "FD_GPU_ID")
AMD = Family("radeon", "amdgpu", "amd64", "AMDGPU_GPU_ID")
INTEL = Family("intel", "intel", "amd64", "INTEL_PCI_ID")
NVIDIA = Family("nouveau", "nouveau", "amd64", "NOUVEAU_CHIPSET")
APPLE = Family("asahi", "asahi", "amd64", "")
MALI = Family(
    "panfrost", "panfrost", "arm64", "PAN_GPU_ID", {"PAN_I_WANT_A_BROKEN_VULKAN_DRIVER": "1"}
)
POWERVR = Family(
    "powervr_mesa",
    "powervr",
    "arm64",
    "PVR_SHIM_DEVICE_BVNC",
    {"PVR_I_WANT_A_BROKEN_VULKAN_DRIVER": "1"},
)
V3D = Family("broadcom", "v3d", "arm64", "V3D_GPU_ID")

# The partitioner's options that each name stands for.
PRECISIONS = {
    "fp32": {"precision": "fp32"},
    "fp16": {"precision": "fp16"},
    "fp16+int8": {"precision": "fp16", "activations": "int8"},
}

# Invocations for each arithmetic lane that a GPU needs to hide its latencies.
_INVOCATIONS_PER_LANE = 4


@dataclass(frozen=True)
class Gpu:
    title: str
    family: Family
    chip: str
    lanes: int  # fp32 multiply-adds per clock, of a usual configuration
    # The target that it should pick under each of `PRECISIONS`.
    intended: tuple[str, str, str]

    @property
    def name(self) -> str:
        return self.title.lower().replace(" ", "-")

    @property
    def fill(self) -> int:
        """A dispatch of fewer invocations leaves a part of the GPU idle."""
        return self.lanes * _INVOCATIONS_PER_LANE


def _with_dots(target: str) -> tuple[str, str, str]:
    return target, target, f"{target}-int8"


GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("Adreno 618", ADRENO, "618", 128, ("adreno6", "adreno6", "adreno6")),
        Gpu("Adreno 750", ADRENO, "750", 1536, _with_dots("adreno7")),
        Gpu("Adreno 830", ADRENO, "830", 1536, _with_dots("adreno7")),
        Gpu("Mali-G610", MALI, "a867", 256, _with_dots("mali")),
        Gpu("Iris Xe", INTEL, "9a49", 768, _with_dots("intel")),
        Gpu("Van Gogh", AMD, "vangogh", 512, _with_dots("amd-integrated")),
        Gpu("Navi 21", AMD, "navi21", 5120, _with_dots("amd")),
        Gpu("Navi 31", AMD, "navi31", 6144, ("amd", "amd-matrices", "amd-matrices")),
        Gpu("Ampere", NVIDIA, "172", 10496, ("nvidia", "matrices", "matrices")),
        Gpu("Apple M1", APPLE, "", 1024, ("apple", "apple", "apple")),
        # Mesa's driver has no float16.
        Gpu("PowerVR", POWERVR, "36.53.104.796", 64, ("powervr", "mobile", "mobile")),
        Gpu("V3D", V3D, "71", 48, ("videocore", "videocore", "videocore")),
    )
}
