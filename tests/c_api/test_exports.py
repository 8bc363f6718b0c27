import re
import subprocess

from small_models import BUILD, ROOT

LIBRARY = BUILD / "src/libwhimbrel.so"
LISTED = sorted((ROOT / "src/c_api/symbols.txt").read_text().split())


def test_the_library_exports_the_listed_c_symbols_and_its_own_namespace_alone():
    command = ["nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", LIBRARY]
    exported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert sorted(name for name in exported if not re.match(r"(\w[\w ]+ for )?whimbrel::", name)) == LISTED


def test_the_header_declares_the_listed_symbols():
    header = (ROOT / "include/whimbrel/whimbrel.h").read_text()
    assert sorted(re.findall(r"^WHIMBREL_API [^(]*?(\w+)\(", header, re.MULTILINE)) == LISTED


def test_the_stripped_library_is_under_8_megabytes(tmp_path):
    subprocess.run(["strip", LIBRARY, "-o", tmp_path / "stripped"], check=True)
    assert (tmp_path / "stripped").stat().st_size < 8_000_000


def test_the_library_links_no_protobuf_grpc_or_vulkan():
    loaded = subprocess.run(["ldd", LIBRARY], capture_output=True, text=True, check=True).stdout
    assert "libc.so" in loaded
    assert not re.findall(r"\blib(?:protobuf|grpc|gpr|vulkan)\S*", loaded)
    # A static copy would show among the symbols.
    symbols = subprocess.run(["nm", "--demangle", LIBRARY], capture_output=True, text=True, check=True).stdout
    assert "whimbrel::Session::run" in symbols
    assert not re.findall(r"google::protobuf::|\bgrpc(?:::|_)| vk[A-Z]\w+$", symbols, re.MULTILINE)
