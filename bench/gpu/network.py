"""Writes one network with random weights both as ONNX and in ncnn's format."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

_FLOAT32_TAG = bytes(4)
"""Comes before each matrix of weights in ncnn's file."""


@dataclass(frozen=True)
class Value:
    name: str
    width: int
    """Its channels, or its last size."""


@dataclass(frozen=True)
class _Layer:
    kind: str
    inputs: list[str]
    output: str
    settings: str


class Network:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.input = Value("x", shape[1] if len(shape) == 4 else shape[-1])
        self._random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._layers = [_Layer("Input", [], "x", "")]
        self._weights: list[bytes] = []

    def node(self, op: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """For ONNX alone."""
        names = []
        for given in inputs:
            names.append(given if isinstance(given, str) else f"c{len(self._constants)}")
            if not isinstance(given, str):
                self._constants.append(numpy_helper.from_array(given, names[-1]))
        self._nodes.append(helper.make_node(op, names, [f"v{len(self._nodes)}"], **attributes))
        return str(self._nodes[-1].output[0])

    def _layer(self, kind: str, inputs: list[Value], output: str, width: int, settings: str = "") -> Value:
        self._layers.append(_Layer(kind, [value.name for value in inputs], output, settings))
        return Value(output, width)

    def _parameters(self, *shape: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        weights = self._random.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))
        bias = self._random.standard_normal(shape[0], np.float32) / np.float32(10)
        self._weights += [_FLOAT32_TAG, weights.tobytes(), bias.tobytes()]
        return weights, bias

    def conv(
        self, x: Value, filters: int, size: int, stride: int = 1, *, depthwise: bool = False, relu: bool = True
    ) -> Value:
        groups = filters if depthwise else 1
        weights, bias = self._parameters(filters, x.width // groups, size, size)
        y = self.node("Conv", x.name, weights, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        settings = f"0={filters} 1={size} 3={stride} 4={size // 2} 5=1 6={weights.size} 7={groups} 9={int(relu)}"
        kind = "ConvolutionDepthWise" if depthwise else "Convolution"
        return self._layer(kind, [x], self.node("Relu", y) if relu else y, filters, settings)

    def max_pool(self, x: Value) -> Value:
        y = self.node("MaxPool", x.name, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        return self._layer("Pooling", [x], y, x.width, "0=0 1=3 2=2 3=1 5=1")

    def mean_pool(self, x: Value) -> Value:
        return self._layer(
            "Pooling", [x], self.node("Flatten", self.node("GlobalAveragePool", x.name)), x.width, "0=1 4=1"
        )

    def add(self, a: Value, b: Value) -> Value:
        return self._layer("BinaryOp", [a, b], self.node("Add", a.name, b.name), a.width, "0=0")

    def concat(self, a: Value, b: Value) -> Value:
        return self._layer("Concat", [a, b], self.node("Concat", a.name, b.name, axis=1), a.width + b.width, "0=0")

    def relu(self, x: Value) -> Value:
        return self._layer("ReLU", [x], self.node("Relu", x.name), x.width)

    def gelu(self, x: Value) -> Value:
        return self._layer("GELU", [x], self.node("Gelu", x.name, approximate="tanh"), x.width, "0=1")

    def _project(self, x: str, depth: int, width: int) -> str:
        weights, bias = self._parameters(width, depth)
        return self.node("Add", self.node("MatMul", x, weights.T), bias)

    def linear(self, x: Value, width: int) -> Value:
        return self._layer(
            "InnerProduct", [x], self._project(x.name, x.width, width), width, f"0={width} 1=1 2={width * x.width}"
        )

    def layer_norm(self, x: Value) -> Value:
        scale, bias = 1 + self._random.standard_normal((2, x.width), np.float32) / np.float32(10)
        self._weights += [scale.tobytes(), bias.tobytes()]
        return self._layer(
            "LayerNorm", [x], self.node("LayerNormalization", x.name, scale, bias), x.width, f"0={x.width} 1=1e-5 2=1"
        )

    def attention(self, x: Value, heads: int) -> Value:
        def split(order: list[int]) -> str:
            parts = self.node("Reshape", self._project(x.name, x.width, x.width), np.array([0, 0, heads, -1]))
            return self.node("Transpose", parts, perm=order)

        q, k, v = split([0, 2, 1, 3]), split([0, 2, 3, 1]), split([0, 2, 1, 3])
        scores = self.node("Mul", self.node("MatMul", q, k), np.array((x.width / heads) ** -0.5, np.float32))
        mixed = self.node("Transpose", self.node("MatMul", self.node("Softmax", scores), v), perm=[0, 2, 1, 3])
        y = self._project(self.node("Reshape", mixed, np.array([0, 0, -1])), x.width, x.width)
        return self._layer("MultiHeadAttention", [x], y, x.width, f"0={x.width} 1={heads} 2={x.width**2}")

    def write_onnx(self, path: Path) -> None:
        graph = helper.make_graph(
            self._nodes,
            path.stem,
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shape)],
            [helper.make_tensor_value_info(self._nodes[-1].output[0], onnx.TensorProto.FLOAT, None)],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)

    def write_ncnn(self, path: Path) -> None:
        """To `path` with the suffixes .param and .bin, unless it has nodes for ONNX alone. The output is named y."""
        if self._layers[-1].output != self._nodes[-1].output[0]:
            return
        # There a value has one reader, so a Split gives each reader its own name for it.
        readers = Counter(name for layer in self._layers for name in layer.inputs)
        free: dict[str, list[str]] = {}
        lines, values = [], 0
        for layer in self._layers:
            inputs = [free[name].pop() for name in layer.inputs]
            made, count = "y" if layer is self._layers[-1] else layer.output, readers[layer.output]
            lines.append(f"{layer.kind} {made} {len(inputs)} 1 {' '.join([*inputs, made])} {layer.settings}")
            free[made] = [f"{made}_{index}" for index in range(count)] if count > 1 else [made]
            if count > 1:
                lines.append(f"Split split_{made} 1 {count} {made} {' '.join(free[made])}")
            values += 1 + (count if count > 1 else 0)
        path.with_suffix(".param").write_text("\n".join(["7767517", f"{len(lines)} {values}", *lines, ""]))
        path.with_suffix(".bin").write_bytes(b"".join(self._weights))
