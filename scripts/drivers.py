"""The drivers that the tests and the benchmarks run on."""

import contextlib
import ctypes
import json
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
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


@contextlib.contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Touches only these. `mock.patch.dict` builds the whole environment anew, which can crash the
    thread in which lavapipe 22 writes its cache, since that calls `getenv`."""
    earlier = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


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
