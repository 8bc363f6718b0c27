import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import whimbrel
from graphs import assert_close, graph, model, node, normal, run, session

X = {"x": normal(2)}


def with_initializer(tensor):
    proto = model([node("Identity", "w", "y")], {}, "y")
    (proto.graph.initializer if isinstance(tensor, TensorProto) else proto.graph.sparse_initializer).append(tensor)
    return proto


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("code", [code for code in TensorProto.DataType.values() if code not in (0, 8)])
def test_every_element_type_is_read_from_typed_and_raw_fields(code, raw):
    array = np.array([1, 1, 1, 1, 1] if code == TensorProto.FLOAT8E8M0 else [1, 0, 1, 1, 0])
    array = array.astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", code, [5], array)
    (result,) = run(with_initializer(tensor), {})
    assert (result.dtype, result.tobytes()) == (array.dtype, array.tobytes())


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer_is_dense_to_the_model(indices):
    values = numpy_helper.from_array(np.float32([7, 9]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    assert run(with_initializer(sparse), {})[0].tolist() == [[0, 7, 0], [0, 0, 9]]


def test_nodes_may_come_in_any_order():
    proto = model([node("Add", "a b", "y"), node("Neg", "a", "b"), node("Exp", "x", "a")], X, "y a")
    assert_close(run(proto, X), [np.zeros(2, np.float32), np.exp(X["x"])])


@pytest.mark.parametrize("ir_version", [3, 4])
def test_an_initializer_that_is_an_input_can_be_fed_from_ir_version_4(ir_version):
    one = np.float32([1])
    runner = session(model([node("Add", "x w", "y")], {"x": one, "w": one}, "y", {"w": one}, ir_version=ir_version))
    assert runner.run(None, {"x": one})[0] == 2
    if ir_version == 3:
        with pytest.raises(whimbrel.InvalidArgument, match="'w'"):
            runner.run(None, {"x": one, "w": 5 * one})
    else:
        assert runner.run(None, {"x": one, "w": 5 * one})[0] == 6
        assert runner.run(None, {"x": one})[0] == 2


def capturing(name):
    branch = graph([node("Neg", name, "inner")], {}, "inner")
    return node("If", "x", "y", name="culprit", then_branch=branch, else_branch=branch)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("Neg", "y", "a", name="culprit"), node("Neg", "a", "y", name="culprit")], "cycle"),
        ([node("Neg", "x", "y"), node("Abs", "x", "y", name="culprit")], "duplicate name: 'y'"),
        ([node("Neg", "ghost", "y", name="culprit")], "'ghost'"),
        ([capturing("ghost")], "captures, 'ghost'"),
        ([node("If", "x", "y", name="culprit")], "'else_branch' is missing"),
        ([node("Elu", "x", "y", name="culprit", alfa=1.0)], "no attribute 'alfa'"),
        ([node("Elu", "x", "y", name="culprit", alpha="one")], "'alpha' is a string, but must be a float"),
        ([node("Softmax", "x", "y", name="culprit", axis=4)], "axis 4"),
        ([node("Add", "x", "y", name="culprit")], "input 1 is missing"),
        ([node("Neg", "x x", "y", name="culprit")], "2 inputs"),
        (
            [node("Constant", "", "y", name="culprit", value=TensorProto(data_type=1, dims=[3], raw_data=b"1234"))],
            "4 bytes",
        ),
    ],
)
def test_a_broken_node_is_named(nodes, words):
    with pytest.raises(whimbrel.InvalidModel, match=f"node 'culprit'.*{words}"):
        session(model(nodes, X, "y"))


def test_an_output_that_nothing_produces_is_named():
    with pytest.raises(whimbrel.InvalidModel, match="nothing produces output 'z'"):
        session(model([node("Neg", "x", "y")], X, "z"))


def test_a_model_cannot_reach_the_private_operators():
    with pytest.raises(whimbrel.UnsupportedOperator, match="PickSizes"):
        run(model([node("whimbrel.PickSizes", "x", "y")], X, "y", domains={"whimbrel": 1}), X)


def test_a_newer_opset_is_not_guessed_at():
    with pytest.raises(whimbrel.UnsupportedOperator, match=r"Neg \(opset 99\)"):
        run(model([node("Neg", "x", "y")], X, "y", opset=99), X)


def function(name, nodes, inputs="a", **fields):
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs.split(), ["r"], nodes, imports, **fields)


def referring(op, inputs, attribute, reference):
    result = node(op, inputs, "r")
    result.attribute.append(
        onnx.AttributeProto(name=attribute, ref_attr_name=reference, type=onnx.AttributeProto.FLOAT)
    )
    return result


def with_functions(call, *functions):
    return model([call], X, "y", domains={"local": 1}, functions=functions)


@pytest.mark.parametrize(("given", "slope"), [({}, 0.5), ({"outer": 0.25}, 0.25)])
def test_nested_functions_pass_attributes_down_and_fall_back_on_defaults(given, slope):
    default = helper.make_attribute("slope", 0.5)
    inner = function("Inner", [referring("LeakyRelu", "a", "alpha", "slope")], attribute_protos=[default])
    outer = function("Outer", [referring("local.Inner", "a", "slope", "outer")], attributes=["outer"])
    result = run(with_functions(node("local.Outer", "x", "y", **given), inner, outer), {"x": np.float32([-4, 4])})
    assert result[0].tolist() == [-4 * slope, 4]


def test_a_function_is_chosen_by_overload_and_may_have_omitted_inputs():
    plain = function("F", [node("Neg", "a", "r")])
    clipped = function("F", [node("Clip", "a low", "r")], "a low", overload="clip")
    assert_close(run(with_functions(node("local.F", "x", "y", overload="clip"), plain, clipped), X), [X["x"]])


def test_recursion_is_refused():
    functions = function("F", [node("local.G", "a", "r")]), function("G", [node("local.F", "a", "r")])
    with pytest.raises(whimbrel.InvalidModel, match="recursive"):
        session(with_functions(node("local.F", "x", "y"), *functions))


@pytest.mark.parametrize("limit", ["max_nodes", "max_nesting"])
def test_functions_that_multiply_are_refused_by_the_limits(limit):
    functions = [
        function(f"F{i}", [node(f"local.F{i + 1}", "a", "t"), node(f"local.F{i + 1}", "t", "r")]) for i in range(40)
    ]
    proto = with_functions(node("local.F0", "x", "y"), *functions, function("F40", [node("Neg", "a", "r")]))
    with pytest.raises(whimbrel.LimitExceeded, match=limit):
        session(proto, limits=whimbrel.Limits(**{limit: 1000 if limit == "max_nodes" else 16}))
