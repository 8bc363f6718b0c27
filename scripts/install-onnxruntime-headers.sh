#!/usr/bin/env bash
# Puts conda-forge's CPU build of ONNX Runtime in DIR, for the headers that the stand-in for its library and the CUDA
# plug-in are built with.
set -euo pipefail

folder=${1:?usage: $0 DIR}
[[ -d $folder/include ]] && exit 0
if ! command -v micromamba > /dev/null; then
  echo "There is no micromamba to fetch ONNX Runtime's headers, so its stand-in and the CUDA plug-in are left out" >&2
  exit 0
fi
micromamba create --quiet --yes --no-deps --prefix "$folder" --channel conda-forge 'onnxruntime-cpp=*=*cpu*' ||
  echo "ONNX Runtime's headers could not be fetched, so its stand-in and the CUDA plug-in are left out" >&2
