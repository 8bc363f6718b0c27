"""precision="bf16". Few CPUs have it, so the checks run in processes that preload the library's plain form of it."""

import json
import os
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import whimbrel
from graphs import Formula, model, node, normal, run, session
from small_models import BUILD

WITH_BF16 = {"LD_PRELOAD": str(BUILD / "tests/cpu/libwhimbrel.so")}
RANDOM = np.random.default_rng(0)
X, W, V, BIAS = (RANDOM.standard_normal(shape, np.float32) for shape in [(7, 37), (37, 70), (70, 37), (70,)])
LAYERS = model(
    [
        node("MatMul", "x w", "sums"),
        node("Add", "sums bias", "biased"),
        node("Relu", "biased", "first"),
        node("Gemm", "x v", "second", transB=1),
        node("Gemm", "x x", "unweighted", transB=1),
    ],
    {"x": X},
    "first second unweighted",
    {"w": W, "v": V, "bias": BIAS},
)


def call(command, variables):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def check_layers(layers, precision):
    assert layers.diagnostics()["precision"] == precision
    dtype = ml_dtypes.bfloat16 if precision == "bf16" else np.float32
    x, w, v = (array.astype(dtype).astype(np.float64) for array in (X, W, V))
    expected = [np.maximum(x @ w + BIAS, 0), x @ v.T, X @ X.T]
    for actual, wanted in zip(layers.run(None, {"x": X}), expected, strict=True):
        assert_allclose(actual, wanted, atol=3e-5, rtol=0)


def check_sessions():
    for optimize in (False, True):
        rounded = session(LAYERS, optimize, precision="bf16")
        check_layers(rounded, "bf16")
        check_layers(pickle.loads(pickle.dumps(rounded)), "bf16")
        check_layers(session(LAYERS, optimize), "fp32")


@pytest.mark.parametrize("tiles", [{}, {"WHIMBREL_TEST_AMX": "1"}])
def test_products_with_weights_convolutions_and_attention_are_rounded(tiles):
    result = call([sys.executable, __file__], WITH_BF16 | tiles)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_command_takes_it_and_says_why_a_cpu_level_cannot(tmp_path):
    (path := tmp_path / "layers.onnx").write_bytes(LAYERS.SerializeToString())
    np.save(tmp_path / "x.npy", X)
    command = [BUILD / "bin/whimbrel", "run", path, "-i", tmp_path / "x.npy", "--json", "--precision"]
    plain, rounded = (json.loads(call([*command, name], WITH_BF16).stdout)["outputs"] for name in ("fp32", "bf16"))
    assert plain != rounded
    for refused in (command, [BUILD / "bin/whimbrel", "serve", path, "--http-port=0", "--no-grpc", "--precision"]):
        assert "precision bf16 needs AVX512-BF16" in call([*refused, "bf16"], {"WHIMBREL_CPU": "avx2"}).stderr
        assert call([*refused, "fp16"], {}).returncode in (1, 2)


def check_image_and_attention():
    f = Formula(23)
    rows = f.Reshape(f.Conv("x", normal(16, 8, 2, 2) / 4), [1, 16, -1])
    feeds = {"x": normal(1, 8, 5, 5)}
    proto = f.model(feeds, f.Attention(rows, rows, rows, q_num_heads=2, kv_num_heads=2))
    (exact,) = run(proto, feeds)
    for kept, lowered in ([], ["v0_0", "v2_0"]), (["v0_0"], ["v2_0"]), (["v2_0"], ["v0_0"]):
        rounded = session(proto, precision="bf16", float_nodes=kept)
        assert rounded.diagnostics()["nodes_by_precision"]["bf16"] == lowered
        assert 1e-4 < np.abs(rounded.run(None, feeds)[0] - exact).max() < 0.1


def test_an_unknown_precision_or_another_provider_is_refused():
    with pytest.raises(whimbrel.InvalidArgument, match="'fp8', but must be fp32, bf16, int8 or fp16"):
        session(LAYERS, precision="fp8")
    with pytest.raises(whimbrel.ProviderUnavailable, match="has no precision bf16"):
        whimbrel.InferenceSession(LAYERS.SerializeToString(), whimbrel.SessionOptions(precision="bf16"), ["vulkan"])


if __name__ == "__main__":
    check_sessions()
    check_image_and_attention()
