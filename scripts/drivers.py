"""The drivers that the tests and the benchmarks run on."""

import os
import platform
from pathlib import Path

# What `make drivers` fills.
FETCHED = Path(__file__).resolve().parent.parent / ".drivers"


def software_drivers() -> dict[str, Path | None]:
    """Each driver's manifest, for `VK_ICD_FILENAMES`; None for one that should be there and is not.

    lavapipe 26 is listed once `make drivers` has run.
    """
    lavapipe = f"share/vulkan/icd.d/lvp_icd.{platform.machine()}.json"
    places = {
        "swiftshader": (Path("/usr"), "lib*/chromium*/vk_swiftshader_icd.json"),
        "lavapipe": (Path("/usr"), lavapipe),
    }
    if (FETCHED / "ready").exists():
        places["lavapipe26"] = (FETCHED, lavapipe)
    return {name: next(root.glob(pattern), None) for name, (root, pattern) in places.items()}


def drivers_to_test() -> dict[str, Path | None]:
    """The software drivers, or else the real GPU whose manifest `VKD_TEST_GPU` names."""
    if manifest := os.environ.get("VKD_TEST_GPU"):
        return {"gpu": Path(manifest) if Path(manifest).is_file() else None}
    return software_drivers()
