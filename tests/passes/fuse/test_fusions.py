"""Each fusion happens where it should, and the result is ONNX Runtime's for the graph as written."""

import math

import numpy as np
import pytest

from graphs import Formula, assert_close, assert_matches_ort, free_shapes, normal, operators_run, run

X = normal(2, 5, 24)
GAMMA, BETA = normal(24, seed=1), normal(24, seed=2)


def check(build, feeds, expected, opset=17, inputs=None, tolerance=1e-5):
    f = Formula(opset)
    outputs = build(f)
    proto = f.model(inputs or feeds, *([outputs] if isinstance(outputs, str) else outputs))
    assert_matches_ort(proto, feeds, tolerance)
    assert [op.removeprefix("whimbrel.") for op in operators_run(proto, feeds)] == expected.split()


def erf_gate(f, divisor=math.sqrt(2)):  # noqa: B008
    return f.Add(f.Erf(f.Div("x", divisor)), 1.0)


def tanh_gelu(f, argument):
    return f.Mul(f.Mul("x", 0.5), f.Add(1.0, f.Tanh(argument)))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda f: f.Mul(f.Mul("x", erf_gate(f)), 0.5), "Gelu"),
        (lambda f: f.Mul("x", f.Mul(0.5, erf_gate(f))), "Gelu"),
        (lambda f: f.Mul(f.Div("x", 2.0), f.Add(1.0, f.Erf(f.Mul("x", 0.70710678)))), "Gelu"),
        (lambda f: tanh_gelu(f, f.Mul(f.Add("x", f.Mul(f.Pow("x", 3.0), 0.044715)), 0.7978845608)), "Gelu"),
        (lambda f: tanh_gelu(f, f.Mul(0.79788456, f.Add("x", f.Mul(0.044715, f.Mul("x", f.Mul("x", "x")))))), "Gelu"),
        (lambda f: tanh_gelu(f, f.Mul(f.Mul("x", 0.79788456), f.Add(f.Mul(f.Mul("x", 0.044715), "x"), 1.0))), "Gelu"),
        (lambda f: f.Mul(f.Sigmoid("x"), "x"), "Swish"),
        (lambda f: f.Mul("x", f.Sigmoid(f.Mul("x", 1.702))), "Swish"),
        (lambda f: f.Mul("x", f.HardSigmoid("x", alpha=1 / 6)), "HardSwish"),
        (lambda f: f.Div(f.Mul("x", f.Clip(f.Add("x", 3.0), 0.0, 6.0)), 6.0), "HardSwish"),
        (lambda f: f.Mul("x", f.HardSigmoid("x")), "HardSigmoid Mul"),
        (lambda f: f.Mul(f.Mul("x", erf_gate(f, 1.5)), 0.5), "Div Erf Add Mul Mul"),
        (lambda f: f.Mul(f.Mul("x", erf_gate(f)), [[[[0.5]]]]), "Div Erf Add Mul Mul"),
        (lambda f: [f.Mul("x", gate := f.Sigmoid("x")), gate], "Sigmoid Mul"),
    ],
)
def test_an_activation_is_fused_in_any_spelling_and_only_then(build, expected):
    check(build, {"x": X}, expected)


def layer_norm(f, axes=(-1,)):
    centred = f.Sub("x", f.ReduceMean("x", axes=axes))
    return f.Div(centred, f.Sqrt(f.Add(f.ReduceMean(f.Pow(centred, 2.0), axes=axes), 1e-3)))


def mean_square(f):
    return f.Sqrt(f.Add(f.ReduceMean(f.Mul("x", "x"), axes=[2]), 1e-3))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (layer_norm, "LayerNormalization"),
        (lambda f: f.Add(f.Mul(layer_norm(f), GAMMA), BETA), "LayerNormalization"),
        (lambda f: f.Mul(f.Add(layer_norm(f), BETA), GAMMA), "LayerNormalization Mul"),
        (lambda f: f.Mul(layer_norm(f), normal(5, 1)), "LayerNormalization Mul"),
        (lambda f: layer_norm(f, [1]), "ReduceMean Sub Pow ReduceMean Add Sqrt Div"),
        (lambda f: f.Mul(GAMMA, f.Mul("x", f.Div(1.0, mean_square(f)))), "RMSNormalization"),
        (lambda f: f.Mul("x", f.Reciprocal(mean_square(f))), "RMSNormalization"),
    ],
)
def test_a_normalization_is_fused(build, expected):
    check(build, {"x": X}, expected)


def test_a_normalization_spelt_out_in_half_precision_is_right():
    f = Formula(17)
    y = f.Div("x", f.Sqrt(f.Add(f.ReduceMean(f.Mul("x", "x"), axes=[-1]), np.float16(1e-4))))
    feeds = {"x": np.float16([3, 4])}
    for optimize in (True, False):
        assert_close(run(f.model(feeds, y), feeds, optimize), [np.float16([0.849, 1.131])], 1e-3)


