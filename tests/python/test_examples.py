import os
import subprocess
import sys

from small_models import BUILD, DIGITS, ROOT


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_installed_cmake_package_builds_a_program_that_runs(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    output_of("cmake", "--install", BUILD, "--prefix", prefix)
    output_of("cmake", "-G", "Ninja", "-S", ROOT / "examples/classify", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", build)
    assert output_of(build / "classify", DIGITS).startswith("digit 7 ")
    assert "probabilities" in output_of(prefix / "bin/whimbrel", "inspect", DIGITS)


def test_without_the_hub_the_demo_says_so_and_reads_digits(tmp_path):
    (tmp_path / "huggingface_hub.py").write_text("def hf_hub_download(*names): raise ConnectionError")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{BUILD / 'python'}"}
    lines = output_of(sys.executable, ROOT / "examples/demo/demo.py", env=environment).splitlines()
    assert "cannot be reached" in lines[1]
    assert lines[-1].split()[::2] == ["2", "0", "4", "7"]
    assert DIGITS.stat().st_size < 100_000
