"""Operators outside the standard that converters, quantizers and ONNX Runtime's optimiser write."""

import numpy as np
import onnx
import onnxruntime
import pytest

import whimbrel
from graphs import Formula, assert_close, assert_matches_ort, normal, run, run_op, run_ort, single

TEXTS = np.array(["The quick, brown fox.", "", "a  b", "Ünïcödé wörds 和 more", "x1 22 333;4444"], object)


def codes(*shape, seed=0, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize("shortest", [1, 3])
@pytest.mark.parametrize(
    "rule",
    [{"tokenexp": "[a-zA-Z0-9_]+"}, {"tokenexp": r"\b\w\w+\b"}, {"separators": [" ", "[.,;]"]}, {"separators": ["b"]}],
)
def test_tokenizer(rule, shortest, mark):
    for texts in (TEXTS, TEXTS[:4].reshape(2, 2), TEXTS[1:2]):
        assert_matches_ort(
            *single("com.microsoft.Tokenizer", texts, mark=mark, mincharnum=shortest, pad_value="#", **rule)
        )


@pytest.mark.parametrize("rule", [{"tokenexp": "."}, {"separators": [""]}])
def test_tokenizer_of_characters(rule):
    assert_matches_ort(*single("com.microsoft.Tokenizer", TEXTS, mark=0, mincharnum=1, pad_value="#", **rule))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances(metric, dtype):
    assert_matches_ort(
        *single("com.microsoft.CDist", normal(7, 5, dtype=dtype), normal(3, 5, dtype=dtype), metric=metric)
    )


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("values", [TEXTS, np.int32([0, -3, 7]), np.int64([[2**40, 1]]), normal(3)])
def test_hashes(values, positive):
    assert_matches_ort(*single("com.microsoft.MurmurHash3", values, seed=42, positive=positive))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_inverse(dtype):
    matrices = np.stack([normal(4, 4, dtype=dtype), np.eye(4, dtype=dtype)[[2, 0, 3, 1]]])
    assert_matches_ort(*single("com.microsoft.Inverse", matrices), 1e-4)


def test_image_scaler():
    assert_matches_ort(*single("ImageScaler", normal(2, 3, 4, 4), scale=0.5, bias=[1.0, 2.0, 3.0], opset=8))


def test_integer_images_with_their_channels_last():
    image = codes(2, 7, 6, 4)
    assert_matches_ort(*single("com.microsoft.NhwcMaxPool", image, kernel_shape=[3, 2], strides=[2, 1], pads=[1] * 4))
    scale, zero = np.float32(0.02), np.uint8(120)
    inputs = (image, scale, zero, codes(5, 4, 3, 3), scale, zero, np.float32(0.2), zero, np.arange(5, dtype=np.int32))
    assert_matches_ort(*single("com.microsoft.QLinearConv", *inputs, constant=range(1, 9), channels_last=1))


@pytest.mark.parametrize("has_segments", [False, True])
@pytest.mark.parametrize("has_mask", [False, True])
def test_quantized_embedding(has_segments, has_mask):
    def optional(value):
        return value if has_segments else None

    ids = np.int32([[1, 5, 2], [9, 0, 0]])
    tables = [codes(10, 8), codes(6, 8, seed=1), optional(codes(2, 8, seed=2)), codes(8, seed=3), codes(8, seed=4)]
    scales = [None if table is None else np.float32(0.01 * (i + 1)) for i, table in enumerate(tables)]
    zeros = [None if table is None else np.uint8(100 + i) for i, table in enumerate(tables)]
    mask = np.int32([[1, 1, 1], [1, 0, 0]]) if has_mask else None
    inputs = (ids, optional(ids % 2), *tables, mask, *scales, *zeros)
    constant = [*range(2, 7), *range(8, 18)]
    assert_matches_ort(*single("com.microsoft.QEmbedLayerNormalization", *inputs, outputs=2, constant=constant))


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("depth", "columns"), [(64, 6), (21, 3)])
def test_codebook_product(kind, depth, columns):
    count = depth * columns
    inputs = (normal(2, 3, depth), codes(-(-count // 2)), normal(-(-count // 16)))
    attributes = {"K": depth, "N": columns, "block_size": 16, "quant_type": kind}
    assert_matches_ort(*single("com.microsoft.MatMulBnb4", *inputs, constant=[1, 2], **attributes))


def unpacked(packed, bits):
    """Along the last axis. The first code of a byte is its lowest."""
    parts = [packed >> shift & 2**bits - 1 for shift in range(0, 8, bits)]
    return np.stack(parts, axis=-1).reshape(*packed.shape[:-1], -1).astype(np.float32)


# With g_idx, ONNX Runtime 1.32 ignores packed zero points, so it is given the same ones as floats.
@pytest.mark.parametrize("zeros", [None, codes(6, 2, seed=1), normal(6, 4) + 8], ids=["none", "packed", "float"])
@pytest.mark.parametrize("is_even", [True, False])
def test_block_product_with_reordered_groups(zeros, is_even):
    rng = np.random.default_rng(0)
    groups = (rng.permutation(64) // 16 if is_even else rng.integers(0, 4, 64)).astype(np.int32)

    def product(points):
        inputs = (normal(3, 64), codes(6, 4, 8), normal(6, 4), points, groups, normal(6))
        return single("com.microsoft.MatMulNBits", *inputs, constant=range(1, 6), K=64, N=6, block_size=16, bits=4)

    is_packed = zeros is not None and zeros.dtype == np.uint8
    assert_close(run(*product(zeros)), run_ort(*product(unpacked(zeros, 4) if is_packed else zeros)))


ACTIVATIONS = [
    {"activation_type": "relu"},
    {"activation_type": "gelu"},
    {"activation_type": "silu"},
    {"activation_type": "swiglu", "swiglu_fusion": 1},
    {
        "activation_type": "swiglu",
        "swiglu_fusion": 1,
        "activation_alpha": 1.7,
        "activation_beta": 1.0,
        "swiglu_limit": 1.0,
    },
]


@pytest.mark.parametrize("normalize", [0, 1])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_experts(activation, normalize):
    inner = 24 if "swiglu_fusion" in activation else 12
    weights = (normal(4, inner, 16) / 4, normal(4, inner), normal(4, 16, 12), normal(4, 16))
    attributes = {"k": 2, "normalize_routing_weights": normalize, **activation}
    for constant in ([], range(2, 6)):
        subject = single(
            "com.microsoft.MoE", normal(2, 5, 16), normal(10, 4), *weights, constant=constant, **attributes
        )
        assert_matches_ort(*subject, 1e-4)


@pytest.mark.parametrize("normalize", [0, 1])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(4, 0), (8, 0), (4, 32), (8, 32)])
def test_quantized_experts(bits, block, has_zeros, normalize):
    def projection(columns, depth):
        shape = (4, columns, depth // block) if block else (4, columns)
        zeros = codes(*shape[:-1], -(-shape[-1] * bits // 8), seed=1) if has_zeros else None
        return (codes(4, columns, depth * bits // 8), np.abs(normal(*shape)) / 2**bits, normal(4, columns)), zeros

    (up, up_zeros), (down, down_zeros) = projection(256, 64), projection(64, 128)
    inputs = (normal(5, 64), normal(5, 4), *up, *down, None, None, None, up_zeros, down_zeros)
    attributes = {"k": 2, "normalize_routing_weights": normalize, "expert_weight_bits": bits, **ACTIVATIONS[4]}
    attributes |= {"block_size": block} if block else {}
    subject = single("com.microsoft.QMoE", *inputs, constant=range(2, 13), **attributes)
    if (bits, block) != (8, 32):
        return assert_matches_ort(*subject, 1e-4)

    # Here ONNX Runtime rounds the activations to 8 bits unasked, so it is given the same weights as floats.
    def floats(weights, scales, bias, zeros):
        points = unpacked(zeros, bits).repeat(block, axis=-1) if has_zeros else 128
        return (unpacked(weights, bits) - points) * scales.repeat(block, axis=-1), bias

    plain = (*inputs[:2], *floats(*up, up_zeros), *floats(*down, down_zeros))
    expected = run_ort(*single("com.microsoft.MoE", *plain, k=2, normalize_routing_weights=1, **ACTIVATIONS[4]))
    assert_close(run(*subject), expected, 1e-4)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
def test_linear_attention(rule):
    q, k, v = (normal(2, 5, 8, seed=seed) / 2 for seed in range(3))
    decay = -np.abs(normal(2, 5, 2)) if "gated" in rule else None
    beta = np.abs(normal(2, 5, 2, seed=1)) / 3 if "delta" in rule else None
    attributes = {"update_rule": rule, "q_num_heads": 2, "kv_num_heads": 2}
    inputs = (q, k, v, normal(2, 2, 4, 4), decay, beta)
    assert_matches_ort(*single("com.microsoft.LinearAttention", *inputs, outputs=2, **attributes), 1e-4)


@pytest.mark.parametrize("state", [None, normal(2, 6, 3)])
@pytest.mark.parametrize("activation", ["none", "silu"])
def test_causal_convolution(state, activation):
    inputs = (normal(2, 6, 5), normal(6, 1, 4), normal(6), state)
    assert_matches_ort(*single("com.microsoft.CausalConvWithState", *inputs, outputs=2, activation=activation))


def test_a_model_that_onnx_runtime_has_optimised_for_this_cpu(tmp_path):
    f, feeds = Formula(), {"x": normal(2, 3, 20, 20)}
    x = f.Relu(f.Conv("x", normal(32, 3, 3, 3) / 5, normal(32), pads=[1] * 4))
    x = f.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = f.Relu(f.Add(f.Conv(x, normal(32, 32, 3, 3) / 17, pads=[1] * 4), x))
    x = f.Conv(x, normal(32, 1, 3, 3) / 3, group=32, pads=[1] * 4)
    x = f.Concat(x, f.Sigmoid(f.Conv(x, normal(16, 32, 1, 1) / 6)), axis=1)
    x = f.Resize(f.AveragePool(x, kernel_shape=[2, 2]), None, [1.0, 1.0, 2.0, 2.0], mode="linear")
    x = f.Conv(x, normal(20, 48, 1, 1) / 7, normal(20))
    proto = f.model({"x": (np.float32, ["n", 3, "h", "w"])}, x, f.GlobalAveragePool(x))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.onnx"), 3
    onnxruntime.InferenceSession(proto.SerializeToString(), options)
    saved = onnx.load(tmp_path / "m.onnx")
    if not any(item.domain == "com.microsoft.nchwc" for item in saved.graph.node):
        pytest.skip("ONNX Runtime has no blocked layout for this CPU")
    for optimize in (True, False):
        assert_close(run(saved, feeds, optimize), run_ort(proto, feeds), 1e-4)


def test_what_is_not_supported_is_named():
    with pytest.raises(whimbrel.UnsupportedOperator, match="use_sparse_mixer"):
        run_op(
            "com.microsoft.MoE", normal(1, 4), normal(1, 2), normal(2, 4, 4), None, normal(2, 4, 4), use_sparse_mixer=1
        )
    with pytest.raises(whimbrel.InvalidModel, match="no regular expression"):
        run_op("com.microsoft.Tokenizer", TEXTS, mark=0, mincharnum=1, pad_value="#", tokenexp="(")
