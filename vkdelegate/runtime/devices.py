"""The Vulkan devices of this machine."""

from dataclasses import dataclass
from typing import Any

from vkdelegate.errors import LoadError
from vkdelegate.runtime.native import check, ffi, library, text

_TYPES = ("other", "integrated GPU", "discrete GPU", "virtual GPU", "software")


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    driver: str
    type: str

    @classmethod
    def from_info(cls, info: Any) -> "Device":
        return cls(info.index, text(info.name), text(info.driver), _TYPES[info.type])

    def __str__(self) -> str:
        return self.name


def devices() -> list[Device]:
    """Every device that can run programs. Raises `LoadError` if there is none."""
    lib = library()
    found: list[Device] = []
    visit = ffi.callback(
        "void(void*, const vkd_device_info*)", lambda _, info: found.append(Device.from_info(info))
    )
    check(lib.vkd_list_devices(visit, ffi.NULL), LoadError)
    return found
