"""The backend test cases of the `onnx` package, except those that download a model."""

import pickle
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.loader import DATA_DIR, load_model_tests

from bench.zoo.model import cache_folder


@dataclass(frozen=True)
class Case:
    name: str
    model: bytes
    data_sets: list[tuple[list[Any], list[Any]]]
    """Pairs of inputs and expected outputs."""
    rtol: float
    atol: float


def _as_python(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [_as_python(item) for item in value]
    return np.asarray(value) if isinstance(value, np.generic) else value


def _read_values(folder, prefix, declarations):
    readers = {
        "tensor_type": (onnx.TensorProto, onnx.numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, onnx.numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, onnx.numpy_helper.to_optional),
    }
    values = []
    for index in range(len(list(folder.glob(f"{prefix}_*.pb")))):
        message, convert = readers[declarations[index].type.WhichOneof("value")]
        values.append(convert(message.FromString((folder / f"{prefix}_{index}.pb").read_bytes())))
    return values


def _convert(test):
    if test.model_dir is None:
        model = test.model
        data_sets = [(_as_python(list(inputs)), _as_python(list(outputs))) for inputs, outputs in test.data_sets]
    else:
        model = onnx.load(Path(test.model_dir) / "model.onnx")
        data_sets = [
            (_read_values(folder, "input", model.graph.input), _read_values(folder, "output", model.graph.output))
            for folder in sorted(Path(test.model_dir).glob("test_data_set*"))
        ]
    return Case(test.name, model.SerializeToString(), data_sets, test.rtol, test.atol)


def _generate():
    # Only some releases of the package ship the two PyTorch sets.
    on_disk = [kind for kind in ("simple", "pytorch-converted", "pytorch-operator") if (Path(DATA_DIR) / kind).is_dir()]
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        tests = [test for kind in ("node", *on_disk) for test in load_model_tests(kind=kind)]
    return sorted(map(_convert, tests), key=lambda case: case.name)


def load_cases():
    """The package computes its node cases as it imports them, which is slow, so they are kept in the cache folder."""
    path = cache_folder() / f"conformance-onnx-{onnx.__version__}-numpy-{np.__version__}.pickle"
    if not path.exists():
        fields = [vars(case) for case in _generate()]
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".partial-", delete=False) as file:
            pickle.dump(fields, file)
        Path(file.name).replace(path)
    return [Case(**fields) for fields in pickle.loads(path.read_bytes())]
