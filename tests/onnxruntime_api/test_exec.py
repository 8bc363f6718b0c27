"""`whimbrel exec`, and the environment variables that stand for options."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from commands import output_of
from graphs import normal
from onnxruntime_api.programs import BUILD, PROGRAMS, REAL, STAND_IN, needs_stand_in
from small_models import parse

pytestmark = needs_stand_in

COMMAND = BUILD / "bin/whimbrel"
WEIGHTS = normal(256, 128)
NEVER_CALLED = "never called Whimbrel"
OPENER = """
import ctypes, sys
from ctypes import CFUNCTYPE, c_char_p, c_void_p
library = ctypes.CDLL(sys.argv[1])
library.OrtGetApiBase.restype = c_void_p
table = CFUNCTYPE(c_void_p, ctypes.c_uint32)(c_void_p.from_address(library.OrtGetApiBase()).value)(16)
print(CFUNCTYPE(c_char_p)((c_void_p * 255).from_address(table)[254])().split()[0].decode())
"""
"""Prints the first word of GetBuildInfoString."""


def run(*command, under=COMMAND, **variables):
    launcher = [under, "exec", "--"] if under else []
    return subprocess.run([*launcher, *command], capture_output=True, text=True, timeout=60, env=os.environ | variables)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model, and one program that is linked with the real ONNX Runtime in three ways."""
    folder = tmp_path_factory.mktemp("programs")
    model = parse("product (float[n, 256] x) => (float[n, 128] y) { y = MatMul(x, w) }", w=WEIGHTS)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "lib").mkdir()
    (folder / "lib/libonnxruntime.so.1").symlink_to(REAL)
    (compiled,) = PROGRAMS.rglob("classify.cpp.o")
    ways = {
        "runpath": "-Wl,-rpath,$ORIGIN/lib,--enable-new-dtags",
        "rpath": "-Wl,-rpath,$ORIGIN/lib,--disable-new-dtags",
        "lost": "-Wl,--as-needed",
    }
    for name, flag in ways.items():
        output_of("c++", compiled, REAL, flag, "-o", folder / name)
    return folder


def classify(folder, way="rpath", **options):
    done = run(folder / way, folder / "model.onnx", **options)
    assert (done.returncode, done.stderr) == (0, "")
    engine, *numbers = done.stdout.split()
    return engine, np.abs(np.float32(numbers) - WEIGHTS.sum(0)).max()


@pytest.mark.parametrize("way", ["runpath", "rpath", "lost"])
def test_a_program_that_links_onnxruntime_runs_on_whimbrel_without_a_word(folder, way):
    engine, error = classify(folder, way)
    assert engine == "Whimbrel"
    assert error < 1e-4


def test_the_same_program_runs_on_the_real_library_by_itself(folder):
    engine, error = classify(folder, under=None)
    assert engine == "ORT"
    assert error < 1e-4


@pytest.mark.parametrize("name", [REAL, "libonnxruntime.so", "/absent/libonnxruntime-1a2b3c4d.so.1.17.1"])
def test_a_program_that_opens_onnxruntime_gets_whimbrel(name):
    done = run(sys.executable, "-c", OPENER, name)
    assert (done.stdout, done.stderr) == ("Whimbrel\n", "")


def test_so_does_a_child_of_the_program_that_has_its_own_library_path(folder):
    done = run("sh", "-c", f"LD_LIBRARY_PATH={folder}/lib {folder}/lost {folder}/model.onnx | head -n 1")
    assert (done.stdout, done.stderr) == ("Whimbrel\n", "")


def test_other_libraries_are_opened_as_ever_by_the_callers_own_search_path(tmp_path):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugin.c").write_text("int answer = 42;")
    output_of("cc", "-shared", "-fPIC", tmp_path / "plugin.c", "-o", tmp_path / "plugins/libonnxruntime_plugin.so")
    (tmp_path / "main.c").write_text(
        "#include <dlfcn.h>\n"
        'int main() { return *(int*)dlsym(dlopen("libonnxruntime_plugin.so", RTLD_NOW), "answer"); }'
    )
    output_of(
        "cc", tmp_path / "main.c", "-ldl", "-Wl,-rpath,$ORIGIN/plugins,--enable-new-dtags", "-o", tmp_path / "main"
    )
    assert run(tmp_path / "main").returncode == 42


