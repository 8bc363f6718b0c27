import resource
import signal

import numpy as np
import onnx
import onnxruntime
import pytest

import whimbrel
from differential.random_graph import RandomGraph
from graphs import assert_close, graph, model, node, normal, run

FEEDS = {"x": normal(2, 600), "c": np.array(True)}
UNKNOWN_FIELD = b"\xc2\x3e\x05later"  # Field 1000.


def sample(ir_version=10, seed=0):
    """Has something to fold, a duplicate, dead weight, and a subgraph that captures the duplicate."""
    constants = {"w": normal(500, 600, seed=seed), "unused": normal(300), "b": normal(500)}
    branch = graph([node("Add", "twin b", "r")], {}, {"r": (np.float32, [2, 500])})
    nodes = [
        node("Transpose", "w", "turned"),
        node("MatMul", "x turned", "p", doc_string="kept"),
        node("Abs", "p", "a"),
        node("Abs", "p", "twin"),
        node("If", "c", "picked", then_branch=branch, else_branch=branch),
        node("Add", "a picked", "sum"),
        node("Identity", "sum", "y"),
    ]
    inputs = FEEDS | (constants if ir_version < 4 else {})
    proto = model(nodes, inputs, {"y": (np.float32, [2, 500])}, constants, 8, ir_version=ir_version)
    for message in (proto, proto.graph, proto.graph.node[1], proto.graph.initializer[2]):
        message.MergeFromString(UNKNOWN_FIELD)
    return proto


def write(proto, path):
    path.write_bytes(proto.SerializeToString())
    return path


def check(path, proto):
    onnx.checker.check_model(path)
    expected = run(proto, FEEDS)
    assert_close(onnxruntime.InferenceSession(path).run(None, FEEDS), expected)
    assert_close(whimbrel.run_model(path, FEEDS), expected)


@pytest.mark.parametrize("ir_version", [3, 10])
@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("external_data", [False, True])
def test_a_saved_model_is_standard_and_keeps_unknown_fields(tmp_path, external_data, optimize, ir_version):
    target = tmp_path / "out.onnx"
    source = write(sample(ir_version), tmp_path / "in.onnx")
    trace = whimbrel.save_model(source, target, external_data=external_data, optimize=optimize)
    check(target, sample(ir_version))
    assert target.read_bytes().count(UNKNOWN_FIELD) == 4
    assert trace["physical_bytes"] == sum(file.stat().st_size for file in tmp_path.glob("out.*"))
    saved = onnx.load(target, load_external_data=False).graph
    if optimize:
        assert [item.op_type for item in saved.node] == ["MatMul", "Abs", "Identity", "If", "Add", "Identity"]
        assert {item.name for item in saved.initializer} == {"b", "turned"}
    for tensor in saved.initializer:
        assert bool(tensor.external_data) == external_data
        if external_data:
            assert int(tensor.external_data[1].value) % (65536 if len(tensor.dims) == 2 else 64) == 0


def test_a_model_survives_the_trip_to_external_data_and_back_in_place(tmp_path):
    path = write(sample(), tmp_path / "m.onnx")
    for _ in range(2):
        whimbrel.save_model(path, path, external_data=True, io_threads=3, io_block_bytes=1000)
        assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    whimbrel.save_model(path, path)
    assert onnx.load(path) == sample()


@pytest.mark.parametrize("external_data", [False, True])
def test_a_failed_write_leaves_the_old_files_whole(tmp_path, external_data):
    target = tmp_path / "out.onnx"
    whimbrel.save_model(write(sample(), tmp_path / "in.onnx"), target, external_data=external_data)
    source = write(sample(seed=1), tmp_path / "in.onnx")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(whimbrel.InvalidArgument, match=r"cannot write '.*out\.onnx"):
            whimbrel.save_model(source, target, external_data=external_data)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_random_graphs_mean_the_same_after_optimising(tmp_path):
    for seed in range(100):
        case = RandomGraph(seed)
        whimbrel.save_model(write(case.model(), tmp_path / "in.onnx"), tmp_path / "out.onnx", optimize=True)
        assert_close(run(onnx.load(tmp_path / "out.onnx"), case.feeds, False), run(case.model(), case.feeds, False))


@pytest.mark.parametrize(("target", "external_data"), [("m.onnx", True), ("m.onnx.data", False)])
def test_a_save_never_replaces_a_file_that_its_source_reads(tmp_path, target, external_data):
    whimbrel.save_model(write(sample(), tmp_path / "m.onnx"), tmp_path / "m.onnx", external_data=True)
    backup = (tmp_path / "m.onnx").rename(tmp_path / "backup.onnx")
    with pytest.raises(whimbrel.InvalidArgument, match=r"m\.onnx\.data', which the source reads"):
        whimbrel.save_model(backup, tmp_path / target, external_data=external_data, optimize=True)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["backup.onnx", "m.onnx.data"]
    check(backup, sample())
