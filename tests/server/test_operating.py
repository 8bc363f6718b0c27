import gzip
import http.client
import json
import os
import resource
import select
import signal
import socket
import ssl
import subprocess

import numpy as np
import pytest

from server.harness import (
    COMMAND,
    FOREVER,
    PATIENCE,
    Reply,
    Server,
    body,
    echo,
    failure_to_start,
    finish,
    put,
    read_reply,
    until,
)
from small_models import DIGITS, parse

SHORT = body([[3]], "INT64")
BATCHED_OR_NOT = pytest.mark.parametrize("batching", ["--max-batch-rows=0", "--max-batch-rows=1"])


@pytest.fixture
def spin(repository):
    return lambda *flags, **more: Server(repository / "spin.onnx", "--no-grpc", "--concurrency=1", *flags, **more)


def outcomes(server, outcome):
    return server.metric(f'whimbrel_requests_total{{model="spin",version="1",outcome="{outcome}"}}')


@BATCHED_OR_NOT
def test_a_full_queue_answers_at_once_and_health_checks_still_pass(spin, batching):
    with spin("--queue-capacity=2", batching) as server:
        running = server.occupy()
        waiting = [server.start("spin", SHORT) for _ in range(2)]
        until(lambda: server.metric('whimbrel_queue_depth{model="spin",version="1"}') == 2)
        refused = server.infer("spin", SHORT)
        assert "queue_capacity" in refused.error(503)
        assert (refused.headers["Retry-After"], server.get("/v2/health/ready").status) == ("1", 200)
        running.close()
        assert [finish(each).data for each in waiting] == [[3], [3]]
        assert [outcomes(server, each) for each in ("success", "refused", "cancelled")] == [2, 1, 1]


@BATCHED_OR_NOT
def test_a_timeout_or_a_dropped_connection_cancels_a_request_that_runs_or_waits(spin, batching):
    hurried = body([[FOREVER]], "INT64", parameters={"timeout": 20_000})
    with spin(batching) as server:
        assert "20000 microseconds" in server.infer("spin", hurried).error(504)
        until(lambda: server.load("spin") == (0, 0))
        running = server.occupy()
        assert server.infer("spin", hurried).error(504)
        waiting = server.start("spin", SHORT)
        until(lambda: server.load("spin") == (1, 1))
        waiting.close()
        until(lambda: server.load("spin") == (1, 0))
        running.close()
        until(lambda: outcomes(server, "cancelled") == 2)
        assert server.infer("spin", SHORT | {"parameters": {"timeout": 2**64 - 1}}).data == [3]
        assert outcomes(server, "timeout") == 2


def test_sigterm_turns_readiness_off_finishes_what_was_accepted_and_exits_0(spin):
    with spin() as server:
        running, waiting = server.occupy(), server.start("spin", SHORT)
        until(lambda: server.load("spin") == (1, 1))
        server.process.terminate()
        until(lambda: server.get("/v2/health/ready").status == 503)
        until(lambda: "shutting down" in server.infer("spin", {}).json["error"])
        assert (server.get("/v2/health/live").status, server.get("/v2/models/spin/ready").status) == (200, 503)
        running.close()
        assert finish(waiting).data == [3]
        assert server.wait() == 0


def test_it_serves_on_through_the_drain_delay_and_a_second_signal_ends_that(spin):
    with spin("--drain-delay-seconds=3600") as server:
        server.process.terminate()
        until(lambda: server.get("/v2/health/ready").status == 503)
        assert server.infer("spin", SHORT).data == [3]
        server.process.send_signal(signal.SIGINT)
        assert server.wait() == 0


def test_a_drain_that_takes_too_long_cancels_the_rest(spin):
    with spin("--drain-seconds=0.05") as server:
        running = server.occupy()
        server.process.terminate()
        assert (server.wait(), server.events("stopped")[0]["cancelled_requests"]) == (0, 1)
        running.close()


def test_bodies_and_headers_have_limits_which_a_client_that_still_sends_gets_to_read(spin):
    with spin("--max-body-bytes=10000", "--max-header-bytes=2000") as server:
        exact = json.dumps(SHORT).ljust(10_000).encode()
        packed = {"Content-Encoding": "gzip"}
        assert server.infer("spin", exact).data == server.infer("spin", gzip.compress(exact), packed).data == [3]
        for content in (exact + b" ", exact * 2000, iter([exact, b" "])):
            assert "limit of 10000 bytes" in server.infer("spin", content).error(413)
        assert "once decompressed" in server.infer("spin", gzip.compress(exact + b" "), packed).error(413)
        assert "limit of 2000 bytes" in server.get("/v2", {"Cookie": "x" * 2100}).error(431)


