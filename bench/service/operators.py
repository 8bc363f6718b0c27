"""Single operators on large inputs: how late they notice a deadline, and how much scratch they take."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.engines import OURS
from bench.service.harness import engine_module, isolated, open_session, peak_mib, print_table, resident_mib

SIDE = 4096
MIB = 1 << 20
WORST_SHOWN = 8


@dataclass
class Case:
    op: str
    inputs: tuple[Any, ...]
    attributes: dict[str, Any]

    @property
    def label(self) -> str:
        first = np.asarray(self.inputs[0])
        return " ".join([self.op, f"{first.dtype}{list(first.shape)}", *map(str, self.attributes.values())])[:70]


def _case(op: str, *inputs: Any, **attributes: Any) -> Case:
    return Case(op, inputs, attributes)


def _of_any_type(x: NDArray[Any]) -> Iterator[Case]:
    """`x` is a square matrix."""
    flat, image, one = x.ravel(), x.reshape(1, 4, -1, SIDE), x.dtype.type(1)
    places = np.random.default_rng(1).integers(0, SIDE, (SIDE // 8, SIDE), np.int32)
    for values in (x, flat):
        yield from (_case(op, values, axis=0) for op in ("ArgMax", "ArgMin"))
        yield from (_case(op, values, [0]) for op in ("ReduceMax", "ReduceSum", "ReduceMean", "ReduceL2", "ReduceProd"))
        yield _case("CumSum", values, np.array(0))
        yield _case("TopK", values, [100], axis=0, outputs=2)
    yield from (_case(op, x) for op in ("Abs", "Sign", "Transpose", "NonZero", "Trilu", "Unique", "Relu"))
    yield from (_case(op, x, x) for op in ("Add", "Mul", "Div", "Max", "Pow", "Equal", "Less"))
    yield _case("Mod", x, x, fmod=1)
    yield _case("Clip", x, one, one)
    yield _case("Cast", x, to=1)
    yield _case("Where", x > 9, x, one)
    yield _case("TopK", flat, [flat.size // 8], outputs=2)
    yield _case("Compress", flat, flat > 50)
    yield _case("Gather", flat, places)
    yield _case("GatherElements", x, places)
    yield _case("GatherND", x, places.reshape(-1, 2).astype(np.int64))
    yield _case("ScatterElements", x, places, x[: len(places)], reduction="add")
    yield _case("ScatterND", x, places.reshape(-1, 2).astype(np.int64), flat[: places.size // 2], reduction="max")
    yield _case("Slice", x, [-1], [-SIDE], [1], [-1])
    yield _case("Concat", flat[:, None], flat[:, None], axis=1)
    yield _case("Tile", flat[:, None], [1, 2])
    yield from (_case("Pad", x, [1] * 4, mode=mode) for mode in ("constant", "reflect"))
    yield _case("ReverseSequence", x, np.full(SIDE, SIDE))
    yield _case("DepthToSpace", image, blocksize=2)
    yield _case("MaxPool", image, kernel_shape=[3, 3])
    yield _case("OneHot", flat[: flat.size // 4], np.array(4), np.array([0, 1], x.dtype))
    yield _case("Einsum", x, x, equation="ij,ij->j")
    yield _case("MatMul", x, x[:, :64].copy())
    yield from (
        _case("Resize", image, None, np.array([1, 1, 0.7, 0.7], np.float32), mode=m)
        for m in ("nearest", "linear", "cubic")
    )


def _of_floats(x: NDArray[Any]) -> Iterator[Case]:
    flat, image, row = x.ravel(), x.reshape(1, 4, -1, SIDE), x[0]
    unary = (
        "Exp",
        "Tan",
        "Erf",
        "Softmax",
        "LogSoftmax",
        "Hardmax",
        "LpNormalization",
        "Bernoulli",
        "RandomNormalLike",
    )
    yield from (_case(op, values) for op in unary for values in (x, flat))
    yield from (_case(op, image) for op in ("GlobalAveragePool", "GlobalLpPool", "MeanVarianceNormalization"))
    yield from (_case(op, image, kernel_shape=[3, 3]) for op in ("AveragePool", "LpPool"))
    yield _case("ReduceLogSumExp", x)
    yield _case("LRN", image, size=3)
    yield _case("LayerNormalization", x, row)
    yield _case("InstanceNormalization", image, row[:4], row[:4])
    yield _case("BatchNormalization", image, *[row[:4]] * 4)
    yield from (_case(op, image, flat[:144].reshape(4, 4, 3, 3)) for op in ("Conv", "ConvTranspose"))
    yield _case("GridSample", image, image[:, :2].reshape(1, -1, SIDE, 2) / 50 - 1)
    yield _case("DFT", x[..., None])
    yield _case("DFT", flat[None, : 2**22 - 1, None])
    yield _case("STFT", flat[None, :, None], np.array(256), row[:512])
    yield _case("Det", x[:1024, :1024].copy())
    yield _case("Multinomial", x, sample_size=64)
    yield _case("SoftmaxCrossEntropyLoss", x, np.zeros(SIDE, np.int64))
    yield _case("DynamicQuantizeLinear", x, outputs=3)
    yield _case("QuantizeLinear", x, row[0])
    yield _case(
        "NonMaxSuppression",
        flat[:80_000].reshape(1, -1, 4),
        flat[None, None, :20_000],
        [10**6],
        np.array([0.9], np.float32),
    )
    yield _case(
        "LSTM", x.reshape(-1, 64, 64), flat[:4096].reshape(1, 64, 64), flat[:1024].reshape(1, 64, 16), hidden_size=16
    )


def _classical(x: NDArray[Any]) -> Iterator[Case]:
    rows, words = x.reshape(-1, 16), np.array(["One two", "three"] * 2**19, object)
    yield from (_case(f"ai.onnx.ml.{op}", rows) for op in ("Normalizer", "Binarizer"))
    yield _case("ai.onnx.ml.Scaler", rows, offset=[1.0], scale=[2.0])
    yield _case("ai.onnx.ml.Imputer", rows, imputed_value_floats=[1.0])
    yield _case("ai.onnx.ml.LinearRegressor", rows, coefficients=[1.0] * 16)
    yield _case("ai.onnx.ml.LabelEncoder", rows, keys_floats=[1.0], values_floats=[2.0])
    yield _case("ai.onnx.ml.OneHotEncoder", rows, cats_int64s=[1, 2])
    yield _case("ai.onnx.ml.ArrayFeatureExtractor", rows, np.arange(16))
    yield _case("ai.onnx.ml.ZipMap", rows[: 2**16], classlabels_int64s=list(range(16)))
    yield _case("Cast", x[:256], to=8)
    yield _case("Cast", np.full(2**21, "1.5", object), to=1)
    yield _case("StringConcat", words, words)
    yield _case("StringSplit", words, outputs=2)
    yield _case("StringNormalizer", words, case_change_action="LOWER")
    yield _case("RegexFullMatch", words, pattern=r"(\w+ ?)+")
    yield _case("SplitToSequence", rows)
    yield _case("Range", np.array(0), np.array(x.size), np.array(1))


def _cases(dtype: str) -> Iterator[Case]:
    x = np.random.default_rng(0).uniform(1, 100, (SIDE, SIDE)).astype(dtype)
    yield from _of_any_type(x)
    if x.dtype.kind == "f":
        yield from _of_floats(x)
    if dtype == "float32":
        yield from _classical(x)


def _model(case: Case, feeds: dict[str, NDArray[Any]]) -> bytes:
    """Its outputs are sizes, so that the time to hand the results over to Python does not count."""
    from onnx import helper

    attributes = dict(case.attributes)
    results = [f"y{i}" for i in range(attributes.pop("outputs", 1))]
    domain, _, op = case.op.rpartition(".")
    names = ["" if value is None else f"x{i}" for i, value in enumerate(case.inputs)]
    size = "SequenceLength" if op in ("ZipMap", "SplitToSequence") else "Identity"
    nodes = [helper.make_node(op, names, results, domain=domain, **attributes), helper.make_node(size, ["y0"], ["z"])]
    inputs = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), None) for n, v in feeds.items()
    ]
    graph = helper.make_graph(nodes, op, inputs, [helper.make_empty_tensor_value_info(n) for n in ["z", *results[1:]]])
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 3)]
    model: bytes = helper.make_model(graph, opset_imports=imports).SerializeToString()
    return model


def _measure(case: Case) -> tuple[float, float]:
    """The most milliseconds past a deadline, and the scratch over the size of the inputs and outputs."""
    whimbrel = engine_module(OURS)
    feeds = {f"x{i}": np.asarray(value) for i, value in enumerate(case.inputs) if value is not None}
    session = open_session(OURS, _model(case, feeds), 1, enable_cpu_mem_arena=False)
    Path("/proc/self/clear_refs").write_text("5")  # It resets the peak.
    before, start = resident_mib(), time.monotonic()
    results = sum(output.nbytes for output in session.run(None, feeds)) / MIB
    seconds = time.monotonic() - start
    scratch = (peak_mib() - before - results) / (results + sum(value.nbytes for value in feeds.values()) / MIB)
    late = 0.0
    for share in (0.1, 0.5) if seconds > 0.05 else ():
        deadline = time.monotonic() + share * seconds
        with contextlib.suppress(whimbrel.Cancelled):
            session.run(None, feeds, whimbrel.RunOptions(deadline=deadline))
        late = max(late, time.monotonic() - deadline)
    # Strings and sequences take several times what NumPy counts for them.
    is_countable = (
        all(value.dtype != object for value in feeds.values()) and results > 1e-5 and "to" not in case.attributes
    )
    return late * 1e3, scratch if is_countable else 0


def _sweep(dtype: str) -> list[tuple[str, float, float]]:
    rows = []
    for case in _cases(dtype):
        # Not every operator takes every type.
        with contextlib.suppress(engine_module(OURS).UnsupportedOperator, engine_module(OURS).InvalidModel):
            rows.append((case.label, *_measure(case)))
    return rows


def operators() -> None:
    """Operators on 16 million elements, on one thread: the latest to notice a deadline, and the greediest."""
    rows = [row for dtype in ("float32", "float16", "uint8", "int32") for row in isolated(_sweep, dtype)]
    for title, column in (("ms past the deadline", 1), ("scratch over inputs and outputs", 2)):
        worst = sorted(rows, key=lambda row: -float(row[column]))[:WORST_SHOWN]
        print_table(f"The worst of {len(rows)} operators", ["case", title], [(row[0], row[column]) for row in worst])
