"""Triton's Python clients, unmodified. They pin packages that the other tests need newer, so they run on their own."""

import asyncio
import queue
import socket
import subprocess

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as over_grpc
import tritonclient.grpc.aio as over_grpc_aio
import tritonclient.http as over_http
import tritonclient.http.aio as over_http_aio
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

from manual.pages import on_ports_of, written_in
from server.harness import COMMAND, DATATYPES, FOREVER, PATIENCE, Server, put, until

ONE = np.ones((1, 1), np.float32)


def inputs(module, array, datatype=None, **how):
    given = module.InferInput("x", list(array.shape), datatype or np_to_triton_dtype(array.dtype))
    return [given.set_data_from_numpy(array, **how)]


def count_to(number):
    return inputs(over_grpc, np.array([[number]]))


def refusal(call, *arguments, **options):
    with pytest.raises(InferenceServerException) as caught:
        call(*arguments, **options)
    return f"{caught.value.status()} {caught.value.message()}"


@pytest.fixture(params=[over_http, over_grpc], ids=["http", "grpc"])
def module(request):
    return request.param


@pytest.fixture
def client(server, module):
    with module.InferenceServerClient(server.http if module is over_http else server.grpc) as connected:
        yield connected


@pytest.fixture
def as_json(module):
    return {} if module is over_http else {"as_json": True}


def test_it_reads_health_metadata_and_configuration(client, as_json):
    assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("add", "1")) == (True, True, True)
    assert (client.is_model_ready("none"), client.is_model_ready("add", "3")) == (False, False)
    assert client.get_server_metadata(**as_json)["name"] == "whimbrel"
    metadata = client.get_model_metadata("add", **as_json)
    assert (metadata["versions"], [int(size) for size in metadata["outputs"][1]["shape"]]) == (["2", "1"], [-1, -1])
    config = client.get_model_config("batched", **as_json)
    config = config.get("config", config)
    assert (config["max_batch_size"], config["output"][0]["data_type"]) == (8, "TYPE_FP32")
    assert int(config["dynamic_batching"]["max_queue_delay_microseconds"]) == 100


@pytest.mark.parametrize("datatype", DATATYPES)
def test_every_datatype_comes_back(client, module, datatype):
    if datatype == "BYTES":
        array = np.array([[b"", b"\0\xff"], [b"a", "é".encode()]], object)
    else:
        array = np.array([[0, 1], [2, 100]]).astype(
            ml_dtypes.bfloat16 if datatype == "BF16" else triton_to_np_dtype(datatype)
        )
    np.testing.assert_array_equal(client.infer(datatype, inputs(module, array, datatype)).as_numpy("y"), array)


def test_it_picks_a_version_and_outputs_and_is_counted(client, module, as_json):
    def successes():
        (model,) = client.get_inference_statistics("add", "1", **as_json)["model_stats"]
        return int(model["inference_stats"]["compute_infer"].get("count", 0))

    before = successes()
    result = client.infer("add", inputs(module, ONE), "1", [module.InferRequestedOutput("y")], request_id="7")
    assert (result.as_numpy("y"), result.as_numpy("z"), result.get_response(**as_json)["id"]) == (2, None, "7")
    assert successes() == before + 1
    assert len(client.get_inference_statistics(**as_json)["model_stats"]) > len(DATATYPES)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_it_compresses(client, module, algorithm):
    array = np.arange(2_000_000, dtype=np.float32).reshape(2, -1) % 7
    names = ["request_", "response_"] if module is over_http else [""]
    options = {f"{name}compression_algorithm": algorithm for name in names}
    np.testing.assert_array_equal(client.infer("FP32", inputs(module, array), **options).as_numpy("y"), array)


def test_it_lists_unloads_and_loads(client, as_json):
    client.unload_model("lookup")
    index = client.get_model_repository_index(**as_json)
    states = {entry["name"]: entry["state"] for entry in (index["models"] if as_json else index)}
    assert (states["lookup"], states["add"], client.is_model_ready("lookup")) == ("UNAVAILABLE", "READY", False)
    assert "'config'" in refusal(client.load_model, "lookup", config="{}")
    client.load_model("lookup")
    assert client.is_model_ready("lookup")


