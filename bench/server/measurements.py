"""What the server must show under load."""

import argparse
import itertools
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from bench.engines import OURS
from bench.server import servers
from bench.server.load import Tally, body_of, drive, hammer
from bench.service.harness import engine_module, isolated, open_session, print_table
from bench.zoo import text

CONNECTIONS = 32
SENTENCES = text.sentences(800, 4, 64)
BODIES = [body_of(feeds, binary_reply=True) for feeds in SENTENCES]
US = "whimbrel serve"


def _warm_and_drive(server: servers.Running, connections: int, seconds: float) -> Tally:
    drive(server.port, BODIES, connections, min(seconds / 4, 2))
    tally = drive(server.port, BODIES, connections, seconds)
    if tally.statuses[200] != tally.sent:
        raise SystemExit(f"of {tally.sent} requests, the replies were {dict(tally.statuses)}")
    return tally


def _minilm_tallies(name: str, connections: list[int], seconds: float, flags: list[str]) -> list[Tally]:
    path = text.MINILM.fetch()
    with servers.ours(path, *flags) if name == US else servers.peer(name, path) as server:
        return [_warm_and_drive(server, count, seconds) for count in connections]


def _in_process_rate(seconds: float) -> float:
    requests = itertools.cycle(SENTENCES)

    def call_until(end: float) -> int:
        return next(count for count in itertools.count() if batcher.run(next(requests)) and time.perf_counter() > end)

    with (
        engine_module(OURS).TensorBatcher(open_session(OURS, text.MINILM.path)) as batcher,
        ThreadPoolExecutor(CONNECTIONS) as callers,
    ):
        counts = [sum(callers.map(call_until, [time.perf_counter() + span] * CONNECTIONS)) for span in (1, seconds)]
    return counts[-1] / seconds


