"""Trains digits.onnx, the demo's offline model: one hidden layer, on digits that drawing.py draws."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from drawing import SIZE, draw_digit
from numpy.typing import NDArray

HIDDEN = 48
GRAPH = f"""
<ir_version: 8, opset_import: ["" : 17]>
digits (float[batch, {SIZE}, {SIZE}] image) => (float[batch, 10] probabilities) {{
    pixels = Flatten(image)
    sums = Gemm(pixels, w1, b1)
    hidden = Relu(sums)
    logits = Gemm(hidden, w2, b2)
    probabilities = Softmax(logits)
}}
"""


def draw_examples(count: int, random: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
    labels = random.integers(0, 10, count)
    return np.stack([draw_digit(label, random).ravel() for label in labels]), labels


def forward(weights: dict[str, NDArray[Any]], pixels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    hidden = np.maximum(pixels @ weights["w1"] + weights["b1"], 0)
    scores = np.exp(hidden @ weights["w2"] + weights["b2"])
    return hidden, scores / scores.sum(axis=1, keepdims=True)


def train(random: np.random.Generator) -> dict[str, NDArray[Any]]:
    pixels, labels = draw_examples(10_000, random)
    weights = {
        "w1": random.normal(0, 0.08, (SIZE * SIZE, HIDDEN)),
        "b1": np.zeros(HIDDEN),
        "w2": random.normal(0, 0.2, (HIDDEN, 10)),
        "b2": np.zeros(10),
    }
    for rate in np.linspace(0.3, 0, 5000):
        batch = random.integers(0, len(labels), 64)
        hidden, probabilities = forward(weights, pixels[batch])
        outer = (probabilities - np.eye(10)[labels[batch]]) / len(batch)
        inner = (outer @ weights["w2"].T) * (hidden > 0)
        gradients = {"w1": pixels[batch].T @ inner, "b1": inner.sum(0), "w2": hidden.T @ outer, "b2": outer.sum(0)}
        for name, gradient in gradients.items():
            weights[name] -= rate * gradient
    return weights


def main() -> None:
    random = np.random.default_rng(0)
    weights = train(random)
    pixels, labels = draw_examples(1000, random)
    print(f"accuracy on fresh drawings: {(forward(weights, pixels)[1].argmax(axis=1) == labels).mean():.1%}")

    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w.astype(np.float32), n) for n, w in weights.items())
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, Path(__file__).with_name("digits.onnx"))


if __name__ == "__main__":
    main()
