"""Files of a few hundred bytes that ask for more than any machine has.

Each runs in a process with 1 GiB of address space. The system ends one that goes on computing.
"""

import resource
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from graphs import Formula, model, node
from small_models import BUILD

VAST = 2**40
"""Too much for memory, but it fits in 64 bits. Its square does not."""
LARGEST = 2**63 - 1


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def doubled(x, join, times=64):
    for _ in range(times):
        x = join(x)
    return x


def square(f, x, side):
    return f.Expand(f.Reshape(x, [1, 1]), side)


# Each takes a float32 tensor of shape [1, 1, 1, 1], and a size.
FORMULAS = {
    "ConstantOfShape": lambda f, x, n: f.Add(x, f.ConstantOfShape([n, n])),
    "Expand": lambda f, x, n: f.Expand(x, [n, n]),
    "Tile": lambda f, x, n: f.Tile(f.Concat(x, x, x, x, axis=3), [1, 1, n, n]),
    "Range": lambda f, x, n: f.Range(
        f.Neg(f.Cast(f.Squeeze(x), to=TensorProto.INT64)), n * 2**20 if n < VAST else n, 1
    ),
    "Range of floats": lambda f, x, n: f.Range(f.Squeeze(x), float(n) ** 2, 1.0),
    "Pad": lambda f, x, n: f.Pad(x, [0, 0, n, n, 0, 0, n, n]),
    "Pad by edge": lambda f, x, n: f.Pad(x, [0, 0, n, n, 0, 0, n, n], mode="edge"),
    "OneHot": lambda f, x, n: f.OneHot(f.Expand(x, [2**20]), n, [0.0, 1.0]),
    "Resize to sizes": lambda f, x, n: f.Resize(x, None, None, [1, 1, n, n], mode="linear"),
    "Resize by scales": lambda f, x, n: f.Resize(x, None, [1.0, 1.0, float(n), float(n)]),
    "CenterCropPad": lambda f, x, n: f.CenterCropPad(x, [1, 1, n, n]),
    "Conv": lambda f, x, n: f.Conv(x, ones(8, 1, 1, 1), pads=[n] * 4),
    "ConvTranspose": lambda f, x, n: f.ConvTranspose(x, ones(1, 8, 2, 2), dilations=[n, n]),
    "ConvInteger": lambda f, x, n: f.ConvInteger(
        f.Cast(x, to=TensorProto.UINT8), ones(8, 1, 1, 1, dtype="B"), pads=[n] * 4
    ),
    "MaxPool": lambda f, x, n: f.MaxPool(x, kernel_shape=[n, n], pads=[n - 1] * 4),
    "AveragePool": lambda f, x, n: f.AveragePool(x, kernel_shape=[n, n], pads=[n - 1] * 4),
    "MaxUnpool": lambda f, x, n: f.MaxUnpool(x, [[[[0]]]], [1, 1, n, n], kernel_shape=[1, 1]),
    "Col2Im": lambda f, x, n: f.Col2Im(f.Reshape(x, [1, 1, 1]), [n, n], [1, 1], strides=[n, n]),
    "RoiAlign": lambda f, x, n: f.RoiAlign(x, ones(1, 4), [0], output_height=n, output_width=n),
    "AffineGrid": lambda f, x, n: f.AffineGrid(f.Expand(f.Squeeze(x), [1, 2, 3]), [1, 1, n, n]),
    "DFT": lambda f, x, n: f.DFT(f.Expand(x, [1, 2**20, 1, 1]), n),
    "HannWindow": lambda f, x, n: f.Add(x, f.HannWindow(max(n, VAST))),
    "MelWeightMatrix": lambda f, x, n: f.Add(x, f.MelWeightMatrix(n, n, 16_000, 0.0, 8000.0)),
    "RandomNormal": lambda f, x, n: f.Add(x, f.RandomNormal(shape=[n, n])),
    "Multinomial": lambda f, x, n: f.Multinomial(square(f, x, [2**20, 1]), sample_size=n),
    "many strings": lambda f, x, n: f.Expand(f.Cast(x, to=TensorProto.STRING), [n, n]),
    "an empty MatMul": lambda f, x, n: f.MatMul(f.ConstantOfShape([n, 0]), f.Expand(f.Squeeze(x), [0, n])),
    "an empty ReduceSum": lambda f, x, n: f.ReduceSum(f.Expand(x, [n, n, 0]), [3]),
    "a sequence of empty tensors": lambda f, x, n: f.SplitToSequence(f.Expand(x, [max(n, VAST), 0]), axis=2),
}


def long_string(f, x):
    """Of about a megabyte."""
    return doubled(f.Cast(f.Reshape(x, [1]), to=TensorProto.STRING), lambda y: f.StringConcat(y, y), 18)


def sequence_of(f, x, count=4000):
    return f.SequenceConstruct(*[x] * count)


