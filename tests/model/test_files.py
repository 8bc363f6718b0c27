import numpy as np
import onnx
import pytest

import whimbrel
from graphs import assert_close, model, node, normal

WEIGHTS = normal(600, 600)
FEEDS = {"x": normal(1, 600)}
PRODUCT = FEEDS["x"] @ WEIGHTS


def save(path, **external):
    proto = model([node("MatMul", "x w", "product"), node("Relu", "product", "y")], FEEDS, "y", {"w": WEIGHTS})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, path, save_as_external_data=bool(external), **external)
    return path


def check(runner):
    assert_close(runner.run(None, FEEDS), [np.maximum(PRODUCT, 0)])


def relocate(path, location):
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location
    path.write_bytes(proto.SerializeToString())


@pytest.mark.parametrize("external", [{}, {"location": "w.bin"}])
def test_the_files_may_be_overwritten_after_loading(tmp_path, external):
    runner = whimbrel.InferenceSession(save(tmp_path / "m.onnx", **external))
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    check(runner)
    with pytest.raises(whimbrel.IntegrityError, match="keep_model"):
        runner.run(["product"], FEEDS)
    check(runner)


@pytest.mark.parametrize("keep_model", [False, True])
def test_a_value_that_was_fused_away_can_be_asked_for(tmp_path, keep_model):
    path = save(tmp_path / "m.onnx")
    runner = whimbrel.InferenceSession(path, whimbrel.SessionOptions(keep_model=keep_model))
    if keep_model:
        path.unlink()
    assert_close(runner.run(["product"], FEEDS), [PRODUCT])


def test_a_hub_cache_of_links_loads(tmp_path):
    folder, blobs = tmp_path / "snapshots/main", tmp_path / "blobs"
    save(folder / "m.onnx", location="w.bin")
    blobs.mkdir()
    for number, name in enumerate(["m.onnx", "w.bin"]):
        (folder / name).rename(blobs / str(number))
        (folder / name).symlink_to(f"../../blobs/{number}")
    check(whimbrel.InferenceSession(folder / "m.onnx"))


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(tmp_path, how):
    path = save(tmp_path / "inner/m.onnx", location="w.bin")
    outside = (tmp_path / "inner/w.bin").rename(tmp_path / "w.bin")
    if how == "link":
        (tmp_path / "inner/w.bin").symlink_to(outside)
    else:
        relocate(path, "../w.bin" if how == "relative" else str(outside))
    with pytest.raises(whimbrel.InvalidModel, match=r"w\.bin.*outside the model's folder"):
        whimbrel.InferenceSession(path)


@pytest.mark.parametrize(
    ("damage", "words"), [(lambda f: f.unlink(), "No such file"), (lambda f: f.write_bytes(b"1"), "1 bytes")]
)
def test_missing_or_short_external_data_is_named(tmp_path, damage, words):
    path = save(tmp_path / "m.onnx", location="w.bin")
    damage(tmp_path / "w.bin")
    with pytest.raises(whimbrel.InvalidModel, match=rf"tensor 'w'.*w\.bin.*{words}"):
        whimbrel.InferenceSession(path)


def test_bytes_cannot_have_external_data(tmp_path):
    with pytest.raises(whimbrel.InvalidModel, match="loaded by path"):
        whimbrel.InferenceSession(save(tmp_path / "m.onnx", location="w.bin").read_bytes())
