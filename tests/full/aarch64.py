"""MiniLM on the AArch64 build of the command, under QEMU. `make test-aarch64` builds that and names this file."""

import subprocess

import numpy as np
import onnxruntime
import pytest

from bench.zoo import text
from small_models import ROOT

FOLDER = ROOT / "build/aarch64"


@pytest.mark.parametrize("cpu", ["cortex-a72", "neoverse-n1"])
def test_minilm_gives_onnxruntimes_numbers(tmp_path, cpu):
    model = text.MINILM.fetch()
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 24))
    mask = (np.arange(24) < np.array([[24], [13]])).astype(np.int64)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    np.savez(tmp_path / "feeds.npz", **feeds)

    command = "qemu-aarch64", "-cpu", cpu, "-L", FOLDER / "root", FOLDER / "build/bin/whimbrel"
    subprocess.run([*command, "run", model, "--input", tmp_path / "feeds.npz", "--output-dir", tmp_path], check=True)

    (expected,) = onnxruntime.InferenceSession(model).run(None, feeds)
    actual = np.load(tmp_path / "last_hidden_state.npy")
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
