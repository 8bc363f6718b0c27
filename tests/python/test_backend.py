import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.helper import make_node

import whimbrel
from small_models import LOOKUP_RESULT, lookup, lookup_feeds
from whimbrel import backend


@pytest.mark.parametrize("inputs", [lookup_feeds(), list(lookup_feeds().values())], ids=["by name", "in order"])
def test_outputs_are_found_by_position_and_by_name(inputs):
    outputs = backend.run_model(lookup(), inputs)
    assert_array_equal([outputs[0], outputs["y"]], [LOOKUP_RESULT] * 2)


def test_too_many_inputs_are_refused():
    with pytest.raises(whimbrel.InvalidArgument, match="3 inputs"):
        backend.run_model(lookup(), [*lookup_feeds().values(), np.zeros(1)])


def test_run_node_takes_omitted_and_repeated_inputs():
    x = np.array([-1, 5], np.float32)
    assert_array_equal(backend.run_node(make_node("Clip", ["x", "", "top"], ["y"]), [x, np.float32(2)])[0], [-1, 2])
    assert_array_equal(backend.run_node(make_node("Mul", ["x", "x"], ["y"]), [x])[0], [1, 25])


@pytest.mark.parametrize(("opset", "expected"), [(11, 0.125), (13, 0.5)])
def test_run_node_uses_the_opset_asked_for(opset, expected):
    node = make_node("Softmax", ["x"], ["y"], axis=1)
    assert_allclose(backend.run_node(node, [np.zeros((1, 2, 2, 2), np.float32)], opset_version=opset)[0], expected)


def test_only_the_cpu_is_supported():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:0")
    with pytest.raises(whimbrel.ProviderUnavailable):
        backend.prepare(lookup(), "CUDA")
