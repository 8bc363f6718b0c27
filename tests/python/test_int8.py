"""precision="int8" on files of floats, and weights that are stored in 16 bits because they are exact in them."""

import json
import pickle
import subprocess

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import whimbrel
from graphs import Formula, normal, run, run_ort, session
from small_models import BUILD
from whimbrel._check.command import check

WIDTH = 96
IDS = {"ids": np.random.default_rng(0).integers(-1024, 1024, (3, 20))}


def text_model(stored=lambda weights: weights):
    f = Formula()
    table, q, k, up, head = (
        stored(normal(*shape, seed=seed) / 8)
        for seed, shape in enumerate([(1024, WIDTH), (WIDTH, 400), (WIDTH, 400), (WIDTH, 400), (WIDTH, 3)])
    )
    x = f.Gather(table, "ids")
    gated = f.Mul(f.Sigmoid(f.MatMul(x, q)), f.MatMul(x, k))
    x = f.Add(f.Gemm(f.Reshape(gated, [-1, 400]), up, transB=1), f.Reshape(x, [-1, WIDTH]))
    return f.model({"ids": (np.int64, [None, None])}, x, f.MatMul(x, head))


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def nodes(proto, **settings):
    return session(proto, **settings).diagnostics()["nodes_by_precision"]


@pytest.mark.parametrize("optimize", [True, False])
def test_tables_and_large_products_are_quantized_and_a_small_head_is_not(optimize):
    proto = text_model()
    quantized = session(proto, optimize, precision="int8")
    assert 1e-3 < error(quantized.run(None, IDS)[0], run_ort(proto, IDS)[0]) < 0.02
    assert quantized.diagnostics()["nodes_by_precision"]["fp32"] == ["v9_0"]
    assert list(nodes(proto)) == ["fp32"]
    assert_array_equal(pickle.loads(pickle.dumps(quantized)).run(None, IDS)[0], quantized.run(None, IDS)[0])


def test_a_file_of_float16_is_quantized_too():
    proto = text_model(lambda weights: weights.astype(np.float16))
    assert 1e-3 < error(*(run(proto, IDS, precision=name)[0].astype(float) for name in ("int8", "fp32"))) < 0.02


def test_a_row_gives_the_same_bits_alone_and_at_any_thread_count():
    (together, _) = run(text_model(), IDS, precision="int8", intra_op_num_threads=3)
    (alone, _) = run(text_model(), {"ids": IDS["ids"][:1, :1]}, precision="int8", intra_op_num_threads=1)
    assert_array_equal(together[:1], alone)


def test_nodes_are_kept_in_floats_by_name_or_index():
    proto = text_model()
    lowered = nodes(proto, precision="int8")["int8"]
    assert lowered == ["v0_0", "v1_0", "v6_0"]
    assert_array_equal(run(proto, IDS, precision="int8", float_nodes=lowered)[0], run(proto, IDS)[0])
    # The second of two products that run as one.
    assert nodes(proto, precision="int8", float_nodes=["v3_0"])["int8"] == ["v0_0", "v6_0"]
    proto.graph.node[0].name = ""
    assert nodes(proto, precision="int8", float_nodes=["#0"])["fp32"] == ["#0", "v9_0"]
    with pytest.raises(whimbrel.InvalidArgument, match="float_nodes has 'v0_0', which is no node"):
        session(proto, precision="int8", float_nodes=["v0_0"])


@pytest.mark.parametrize("spoil", [np.abs, np.zeros_like, lambda weights: np.where(weights > 3, np.inf, weights)])
def test_filter_banks_and_weights_that_are_not_finite_stay_in_floats(spoil):
    f = Formula()
    feeds = {"x": normal(1, 16, 4, 64)}
    product, conv = f.MatMul("x", spoil(normal(64, 64))), f.Conv("x", spoil(normal(32, 16, 3, 5)))
    assert list(nodes(f.model(feeds, product, conv), precision="int8")) == ["fp32"]


@pytest.mark.parametrize("optimize", [True, False])
def test_convolutions_between_the_first_and_the_last_are_quantized_by_image(optimize):
    f = Formula()
    x = f.Relu(f.Conv("x", normal(32, 3, 3, 3)))
    x = f.Relu(f.Add(f.Conv(x, normal(32, 32, 5, 5) / 8, normal(32), pads=[2, 2, 2, 2]), x))
    proto = f.model({"x": (np.float32, [None, 3, 9, 9])}, f.Conv(x, normal(2, 32, 1, 1)))
    images = normal(2, 3, 9, 9) * np.float32([1, 1000])[:, None, None, None]
    quantized = session(proto, optimize, precision="int8")
    assert quantized.diagnostics()["nodes_by_precision"]["int8"] == ["v2_0"]
    assert 1e-3 < error(quantized.run(None, {"x": images})[0][0], run_ort(proto, {"x": images})[0][0]) < 0.02


def test_a_bad_index_into_a_quantized_table_is_an_error():
    with pytest.raises(whimbrel.InvalidArgument, match="1024"):
        run(text_model(), {"ids": np.array([[1024]])}, precision="int8")


def test_weights_that_are_exact_in_16_bits_are_stored_so_and_change_no_result():
    proto = text_model(lambda weights: weights.astype(ml_dtypes.bfloat16).astype(np.float32))
    assert nodes(proto) == {"fp32 with bfloat16 weights": ["v0_0", "v1_0", "v6_0"], "fp32": ["v9_0"]}
    assert error(run(proto, IDS)[0], run_ort(proto, IDS)[0]) < 1e-6


def test_a_table_with_one_inexact_value_at_its_end_keeps_it():
    f = Formula()
    table = np.ones((2000, 32), np.float32)
    table[-1, -1] = 0.1
    assert_array_equal(run(f.model(IDS, f.Gather(table, "ids")), {"ids": np.full((3, 20), -1)})[0][0, 0], table[-1])


@pytest.fixture
def files(tmp_path):
    (tmp_path / "model.onnx").write_bytes(text_model().SerializeToString())
    np.save(tmp_path / "ids.npy", IDS["ids"])
    return [str(tmp_path / "model.onnx"), "-i", str(tmp_path / "ids.npy")]


def test_the_command_takes_it(files, tmp_path):
    flags = ["--precision", "int8", "--float-nodes", "v0_0", "-o", tmp_path / "out"]
    subprocess.run([BUILD / "bin/whimbrel", "run", *files, *flags], check=True, capture_output=True)
    expected = run(text_model(), IDS, precision="int8", float_nodes=["v0_0"])[0]
    assert_array_equal(np.load(tmp_path / "out/v8_0.npy"), expected)


def test_check_shows_the_trade_and_the_nodes_that_lose_most(files, capsys):
    assert check([*files, "--precision", "all", "--seconds", "0.01", "--json"]) == 0
    trades = json.loads(capsys.readouterr().out)
    assert list(trades) == ["fp32", "bf16", "int8"]
    pairs = zip(run(text_model(), IDS, precision="int8"), run(text_model(), IDS), strict=True)
    assert trades["int8"]["loss"]["error"] == pytest.approx(max(error(*pair) for pair in pairs), rel=1e-4)
    assert sorted(trades["int8"]["worst_nodes"]) == ["v0_0", "v1_0", "v6_0"]
    assert trades["fp32"]["loss"]["error"] == 0

    assert check([*files, "--precision", "int8", "--float-nodes", "v0_0", "--seconds", "0"]) == 0
    report = capsys.readouterr().out
    assert "v6_0" in report
    assert "v0_0" not in report
