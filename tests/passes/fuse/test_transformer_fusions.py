"""The spellings around attention are fused where that is valid, and give ONNX Runtime's result either way."""

import numpy as np
import pytest

from graphs import Formula, assert_matches_ort, free_shapes, normal, operators_run, run

LOWEST = float(np.finfo(np.float32).min)
QKV = {"q": normal(2, 4, 70, 8), "k": normal(2, 4, 70, 8, seed=1), "v": normal(2, 4, 70, 8, seed=2)}


def check(build, feeds, expected, inputs=None):
    f = Formula(18)
    proto = f.model(inputs or feeds, build(f))
    assert_matches_ort(proto, feeds)
    assert [op.removeprefix("whimbrel.") for op in operators_run(proto, feeds)] == expected.split()


def attention(f, mask=None, k="k", v="v", guard=False):
    scores = f.MatMul("q", f.Transpose(k, perm=[0, 1, 3, 2]))
    weights = f.Softmax(scores if mask is None else f.Add(scores, mask))
    return f.MatMul(f.Where(f.IsNaN(weights), 0.0, weights) if guard else weights, v)


@pytest.mark.parametrize(("name", "value"), [("q", np.nan), ("k", np.nan), ("mask", np.inf), ("v", np.inf)])
def test_the_guard_gives_weights_of_zero_to_every_row_that_is_nan(name, value):
    feeds = {key: array.copy() for key, array in QKV.items()} | {"mask": normal(2, 1, 70, 70)}
    feeds["mask"][:, :, 5] = -np.inf
    feeds["q"][1, 0, 9] = np.nan
    feeds[name][1, 0, 3, 2] = value
    check(lambda f: attention(f, "mask", guard=True), feeds, "Attention")


def test_attention_with_its_heads_flattened_into_the_batch_is_one_node():
    def build(f):
        q, k, v = (f.Reshape(name, [8, 70, 8]) for name in "qkv")
        scores = f.Div(f.MatMul(q, f.Transpose(k, perm=[0, 2, 1])), 3.0)
        masked = f.Reshape(f.Add(f.Reshape(scores, [2, 4, 70, 70]), "mask"), [8, 70, 70])
        weights = f.Reshape(f.Reshape(f.Softmax(masked), [2, 4, 70, 70]), [8, 70, 70])
        return f.Reshape(f.MatMul(weights, v), [2, 4, 70, 8])

    check(build, QKV | {"mask": normal(2, 1, 70, 70)}, "Attention")


def test_factors_that_were_flattened_from_other_sizes_stay_flat():
    feeds = {"a": normal(2, 3, 4, 5), "b": normal(3, 2, 5, 4)}
    check(lambda f: f.MatMul(f.Reshape("a", [6, 4, 5]), f.Reshape("b", [6, 5, 4])), feeds, "Reshape Reshape MatMul")


@pytest.mark.parametrize(("shape", "expected"), [([2, 3, 6], "MatMul"), ([3, 2, 6], "Reshape MatMul Reshape Relu")])
def test_a_product_of_flattened_rows_keeps_its_epilogue(shape, expected):
    def build(f):
        return f.Relu(f.Reshape(f.Gemm(f.Reshape("x", [-1, 5]), normal(5, 6), normal(6), alpha=0.5), shape))

    check(build, {"x": normal(2, 3, 5)}, expected)


@pytest.mark.parametrize(
    "product",
    [
        lambda f: f.Add(normal(96), f.MatMul("x", normal(5, 96))),
        lambda f: f.Gemm("x", normal(96, 5), normal(96), transB=1, beta=2.0),
    ],
)
def test_a_product_that_is_split_becomes_a_product_for_each_part(product):
    def build(f):
        gate, value, rest = f.Split(product(f), axis=-1, num_outputs=3, outputs=3)
        return f.Sub(f.Mul(f.Relu(gate), value), rest)

    check(build, {"x": normal(3, 5)}, "MatMulGroup Mul Sub")


def repeated(f, name, axis):
    sizes = [2, 2, 2, 70, 8]
    return f.Reshape(f.Expand(f.Unsqueeze(name, [axis]), sizes), [2, 4, 70, 8])


@pytest.mark.parametrize(("axis", "expected"), [(2, "Attention"), (1, "Unsqueeze Expand Reshape " * 2 + "Attention")])
def test_repeated_heads_are_shared_and_tiled_ones_are_not(axis, expected):
    feeds = QKV | {name: QKV[name][:, :2].copy() for name in "kv"}
    check(lambda f: attention(f, k=repeated(f, "k", axis), v=repeated(f, "v", axis)), feeds, expected)


