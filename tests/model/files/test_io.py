import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import whimbrel
from graphs import assert_close, model, node, normal

MIB = 1 << 20
TABLE = normal(4096, 512)
FEEDS = {"ids": np.int64([5, 4095])}


@pytest.fixture
def path(tmp_path):
    proto = model([node("Gather", "table ids", "y")], FEEDS, "y", {"table": TABLE})
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="table.bin")
    return tmp_path / "m.onnx"


def load(path, **settings):
    runner = whimbrel.InferenceSession(path, whimbrel.SessionOptions(trace_io=True, **settings))
    return runner, runner.diagnostics()["io_trace"]


@pytest.mark.parametrize(
    ("storage", "size", "request_", "expected"),
    [
        ("mapped", 1000, {"threads": 6}, (0, 2)),
        ("warm", 1000, {}, (8, 2)),
        ("cold", 1000, {"threads": -3}, (2, 16)),
        ("unknown", 1000, {}, (4, 8)),
        ("warm", 7, {}, (3, 2)),
        ("warm", 3, {}, (0, 2)),
        ("warm", 1000, {"threads": 1}, (0, 2)),
        ("cold", 1, {"threads": 40}, (40, 16)),
        ("cold", 1000, {"block_bytes": MIB}, (2, 1)),
    ],
)
def test_the_policy_follows_the_storage_and_the_request(storage, size, request_, expected):
    assert whimbrel.resolve_io_policy(storage, size * MIB, cores=16, **request_) == (expected[0], expected[1] * MIB)


def test_storage_is_probed(path):
    assert whimbrel.probe_storage(path) == "warm"
    (path.parent / "empty").touch()
    with (path.parent / "holes").open("wb") as file:
        file.truncate(64 * MIB)
    kinds = [whimbrel.probe_storage(path.parent / name) for name in ("empty", "missing", "holes")]
    assert kinds == ["unknown", "unknown", "cold"]


@pytest.mark.parametrize("mode", ["default", "copy", "mapped"])
def test_every_mode_gives_the_result_and_only_mapped_keeps_the_file(path, mode):
    runner, trace = load(path, load_mode=mode, touch_pages=True)
    assert_close(runner.run(None, FEEDS), [TABLE[FEEDS["ids"]]])
    stays = mode == "mapped"
    assert (str(path.parent / "table.bin") in Path("/proc/self/maps").read_text()) == stays
    assert (trace["physical_bytes"] >= TABLE.nbytes) != stays
    assert (trace["pages_touched"] >= TABLE.nbytes // os.sysconf("SC_PAGE_SIZE")) == stays


@pytest.mark.parametrize(("block", "started"), [(MIB, 3), (4 * MIB, 2), (9 * MIB, 0)])
def test_workers_start_only_for_whole_blocks(path, block, started):
    _, trace = load(path, load_mode="copy", io_threads=3, io_block_bytes=block)
    assert [trace[key] for key in ("storage", "workers", "block_bytes", "threads_started")] == [
        "warm",
        3,
        block,
        started,
    ]
    assert min(block, TABLE.nbytes) <= trace["bytes_in_flight"] <= 3 * block


def test_tensors_may_share_their_external_bytes(path):
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer.add().CopyFrom(proto.graph.initializer[0])
    proto.graph.initializer[1].name = "twin"
    proto.graph.node.append(node("Gather", "twin ids", "z"))
    proto.graph.output.add().name = "z"
    path.write_bytes(proto.SerializeToString())
    assert_close(load(path, load_mode="copy")[0].run(None, FEEDS), [TABLE[FEEDS["ids"]]] * 2)


def test_metadata_needs_no_weights(path):
    (path.parent / "table.bin").unlink()
    runner, trace = load(path, load_mode="metadata_only")
    assert (runner.get_inputs()[0].name, trace["physical_bytes"]) == ("ids", path.stat().st_size)
    with pytest.raises(whimbrel.InvalidArgument, match="metadata only"):
        runner.run(None, FEEDS)
