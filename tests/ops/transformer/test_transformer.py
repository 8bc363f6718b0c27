"""The com.microsoft operators of transformers against ONNX Runtime, and bad input to every attention operator."""

import numpy as np
import pytest

import graphs
import whimbrel
from graphs import (
    assert_close,
    assert_matches_ort,
    declare,
    free_shapes,
    graph,
    model,
    node,
    normal,
    operators_run,
    run,
    run_op,
    run_ort,
    single,
)


def case(op, *arrays, **arguments):
    return pytest.param(op, arrays, arguments, id=f"{op}-{'-'.join(arguments)}")


def ms(op, *arrays, **arguments):
    return case(f"com.microsoft.{op}", *arrays, **arguments)


def i32(values):
    return np.array(values, np.int32)


def flags(*shape):
    mask = (normal(*shape) > -0.5).astype(np.int32)
    mask[..., 0] = 1
    return mask


X, Y, Z = (normal(2, 5, 32, seed=seed) for seed in range(3))
ROW, ROW2, ROW3 = (normal(32, seed=seed) for seed in range(3))
PROJECTION = (X, normal(32, 96) / 6, normal(96))
COS, SIN = np.cos(normal(20, 8)), np.sin(normal(20, 8))
PAST = (normal(2, 2, 3, 16), normal(2, 2, 3, 16, seed=1))
BUFFER = (normal(2, 2, 12, 16), normal(2, 2, 12, 16, seed=1))
LONG = normal(2, 7, 32)
IDS = i32([[1, 2, 3], [9, 0, 4]])
TABLES = (normal(10, 32), normal(4, 32), normal(2, 32), ROW, ROW2)
FIXED = {"constant": range(2, 7)}
IMAGE = (normal(1, 3, 6, 6), normal(4, 3, 3, 3), normal(4))


def gqa(length, lasts, total, *rest, past=(None, None), packed=False, outputs=3, **attributes):
    parts = [normal(len(lasts), length, 64), normal(len(lasts), length, 32), normal(len(lasts), length, 32, seed=1)]
    qkv = (np.concatenate(parts, -1), None, None) if packed else parts
    arrays = (*qkv, *past, i32(lasts), i32(total), *rest)
    return ms("GroupQueryAttention", *arrays, outputs=outputs, num_heads=4, kv_num_heads=2, **attributes)


def quantized(bits, kind, scales):
    dtype, depth = (np.int8, 16) if bits == 8 else (np.uint8, 8)
    past = [np.random.default_rng(seed).integers(0, 256, (2, 2, 3, depth)).astype(dtype) for seed in range(2)]
    options = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    return gqa(1, [3, 3], 4, *[None] * 5, scales, scales * 2, past=past, **options)


