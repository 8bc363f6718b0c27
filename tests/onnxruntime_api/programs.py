"""Where the stand-in for ONNX Runtime's library and its test programs are, and the models that those load."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from small_models import ROOT, parse

BUILD = ROOT / "build" / os.environ.get("WHIMBREL_PRESET", "release")
PROGRAMS = BUILD / "tests/onnxruntime_api"
STAND_IN = BUILD / "src/whimbrel-onnxruntime/libonnxruntime.so.1"
OPERATORS = PROGRAMS / "operators.so"
(REAL,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")

needs_stand_in = pytest.mark.skipif(not STAND_IN.exists(), reason="the build was not given WHIMBREL_ONNXRUNTIME")


def with_test_domain(graph, **initializers):
    model = parse(graph, **initializers)
    model.opset_import.append(onnx.helper.make_opsetid("test", 1))
    return model


def dense():
    """x * w + bias, where a run may give the bias."""
    model = parse(
        """dense (float[batch, 3] x, float[3] bias) => (float[batch, 3] y, float[batch, 3] z) {
            scaled = Mul(x, w)
            y = Add(scaled, bias)
            z = Neg(y)
        }""",
        w=np.float32([1, 2, 3]),
        bias=np.float32([10, 20, 30]),
    )
    model.graph.input[0].type.denotation = "TENSOR"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    model.producer_name, model.domain, model.model_version = "producer", "domain", 7
    model.doc_string, model.graph.doc_string = "the model", "the graph"
    onnx.helper.set_model_props(model, {"key": "value"})
    return model


def external():
    """The same, with w in a file that does not exist."""
    model = dense()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "absent.bin", 0, 12)
    model.graph.initializer[0].ClearField("raw_data")
    return model


def containers():
    return parse(
        """containers (seq(float[1, 2]) rows, string[n] words, optional(float[2]) maybe)
                => (float[m, 2] joined, seq(map(string, float)) scores, string[k] twice, optional(float[2]) maybe_not) {
            joined = ConcatFromSequence <axis = 0> (rows)
            scores = ai.onnx.ml.ZipMap <classlabels_strings = ["a", "b"]> (joined)
            twice = Concat <axis = 0> (words, words)
            maybe_not = Identity(maybe)
        }"""
    )


def endless():
    return parse(
        """endless (float[1, 3] x) => (float[1, 3] y) {
            y = Loop("", always, x) <body = step (int64 i, bool go, float[1, 3] a) => (bool on, float[1, 3] b) {
                on = Identity(go)
                b = Sin(a)
            }>
        }""",
        always=np.array(True),
    )


def probe():
    model = with_test_domain(
        """probe (float[batch, 3] x) => (float[1, 3] y) {
            y = test.Probe <real = 0.5, integer = 3, text = "word", reals = [1.5, 2.5], integers = [4, 8],
                            tensor = float[2] {6, 7}> (x, w)
        }""",
        w=np.float32([1, 2, 3]),
    )
    model.graph.node[0].name = "the probe"
    model.graph.node[0].input.append("")
    return model


def custom():
    return with_test_domain("custom (float[batch, 3] x) => (float[batch, 3] y) { y = test.Triple(x) }")


def wrong_arity():
    return parse("wrong (float[3] x) => (float[3] y) { y = Relu(x, x) }")


def write_files(folder):
    for make in (dense, external, containers, endless, probe, custom, wrong_arity):
        (folder / f"{make.__name__}.onnx").write_bytes(make().SerializeToString())
    (folder / "text.onnx").write_text("no model at all")
    (folder / "operators.so").symlink_to(OPERATORS)
