"""A request's answer never depends on who shares its batch."""

import asyncio
import os

import numpy as np
import pytest
from onnx import helper

import graphs
import whimbrel
from encoders import MASKED_POOLINGS, POOLINGS, UNMASKED_POOLINGS, build, padded
from graphs import Formula, assert_close, normal, session
from whimbrel import TensorBatcher

FREE = [None, None, 4]


def batched(model, requests, **options):
    """The results and the diagnostics. The requests come at once, and only a full batch leaves."""
    rows = sum(len(next(iter(feeds.values()))) for feeds in requests)

    async def main():
        settings = {"max_rows": rows, "max_wait": 3600, "max_padding": None} | options
        async with TensorBatcher(model, **settings) as batcher:
            return await asyncio.gather(*map(batcher.run_async, requests)), batcher.diagnostics()

    return asyncio.run(main())


def check(proto, requests, settings=None, **options):
    model = session(proto, **(settings or {}))
    results, diagnostics = batched(model, requests, **options)
    for feeds, result in zip(requests, results, strict=True):
        assert_close(result, model.run(None, feeds), 1e-4)
    return diagnostics


def of_x(formula, shape=FREE):
    f = Formula(18)
    outputs = formula(f)
    return f.model({"x": (np.float32, shape)}, *([outputs] if isinstance(outputs, str) else outputs))


def sequences(*lengths):
    return [{"x": normal(1, length, 4, seed=seed)} for seed, length in enumerate(lengths)]


def texts(*lengths):
    return [padded(n, length=n) | {"x": normal(1, n, 16, seed=seed)} for seed, n in enumerate(lengths)]


def conv(f, x, pads, bias=True):
    return f.Conv(x, normal(4, 4, 3), normal(4) if bias else None, pads=pads)


def channels_first(f):
    return f.Transpose("x", perm=[0, 2, 1])


def lstm(f, **attributes):
    count = 2 if attributes else 1
    steps = f.Transpose("x", perm=[1, 0, 2])
    return f.LSTM(steps, normal(count, 12, 4), normal(count, 12, 3), hidden_size=3, outputs=2, **attributes)


@pytest.mark.parametrize("spelling", [{}, {"as_condition": True}, {"penalty": -1e4, "masks_states": True}])
@pytest.mark.parametrize("pooling", MASKED_POOLINGS)
def test_a_masked_encoder_gets_padded_batches_with_no_option(pooling, spelling):
    diagnostics = check(build(POOLINGS[pooling], **spelling), texts(3, 9, 1, 6))
    assert diagnostics == {
        "mode": "pad",
        "proven": True,
        "node": None,
        "reason": None,
        "padded_runs": 1,
        "stacked_runs": 0,
        "single_runs": 0,
        "checks": 0,
    }


@pytest.mark.parametrize("pooling", UNMASKED_POOLINGS)
def test_an_encoder_that_reads_its_padding_is_only_stacked(pooling):
    diagnostics = check(build(POOLINGS[pooling]), texts(3, 9, 3, 6))
    assert (diagnostics["mode"], diagnostics["stacked_runs"], diagnostics["single_runs"]) == ("stack", 1, 2)


