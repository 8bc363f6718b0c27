import json
import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import whimbrel
from small_models import BUILD, LOOKUP_RESULT, NOT_MODELS, TABLE, WRONG_FEEDS, identity, lookup, lookup_feeds, parse

X = np.array([1, 2.5], np.float32)


def test_inputs_come_from_files_and_outputs_go_to_the_folder(command_on):
    command = command_on(lookup())
    np.save("ids.npy", lookup_feeds()["ids"])
    onnx.save_tensor(onnx.numpy_helper.from_array(lookup_feeds()["mask"]), "mask.pb")
    (output,) = command.json("run", "--input", "ids=ids.npy", "--input", "mask=mask.pb", "-o", "new/out")["outputs"]
    assert (output["name"], output["shape"], output["files"]) == ("y", [1, 3, 4], ["new/out/y.npy"])
    assert_array_equal(np.load("new/out/y.npy"), LOOKUP_RESULT, strict=True)
    assert [path.name for path in Path("new/out").iterdir()] == ["y.npy"]


def test_without_a_folder_the_outputs_are_shown(command_on):
    command = command_on(identity(np.float32))
    np.save("x.npy", X)
    assert command.text("run", "--input", "x.npy").split() == ["y", "float32[2]", "1.0", "2.5"]


def test_a_value_between_nodes_can_be_written(command_on):
    command = command_on(lookup())
    np.savez("feeds.npz", **lookup_feeds())
    command.text("run", "--input", "feeds.npz", "--output", "rows", "--output-dir", ".")
    assert_array_equal(np.load("rows.npy"), TABLE[[[1, 9, 3]]])


def test_names_never_steer_where_a_file_is_written(command_on):
    names = ["../up", "/a/b", "_a_b", "_A_B", "..", "c:d", "new\nline", "long" * 100, "日本語"]
    command = command_on(identity(np.float32, "in=/put:0", names))
    np.save("a=b.npy", X)
    outputs = command.json("run", "--input", "in=/put:0=a=b.npy", "--output-dir", "out")["outputs"]
    files = [Path(file) for output in outputs for file in output["files"]]
    assert [output["name"] for output in outputs] == names
    assert len({file.name.lower() for file in files}) == len(names)
    assert set(files) == set(Path("out").iterdir())
    assert {path.name for path in Path().iterdir()} == {"model.onnx", "a=b.npy", "out"}
    assert len(command.text("run", "--input", "a=b.npy").splitlines()) == len(names)


def test_paths_may_hold_spaces_and_any_letters(tmp_path):
    (folder := tmp_path / "Zoë's 模型 (copy)").mkdir()
    model, saved, inputs, out = (folder / name for name in ("mô del.onnx", "sa vé.onnx", "dön nées.npz", "ré sultats"))
    onnx.save(lookup(), model, save_as_external_data=True, location="poids é.bin", size_threshold=0)
    np.savez_compressed(inputs, **lookup_feeds())
    for arguments in (["save", model, saved, "--external-data"], ["run", saved, "-i", inputs, "-o", out]):
        subprocess.run([BUILD / "bin/whimbrel", *arguments], check=True, env={"LC_ALL": "C"})
    assert_array_equal(np.load(out / "y.npy"), LOOKUP_RESULT)
    assert_array_equal(whimbrel.run_model(model, lookup_feeds())[0], LOOKUP_RESULT)


@pytest.mark.parametrize("name", ["../x", "/model/input:0", "..", "a/../../b"])
def test_an_archives_names_are_only_names(command_on, name):
    command = command_on(identity(np.float32, name))
    np.savez("in.npz", **{name: X})
    command.text("run", "--input", "in.npz", "--output-dir", "out")
    assert_array_equal(np.load("out/y.npy"), X)
    assert {str(path) for path in Path().rglob("*")} == {"model.onnx", "in.npz", "out", "out/y.npy"}


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.int4])
def test_a_type_that_numpy_lacks_is_written_as_an_onnx_tensor(command_on, dtype):
    command, x = command_on(identity(dtype)), np.array([[1, -2, 3]]).astype(dtype)
    onnx.save_tensor(onnx.numpy_helper.from_array(x), "x.pb")
    command.text("run", "--input", "x.pb", "--output-dir", ".")
    assert_array_equal(onnx.numpy_helper.to_array(onnx.load_tensor("y.pb")), x, strict=True)


def test_a_sequence_is_one_file_an_item(command_on):
    command = command_on(parse("g (seq(float[]) x) => (seq(float[]) y) { y = Identity(x) }"))
    np.save("a.npy", X)
    np.save("b.npy", -X)
    command.text("run", "--input", "x=a.npy", "--input", "x=b.npy", "--output-dir", ".")
    assert_array_equal([np.load("y.0.npy"), np.load("y.1.npy")], [X, -X])


def test_maps_are_written_as_json(command_on):
    graph = (
        'g (float[n, 2] x) => (seq(map(string, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_strings=["a", "b"]>(x) }'
    )
    command = command_on(parse(graph))
    np.save("x.npy", X[None])
    command.text("run", "--input", "x.npy", "--output-dir", ".")
    assert json.loads(Path("y.json").read_text()) == [{"a": 1, "b": 2.5}]


@pytest.mark.parametrize(("feeds", "words"), WRONG_FEEDS.values(), ids=WRONG_FEEDS)
def test_a_wrong_input_is_one_line_and_writes_nothing(command_on, feeds, words):
    command = command_on(lookup())
    np.savez("feeds.npz", **feeds)
    line = command.error("run", "--input", "feeds.npz", "--output-dir", "out")
    assert [word for word in ["InvalidArgument", *words] if word not in line] == [], line
    assert not Path("out").exists()


@pytest.mark.parametrize("verb", ["inspect", "run", "bench"])
@pytest.mark.parametrize(("content", "looks_like"), NOT_MODELS.values(), ids=NOT_MODELS)
def test_a_file_that_is_no_model_is_told_what_it_looks_like(command_on, verb, content, looks_like):
    Path("model.onnx").write_bytes(content)
    assert re.search(f"InvalidModel.*model.onnx.*({looks_like})", command_on(None).error(verb))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--input", "x=absent.npy"], "absent.npy: cannot be read"),
        (["--input", "x=."], "cannot be read"),
        (["--input", "x=model.onnx"], "not a .npy"),
        (["--input", "x.npy", "--input", "x=x.npy"], "twice"),
        (["--input", "x.npy", "--output-dir", "x.npy"], "cannot be made"),
        (["--input", "x.npy", "--provider", "Abacus"], "ProviderUnavailable"),
        (["--threads", "-1"], "--threads"),
        (["--no-such-flag"], "--no-such-flag"),
    ],
)
def test_a_wrong_argument_is_one_line(command_on, arguments, words):
    np.save("x.npy", X)
    assert words in command_on(identity(np.float32)).error("run", *arguments)
