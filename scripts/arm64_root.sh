#!/usr/bin/env bash
# usage: arm64_root.sh FOLDER
# Unpacks Debian's arm64 lavapipe and Vulkan loader into FOLDER, with all that they need. apt keeps
# its lists there too, so this needs no root and leaves the system's packages alone.
set -euo pipefail
root=$(realpath -m "$1")
[ ! -e "$root/ready" ] || exit 0
mkdir -p "$root"/apt/{lists,archives}/partial
touch "$root/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
  -o APT::Sandbox::User="$(id -un)" -o Dir::State="$root/apt" -o Dir::Cache="$root/apt"
  -o Dir::State::status="$root/apt/status")
echo "Downloading arm64 packages into $1"
"${apt[@]}" update
"${apt[@]}" install --yes --download-only --no-install-recommends mesa-vulkan-drivers libvulkan1
for package in "$root"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
touch "$root/ready"
