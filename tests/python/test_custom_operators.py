import numpy as np
import pytest

import whimbrel
from graphs import assert_close, graph, model, node, normal, run, session

X = {"x": normal(2, 3)}


def custom(kernel, op="test.Mine", **fields):
    domain, _, op_type = op.rpartition(".")
    return [whimbrel.CustomOperator(domain, op_type, lambda _: kernel, **fields)]


def one_node(**attributes):
    return model([node("test.Mine", "x", "y", name="mine", **attributes)], X, "y", domains={"test": 2})


def test_a_kernel_is_made_once_from_its_node():
    seen = []

    def make(description):
        seen.append(description)
        return lambda call: [call.inputs[0] * description.attributes["scale"]]

    runner = session(one_node(scale=3.0, tags=["a"]), custom_operators=[whimbrel.CustomOperator("test", "Mine", make)])
    for _ in range(2):
        assert_close(runner.run(None, X), [3 * X["x"]])
    assert seen == [whimbrel.KernelNode("mine", 2, 1, 1, {"scale": 3.0, "tags": ["a"]})]


def test_a_kernel_replaces_a_standard_operator_and_is_not_fused_as_it():
    weights = normal(3, 3)
    proto = model([node("MatMul", "x w", "p"), node("Relu", "p", "y")], X, "y", {"w": weights})
    assert_close(run(proto, X, custom_operators=custom(lambda call: [-call.inputs[0]], "Relu")), [-X["x"] @ weights])


def test_a_kernel_runs_a_graph_attribute_with_sequences_and_captures():
    body = graph([node("SequenceInsert", "items x", "more")], {"items": (np.float32, None)}, "more")

    def make(description):
        def kernel(call):
            values = [[]]
            for _ in range(3):
                values = call.run(description.attributes["body"], values)
            return values

        return kernel

    results = run(one_node(body=body), X, custom_operators=[whimbrel.CustomOperator("test", "Mine", make)])
    assert_close(results, [[X["x"]] * 3])


def test_a_kernel_may_write_to_what_it_allocates_but_not_to_its_inputs():
    def kernel(call):
        with pytest.raises(ValueError, match="read-only"):
            call.inputs[0][0] = 0
        return [np.negative(call.inputs[0], out=call.allocate(np.float32, (2, 3)))]

    assert_close(run(one_node(), X, custom_operators=custom(kernel)), [-X["x"]])


def test_a_call_that_is_kept_refuses_work():
    calls = []
    run(one_node(), X, custom_operators=custom(lambda call: calls.append(call) or call.inputs))
    with pytest.raises(whimbrel.InvalidArgument, match="until the kernel returns"):
        calls[0].allocate(np.float32, [1])


@pytest.mark.parametrize(
    ("kernel", "error", "words"),
    [
        (lambda call: 1 / 0, ZeroDivisionError, "division"),
        (lambda call: [], whimbrel.InvalidArgument, "node 'mine'.*returned 0 values"),
        (lambda call: call.inputs[0], TypeError, "must return a list"),
        (lambda call: [np.int8(1)], whimbrel.InvalidArgument, "returned int8.*float32"),
    ],
)
def test_a_faulty_kernel_is_reported(kernel, error, words):
    with pytest.raises(error, match=words):
        run(one_node(), X, custom_operators=custom(kernel, output_types=[np.float32]))
