"""Sets up Mesa's drivers in the build folder, and runs programs on their fake GPUs."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.compilers.gpus import Gpu

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
FOLDER = CHECKOUT / "build/compilers"

# Debian's stable releases have no drm-shim, and drivers that are years old.
_SUITE = "sid"
_DRIVERS = ("mesa-vulkan-drivers", "mesa-drm-shim", "libvulkan1", "libdrm-dev")
_PEERS = ("libggml-dev", "libggml0-backend-vulkan", "python3-minimal")
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_LAYER = "VK_LAYER_VKD_statistics"


class Failure(Exception):
    """A program did not get through on a fake GPU."""


@dataclass(frozen=True)
class Dispatch:
    listing: Path  # the compiler's statistics and assembly
    invocations: int
    follows_barrier: bool


@dataclass(frozen=True)
class Lab:
    """The drivers and programs of one architecture."""

    architecture: str

    @property
    def root(self) -> Path:
        return FOLDER / self.architecture

    @property
    def machine(self) -> str:
        return _MACHINES[self.architecture]

    @property
    def libraries(self) -> Path:
        return self.root / f"usr/lib/{self.machine}-linux-gnu"

    @property
    def runner(self) -> Path:
        if self.architecture == "amd64":
            return Path(sys.executable).with_name("vkd-run")
        return CHECKOUT / "build/aarch64/vkd-run"

    def version(self, package: str) -> str:
        lines = (self.root / "versions").read_text().splitlines()
        return dict(line.split("\t") for line in lines)[package]

    def listings(self, gpu: Gpu) -> Path:
        return FOLDER / "listings" / self.version("mesa-vulkan-drivers") / gpu.name

    def prepare(self, with_peers: bool) -> None:
        if self.architecture == "arm64":
            _call(CHECKOUT / "scripts/system_packages.sh", "aarch64", sys.executable)
        packages = _DRIVERS + _PEERS * with_peers
        _call(CHECKOUT / "scripts/debian_root.sh", self.root, self.architecture, _SUITE, *packages)
        self.build("statistics_layer.cpp", "statistics.so", "-shared")
        layer = {"name": _LAYER, "type": "GLOBAL", "library_path": "./statistics.so"}
        layer |= {"api_version": "1.4.0", "implementation_version": "1", "description": _LAYER}
        manifest = {"file_format_version": "1.1.0", "layer": layer}
        (self.root / "own/statistics.json").write_text(json.dumps(manifest))
        if self.architecture == "amd64":
            shim = self.libraries / "libintel_noop_drm_shim.so"
            self.build("intel_shim.c", shim, "-shared", f"-I{self.root}/usr/include/libdrm")
        else:
            _call("make", "--silent", "--no-print-directory", self.runner.relative_to(CHECKOUT))

    def build(self, source: str, output: str | Path, *options: str | Path) -> Path:
        """Compiles a file of this package, unless that is up to date."""
        path = self.root / "own" / output
        newest = max((HERE / source).stat().st_mtime, (self.root / "ready").stat().st_mtime)
        if not path.exists() or path.stat().st_mtime < newest:
            path.parent.mkdir(exist_ok=True)
            compiler = f"{self.machine}-linux-gnu-{'gcc' if source.endswith('.c') else 'g++'}"
            # Other headers come last, so that the compiler takes its own C library's.
            flags = ["-idirafter", "/usr/include", "-idirafter", f"{self.root}/usr/include"]
            flags += ["-fPIC", "-Wall", "-Werror"]
            _call(compiler, *flags, HERE / source, "-o", path, *options)
        return path

    def run(
        self,
        gpu: Gpu,
        command: Sequence[str | Path],
        cpu_seconds: int,
        environment: Mapping[str, str] = {},
        skipped: Iterable[int] = (),
    ) -> tuple[str, list[Dispatch]]:
        """What the program prints, and its dispatches. `skipped` shaders are not compiled."""
        family = gpu.family
        listings = self.listings(gpu)
        listings.mkdir(parents=True, exist_ok=True)
        # These drivers need their own release's C library, so its loader starts the program.
        start: list[str | Path] = ["prlimit", "--core=0", f"--cpu={cpu_seconds}:unlimited"]
        start += ["qemu-aarch64"] * (self.architecture == "arm64")
        start += [next(self.libraries.glob("ld-linux-*")), "--library-path", self.libraries]
        start += ["--preload", self.libraries / f"lib{family.shim}_noop_drm_shim.so"]
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder, "trace")
            trace.touch()
            variables = {
                "PATH": os.environ["PATH"],
                "HOME": folder,
                "XDG_DATA_DIRS": str(self.root / "usr/share"),
                "VK_LOADER_DRIVERS_SELECT": f"{family.driver}_icd.json",
                "VK_LOADER_LAYERS_DISABLE": "~implicit~",
                "VK_LAYER_PATH": str(self.root / "own"),
                "VK_INSTANCE_LAYERS": _LAYER,
                "MESA_SHADER_CACHE_DISABLE": "true",
                "VKD_SELF_CHECK": "0",  # these devices compute nothing
                "STATISTICS_FOLDER": str(listings),
                "STATISTICS_TRACE": str(trace),
                "STATISTICS_SKIP": " ".join(map(str, skipped)),
                **({family.chooser: gpu.chip} if family.chooser else {}),
                **family.environment,
                **environment,
            }
            process = subprocess.run(
                [*start, *command], env=variables, capture_output=True, text=True, errors="replace"
            )
            commands = trace.read_text().splitlines()
        if process.returncode == -signal.SIGXCPU:
            raise Failure(f"it takes more than {cpu_seconds} CPU seconds")
        if process.returncode < 0:
            raise Failure(f"it ends with {signal.Signals(-process.returncode).name}")
        if process.returncode:
            raise Failure(process.stderr.strip().rpartition("\n")[2].strip())
        return process.stdout, [
            Dispatch(listings / f"{words[0]}.txt", int(words[1]), before == "barrier")
            for before, line in zip(["", *commands], commands, strict=False)
            if (words := line.split()) != ["barrier"]
        ]


def _call(*command: str | Path, stdout: int = 2) -> None:
    subprocess.run(command, cwd=CHECKOUT, check=True, stdout=stdout)