@pytest.mark.parametrize(
    ("formula", "mode", "deciding"),
    [
        (lambda f: f.ReduceSum("x", [1]), "pad", None),
        (lambda f: f.CumSum("x", 1), "pad", None),
        (lambda f: conv(f, channels_first(f), [1, 1]), "pad", None),
        (lambda f: conv(f, conv(f, channels_first(f), [2, 0]), [2, 0]), "pad", None),
        (lambda f: lstm(f)[0], "pad", None),
        (lambda f: f.Reshape(f.Relu(f.Reshape("x", [-1, 4])), f.Shape("x")), "pad", None),
        (lambda f: (f.Relu("x"), f.Identity(normal(7, 2))), "pad", None),
        (lambda f: f.ReduceMean("x", [1]), "stack", "ReduceMean"),
        (lambda f: f.Softmax("x", axis=1), "stack", "Softmax"),
        (lambda f: f.CumSum(f.Exp("x"), 1, reverse=1), "stack", "CumSum"),
        (lambda f: conv(f, conv(f, channels_first(f), [1, 1]), [1, 1]), "stack", "Conv"),
        (lambda f: lstm(f)[1], "stack", "LSTM"),
        (lambda f: lstm(f, direction="bidirectional")[0], "stack", "LSTM"),
        (lambda f: f.Gather("x", -1, axis=1), "stack", "Gather"),
        (lambda f: f.Div("x", f.Cast(f.Shape("x", start=1, end=2), to=1)), "stack", "Cast"),
        (lambda f: f.Reshape("x", [-1, 4]), "stack", "Reshape"),
        (lambda f: f.Sub("x", f.ReduceMean("x", [0])), "apart", "ReduceMean"),
        (lambda f: f.Gather("x", [0]), "apart", "Gather"),
        (lambda f: f.Einsum("x", "x", equation="alc,blc->ab"), "apart", "Einsum"),
        (lambda f: f.Add("x", f.Cast(f.Shape("x", end=1), to=1)), "apart", "Cast"),
        (lambda f: f.Range(0, f.Gather(f.Shape("x"), 0), 1), "apart", "Range"),
        (lambda f: f.NonZero("x"), "apart", "NonZero"),
        (lambda f: f.MaxPool(channels_first(f), kernel_shape=[2], outputs=2), "apart", "MaxPool"),
        (lambda f: f.NonMaxSuppression("x", f.Slice(channels_first(f), [0], [1], [1]), [3]), "apart", "NonMax"),
    ],
)
def test_the_graph_decides_and_the_node_is_named(formula, mode, deciding):
    proto = of_x(formula)
    diagnostics = check(proto, sequences(20, 21, 20, 5))
    assert (diagnostics["mode"], diagnostics["proven"]) == (mode, True)
    if deciding:
        (node,) = (node for node in proto.graph.node if node.name == diagnostics["node"])
        assert node.op_type.startswith(deciding) and node.name in diagnostics["reason"]


def test_only_the_axes_that_follow_the_length_are_cut():
    model = session(of_x(lambda f: f.Relu("x"), [None, None, None, 3]))
    with TensorBatcher(model, max_wait=0) as batcher:
        for size in (32, 64):
            batcher.run({"x": normal(1, size, size, 3)})
    results, _ = batched(model, [{"x": normal(1, height, 64, 3)} for height in (64, 60)])
    assert [result[0].shape for result in results] == [(1, 64, 64, 3), (1, 60, 64, 3)]


@pytest.mark.parametrize(
    ("spelling", "mask"), [({}, [0, 0, 0]), ({"penalty": -1e4}, [0, 0, 0]), ({"window": 1}, [1, 0, 0, 0, 0])]
)
def test_a_request_with_a_query_that_sees_no_key_is_not_padded(spelling, mask):
    hidden = {"x": normal(1, len(mask), 16), "mask": np.array([mask], np.float32)}
    diagnostics = check(build(**spelling), [hidden, *texts(9, 7)], {"disabled_passes": ["skip_padded_rows"]})
    assert (diagnostics["padded_runs"], diagnostics["single_runs"]) == (1, 1)


def test_padding_that_overflows_does_not_spoil_an_answer():
    f = Formula(18)
    logarithms = f.Log(f.Gather(np.array([0, 1, 2], np.float32), "ids"))
    proto = f.model({"ids": (np.int64, [None, None])}, f.ReduceSum(f.Mul(logarithms, f.Cast("ids", to=1)), [1]))
    assert check(proto, [{"ids": np.array([[2]])}, {"ids": np.array([[1, 2]])}])["single_runs"] == 1


def test_inputs_of_different_lengths_are_stacked_and_odd_requests_run_alone():
    f = Formula(18)
    proto = f.model({"a": (np.float32, FREE), "b": (np.float32, FREE)}, f.Relu("a"), f.Relu("b"))
    assert check(proto, [{"a": normal(1, 2, 4), "b": normal(1, 5, 4, seed=i)} for i in (0, 1)])["stacked_runs"] == 1
    for rows in ((1, 2), (0, 0)):
        assert check(proto, [{"a": normal(rows[0], 2, 4), "b": normal(rows[1], 2, 4)}], max_rows=9)["single_runs"] == 1


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (lambda f: f.Gather("x", -1, axis=1), {"pad_values": {"x": 0}}, r"padded, because node 'v0_0' \(Gather\)"),
        (lambda f: f.Slice("x", [-1], [2**62], [1]), {"at_least": "pad"}, "padded.*last positions"),
        (lambda f: f.ReduceSum("x", [1]), {"pad_values": {"x": 1}}, "counts the padding in"),
        (lambda f: f.Sub("x", f.ReduceMean("x", [0])), {"at_least": "stack"}, "stacked.*different rows"),
        (lambda f: f.Relu("x"), {"at_least": "join"}, "at_least"),
    ],
)
def test_asking_for_what_the_graph_proves_wrong_is_refused(formula, options, message):
    with pytest.raises(whimbrel.InvalidArgument, match=message):
        TensorBatcher(session(of_x(formula)), **options)