def test_it_works_where_it_is_installed_under_a_name_with_a_space(folder, prefix, tmp_path):
    moved = shutil.copytree(prefix, tmp_path / "my tools", symlinks=True)
    assert classify(folder, under=moved / "bin/whimbrel")[0] == "Whimbrel"


def test_the_status_and_the_arguments_pass_and_an_unused_engine_is_reported(tmp_path):
    done = run("sh", "-c", 'printf "%s|" "$@"; exit 7', "sh", "--help", "--", "", "a b", "[x,y]", TMPDIR=str(tmp_path))
    assert (done.returncode, done.stdout) == (7, "--help|--||a b|[x,y]|")
    assert NEVER_CALLED in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_program_that_cannot_be_run_has_a_shells_status(tmp_path):
    (tmp_path / "text").touch()
    for program, status in [("absent", 127), ("text", 126)]:
        done = run(tmp_path / program)
        assert done.returncode == status
        assert f"{program} cannot be run" in done.stderr
        assert NEVER_CALLED not in done.stderr
    assert run().returncode == 2


def test_a_signal_that_ends_the_program_ends_the_command():
    assert run("sh", "-c", "kill -SEGV $$").returncode == -signal.SIGSEGV


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGKILL])
def test_a_signal_to_the_command_reaches_the_program(number):
    waiter = "import signal as s, sys; w = s.valid_signals(); s.pthread_sigmask(s.SIG_BLOCK, w); print(flush=True); "
    waiter += "sys.exit(100 + s.sigwait(w))"
    with subprocess.Popen([COMMAND, "exec", "--", sys.executable, "-c", waiter], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        process.communicate(timeout=60)  # It reads until the program, too, has let go of the pipe.
    assert process.returncode == (-number if number == signal.SIGKILL else 100 + number)


def test_the_environment_chooses_the_precision(folder):
    assert 1e-3 < classify(folder, WHIMBREL_PRECISION="int8", WHIMBREL_THREADS="1")[1] < 1
    assert classify(folder, WHIMBREL_PRECISION="int8", WHIMBREL_FLOAT_NODES="#0")[1] < 1e-4
    assert classify(folder, WHIMBREL_PRECISION="")[1] < 1e-4


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WHIMBREL_PRECISION", "int7"),
        ("WHIMBREL_THREADS", "two"),
        ("WHIMBREL_THREADS", "-1"),
        ("WHIMBREL_THREADS", "100000"),
        ("WHIMBREL_PROVIDER", "abacus"),
        ("WHIMBREL_SKIP_PADDING", "yes"),
        ("WHIMBREL_LOW_MEMORY", "2"),
        ("WHIMBREL_DISABLED_PASSES", "nothing"),
    ],
)
def test_a_bad_value_fails_the_session_and_is_named(folder, name, value):
    done = run(folder / "rpath", folder / "model.onnx", **{name: value})
    assert done.returncode == 1
    assert done.stderr.startswith(f"error 2: CreateSession: the environment variable {name} is '{value}': ")


@pytest.mark.parametrize("way", ["runpath", "rpath"])
def test_the_cuda_bridge_finds_the_programs_own_onnxruntime(folder, way):
    assert classify(folder, way, WHIMBREL_PROVIDER="OnnxRuntimeCpuForTests")[1] < 1e-4


@pytest.mark.parametrize("library", [{}, {"WHIMBREL_ONNXRUNTIME_LIBRARY": str(STAND_IN)}])
def test_the_cuda_bridge_never_takes_the_stand_in_for_it(folder, library):
    done = run(folder / "lost", folder / "model.onnx", WHIMBREL_PROVIDER="cuda", **library)
    assert done.returncode == 1
    assert "is Whimbrel's own stand-in" in done.stderr