W = normal(24, 24, seed=3)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda f: f.Relu(f.Add(f.Add(f.MatMul("x", W), BETA), "x")), "MatMul"),
        (lambda f: f.Tanh(f.Div(f.Mul(f.Sub(f.MatMul("x", W), BETA), GAMMA), 3.0)), "MatMul"),
        (lambda f: f.Mul(f.Add(f.MatMul("x", W), "x"), GAMMA), "MatMul Mul"),
        (lambda f: f.Add(f.Relu(f.MatMul("x", W)), BETA), "MatMul Add"),
        (lambda f: f.Sub(BETA, f.MatMul("x", W)), "MatMul Sub"),
        (lambda f: f.Add(f.MatMul("x", W), normal(5, 1)), "MatMul Add"),
        (lambda f: f.MatMul("x", f.Transpose("x", perm=[0, 2, 1])), "MatMul"),
        (lambda f: f.MatMul(f.Transpose("x", perm=[0, 2, 1]), "x"), "MatMul"),
        (lambda f: f.Relu(f.Gemm(f.Flatten("x", axis=2), W, BETA, transB=1, alpha=2.0, beta=0.5)), "Flatten MatMul"),
        (lambda f: [f.Add(f.MatMul("x", normal(24, n)), normal(n)) for n in (8, 24, 33)], "MatMulGroup"),
        (lambda f: [f.Relu(product := f.MatMul("x", W)), product], "MatMul Relu"),
    ],
)
def test_a_product_takes_what_its_epilogue_can_express(build, expected):
    check(build, {"x": X}, expected)


@pytest.mark.parametrize(("x_rows", "r_rows"), [(3, 3), (3, 1), (1, 3), (0, 1)])
def test_a_fused_residual_still_broadcasts(x_rows, r_rows):
    feeds = {"x": normal(x_rows, 24), "r": normal(r_rows, 24, seed=5)}
    check(lambda f: f.Relu(f.Add(f.MatMul("x", W), "r")), feeds, "MatMul", inputs=free_shapes(feeds))


def heads(f, name, order=(0, 2, 1, 3)):
    return f.Transpose(name, perm=order)


def scores(f):
    return f.MatMul(heads(f, "q"), heads(f, "k", (0, 2, 3, 1)))


def attend(f, weights):
    return heads(f, f.MatMul(weights, heads(f, "v")))


def scaled_operands(f):
    key = heads(f, "k")
    flat = f.Reshape(key, [-1, 9, 8])
    swapped = f.Reshape(f.Transpose(flat, perm=[0, 2, 1]), [2, 3, 8, 9])
    weights = f.Softmax(f.Add(f.MatMul(f.Mul(heads(f, "q"), 0.6), f.Mul(swapped, 0.6)), "mask"))
    return attend(f, f.Where(f.IsNaN(weights), 0.0, weights))


def attention_feeds(mask_shape=(2, 1, 1, 9)):
    keep = normal(*mask_shape, seed=4) > -0.5
    keep[..., 0] = True
    qkv = {"q": normal(2, 7, 3, 8), "k": normal(2, 9, 3, 8, seed=1), "v": normal(2, 9, 3, 5)}
    return qkv | {"keep": keep, "mask": np.where(keep, 0, -np.inf).astype(np.float32)}


@pytest.mark.parametrize("mask_shape", [(2, 1, 1, 9), (7, 9), (2, 3, 7, 9), (9,), (2, 1, 7, 1)])
@pytest.mark.parametrize(
    "build",
    [
        lambda f: attend(f, f.Softmax(scores(f))),
        lambda f: attend(f, f.Softmax(f.Add("mask", f.Div(scores(f), 2.8)), axis=3)),
        lambda f: attend(f, f.Softmax(f.Where("keep", f.Mul(scores(f), 0.3), -1e9))),
        lambda f: attend(f, f.Softmax(f.Add(f.Where("keep", -2.0, scores(f)), "mask"))),
        scaled_operands,
    ],
)
def test_attention_is_one_node(build, mask_shape):
    check(build, attention_feeds(mask_shape), "Attention")


def test_attention_keeps_the_meaning_of_a_row_that_is_masked_throughout():
    feeds = attention_feeds()
    feeds["mask"][1] = -np.inf
    check(scaled_operands, feeds, "Attention")
    check(lambda f: attend(f, f.Softmax(f.Add(scores(f), "mask"))), feeds, "Attention")


def test_attention_broadcasts_as_its_parts_do():
    feeds = attention_feeds((2, 3, 7, 9)) | {"q": normal(1, 1, 3, 8), "k": normal(1, 9, 1, 8), "v": normal(2, 9, 1, 5)}
    check(lambda f: attend(f, f.Softmax(f.Add(scores(f), "mask"))), feeds, "Attention", inputs=free_shapes(feeds))


def test_a_softmax_over_the_queries_is_not_attention():
    expected = "Transpose Transpose MatMul Softmax Transpose MatMul Transpose"
    check(lambda f: attend(f, f.Softmax(scores(f), axis=2)), attention_feeds(), expected)


