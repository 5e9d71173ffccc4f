#!/usr/bin/env bash
# usage: system_packages.sh demo|test|fuzz|footprint|aarch64|windows|wine|dist|kit PYTHON
# On Debian, installs the system packages that are missing. Elsewhere, names what is missing.
set -euo pipefail
purpose=$1 python=$2

has() { command -v "$1" >/dev/null; }
has_header() { echo "#include <$1>" | c++ -std=c++17 -DPCRE2_CODE_UNIT_WIDTH=8 -E -x c++ - >/dev/null 2>&1; }
has_file() { compgen -G "$1" >/dev/null; }

packages=() reasons=()
need() { # DEBIAN_PACKAGE WHAT_IT_IS CHECK...
  if ! "${@:3}"; then packages+=("$1") reasons+=("$2"); fi
}

need g++ "a C++17 compiler" has c++
need cmake "CMake" has cmake
need ninja-build "Ninja" has ninja
need python3-venv "Python with venv" "$python" -c "import importlib.util as u; exit(not u.find_spec('ensurepip'))"
need flatbuffers-compiler "flatc" has flatc
need libflatbuffers-dev "the FlatBuffers headers" has_header flatbuffers/flatbuffers.h
need libxxhash-dev "the xxHash header" has_header xxhash.h
need libzstd-dev "the zstd library and its header" has_header zstd.h
need libvulkan-dev "the Vulkan headers and loader" has_header vulkan/vulkan.h
need libpcre2-dev "PCRE2" has_header pcre2.h
need libutf8proc-dev "utf8proc" has_header utf8proc.h
need nlohmann-json3-dev "nlohmann's JSON" has_header nlohmann/json_fwd.hpp
need libspeexdsp-dev "SpeexDSP" has_header speex/speex_resampler.h
need libsndfile1-dev "libsndfile" has_header sndfile.h
need libstb-dev "stb_image" has_header stb/stb_image.h
need libexif-dev "libexif" has_header libexif/exif-data.h
need glslang-tools "glslang" eval "has glslang || has glslangValidator"
if [ "$purpose" = test ]; then
  need mesa-vulkan-drivers "lavapipe" has_file "/usr/share/vulkan/icd.d/lvp_icd*.json"
  need chromium-common "SwiftShader" has_file "/usr/lib*/chromium*/vk_swiftshader_icd.json"
  need vulkan-validationlayers "the Khronos validation layer" \
    has_file "/usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json"
  need chromium "Chromium" has chromium
  need chromium-driver "ChromeDriver" has chromedriver
  need git "Git" has git
  need pkgconf "pkg-config" has pkg-config
  need default-jdk-headless "a JDK" has javac
  need libgtest-dev "GoogleTest" has_header gtest/gtest.h
elif [ "$purpose" = fuzz ]; then
  need clang "Clang" has clang++
  need libclang-rt-dev "libFuzzer" eval \
    'has clang++ && has_file "$(clang++ -print-resource-dir)/lib/*/libclang_rt.fuzzer*"'
elif [ "$purpose" = footprint ]; then
  need time "GNU time" test -x /usr/bin/time
elif [ "$purpose" = aarch64 ]; then
  need g++-aarch64-linux-gnu "GCC for aarch64" has aarch64-linux-gnu-g++
  need qemu-user "QEMU's user mode" has qemu-aarch64
  need xz-utils "xz" has xz
elif [ "$purpose" = windows ] || [ "$purpose" = dist ]; then
  need g++-mingw-w64-x86-64-posix "MinGW, with POSIX threads" has x86_64-w64-mingw32-g++-posix
  need xz-utils "xz" has xz
elif [ "$purpose" = wine ]; then
  need wine "Wine" has wine
  need wine64 "Wine for 64-bit programs" has_file /usr/lib/wine/wine64
  need xvfb "Xvfb" has xvfb-run
  need xauth "xauth" has xauth
elif [ "$purpose" = kit ]; then
  need libegl1 "the EGL loader" has_file "/usr/lib*/*/libEGL.so.1"
  need libxext6 "the X11 extension library" has_file "/usr/lib*/*/libXext.so.6"
  need binutils "strip" has strip
elif [ "$(uname)" = Linux ]; then
  need mesa-vulkan-drivers "a Vulkan driver" eval \
    'has_file "/usr/share/vulkan/icd.d/*.json" || has_file "/etc/vulkan/icd.d/*.json"'
fi
[ ${#packages[@]} -gt 0 ] || exit 0

if ! grep -qx 'ID=debian' /etc/os-release 2>/dev/null; then
  echo "These are missing. Install them, and run make again:" >&2
  for i in "${!packages[@]}"; do echo "  ${reasons[$i]} (on Debian: ${packages[$i]})" >&2; done
  exit 1
fi
echo "Installing system packages with apt-get: ${packages[*]}"
as_root=()
if [ "$(id -u)" != 0 ]; then
  has sudo || { echo "That needs root, and sudo was not found. Install them, and run make again." >&2; exit 1; }
  as_root=(sudo)
fi
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${packages[@]}"