def test_all_requests_together_hold_no_more_than_max_buffered_bytes(spin):
    padded = json.dumps(SHORT).ljust(60_000).encode()
    with spin("--max-buffered-bytes=100000") as server:
        with server.connect() as slow:
            slow.sendall(b"POST /v2/models/spin/infer HTTP/1.1\r\nContent-Length: 60000\r\n\r\n" + padded[:-1])
            until(lambda: server.metric("whimbrel_buffered_bytes") == 59_999)
            assert "max_buffered_bytes" in server.infer("spin", padded).error(503)
            assert "max_buffered_bytes" in server.infer(
                "spin", gzip.compress(padded), {"Content-Encoding": "gzip"}
            ).error(503)
            assert server.get("/v2/health/ready").status == 200
        until(lambda: server.metric("whimbrel_buffered_bytes") == 0)
        assert server.infer("spin", padded).data == [3]
        assert "needs 160000 bytes" in server.infer("spin", body([[0] * 20_000], "INT64")).error(413)


def test_a_connection_over_the_limit_can_only_check_the_health(spin):
    with spin("--max-connections=2") as server:
        with server.connect(), server.connect():
            assert "limit of 2 connections" in server.infer("spin", SHORT).error(503)
            assert server.get("/v2/health/ready").status == 200
        until(lambda: server.infer("spin", SHORT).status == 200)