VALID = [
    quantized(8, "PER_TENSOR", np.float32([0.01])),
    quantized(8, "PER_CHANNEL", abs(normal(1, 2, 1, 16)) / 50),
    quantized(4, "PER_TENSOR", np.float32([0.3])),
    gqa(1, [3, 8], 9, COS, SIN, past=PAST, local_window_size=3, sliding_window_cache=1, do_rotary=1),
    gqa(1, [4, 8], 9, None, None, None, normal(2, 1, 1, 9), past=PAST, local_window_size=2, sliding_window_cache=1),
    gqa(5, [4, 4], 5, past=PAST, local_window_size=3, sliding_window_cache=1),
    gqa(4, [10], 11, past=[part[:1] for part in PAST], local_window_size=2, sliding_window_cache=1),
    ms("Attention", *PROJECTION, num_heads=2),
    ms("Attention", *PROJECTION, num_heads=4, unidirectional=1, scale=0.1, constant=(1, 2)),
    ms("Attention", *PROJECTION, i32([5, 2]), num_heads=2),
    ms("Attention", *PROJECTION, i32([5, 4, 1, 2]), num_heads=2, mask_filter_value=-3.0),
    ms("Attention", *PROJECTION, flags(2, 5), None, normal(1, 2, 5, 5), num_heads=2),
    ms("Attention", *PROJECTION, flags(2, 5, 5), num_heads=2, unidirectional=1),
    ms("Attention", *PROJECTION, i32([[0], [1]]), num_heads=2),
    ms("Attention", *PROJECTION, flags(2, 8), np.stack(PAST), num_heads=2, unidirectional=1, outputs=2),
    ms("Attention", *PROJECTION, num_heads=2, outputs=2),
    ms("Attention", *PROJECTION, num_heads=2, qkv_hidden_sizes=[24, 24, 48]),
    ms("MultiHeadAttention", X, Y, Z, num_heads=2),
    ms("MultiHeadAttention", X, LONG, normal(2, 7, 16), normal(80), flags(2, 7), num_heads=2, constant=(3,)),
    ms("MultiHeadAttention", X, Y, Z, normal(96), i32([5, 3]), normal(2, 1, 5, 5), num_heads=2, scale=0.2),
    ms("MultiHeadAttention", X, *PAST, normal(96), num_heads=2),
    ms("MultiHeadAttention", X, Y, Z, None, flags(2, 5, 5), num_heads=2, outputs=3),
    ms("MultiHeadAttention", X, Y, Z, normal(96), flags(2, 8), None, *PAST, num_heads=2, unidirectional=1, outputs=3),
    ms("MultiHeadAttention", X[:, :1], Y[:, :1], Z[:, :1], None, None, None, *PAST, num_heads=2, outputs=3),
    ms("MultiHeadAttention", X, Y, Z, None, None, normal(2, 2, 5, 8), *PAST, num_heads=2, outputs=4),
    gqa(5, [4, 4], 5),
    gqa(5, [4, 4], 5, packed=True, softcap=1.5, scale=0.3),
    gqa(9, [8, 8], 9, local_window_size=3),
    gqa(5, [4, 4], 5, causal=0),
    gqa(5, [4, 2], 5, COS, SIN, do_rotary=1),
    gqa(5, [4, 4], 5, COS, SIN, np.tile(np.arange(3, 8), (2, 1)), do_rotary=1, rotary_interleaved=1),
    gqa(5, [4, 4], 5, COS, SIN, np.arange(10).reshape(2, 5)[:, ::-1].copy(), do_rotary=1),
    gqa(1, [3, 3], 4, COS, SIN, past=PAST, packed=True, do_rotary=1),
    gqa(1, [3, 1], 4, COS, SIN, np.array([[7], [2]]), past=PAST, do_rotary=1),
    gqa(1, [6, 4], 7, past=BUFFER, local_window_size=2),
    gqa(3, [7], 8, COS, SIN, past=[part[:1] for part in BUFFER], do_rotary=1),
    gqa(1, [3, 3], 4, None, None, None, normal(1, 4, 1, 4), past=PAST),
    gqa(5, [4, 4], 5, None, None, None, None, normal(4)),
    gqa(5, [4, 4], 5, smooth_softmax=1),
    gqa(5, [4, 4], 5, outputs=4, qk_output=2),
    gqa(5, [4, 4], 5, outputs=4, qk_output=1),
    gqa(5, [4, 4], 5, None, None, None, normal(2, 1, 5, 5), outputs=4, qk_output=1, softcap=1.0),
    ms("RotaryEmbedding", X, np.array([3]), COS, SIN),
    ms("RotaryEmbedding", X, np.arange(10).reshape(2, 5), COS, SIN, interleaved=1),
    ms("RotaryEmbedding", PAST[0], np.arange(6).reshape(2, 3), COS, SIN),
    ms("RotaryEmbedding", X, np.array([0]), COS[:, :3], SIN[:, :3], num_heads=2, rotary_embedding_dim=6),
    ms("EmbedLayerNormalization", IDS, IDS % 2, *TABLES, i32([[1, 1, 1], [1, 0, 0]]), outputs=2, **FIXED),
    ms("EmbedLayerNormalization", IDS, None, *TABLES[:2], None, ROW, ROW2, None, i32([[3, 1, 0]]), outputs=3, **FIXED),
    ms("SkipLayerNormalization", X, Y, ROW),
    ms("SkipLayerNormalization", X, Y[0], ROW, ROW2, ROW3, epsilon=0.1),
    ms("SkipSimplifiedLayerNormalization", X, Y[:1], ROW, ROW2, epsilon=0.1),
    case("SimplifiedLayerNormalization", X, ROW, outputs=2, epsilon=0.1),
    case("SimplifiedLayerNormalization", X, Y[0], axis=1),
    ms("Gelu", X),
    ms("BiasGelu", X, ROW),
    ms("FastGelu", X),
    ms("FastGelu", X, ROW),
    ms("QuickGelu", X),
    ms("QuickGelu", X, alpha=1.0),
    ms("FusedMatMul", X, Y, transB=1, alpha=0.5),
    ms("FusedMatMul", X, Y, transA=1),
    ms("FusedMatMul", X, ROW, transB=1),
    ms("FusedMatMul", X, Y, transBatchA=1, transBatchB=1, transB=1),
    ms("FusedGemm", X[0], Y[0], normal(5), transB=1, activation="Relu"),
    ms("FusedGemm", X[0], Y[0], transA=1, alpha=0.5, activation="LeakyRelu", activation_alpha=0.2),
    ms("FusedGemm", X[0], Y[0], transA=1, activation="Selu", activation_alpha=0.2, activation_gamma=2.0),
    ms("FusedGemm", X[0], Y[0], transA=1, activation="ScaledTanh", activation_alpha=0.2, activation_beta=0.3),
    ms("FusedConv", *IMAGE, activation="Relu", pads=[1, 1, 1, 1]),
    ms("FusedConv", *IMAGE, normal(1, 4, 4, 4), activation="Clip", activation_params=[-1.0, 2.0], constant=(1, 2)),
    ms("FusedConv", *IMAGE[:2], activation="HardSigmoid", activation_params=[0.1, 0.4], strides=[2, 2]),
]


