"""Times chains of products in each form of their weights, at several numbers of rows, in turns on one thread."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import whimbrel

SIDE, LAYERS = 768, 24
ROWS = (1, 4, 12, 32, 128, 512)
RANDOM = np.random.default_rng(0)
Layer = Callable[[], tuple[str, list[Any], dict[str, Any]]]
"""Gives an operator, its weights and its attributes."""


def floats(stored: Callable[[Any], Any] = lambda weights: weights) -> tuple[str, list[Any], dict[str, Any]]:
    return "MatMul", [stored(RANDOM.standard_normal((SIDE, SIDE), np.float32) / np.float32(SIDE**0.5))], {}


def blocks(bits: int, block: int) -> tuple[str, list[Any], dict[str, Any]]:
    codes = RANDOM.integers(0, 256, (SIDE, SIDE // block, block * bits // 8), np.uint8)
    scales = np.full(SIDE * SIDE // block, (12 / SIDE) ** 0.5 / 2**bits, np.float32)
    sizes = {"K": SIDE, "N": SIDE, "bits": bits, "block_size": block}
    return "MatMulNBits", [codes, scales], sizes | {"accuracy_level": 4, "domain": "com.microsoft"}


def chain(layer: Layer, **options: Any) -> whimbrel.InferenceSession:
    nodes, constants = [], []
    for index in range(LAYERS):
        op, weights, attributes = layer()
        own = [numpy_helper.from_array(array, f"w{index}_{i}") for i, array in enumerate(weights)]
        nodes.append(helper.make_node(op, [f"x{index}", *(w.name for w in own)], [f"x{index + 1}"], **attributes))
        constants += own
    first, last = ([helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [None, SIDE])] for i in (0, LAYERS))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(helper.make_graph(nodes, "chain", first, last, constants), opset_imports=opsets)
    return whimbrel.InferenceSession(
        model.SerializeToString(), whimbrel.SessionOptions(intra_op_num_threads=1, **options)
    )


def main() -> None:
    sessions = {
        "float32": chain(floats),
        "exact float16": chain(partial(floats, lambda weights: weights.astype(np.float16).astype(np.float32))),
        "exact bfloat16": chain(
            partial(floats, lambda weights: (weights.view(np.uint32) >> 16 << 16).view(np.float32))
        ),
        "int8": chain(floats, precision="int8"),
        **{
            f"{bits} bits in blocks of {block}": chain(partial(blocks, bits, block))
            for bits in (4, 8)
            for block in (32, 128)
        },
    }
    seconds: dict[str, list[float]] = {name: [] for name in sessions}
    for rows in ROWS:
        feeds = {"x0": RANDOM.standard_normal((rows, SIDE), np.float32)}
        samples: dict[str, list[float]] = {name: [] for name in sessions}
        for _ in range(5 + 200 // rows):
            for name, session in sessions.items():
                start = time.perf_counter()
                session.run(None, feeds)
                samples[name].append(time.perf_counter() - start)
        for name, own in samples.items():
            seconds[name].append(float(np.median(own)))
    print(f"| speed over float32, by rows | {' | '.join(map(str, ROWS))} |\n|---|{'--:|' * len(ROWS)}")
    for name, own in list(seconds.items())[1:]:
        print(f"| {name} | {' | '.join(f'{ratio:.2f}' for ratio in np.divide(seconds['float32'], own))} |")


if __name__ == "__main__":
    main()
