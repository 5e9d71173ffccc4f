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

# Invocations for each arithmetic lane that a GPU needs to hide its latencies.
_INVOCATIONS_PER_LANE = 4


@dataclass(frozen=True)
class Gpu:
    title: str
    family: Family
    chip: str
    lanes: int  # fp32 multiply-adds per clock, of a usual configuration
    # The targets that it should pick under fp32 and fp16.
    intended: tuple[str, str] = ("mobile", "mobile")

    @property
    def name(self) -> str:
        return self.title.lower().replace(" ", "-")

    @property
    def fill(self) -> int:
        """A dispatch of fewer invocations leaves a part of the GPU idle."""
        return self.lanes * _INVOCATIONS_PER_LANE


GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("Adreno 618", ADRENO, "618", 128),
        Gpu("Adreno 750", ADRENO, "750", 1536),
        Gpu("Adreno 830", ADRENO, "830", 1536),
        Gpu("Mali-G610", MALI, "a867", 256),
        Gpu("Iris Xe", INTEL, "9a49", 768),
        Gpu("Van Gogh", AMD, "vangogh", 512),
        Gpu("Navi 21", AMD, "navi21", 5120, ("desktop", "desktop")),
        Gpu("Navi 31", AMD, "navi31", 6144, ("desktop", "desktop")),
        Gpu("Ampere", NVIDIA, "172", 10496, ("desktop", "matrices")),
        Gpu("Apple M1", APPLE, "", 1024),
        Gpu("PowerVR", POWERVR, "36.53.104.796", 64),
        Gpu("V3D", V3D, "71", 48),
    )
}