@pytest.mark.parametrize(("op", "arrays", "arguments"), VALID)
def test_matches_onnxruntime(op, arrays, arguments):
    proto, feeds = single(op, *arrays, **arguments)
    if len(proto.graph.output) == 4:  # ONNX Runtime cannot infer the type of the scores.
        proto.graph.output[3].CopyFrom(declare("y3", (np.float32, None)))
    assert_matches_ort(proto, feeds)


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_a_skip_normalization_also_gives_its_sum(op):
    proto, feeds = single(f"com.microsoft.{op}", X, Y, ROW, ROW2, outputs=4)
    proto.graph.node[0].output[1:3] = ["", ""]
    del proto.graph.output[1:3]
    assert_close(run(proto, feeds), run_ort(proto, feeds))


def test_the_padding_of_a_chunk_changes_neither_its_tokens_nor_the_cache():
    op, arrays, arguments = gqa(4, [5, 7], 12, COS, SIN, *[None] * 7, i32([4, 2]), past=BUFFER, do_rotary=1).values
    proto, feeds = single(op, *arrays, **arguments)
    for ours, expected, lengths in zip(run(proto, feeds), run_ort(proto, feeds), [(4, 2), (6, 8), (6, 8)], strict=True):
        for batch, length in enumerate(lengths):
            assert_close(ours[batch, ..., :length, :], expected[batch, ..., :length, :])


def test_a_buffered_cache_is_read_through_its_beams():
    beams = np.zeros((1, 2, 12), np.int32)
    beams[0, :, :3] = [[1, 0, 1], [0, 0, 1]]
    chosen = [np.stack([part[row, :, [0, 1, 2]].swapaxes(0, 1) for row in beams[0, :, :3]]) for part in BUFFER]
    step = ("com.microsoft.MultiHeadAttention", X[:, :1], Y[:, :1], Z[:, :1], None, None, None)
    expected = run_ort(*single(*step, *chosen, num_heads=2, outputs=3))
    result, keys, _ = run_op(*step, *BUFFER, i32([3]), beams, num_heads=2, outputs=3)
    assert_close(result, expected[0])
    assert_close(keys, np.concatenate([BUFFER[0][:, :, :3], expected[1][:, :, 3:], BUFFER[0][:, :, 4:]], 2))


