import hashlib
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from server.harness import Server, adder, body, echo, failure_to_start, finish, put, read_reply, spinner, tensor, until
from small_models import TABLE, lookup, parse

WATCHING = ["--no-grpc", "--poll-seconds=0.01"]
# Only a full batch leaves.
PATIENT = ["--no-grpc", "--max-wait-ms=3600000"]


def added(server, model="m"):
    return server.infer(model, body([[0]])).data[0]


def test_a_single_file_is_served_under_its_stem_and_follows_its_file(tmp_path):
    file = put(tmp_path / "módèle 1.onnx", adder(1))
    name = "m%C3%B3d%C3%A8le%201"
    with Server(file, *WATCHING) as server:
        assert added(server, name) == 1
        put(file, adder(2))
        until(lambda: added(server, name) == 2)
        file.unlink()
        until(lambda: server.events("load_failed"))
        assert added(server, name) == 2


def test_twenty_swaps_under_load_fail_no_request_and_free_each_old_version(tmp_path):
    put(tmp_path / "m/1/model.onnx", adder(1))
    done = threading.Event()

    def client():
        seen = [0]
        while not done.is_set():
            reply = server.infer("m", body([[0]]))
            assert reply.data == [int(reply.json["model_version"])]
            seen += reply.data
        return seen

    with (
        Server("--model-repository", tmp_path, "--max-batch-rows=2", *WATCHING) as server,
        ThreadPoolExecutor() as pool,
    ):
        clients = [pool.submit(client) for _ in range(4)]
        try:
            for version in range(2, 22):
                put(tmp_path / f"m/{version}/model.onnx", adder(version))
                until(lambda: added(server) == version)  # noqa: B023
        finally:
            done.set()
        for seen in (each.result() for each in clients):
            assert seen == sorted(seen)
            assert len(set(seen)) > 2
        until(lambda: len(server.events("unloaded")) == 20)


def test_an_old_version_stays_until_its_requests_have_finished(tmp_path):
    put(tmp_path / "spin/1/model.onnx", spinner())
    with Server("--model-repository", tmp_path, "--concurrency=1", *WATCHING) as server:
        running, waiting = server.occupy(), server.start("spin", body([[3]], "INT64"))
        until(lambda: server.load("spin") == (1, 1))
        put(tmp_path / "spin/2/model.onnx", adder(2))
        until(lambda: len(server.events("serving")) == 2)
        assert (added(server, "spin"), server.events("unloaded")) == (2, [])
        running.close()
        assert finish(waiting).data == [3]
        until(lambda: server.events("unloaded"))


@pytest.mark.parametrize(
    ("broken", "cause"),
    [(b"<html>", "HTML"), (parse("g (float[1] x) => (float[1] y) { y = other.Unknown(x) }"), "Unknown")],
    ids=["file", "operator"],
)
def test_a_broken_version_is_reported_and_the_old_one_serves_until_it_is_mended(tmp_path, broken, cause):
    put(tmp_path / "m/9/model.onnx", adder(9))
    with Server("--model-repository", tmp_path, *WATCHING) as server:
        put(tmp_path / "m/10/model.onnx", broken)
        until(lambda: cause in server.index().get(("m", "10"), {}).get("reason", ""))
        assert cause in until(lambda: server.events("load_failed"))[-1]["message"]
        assert server.metric('whimbrel_load_failures_total{model="m"}') >= 1
        assert added(server) == 9
        put(tmp_path / "m/10/model.onnx", adder(10))
        until(lambda: added(server) == 10)
        shutil.rmtree(tmp_path / "m/10")
        until(lambda: added(server) == 9)
        (tmp_path / "m").rename(tmp_path / ".m")
        until(lambda: server.index() == {})