def test_it_is_told_what_is_wrong_and_what_is_lacking(client, module):
    assert "unknown model 'none'" in refusal(client.infer, "none", inputs(module, ONE))
    assert "unknown model" in refusal(client.get_model_metadata, "é" * 5000 if module is over_grpc else "é")
    assert "takes INT8" in refusal(client.infer, "INT8", inputs(module, ONE))
    assert "5000 microseconds" in refusal(client.infer, "spin", inputs(module, np.array([[FOREVER]])), timeout=5000)
    shared = module.InferInput("x", [1, 1], "FP32").set_shared_memory("region", 4)
    assert "'shared_memory'" in refusal(client.infer, "FP32", [shared])
    assert "'sequence'" in refusal(client.infer, "FP32", inputs(module, ONE), sequence_id="a")
    assert "'system_shared_memory'" in refusal(client.register_system_shared_memory, "region", "/key", 4)
    assert "'cuda_shared_memory'" in refusal(client.get_cuda_shared_memory_status)
    assert "'trace'" in refusal(client.get_trace_settings)
    assert "'logging'" in refusal(client.get_log_settings)


def test_the_http_client_may_use_json_both_ways(server):
    with over_http.InferenceServerClient(server.http) as client:
        outputs = [over_http.InferRequestedOutput("y", binary_data=False)]
        given = inputs(over_http, np.array([["é", ""]], object), binary_data=False)
        assert client.infer("BYTES", given, outputs=outputs).as_numpy("y").tolist() == [["é", ""]]


@pytest.mark.parametrize("module", [over_http_aio, over_grpc_aio], ids=["http", "grpc"])
def test_concurrent_coroutines_each_get_their_own_rows(server, module):
    async def run():
        async with module.InferenceServerClient(server.http if module is over_http_aio else server.grpc) as client:
            assert await client.is_server_ready()
            return await asyncio.gather(*(client.infer("batched", inputs(module, ONE * i)) for i in range(50)))

    assert [result.as_numpy("y").item() for result in asyncio.run(run())] == list(range(1, 51))


def test_a_stream_answers_in_order_and_goes_on_after_an_error(server):
    replies = queue.Queue()
    with over_grpc.InferenceServerClient(server.grpc) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        client.async_stream_infer("spin", count_to(20_000), request_id="slow")
        client.async_stream_infer("none", inputs(over_grpc, ONE))
        for i in range(50):
            client.async_stream_infer("batched", inputs(over_grpc, ONE * i))
        assert replies.get(timeout=PATIENCE).get_response().id == "slow"
        assert "unknown model" in replies.get(timeout=PATIENCE).message()
        assert [replies.get(timeout=PATIENCE).as_numpy("y").item() for _ in range(50)] == list(range(1, 51))
        client.stop_stream()
        client.start_stream(lambda result, error: None)
        client.async_stream_infer("spin", count_to(FOREVER))
        until(lambda: server.load("spin") == (1, 0))
        client.stop_stream(cancel_requests=True)
        until(lambda: server.load("spin") == (0, 0))


def test_a_stream_of_coroutines_longer_than_its_window_ends_when_all_is_answered(repository):
    async def requests():
        for i in range(1000):
            yield {"model_name": "FP32", "inputs": inputs(over_grpc_aio, ONE * i)}

    async def run():
        async with over_grpc_aio.InferenceServerClient(server.grpc) as client:
            return [error or result.as_numpy("y").item() async for result, error in client.stream_infer(requests())]

    with Server(repository / "FP32.onnx") as server:
        assert asyncio.run(run()) == list(range(1000))


def test_typed_contents_are_read_and_checked_and_the_reply_is_raw(server):
    def infer(datatype, **contents):
        given = {"name": "x", "datatype": datatype, "shape": [1, 2], "contents": contents}
        try:
            return stub.ModelInfer(
                service_pb2.ModelInferRequest(model_name=datatype, inputs=[given])
            ).raw_output_contents[0]
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
            return error.details()

    with grpc.insecure_channel(server.grpc) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        assert infer("INT8", int_contents=[-1, 2]) == b"\xff\2"
        assert infer("BYTES", bytes_contents=[b"a", b""]) == b"\1\0\0\0a\0\0\0\0"
        assert "256, which is no UINT8" in infer("UINT8", uint_contents=[256, 0])
        assert "has 0 elements" in infer("FP32", fp64_contents=[1, 2])
        assert "raw_input_contents" in infer("FP16", fp32_contents=[1, 2])
        with pytest.raises(grpc.RpcError, match="not a valid protocol buffer"):
            channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(b"\x0a\x7f")


