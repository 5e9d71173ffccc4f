#!/usr/bin/env bash
# usage: fetch_drivers.sh FOLDER
# Fetches lavapipe 26 and current Vulkan tools from conda-forge. Debian 12's are from 2023.
set -euo pipefail
folder=$(realpath -m "$1")
if [ -e "$folder/ready" ]; then
  echo "$1 is ready; delete it to fetch again."
  exit 0
fi
installer=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "This needs micromamba, mamba or conda on the PATH; none was found." >&2
  exit 1
}
packages=("mesa-lavapipe=26" glslang libvulkan-headers vulkan-validation-layers)
echo "Installing into $1, from conda-forge: ${packages[*]}"
"$installer" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "${packages[@]}"

# The layer's own manifest names its library without a folder, which would find the system's.
mkdir -p "$folder/layers"
sed "s|\"libVkLayer|\"$folder/lib/libVkLayer|" \
  "$folder/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json" >"$folder/layers/validation.json"
touch "$folder/ready"