def test_what_is_asked_for_and_unproven_is_checked_at_first_and_then_now_and_then():
    diagnostics = check(build(POOLINGS["last real"]), texts(3, 5) * 70, at_least="pad", max_rows=2)
    assert (diagnostics["mode"], diagnostics["proven"]) == ("pad", False)
    assert (diagnostics["padded_runs"], diagnostics["checks"], diagnostics["single_runs"]) == (70, 9, 18)


def test_requests_run_apart_from_the_first_difference():
    diagnostics = check(build(POOLINGS["plain sum"]), texts(3, 5) * 3, at_least="pad", max_rows=2)
    assert (diagnostics["mode"], diagnostics["padded_runs"]) == ("apart", 1)
    assert "differed" in diagnostics["reason"] and "ReduceSum" in diagnostics["reason"]


def test_an_unproven_output_gets_the_shape_that_it_has_alone():
    lengths = [41, 42] * 9 + [40, 45, 9, 2]
    proto = of_x(lambda f: f.Slice("x", [0], [999], [1], [4]))
    assert check(proto, sequences(*lengths), at_least="pad", max_rows=2)["padded_runs"] == 11


def quantized(f):
    codes, scale, zero = f.DynamicQuantizeLinear("x", outputs=3)
    product = f.Cast(f.MatMulInteger(codes, np.ones((4, 4), np.int8), zero), to=1)
    return f.Mul(product, f.Mul(scale, 0.5))


def in_a_function(proto):
    graph = proto.graph
    names = [*(tensor.name for tensor in graph.initializer), "x"]
    outputs = [graph.output[0].name]
    proto.functions.append(helper.make_function("own", "F", names, outputs, graph.node, proto.opset_import))
    proto.opset_import.append(helper.make_opsetid("own", 1))
    del graph.node[:]
    graph.node.append(graphs.node("own.F", names, outputs))
    return proto


@pytest.mark.parametrize(
    ("proto", "per_row", "mode"),
    [
        (of_x(quantized), False, "apart"),
        (of_x(quantized), True, "pad"),
        (in_a_function(of_x(quantized)), False, "apart"),
        (of_x(lambda f: f.DynamicQuantizeLinear("x", outputs=3)[0]), True, "apart"),
    ],
)
def test_dynamic_quantization_takes_its_scales_for_each_request(proto, per_row, mode):
    settings = {"per_row_quantization": per_row}
    requests = [{"x": normal(1, 3, 4)}, {"x": normal(1, 3, 4) * 1e4}]
    assert check(proto, requests, settings, at_least="stack")["mode"] == mode
    assert session(proto, **settings).mixes_rows == (mode == "apart")


def test_a_session_of_metadata_alone_proves_as_much():
    proto = build(POOLINGS["mean"])
    runner = session(proto)
    signature = session(proto, load_mode="metadata_only")
    _, diagnostics = batched(signature, texts(3, 5), execute=lambda feeds, options: runner.run(None, feeds, options))
    assert diagnostics["padded_runs"] == 1


