"""`whimbrel embed`, and hub names on the command line."""

import os
import pty
import signal
import subprocess
import sys
import types

import numpy as np
import pytest

import whimbrel
from server.harness import until
from small_models import BUILD
from text.folders import TEXTS, WIDTH, assert_near, embedder_files, means, unit, write
from whimbrel._command import with_hub_model

COMMAND = [BUILD / "bin/whimbrel", "embed", "model"]
LINES = [*TEXTS, "", "the last"]


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "model", embedder_files())


def embed(content, *arguments):
    return subprocess.run([*COMMAND, *arguments], input=content, capture_output=True, timeout=60)


@pytest.mark.parametrize(("start", "between", "end"), [("", "\n", "\n"), ("", "\n", ""), ("\ufeff", "\r\n", "\r\n")])
def test_each_line_is_a_row_however_the_file_was_saved(tmp_path, start, between, end):
    (tmp_path / "lines.txt").write_bytes((start + between.join(LINES) + end).encode())
    done = embed(None, "lines.txt")
    assert (done.stdout, done.stderr) == (b"Wrote embeddings.npy (8 vectors of 16)\n", b"")
    assert_near(np.load("embeddings.npy"), unit(means(LINES)))


def test_a_long_pipe_and_an_empty_one():
    assert embed("\n".join(LINES * 400).encode(), "-o", "many.npy", "--no-normalize", "--dimensions=3").returncode == 0
    assert_near(np.load("many.npy"), np.tile(means(LINES)[:, :3], (400, 1)))
    assert embed(b"", "-o", "none.npy").returncode == 0
    assert np.load("none.npy").shape == (0, WIDTH)


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        (b"a\n" * 2000 + b"caf\xe9\n", [], "line 2001 is not text in UTF-8"),
        ("a\n".encode("utf-16"), [], "is UTF-16"),
        (b"a\rb\r", [], "line 1 has a carriage return"),
        (b"a", ["--prompt-name=other"], "no prompt 'other'"),
        (None, ["absent.txt"], "absent.txt: cannot be read"),
        (None, ["model"], "model: cannot be read"),
        (None, ["embeddings.npy"], "cannot also be the output"),
    ],
    ids=range(7),
)
def test_a_failure_names_its_cause_and_leaves_the_old_file(tmp_path, content, arguments, cause):
    (tmp_path / "embeddings.npy").write_text("old")
    done = embed(content, *arguments)
    assert (done.returncode, cause in done.stderr.decode()) == (1, True), done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir() if path.is_file()} == {"embeddings.npy": "old"}


def test_an_interruption_leaves_nothing_behind(tmp_path):
    with subprocess.Popen(COMMAND, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        until(lambda: list(tmp_path.glob(".partial*")))
        process.send_signal(signal.SIGINT)
        assert b"interrupted" in process.communicate(b"a\n", timeout=60)[1]
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_terminal_gets_a_progress_bar(tmp_path):
    (tmp_path / "lines.txt").write_text("a\n" * 2048)
    ours, its = pty.openpty()
    subprocess.run([*COMMAND, "lines.txt"], stderr=its, stdout=subprocess.DEVNULL, check=True, timeout=60)
    os.close(its)
    assert b"[###############               ]  50%  1024 lines" in os.read(ours, 1000)


def test_a_hub_name_is_downloaded_and_served_under_that_name(tmp_path, monkeypatch):
    asked = []

    def snapshot_download(name, allow_patterns):
        asked.append(allow_patterns)
        if name != "owner/model":
            raise OSError("404 Not Found\nand more")
        return tmp_path / "model"

    monkeypatch.setitem(sys.modules, "huggingface_hub", types.SimpleNamespace(snapshot_download=snapshot_download))
    folder = str(tmp_path / "model")
    assert with_hub_model(["serve", "owner/model", "--threads", "1"]) == [
        "serve",
        folder,
        "--name=owner/model",
        "--threads",
        "1",
    ]
    assert with_hub_model(["serve", "owner/model", "--name", "m"]) == ["serve", folder, "--name", "m"]
    assert with_hub_model(["embed", "model/onnx"]) == ["embed", "model/onnx"]
    assert whimbrel.Embedder("owner/model").dimensions == WIDTH
    with pytest.raises(whimbrel.InvalidModel, match=r"has no q4\.onnx on the hub"):
        with_hub_model(["embed", "owner/model", "--onnx-file=q4.onnx"])
    assert "onnx/q4.onnx*" in asked[-1]
    with pytest.raises(whimbrel.InvalidModel, match=r"the hub does not give it: 404 Not Found$"):
        whimbrel.Embedder("owner/other")