IMAGE = normal(2, 6, 9, 8)
FILTERS = normal(6, 6, 3, 3)


def conv(f, x="x", **attributes):
    return f.Conv(x, FILTERS, normal(6), **{"pads": [1, 1, 1, 1]} | attributes)


def batch_norm(f, x):
    return f.BatchNormalization(x, normal(6, seed=1), normal(6, seed=2), normal(6, seed=3), np.abs(normal(6)))


@pytest.mark.parametrize(
    ("build", "inside"),
    [
        (lambda f: f.Clip(batch_norm(f, conv(f)), 0.0, 6.0), "Conv"),
        (lambda f: f.Add(f.Mul(conv(f), normal(1, 6, 1, 1)), normal(6, 1, 1)), "Conv"),
        (lambda f: conv(f, f.Pad("x", [0, 0, 1, 0, 0, 0, 2, 3]), strides=[2, 2]), "Conv"),
        (lambda f: f.Relu(f.Add(conv(f, y := conv(f)), y)), "Conv Conv"),
        (lambda f: f.Relu(batch_norm(f, f.Relu(conv(f)))), "Conv Conv"),
        (lambda f: f.Add(conv(f), normal(8)), "Conv Add"),
        (lambda f: f.Relu(f.ConvTranspose(conv(f), FILTERS, strides=[2, 3])), "Conv ConvTranspose"),
        (lambda f: f.MaxPool(conv(f), kernel_shape=[2, 3]), "Conv MaxPool"),
        (lambda f: f.Mul(y := conv(f), f.Sigmoid(f.GlobalAveragePool(y))), "Conv GlobalAveragePool Sigmoid Mul"),
        (lambda f: f.Concat(*f.Split(conv(f), axis=1, outputs=2)[::-1], axis=-3), "Conv Split Concat"),
        (lambda f: f.Slice(conv(f), [1, 2], [5, 7], [1, 3]), "Conv Slice"),
        (lambda f: f.Pad(conv(f), [0, 0, 1, 2, 0, 0, 3, 0], mode="reflect"), "Conv Pad"),
        (lambda f: f.Resize(conv(f), None, [1.0, 1.0, 2.0, 1.5], mode="linear"), "Conv Resize"),
        (lambda f: f.ReduceMean(conv(f), axes=[2]), "Conv ReduceMean"),
    ],
)
def test_a_convolutional_region_is_fused_and_converted_only_at_its_edges(build, inside):
    check(build, {"x": IMAGE}, f"Transpose {inside} Transpose", tolerance=3e-5)


def test_batch_normalization_is_not_folded_across_an_activation():
    f = Formula()
    y = f.BatchNormalization(f.Relu(f.Conv("x", [[[[1.0]]]])), [1.0], [1.0], [0.0], [1.0], epsilon=0.0)
    feeds = {"x": np.float32([[[[-1, 2]]]])}
    assert run(f.model(feeds, y), feeds)[0].ravel().tolist() == [1, 3]


@pytest.mark.parametrize(("before", "after"), [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize(
    ("sizes", "kernel", "geometry"),
    [
        ((1, 7, 9), (3, 3), {"pads": [1] * 4}),
        ((2, 131, 70), (3, 3), {"pads": [1] * 4}),
        ((1, 203, 101), (5, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 190, 150), (2, 1), {"strides": [3, 1], "dilations": [4, 1], "pads": [31, 0, 40, 2]}),
        ((1, 30001), (7,), {"pads": [6, 0]}),
        ((1, 40, 20, 30), (3, 3, 3), {"pads": [1] * 6}),
        ((0, 5, 5), (3, 3), {}),
    ],
)
def test_a_separable_block_is_one_node_with_the_bits_of_its_convolutions(before, after, sizes, kernel, geometry):
    f, point = Formula(), [1] * len(kernel)
    feeds = {"x": normal(sizes[0], 8 if before else 72, *sizes[1:])}
    y = f.Relu(f.Conv("x", normal(72, 8, *point), normal(72))) if before else "x"
    y = f.Conv(y, normal(72, 1, *kernel), normal(72, seed=1), group=72, **geometry)
    y = f.Conv(f.HardSwish(y), normal(8, 72, *point)) if after else y
    if before == after and kernel == (3, 3) and geometry:
        y = f.Add(y, "x")
    proto = f.model(free_shapes(feeds), y)
    assert [name for name in operators_run(proto, feeds) if "Conv" in name] == ["whimbrel.SeparableConv"]
    expected = run(proto, feeds, disabled_passes=["fuse_separable"])
    for threads in (1, 3):
        np.testing.assert_array_equal(run(proto, feeds, intra_op_num_threads=threads), expected, strict=True)


def test_weights_on_the_left_between_two_transposes_are_packed_on_the_right():
    def build(f):
        columns = f.MatMul(normal(40, 24, seed=3), f.Transpose("x", perm=[0, 2, 1]))
        return f.Relu(f.Add(f.Transpose(columns, perm=[0, 2, 1]), normal(40, seed=4)))

    check(build, {"x": X}, "MatMul")
