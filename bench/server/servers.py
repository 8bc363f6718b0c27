"""Starts either server on loopback. Both serve their model under the name "model"."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.process import memory_mib

ROOT = Path(__file__).resolve().parents[2]
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Running:
    port: int
    pid: int

    def get(self, path: str) -> Any:
        """The reply's JSON, or None if there is no good one."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            try:
                connection.request("GET", path)
            except ConnectionRefusedError:
                return None
            reply = connection.getresponse()
            return json.load(reply) if reply.status == 200 else None

    def resident_mib(self) -> float:
        return memory_mib("VmRSS", self.pid)


@contextlib.contextmanager
def _started(command: list[str], port_flag: str, env: dict[str, str]) -> Iterator[Running]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (ROOT / "build/bench-server.log").open("a") as log:
        process = subprocess.Popen([*command, f"{port_flag}={port}"], cwd=ROOT, env=os.environ | env, stderr=log)
    try:
        server = Running(port, process.pid)
        while not server.get("/v2/health/ready"):
            if process.poll() is not None:
                raise SystemExit(f"the server did not start; see {log.name}")
            time.sleep(0.1)
        yield server
    finally:
        process.terminate()
        process.wait()


def ours(*arguments: str | Path) -> contextlib.AbstractContextManager[Running]:
    command = [ROOT / "build/release/bin/whimbrel", "serve", "--no-grpc", *arguments]
    return _started([str(part) for part in command], "--http-port", {})


PEERS = {
    "FastAPI, one process with a thread pool": (1, CORES, "threads"),
    "FastAPI, one process, a run at a time": (1, CORES, "inline"),
    "FastAPI, a process a core": (CORES, 1, "inline"),
}


def peer(name: str, model: Path) -> contextlib.AbstractContextManager[Running]:
    processes, threads, style = PEERS[name]
    command = [sys.executable, "-m", "uvicorn", "bench.server.peer:app", f"--workers={processes}", "--no-access-log"]
    settings = {"PEER_MODEL": str(model), "PEER_THREADS": str(threads), "PEER_STYLE": style}
    return _started(command, "--port", settings)