def test_silent_clients_are_dropped_but_not_one_whose_request_runs(spin):
    with spin("--idle-seconds=1") as server:
        running = server.occupy()
        with server.connect() as idle, server.connect() as in_head, server.connect() as in_body:
            in_head.sendall(b"GET /v2 HT")
            in_body.sendall(b"POST /v2 HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
            assert idle.recv(1) == b""
            assert read_reply(in_head).error(408) == read_reply(in_body).error(408)
        assert server.load("spin") == (1, 0)
        running.close()


def test_a_client_that_does_not_read_its_reply_is_dropped(repository):
    content = json.dumps(body([["x" * 20_000_000]], "BYTES"))
    with Server(repository / "BYTES.onnx", "--no-grpc", "--idle-seconds=1") as server:
        stalled = server.start("BYTES", content)
        until(lambda: server.statistics("BYTES")["inference_count"] == 1)
        until(lambda: server.metric("whimbrel_buffered_bytes") == 0)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            finish(stalled)


@pytest.mark.parametrize("source", ["file", "environment"])
def test_a_token_guards_all_but_the_health_checks(spin, tmp_path, source):
    file = put(tmp_path / "token", b"\xef\xbb\xbfs3cret\r\n")
    with spin("--token-file", file) if source == "file" else spin(env={"WHIMBREL_TOKEN": "s3cret"}) as server:
        assert server.get("/v2/health/ready").status == 200
        assert server.get("/metrics").headers["WWW-Authenticate"] == "Bearer"
        assert server.get("/v2/health/../models/spin").status == 404
        for header in ("", "s3cret", "Bearer s3cre", "Bearer s3cret2", "Bearer S3cret"):
            assert server.infer("spin", SHORT, {"Authorization": header}).error(401)
        assert server.infer("spin", SHORT, {"Authorization": "bearer s3cret"}).data == [3]


def test_tls_carries_large_requests_and_nothing_in_the_clear(repository, certificate):
    chain, key = certificate
    with Server(repository / "FP32.onnx", "--no-grpc", "--tls-cert", chain, "--tls-key", key) as server:
        with pytest.raises((http.client.HTTPException, ConnectionError)):
            server.get("/v2")
        secure = http.client.HTTPSConnection(server.http, context=ssl.create_default_context(cafile=chain))
        for count in (1, 100_000, 1):
            secure.request("POST", "/v2/models/FP32/infer", json.dumps(body([[7] * count])))
            assert Reply.of(secure.getresponse()).data == [7] * count
        secure.close()


def test_it_listens_on_loopback_unless_told_otherwise(spin):
    with spin() as server:
        assert server.events("listening")[0]["host"] == "127.0.0.1"
    with spin("--host=127.0.0.2") as server, socket.create_connection(("127.0.0.2", server.port)) as connection:
        connection.sendall(b"GET /v2 HTTP/1.1\r\n\r\n")
        assert read_reply(connection).status == 200


def test_what_stops_the_start_is_named(server, repository, certificate, tmp_path):
    file, (chain, key) = repository / "spin.onnx", certificate
    assert "--model-repository" in failure_to_start()
    assert "is a folder" in failure_to_start(repository)
    assert "cannot be listed" in failure_to_start("--model-repository", tmp_path / "none")
    assert "none.onnx" in failure_to_start(tmp_path / "none.onnx")
    assert "in use" in failure_to_start(file, "--http-port", server.port)
    assert "from 1 to" in failure_to_start(file, "--queue-capacity=0")
    assert "needs a number" in failure_to_start(file, "--max-body-bytes=1MB")
    assert "WHIMBREL_TOKEN" in failure_to_start(file, env={"WHIMBREL_TOKEN": ""})
    assert "token_file is empty" in failure_to_start(file, "--token-file", "")
    assert "go together" in failure_to_start(file, "--tls-cert", chain)
    assert "no PEM certificate" in failure_to_start(file, "--tls-cert", key, "--tls-key", key)
    assert "PEM key" in failure_to_start(file, "--tls-cert", chain, "--tls-key", chain)


def test_metrics_statistics_and_logs_count_alike_and_keep_text_as_text(tmp_path):
    name, path = 'a"b\\c\nd', "a%22b%5Cc%0Ad"
    with Server(put(tmp_path / "m.onnx", echo()), "--name", name, "--max-batch-rows=4", "--log-requests") as server:
        for request in (body([[1], [2]], id="x\n\x1b"), body([[3]]), {}):
            server.infer(path, request)
        labels = r'model="a\"b\\c\nd",version="1"'
        expected = {
            f'requests_total{{{labels},outcome="success"}}': 2,
            f'requests_total{{{labels},outcome="invalid"}}': 1,
            f"queue_seconds_count{{{labels}}}": 2,
            f'compute_seconds_bucket{{{labels},le="+Inf"}}': 2,
            f'batch_rows_bucket{{{labels},le="1"}}': 1,
            f"batch_rows_sum{{{labels}}}": 3,
            f'instance_healthy{{{labels},index="0"}}': 1,
            f'instance_recoveries_total{{{labels},index="0"}}': 0,
            'replies_total{protocol="http",status="400"}': 1,
        }
        assert {series: server.metric(f"whimbrel_{series}") for series in expected} == expected
        statistics = server.statistics(path)
        assert (statistics["name"], statistics["inference_count"], statistics["execution_count"]) == (name, 3, 2)
        stages = statistics["inference_stats"]
        parts = ["queue", "compute_input", "compute_infer", "compute_output"]
        counts = dict.fromkeys([*parts, "success"], 2) | {"fail": 1, "cache_hit": 0, "cache_miss": 0}
        assert {stage: totals["count"] for stage, totals in stages.items()} == counts
        assert 0 < sum(stages[part]["ns"] for part in parts) <= stages["success"]["ns"]
        until(lambda: len(server.events("inference")) == 3)
        assert server.events("inference")[0].items() >= {"model": name, "id": "x\n\x1b", "outcome": "success"}.items()


def test_requests_wait_while_unread_replies_fill_the_buffers(tmp_path):
    text = "g (float[n, m] x) => (float[n, k] y) { y = Expand(x, size) }"
    file = put(tmp_path / "m.onnx", parse(text, size=np.array([1, 5_000_000])))
    request = body([[1]], parameters={"binary_data_output": True})
    with Server(file, "--no-grpc", "--concurrency=1", "--max-buffered-bytes=30000000") as server:
        # All are let in before the first reply fills the buffers, since each holds back its last byte.
        content = json.dumps(request).encode()
        clients = [server.connect() for _ in range(10)]
        for client in clients:
            client.sendall(
                b"POST /v2/models/m/infer HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(content) + content[:-1]
            )
        for client in clients:
            client.sendall(content[-1:])
        until(lambda: server.metric("whimbrel_buffered_bytes") > 30_000_000)
        unread = set(clients)
        while unread:
            assert server.metric("whimbrel_buffered_bytes") < 90_000_000
            client = select.select(list(unread), [], [], PATIENCE)[0][0]
            assert read_reply(client).status in (200, 503)
            unread.remove(client)
            client.close()


def test_too_few_threads_stop_the_start_with_the_cause():
    def restrict():
        if os.getuid() == 0:
            os.setuid(54321)  # The limit does not hold for root.
        resource.setrlimit(resource.RLIMIT_NPROC, (6, 6))

    command = [COMMAND, "serve", DIGITS, "--http-port=0", "--grpc-port=0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, preexec_fn=restrict)
    assert (result.returncode, "raise the limit on processes" in result.stderr) == (1, True), result.stderr


def test_control_characters_reach_no_terminal(tmp_path):
    with Server(put(tmp_path / "m.onnx", echo()), "--name", "a\x1b\r\x9bb", "--no-grpc") as server:
        for text in (server.get("/metrics").content.decode(), b"".join(server.lines).decode()):
            assert "u009b" in text
            assert not set(text) & set("\x1b\r\x9b")


def test_a_wrong_method_is_told_the_right_one(server):
    assert server.get("/v2/models/spin/infer").headers["Allow"] == "POST"
    assert server.post("/v2/health/ready").headers["Allow"] == "GET"
