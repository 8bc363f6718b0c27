"""Each way to install, tried on MiniLM outside the checkout. `make test-install` makes dist/ and names this file."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import onnxruntime
import pytest

from bench.zoo import text
from server import harness
from small_models import BUILD, ROOT

TOOLS = ROOT / "build/manylinux"
VERSION = re.search(r'WHIMBREL_VERSION "(.*)"', (ROOT / "include/whimbrel/version.h").read_text())[1]
WHEELS = sorted(ROOT.glob(f"dist/whimbrel-{VERSION}-*.whl"))
# With the compiler's usual name, ccache has a source install's objects from build/release.
CLEAN = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
CLEAN |= {"CXX": os.environ.get("CXX", "c++")}
FEEDS = {
    "input_ids": np.array([[101, 1037, 4743, 102]]),
    "attention_mask": np.ones((1, 4), np.int64),
    "token_type_ids": np.zeros((1, 4), np.int64),
}

PYTHON_PROGRAM = """
import ctypes, importlib.metadata, importlib.resources, numpy, onnxruntime, whimbrel

assert importlib.metadata.version("onnxruntime") and (importlib.resources.files("whimbrel") / "py.typed").is_file()
assert ctypes.CDLL(whimbrel.onnxruntime_library()).OrtGetApiBase()
session = onnxruntime.InferenceSession("minilm.onnx")
assert isinstance(session, whimbrel.InferenceSession)
try:
    session.run(None, {})
    raise SystemExit("a run without inputs did not fail")
except whimbrel.InvalidArgument:
    numpy.save("python.npy", session.run(None, dict(numpy.load("feeds.npz")))[0])
"""

CPP_PROGRAM = """
#include <iostream>
#include <whimbrel/whimbrel.hpp>

int main() {
  const auto row = [](std::vector<int64_t> ids) { return whimbrel::Tensor::from({1, 4}, ids); };
  const auto outputs = whimbrel::Session("minilm.onnx").run({{"input_ids", row({101, 1037, 4743, 102})},
      {"attention_mask", row({1, 1, 1, 1})}, {"token_type_ids", row({0, 0, 0, 0})}});
  for (const float value : outputs[0].tensor().values<float>()) std::cout << value << ' ';
}
"""
CPP_PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(embed LANGUAGES CXX)
find_package(whimbrel REQUIRED)
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE whimbrel::whimbrel)
"""


class User:
    """Works in an empty folder that has the model and its inputs."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copy(text.MINILM.fetch(), folder / "minilm.onnx")
        np.savez(folder / "feeds.npz", **FEEDS)
        (self.expected,) = onnxruntime.InferenceSession(folder / "minilm.onnx").run(None, FEEDS)

    def run(self, *command, **variables):
        result = subprocess.run(command, cwd=self.folder, env=CLEAN | variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
        return result.stdout

    def check(self, values):
        np.testing.assert_allclose(np.ravel(values), self.expected.ravel(), atol=1e-4 * np.abs(self.expected).max())

    def check_running(self, *command):
        self.run(*command, "run", "minilm.onnx", "--input", "feeds.npz", "--output-dir", "out")
        self.check(np.load(self.folder / "out/last_hidden_state.npy"))

    def check_serving(self, command):
        inputs = [harness.tensor(array.tolist(), "INT64", name) for name, array in FEEDS.items()]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(harness, "COMMAND", command)
            patch.delenv("PYTHONPATH")
            with harness.Server(self.folder / "minilm.onnx") as server:
                self.check(server.infer("minilm", {"inputs": inputs}).data)

    def check_pip(self, python, requirement):
        self.run(python, "-m", "venv", "venv")
        self.run("venv/bin/pip", "install", requirement)
        (self.folder / "program.py").write_text(PYTHON_PROGRAM)
        self.run("venv/bin/python", "-m", "whimbrel", "program.py")
        self.check(np.load(self.folder / "python.npy"))
        self.check_running("venv/bin/whimbrel")
        self.check_serving(self.folder / "venv/bin/whimbrel")


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12"])
def test_a_wheel_runs_and_serves(user, version):
    (wheel,) = [wheel for wheel in WHEELS if f"-cp{version.replace('.', '')}-" in wheel.name]
    user.check_pip(TOOLS / f"python{version}/bin/python", wheel)


def test_a_wheel_needs_only_glibc_2_28_libgcc_and_zlib(user):
    zipfile.ZipFile(WHEELS[-1]).extractall(user.folder / "wheel")
    (user.folder / "system").mkdir()
    for name in ("libgcc_s.so.1", "libz.so.1"):
        shutil.copy(TOOLS / "toolchain/lib" / name, user.folder / "system")
    glibc = TOOLS / "toolchain/x86_64-conda-linux-gnu/sysroot/lib64"
    loader = glibc / "ld-2.28.so", "--inhibit-cache", "--library-path", f"{glibc}:{user.folder / 'system'}"
    user.check_running(*loader, "wheel/whimbrel/bin/whimbrel")

    for binary in [*user.folder.glob("wheel/**/*.so*"), user.folder / "wheel/whimbrel/bin/whimbrel"]:
        paths = re.findall(r"Library r\w*path: \[(.*)\]", user.run("readelf", "--dynamic", binary, LC_ALL="C"))
        assert all(folder.startswith("$ORIGIN") for path in paths for folder in path.split(":")), (binary, paths)
    assert (user.folder / "wheel/whimbrel/libwhimbrel.so").stat().st_size < 8_000_000


@pytest.mark.parametrize(
    "source", [ROOT / f"dist/whimbrel-{VERSION}.tar.gz", f"git+file://{ROOT}", ROOT], ids=["sdist", "git", "checkout"]
)
def test_pip_builds_from_source(user, source):
    user.check_pip(sys.executable, source)


def test_the_installed_library_is_found_by_cmake_and_pkg_config_after_a_move(user):
    user.run("cmake", "--install", BUILD, "--prefix", user.folder / "first")
    prefix = (user.folder / "first").rename(user.folder / "prefix")
    user.check_running(prefix / "bin/whimbrel")
    user.check_serving(prefix / "bin/whimbrel")

    (user.folder / "embed.cpp").write_text(CPP_PROGRAM)
    (user.folder / "CMakeLists.txt").write_text(CPP_PROJECT)
    user.run("cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    user.run("cmake", "--build", "build")
    user.check(np.array(user.run("build/embed").split(), np.float32))

    (packages,) = prefix.glob("lib*/pkgconfig")
    flags = user.run("pkg-config", "--cflags", "--libs", "whimbrel", PKG_CONFIG_PATH=packages).split()
    user.run("c++", "-std=c++20", "embed.cpp", *flags, "-o", "embed")
    user.check(np.array(user.run("./embed", LD_LIBRARY_PATH=packages.parent).split(), np.float32))