def minilm(options: argparse.Namespace) -> None:
    """32 connections send MiniLM sentences of 4 to 64 tokens as JSON, and get binary tensors."""
    tallies: dict[str, list[Tally]] = {name: [] for name in [US, *servers.PEERS]}
    in_process = []
    for _ in range(options.rounds):
        for name, taken in tallies.items():
            taken += _minilm_tallies(name, [CONNECTIONS], options.seconds, options.flags)
        in_process.append(isolated(_in_process_rate, options.seconds))
    middle = {name: sorted(taken, key=lambda one: one.rate)[len(taken) // 2] for name, taken in tallies.items()}
    ours, inside = middle[US].rate, statistics.median_high(in_process)
    rows: list[list[str | float]] = [
        [name, one.rate, one.latency_ms(0.5), one.latency_ms(0.99), ours / one.rate] for name, one in middle.items()
    ]
    rows.append(["TensorBatcher, in process", inside, "", "", ours / inside])
    print_table("MiniLM over HTTP", ["server", "a second", "p50 ms", "p99 ms", "ours over it"], rows)


def latency(options: argparse.Namespace) -> None:
    """The same from 1 to 64 connections, as a table and a plot."""
    from matplotlib.figure import Figure

    counts, figure = [1, 2, 4, 8, 16, 32, 64], Figure((7, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel="requests a second", ylabel="p99 latency (ms)", yscale="log")
    rows: list[list[str | float]] = []
    for name in [US, *servers.PEERS]:
        tallies = _minilm_tallies(name, counts, options.seconds / 2, options.flags)
        axes.plot([one.rate for one in tallies], [one.latency_ms(0.99) for one in tallies], "o-", label=name)
        for count, one in zip(counts, tallies, strict=True):
            rows.append([name, str(count), one.rate, one.latency_ms(0.5), one.latency_ms(0.99)])
    axes.set(xlim=(0, None), title=f"MiniLM on {servers.CORES} cores, from 1 to 64 connections")
    axes.legend()
    figure.savefig(options.plot)
    print_table(
        f"Latency against load ({options.plot})", ["server", "connections", "a second", "p50 ms", "p99 ms"], rows
    )


def identity(options: argparse.Namespace) -> None:
    """wrk sends four numbers to an identity model, over 32 connections."""
    body = body_of({"x": np.ones((1, 4), np.float32)}, binary_reply=False)
    graph = '<ir_version: 10, opset_import: ["": 21]> g (float[n, 4] x) => (float[n, 4] y) { y = Identity(x) }'
    rates: dict[str, list[float]] = {name: [] for name in [US, *servers.PEERS]}
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.parser.parse_model(graph), path := Path(folder) / "model.onnx")
        for _, name in itertools.product(range(options.rounds), rates):
            with servers.ours(path) if name == US else servers.peer(name, path) as server:
                hammer(server.port, body, CONNECTIONS, 1)
                rates[name].append(hammer(server.port, body, CONNECTIONS, options.seconds))
    middle = {name: statistics.median(taken) for name, taken in rates.items()}
    rows: list[list[str | float]] = [[name, rate, middle[US] / rate] for name, rate in middle.items()]
    print_table("An identity model", ["server", "a second", "ours over it"], rows)


def overload(options: argparse.Namespace) -> None:
    """MiniLM gets ten times the requests that it can serve."""
    with servers.ours(text.MINILM.fetch(), *options.flags) as server, ThreadPoolExecutor() as beside:
        # The queue holds 256, so the peak is with all of it in use and nothing refused.
        peak = max(_warm_and_drive(server, count, options.seconds).rate for count in (CONNECTIONS, 256))
        flood = beside.submit(drive, server.port, BODIES, 900, options.overload_seconds, 10 * peak)
        memory, health_ms = [], []
        while not flood.done():
            start = time.perf_counter()
            if not server.get("/v2/health/ready"):
                raise SystemExit("a health check failed")
            health_ms.append((time.perf_counter() - start) * 1e3)
            memory.append(server.resident_mib())
            time.sleep(0.5)
    tally = flood.result()
    row: list[str | float] = [peak, tally.sent / tally.seconds, tally.rate, tally.rate / peak]
    row += [str(dict(tally.statuses)), str(tally.sent - tally.statuses.total()), max(health_ms)]
    row.append(" ".join(f"{part.max():.0f}" for part in np.array_split(memory, 4)))
    columns = ["peak a second", "offered", "accepted", "of peak", "replies", "unanswered", "slowest health check ms"]
    print_table(f"Overload for {tally.seconds:.0f} s", [*columns, "most MiB in each quarter"], [row])


def swaps(options: argparse.Namespace) -> None:
    """MiniLM gets new versions while 32 connections use it."""
    with tempfile.TemporaryDirectory() as folder:

        def add(version: int) -> None:
            (hidden := Path(folder) / "model/.new").mkdir(parents=True)
            shutil.copyfile(text.MINILM.fetch(), hidden / "model.onnx")
            hidden.rename(hidden.with_name(str(version)))

        def swap() -> list[float]:
            memory = []
            for version in range(2, options.swaps + 2):
                add(version)
                while not server.get(f"/v2/models/model/versions/{version}/ready"):
                    time.sleep(0.05)
                shutil.rmtree(Path(folder) / f"model/{version - 1}")
                time.sleep(1)
                memory.append(server.resident_mib())
            return memory

        add(1)
        with (
            servers.ours("--model-repository", folder, "--poll-seconds=0.1", *options.flags) as server,
            ThreadPoolExecutor() as beside,
        ):
            swapping = beside.submit(swap)
            tally = drive(server.port, BODIES, CONNECTIONS, 3600, done=swapping.done)
    memory = swapping.result()
    row: list[str | float] = [str(len(memory)), str(tally.sent), str(tally.sent - tally.statuses[200])]
    row += [tally.latency_ms(0.99), memory[0], memory[-1]]
    print_table(
        "Version swaps", ["swaps", "requests", "failed", "p99 ms", "MiB after the first", "after the last"], [row]
    )