def test_the_subgraphs_of_flex_attention_read_outer_values():
    q, k, bias, gate = normal(2, 4, 3, 16), PAST[0], normal(3, 3), normal(4, 1, 1)
    scores = {"scores": (np.float32, None)}
    mods = {
        "score_mod": graph([node("Add", "scores bias", "result")], scores, "result"),
        "prob_mod": graph([node("Mul", "scores gate", "result")], scores, "result"),
    }
    feeds = {"q": q, "k": k, "bias": bias, "gate": gate}
    flex = node("ai.onnx.preview.FlexAttention", "q k k", "y", **mods)
    k = k.repeat(2, axis=1)
    weights = np.exp(q @ k.swapaxes(2, 3) / 4 + bias)
    expected = weights / weights.sum(-1, keepdims=True) * gate @ k
    assert_close(run(model([flex], free_shapes(feeds), "y", domains={"ai.onnx.preview": 1}), feeds), [expected])


def test_the_projection_of_attention_takes_its_bias():
    proto, feeds = single("com.microsoft.Attention", *PROJECTION, num_heads=2, constant=(1, 2))
    assert len(operators_run(proto, feeds)) == 2


def test_attention_in_double_keeps_its_precision():
    q, k, v = (normal(1, 2, 3, 4, seed=seed, dtype=np.float64) for seed in range(3))
    weights = np.exp(q @ k.swapaxes(2, 3) / 2)
    assert_close(run_op("Attention", q, k, v, opset=23), weights / weights.sum(-1, keepdims=True) @ v, 1e-14)


