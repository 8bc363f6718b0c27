import os
import runpy
import subprocess
import sys

from commands import output_of
from small_models import BUILD, DIGITS, ROOT


def build_example(name, prefix, build, *settings):
    source = ROOT / "examples" / name
    output_of("cmake", "-G", "Ninja", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", *settings)
    output_of("cmake", "--build", build)
    return build


def test_the_installed_cmake_package_builds_a_program_that_runs(prefix, tmp_path):
    assert output_of(build_example("classify", prefix, tmp_path) / "classify", DIGITS).startswith("digit 7 ")
    assert "probabilities" in output_of(prefix / "bin/whimbrel", "inspect", DIGITS)


def test_a_c99_program_runs_a_model_on_a_session_and_on_a_pool(prefix, tmp_path):
    strict = "-DCMAKE_C_FLAGS=-pedantic-errors -Wall -Wextra -Werror", "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON"
    assert output_of(build_example("c", prefix, tmp_path, *strict) / "digits", DIGITS) == "session: 7\npool: 7\n"


def test_pkg_config_gives_the_flags_for_a_program(prefix, tmp_path):
    (packages,) = prefix.glob("lib*/pkgconfig")
    flags = output_of("pkg-config", "--cflags", "--libs", "whimbrel", env=os.environ | {"PKG_CONFIG_PATH": packages})
    output_of("cc", ROOT / "examples/c/digits.c", *flags.split(), f"-Wl,-rpath,{packages.parent}", "-o", tmp_path / "a")
    assert output_of(tmp_path / "a", DIGITS) == "session: 7\npool: 7\n"


def test_configuring_names_every_missing_package_at_once(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "simdjson", "CLI11")]
    for command, packages in [("ON", "libfmt-dev libcli11-dev libsimdjson-dev"), ("OFF", "libfmt-dev")]:
        configure = "cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path, f"-DWHIMBREL_COMMAND={command}", *hidden
        assert f"sudo apt-get install {packages}\n" in subprocess.run(configure, capture_output=True, text=True).stderr


def test_the_custom_kernels_run_in_both_languages(prefix, tmp_path):
    assert output_of(build_example("custom_kernel", prefix, tmp_path) / "soft_threshold").split() == ["-2", "0", "1"]
    assert output_of(sys.executable, ROOT / "examples/custom_kernel/repeat.py") == "2.0 3.0 5.0\n"


def test_the_page_of_operators_is_up_to_date():
    assert output_of(sys.executable, ROOT / "scripts/write_operators.py") == (ROOT / "docs/operators.md").read_text()


def test_the_reference_is_up_to_date_and_has_every_export():
    pages = runpy.run_path(ROOT / "scripts/write_reference.py")["pages"]()
    assert pages == {name: (ROOT / "docs/reference" / name).read_text() for name in pages}, "run `make reference`"
    for symbol in (ROOT / "src/c_api/symbols.txt").read_text().split():
        assert f" {symbol}(" in pages["c.md"]


def test_without_the_hub_the_demo_says_so_and_reads_digits(tmp_path):
    (tmp_path / "huggingface_hub.py").write_text("def hf_hub_download(*names): raise ConnectionError")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{BUILD / 'python'}"}
    lines = output_of(sys.executable, ROOT / "examples/demo/demo.py", env=environment).splitlines()
    assert "cannot be reached" in lines[1]
    assert lines[-1].split()[::2] == ["2", "0", "4", "7"]
    assert DIGITS.stat().st_size < 100_000
