"""Runs the manual's code in a copy of the checkout's top folder, beside small stand-ins for the reader's own files."""

import contextlib
import os
import re
import shlex
import shutil
import sys

import numpy as np
import onnx
import pytest

from commands import output_of
from manual.pages import SNIPPETS, on_ports_of, written_in
from on_vulkan import has_vulkan
from server.harness import Server, adder, put
from small_models import BUILD, DIGITS, ROOT, TABLE, parse
from stand_in_voices import write_voices
from text import folders

# Commands that take minutes, download, or change the machine are only rehearsed. The longer checks run them.
REHEARSALS = {
    r"^make ": "make --dry-run ",
    r"^(\.ci/run|scripts/check-)": r"bash -n \1",
    r"^sudo apt-get install": "apt-get install --simulate",
    r"--build build/mine": "--build build/mine -- -n",
    r"--install build/mine": "--install build/release",
    r"cpu_test$": "cpu_test --gtest_list_tests",
    r"^\S+/kernel_bench ": r"\g<0>--benchmark_list_tests ",
    r"-m bench\.\w+ .*": r"\g<0> --help",
    r"\.venv/bin/python": "python",
}

HUB = """
def hf_hub_download(repository, file):
    if "piper" in repository:
        return "piper.onnx.json" if file.endswith(".json") else "piper.onnx"
    return "kokoro.onnx" if file.endswith(".onnx") else file
"""
# What the C++ fragments stand in, by page.
SURROUNDINGS = {
    "adding-an-operator": (
        '#include <numbers>\n#include "passes/match/pattern.h"\nusing namespace whimbrel;\n',
        "Graph& graph",
    ),
    "gpu": (
        "#include <vulkan/vulkan.h>\n#include <whimbrel/session.h>\n",
        "VkInstance instance, VkPhysicalDevice physical_device, VkDevice device, VkQueue queue, uint32_t queue_family,"
        "const whimbrel::Inputs& inputs",
    ),
}


def each_in(language):
    return pytest.mark.parametrize("snippet", written_in(language), ids=lambda snippet: snippet.name)


@pytest.fixture(autouse=True)
def desk(tmp_path, prefix, monkeypatch):
    for entry in ROOT.iterdir():
        if entry.name != "build":
            (tmp_path / entry.name).symlink_to(entry)
    (tmp_path / "build").mkdir()
    (tmp_path / "build/release").symlink_to(BUILD)

    rows = "m (int64[batch, length] input_ids) => (float[batch, length, 4] y) { y = Gather(table, input_ids) }"
    onnx.save(parse(rows, table=np.tile(TABLE, (100, 1))), tmp_path / "model.onnx")
    np.save(tmp_path / "ids.npy", np.array([[1, 9, 3]]))
    np.savez(tmp_path / "inputs.npz", input_ids=np.array([[1, 9, 3]]))
    onnx.save(adder(1), tmp_path / "add.onnx")
    (tmp_path / "script.py").write_text("import onnxruntime\nassert 'whimbrel' in repr(onnxruntime.InferenceSession)")
    shutil.copy(ROOT / "examples/classify/classify.cpp", tmp_path / "app.cpp")
    (tmp_path / "program").symlink_to(shutil.which("true"))
    folders.write(tmp_path / "reranker", folders.classifier_files("LABEL_0"))
    # A folder of a hub model's name comes before the hub.
    folders.write(tmp_path / "Xenova/all-MiniLM-L6-v2", folders.embedder_files())
    (tmp_path / "lines.txt").write_text("a b\nc\n")
    write_voices(tmp_path)
    shutil.copy(tmp_path / "voice.bin", tmp_path / "af_heart.bin")
    shutil.copy(tmp_path / "piper.onnx", tmp_path / "en_US-ljspeech-medium.onnx")

    tools = tmp_path / "tools"
    tools.mkdir()
    (tools / "huggingface_hub.py").write_text(HUB)
    (tools / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"')
    (tools / "whimbrel").write_text(
        f'#!/bin/sh\n[ "$1" = check ] || exec "{BUILD}/bin/whimbrel" "$@"\n'
        'exec python -c "from whimbrel._command import main; main()" "$@"'
    )
    for program in ("python", "whimbrel"):
        (tools / program).chmod(0o755)
    for variable in ("PATH", "PYTHONPATH"):
        monkeypatch.setenv(variable, str(tools), prepend=os.pathsep)
    monkeypatch.setenv("PKG_CONFIG_PATH", str(next(prefix.glob("lib*/pkgconfig"))))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    monkeypatch.chdir(tmp_path)


def need_devices_of(snippet):
    if "vulkan" in snippet.code.lower() and "apt-get" not in snippet.code and not has_vulkan():
        assert not os.environ.get("WHIMBREL_REQUIRE_VULKAN"), "there is no Vulkan device"
        pytest.skip("there is no Vulkan device")


def test_every_language_of_the_manual_has_its_test():
    assert {snippet.language for snippet in SNIPPETS} == {"python", "sh", "cpp", "cmake", "toml", ""}


@each_in("python")
def test_python(snippet):
    if "tritonclient" in snippet.code:
        pytest.skip("tests/server/clients/triton_client.py runs it, where that package is installed")
    need_devices_of(snippet)
    output_of("python", "-c", snippet.code)


@each_in("sh")
def test_commands(snippet):
    need_devices_of(snippet)
    if "apt-get" in snippet.code and not shutil.which("apt-get"):
        pytest.skip("this system has no apt")
    with contextlib.ExitStack() as servers:
        server = None
        for line in snippet.code.replace("\\\n", "").splitlines():
            if line.startswith("whimbrel serve "):
                server = servers.enter_context(Server(*shlex.split(line.removesuffix("&"), comments=True)[2:]))
                continue
            for pattern, rehearsal in REHEARSALS.items():
                line = re.sub(pattern, rehearsal, line)
            line = line.replace("/opt/onnxruntime", str(ROOT / "build/onnxruntime"))
            printed = output_of("bash", "-ec", on_ports_of(server, line) if server else line)
            assert not line.startswith("curl") or '"outputs"' in printed or '"embedding"' in printed


@each_in("cpp")
def test_cpp_compiles(snippet, tmp_path):
    head, parameters = SURROUNDINGS[snippet.name.rpartition("-")[0]]
    includes = "".join(re.findall(r"^#include.*\n", snippet.code, re.MULTILINE))
    body = snippet.code.removeprefix(includes)
    (tmp_path / "fragment.cpp").write_text(f"{head}{includes}void fragment({parameters}) {{\n{body}}}\n")
    output_of("c++", "-std=c++20", "-fsyntax-only", "-Iinclude", "-Isrc", "fragment.cpp")


@each_in("cmake")
def test_cmake_builds_a_program(snippet, prefix, tmp_path):
    head = "cmake_minimum_required(VERSION 3.22)\nproject(app CXX)\nadd_executable(app ../app.cpp)\n"
    put(tmp_path / "app/CMakeLists.txt", (head + snippet.code).encode())
    output_of("cmake", "-G", "Ninja", "-S", "app", "-B", "build/app", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", "build/app")
    assert output_of("build/app/app", DIGITS).startswith("digit 7 ")


@each_in("toml")
def test_the_server_takes_the_configuration(snippet, tmp_path):
    (tmp_path / "models.toml").write_text(snippet.code)
    with Server("model.onnx", "--name=minilm", "--config=models.toml") as server:
        assert server.get("/v2/models/minilm/config").json["max_batch_size"] == 32
