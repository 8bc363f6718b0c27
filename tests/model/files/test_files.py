import resource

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


def save_in_shared_store(cache, store):
    """As huggingface_hub 2.8 does: a snapshot's file links to a blob, which links to a store for all repositories."""
    folder, blobs = cache / "models--a--b/snapshots/main/onnx", cache / "models--a--b/blobs"
    save(folder / "m.onnx", location="w.bin")
    blobs.mkdir()
    for number, (name, place) in enumerate([("m.onnx", cache / "blobs/aa"), ("w.bin", store)]):
        place.mkdir(parents=True, exist_ok=True)
        (blobs / str(number)).symlink_to((folder / name).rename(place / f"hash{number}"))
        (folder / name).symlink_to(f"../../../blobs/{number}")
    return folder / "m.onnx"


def test_a_hub_cache_with_a_shared_store_loads(tmp_path):
    check(whimbrel.InferenceSession(save_in_shared_store(tmp_path, tmp_path / "blobs/bb")))


@pytest.mark.parametrize("store", ["secrets", "secrets/bb", "blobs/bb/deeper"])
def test_a_blob_that_leads_anywhere_else_is_refused(tmp_path, store):
    with pytest.raises(whimbrel.InvalidModel, match="outside the model's folder"):
        whimbrel.InferenceSession(save_in_shared_store(tmp_path, tmp_path / store))


def test_more_files_than_descriptors_load(tmp_path):
    constants = {f"c{i}": np.full(300, i, np.float32) for i in range(300)}
    proto = model([node("Sum", ["x", *constants], "y")], {"x": normal(300)}, "y", constants)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    try:
        (y,) = whimbrel.run_model(tmp_path / "m.onnx", {"x": np.zeros(300, np.float32)})
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert set(y) == {sum(range(300))}


def test_the_folder_of_the_data_can_be_named_as_for_onnx_runtime(tmp_path):
    path = save(tmp_path / "graph/m.onnx", location="w.bin")
    (tmp_path / "data").mkdir()
    size = (tmp_path / "graph/w.bin").rename(tmp_path / "data/w.bin").stat().st_size
    (tmp_path / "graph/w.bin").write_bytes(bytes(size))
    options = whimbrel.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path / "data"))
    for source in (path, path.read_bytes()):
        check(whimbrel.InferenceSession(source, options))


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
