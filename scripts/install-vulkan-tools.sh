#!/usr/bin/env bash
# Puts conda-forge's Vulkan tools in DIR. Debian 12's are too old for cooperative matrices.
#   build: the shader compiler and the headers
#   device: a software device that has such matrices, and validation layers that know them
set -euo pipefail

folder=${1:?usage: $0 DIR build|device}
[[ -d $folder/conda-meta ]] && exit 0
packages=(glslang libvulkan-headers)
[[ ${2:-} == device ]] && packages=(mesa-lavapipe vulkan-validation-layers)
if ! command -v micromamba > /dev/null || ! micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "${packages[@]}"; then
  rm -rf "$folder/conda-meta"
  echo "${packages[*]} could not be fetched with micromamba, so cooperative matrices may be left out" >&2
fi
