#!/usr/bin/env bash
# Installs the checkout into a fresh environment, and uses the package and the command from outside the checkout.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

python3 -m venv venv
venv/bin/pip install --disable-pip-version-check "$root"
cp "$root/examples/demo/digits.onnx" .
venv/bin/whimbrel bench digits.onnx --runs 3
venv/bin/python - << 'PYTHON'
import importlib.resources

import numpy as np
import whimbrel

(probabilities,) = whimbrel.InferenceSession("digits.onnx").run(None, {"image": np.zeros((1, 16, 16), np.float32)})
assert abs(probabilities.sum() - 1) < 1e-5
assert (importlib.resources.files("whimbrel") / "py.typed").is_file()
PYTHON
echo 'import importlib.metadata, onnxruntime; assert importlib.metadata.version("onnxruntime")' > client.py
venv/bin/python -m whimbrel client.py
echo "pip install works"
