"""`whimbrel check`."""

import json
import math
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import encoders
from graphs import declare, normal, session, single
from small_models import BUILD, DIGITS, identity, lookup, lookup_feeds, parse
from whimbrel._check.command import check
from whimbrel._check.difference import difference, quantizes_activations
from whimbrel._check.divergence import Divergence, first_divergence
from whimbrel._check.inputs import complete
from whimbrel._check.wire import Node, read_nodes


@pytest.fixture
def check_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(model, *arguments, status=0, **saving):
        onnx.save(model, "a model é.onnx", **saving)
        assert check(["a model é.onnx", "--seconds", "0", *arguments]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return run


def in_a_process(prelude, *arguments):
    program = f"import sys, whimbrel._command\n{prelude}\nwhimbrel._command.main()"
    command = [sys.executable, "-c", program, "check", DIGITS, "--seconds", "0.01", *arguments]
    return subprocess.run(command, cwd=BUILD / "python", capture_output=True, text=True, timeout=120)


def test_a_model_that_matches_gets_its_difference_and_both_speeds():
    result = in_a_process("", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["verdict"], report["reference_version"]) == (0, "same", onnxruntime.__version__)
    assert report["outputs"]["probabilities"]["difference"] < 1e-5
    assert report["speedup"] == report["run_seconds"]["ONNX Runtime"] / report["run_seconds"]["Whimbrel"]


@pytest.mark.parametrize("prelude", ["sys.modules['onnxruntime'] = None", "whimbrel.install_as_onnxruntime()"])
def test_without_the_real_onnx_runtime_it_claims_no_match(prelude):
    result = in_a_process(prelude)
    assert result.returncode == 3
    assert "pip install onnxruntime" in result.stdout


def test_the_native_command_says_where_check_is():
    result = subprocess.run([BUILD / "bin/whimbrel", "check", DIGITS, "-s", "1x2"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "python -m whimbrel check" in result.stderr


@pytest.mark.parametrize("external", [False, True])
def test_a_mismatch_names_the_first_node_that_diverges(check_model, external):
    """The engines round Erf differently, and with no tolerance that is a mismatch."""
    model = parse("g (float[4096] x) => (float[4096] y) { a = Add(x, w) b = Erf(a) y = Neg(b) }", w=normal(4096))
    model.graph.node[1].name = "the\x1bculprit"
    text = check_model(model, "--tolerance", "0", status=1, save_as_external_data=external)
    assert "#1 'the\\x1bculprit' (Erf): its output 'b' differs" in text


@pytest.mark.parametrize("fused", [[0], [3], [2, 6], [7]])
def test_a_fault_that_only_fusion_brings_is_traced_to_its_first_node(fused):
    nodes = [Node(i, f"n{i}", "Op", [f"v{i}"]) for i in range(9)]

    def run(names):
        """An engine that is wrong from the first value that it could fuse away."""
        start = min((i for i in fused if f"v{i}" not in names), default=math.inf)
        return {name: int(name[1:]) > start for name in names}

    assert first_divergence(nodes, ["v8"], run, lambda _, wrong: wrong) == Divergence(nodes[fused[0]], None)


def test_nodes_are_read_as_the_onnx_package_reads_them():
    expected = [(node.name, node.op_type, list(node.output)) for node in onnx.load(DIGITS).graph.node]
    assert [node[1:] for node in read_nodes(DIGITS.read_bytes())] == expected


def test_a_random_model_is_not_called_a_mismatch(check_model):
    model = parse("g (float[8] x) => (float[8] y) { y = RandomNormalLike(x) }")
    assert "random numbers" in check_model(model, status=3)


def test_a_model_that_only_whimbrel_runs_is_not_compared(check_model):
    assert "ONNX Runtime cannot" in check_model(parse("g (bfloat16[8] x) => (bfloat16[8] y) { y = Erf(x) }"), status=3)


def test_a_model_that_whimbrel_cannot_run_fails_with_the_cause(check_model):
    assert "Unheard" in check_model(parse("g (float[8] x) => (float[8] y) { y = other.Unheard(x) }"), status=1)


def test_inputs_come_from_files_and_the_rest_are_made_up_to_fit(check_model):
    np.save("a=b.npy", np.asfortranarray(np.arange(6).reshape(2, 3).astype(">i8")))
    np.savez_compressed("all.npz", **lookup_feeds())
    for arguments, size in [
        (["-i", "ids=a=b.npy"], "2, 3"),
        (["-i", "all.npz"], "1, 3"),
        (["-i", "mask=all.npz"], "1, 3"),
        (["-s", "ids=4x5"], "4, 5"),
        ([], "3, 32"),
    ]:
        inputs = check_model(lookup(), "--json", *arguments)["inputs"]
        assert inputs == {"ids": f"int64[{size}]", "mask": f"float32[{size}, 1]"}


def test_a_decoders_cache_starts_empty(check_model):
    model = parse("""g (float[b, past_length] past, float[b, length] new, float[b, total] mask) => (float[b, total] y) {
        all = Concat<axis = 1>(past, new)
        y = Mul(all, mask)
    }""")
    assert list(check_model(model, "--json")["inputs"].values()) == ["float32[3, 0]", *["float32[3, 32]"] * 2]


@pytest.mark.parametrize(
    ("graph", "allowed"),
    [
        ("(float[8] x) => (float[8] y) { y = Neg(x) }", 1e-4),
        ("(float16[8] x) => (float16[8] y) { y = Identity(x) }", 1e-2),
        ("(float[8] x) => (int64[1] y) { y = ArgMax(x) }", 0),
        ("(uint8[8] x) => (float[8] y) { s = Constant<value_float = 2.0>() y = DequantizeLinear(x, s) }", 1e-4),
        ("(float[8] x) => (float[8] y) { q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z) }", 5e-2),
    ],
)
def test_the_tolerance_suits_the_arithmetic(check_model, graph, allowed):
    assert check_model(parse(f"g {graph}"), "--json")["outputs"]["y"]["allowed"] == allowed


def test_strings_are_made_up_and_compared(check_model):
    model = identity(object)
    model.ir_version, model.opset_import[0].version = 10, 21
    assert check_model(model, "--json", "-s", "2")["verdict"] == "same"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-i", "ids=absent.npy"], "absent.npy: No such file"),
        (["-i", "ids=a model é.onnx"], "not a whole .npy"),
        (["-i", "big.npy"], "needs NAME="),
        (["-i", "other=big.npy"], "unknown input 'other'"),
        (["-i", "ids=big.npy", "-i", "ids=big.npy"], "twice"),
        (["-i", "ids=big.npy"], "12345"),
        (["-s", "ids=1x-2"], "not a shape"),
        (["-s", "ids=9999999999x9999999999"], "does not fit"),
    ],
)
def test_a_wrong_input_is_one_line(check_model, arguments, words):
    np.save("big.npy", [[12345]])
    (line,) = check_model(lookup(), *arguments, status=1).splitlines()
    assert words in line


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (np.array([-100.0, 2]), np.array([-100.0, 1]), 0.01),
        (np.array([np.nan, np.inf, 3]), np.array([np.nan, np.inf, 2]), 0.5),
        (np.array([np.nan, 1]), np.array([0.0, 1]), math.inf),
        (np.array([0.0, 1]), np.array([np.inf, 1]), math.inf),
        (np.array(1.0), np.array(0.0), 100),
        (np.array(1e-9), np.array(0.0), 1e-7),
        (np.zeros(0), np.zeros(0), 0),
        (np.zeros(2), np.zeros((1, 2)), math.inf),
        (np.zeros(2, np.float32), np.zeros(2), math.inf),
        (np.array([3, 4], np.uint8), np.array([4, 4], np.uint8), 0.25),
        (np.array([True, False]), np.array([True, True]), 1),
        (np.array(["a"], object), np.array(["b"], object), math.inf),
        ([{1: 0.25, 2: 1.0}], [{2: 1.0, 1: 0.5}], 0.25),
        ([], [np.zeros(1)], math.inf),
        (None, np.zeros(1), math.inf),
    ],
)
def test_a_difference_is_a_share_of_the_largest_magnitude(ours, theirs, expected):
    assert difference(ours, theirs) == pytest.approx(expected)


