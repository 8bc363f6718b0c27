"""A file that changes during a load gives the old model, the new one or an error."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import whimbrel
from graphs import model, node

FEEDS = {"x": np.ones((1, 300), np.float32)}


def version(number):
    """Its graph and each of its weights tell its number, and so does each of its outputs."""
    constants = {f"w{i}": np.full((300, 300), number, np.float32) for i in range(4)}
    nodes = [node("MatMul", f"x w{i}", f"y{i}") for i in range(4)]
    nodes += [node("test.Call", "x", "c"), node("Constant", [], "y", value_float=300.0 * number)]
    return model(nodes, FEEDS, "y y0 y1 y2 y3 c", constants)


def number_of(path, while_loading=lambda: None, **settings):
    """The kernel of a custom operator is made after the graph is read, and before the weights are."""
    custom = whimbrel.CustomOperator("test", "Call", lambda _: (while_loading(), lambda call: call.inputs)[1])
    session = whimbrel.InferenceSession(path, whimbrel.SessionOptions(custom_operators=[custom], **settings))
    (number,) = {value / 300 for output in session.run(None, FEEDS)[:-1] for value in output.flat}
    return number


def first_in_order(proto):
    proto.graph.node.sort(key=lambda item: item.op_type != "Call")
    return proto


@pytest.mark.parametrize("content", [b"", first_in_order(version(2)).SerializeToString()], ids=["cut", "overwritten"])
def test_a_file_that_is_written_during_the_load_is_an_error(tmp_path, content):
    onnx.save(first_in_order(version(1)), path := tmp_path / "m.onnx")
    with pytest.raises((whimbrel.IntegrityError, whimbrel.InvalidModel), match=r"changed|truncated"):
        number_of(path, lambda: path.write_bytes(content))


def test_a_file_that_is_renamed_over_during_the_load_gives_the_old_model(tmp_path):
    onnx.save(first_in_order(version(1)), tmp_path / "m.onnx")
    onnx.save(version(2), tmp_path / "new.onnx")
    assert number_of(tmp_path / "m.onnx", lambda: (tmp_path / "new.onnx").replace(tmp_path / "m.onnx")) == 1


def overwrite(source, target):
    with target.open("r+b") as file:
        file.write(source.read_bytes())


def save_apart(source, target):
    whimbrel.save_model(source, target, external_data=True)


@pytest.mark.parametrize("load_mode", ["default", "copy"])
@pytest.mark.parametrize("write", [overwrite, save_apart])
def test_loads_beside_a_writer_never_mix_two_models(tmp_path, write, load_mode):
    sources, target, done = [tmp_path / f"{number}.onnx" for number in (1, 2)], tmp_path / "m.onnx", threading.Event()
    for number, source in enumerate(sources, 1):
        onnx.save(version(number), source)
    onnx.save(version(1), target)
    began = threading.Semaphore(0)

    def keep_writing():
        while began.acquire() and not done.is_set():
            sources.reverse()
            write(sources[0], target)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_writing)
        try:
            for _ in range(100):
                began.release()
                try:
                    assert number_of(target, load_mode=load_mode) in (1, 2)
                except (whimbrel.IntegrityError, whimbrel.InvalidModel):
                    continue
        finally:
            done.set()
            began.release()
    writer.result()
