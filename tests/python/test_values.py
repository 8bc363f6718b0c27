import gc
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import whimbrel
from small_models import BUILD, DIGITS, identity, parse

NUMERIC_TYPES = [
    onnx.helper.tensor_dtype_to_np_dtype(code)
    for name, code in onnx.TensorProto.DataType.items()
    if name not in ("UNDEFINED", "STRING")
]
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


def run(model, **feeds):
    return whimbrel.run_model(model.SerializeToString(), feeds)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (7,), (3, 3)], ids=str)
@pytest.mark.parametrize("dtype", NUMERIC_TYPES, ids=str)
def test_every_element_type_comes_back_unchanged(dtype, shape):
    x = np.resize([1, 0, 2, 1, -1], shape).astype(dtype)
    (y,) = run(identity(dtype), x=x)
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("dtype", NUMERIC_TYPES, ids=str)
def test_the_engines_layout_of_every_type_is_onnxs(dtype):
    weight = np.array([1, 0, 2, 1, -1]).astype(dtype)
    model = identity(dtype)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "x"))
    assert run(model)[0].tobytes() == weight.tobytes()


@pytest.mark.parametrize(
    "x",
    [
        GRID[::2, 1::3],
        GRID[::-1],
        np.asfortranarray(GRID),
        np.broadcast_to(GRID[0], (3, 6)),
        read_only(GRID),
        GRID.astype(">f4"),
        np.frombuffer(b"\0" + GRID.tobytes(), np.float32, offset=1),
        np.float32(3),
    ],
    ids=["strided", "reversed", "fortran", "broadcast", "read-only", "big-endian", "unaligned", "scalar"],
)
def test_any_memory_layout_gives_the_right_result(x):
    before = x.copy()
    assert_array_equal(run(parse("g (float[] x) => (float[] y) { y = Neg(x) }"), x=x)[0], -before)
    assert_array_equal(x, before)


def test_contiguous_inputs_and_outputs_cross_without_a_copy():
    session = whimbrel.InferenceSession(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }").SerializeToString())
    x = read_only(np.ones(1 << 20, np.float32))
    tracemalloc.start()
    try:
        (y,) = session.run(None, {"x": x})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 16
    assert_array_equal(y, -x)


def test_an_output_shares_nothing_and_outlives_its_session():
    model = parse(
        "g (float[4, 6] x) => (float[4, 6] same, float[4, 6] again, float[4, 6] weight) "
        "{ same = Identity(x) again = Identity(same) weight = Identity(w) }",
        w=GRID,
    )
    session, x = whimbrel.InferenceSession(model.SerializeToString()), GRID.copy()
    for output in session.run(None, {"x": x}):
        assert_array_equal(output, GRID)
        output[:] = -1
    outputs = session.run(None, {"x": x})
    x[:] = -2
    del session, x
    gc.collect()
    assert_array_equal(outputs, [GRID] * 3)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.array([["", "naïve"], ["日本語", "a\0b"]], object), [["", "naïve"], ["日本語", "a\0b"]]),
        (np.array(["one", "three"]), ["one", "three"]),
        (np.array([b"caf\xc3\xa9", b"\xff"]), ["café", "\udcff"]),
        (np.array("scalar"), "scalar"),
        (["a", "list"], ["a", "list"]),
    ],
)
def test_strings_come_back_as_an_object_array(x, expected):
    (y,) = run(identity(object), x=x)
    assert (y.dtype, y.tolist()) == (object, expected)


def test_python_lists_and_numbers_take_the_declared_type():
    assert_array_equal(run(identity(np.float32), x=[[1, 2.5]])[0], np.array([[1, 2.5]], np.float32), strict=True)
    assert_array_equal(run(identity(np.uint8), x=7)[0], np.array(7, np.uint8), strict=True)


@pytest.mark.parametrize("x", [[1.5], [300], [[1], [2, 3]], None, {1: 2}, np.zeros(1, "datetime64[s]"), object()])
def test_what_does_not_fit_the_input_is_refused_by_name(x):
    with pytest.raises(whimbrel.InvalidArgument, match="'x'"):
        run(identity(np.uint8), x=x)


@pytest.mark.parametrize("items", [[], [GRID, GRID[0]]])
def test_a_sequence_is_a_list(items):
    (result,) = run(parse("g (seq(float[]) x) => (seq(float[]) y) { y = Identity(x) }"), x=items)
    assert isinstance(result, list)
    assert [item.tolist() for item in result] == [item.tolist() for item in items]


def test_an_empty_optional_is_none():
    model = parse("g (optional(float[]) x) => (optional(float[]) y) { y = Identity(x) }")
    assert run(model, x=None) == [None]
    assert_array_equal(run(model, x=GRID)[0], GRID)


@pytest.mark.parametrize(("key", "x"), [("string", {"b": 2.0, "a": 0.5}), ("int64", {3: 1.0}), ("string", {})])
def test_a_map_is_a_dict(key, x):
    assert run(parse(f"g (map({key}, float) x) => (map({key}, float) x) {{}}"), x=x) == [x]


def test_numpy_is_the_only_package_needed():
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["ml_dtypes", "onnx", "onnxruntime"]))
import numpy, whimbrel
print(whimbrel.run_model({str(DIGITS)!r}, {{"image": numpy.zeros((2, 16, 16), "f")}})[0].shape)
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=BUILD / "python", text=True) == "(2, 10)\n"