@pytest.mark.parametrize("penalty", [LOWEST, -np.inf, -10000.0, -2.0])
@pytest.mark.parametrize("inverted", [False, True])
def test_a_mask_that_is_chosen_by_a_condition_is_read_as_that(penalty, inverted):
    distance = np.arange(70)[:, None] - np.arange(70)
    keep = np.stack([abs(distance) < 9, normal(70, 70) > 0])[:, None]
    # A row without keys, where the rounding of scores beside a penalty of -10000 would decide the result.
    keep[0, 0, 60] = penalty == -10000

    def build(f):
        return attention(f, f.Where("keep", penalty, 0.0) if inverted else f.Where("keep", 0.0, penalty))

    check(build, QKV | {"keep": keep != inverted}, "Attention")


def test_a_long_window_that_the_heads_share_skips_only_keys_without_weight():
    distance = np.arange(0, 700, 10)[:, None] - np.arange(700)
    keep = np.stack([abs(distance) < 30, distance > 0])[:, None]
    feeds = {"q": QKV["q"], "k": normal(2, 4, 700, 8), "v": normal(2, 4, 700, 3), "keep": keep}
    check(lambda f: attention(f, f.Where("keep", 0.0, LOWEST)), feeds, "Attention")


@pytest.mark.parametrize(("start", "expected"), [(0, "Attention"), (-1, None)])
def test_a_mask_of_the_keys_is_not_stretched_over_the_queries(start, expected):
    def build(f):
        length = f.Add(f.Gather(f.Shape("q"), 2), start)
        always = f.GreaterOrEqual(f.Unsqueeze(f.Range(start, length, 1), [0, 1, 3]), 0)
        return attention(f, f.Where(f.And(f.And(np.True_, always), "keep"), 0.0, LOWEST))

    feeds = QKV | {"keep": normal(2, 1, 1, 70) > 0}
    expected = expected or "Shape PickSizes Add Range Unsqueeze GreaterOrEqual And Attention"
    check(build, feeds, expected, free_shapes(feeds))


@pytest.mark.parametrize("compare", ["Less", "LessOrEqual"])
def test_a_sliding_window_is_one_node(compare):
    extremes = np.iinfo(np.int64)
    positions = np.array([*range(-20, 20), extremes.min + 30, extremes.max - 30])
    feeds = {"a": positions[:, None], "b": positions[:40]}
    check(lambda f: getattr(f, compare)(f.Abs(f.Sub("a", "b")), 3), feeds, "Near")


@pytest.mark.parametrize("table", [(2, 1, 5, 22), (22,), (1, 3, 5, 22)])
@pytest.mark.parametrize(("cut", "expected"), [(11, "Rotary"), (10, "Transpose Slice Neg Slice Concat Mul Mul Add")])
def test_a_rotary_embedding_is_one_node(cut, expected, table):
    def build(f):
        x = f.Transpose("x", perm=[0, 2, 1, 3])
        turned = f.Concat(f.Neg(f.Slice(x, [cut], [2**62], [-1])), f.Slice(x, [0], [cut], [3], [1]), axis=-1)
        return f.Add(f.Mul(x, "cos"), f.Mul("sin", turned))

    check(build, {"x": normal(1, 5, 3, 22), "cos": normal(*table), "sin": normal(*table, seed=1)}, expected)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("shape", [(1, 4, 5), (3, 4, 1), (5,)])
def test_indices_are_not_expanded_to_be_gathered_with(shape, axis):
    feeds = {"x": normal(3, 4, 6), "indices": np.random.default_rng(0).integers(-3, 3, shape)}
    check(lambda f: f.GatherElements("x", f.Expand("indices", [3, 4, 5]), axis=axis), feeds, "GatherElements")


@pytest.mark.parametrize(("queries", "keys", "value_batch"), [(1, 7, 2), (50, 700, 2), (5, 0, 2), (5, 9, 1)])
def test_an_attention_that_returns_its_weights_is_one_node_unless_its_values_broadcast(queries, keys, value_batch):
    f = Formula()
    mask = np.where(np.arange(keys) < 5, 0, -np.inf).astype(np.float32)
    feeds = {"q": normal(2, 3, queries, 8), "k": normal(2, 3, 8, keys), "v": normal(value_batch, 3, keys, 4), "m": mask}
    weights = f.Softmax(f.Add(f.MatMul("q", "k"), "m"))
    proto = f.model(feeds, f.Transpose(f.MatMul(weights, "v"), perm=[0, 2, 1, 3]), weights)
    assert_matches_ort(proto, feeds)
    assert (operators_run(proto, feeds) == ["whimbrel.Attention"]) == (value_batch == 2)


