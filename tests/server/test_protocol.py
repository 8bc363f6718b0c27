import gzip
import json
import math
import struct
import subprocess
import zlib

import ml_dtypes
import numpy as np
import pytest

from server.harness import body, read_reply, tensor
from small_models import LOOKUP_RESULT

EXTREMES = {
    "BOOL": [True, False],
    **{f"UINT{bits}": [0, 2**bits - 1] for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1] for bits in (8, 16, 32, 64)},
    "FP16": [65504, 2**-24],
    "BF16": [2.0**127, -0.375],
    "FP32": [3.4028235e38, 1e-45],
    "FP64": [1.7976931348623157e308, 5e-324],
    "BYTES": ['a "b"\\\n\0', "día 🐦"],
}


def with_bytes(header, data):
    text = json.dumps(header).encode()
    return text + data, {"Inference-Header-Content-Length": len(text)}


def raw_input(datatype, shape, size):
    return {"inputs": [{"name": "x", "datatype": datatype, "shape": shape, "parameters": {"binary_data_size": size}}]}


def test_the_server_and_its_models_describe_themselves(server):
    assert server.get("/v2/health/live").json == {"live": True}
    assert server.get("/v2/health/ready").json == {"ready": True}
    assert server.get("/v2/models/add/versions/1/ready").status == 200
    assert "binary_tensor_data" in server.get("/v2").json["extensions"]
    described = server.get("/v2/models/add").json
    assert (described["name"], described["versions"]) == ("add", ["2", "1"])
    assert described["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, -1]}]


def test_metadata_includes_the_batch_axis_and_the_configuration_leaves_it_out(server):
    assert server.get("/v2/models/batched").json["inputs"][0]["shape"] == [-1, -1]
    config = server.get("/v2/models/batched/config").json
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (8, [-1])
    assert server.get("/v2/models/add/config").json["max_batch_size"] == 0


@pytest.mark.parametrize("datatype", EXTREMES)
def test_every_datatype_comes_back_exactly_whether_flat_or_nested(server, datatype):
    values = EXTREMES[datatype]
    for data in (values, [values]):
        request = {"inputs": [tensor(data, datatype, shape=[1, 2])]}
        expected = {"name": "y", "datatype": datatype, "shape": [1, 2], "data": values}
        assert server.infer(datatype, request).json["outputs"] == [expected]


@pytest.mark.parametrize(("datatype", "dtype"), [("FP16", np.float16), ("BF16", ml_dtypes.bfloat16)])
def test_every_half_and_every_tie_between_two_rounds_as_in_numpy(server, datatype, dtype):
    with np.errstate(invalid="ignore"):
        exact = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float64)
    exact = np.sort(exact[np.isfinite(exact)])
    numbers = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2])
    expected = numbers.astype(dtype).astype(np.float64)
    np.testing.assert_array_equal(server.infer(datatype, body([numbers.tolist()], datatype)).data, expected)


@pytest.mark.parametrize("datatype", ["FP16", "FP32", "FP64"])
def test_numbers_that_json_lacks_travel_as_python_spells_them(server, datatype):
    data = server.infer(datatype, body([[math.nan, math.inf, -math.inf, -0.0]], datatype, id='NaN\\"')).data
    assert str(data) == "[nan, inf, -inf, -0.0]"


def test_a_request_picks_its_version_and_outputs_and_gets_its_id_back(server):
    request = body([[10]], id='a"\n', outputs=[{"name": "z"}, {"name": "y"}])
    for model, version in (("add", 2), ("add/versions/1", 1)):
        reply = server.infer(model, request).json
        assert (reply["id"], reply["model_name"], reply["model_version"]) == ('a"\n', "add", str(version))
        assert [(each["name"], each["data"]) for each in reply["outputs"]] == [("z", [-10]), ("y", [10 + version])]
    assert server.infer("batched", body([[10]], outputs=[{"name": "z"}])).data == [-10]


def test_binary_and_json_tensors_mix_in_one_request_and_in_one_reply(server):
    ids = {"name": "ids", "datatype": "INT64", "shape": [1, 3], "parameters": {"binary_data_size": 24}}
    header = {"inputs": [tensor([[[1], [2], [-1]]], name="mask"), ids]}
    assert (
        server.infer("lookup", *with_bytes(header, struct.pack("<3q", 1, 9, 3))).data == LOOKUP_RESULT.ravel().tolist()
    )

    outputs = [{"name": "y", "parameters": {"binary_data": False}}, {"name": "z"}]
    reply = server.infer("add", body([[5]], outputs=outputs, parameters={"binary_data_output": True}))
    size = int(reply.headers["Inference-Header-Content-Length"])
    y, z = json.loads(reply.content[:size])["outputs"]
    assert (y["data"], z["parameters"], reply.content[size:]) == ([7], {"binary_data_size": 4}, struct.pack("<f", -5))


