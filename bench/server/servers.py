"""Starts a server on loopback. Each serves its model under the name "model"."""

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
    start_seconds: float = 0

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
        """With that of its workers."""
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        return sum(memory_mib("VmRSS", process) for process in [self.pid, *map(int, children)])


@contextlib.contextmanager
def _started(
    command: list[str], port_flag: str, env: dict[str, str], ready: str = "/v2/health/ready"
) -> Iterator[Running]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (ROOT / "build/bench-server.log").open("a") as log:
        process = subprocess.Popen(
            [*command, f"{port_flag}={port}"], cwd=ROOT, env=os.environ | env, stdout=log, stderr=log
        )
    try:
        start = time.perf_counter()
        while not Running(port, process.pid).get(ready):
            if process.poll() is not None:
                raise SystemExit(f"the server did not start; see {log.name}")
            time.sleep(0.02)
        yield Running(port, process.pid, time.perf_counter() - start)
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


def peer(name: str, model: Path, module: str = "peer") -> contextlib.AbstractContextManager[Running]:
    processes, threads, style = PEERS[name]
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        f"bench.server.{module}:app",
        f"--workers={processes}",
        "--no-access-log",
    ]
    settings = {"PEER_MODEL": str(model), "PEER_THREADS": str(threads), "PEER_STYLE": style}
    return _started(command, "--port", settings)


def infinity(folder: Path) -> contextlib.AbstractContextManager[Running]:
    """On its ONNX Runtime engine, in the environment that `make bench-server` installs."""
    command = [str(ROOT / "build/infinity-venv/bin/infinity_emb"), "v2", f"--model-id={folder}", "--engine=optimum"]
    command += ["--served-model-name=model", "--device=cpu", "--host=127.0.0.1", "--log-level=warning"]
    offline = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "INFINITY_HOME": str(ROOT / "build/infinity-home")}
    return _started(command, "--port", offline, "/health")
