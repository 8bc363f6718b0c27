"""The real server process on loopback, and the small models that its tests serve."""

import http.client
import json
import os
import socket
import subprocess
import threading
import time
from typing import NamedTuple

import numpy as np
import onnx

from small_models import BUILD, lookup, parse

COMMAND = os.environ.get("WHIMBREL_COMMAND", BUILD / "bin/whimbrel")
PATIENCE = 60
DATATYPES = {
    "BOOL": "bool", "UINT8": "uint8", "UINT16": "uint16", "UINT32": "uint32", "UINT64": "uint64", "INT8": "int8",
    "INT16": "int16", "INT32": "int32", "INT64": "int64", "FP16": "float16", "FP32": "float", "FP64": "double",
    "BF16": "bfloat16", "BYTES": "string",
}  # fmt: skip
FOREVER = 2**62


def echo(datatype="FP32"):
    kind = DATATYPES[datatype]
    return parse(f"echo ({kind}[n, m] x) => ({kind}[n, m] y) {{ y = Identity(x) }}")


def adder(amount):
    """Tells its version by what it adds."""
    text = "add (float[n, m] x) => (float[n, m] y, float[n, m] z) { y = Add(x, amount) z = Neg(x) }"
    return parse(text, amount=np.float32(amount)[...])


def spinner():
    """Counts to x, so with FOREVER it holds its instance until it is cancelled."""
    return parse(
        """spin (int64[n, m] x) => (int64[n, m] y) {
            trips = ReduceMax<keepdims = 0>(x)
            start = Sub(x, x)
            y = Loop(trips, , start) <body = step (int64 i, bool go, int64[n, m] a) => (bool on, int64[n, m] b) {
                on = Identity(go)
                b = Add(a, one)
            }>
        }""",
        one=np.array(1),
    )


def put(path, model):
    """Makes the file appear at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(".partial")
    hidden.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return hidden.replace(path)


def tensor(data, datatype="FP32", name="x", **more):
    return {"name": name, "datatype": datatype, "shape": list(np.shape(data)), "data": data, **more}


def body(data, datatype="FP32", **more):
    return {"inputs": [tensor(data, datatype)], **more}


def until(condition):
    """Its first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.005)
    return value


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    content: bytes

    @classmethod
    def of(cls, response):
        return cls(response.status, response.headers, response.read())

    @property
    def json(self):
        return json.loads(self.content)

    @property
    def data(self):
        assert self.status == 200, self.content
        return self.json["outputs"][0]["data"]

    def error(self, status):
        assert (self.status, list(self.json)) == (status, ["error"]), self.content
        return self.json["error"]


class Server:
    def __init__(self, *arguments, env=None):
        self.process = subprocess.Popen(
            [COMMAND, "serve", "--http-port=0", "--grpc-port=0", *map(str, arguments)],
            stderr=subprocess.PIPE,
            env={**os.environ, **(env or {})},
        )
        self.lines = []
        self._reader = threading.Thread(target=lambda: self.lines.extend(iter(self.process.stderr.readline, b"")))
        self._reader.start()
        until(lambda: self.process.poll() is not None or self.events("started"))
        (listening,) = self.events("listening")
        self.port = listening["http_port"]
        self.http, self.grpc = f"127.0.0.1:{self.port}", f"127.0.0.1:{listening['grpc_port']}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            assert self.wait() == 0, b"".join(self.lines).decode()
        finally:
            self.process.kill()

    def wait(self):
        status = self.process.wait(PATIENCE)
        self._reader.join()
        return status

    def events(self, event):
        """Every line of the log must be JSON."""
        assert all(line.startswith(b"{") for line in self.lines), b"".join(self.lines).decode()
        return [entry for entry in map(json.loads, self.lines[:]) if entry["event"] == event]

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def send(self, method, path, content=None, headers=None):
        """Returns the connection, without waiting for the reply."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.request(method, path, json.dumps(content) if isinstance(content, dict) else content, headers or {})
        return connection

    def start(self, model, content, headers=None):
        return self.send("POST", f"/v2/models/{model}/infer", content, headers)

    def get(self, path, headers=None):
        return finish(self.send("GET", path, headers=headers))

    def post(self, path, content=None):
        return finish(self.send("POST", path, content))

    def infer(self, model, content, headers=None):
        return finish(self.start(model, content, headers))

    def load(self, model):
        """Its requests that run, and those that wait."""
        (found,) = [entry for entry in self.get("/v2/diagnostics").json["models"] if entry["name"] == model]
        return found["pool"]["active"], found["queued"]

    def occupy(self, model="spin"):
        connection = self.start(model, body([[FOREVER]], "INT64"))
        until(lambda: self.load(model)[0] == 1)
        return connection

    def statistics(self, model):
        return self.get(f"/v2/models/{model}/stats").json["model_stats"][0]

    def metric(self, series):
        lines = self.get("/metrics").content.decode().splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(f"{series} ")), None)

    def index(self):
        return {(entry["name"], entry["version"]): entry for entry in self.post("/v2/repository/index").json}


def finish(connection):
    try:
        return Reply.of(connection.getresponse())
    finally:
        connection.close()


def read_reply(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return Reply.of(response)


def failure_to_start(*arguments, env=None):
    command = [COMMAND, "serve", "--no-grpc", "--http-port=0", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, env=os.environ | (env or {}))
    assert result.returncode in (1, 2), result.stderr
    return result.stderr.splitlines()[-1]


def fill_repository(folder):
    for datatype in DATATYPES:
        put(folder / f"{datatype}.onnx", echo(datatype))
    put(folder / "spin.onnx", spinner())
    put(folder / "lookup.onnx", lookup())
    for version in (1, 2):
        put(folder / f"add/{version}/model.onnx", adder(version))
    put(folder / "batched/1/model.onnx", adder(1))
    put(folder / "batched/config.pbtxt", b"max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 100 }")
    onnx.checker.check_model(folder / "spin.onnx")
    return folder
