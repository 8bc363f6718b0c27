"""What Python gets from the same code: libraries of custom operators, and weights from memory."""

import pickle

import numpy as np
import onnxruntime
import pytest

import whimbrel
from graphs import assert_close, normal
from onnxruntime_api import programs
from onnxruntime_api.programs import OPERATORS, STAND_IN, needs_stand_in, with_test_domain
from small_models import parse

ONES = {"x": np.ones((1, 3), np.float32)}
W = np.float32([4, 5, 6])


def load(model, engine=whimbrel, library=None, **initializers):
    options = engine.SessionOptions()
    if library:
        options.register_custom_ops_library(str(library))
    values = {name: engine.OrtValue.ortvalue_from_numpy(array) for name, array in initializers.items()}
    for name, value in values.items():
        options.add_initializer(name, value)
    return engine.InferenceSession(model.SerializeToString(), options)


@needs_stand_in
def test_the_library_is_found():
    assert whimbrel.onnxruntime_library() == str(STAND_IN.resolve())


@needs_stand_in
def test_a_librarys_operators_are_chosen_by_type_and_give_what_they_give_on_onnxruntime():
    model = with_test_domain(
        """all (float[n] x, int64[n] i, string[2] s) => (float[n] y, int64[n] j, string[2] t) {
            a = test.Triple(x)
            b = Relu(a)
            y = test.Triple(b)
            k = test.Triple(i)
            j = test.Triple(k)
            t = test.Shout(s)
        }"""
    )
    feeds = {"x": normal(5), "i": np.arange(5), "s": np.array(["hé", ""], object)}
    session = load(model, library=OPERATORS)
    expected = load(model, onnxruntime, OPERATORS).run(None, feeds)
    assert expected[2].tolist() == ["hé!", "!"]
    for same in (session, session.share(), pickle.loads(pickle.dumps(session))):
        assert_close(same.run(None, feeds), expected, 0)


@needs_stand_in
def test_failures_of_a_library_are_errors_that_name_the_cause():
    with pytest.raises(whimbrel.InvalidArgument, match=r"absent\.so: cannot open"):
        whimbrel.SessionOptions().register_custom_ops_library("absent.so")
    with pytest.raises(whimbrel.InvalidArgument, match="has no function RegisterCustomOps"):
        whimbrel.SessionOptions().register_custom_ops_library("libm.so.6")
    with pytest.raises(whimbrel.InvalidModel, match=r"no kernel for the inputs \(int32\)"):
        load(with_test_domain("g (int32[1] x) => (int32[1] y) { y = test.Triple(x) }"), library=OPERATORS)
    session = load(programs.custom(), library=OPERATORS)
    with pytest.raises(whimbrel.InvalidArgument, match=r"Triple.*nothing to triple"):
        session.run(None, {"x": np.ones((0, 3), np.float32)})
    assert session.run(None, ONES)[0].tolist() == [[3, 3, 3]]


@pytest.mark.parametrize("model", [programs.dense, programs.external])
def test_an_initializer_is_replaced_in_every_plan_and_copy_of_a_session(model):
    session = load(model(), w=W, unused=W)
    for same in (session, session.share(whimbrel.SessionOptions(low_memory=True)), pickle.loads(pickle.dumps(session))):
        assert [value.tolist() for value in same.run(["y", "scaled"], ONES)] == [[[14, 25, 36]], [[4, 5, 6]]]


def test_a_replaced_weight_is_packed_and_folded_like_any_other_and_is_never_written_to():
    graph = """g (float[4, 300] x) => (float[4, 200] y) {
        t = Transpose(w)
        half = Constant <value = float {0.5}> ()
        p = MatMul(x, t)
        y = Mul(p, half)
    }"""
    weights, x = normal(200, 300, seed=1), normal(4, 300, seed=2)
    session = load(parse(graph, w=normal(200, 300)), w=weights)
    assert_close(session.run(None, {"x": x}), [x @ weights.T / 2])
    np.testing.assert_array_equal(weights, normal(200, 300, seed=1))


@pytest.mark.parametrize("wrong", [W[:2], W.astype(np.float64)])
def test_a_replacement_of_another_shape_or_type_is_refused(wrong):
    with pytest.raises(whimbrel.InvalidArgument, match=r"initializer 'w' is float32\[3\], but the tensor"):
        load(programs.dense(), w=wrong)


def test_a_shared_session_cannot_have_other_initializers():
    options = whimbrel.SessionOptions()
    options.add_initializer("w", whimbrel.OrtValue.ortvalue_from_numpy(W))
    with pytest.raises(whimbrel.InvalidArgument, match="other initializers"):
        load(programs.dense()).share(options)


def test_external_data_comes_from_memory_and_is_checked_like_a_file():
    def with_file(content, **settings):
        options = whimbrel.SessionOptions(**settings)
        options.add_external_initializers_from_files_in_memory(["absent.bin"], [content], [len(content)])
        return whimbrel.InferenceSession(programs.external().SerializeToString(), options)

    session = with_file(W.tobytes())
    assert session.run(["y"], ONES)[0].tolist() == [[14, 25, 36]]
    with_file(W.tobytes(), **session.digests())
    with pytest.raises(whimbrel.IntegrityError):
        with_file(bytes(12), **session.digests())
    with pytest.raises(whimbrel.InvalidModel, match=r"'absent\.bin' has 8 bytes, but 12 are needed"):
        with_file(bytes(8))