def test_grpc_refuses_when_full_cancels_at_its_deadline_and_drains(repository):
    replies = queue.Queue()
    with (
        Server(repository / "spin.onnx", "--queue-capacity=1", "--concurrency=1") as server,
        over_grpc.InferenceServerClient(server.grpc) as client,
    ):
        assert "DEADLINE_EXCEEDED" in refusal(client.infer, "spin", count_to(FOREVER), client_timeout=0.2)
        until(lambda: server.load("spin") == (0, 0))
        running = client.async_infer("spin", count_to(FOREVER), lambda result, error: None)
        until(lambda: server.load("spin") == (1, 0))
        client.async_infer("spin", count_to(3), lambda result, error: replies.put(error or result))
        until(lambda: server.load("spin") == (1, 1))
        assert "UNAVAILABLE" in refusal(client.infer, "spin", count_to(3))
        server.process.terminate()
        until(lambda: "shutting down" in refusal(client.infer, "spin", count_to(3)))
        assert (client.is_server_live(), client.is_server_ready()) == (True, False)
        running.cancel()
        assert (replies.get(timeout=PATIENCE).as_numpy("y"), server.wait()) == (3, 0)


def test_grpc_has_the_limit_on_bodies_also_after_decompression(repository):
    large = inputs(over_grpc, np.zeros((1, 100_000), np.float32))
    with (
        Server(repository / "FP32.onnx", "--max-body-bytes=100000") as server,
        over_grpc.InferenceServerClient(server.grpc) as client,
    ):
        assert "RESOURCE_EXHAUSTED" in refusal(client.infer, "FP32", large)
        assert "once decompressed" in refusal(client.infer, "FP32", large, compression_algorithm="gzip")


def test_grpc_limits_its_connections_and_drops_silent_ones_and_silent_calls(repository):
    def connect():
        return socket.create_connection(("127.0.0.1", int(server.grpc.split(":")[1])), PATIENCE)

    def is_greeted():
        with connect() as connection:
            return connection.recv(1) != b""

    with Server(repository / "FP32.onnx", "--max-connections=1", "--idle-seconds=1") as server:
        with connect() as silent:
            assert silent.recv(1)
            assert not is_greeted()
            silent.makefile("rb").read()
            until(is_greeted)
        with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError) as caught:
            infer, never = channel.stream_unary("/inference.GRPCInferenceService/ModelInfer"), queue.Queue()
            infer(iter(never.get, None), timeout=PATIENCE, wait_for_ready=True)
        never.put(None)
        assert caught.value.code() == grpc.StatusCode.CANCELLED


def test_grpc_has_tls_and_the_token(repository, certificate, tmp_path):
    chain, key = certificate
    flags = ["--tls-cert", chain, "--tls-key", key, "--token-file", put(tmp_path / "token", b"s3cret")]
    with (
        Server(repository / "spin.onnx", *flags) as server,
        over_grpc.InferenceServerClient(server.grpc, ssl=True, root_certificates=str(chain)) as client,
    ):
        assert client.is_server_ready()
        assert "UNAUTHENTICATED" in refusal(client.infer, "spin", count_to(3))
        assert "UNAUTHENTICATED" in refusal(client.get_model_metadata, "spin", headers={"authorization": "Bearer no"})
        assert client.infer("spin", count_to(3), headers={"authorization": "Bearer s3cret"}).as_numpy("y") == 3


def test_a_second_server_cannot_share_the_grpc_port(server, repository):
    command = [COMMAND, "serve", repository / "spin.onnx", "--http-port=0", "--grpc-port", server.grpc.split(":")[1]]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, "gRPC cannot listen" in result.stderr) == (1, True)


def test_the_manuals_example_runs(server, capsys):
    (snippet,) = [snippet for snippet in written_in("python") if "tritonclient" in snippet.code]
    exec(on_ports_of(server, snippet.code), {})
    assert capsys.readouterr().out == "[[3. 3.]]\n"


def test_the_standard_health_check_of_grpc_is_answered(server):
    with grpc.insecure_channel(server.grpc) as channel:
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=PATIENCE) == b"\x08\x01"
