"""Where the standard gives an error or nothing and ONNX Runtime gives a result, models rely on that result."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import whimbrel
from graphs import Formula, assert_close, assert_matches_ort, model, node, normal, run, run_op, run_ort, single

ROW = np.float32([[[[1, 2, 3, 4]]]])
LARGEST = 2**63 - 1

CASES = {
    "a window past the end": single("MaxPool", ROW, kernel_shape=[2, 2], strides=[2, 2]),
    "an average past the end": single("AveragePool", ROW, kernel_shape=[2, 2], strides=[2, 2]),
    "a backward slice to the far end": single("Slice", np.arange(3), [-1], [LARGEST], [0], [-1]),
    "the same with constants": single("Slice", np.arange(3), [-1], [LARGEST], [0], [-1], constant=[1, 2, 3, 4]),
    "an empty first part": single("Concat", normal(1, 0, 4), normal(2, 3, 4), axis=1),
    "an empty last part": single("Concat", normal(2, 3, 4), normal(5, 0, 1), axis=1),
    "an empty auto_pad": single("MaxPool", ROW, kernel_shape=[1, 2], auto_pad=""),
    "a stash_type of 0": single("LayerNormalization", normal(2, 4), normal(4), stash_type=0),
    "an empty batch": single("Reshape", normal(0, 30, 8), [0, 30, -1, 4], allowzero=1),
    "a leaf that votes for each class": single(
        "ai.onnx.ml.TreeEnsembleRegressor",
        normal(2, 1),
        n_targets=1,
        nodes_modes=["LEAF"],
        nodes_values=[0.0],
        target_weights=[7.0] * 3,
        **{f"nodes_{name}": [0] for name in ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")},
        **{f"target_{name}": [0] * 3 for name in ("treeids", "nodeids", "ids")},
    ),
    "cross-attention with beams and no past": single(
        "com.microsoft.MultiHeadAttention",
        *(normal(2, 1, 8), normal(2, 2, 5, 4), normal(2, 2, 5, 4, seed=1), *[None] * 5),
        *(np.int32([3]), np.zeros((1, 2, 6), np.int32)),
        num_heads=2,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_lenient_case_gives_the_result_of_onnx_runtime(case):
    assert_matches_ort(*CASES[case])


def test_the_shapes_of_lenient_cases_are_not_folded_wrongly():
    f = Formula()
    joined, pooled = f.Concat("a", "b", axis=1), f.MaxPool("c", kernel_shape=[2, 2], strides=[2, 2])
    inputs = {"a": (np.float32, ["i", "j", 4]), "b": (np.float32, ["k", "l", 4]), "c": (np.float32, [1, 1, "h", "w"])}
    proto = f.model(inputs, f.Shape(joined), f.Shape(pooled))
    shapes = run(proto, {"a": normal(1, 0, 4), "b": normal(2, 3, 4), "c": ROW})
    assert [shape.tolist() for shape in shapes] == [[2, 3, 4], [1, 1, 1, 2]]


def test_a_scalar_input_takes_one_element():
    proto = model([node("Add", "x s", "y")], {"x": normal(3), "s": np.float32(0)}, "y")
    assert_matches_ort(proto, {"x": normal(3), "s": np.float32([2])})


def test_the_later_of_two_initializers_counts():
    proto = model([node("Add", "x c", "y")], {"x": normal(3)}, "y", {"c": np.float32(1)})
    proto.graph.initializer.append(numpy_helper.from_array(np.array(5, np.float32), "c"))
    assert_matches_ort(proto, {"x": normal(3)})


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_sparse_indices_may_be_narrow(dtype):
    proto = model([node("Add", "x c", "y")], {"x": normal(2, 3)}, "y")
    values, indices = numpy_helper.from_array(np.float32([5, 6]), "c"), numpy_helper.from_array(np.array([1, 5], dtype))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    assert_matches_ort(proto, {"x": normal(2, 3)})


def with_opsets(proto, *imports):
    del proto.opset_import[:]
    proto.opset_import.extend(helper.make_opsetid(*pair) for pair in imports)
    return proto


def test_the_classical_domain_needs_no_import():
    proto, feeds = single("ai.onnx.ml.LabelEncoder", [1, 2], keys_int64s=[1], values_floats=[0.5], default_float=3.0)
    assert_matches_ort(with_opsets(proto, ("", 17)), feeds)


def test_the_last_import_of_a_domain_counts():
    proto, feeds = single("Softmax", normal(2, 3, 4))
    assert_matches_ort(with_opsets(proto, ("", 13), ("", 11)), feeds)


@pytest.mark.parametrize("field", [b"\xc3\x3e\x08\x01\x13\x14\xc4\x3e", b"\xc0\xa3\x09\x05"], ids=["group", "reserved"])
def test_unknown_fields_are_skipped(field):
    proto, feeds = single("Add", normal(3), normal(3, seed=1), constant=[1])
    expected = run_ort(proto, feeds)
    for message in (proto, proto.graph, proto.graph.node[0], proto.graph.initializer[0], proto.graph.input[0]):
        message.MergeFromString(field)
    assert_close(run(proto, feeds), expected)


def test_a_block_product_may_have_no_columns():
    codes, scales = np.zeros((0, 1, 16), np.uint8), np.zeros(0, np.float32)
    y = run_op("com.microsoft.MatMulNBits", normal(2, 32), codes, scales, constant=[1, 2], K=32, N=0, block_size=32)
    assert y.shape == (2, 0)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_a_quantized_table_may_hold_small_floats(dtype):
    table, scales = normal(5, 32).astype(dtype), normal(5, 2)
    y = run_op("com.microsoft.GatherBlockQuantized", table, [3, 0], scales, constant=[0, 2], block_size=16)
    assert_close(y, (table.astype(np.float32) * scales.repeat(16, axis=1))[[3, 0]])


def test_calls_that_onnx_runtime_takes(tmp_path):
    proto, feeds = single("Neg", np.float32([1]))
    onnx.save(proto, tmp_path / "m.onnx")
    options = whimbrel.SessionOptions(intra_op_num_threads=-1)
    for skipped in [("CUDAExecutionProvider", {"use_tf32": 1}), ("OpenVINOExecutionProvider", {"device_id": "GPU.0"})]:
        with pytest.warns(Warning, match=skipped[0]):
            providers = [skipped, ("CPUExecutionProvider", {"device_id": 1})]
            runner = whimbrel.InferenceSession(tmp_path / "m.onnx", options, providers)
        assert runner.get_providers() == ["CPUExecutionProvider"]
        assert runner.run("", feeds | {"unknown": None})[0].tolist() == [-1]
    assert whimbrel.get_available_providers()[-1] == "CPUExecutionProvider"
