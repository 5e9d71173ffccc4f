"""The drivers that the tests and the benchmarks run on."""

import ctypes
import json
import os
import platform
from collections.abc import Sequence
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


def layer_environment() -> dict[str, str]:
    """What selects the validation layer of `make drivers`, with the C++ runtime that it needs."""
    if not (FETCHED / "ready").exists():
        return {}
    paths = {"VK_LAYER_PATH": "layers", "LD_PRELOAD": "lib/libstdc++.so.6"}
    return {name: str(FETCHED / path) for name, path in paths.items()}


def hold_open(manifests: Sequence[Path]) -> None:
    """Spares the loader mapping each driver again for every module.

    The newest goes first: the libraries that it brings serve the others too, but not vice versa.
    """
    for manifest in reversed(manifests):
        library = json.loads(manifest.read_text())["ICD"]["library_path"]
        ctypes.CDLL(str(manifest.parent / library) if "/" in library else library)


def drivers_to_test() -> dict[str, Path | None]:
    """The software drivers, or else the real GPU whose manifest `VKD_TEST_GPU` names."""
    if manifest := os.environ.get("VKD_TEST_GPU"):
        return {"gpu": Path(manifest) if Path(manifest).is_file() else None}
    return software_drivers()
