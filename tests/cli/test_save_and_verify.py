import hashlib
from pathlib import Path

import numpy as np
import onnx

from graphs import Formula, assert_close, normal, run_ort
from small_models import parse

ENDLESS = """endless () => (float y) {
    x = Constant <value_float = 1.0> ()
    yes = Constant <value = bool {1}> ()
    y = Loop ("", yes, x) <body = body (int64 i, bool going, float v) => (bool on, float w) {
        on = Identity(going)
        w = Neg(v)
    }>
}"""


def layer():
    f = Formula()
    proto = f.model({"x": (np.float32, [1, 64])}, f.MatMul("x", f.Neg(normal(64, 64))))
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(proto.graph.output[0].name, 1, [1, 64]))
    return proto


def test_save_folds_constants_and_writes_external_data_that_others_read(command_on):
    command_on(layer()).text("save", "out.onnx", "--external-data", "--optimize")
    onnx.checker.check_model("out.onnx")
    saved, feeds = onnx.load("out.onnx"), {"x": normal(1, 64)}
    assert [node.op_type for node in saved.graph.node] == ["MatMul"]
    assert Path("out.onnx").stat().st_size < 1000
    assert_close(run_ort(saved, feeds), run_ort(layer(), feeds))


def test_a_save_that_cannot_be_written_is_one_line(command_on):
    assert "absent/out.onnx" in command_on(layer()).error("save", "absent/out.onnx")


def test_run_refuses_another_digest_and_names_both(command_on):
    command = command_on(layer())
    np.save("x.npy", normal(1, 64))
    digest = hashlib.sha256(Path("model.onnx").read_bytes()).hexdigest()
    assert "[1, 64]" in command.text("run", "--input", "x.npy", "--sha256", digest.upper())
    line = command.error("run", "--input", "x.npy", "--sha256", "0" * 64)
    assert all(part in line for part in ("IntegrityError", digest, "0" * 64))


def test_a_timeout_ends_an_endless_run(command_on):
    assert "Cancelled" in command_on(parse(ENDLESS)).error("run", "--timeout", "0.01")