def test_bad_models_do_not_stop_the_others(tmp_path):
    put(tmp_path / "good.onnx", adder(1))
    put(tmp_path / "empty.onnx", b"")
    put(tmp_path / "flat/model.onnx", adder(1))
    put(tmp_path / "list.onnx", parse("g (seq(float[n]) x) => (int64 y) { y = SequenceLength(x) }"))
    put(tmp_path / "typo/1/model.onnx", adder(1))
    put(tmp_path / "typo/config.pbtxt", b'name: "typo"\nmax_bach_size: 4')
    with Server("--model-repository", tmp_path, "--no-grpc") as server:
        assert (added(server, "good"), server.get("/v2/health/live").status) == (1, 200)
        causes = {
            "empty": "empty",
            "flat": "no version",
            "list": "cannot carry",
            "typo": "config.pbtxt: line 2: unknown key 'max_bach_size'; the nearest valid key is 'max_batch_size'",
        }
        for name, cause in causes.items():
            assert cause in server.infer(name, body([[0]])).error(503)
            assert server.get(f"/v2/models/{name}/ready").json == {"ready": False}


def test_a_server_whose_models_have_all_failed_is_alive_but_not_ready(tmp_path):
    file = put(tmp_path / "m.onnx", b"")
    with Server("--model-repository", tmp_path, "--no-grpc") as server:
        assert (server.get("/v2/health/live").status, server.get("/v2/health/ready").status) == (200, 503)
    assert "empty" in failure_to_start(file)


def test_outputs_that_the_protocol_cannot_carry_are_left_out(tmp_path):
    model = parse("g (float[n, m] x) => (seq(float[n, m]) s, float[n, m] y) { s = SequenceConstruct(x) y = Neg(x) }")
    with Server(put(tmp_path / "m.onnx", model), "--no-grpc") as server:
        assert server.infer("m", body([[1]])).data == [-1]
        assert "'s'" in server.events("output_left_out")[0]["message"]


def test_clients_load_and_unload_only_when_allowed_and_only_inside_the_repository(tmp_path):
    folder = tmp_path / "models"
    put(folder / "m.onnx", adder(1))
    (folder / "link.onnx").symlink_to(put(tmp_path / "outside.onnx", adder(5)))
    with Server("--model-repository", folder, "--no-grpc") as server:
        assert added(server, "link") == 5
        for verb in ("load", "unload"):
            assert "--allow-model-control" in server.post(f"/v2/repository/models/m/{verb}").error(403)
    with Server("--model-repository", folder, "--allow-model-control", *WATCHING) as server:
        assert server.post("/v2/repository/models/m/unload").status == 200
        put(folder / "new.onnx", adder(2))
        until(lambda: server.get("/v2/models/new/ready").status == 200)
        assert "unloaded" in server.infer("m", body([[0]])).error(404)
        assert [entry["name"] for entry in server.post("/v2/repository/index", {"ready": True}).json] == ["new"]
        assert "'config'" in server.post("/v2/repository/models/m/load", {"parameters": {"config": "{}"}}).error(400)
        assert (server.post("/v2/repository/models/m/load").status, added(server)) == (200, 1)
        assert "no model '../outside'" in server.post("/v2/repository/models/..%2Foutside/load").error(404)
        assert "outside the repository" in server.post("/v2/repository/models/link/load").error(400)


def test_requests_are_not_batched_unless_that_is_asked_for(tmp_path):
    with Server(put(tmp_path / "spin.onnx", spinner()), "--no-grpc", "--concurrency=1") as server:
        running = server.occupy()
        waiting = [server.start("spin", body([[count]], "INT64")) for count in (1, 2, 3)]
        until(lambda: server.load("spin") == (1, 3))
        running.close()
        assert [finish(each).data for each in waiting] == [[1], [2], [3]]
        assert server.statistics("spin")["execution_count"] == 3


def lookup_body(ids):
    return {"inputs": [tensor([ids], "INT64", "ids"), tensor([[[1]] * len(ids)], name="mask")]}


def run_lookups(server, *requests):
    return [finish(each) for each in [server.start("m", lookup_body(ids)) for ids in requests]]


def test_a_request_that_is_wrong_or_fails_inside_a_batch_does_not_fail_its_neighbours(tmp_path):
    with Server(put(tmp_path / "m.onnx", lookup()), "--max-batch-rows=3", *PATIENT) as server:
        assert [reply.data for reply in run_lookups(server, [1], [2], [3])] == TABLE[1:4].tolist()
        statistics = server.statistics("m")
        assert (statistics["inference_count"], statistics["execution_count"]) == (3, 1)
        assert "'mask' is missing" in server.infer("m", {"inputs": [tensor([[1]], "INT64", "ids")]}).error(400)
        first, wrong, last = run_lookups(server, [1], [12345], [2])
        assert "12345" in wrong.error(400)
        assert [first.data, last.data] == TABLE[1:3].tolist()


