"""Builds small ONNX models for tests, and runs them on Whimbrel and on ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import whimbrel
from whimbrel._check.difference import scales

OPSET = 21
DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 3}


def node(op, inputs, outputs, **attributes):
    """Names may be one string with spaces, in which "_" is an omitted one. `op` may start with a domain."""

    def names(given):
        return ["" if name == "_" else name for name in given.split()] if isinstance(given, str) else given

    domain, _, op_type = op.rpartition(".")
    return helper.make_node(op_type, names(inputs), names(outputs), domain=domain, **attributes)


def declare(name, like):
    """`like` is an array (a fixed shape), a (dtype, shape) pair whose shape may be None, or a TypeProto."""
    if isinstance(like, onnx.TypeProto):
        return helper.make_value_info(name, like)
    dtype, shape = like if isinstance(like, tuple) else (like.dtype, like.shape)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def free_shapes(feeds):
    """Declarations that fix only the type and rank of each array."""
    return {name: (array.dtype, [None] * array.ndim) for name, array in feeds.items()}


def graph(nodes, inputs, outputs, constants=None):
    """`inputs` maps names to what declare() takes. `outputs` does too, or is a string of names without types."""
    if isinstance(outputs, str):
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    else:
        declared = [declare(name, like) for name, like in outputs.items()]
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    return helper.make_graph(nodes, "test", [declare(*item) for item in inputs.items()], declared, initializers)


def model(nodes, inputs, outputs, constants=None, opset=OPSET, domains=None, ir_version=10, **fields):
    versions = {"": opset, **DOMAINS, **(domains or {})}
    imports = [helper.make_opsetid(*item) for item in versions.items()]
    body = graph(nodes, inputs, outputs, constants)
    return helper.make_model(body, opset_imports=imports, ir_version=ir_version, **fields)


def session(proto, optimize=True, **settings):
    options = whimbrel.SessionOptions()
    if not optimize:
        options.graph_optimization_level = whimbrel.GraphOptimizationLevel.ORT_DISABLE_ALL
    for name, value in settings.items():
        setattr(options, name, value)
    return whimbrel.InferenceSession(proto.SerializeToString(), options)


def run(proto, feeds, optimize=True, **settings):
    return session(proto, optimize, **settings).run(None, feeds)


def run_ort(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def single(op, *arrays, outputs=1, opset=OPSET, constant=(), **attributes):
    """A model of one node named "subject", and its feeds. None omits an input; `constant` lists initializers."""
    given = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays) if array is not None}
    constants = {f"x{i}": given[f"x{i}"] for i in constant if f"x{i}" in given}
    feeds = {name: array for name, array in given.items() if name not in constants}
    inputs = ["" if array is None else f"x{i}" for i, array in enumerate(arrays)]
    results = " ".join(f"y{i}" for i in range(outputs))
    subject = node(op, inputs, results, name="subject", **attributes)
    return model([subject], free_shapes(feeds), results, constants, opset), feeds


def run_op(op, *arrays, **arguments):
    """The output of single(), or the list of them if it has several."""
    results = run(*single(op, *arrays, **arguments))
    return results[0] if len(results) == 1 else results


def assert_close(actual, expected, tolerance=1e-5):
    """Equal types and shapes, and each float within `tolerance` of its own scale. Lists go by item."""
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, tolerance)
        return
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            is_close = np.abs(actual.astype(np.float64) - expected) <= tolerance * scales(expected, smallest=0)
        np.testing.assert_array_equal(np.where(is_close & np.isfinite(expected), expected, actual), expected)
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_matches_ort(proto, feeds, tolerance=1e-5):
    """With the passes on, and with them off."""
    expected = run_ort(proto, feeds)
    for optimize in (True, False):
        assert_close(run(proto, feeds, optimize), expected, tolerance)


def normal(*shape, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def events(proto, feeds, **settings):
    options = whimbrel.RunOptions(events=[])
    session(proto, **settings).run(None, feeds, options)
    return options.events


def operators_run(proto, feeds):
    """The operators that an optimised run executes, in order, with the members of element-wise chains kept apart."""
    return [event.op_type for event in events(proto, feeds, disabled_passes=["fuse_elementwise", "fuse_reductions"])]


class Formula:
    """Writes nodes as calls: `f.Relu(f.MatMul("x", weights))`. A name is a value, and anything else a constant."""

    def __init__(self, opset=OPSET):
        self.opset, self.nodes, self.constants = opset, [], {}

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(node(op, [self._name(value) for value in inputs], names, name=names[0], **attributes))
            return names[0] if outputs == 1 else names

        return add

    def _name(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(value)
        name = f"c{len(self.constants)}"
        self.constants[name] = array if hasattr(value, "dtype") or array.dtype.kind != "f" else array.astype(np.float32)
        return name

    def model(self, inputs, *outputs):
        return model(self.nodes, inputs, " ".join(outputs), self.constants, self.opset)
