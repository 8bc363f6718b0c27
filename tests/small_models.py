"""Small models, and files that only pose as models, for the tests of the Python package and the command."""

import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "release"
DIGITS = ROOT / "examples" / "demo" / "digits.onnx"


def parse(graph, **initializers):
    """A model from a graph in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "other": 1]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in initializers.items())
    return model


def identity(dtype, input_name="x", output_names=("y",)):
    """Gives back a tensor of any shape."""
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Identity", [input_name], [name]) for name in output_names],
        "identity",
        [onnx.helper.make_tensor_value_info(input_name, code, None)],
        [onnx.helper.make_tensor_value_info(name, code, None) for name in output_names],
    )
    return onnx.helper.make_model(graph)


TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)


def lookup():
    """Rows of TABLE, scaled: the shape of a text model in three nodes."""
    model = parse(
        """lookup (int64[batch, length] ids, float[batch, length, 1] mask) => (float[batch, length, 4] y) {
            rows = Gather(table, ids)
            masked = Mul(rows, mask)
            y = Relu(masked)
        }""",
        table=TABLE,
    )
    for node, name in zip(model.graph.node, ["embed", "scale", "clip"], strict=True):
        node.name = name
    return model


def lookup_feeds():
    return {"ids": np.array([[1, 9, 3]]), "mask": np.array([[[1], [2], [-1]]], np.float32)}


LOOKUP_RESULT = np.stack([TABLE[1], TABLE[9] * 2, np.zeros(4, np.float32)])[None]

# Each of these is a wrong feed for `lookup`, with what its error must say.
WRONG_FEEDS = {
    "missing": ({"ids": np.array([[1]])}, ["mask"]),
    "unknown": (lookup_feeds() | {"extra": np.zeros(1)}, ["extra", "ids", "mask"]),
    "type": (lookup_feeds() | {"ids": np.array([[1, 2, 3]], np.int32)}, ["ids", "int32", "int64"]),
    "rank": (lookup_feeds() | {"ids": np.array([1, 2, 3])}, ["ids", "[3]", "[batch, length]"]),
    "size": (lookup_feeds() | {"mask": np.ones((1, 3, 7), np.float32)}, ["mask", "7", "[batch, length, 1]"]),
    "token id": (lookup_feeds() | {"ids": np.array([[1, 12345, 3]])}, ["embed", "12345"]),
}


def _checkpoint():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("archive/data.pkl", pickle.dumps({"weight": [1.0]}, protocol=2))
        file.writestr("archive/version", "3\n")
    return archive.getvalue()


# Each of these is a file's content, with a pattern for what it must be said to look like.
NOT_MODELS = {
    "empty": (b"", "empty"),
    "truncated": (DIGITS.read_bytes()[:20_000], "truncated|cut short"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90387606\n", "LFS"),
    "page": (b"<!DOCTYPE html>\n<html><body>Not found</body></html>\n", "HTML"),
    "checkpoint": (_checkpoint(), "PyTorch"),
    "old checkpoint": (pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2) + pickle.dumps(1001, protocol=2), "PyTorch"),
}