# Each takes the same tensor. No single number in these is large, but their product is.
EXPLOSIONS = {
    "an outer sum": lambda f, x: f.Add(square(f, x, [2**20, 1]), square(f, x, [1, 2**20])),
    "an outer Einsum": lambda f, x: f.Einsum(*[f.Expand(f.Squeeze(x), [2**12])] * 6, equation="a,b,c,d,e,f->abcdef"),
    "a long row many times": lambda f, x: f.Gather(square(f, x, [1, 2**20]), f.Expand(0, [2**20])),
    "a Concat that doubles": lambda f, x: doubled(x, lambda y: f.Concat(y, y, axis=0)),
    "a rank that doubles": lambda f, x: doubled(f.Cast(f.Sub(x, x), to=TensorProto.INT64), lambda y: f.Gather(y, y)),
    "a shape that doubles": lambda f, x: f.Reshape(x, doubled(f.Shape(x), lambda y: f.Concat(y, y, axis=0))),
    "many middling results": lambda f, x: f.Concat(*(f.Expand(x, [2**20 - i]) for i in range(2000)), axis=3),
    "one tensor many times in an output": lambda f, x: sequence_of(f, f.Expand(x, [2**20])),
    "a string that doubles": lambda f, x: doubled(long_string(f, x), lambda y: f.StringConcat(y, y)),
    "a string expanded": lambda f, x: f.Expand(long_string(f, x), [2**20]),
    "a string gathered": lambda f, x: f.Gather(long_string(f, x), f.Expand(0, [2**20])),
    "a string chosen": lambda f, x: f.Where(f.Expand(True, [2**20]), *[long_string(f, x)] * 2),
    "a string joined": lambda f, x: f.ConcatFromSequence(sequence_of(f, long_string(f, x)), axis=0),
    "a string many times in an output": lambda f, x: sequence_of(f, long_string(f, x)),
}


def refusal(proto, folder, *options):
    """The kind of error with which the command ends."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))

    onnx.save(proto, folder / "model.onnx")
    command = [BUILD / "bin/whimbrel", "bench", folder / "model.onnx", "--runs", "1", "--threads", "1", *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, preexec_fn=cap)
    assert result.returncode == 1, result.stderr
    (line,) = result.stderr.splitlines()
    return line.split(": ")[1]


def model_of(formula, constant, *arguments):
    """On a constant, the passes meet the formula at load. On an input, the run does."""
    f, x = Formula(), ones(1, 1, 1, 1)
    result = formula(f, f.Identity(x) if constant else "x", *arguments)
    return f.model({} if constant else {"x": x}, result)


either_way = pytest.mark.parametrize("constant", [False, True], ids=["fed", "constant"])


@either_way
@pytest.mark.parametrize("name", FORMULAS)
def test_the_default_limits_refuse_a_result_of_terabytes(tmp_path, name, constant):
    assert refusal(model_of(FORMULAS[name], constant, 2**20), tmp_path) == "LimitExceeded"


@either_way
@pytest.mark.parametrize("size", [VAST, 2**62, LARGEST])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_size_that_overflows_is_refused(tmp_path, name, constant, size):
    kind = refusal(model_of(FORMULAS[name], constant, size), tmp_path)
    assert kind in ("LimitExceeded", "InvalidModel", "InvalidArgument")


@either_way
@pytest.mark.parametrize("name", EXPLOSIONS)
def test_the_strict_limits_stop_an_explosion_before_the_memory_runs_out(tmp_path, name, constant):
    assert refusal(model_of(EXPLOSIONS[name], constant), tmp_path, "--strict") == "LimitExceeded"


@pytest.mark.parametrize("name", ["a Concat that doubles", "a string that doubles"])
def test_where_the_memory_runs_out_first_that_is_an_error_too(tmp_path, name):
    assert refusal(model_of(EXPLOSIONS[name], True), tmp_path) == "OutOfMemory"


@pytest.mark.parametrize("dims", [[2**20, 2**20], [VAST, VAST], [2**62, 4], [-1], [-2, -2], [1] * 100_000])
@pytest.mark.parametrize("kind", ["raw", "typed", "strings", "sparse", "external"])
def test_a_weight_that_claims_an_absurd_shape_is_refused(tmp_path, kind, dims):
    proto = model([node("Identity", "w", "y")], {}, "y")
    weight = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims)
    if kind == "raw":
        weight.raw_data = bytes(4)
    elif kind == "strings":
        weight.data_type, weight.string_data[:] = TensorProto.STRING, [b"a"]
    elif kind == "external":
        (tmp_path / "data").write_bytes(bytes(4))
        weight.data_location = TensorProto.EXTERNAL
        weight.external_data.add(key="location", value="data")
    else:
        weight.float_data.append(1)
    if kind == "sparse":
        weight.dims[:] = [1]
        proto.graph.sparse_initializer.add(
            values=weight, indices=onnx.numpy_helper.from_array(np.array([0])), dims=dims
        )
    else:
        proto.graph.initializer.append(weight)
    assert refusal(proto, tmp_path) in ("LimitExceeded", "InvalidModel")