def test_large_integers_that_differ_by_one_differ():
    assert difference(np.array([2**62]), np.array([2**62 + 1])) > 0


def test_a_huge_element_hides_no_other():
    assert difference(np.float32([-5, 9, 7, -1e9]), np.float32([5, 1, -2, -1e9])) > 1
    assert difference(np.float32([5, 1, -2, -1.00001e9]), np.float32([5, 1, -2, -1e9])) < 1e-4


def test_masks_are_ragged_and_batches_are_compared(check_model):
    proto = encoders.build(encoders.POOLINGS["mean"])
    proto.graph.output[0].CopyFrom(declare(proto.graph.output[0].name, (np.float32, [None, encoders.WIDTH])))
    batching = check_model(proto, "--json")["batching"]
    assert (batching["mode"], batching["agrees"]) == ("pad", True)
    mask = complete({}, {}, session(proto).get_inputs(), 8)["mask"]
    assert mask.sum(axis=1).tolist() == [8, 6, 4]


@pytest.mark.parametrize(("level", "is_lenient"), [(0, False), (4, True)])
def test_narrow_weights_alone_widen_no_tolerance(tmp_path, level, is_lenient):
    proto, _ = single("com.microsoft.MatMulNBits", normal(1, 32), accuracy_level=level)
    onnx.save(proto, tmp_path / "m.onnx")
    assert quantizes_activations(["com.microsoft.MatMulNBits"], tmp_path / "m.onnx") == is_lenient
