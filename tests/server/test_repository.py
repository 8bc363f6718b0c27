"""The server notices every change to a repository, and serves what a Triton configuration says."""

import hashlib
import os

import numpy as np
import onnx
import pytest

from server.harness import Server, adder, body, put, until
from server.test_models import WATCHING, added
from small_models import parse


def with_data(folder, amount, location="weights.bin"):
    """An adder whose amount is in a file of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    text = "add (float[n, m] x) => (float[n, m] y) { amount = ReduceMax<keepdims = 0>(w) y = Add(x, amount) }"
    proto = parse(text, w=np.full(100_000, amount, np.float32))
    onnx.save(proto, folder / "model.onnx", save_as_external_data=True, location=location)
    return folder / location


def test_a_file_of_the_same_size_and_time_is_noticed(tmp_path):
    file = put(tmp_path / "m.onnx", adder(1))
    with Server(file, *WATCHING) as server:
        other, status = put(tmp_path / ".other", adder(2)), file.stat()
        os.utime(other, ns=(status.st_atime_ns, status.st_mtime_ns))
        other.replace(file)
        until(lambda: added(server) == 2)


def test_external_data_is_watched_under_any_name(tmp_path):
    data = with_data(tmp_path, 1)
    with Server(tmp_path / "model.onnx", "--name=m", *WATCHING) as server:
        put(data, np.full(100_000, 2, np.float32).tobytes())
        until(lambda: added(server) == 2)


def test_a_failed_version_is_tried_again_when_its_permissions_change(tmp_path):
    file = put(tmp_path / "m.onnx", b"<html>")
    with Server("--model-repository", tmp_path, *WATCHING) as server:
        file.chmod(0o600)
        until(lambda: len(server.events("load_failed")) == 2)


def test_a_download_into_a_file_of_full_size_is_waited_for(tmp_path):
    put(tmp_path / "m/1/model.onnx", adder(1))
    data = with_data(tmp_path / "m/.2", 2)
    content = data.read_bytes()
    with Server("--model-repository", tmp_path, *WATCHING) as server:
        with data.open("wb") as download:
            download.truncate(len(content))
            (tmp_path / "m/.2").rename(tmp_path / "m/2")
            assert until(lambda: server.events("waiting"))[0]["file"].endswith("weights.bin")
            assert added(server) == 1
            download.write(content)
        until(lambda: added(server) == 2)


def test_no_model_is_skipped_without_a_word(tmp_path):
    for name in ("UP.ONNX", "named/resnet.onnx", "lettered/v1/model.onnx", "cased/1/model.onnx"):
        put(tmp_path / name, adder(1))
    put(tmp_path / "cased/Config.pbtxt", b"max_batch_size: 7")
    with Server("--model-repository", tmp_path, "--no-grpc") as server:
        assert added(server, "UP") == 1
        assert server.get("/v2/models/cased/config").json["max_batch_size"] == 7
        assert "'resnet.onnx' is not served" in server.infer("named", body([[0]])).error(503)
        assert "'v1' is not served" in server.infer("lettered", body([[0]])).error(503)


def test_the_server_is_not_ready_while_a_model_has_failed(tmp_path):
    put(tmp_path / "good.onnx", adder(1))
    file = put(tmp_path / "m.onnx", b"")
    with Server("--model-repository", tmp_path, *WATCHING) as server:
        assert server.get("/v2/health/ready").status == 503
        put(file, adder(2))
        until(lambda: server.get("/v2/health/ready").status == 200)


@pytest.mark.parametrize(
    ("policy", "served"),
    [("specific { versions: [1, 3] }", "13"), ("all {}", "1234"), ("latest { num_versions: 2 }", "34")],
)
def test_a_version_policy_is_honoured(tmp_path, policy, served):
    for version in range(1, 5):
        put(tmp_path / f"m/{version}/model.onnx", adder(version))
    put(tmp_path / "m/config.pbtxt", f"version_policy {{ {policy} }}".encode())
    with Server("--model-repository", tmp_path, "--no-grpc") as server:
        assert sorted(server.get("/v2/models/m").json["versions"]) == list(served)
        assert added(server) == int(served[-1])
        assert list(server.get("/v2/models/m/config").json["version_policy"]) == [policy.split()[0]]


def test_the_file_of_a_version_may_have_another_name_or_be_a_folder(tmp_path):
    put(tmp_path / "m/1/model.onnx", adder(1))
    put(tmp_path / "m/1/tuned.onnx", adder(2))
    put(tmp_path / "m/config.pbtxt", b'default_model_filename: "tuned.onnx"')
    with_data(tmp_path / "large/1/model.onnx", 3)
    with Server("--model-repository", tmp_path, "--no-grpc") as server:
        assert (added(server), added(server, "large")) == (2, 3)


def test_what_would_change_the_results_is_refused(tmp_path):
    configs = {
        "reshape": 'input [ { name: "x" dims: [1] reshape: { shape: [] } } ]',
        "KIND_GPU": "instance_group [ { kind: KIND_GPU } ]",
        "sequence_batching": "sequence_batching {}",
    }
    for name, text in configs.items():
        put(tmp_path / name / "1/model.onnx", adder(1))
        put(tmp_path / name / "config.pbtxt", text.encode())
    with Server("--model-repository", tmp_path, "--no-grpc") as server:
        for name in configs:
            assert server.infer(name, body([[0]])).error(503).count(name) > 1


def test_a_batch_size_alone_batches_as_far_as_the_graph_proves_right(tmp_path):
    put(tmp_path / "m/1/model.onnx", adder(1))
    put(tmp_path / "mixed/1/model.onnx", parse("g (float[n, m] x) => (float[n, m] y) { y = Softmax<axis = 0>(x) }"))
    for name in ("m", "mixed"):
        put(tmp_path / name / "config.pbtxt", b"max_batch_size: 4")
    with Server("--model-repository", tmp_path, "--no-grpc") as server:
        assert {event["model"]: event["mode"] for event in server.events("batching")} == {"m": "pad", "mixed": "apart"}
        assert server.get("/v2/models/m/config").json["max_batch_size"] == 4
        assert len(server.infer("m", body([[0] * 20_000] * 4)).data) == 80_000


def test_each_version_has_its_own_pins(tmp_path):
    def digest(file):
        return hashlib.sha256(file.read_bytes()).hexdigest()

    data = {version: with_data(tmp_path / f"m/{version}", version) for version in (1, 2)}
    lines = ["[models.m]", "keep_versions = 2"]
    lines += [f'sha256.{version} = "{digest(file.with_name("model.onnx"))}"' for version, file in data.items()]
    lines += [f'external_sha256."{version}/weights.bin" = "{digest(file)}"' for version, file in data.items()]
    config = put(tmp_path / "serve.toml", "\n".join(lines).encode())
    with Server("--model-repository", tmp_path, "--config", config, "--no-grpc") as server:
        assert [added(server, f"m/versions/{version}") for version in data] == [1, 2]
