"""`import onnxruntime` gives Whimbrel. Each test is a process of its own, as that cannot be undone."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from commands import output_of
from small_models import BUILD, DIGITS, ROOT

USE = f"""
import numpy, onnxruntime
session = onnxruntime.InferenceSession({str(DIGITS)!r})
assert session.run(None, {{"image": numpy.zeros((2, 16, 16), "f")}})[0].shape == (2, 10)
print(type(session).__module__.partition(".")[0])
"""
INSTALL = "import whimbrel; whimbrel.install_as_onnxruntime()\n"


@pytest.fixture
def python(tmp_path):
    def run(*arguments, status=0, path=()):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [BUILD / "python", *path]))}
        command = [sys.executable, *arguments]
        result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout.split() if status == 0 else result.stderr

    return run


@pytest.mark.parametrize("installed", [True, False])
def test_it_stands_in_and_passes_importlibs_checks_whether_or_not_onnx_runtime_is_installed(
    python, tmp_path, installed
):
    (only_numpy := tmp_path / "packages").mkdir()
    (only_numpy / "numpy").symlink_to(Path(np.__file__).parent)
    program = f"""
import importlib.metadata, importlib.util
assert bool(importlib.util.find_spec("onnxruntime")) == {installed}
{INSTALL * 2}{USE}
assert importlib.util.find_spec("onnxruntime").origin == onnxruntime.__file__
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__ == onnxruntime.get_version_string()
assert "Whimbrel" in importlib.metadata.metadata("onnxruntime")["Summary"]
"""
    assert python(*([] if installed else ["-S"]), "-c", program, path=[only_numpy]) == ["whimbrel"]


def test_it_reaches_every_kind_of_child_process(python, tmp_path):
    (tmp_path / "parent.py").write_text(f"""
import multiprocessing, subprocess, sys

def work():
    exec({USE!r})

if __name__ == "__main__":
    for method in multiprocessing.get_all_start_methods():
        (child := multiprocessing.get_context(method).Process(target=work)).start()
        child.join()
    subprocess.run([sys.executable, "-c", {USE!r}])
""")
    assert python("-m", "whimbrel", "parent.py") == ["whimbrel"] * 4


def test_it_stands_in_even_where_onnx_runtime_is_first_on_the_path(python):
    packages = str(Path(np.__file__).parents[1])
    assert python("-c", f"import sys; sys.path.insert(0, {packages!r})\n{INSTALL}{USE}") == ["whimbrel"]


def test_it_is_an_error_to_come_after_the_real_import(python):
    assert "already been imported" in python("-c", f"import onnxruntime\n{INSTALL}", status=1)


def test_importing_whimbrel_alone_changes_nothing(python):
    assert python("-c", f"import whimbrel\n{USE}") == ["onnxruntime"]


def test_a_script_runs_as_it_would_under_python(python, tmp_path):
    (folder := tmp_path / "my tool é").mkdir()
    (folder / "neighbour.py").write_text(USE)
    (folder / "tool.py").write_text("""
import sys, neighbour
assert __spec__ or sys.path[0].endswith("tool é")
print(__name__, *sys.argv[1:])
sys.exit(len(sys.argv) - 3)
""")
    assert python("-m", "whimbrel", "my tool é/tool.py", "-m", "--help") == ["whimbrel", "__main__", "-m", "--help"]
    assert python("-m", "whimbrel", "-m", "tool", "a", "b", path=[folder]) == ["whimbrel", "__main__", "a", "b"]
    assert python("-m", "whimbrel", "my tool é/tool.py", *"abcdefg", status=5) == ""


@pytest.mark.parametrize(("arguments", "words"), [([], "usage"), (["-m"], "usage"), (["absent.py"], "absent.py")])
def test_a_wrong_command_line_is_explained(python, arguments, words):
    assert words in python("-m", "whimbrel", *arguments, status=2)


def test_the_submodules_that_programs_import_are_there_and_the_tools_say_that_they_are_not(python):
    program = f"""{INSTALL}
import importlib, importlib.util, numpy, onnxruntime, pytest
from onnxruntime.capi._pybind_state import Fail, SessionOptions
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile
from onnxruntime.transformers.io_binding_helper import TypeHelper
from onnxruntime.backend import prepare

assert (InvalidArgument, InferenceSession) == (whimbrel.InvalidArgument, whimbrel.InferenceSession)
assert onnxruntime.capi.onnxruntime_pybind11_state.Fail is Fail
assert TypeHelper.ort_type_to_numpy_type("tensor(double)") is numpy.float64
assert TypeHelper.ort_type_to_onnx_type("tensor(float8e4m3fn)") == 17
assert TypeHelper.get_io_numpy_type_map(InferenceSession({str(DIGITS)!r}))["image"] is numpy.float32
for name in ["quantization", "quantization.calibrate", "tools.symbolic_shape_infer", "transformers.optimizer"]:
    with pytest.raises(ImportError, match="Whimbrel does not replace"):
        importlib.import_module("onnxruntime." + name)
assert importlib.util.find_spec("onnxruntime.training") is None
print("done")
"""
    assert python("-c", program) == ["done"]


def test_a_wheel_holds_the_whole_stand_in(tmp_path):
    settings = {"wheel.cmake": "false", "wheel.py-api": "py3", "build-dir": str(tmp_path / "build")}
    program = f"from scikit_build_core.build import build_wheel; build_wheel({str(tmp_path)!r}, {settings})"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True, capture_output=True)
    files = [
        path for path in (ROOT / "python/whimbrel/_stand_in").rglob("*") if path.is_file() and path.suffix != ".pyc"
    ]
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {str(path.relative_to(ROOT / "python")) for path in files} <= set(wheel.namelist())


def test_a_script_starts_before_the_engine_and_its_libraries_are_loaded(python, tmp_path):
    """A package may need its own environment's C++ library, which must then come first."""
    (tmp_path / "tool.py").write_text(f"print('libwhimbrel' in open('/proc/self/maps').read(), __debug__)\n{USE}")
    assert python("-O", "-m", "whimbrel", "tool.py") == ["False", "False", "whimbrel"]


def test_a_child_in_an_environment_without_whimbrel_gets_its_own_onnx_runtime(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python/whimbrel/_stand_in")}
    assert output_of(sys.executable, "-c", USE, env=environment, cwd=tmp_path).split() == ["onnxruntime"]
