"""Registers an operator that applies its graph attribute several times, and runs a model that uses it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx.parser

import whimbrel

MODEL = """
<ir_version: 10, opset_import: ["": 21, "example": 1]>
square_root (float[n] x) => (float[n] y) {
    y = example.Repeat <times = 8, body = newton (float[n] guess) => (float[n] better) {
        quotient = Div(x, guess)
        better = Mean(guess, quotient)
    }> (x)
}
"""


def make_kernel(node: whimbrel.KernelNode) -> Callable[[whimbrel.KernelCall], list[Any]]:
    """Called at load, for each node of the operator. Its graph has been optimised and planned by then."""
    body, times = node.attributes["body"], node.attributes["times"]

    def kernel(call: whimbrel.KernelCall) -> list[Any]:
        values = call.inputs
        for _ in range(times):
            values = call.run(body, values)
        return values

    return kernel


def main() -> None:
    options = whimbrel.SessionOptions(custom_operators=[whimbrel.CustomOperator("example", "Repeat", make_kernel)])
    session = whimbrel.InferenceSession(onnx.parser.parse_model(MODEL).SerializeToString(), options)
    print(*session.run(None, {"x": np.array([4, 9, 25], np.float32)})[0])


if __name__ == "__main__":
    main()
