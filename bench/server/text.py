"""What the text routes must show, on MiniLM and real sentences."""

import argparse
import contextlib
import itertools
import json
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.engines import OURS
from bench.precision.cases import sentences
from bench.server import servers
from bench.server.load import Tally, drive
from bench.service.harness import engine_module, isolated, print_table
from bench.zoo.model import Model

CONNECTIONS = 32
PATH = "/embeddings"
US = "whimbrel serve"
Start = Callable[[], contextlib.AbstractContextManager[servers.Running]]


def _gather(target: Path) -> None:
    """sentence-transformers' own folder, with the ONNX file that it has on the hub."""
    from huggingface_hub import hf_hub_download, snapshot_download

    snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns="*.json", local_dir=target.parent)
    hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=target.parent)


FOLDER = Model("minilm-folder", _gather, "modules.json")


def _body(*texts: str) -> str:
    return json.dumps({"model": "model", "input": texts, "encoding_format": "base64"})


def _drive(server: servers.Running, bodies: list[str], connections: int, seconds: float, **pace: float) -> Tally:
    tally = drive(server.port, bodies, connections, seconds, pace.get("rate"), path=PATH)
    if tally.statuses[200] != tally.sent:
        raise SystemExit(f"of {tally.sent} requests, the replies were {dict(tally.statuses)}")
    return tally


def _in_process_rate(seconds: float) -> float:
    embedder, texts = engine_module(OURS).Embedder(FOLDER.path.parent), itertools.cycle(sentences())

    def call_until(end: float) -> int:
        return next(n for n in itertools.count() if len(embedder.embed(next(texts))) and time.perf_counter() > end)

    with ThreadPoolExecutor(CONNECTIONS) as callers:
        counts = [sum(callers.map(call_until, [time.perf_counter() + span] * CONNECTIONS)) for span in (1, seconds)]
    return counts[-1] / seconds


def embeddings(options: argparse.Namespace) -> None:
    """32 connections each send MiniLM one real sentence at a time, through OpenAI's route."""
    folder, bodies = FOLDER.fetch().parent, [_body(sentence) for sentence in sentences()]
    starts: dict[str, Start] = {
        US: partial(servers.ours, folder, "--name=model"),
        f"{US} --precision int8": partial(servers.ours, folder, "--name=model", "--precision=int8"),
        "infinity": partial(servers.infinity, folder),
        **{name: partial(servers.peer, name, folder, "text_peer") for name in servers.PEERS},
    }
    taken: dict[str, list[tuple[Tally, float, float]]] = {name: [] for name in starts}
    in_process = []
    for _ in range(options.rounds):
        for name, start in starts.items():
            with start() as server:
                _drive(server, bodies, CONNECTIONS, 1)
                tally = _drive(server, bodies, CONNECTIONS, options.seconds)
                taken[name].append((tally, server.start_seconds, server.resident_mib()))
        in_process.append(isolated(_in_process_rate, options.seconds))
    middle = {name: sorted(runs, key=lambda run: run[0].rate)[len(runs) // 2] for name, runs in taken.items()}
    ours, inside = middle[US][0].rate, statistics.median_high(in_process)
    rows: list[list[str | float]] = [
        [name, tally.rate, ours / tally.rate, tally.latency_ms(0.99), ready, memory]
        for name, (tally, ready, memory) in middle.items()
    ]
    rows.append(["Embedder, in process", inside, ours / inside, "", "", ""])
    print_table("MiniLM's embeddings", ["server", "a second", "ours over it", "p99 ms", "ready, s", "MiB"], rows)


def queries(options: argparse.Namespace) -> None:
    """Ten short queries a second, beside 32 callers that index."""
    texts, query = sentences(), [_body("Where does the whimbrel spend the winter?")]
    passages = [" ".join(texts[start : start + 8]) for start in range(0, len(texts) - 8, 8)]
    loads = {
        "none": [],
        "a passage in each request": [_body(passage) for passage in passages],
        "32 sentences in each": [_body(*texts[start : start + 32]) for start in range(0, len(texts) - 32, 32)],
        "16 passages in each": [_body(*passages[:16])],
    }
    rows: list[list[str | float]] = []
    seconds = 4 * options.seconds
    with servers.ours(FOLDER.fetch().parent, "--name=model") as server, ThreadPoolExecutor(1) as background:
        for name, bodies in loads.items():
            bulk = background.submit(_drive, server, bodies, CONNECTIONS, seconds) if bodies else None
            tally = _drive(server, query, 4, seconds, rate=10)
            rows.append([name, tally.latency_ms(0.5), tally.latency_ms(0.99), bulk.result().rate if bulk else ""])
    print_table("A query beside bulk work", ["the others send", "p50 ms", "p99 ms", "their requests a second"], rows)
