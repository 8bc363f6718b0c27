"""The kinds of fault that fuzzing has found, each with the error that it must give."""

import numpy as np
import pytest

import whimbrel
from graphs import Formula, assert_close, model, node, normal, run, single
from passes.rows.test_skipping_rows import WIDTH, build, padded

both_ways = pytest.mark.parametrize("optimize", [True, False], ids=["optimized", "as written"])


def empty(*shape):
    return np.zeros(shape, np.float32)


@both_ways
@pytest.mark.parametrize(
    ("op", "arrays", "attributes"),
    [
        ("MatMul", [normal(2, 3), normal(3, 4)], {}),
        ("Gemm", [normal(2, 3), normal(3, 4)], {}),
        ("Conv", [normal(1, 2, 3, 3), normal(2, 2, 1, 1)], {}),
        ("Reshape", [normal(2, 3), [3, 2]], {}),
        ("InstanceNormalization", [empty(2, 0, 4), empty(0), empty(0)], {}),
        ("GroupNormalization", [empty(2, 0, 4), empty(0), empty(0)], {"num_groups": 2}),
    ],
)
def test_an_output_that_the_operator_lacks_is_refused(op, arrays, attributes, optimize):
    with pytest.raises(whimbrel.InvalidModel, match=r"subject.*has no output 1"):
        run(*single(op, *arrays, outputs=2, constant=[1], **attributes), optimize)


@both_ways
def test_a_node_that_breaks_its_shape_rule_is_not_fused_with_sound_ones(optimize):
    proto = build()
    values = [node for node in proto.graph.node if node.op_type == "MatMul"][2]
    (weights,) = (tensor for tensor in proto.graph.initializer if tensor.name == values.input[1])
    weights.dims[:], weights.raw_data = [0, WIDTH], b""
    with pytest.raises(whimbrel.InvalidArgument, match=f"{values.name}.*cannot multiply"):
        run(proto, padded(9, 2), optimize)


@both_ways
@pytest.mark.parametrize("fed", [True, False])
def test_the_other_sizes_of_an_empty_tensor_are_bounded(fed, optimize):
    def unique_rows(rows, **settings):
        f = Formula()
        result = f.Unique(f.Expand("x" if fed else empty(0), [rows, 0]), axis=0)
        feeds = {"x": empty(0)} if fed else {}
        return run(f.model(feeds, result), feeds, optimize, **settings)[0]

    assert unique_rows(1000).shape == (1, 0)
    with pytest.raises(whimbrel.LimitExceeded, match="even for an empty tensor"):
        unique_rows(2**62)
    with pytest.raises(whimbrel.LimitExceeded, match="max_tensor_elements"):
        unique_rows(2**30, limits=whimbrel.Limits.strict())


def test_a_file_cannot_pass_a_node_off_as_a_cast_of_the_engine():
    nodes = [node("EyeLike", "x", "eye", dtype=10, __narrows=1), node("Neg", "eye", "y")]
    x = normal(2, 2)
    assert_close(run(model(nodes, {"x": x}, "y"), {"x": x})[0], -np.eye(2, dtype=np.float16))


def test_two_files_joined_are_refused():
    proto, _ = single("Neg", normal(2))
    with pytest.raises(whimbrel.InvalidModel, match="two graphs"):
        whimbrel.InferenceSession(proto.SerializeToString() * 2)


def test_a_complex_number_is_refused_where_a_count_is_read():
    with pytest.raises(whimbrel.InvalidModel, match="complex64 cannot be converted"):
        run(*single("Trilu", normal(2, 2), np.array(1, np.complex64)))


def test_an_operand_of_another_type_is_not_read_as_floats():
    arrays = normal(2, 5, 8), normal(8, 24), normal(24), np.ones((2, 5), np.int32), None, np.ones((1, 2, 5, 5), bool)
    with pytest.raises(whimbrel.InvalidModel, match="bool"):
        run(*single("com.microsoft.Attention", *arrays, num_heads=2))


def test_empty_weights_do_not_split_into_groups():
    with pytest.raises(whimbrel.InvalidModel, match="does not split"):
        run(*single("ConvTranspose", empty(1, 0, 3, 3), empty(0, 1, 3, 3), group=2**40))