def test_a_position_bias_and_a_mask_are_added_once_and_attention_is_one_node():
    def build(f):
        scores = f.Div(f.MatMul("q", f.Transpose("k", perm=[0, 1, 3, 2])), 3.0)
        return f.MatMul(f.Softmax(f.Add(f.Add(scores, "bias"), "mask")), "v")

    mask = np.where(normal(2, 1, 1, 70) > 0, LOWEST, 0).astype(np.float32)
    check(build, QKV | {"bias": normal(1, 4, 70, 70), "mask": mask}, "Add Attention")


@pytest.mark.parametrize("images", [1, 3])
def test_the_masks_of_shifted_windows_join_the_bias(images):
    f = Formula(18)
    scores = f.Add(f.MatMul("q", f.Transpose("k", perm=[0, 1, 3, 2])), normal(1, 2, 9, 9))
    masks = np.where(normal(1, 4, 1, 9, 9) > 0, -100, 0).astype(np.float32)
    masked = f.Reshape(f.Add(f.Reshape(scores, [-1, 4, 2, 9, 9]), masks), [-1, 2, 9, 9])
    feeds = {name: normal(4 * images, 2, 9, 8, seed=seed) for seed, name in enumerate("qkv")}
    proto = f.model(feeds, f.MatMul(f.Softmax(masked), "v"))
    assert_matches_ort(proto, feeds)
    assert operators_run(proto, feeds) == ["whimbrel.Attention"]


def appending(past, queries, kv_heads, reads_early=False):
    f = Formula(18)
    keys, values = f.Concat("past_k", "k", axis=2), f.Concat("past_v", "v", axis=-2)
    q = f.Mul("q", f.ReduceMax(keys)) if reads_early else "q"
    result = f.MatMul(f.Softmax(f.MatMul(q, f.Transpose(keys, perm=[0, 1, 3, 2]))), values)
    lengths = {"past_k": past, "past_v": past, "k": queries, "v": queries}
    feeds = {name: normal(2, kv_heads, length, 8, seed=i) for i, (name, length) in enumerate(lengths.items())}
    feeds["q"] = normal(2, 4, queries, 8)
    return f.model(free_shapes(feeds), result, keys, values), feeds


@pytest.mark.parametrize(("past", "queries"), [(0, 1), (0, 9), (1, 1), (200, 1), (127, 3), (30, 9), (5, 0)])
@pytest.mark.parametrize("kv_heads", [1, 4])
def test_attention_appends_to_concat_caches_and_leaves_the_callers_arrays_alone(past, queries, kv_heads):
    proto, feeds = appending(past, queries, kv_heads)
    before = {name: array.copy() for name, array in feeds.items()}
    for fused, plain in zip(run(proto, feeds), run(proto, feeds, disabled_passes=["fuse_caches"]), strict=True):
        np.testing.assert_array_equal(fused, plain, strict=True)
    if queries > 0:
        assert_matches_ort(proto, feeds)
    assert operators_run(proto, feeds) == ["whimbrel.Attention"]
    np.testing.assert_equal(feeds, before)


def test_a_mask_that_is_cut_to_the_keys_needs_only_their_shape():
    f = Formula(18)
    keys, values = f.Concat("past_k", "k", axis=2), f.Concat("past_v", "v", axis=2)
    mask = f.Slice("mask", [0], f.Gather(f.Shape(keys), [2]), [3])
    scores = f.Add(f.MatMul("q", f.Transpose(keys, perm=[0, 1, 3, 2])), mask)
    feeds = appending(5, 1, 4)[1] | {"mask": normal(2, 1, 1, 9)}
    proto = f.model(free_shapes(feeds), f.MatMul(f.Softmax(scores), values), keys, values)
    assert_matches_ort(proto, feeds)
    assert "Concat" not in operators_run(proto, feeds)


def test_a_cache_that_is_read_before_attention_keeps_its_concat():
    proto, feeds = appending(5, 1, 4, reads_early=True)
    assert_matches_ort(proto, feeds)
    assert operators_run(proto, feeds).count("Concat") == 2


def test_attention_is_fused_before_a_node_that_shows_its_zeros():
    f = Formula(18)
    feeds = QKV | {"v": QKV["v"] * (np.arange(QKV["v"].shape[-1]) % 2).astype(np.float32)}
    proto = f.model(feeds, f.Sign(attention(f)))
    assert_matches_ort(proto, feeds)
    assert operators_run(proto, feeds) == ["whimbrel.Attention", "Sign"]