def test_a_request_that_passes_a_limit_inside_a_batch_does_not_fail_its_neighbour(tmp_path):
    with Server(put(tmp_path / "spin.onnx", spinner()), "--max-batch-rows=2", "--strict", *PATIENT) as server:
        short, long = (server.start("spin", body([[count]], "INT64")) for count in (3, 20_000))
        assert finish(short).data == [3]
        assert "10000" in finish(long).error(400)


@pytest.mark.parametrize("pads", [(), ("--pad", "ids=9", "--pad", "mask=0")])
def test_rows_of_different_lengths_share_a_batch_where_the_graph_proves_it_right(tmp_path, pads):
    with Server(put(tmp_path / "m.onnx", lookup()), "--max-batch-rows=2", *pads, "--max-padding=9", *PATIENT) as server:
        short, long = run_lookups(server, [1], [2, 3, 4])
        assert (short.data, long.data) == (TABLE[1].tolist(), TABLE[2:5].ravel().tolist())
        assert server.statistics("m")["execution_count"] == 1
        assert server.get("/v2/models/m/config").json["parameters"]["batching"] == {"string_value": "pad"}


def test_batching_that_the_graph_proves_wrong_is_refused(tmp_path):
    last = parse("g (float[n, m] x) => (float[n] y) { y = Gather<axis = 1>(x, i) }", i=np.array(-1))
    file = put(tmp_path / "m.onnx", last)
    assert "cannot be padded, because" in failure_to_start(file, "--max-batch-rows=2", "--pad=x=0")
    with Server(file, "--max-batch-rows=2", *PATIENT) as server:
        waiting = [server.start("m", body([row])) for row in ([1], [2, 3], [4], [5, 6])]
        assert [finish(each).data for each in waiting] == [[1], [3], [4], [6]]
        assert server.statistics("m")["execution_count"] == 2
        (event,) = server.events("batching")
        assert event["mode"] == "stack" and "Gather" in event["message"]
    centred = parse("g (float[n, m] x) => (float[n, m] y) { t = ReduceMean(x) y = Sub(x, t) }")
    assert "cannot be stacked, because" in failure_to_start(put(file, centred), "--max-batch-rows=2")


def test_each_instance_runs_a_batch_of_its_own(tmp_path):
    with Server(put(tmp_path / "spin.onnx", spinner()), "--max-batch-rows=1", "--instances=2", "--no-grpc") as server:
        running = server.occupy()
        assert server.infer("spin", body([[3]], "INT64")).data == [3]
        running.close()


def test_batching_needs_a_free_first_axis_and_pads_of_real_inputs(tmp_path):
    fixed = put(tmp_path / "fixed.onnx", parse("g (float[1, 2] x) => (float[1, 2] y) { y = Neg(x) }"))
    assert "without a free first axis" in failure_to_start(fixed, "--max-batch-rows=4")
    assert "'q'" in failure_to_start(put(tmp_path / "m.onnx", echo()), "--max-batch-rows=4", "--pad=q=1")


PBTXT = """# As Triton has it.
name: "m"  platform: 'onnxruntime_onnx'
max_batch_size : 16
input [ { name: "x # }" data_type: TYPE_FP32 dims: [ -1 ] }, { name: "b" "c" dims: [] } ]
dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 1500
  default_queue_policy: < max_queue_size: 7 > }
instance_group [ { count: 2, kind: KIND_CPU }, { name: "spare" } ]
"""


