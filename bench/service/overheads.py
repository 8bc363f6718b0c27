"""What the executor and the loader cost for each node."""

import time

import numpy as np
import onnx
from onnx import TensorProto, helper

from bench.service.harness import BOTH, engine_module, interleaved, open_session, print_table


def _chain(length: int) -> list[onnx.NodeProto]:
    """From v0 to v<length>, of operators that ONNX Runtime cannot fuse or remove, and Whimbrel is told not to."""
    steps = [("Add", ["c"]), ("Neg", []), ("Max", ["c"]), ("Abs", [])]
    return [helper.make_node(steps[i % 4][0], [f"v{i}", *steps[i % 4][1]], [f"v{i + 1}"]) for i in range(length)]


def _vector(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [4])


def _model(nodes: list[onnx.NodeProto], trips: int = 0) -> bytes:
    constants = {"c": np.full(4, 0.5, np.float32)} | ({"trips": np.array(trips)} if trips else {})
    initializers = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
    ends = [_vector(nodes[0].input[-1 if trips else 0])], [_vector(nodes[-1].output[0])]
    graph = helper.make_graph(nodes, "overhead", *ends, initializers)
    return bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()
    )


def _loop(trips: int, length: int) -> bytes:
    going = helper.make_tensor_value_info("going", TensorProto.BOOL, [])
    counter = helper.make_tensor_value_info("i", TensorProto.INT64, [])
    body = helper.make_graph(_chain(length), "body", [counter, going, _vector("v0")], [going, _vector(f"v{length}")])
    return _model([helper.make_node("Loop", ["trips", "", "x"], ["y"], body=body)], trips)


def _run_seconds(engine: str, model: bytes) -> float:
    session = open_session(engine, model, threads=1, disabled_passes=["fuse_elementwise"])
    feeds, samples = {session.get_inputs()[0].name: np.ones(4, np.float32)}, []
    for _ in range(15):
        start = time.perf_counter()
        session.run(None, feeds)
        samples.append(time.perf_counter() - start)
    return float(np.median(samples))


def _load_seconds(engine: str, model: bytes) -> float:
    engine_module(engine)
    start = time.perf_counter()
    open_session(engine, model, threads=1)
    return time.perf_counter() - start


def nodes() -> None:
    """Running tiny tensors, and loading long graphs."""
    cases = [
        ("run a chain of 1,000", _run_seconds, _model(_chain(1000)), 1000),
        ("run a Loop of 10,000 x 4", _run_seconds, _loop(10_000, 4), 40_000),
        *((f"load {count:,}", _load_seconds, _model(_chain(count)), count) for count in (10_000, 100_000)),
    ]
    rows: list[list[str | float]] = []
    for name, measure, model, count in cases:
        ours, theirs = interleaved(measure, [(engine, model) for engine in BOTH], 3 if count < 100_000 else 1)
        rows.append([name, ours / count * 1e6, theirs / count * 1e6, theirs / ours])
    print_table("Cost of a node", ["case", "µs", "ORT µs", "speed-up"], rows)