def random_model(rng):
    """Steps from [rows, length, 4] to the same, of which some keep rows and positions apart and some do not."""
    f = Formula(18)
    mask = f.Unsqueeze("mask", [2])
    sizes = f.Shape("x")

    def axis():
        return int(rng.choice(3, p=[0.1, 0.5, 0.4]))

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def weights(*shape):
        return normal(*shape, seed=int(rng.integers(99))) / 2

    def over_time(x, step):
        return f.Transpose(step(f.Transpose(x, perm=[0, 2, 1])), perm=[0, 2, 1])

    def attend(x, y):
        scores = f.MatMul(f.Tanh(x), f.Transpose(f.Tanh(y), perm=[0, 2, 1]))
        keys = f.Cast(f.Unsqueeze("mask", [1]), to=9)
        hidden = pick(scores, f.Where(keys, scores, -1e9), f.Add(scores, f.Where(keys, 0.0, -np.inf)))
        return f.MatMul(f.Softmax(hidden), y)

    def count(along):
        return f.Cast(f.Reshape(f.Range(0, f.Gather(sizes, along), 1), [-1, 1, 1] if along == 0 else [-1, 1]), to=1)

    reductions = (f.ReduceSum, f.ReduceSum, f.ReduceMean, f.ReduceMax, f.ReduceMin, f.ReduceL2, f.ReduceLogSumExp)
    steps = [
        lambda x, y: pick(f.Tanh, f.Relu, f.Sigmoid, f.Neg, f.Cos)(x),
        lambda x, y: pick(f.Add, f.Sub, f.Mul, f.Max)(x, pick(y, weights(4))),
        lambda x, y: f.Mul(x, mask),
        lambda x, y: f.Mul(x, pick(mask, f.Sub(1.0, mask), f.Add(mask, 1.0))),
        lambda x, y: f.Where(f.Cast(mask, to=9), x, pick(0.0, 1.0, y)),
        lambda x, y: f.MatMul(x, weights(4, 4)),
        lambda x, y: f.Add(y, pick(*reductions)(pick(x, f.Mul(x, mask)), [axis()])),
        lambda x, y: f.Softmax(pick(x, f.Where(f.Cast(mask, to=9), x, -1e9)), axis=axis()),
        lambda x, y: f.CumSum(x, axis(), reverse=pick(0, 1)),
        lambda x, y: f.Add(y, f.Gather(x, [pick(0, -1)], axis=axis())),
        lambda x, y: f.Add(y, f.Slice(x, *pick(([0], [1]), ([-1], [2**62]), ([0], [2**62])), [axis()])),
        lambda x, y: f.Slice(x, [-1], [-(2**62)], [axis()], [-1]),
        lambda x, y: f.Slice(f.Pad(x, [0, 1, 0, 0, 0, 0]), [0], [-1], [1]),
        lambda x, y: over_time(x, lambda z: f.Conv(z, weights(4, 4, 3), pads=pick([1, 1], [2, 0], [0, 2]))),
        lambda x, y: over_time(x, lambda z: f.MaxPool(z, kernel_shape=[3], pads=[1, 1])),
        lambda x, y: f.Reshape(f.Gemm(f.Reshape(x, [-1, 4]), weights(4, 4), weights(4)), sizes),
        lambda x, y: f.Reshape(f.Transpose(x, perm=pick([1, 0, 2], [0, 2, 1])), sizes),
        lambda x, y: f.Reshape(f.Softmax(f.Reshape(x, pick([0, -1, 2], [0, 0, 2, 2], [-1, 2]))), sizes),
        lambda x, y: f.Slice(f.Concat(x, y, axis=2), [2], [6], [2]),
        lambda x, y: f.Add(x, count(pick(0, 1, 1, 1))),
        lambda x, y: f.Div(x, f.Cast(f.Gather(sizes, axis()), to=1)),
        lambda x, y: f.Expand(f.ReduceSum(f.Mul(x, mask), [1]), sizes),
        attend,
        attend,
    ]
    values = ["x"]
    for _ in range(rng.integers(1, 5)):
        values.append(pick(*steps)(values[-1], pick(*values)))
    order = pick([0, 1, 2], [0, 1, 2], [2, 1, 0], [1, 0, 2])
    return f.model({"x": (np.float32, FREE), "mask": (np.float32, [None, None])}, f.Transpose(values[-1], perm=order))


def random_request(rng):
    rows, length = rng.choice([1, 1, 2]), rng.choice([1, 2, 3, 3, 4, 7])
    mask = rng.random((rows, length)) < rng.choice([1, 1, 0.6])
    return {"x": rng.standard_normal((rows, length, 4), np.float32), "mask": mask.astype(np.float32)}


def test_for_random_graphs_and_requests_batched_equals_alone():
    modes = []
    for seed in range(*map(int, os.environ.get("WHIMBREL_GRAPHS", "0:600").split(":"))):
        rng = np.random.default_rng(seed)
        proto = random_model(rng)
        try:
            modes.append(check(proto, [random_request(rng) for _ in range(6)])["mode"])
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
    assert all(modes.count(mode) > len(modes) / 20 for mode in ("pad", "stack", "apart"))