@pytest.mark.parametrize("windows", [False, True])
def test_flags_config_pbtxt_and_toml_each_override_the_one_before(tmp_path, windows):
    def save(path, text):
        return put(path, text.replace("\n", "\r\n").encode("utf-8-sig") if windows else text.encode())

    for name in ("m", "plain", "own.v2", "unjoined"):
        put(tmp_path / name / "1/model.onnx", echo())
    save(tmp_path / "m/config.pbtxt", PBTXT)
    save(tmp_path / "own.v2/config.pbtxt", PBTXT)
    save(tmp_path / "unjoined/config.pbtxt", "max_batch_size: 0\n")
    toml = save(tmp_path / "serve.toml", '[models."own.v2"]\nmax_batch_rows = 5\nthreads = 1\npad = { x = -1 }\n')
    with Server("--model-repository", tmp_path, "--config", toml, "--max-batch-rows=3", "--no-grpc") as server:
        configs = {name: server.get(f"/v2/models/{name}/config").json for name, _ in server.index()}
        rows = {name: config["max_batch_size"] for name, config in configs.items()}
        assert rows == {"m": 16, "plain": 3, "own.v2": 5, "unjoined": 0}
        assert configs["m"]["instance_group"][0]["count"] == 3
        batching = {"max_queue_delay_microseconds": 1500, "default_queue_policy": {"max_queue_size": 7}}
        assert configs["m"]["dynamic_batching"] == batching
        ignored = "dynamic_batching.preferred_batch_size, input, instance_group.name, name, platform"
        assert server.events("config_ignored")[0]["keys"] == ignored


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[models.m]\n\ninstanses = 2", "line 3: unknown key 'instanses'; the nearest valid key is 'instances'"),
        ("", "is empty"),
        ("[model.m]", "line 1: unknown key 'model'; the nearest valid key is 'models'"),
        ("[models.n]", "there is no model 'n'; the nearest is 'm'"),
        ("[models.m]\ninstances = 0", "line 2: instances is 0, but must be from 1 to 256"),
        ("[models.m]\ninstances = 1.5", "whole number"),
        ("[models.m]\ninstances = '2'", "line 2: instances must be a number"),
        ("[models.m]\npad = 0", "pad must be a table"),
        ("[models.m]\nprovider = 'Other'", "Other"),
        (f"[models.m]\nsha256 = '{'0' * 64}'", "0" * 64),
        ("[models.m]\nthreads 2", "line 2: "),
        ("a." * 50_000 + "b = 1", "line 1: "),
    ],
    ids=lambda text: text[-30:],
)
def test_a_wrong_configuration_stops_the_start_and_says_where(tmp_path, text, message):
    config = put(tmp_path / "serve.toml", text.encode())
    assert message in failure_to_start(put(tmp_path / "m.onnx", echo()), "--config", config)


def test_a_new_version_waits_for_its_digest_in_the_configuration(tmp_path):
    def configure(*versions):
        digests = "".join(f'{v} = "{hashlib.sha256(adder(v).SerializeToString()).hexdigest()}"\n' for v in versions)
        return put(tmp_path / "serve.toml", f"[models.m.sha256]\n{digests}".encode())

    put(tmp_path / "m/1/model.onnx", adder(1))
    with Server("--model-repository", tmp_path, "--config", configure(1), *WATCHING) as server:
        put(tmp_path / "m/2/model.onnx", adder(2))
        assert "no sha256 for version 2" in until(lambda: server.events("load_failed"))[0]["message"]
        put(tmp_path / "serve.toml", b"[")
        until(lambda: server.events("refresh_failed"))
        assert added(server) == 1
        configure(1, 2)
        until(lambda: added(server) == 2)


def test_batching_is_refused_at_load_for_an_output_without_rows(tmp_path):
    total = parse("sum (float[n, 2] x) => (float[2] total) { total = ReduceSum<keepdims = 0>(x, a) }", a=np.array([0]))
    assert "output 'total' has shape [2]" in failure_to_start(put(tmp_path / "m.onnx", total), "--max-batch-rows=4")


def test_spare_line_breaks_whole_urls_and_long_integers_are_read(tmp_path):
    with Server(put(tmp_path / "m.onnx", echo()), "--no-grpc") as server, server.connect() as connection:
        connection.sendall(f"\r\nGET http://{server.http}/v2/models/m HTTP/1.1\r\nHost: a\r\n\r\n".encode())
        assert read_reply(connection).json["name"] == "m"
        assert server.infer("m", body([[10**20, -(10**19), 1]])).data == pytest.approx([1e20, -1e19, 1])
