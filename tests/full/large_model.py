"""A model over 2 GiB. `make test-full` names this file; plain `pytest` does not collect it."""

import numpy as np
import onnx

import graphs
import whimbrel


def test_a_model_over_2_gib_is_saved_with_external_data_unasked(tmp_path):
    rows, width = 2**19 + 1, 1024
    proto = graphs.model([graphs.node("Gather", "table i", "y")], {"i": (np.int64, [])}, {"y": (np.float32, [width])})
    table = proto.graph.initializer.add(name="table", data_type=1, dims=[rows, width], data_location=1)
    table.external_data.add(key="location", value="table.bin")
    (tmp_path / "in.onnx").write_bytes(proto.SerializeToString())
    last = graphs.normal(width)
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek((rows - 1) * width * 4)
        file.write(last.tobytes())

    whimbrel.save_model(tmp_path / "in.onnx", tmp_path / "out.onnx")
    (tmp_path / "table.bin").unlink()
    onnx.checker.check_model(tmp_path / "out.onnx")
    for engine in (whimbrel, graphs.onnxruntime):
        (result,) = engine.InferenceSession(tmp_path / "out.onnx").run(None, {"i": np.array(rows - 1)})
        np.testing.assert_array_equal(result, last)
    (tmp_path / "out.onnx.data").unlink()