def test_bytes_that_are_not_text_come_back_only_as_binary_data(server):
    header, data = raw_input("BYTES", [1, 1], 6), b"\2\0\0\0\xff\0"
    assert "binary_data" in server.infer("BYTES", *with_bytes(header, data)).error(400)
    header["parameters"] = {"binary_data_output": True}
    assert server.infer("BYTES", *with_bytes(header, data)).content.endswith(data)


@pytest.mark.parametrize("model", ["FP32", "batched"])
def test_a_tensor_may_be_empty(server, model):
    assert server.infer(model, {"inputs": [tensor([], shape=[0, 3])]}).json["outputs"][0]["shape"] == [0, 3]


@pytest.mark.parametrize(
    ("name", "pack", "unpack"),
    [
        ("gzip", gzip.compress, gzip.decompress),
        ("gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]), gzip.decompress),
        ("deflate", zlib.compress, zlib.decompress),
        ("deflate", lambda data: zlib.compress(data)[2:-4], zlib.decompress),
    ],
)
def test_requests_and_replies_may_be_compressed(server, name, pack, unpack):
    numbers = list(range(50_000))
    headers = {"Content-Encoding": name, "Accept-Encoding": f"br, identity;q=0.1, {name};q=0.5"}
    reply = server.infer("FP32", pack(json.dumps(body([numbers])).encode()), headers)
    assert reply.headers["Content-Encoding"] == name
    assert json.loads(unpack(reply.content))["outputs"][0]["data"] == numbers


def test_a_body_may_have_a_byte_order_mark_crlf_nulls_and_whole_floats(server):
    text = json.dumps(body([[3.0]], "INT32", id=None, parameters=None, outputs=None), indent=1).replace("\n", "\r\n")
    assert server.infer("INT32", text.encode("utf-8-sig")).data == [3]
    assert server.infer("FP32", {"inputs": [tensor([3], shape=[1.0, 1.0])]}).data == [3]


def lookup_request(ids, mask):
    return {"inputs": [tensor(ids, "INT64", "ids"), tensor(mask, name="mask")]}


@pytest.mark.parametrize(
    ("model", "content", "cause"),
    [
        ("FP32", b"", "empty"),
        ("FP32", b'{"inputs": [', "not valid JSON"),
        ("FP32", b'{"inputs": []} x', "not valid JSON"),
        ("FP32", "{}".encode("utf-16"), "UTF-16"),
        ("FP32", b"[" * 100_000 + b"]" * 100_000, "the limit is 64"),
        ("FP32", b"[]", "must be a JSON object"),
        ("FP32", {}, "no 'inputs'"),
        ("FP32", {"inputs": []}, "'x' is missing"),
        ("FP32", {"inputs": [tensor([[1]])] * 2}, "'x' is given twice"),
        ("FP32", {"inputs": [tensor([[1]], name="q")]}, "no input 'q'; it has 'x'"),
        ("FP32", body([[1]], "FLOAT"), "'FLOAT', which is none of FP32"),
        ("FP32", body([[1]], "FP64"), "is FP64, but the model takes FP32"),
        ("FP32", body([1]), "shape [1], but the model takes float32[n, m]"),
        ("FP32", {"inputs": [tensor([1], shape=[1, 2])]}, "has 1 elements, but its shape [1, 2] needs 2"),
        ("FP32", {"inputs": [tensor([[1], [2]], shape=[1, 2])]}, "nesting"),
        ("FP32", {"inputs": [tensor([1], shape=[1, 0.5])]}, "0.5 in its shape"),
        ("FP32", {"inputs": [tensor([1], shape=[-1, -1])]}, "negative"),
        ("FP32", {"inputs": [tensor([], shape=[2**62, 2**62, 0])]}, "too large"),
        ("FP32", {"inputs": [tensor([1], shape=[1] * 99)]}, "more than 32 dimensions"),
        ("FP32", body([["1"]]), '"1", which is no FP32'),
        ("FP32", body([[1e39]]), "no FP32"),
        ("FP16", body([[65520]], "FP16"), "65520, which is no FP16"),
        ("INT8", body([[128]], "INT8"), "128, which is no INT8"),
        ("UINT64", body([[-1]], "UINT64"), "-1, which is no UINT64"),
        ("INT64", body([[1.5]], "INT64"), "1.5, which is no INT64"),
        ("add", body([[1]], outputs=[{"name": "amount"}]), "no output 'amount'; it has 'y', 'z'"),
        ("add", body([[1]], outputs=[{"name": "y"}] * 2), "twice"),
        ("add", body([[1]], parameters={"timeout": "soon"}), "microseconds"),
        ("add", body([[1]], parameters={"sequence_id": 3}), "'sequence'"),
        ("add", body([[1]], parameters={"priority": -1}), "'priority'"),
        ("add", body([[1]], outputs=[{"name": "y", "parameters": {"classification": 2}}]), "'classification'"),
        ("add", {"inputs": [tensor([[1]], parameters={"shared_memory_region": "r"})]}, "'shared_memory'"),
        ("lookup", lookup_request([[12345]], [[[1]]]), "12345"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_request_gets_400_and_its_cause(server, repository, model, content, cause):
    message = server.infer(model, content).error(400)
    assert cause in message
    assert str(repository) not in message


@pytest.mark.parametrize(
    ("model", "size", "data", "cause"),
    [
        ("FP32", 3, b"abc", "has 3 bytes, but FP32 [1, 1] needs 4"),
        ("FP32", 4, b"ab", "only 2 bytes"),
        ("FP32", 4, b"abcde", "1 bytes of binary data belong to no input"),
        ("FP32", -4, b"abcd", "number of bytes"),
        ("BYTES", 5, b"\xff\xff\xff\xffa", "ends inside"),
        ("BYTES", 8, bytes(8), "has 2 elements"),
    ],
)
def test_a_wrong_byte_count_gets_400_and_its_cause(server, model, size, data, cause):
    assert cause in server.infer(model, *with_bytes(raw_input(model, [1, 1], size), data)).error(400)


def test_wrong_headers_and_paths_get_their_own_statuses(server):
    request = body([[1]])
    assert "999" in server.infer("add", request, {"Inference-Header-Content-Length": "999"}).error(400)
    assert "decompress" in server.infer("add", gzip.compress(b"{}")[:-9], {"Content-Encoding": "gzip"}).error(400)
    assert "'br'" in server.infer("add", request, {"Content-Encoding": "br"}).error(415)
    assert server.infer("no%20such%22%ff", request).error(404) == "unknown model 'no such\"\ufffd'"
    assert "no version '3'" in server.infer("add/versions/3", request).error(404)
    assert "takes POST" in server.get("/v2/models/add/infer").error(405)
    assert "/v1" in server.get("/v1").error(404)
    assert "'system_shared_memory'" in server.get("/v2/systemsharedmemory/status").error(400)
    assert "'generate'" in server.post("/v2/models/add/generate").error(400)


def test_requests_may_be_pipelined_chunked_and_split_anywhere(server):
    text = json.dumps(body([[1]])).encode()
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (text[:7], text[7:], b""))
    chunked = b"POST /v2/models/add/infer HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks
    with server.connect() as connection:
        for byte in chunked:
            connection.sendall(bytes([byte]))
        assert read_reply(connection).data == [3]
        connection.sendall(chunked * 3 + b"HEAD /v2 HTTP/1.1\r\n\r\nGET /v2/health/live HTTP/1.0\r\n\r\n")
        replies = connection.makefile("rb").read()
    assert (replies.count(b"200 OK"), replies.count(b'"data":[3]'), replies.count(b"extensions")) == (5, 3, 0)
    assert replies.endswith(b'{"live":true}')


@pytest.mark.parametrize("head", [b"hello\r\n\r\n", b"POST /v2 HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n"])
def test_what_is_not_http_gets_400_and_ends_the_connection(server, head):
    with server.connect() as connection:
        connection.sendall(head)
        assert read_reply(connection).error(400)
        assert connection.recv(1) == b""


def test_curl_needs_no_content_type_and_is_told_to_continue(server):
    command = ["curl", "-sSv", "--noproxy", "*", "--compressed", "-H", "Content-Type:", "-H", "Expect: 100-continue"]
    command += ["--data-binary", "@-", f"http://{server.http}/v2/models/add/infer"]
    result = subprocess.run(command, input=json.dumps(body([[1] * 999])), capture_output=True, text=True, check=True)
    assert "< HTTP/1.1 100 Continue" in result.stderr
    assert json.loads(result.stdout)["outputs"][0]["data"] == [3] * 999
