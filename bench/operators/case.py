"""A case of the benchmark: one node, and recipes for its inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

TYPES = [
    *("float32", "float16", "float64", "int8", "uint8", "int16", "uint16"),
    *("int32", "uint32", "int64", "uint64", "bool"),
]
"""Each case is tried in all of these, and timed in those that ONNX Runtime runs."""
DEFAULT_OPSET = 23


@dataclass(frozen=True)
class Input:
    make: Callable[[np.random.Generator, np.dtype[Any]], NDArray[Any]]
    is_constant: bool = False
    has_case_type: bool = False


def _random(
    random: np.random.Generator, dtype: np.dtype[Any], shape: Sequence[int], low: float, high: float
) -> NDArray[Any]:
    if dtype.kind == "f":
        return random.uniform(low, high, shape).astype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    least = 1 if low > 0 else 0 if dtype.kind == "u" or low == 0 else -100
    return random.integers(least, 100 if high <= 2 else int(high), shape).astype(dtype)


def data(*shape: int, low: float = -1, high: float = 1, dtype: str | None = None) -> Input:
    """Fed to each run. Integers go up to 100 unless `high` is over 2, and have the sign that `low` allows."""
    return Input(lambda random, own: _random(random, np.dtype(dtype or own), shape, low, high), False, not dtype)


def weights(*shape: int, low: float = -0.1, high: float = 0.1, dtype: str | None = None) -> Input:
    return Input(data(*shape, low=low, high=high, dtype=dtype).make, True, not dtype)


def indices(bound: int, *shape: int, dtype: str = "int64") -> Input:
    return Input(lambda random, _: random.integers(0, bound, shape).astype(dtype))


def given(values: Any, dtype: str | None = None) -> Input:
    """Fed to each run, so that nothing is folded at load."""
    return Input(lambda _, own: np.array(values).astype(dtype or own), False, not dtype)


def constant(values: Any, dtype: str | None = None) -> Input:
    return Input(given(values, dtype).make, True, not dtype)


def ints(*values: int) -> Input:
    return constant(values, "int64")


def words(*shape: int, each: int = 1) -> Input:
    def make(random: np.random.Generator, _: np.dtype[Any]) -> NDArray[Any]:
        numbers = random.integers(0, 1000, (int(np.prod(shape)), each))
        return np.array([" ".join(f"Word{number}" for number in row) for row in numbers], object).reshape(shape)

    return Input(make)


@dataclass(frozen=True)
class Case:
    operator: str
    """With its domain, as the engine's table names it."""
    label: str
    inputs: Sequence[Input | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    opset: int = DEFAULT_OPSET

    @property
    def types(self) -> list[str]:
        return TYPES if any(one and one.has_case_type for one in self.inputs) else TYPES[:1]

    def build(self, dtype: str) -> tuple[bytes, dict[str, NDArray[Any]]]:
        """The model and its feeds."""
        random = np.random.default_rng(0)
        names = [f"x{index}" if one else "" for index, one in enumerate(self.inputs)]
        results = [f"y{index}" for index in range(self.outputs)]
        domain, _, op_type = self.operator.rpartition(".")
        node = onnx.helper.make_node(op_type, names, results, domain=domain, **self.attributes)
        graph = onnx.helper.make_graph([node], "case", [], [onnx.ValueInfoProto(name=name) for name in results])
        feeds = {}
        for name, one in zip(names, self.inputs, strict=True):
            if one is None:
                continue
            array = np.asarray(one.make(random, np.dtype(dtype)))
            if one.is_constant:
                graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            else:
                feeds[name] = array
                element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.input.append(onnx.helper.make_tensor_value_info(name, element_type, array.shape))
        opsets = {"": DEFAULT_OPSET, "com.microsoft": 1, "ai.onnx.ml": 3}
        if self.opset != DEFAULT_OPSET:
            opsets[domain] = self.opset
        imports = [onnx.helper.make_opsetid(*opset) for opset in opsets.items()]
        return onnx.helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString(), feeds


def cases(
    operators: str, label: str, *inputs: Input | None, outputs: int = 1, opset: int = DEFAULT_OPSET, **attributes: Any
) -> list[Case]:
    """The same case for each of several operators. `ms.` and `ml.` stand for the two other domains."""
    names = operators.replace("ms.", "com.microsoft.").replace("ml.", "ai.onnx.ml.").split()
    return [Case(name, label, inputs, attributes, outputs, opset) for name in names]
