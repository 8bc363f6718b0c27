"""Load generators. One on plain sockets leaves the cores to the server, as an HTTP library would not."""

import itertools
import json
import re
import selectors
import socket
import subprocess
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bench.service.harness import percentile
from bench.zoo.row import Arrays

PATH = "/v2/models/model/infer"
LENGTH = re.compile(rb"\r\ncontent-length: (\d+)\r\n", re.IGNORECASE)
# A server may take this long to answer what it has accepted.
PATIENCE = 30


def body_of(feeds: Arrays, binary_reply: bool) -> str:
    inputs = [
        {
            "name": name,
            "datatype": "FP32" if x.dtype.kind == "f" else "INT64",
            "shape": x.shape,
            "data": x.ravel().tolist(),
        }
        for name, x in feeds.items()
    ]
    return json.dumps({"inputs": inputs} | ({"parameters": {"binary_data_output": True}} if binary_reply else {}))


@dataclass
class Tally:
    seconds: float
    sent: int = 0
    statuses: Counter[int] = field(default_factory=Counter)
    latencies_ms: list[float] = field(default_factory=list)
    """Of the successes that came within `seconds`."""

    @property
    def rate(self) -> float:
        return len(self.latencies_ms) / self.seconds

    def latency_ms(self, share: float) -> float:
        return percentile(self.latencies_ms, share)


def _status_if_whole(reply: bytearray) -> int | None:
    end = reply.find(b"\r\n\r\n")
    length = LENGTH.search(reply, 0, end + 2) if end >= 0 else None
    return int(reply[9:12]) if length and len(reply) >= end + 4 + int(length[1]) else None


def drive(
    port: int,
    bodies: Sequence[str],
    connections: int,
    seconds: float,
    rate: float | None = None,
    done: Callable[[], bool] = lambda: False,
    path: str = PATH,
) -> Tally:
    """Each connection sends again as soon as it is answered. With `rate`, requests leave by the clock instead."""
    head = f"POST {path} HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\nContent-Length:"
    requests = itertools.cycle(f"{head} {len(body)}\r\n\r\n{body}".encode() for body in bodies)
    sockets = [socket.create_connection(("127.0.0.1", port)) for _ in range(connections)]
    selector, free, tally = selectors.DefaultSelector(), deque(sockets), Tally(seconds)
    for connection in sockets:
        selector.register(connection, selectors.EVENT_READ, connection)
    pending: dict[socket.socket, tuple[float, bytearray]] = {}
    start = now = time.perf_counter()
    while (now < start + tally.seconds or pending) and now < start + tally.seconds + PATIENCE:
        if done():
            tally.seconds = min(tally.seconds, now - start)
        while free and now < start + tally.seconds and (rate is None or tally.sent < (now - start) * rate):
            connection = free.popleft()
            pending[connection] = time.perf_counter(), bytearray()
            connection.sendall(next(requests))
            tally.sent += 1
        if rate is not None:
            # Waking for each request would take a good part of a core.
            time.sleep(0.005)
        for key, _ in selector.select(0.1 if rate is None else 0):
            if not (received := key.data.recv(1 << 18)):
                raise SystemExit("the server has closed a connection")
            sent_at, reply = pending[key.data]
            reply += received
            if status := _status_if_whole(reply):
                del pending[key.data]
                free.append(key.data)
                tally.statuses[status] += 1
                if status == 200 and (ended := time.perf_counter()) < start + tally.seconds:
                    tally.latencies_ms.append((ended - sent_at) * 1e3)
        now = time.perf_counter()
    for connection in sockets:
        connection.close()
    return tally


def hammer(port: int, body: str, connections: int, seconds: float) -> float:
    """Requests a second under wrk, for rates that Python cannot reach."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(f'wrk.method = "POST"\nwrk.body = [=[{body}]=]\n')
        script.flush()
        command = ["wrk", "-t1", f"-c{connections}", f"-d{max(1, round(seconds))}", "-s", script.name]
        report = subprocess.check_output([*command, f"http://127.0.0.1:{port}{PATH}"], text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise SystemExit(f"some requests failed:\n{report}")
    return float(re.findall(r"Requests/sec:\s*(\S+)", report)[0])