HEADS = PAST[0]
BAD = {
    "does not divide into 5 heads": ms("Attention", *PROJECTION, num_heads=5),
    "no number of heads": ms("Attention", *PROJECTION, num_heads=0),
    "widths of Q, K and V": ms("Attention", *PROJECTION, num_heads=2, qkv_hidden_sizes=[32, 32, 64]),
    "keys from 0 to 6": ms("Attention", *PROJECTION, i32([6, 1]), num_heads=2),
    "keys from -1 to 5": ms("Attention", *PROJECTION, i32([5, 5, -1, 0]), num_heads=2),
    "3 positions": ms("Attention", *PROJECTION, i32([1, 1, 1]), num_heads=2),
    "the mask has shape": ms("Attention", *PROJECTION, flags(2, 4), num_heads=2),
    "a cache has shape": ms("Attention", *PROJECTION, None, np.stack(PAST), num_heads=4, outputs=2),
    "attention_bias has shape": ms("MultiHeadAttention", X, Y, Z, None, None, normal(2, 2, 5, 4), num_heads=2),
    "numbers of keys and of values": ms("MultiHeadAttention", X, Y, LONG, num_heads=2),
    "given together": ms("MultiHeadAttention", X, Y, Z, None, None, None, HEADS, num_heads=2),
    "leaves no room": ms("MultiHeadAttention", X, Y, Z, None, None, None, *BUFFER, i32([8]), num_heads=2),
    "cache_indirection holds 2": ms(
        "MultiHeadAttention", X, Y, Z, None, None, None, *BUFFER, i32([1]), i32(np.full((1, 2, 12), 2)), num_heads=2
    ),
    "cannot hold a window of 4": gqa(1, [3, 3], 4, past=PAST, local_window_size=4, sliding_window_cache=1),
    "a cache's scales": quantized(8, "PER_CHANNEL", np.float32([0.01])),
    "does not fit 3 new tokens": gqa(2, [5, 5], 6, *[None] * 9, i32([3, 2]), past=BUFFER),
    "seqlens_k holds -1": gqa(5, [4, -1], 5),
    "seqlens_k holds 5": gqa(5, [5, 4], 5),
    "seqlens_k holds 6": gqa(1, [6, 3], 7, past=PAST),
    "seqlens_k holds 1": gqa(3, [1, 5], 6, past=PAST),
    "total_sequence_length is": gqa(5, [1, 1], 2),
    "position 20 is outside": gqa(1, [3, 3], 4, COS, SIN, np.array([[20], [0]]), past=PAST, do_rotary=1),
    "16 pairs": gqa(5, [4, 4], 5, normal(9, 16), normal(9, 16), do_rotary=1),
    "position 20": ms("RotaryEmbedding", X, np.array([16]), COS, SIN),
    "position -1": case("RotaryEmbedding", HEADS, COS, SIN, np.full((2, 3), -1), opset=23),
    "numbers of pairs": case("RotaryEmbedding", HEADS, COS[:, :4], SIN[:, :4], np.ones((2, 3), int), opset=23),
    "word 10 is outside": ms("EmbedLayerNormalization", IDS + 1, IDS % 2, *TABLES),
    "segment -1 is outside": ms("EmbedLayerNormalization", IDS, -(IDS % 2), *TABLES),
    "position 4 is outside": ms("EmbedLayerNormalization", i32([[1] * 5]), i32([[1] * 5]), *TABLES),
    "nonpad_kv_seqlen holds 4": case("Attention", HEADS, HEADS, HEADS, None, None, None, np.array([4, 1]), opset=24),
    "3 query heads cannot share 2": case("Attention", normal(2, 3, 3, 16), HEADS, HEADS, opset=23),
    "needs an attribute": case("Attention", X, Y, Z, opset=23),
    "group_indices holds 2": case("GroupedMatMul", X[0], normal(2, 32, 3), np.full((5, 1), 2), opset=29),
    "the key has shape": case(
        "LinearAttention", X, LONG, Z, q_num_heads=2, kv_num_heads=2, update_rule="linear", outputs=2, opset=27
    ),
    "past_state has shape": case("CausalConvWithState", X, normal(5, 1, 3), None, normal(2, 5, 3), outputs=2, opset=27),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input_is_an_error_that_names_the_node_and_the_cause(words):
    op, arrays, arguments = BAD[words].values
    with pytest.raises(whimbrel.Error, match=f"subject.*{words}"):
        run_op(op, *arrays, **arguments)


def test_a_cache_that_is_both_past_and_present_gets_only_its_new_rows():
    shapes = [(1, 1, 64), (1, 1, 32), (1, 1, 32), (1, 2, 8, 16), (1, 2, 8, 16)]
    arrays = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    arguments = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2}
    proto, feeds = graphs.single("com.microsoft.GroupQueryAttention", *arrays, i32([3]), i32(4), **arguments)
    expected = graphs.run_ort(proto, feeds)
    for cache in arrays[3:]:
        cache[:, :, 3:] = np.nan
    results = [np.empty_like(expected[0]), *arrays[3:]]
    graphs.session(proto).run_into({y.name: r for y, r in zip(proto.graph.output, results, strict=True)}, feeds)
    graphs.assert_close(results[0], expected[0])
    for cache, wanted in zip(results[1:], expected[1:], strict=True):
        np.testing.assert_array_equal(cache[:, :, :4], wanted[:, :, :4])
        assert np.isnan(cache[:, :, 4:]).all()


