#!/usr/bin/env bash
# Puts conda-forge's CPU build of ONNX Runtime in DIR, for the headers that the CUDA plug-in and its tests need.
set -euo pipefail

folder=${1:?usage: $0 DIR}
[[ -d $folder/include ]] && exit 0
if ! command -v micromamba > /dev/null; then
  echo "There is no micromamba to fetch ONNX Runtime's headers, so the CUDA plug-in is left out" >&2
  exit 0
fi
micromamba create --quiet --yes --no-deps --prefix "$folder" --channel conda-forge 'onnxruntime-cpp=*=*cpu*' ||
  echo "ONNX Runtime's headers could not be fetched, so the CUDA plug-in is left out" >&2
