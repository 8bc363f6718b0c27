import json
from pathlib import Path

import numpy as np
import pytest

from small_models import TABLE, identity, lookup, parse


def test_inspect_gives_the_signature_the_operators_and_the_size(command_on):
    command = command_on(lookup())
    info = command.json("inspect")
    assert [(item["name"], item["shape"]) for item in info["outputs"]] == [("y", ["batch", "length", 4])]
    assert (info["opsets"]["ai.onnx"], info["operators"]) == (21, {"Gather": 1, "Mul": 1, "Relu": 1})
    assert (info["file_bytes"], info["parameters"]) == (Path("model.onnx").stat().st_size, TABLE.size)
    assert ["ids", "int64[batch,", "length]"] in [line.split() for line in command.text("inspect").splitlines()]


def test_inspect_lists_what_is_unsupported(command_on):
    command = command_on(parse("g (float[2] x) => (float[2] z) { y = other.First(x) z = other.Second(y) }"))
    assert command.json("inspect")["unsupported"] == ["other.First (opset 1)", "other.Second (opset 1)"]


def test_inspect_infers_symbolic_shapes(command_on):
    values = command_on(lookup()).json("inspect", "--shapes")["values"]
    assert (values[1]["name"], values[1]["shape"]) == ("masked", ["batch", "length", 4])


def test_a_models_text_cannot_steer_the_terminal(command_on):
    assert "\\x1b[2J" in command_on(identity(np.float32, "\x1b[2J")).text("inspect")


def test_bench_makes_up_the_other_inputs_to_fit_a_given_shape(command_on):
    result = command_on(lookup()).json("bench", "--shape", "ids=2x128", "--threads", "1", "--runs", "5")
    assert [(item["name"], item["shape"]) for item in result["inputs"]] == [("ids", [2, 128]), ("mask", [2, 128, 1])]
    assert (result["runs"], result["threads"]) == (5, 1)
    assert 0 < result["min_ms"] <= result["median_ms"] <= result["p99_ms"]


def test_bench_profiles_and_traces(command_on):
    weights = np.ones((64, 32), np.float32)
    command = command_on(parse("g (float[n, 64] x) => (float[n, 32] y) { y = MatMul(x, w) }", w=weights))
    (cost,) = command.json("bench", "--shape", "8x64", "--runs", "3", "--profile", "--trace", "trace.json")["profile"]
    assert (cost["calls"], cost["share"]) == (1, 1)
    assert cost["gflops"] * cost["ms"] * 1e6 == pytest.approx(2 * 8 * 64 * 32)
    assert json.loads(Path("trace.json").read_text())["traceEvents"]
    assert "GFLOP/s" in command.text("bench", "--runs", "1", "--profile")


def test_bench_reports_each_nodes_tasks_and_the_serial_share(command_on):
    weights = np.ones((512, 1024), np.float32)
    text = "g (float[n, 512] x) => (float[n, 1024] y, float[n, 1024] s) { y = MatMul(x, w) s = Neg(y) }"
    command = command_on(parse(text, w=weights))
    arguments = ("bench", "--shape", "1x512", "--runs", "3", "--scaling", "--threads")
    scaling = command.json(*arguments, "64")["scaling"]
    product, negation = scaling["nodes"]
    assert (product["loops"], product["tasks"], negation["tasks"]) == (1, 64, 0)
    assert 0 < product["serial_ms"] < product["ms"]
    assert 0 < scaling["serial_share"] < 1
    assert command.json(*arguments, "1")["scaling"]["serial_share"] == 1
    assert "serial share" in command.text(*arguments, "2")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--shape", "ids=1xten"], "1xten"),
        (["--shape", "ids=1x"], "not a shape"),
        (["--shape", "tokens=1x8"], "'ids', 'mask'"),
        (["--shape", "1x8"], "NAME="),
        (["--shape", "ids=8"], "[batch, length]"),
        (["--shape", "ids=99999999999x99999999999"], "LimitExceeded"),
        (["--runs", "0"], "--runs"),
        (["--runs", "1", "--trace", "absent/trace.json"], "cannot be written"),
    ],
)
def test_a_wrong_bench_argument_is_one_line(command_on, arguments, words):
    assert words in command_on(lookup()).error("bench", *arguments)


def test_bench_names_the_slowest_nodes_and_those_without_a_vector_kernel(command_on):
    text = "g (float[n, 64] x) => (float[n, 64] y) { [product] p = MatMul(x, w) [slow] y = Tan(p) }"
    command = command_on(parse(text, w=np.ones((64, 64), np.float32)))
    report = command.json("bench", "--shape", "8x64", "--runs", "3", "--profile")
    nodes = {node["node"]: node for node in report["slowest_nodes"]}
    assert (nodes["product"]["generic"], nodes["slow"]["generic"]) == (False, True)
    assert nodes["product"]["share_of_peak"] > nodes["slow"]["share_of_peak"] == 0
    assert report["padding"] == "computed, because no input is a mask with a free batch and length"
    assert "generic" in command.text("bench", "--runs", "1", "--profile")
