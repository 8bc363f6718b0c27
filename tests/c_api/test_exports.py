import re
import subprocess

from small_models import BUILD, ROOT

LISTED = sorted((ROOT / "src/c_api/symbols.txt").read_text().split())


def test_the_library_exports_the_listed_c_symbols_and_its_own_namespace_alone():
    (library,) = BUILD.glob("src/libwhimbrel.so")
    command = ["nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", library]
    exported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert sorted(name for name in exported if not re.match(r"(\w[\w ]+ for )?whimbrel::", name)) == LISTED


def test_the_header_declares_the_listed_symbols():
    header = (ROOT / "include/whimbrel/whimbrel.h").read_text()
    assert sorted(re.findall(r"^WHIMBREL_API [^(]*?(\w+)\(", header, re.MULTILINE)) == LISTED
