import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import whimbrel
from small_models import DIGITS, LOOKUP_RESULT, NOT_MODELS, TABLE, WRONG_FEEDS, lookup, lookup_feeds, parse

TWO_OUTPUTS = "g (float[n] x) => (float[n] doubled, float[n] negated) { doubled = Add(x, x) negated = Neg(x) }"
X = np.array([1, 2], np.float32)


def open_session(model, **options):
    return whimbrel.InferenceSession(model.SerializeToString(), whimbrel.SessionOptions(**options))


@pytest.mark.parametrize("level", list(whimbrel.GraphOptimizationLevel.__members__))
def test_the_same_code_gives_the_same_result_on_both_engines(level):
    image = np.random.default_rng(0).random((3, 16, 16), np.float32)

    def classify(engine):
        options = engine.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = getattr(engine.GraphOptimizationLevel, level)
        session = engine.InferenceSession(str(DIGITS), sess_options=options, providers=["CPUExecutionProvider"])
        return session.run(output_names=None, input_feed={"image": image}, run_options=engine.RunOptions())

    assert_allclose(classify(whimbrel), classify(onnxruntime), atol=1e-5)


def test_signatures_and_metadata_read_as_in_onnx_runtime():
    model = parse(
        """g (float[n, ?, 2] x, int64 k, seq(float[]) s, float[2] w) => (float[n, ?, 2] y) { y = Add(x, w) }""", w=X
    )
    model.producer_name, model.domain, model.model_version, model.doc_string = "maker", "org.example", 7, "naïve"
    onnx.helper.set_model_props(model, {"language": "日本語"})
    fields = ["producer_name", "domain", "version", "description", "graph_name", "custom_metadata_map"]

    def describe(engine):
        session = engine.InferenceSession(model.SerializeToString())
        groups = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
        metadata = [getattr(session.get_modelmeta(), field) for field in fields]
        return [[(arg.name, arg.type, arg.shape) for arg in group] for group in groups], metadata

    assert describe(whimbrel) == describe(onnxruntime)


@pytest.mark.parametrize("source", [str, lambda path: path, lambda path: bytearray(path.read_bytes())])
def test_a_model_loads_from_a_path_or_from_bytes(tmp_path, source):
    path = tmp_path / "mo del é.onnx"
    onnx.save(lookup(), path)
    assert_array_equal(whimbrel.run_model(source(path), lookup_feeds())[0], LOOKUP_RESULT)


@pytest.mark.parametrize(
    ("names", "expected"),
    [(None, [2 * X, -X]), ([], [2 * X, -X]), (["negated"], [-X]), (("negated", "doubled"), [-X, 2 * X])],
)
def test_outputs_come_in_the_order_asked_and_no_names_means_all(names, expected):
    assert_array_equal(open_session(parse(TWO_OUTPUTS)).run(names, {"x": X}), expected)


def test_an_unknown_output_is_named():
    with pytest.raises(whimbrel.InvalidArgument, match="tripled"):
        open_session(parse(TWO_OUTPUTS)).run(["tripled"], {"x": X})


def test_values_between_nodes_can_be_asked_for_or_all_kept():
    session = open_session(lookup())
    assert_array_equal(session.run(["rows"], lookup_feeds())[0], TABLE[[[1, 9, 3]]])
    kept = session.run_keeping_all(lookup_feeds())
    assert set(kept) == {"rows", "masked", "y"}
    assert_array_equal(kept["masked"][0, 2], -TABLE[3])


def test_an_unsupported_operator_fails_only_the_run_that_needs_it():
    session = open_session(parse("g (float[n] x) => (float[n] y, float[n] z) { y = Neg(x) z = other.Mystery(x) }"))
    assert_array_equal(session.run(["y"], {"x": X}), [-X])
    with pytest.raises(whimbrel.UnsupportedOperator, match="Mystery"):
        session.run(None, {"x": X})


@pytest.mark.parametrize(("feeds", "words"), WRONG_FEEDS.values(), ids=WRONG_FEEDS)
def test_a_wrong_input_is_explained_and_the_session_stays_usable(feeds, words):
    session = open_session(lookup())
    with pytest.raises(whimbrel.InvalidArgument) as raised:
        session.run(None, feeds)
    assert [word for word in words if word not in str(raised.value)] == [], raised.value
    assert_array_equal(session.run(None, lookup_feeds())[0], LOOKUP_RESULT)


@pytest.mark.parametrize(("content", "looks_like"), NOT_MODELS.values(), ids=NOT_MODELS)
def test_a_file_that_is_no_model_is_told_what_it_looks_like(tmp_path, monkeypatch, content, looks_like):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(whimbrel.InvalidModel, match=f"model.onnx.*({looks_like})"):
        whimbrel.InferenceSession("model.onnx")
    with pytest.raises(whimbrel.InvalidModel, match=looks_like):
        whimbrel.InferenceSession(content)


@pytest.mark.parametrize("name", ["absent.onnx", os.fsdecode(b"absent\xff.onnx")])
def test_a_missing_file_is_named(tmp_path, name):
    with pytest.raises(whimbrel.InvalidModel, match="absent"):
        whimbrel.InferenceSession(tmp_path / name)


def test_the_first_usable_provider_is_taken_and_none_is_an_error():
    assert whimbrel.get_available_providers()[0] == "CPUExecutionProvider"
    with pytest.warns(UserWarning, match="AbacusExecutionProvider"):
        session = whimbrel.InferenceSession(DIGITS, providers=["AbacusExecutionProvider", ("CPUExecutionProvider", {})])
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(whimbrel.ProviderUnavailable, match="AbacusExecutionProvider"):
        whimbrel.InferenceSession(DIGITS, providers=["AbacusExecutionProvider"])


def test_threads_may_share_a_session():
    session, start = open_session(lookup()), threading.Barrier(4)

    def work(length):
        ids = np.arange(length)[None] % 10
        start.wait()
        for _ in range(200):
            assert_array_equal(
                session.run(None, {"ids": ids, "mask": np.ones((1, length, 1), np.float32)})[0], TABLE[ids]
            )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 7, 64, 300]))


def test_inspect_model_describes_a_file(tmp_path):
    onnx.save(lookup(), tmp_path / "model.onnx")
    info = whimbrel.inspect_model(tmp_path / "model.onnx", infer_shapes=True)
    assert (info.operator_counts, info.unsupported) == ({"Gather": 1, "Mul": 1, "Relu": 1}, [])
    assert (info.parameters, info.metadata.opsets[""]) == (TABLE.size, 21)
    assert (info.values[0].name, info.values[0].shape) == ("rows", ["batch", "length", 4])
