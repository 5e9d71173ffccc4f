"""Builds a wheel and a C SDK for each platform, on Debian, into dist/."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK, SOURCES = ROOT / "build/dist", ROOT / "build/sources"
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
# The files with the licence of each library that is compiled in.
LICENSES = {
    "zstd": "LICENSE",
    "pcre2": "LICENCE.md",
    "utf8proc": "LICENSE.md",
    "speexdsp": "COPYING",
    "libsndfile": "COPYING",
    "libexif": "COPYING",
}
_GLSLANG = ("glslang", "glslang-default-resource-limits", "SPIRV-Tools-opt", "SPIRV-Tools")
_GCC = "15"
# Zig's libraries leave their destructors registered when they are closed, for `exit` to call.
_STAYS_LOADED = "-Wl,-z,nodelete"


@dataclass(frozen=True)
class Platform:
    system: str  # by CMake's name
    processor: str
    tag: str
    # Zig's name. It links LLVM's C++ library statically, and can link against an older glibc.
    triple: str | None = None
    debian: str | None = None  # the architecture whose glslang goes into the wheel


PLATFORMS = {
    "linux-x86_64": Platform(
        "Linux", "x86_64", "manylinux_2_28_x86_64", "x86_64-linux-gnu.2.28", "amd64"
    ),
    "linux-aarch64": Platform(
        "Linux", "aarch64", "manylinux_2_28_aarch64", "aarch64-linux-gnu.2.28", "arm64"
    ),
    "macos-arm64": Platform("Darwin", "arm64", "macosx_11_0_arm64", "aarch64-macos.11.0"),
    "windows-x86_64": Platform("Windows", "AMD64", "win_amd64"),
}


def _run(*command: str | Path) -> None:
    # auditwheel looks for patchelf on the PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(command, check=True, env=os.environ | {"PATH": path})


def _module(*command: str | Path) -> None:
    _run(sys.executable, "-m", *command)


def _tools(platform: Platform, folder: Path) -> dict[str, str | Path]:
    """By CMake's names. It takes each tool as one path, so Zig's are scripts."""
    if platform.triple is None:
        return {
            f"CMAKE_{k}_COMPILER": f"x86_64-w64-mingw32-{v}-posix"
            for k, v in (("C", "gcc"), ("CXX", "g++"))
        }
    import ziglang

    zig, flags = Path(ziglang.__file__).with_name("zig"), f"-target {platform.triple} -g0 -s"
    commands = {
        "C_COMPILER": f"cc {flags}",
        "CXX_COMPILER": f"c++ {flags}",
        "AR": "ar",
        "RANLIB": "ranlib",
    }
    tools: dict[str, str | Path] = {"CMAKE_INSTALL_NAME_TOOL": "true"}
    for name, command in commands.items():
        tools[f"CMAKE_{name}"] = script = folder / f"zig-{command.split()[0]}"
        if not script.exists():
            script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(zig))} {command} "$@"\n')
            script.chmod(0o755)
    return tools


def _glslang(platform: Platform, compiler: str | Path, folder: Path) -> Path:
    """The shim, with Debian's current glslang and the C++ library that it was built for."""
    assert platform.debian
    root, shim = folder / "glslang", folder / "libvkd_glslang.so"
    packages = "glslang-dev", f"libstdc++-{_GCC}-dev"
    _run(ROOT / "scripts/debian_root.sh", root, platform.debian, "sid", *packages)
    triple = f"{platform.processor}-linux-gnu"
    archives = [root / f"usr/lib/{triple}/lib{name}.a" for name in _GLSLANG]
    archives.append(root / f"usr/lib/gcc/{triple}/{_GCC}/libstdc++.a")
    shutil.copytree(root / "usr/include/glslang", folder / "include/glslang", dirs_exist_ok=True)
    sources = ROOT / "runtime/glslang/shim.c", ROOT / "packaging/newer_glibc.c"
    flags = [
        "-shared",
        "-fPIC",
        "-O2",
        f"-I{folder / 'include'}",
        "-Wl,-z,defs",
        "-Wl,--gc-sections",
        _STAYS_LOADED,
    ]
    flags.append(f"-Wl,--version-script={ROOT / 'runtime/exports.map'}")
    _run(compiler, *flags, *sources, *archives, "-lunwind", "-o", shim)
    for package in ("glslang-dev", "spirv-tools-dev", f"gcc-{_GCC}-base"):
        shutil.copy(root / f"usr/share/doc/{package}/copyright", folder / f"licenses/{package}.txt")
    return shim


def build(name: str, output: Path) -> None:
    platform, folder = PLATFORMS[name], WORK / name
    (folder / "licenses").mkdir(parents=True, exist_ok=True)
    for library, file in LICENSES.items():
        shutil.copy(SOURCES / library / file, folder / f"licenses/{library}.txt")
    options = _tools(platform, folder)
    if platform.debian:
        options["CMAKE_SHARED_LINKER_FLAGS"] = _STAYS_LOADED
        options["VKD_GLSLANG_SHIM"] = _glslang(platform, options["CMAKE_C_COMPILER"], folder)
    options |= {"CMAKE_SYSTEM_NAME": platform.system, "CMAKE_SYSTEM_PROCESSOR": platform.processor}
    options |= {"VKD_SOURCES": SOURCES, "VKD_LICENSES": folder / "licenses"}
    options |= {"CMAKE_INSTALL_LIBDIR": "lib", "CMAKE_LINK_DEPENDS_USE_LINKER": "OFF"}
    settings = [f"-Ccmake.define.{key}={value}" for key, value in options.items()]
    settings += [f"-Cbuild-dir={folder / 'build'}", "-Cinstall.strip=false"]
    with tempfile.TemporaryDirectory() as scratch:
        _module("build", "--wheel", "--no-isolation", "--outdir", scratch, *settings, ROOT)
        _module(
            "wheel", "tags", "--remove", "--platform-tag", platform.tag, *Path(scratch).iterdir()
        )
        (wheel,) = Path(scratch).iterdir()
        if platform.debian:
            # It can be told only its own processor's tags, so its choice is checked instead.
            _module("auditwheel", "repair", "--only-plat", "-w", repaired := f"{scratch}/ok", wheel)
            (wheel,) = Path(repaired).iterdir()
            if platform.tag not in wheel.name:
                sys.exit(f"auditwheel has made {wheel.name}, expected the tag {platform.tag}")
        shutil.copy(wheel, output)
        sdk = f"vkdelegate-{VERSION}-sdk-{name}"
        _run(
            "cmake",
            "--install",
            folder / "build",
            "--component",
            "sdk",
            "--prefix",
            Path(scratch, sdk),
        )
        kind = "zip" if platform.system == "Windows" else "gztar"
        shutil.make_archive(str(output / sdk), kind, scratch, sdk)


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.dist", description=__doc__)
    parser.add_argument("platforms", nargs="*", help=f"(default: {' '.join(PLATFORMS)})")
    parser.add_argument("--output", type=Path, default=ROOT / "dist")
    options = parser.parse_args()
    if unknown := set(options.platforms) - PLATFORMS.keys():
        parser.error(f"there is no platform {min(unknown)}; there are {', '.join(PLATFORMS)}")
    options.output.mkdir(exist_ok=True)
    _module("build", "--sdist", "--no-isolation", "--outdir", options.output, ROOT)
    for name in options.platforms or PLATFORMS:
        build(name, options.output)


if __name__ == "__main__":
    main()
