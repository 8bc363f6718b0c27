import numpy as np
import onnx
import pytest

import whimbrel
from graphs import Formula, assert_close, assert_matches_ort, graph, normal, operators_run, run, session

X = normal(2, 3, 8)
FREE = {"x": (np.float32, ["batch", "length", 8])}


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda f: f.Add("x", f.Exp(f.Transpose(normal(8, 1)))), ["Add"]),
        (lambda f: [f.Sin("x"), f.Cos("x")][1], ["Cos"]),
        (lambda f: f.Sub(f.Exp(f.Add("x", 1.0)), f.Exp(f.Add("x", 1.0))), ["Add", "Exp", "Sub"]),
        (lambda f: f.Sub(f.Elu("x", alpha=1.0), f.Elu("x", alpha=2.0)), ["Elu", "Elu", "Sub"]),
        (lambda f: f.Neg(f.Dropout(f.Identity(f.Cast(f.Mul("x", 1.0), to=1)))), ["Neg"]),
        (lambda f: f.Neg(f.Transpose(f.Transpose("x", perm=[1, 2, 0]), perm=[2, 0, 1])), ["Neg"]),
        (lambda f: f.Neg(f.Reshape("x", f.Shape("x"))), ["Neg"]),
        (lambda f: f.Div("x", f.Cast(f.Gather(f.Shape("x"), 2), to=1)), ["Div"]),
    ],
)
def test_needless_work_is_removed(build, expected):
    f = Formula()
    proto = f.model(FREE, build(f))
    assert_matches_ort(proto, {"x": X})
    assert operators_run(proto, {"x": X}) == expected


def test_a_chain_of_shape_arithmetic_is_one_node():
    f = Formula()
    sizes = [f.Unsqueeze(f.Gather(f.Shape("x"), axis), [0]) for axis in (1, 0)]
    proto = f.model(FREE, f.Reshape("x", f.Concat(*sizes, [2], [-1], axis=0)))
    for x in (X, normal(5, 1, 8)):
        assert_matches_ort(proto, {"x": x})
    assert operators_run(proto, {"x": X}) == ["Shape", "whimbrel.PickSizes", "Reshape"]


def test_two_dimensions_with_one_name_may_differ():
    f = Formula()
    proto = f.model({"a": (np.float32, ["n"]), "b": (np.float32, ["n"])}, f.Sub(f.Shape("a"), f.Shape("b")))
    assert run(proto, {"a": normal(5), "b": normal(2)})[0].tolist() == [3]


def test_stale_declared_shapes_are_not_trusted():
    f = Formula()
    joined = f.Concat("cache", "x", axis=1)
    proto = f.model({"cache": (np.float32, [1, "P", 2]), "x": (np.float32, [1, 1, 2])}, y := f.Relu(joined))
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info(joined, 1, [1, 1, 2]))
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(y, 1, [1, 1, 2]))
    model = session(proto)
    lengths = [model.run(None, {"cache": normal(1, past, 2), "x": normal(1, 1, 2)})[0].shape[1] for past in (0, 1)]
    assert lengths == [1, 2]


def test_a_branch_that_the_shapes_decide_is_inlined():
    f = Formula()
    branches = {
        name: graph([onnx.helper.make_node(op, ["x"], [name])], {}, name)
        for name, op in (("then_branch", "Neg"), ("else_branch", "Abs"))
    }
    proto = f.model(FREE, f.If(f.Equal(f.Gather(f.Shape("x"), 2), 8), **branches))
    assert_close(run(proto, {"x": X}), [-X])
    assert operators_run(proto, {"x": X}) == ["Neg"]


def test_a_constant_that_would_explode_is_left_for_the_run_to_refuse():
    f = Formula()
    model = session(f.model({}, f.Expand(1.0, [1 << 20, 1 << 20])))
    with pytest.raises(whimbrel.LimitExceeded, match="Expand"):
        model.run(None, {})


def test_half_precision_is_computed_in_float32_from_end_to_end():
    f = Formula()
    feeds = {"x": normal(3, 8, dtype=np.float16)}
    weights = normal(8, 8, dtype=np.float16)
    proto = f.model(feeds, f.Exp(f.Reshape(f.Relu(f.MatMul("x", weights)), [-1])))
    expected = np.exp(np.maximum(feeds["x"].astype(np.float32) @ weights.astype(np.float32), 0)).ravel()
    assert_close(run(proto, feeds), [expected.astype(np.float16)], 1e-3)
    assert operators_run(proto, feeds) == ["Cast", "whimbrel.MatMul", "Reshape", "Exp", "Cast"]


def test_a_cast_to_half_precision_that_the_model_has_still_rounds():
    f = Formula()
    feeds = {"x": np.float32([1.0001])}
    proto = f.model(feeds, f.Cast(f.Abs(f.Cast("x", to=onnx.TensorProto.FLOAT16)), to=1))
    assert run(proto, feeds)[0].tolist() == [1]