@pytest.mark.parametrize("inside_if", [False, True])
@pytest.mark.parametrize("op", ["GroupQueryAttention", "MultiHeadAttention"])
def test_a_bound_cache_is_updated_in_place_beside_an_unbound_output(op, inside_if):
    shapes = {"q": (1, 1, 32), "k": (1, 1, 32), "v": (1, 1, 32), "keys": (1, 2, 8, 16), "values": (1, 2, 8, 16)}
    feeds = {name: normal(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    feeds |= {"past": i32([3]), "total": i32(4), "cached": np.array(True)}
    grouped = op == "GroupQueryAttention"
    inputs = "q k v keys values past total" if grouped else "q k v _ _ _ keys values past"
    heads = {"num_heads": 2, "kv_num_heads": 2} if grouped else {"num_heads": 2}
    names = "y new_keys new_values"
    step = node(f"com.microsoft.{op}", inputs, "a b c" if inside_if else names, **heads)
    if inside_if:
        unchanged = [node("Identity", *pair) for pair in [("q", "d"), ("keys", "e"), ("values", "f")]]
        step = node(
            "If", "cached", names, then_branch=graph([step], {}, "a b c"), else_branch=graph(unchanged, {}, "d e f")
        )
    proto = graphs.model([step], graphs.free_shapes(feeds), names)
    expected = graphs.run(proto, feeds)
    # Room for the step's other values, but not for a copy of a cache.
    limits = whimbrel.Limits()
    limits.max_live_bytes = 1 << 20
    session = graphs.session(proto, limits=limits)
    for name in ("keys", "values"):
        feeds[name] = np.concatenate([feeds[name], np.full((1, 2, 1 << 14, 16), np.nan, np.float32)], 2)
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y")
    for name in ("keys", "values"):
        binding.bind_output(f"new_{name}", "cpu", 0, np.float32, feeds[name].shape, feeds[name].ctypes.data)
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu()[0], expected[0])
    for name, wanted in zip(("keys", "values"), expected[1:], strict=True):
        np.testing.assert_array_equal(feeds[name][:, :, :4], wanted[:, :, :4])
        assert np.isnan(feeds[name][:, :, 8:]).all()


def test_a_cache_that_another_branch_reads_is_not_overwritten_early():
    feeds = {"past": normal(1, 4, 3), "new": normal(1, 1, 3), "at": np.array([1]), "cached": np.array(False)}
    updates = graph([node("TensorScatter", "past new at", "a"), node("Neg", "new", "b")], {}, "a b")
    reads = graph([node("Exp", "past", "c"), node("Sub", "c past", "d")], {}, "c d")
    proto = graphs.model(
        [node("If", "cached", "present y", then_branch=updates, else_branch=reads)], feeds, "present y", opset=24
    )
    expected = graphs.run(proto, feeds)
    buffers = {"present": feeds["past"], "y": np.empty_like(feeds["past"])}
    graphs.session(proto).run_into(buffers, feeds)
    assert_close(list(buffers.values()), expected)


@pytest.mark.parametrize("reads_past_afterwards", [False, True])
def test_scattering_into_the_caller_s_cache_keeps_it_whole_for_other_readers_and_on_failure(reads_past_afterwards):
    f = graphs.Formula(24)
    feeds = {"past": normal(2, 4, 3), "new": normal(2, 1, 3), "at": np.array([1, 4])}
    present = f.TensorScatter("past", "new", "at")
    other = f.Sub(present, "past" if reads_past_afterwards else 0.0)
    session = graphs.session(f.model(graphs.free_shapes(feeds), present, other))
    buffers = {present: feeds["past"], other: np.empty((2, 4, 3), np.float32)}
    with pytest.raises(whimbrel.InvalidArgument, match="do not fit"):
        session.run_into(buffers, feeds)
    np.testing.assert_array_equal(feeds["past"], normal(2, 4, 3))
    feeds["at"] = np.array([1, 3])
    expected = session.run(None, feeds)
    session.run_into(buffers, feeds)
    graphs.assert_close(list(buffers.values()), expected)


def test_a_bound_sliding_window_gives_what_a_copied_one_does_and_grows_in_place_until_it_evicts():
    sizes = {"num_heads": 2, "kv_num_heads": 2, "local_window_size": 3, "sliding_window_cache": 1}
    step = node("com.microsoft.GroupQueryAttention", "q k v keys values past total", "y new_keys new_values", **sizes)
    bound = {name: np.full((1, 2, 6, 16), 7, np.float32) for name in ("keys", "values")}
    copied = {name: array.copy() for name, array in bound.items()}
    for count in range(12):
        feeds = {name: normal(1, 1, 32, seed=3 * count + i) for i, name in enumerate("qkv")}
        feeds |= {"past": i32([count]), "total": i32(count + 1)}
        proto = graphs.model([step], graphs.free_shapes(feeds | bound), "y new_keys new_values")
        expected, copied["keys"], copied["values"] = graphs.run_ort(proto, feeds | copied)
        y = np.empty_like(expected)
        graphs.session(proto).run_into(
            {"y": y, "new_keys": bound["keys"], "new_values": bound["values"]}, feeds | bound
        )
        assert_close(y, expected)
        assert (bound["keys"][:, :, -1] == 7).all() == (count < 5)
