"""The table as bindings see it: through plain function pointers."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import pytest

from commands import output_of
from onnxruntime_api.programs import BUILD, STAND_IN, needs_stand_in
from small_models import ROOT

pytestmark = needs_stand_in

NOT_IMPLEMENTED, INVALID_ARGUMENT = 9, 2
Pointer = ctypes.c_void_p


def call(function, *arguments, result=Pointer):
    return ctypes.CFUNCTYPE(result, *[Pointer] * len(arguments))(function)(*arguments)


def slots(table, count):
    return list((Pointer * count).from_address(table))


class Api:
    def __init__(self):
        library = ctypes.CDLL(str(STAND_IN))
        library.OrtGetApiBase.restype = Pointer
        library.whimbrel_unimplemented_entries.restype = ctypes.c_char_p
        self.get_api, self.get_version = slots(library.OrtGetApiBase(), 2)
        self.names = re.findall(r"X\((\w+)\)", (BUILD / "src/onnxruntime_api/OrtApi.inc").read_text())
        self.slots = slots(call(self.get_api, 1), 700)
        self.entries = dict(zip(self.names, self.slots, strict=False))
        self.unimplemented = library.whimbrel_unimplemented_entries().decode().split()
        folder = re.search(r"ONNXRUNTIME_INCLUDE_DIR:PATH=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
        self.with_status = set(
            re.findall(r"ORT_API2_STATUS\(\s*(\w+)", Path(folder, "onnxruntime_c_api.h").read_text())
        )

    def status_of(self, function):
        """Calls it with nothing but zeros."""
        status = call(function, *[None] * 12)
        assert status is not None
        code = call(self.entries["GetErrorCode"], status, result=ctypes.c_int)
        message = call(self.entries["GetErrorMessage"], status, result=ctypes.c_char_p).decode()
        call(self.entries["ReleaseStatus"], status)
        return code, message


@pytest.fixture(scope="module")
def api():
    return Api()


def test_every_version_up_to_that_of_the_reference_gets_a_table_with_no_null_slot(api):
    import onnxruntime

    newest = int(call(api.get_version, result=ctypes.c_char_p).split(b".")[1])
    assert newest >= int(onnxruntime.__version__.split(".")[1])
    for version in range(1, newest + 1):
        assert None not in slots(call(api.get_api, version), 700)
    assert [call(api.get_api, version) for version in (0, newest + 1, 2**32 - 1)] == [None] * 3


def test_an_entry_that_is_not_implemented_says_so_by_name(api):
    with_status = [name for name in api.unimplemented if name in api.with_status]
    assert "CreateSparseTensorAsOrtValue" in with_status
    for name in with_status:
        assert api.status_of(api.entries[name]) == (NOT_IMPLEMENTED, f"OrtApi::{name} is not implemented by Whimbrel")
    assert api.status_of(api.slots[699]) == (NOT_IMPLEMENTED, "OrtApi::(entry 699) is not implemented by Whimbrel")


def test_the_tables_that_bindings_read_at_their_start_are_full_or_absent(api):
    for getter in ("GetCompileApi", "GetInteropApi"):
        assert None not in slots(call(api.entries[getter]), 200)
    assert "OrtCompileApi::CompileModel " in api.status_of(slots(call(api.entries["GetCompileApi"]), 9)[8])[1]
    assert [call(api.entries[getter], 1) for getter in ("GetTrainingApi", "GetModelEditorApi")] == [None, None]


def test_null_arguments_give_a_status_that_names_the_entry_and_crash_nothing(api):
    for name, function in api.entries.items():
        if name in api.unimplemented or name not in api.with_status or name == "ReleaseAvailableProviders":
            call(function, *[None] * 12)
        else:
            code, message = api.status_of(function)
            assert (code, message.split(":")[0]) == (INVALID_ARGUMENT, name)


def test_the_conformance_program_calls_every_entry_that_is_implemented(api):
    source = "".join(file.read_text() for file in Path(__file__).with_name("conformance").glob("*.c"))
    assert set(api.names) - set(api.unimplemented) - set(re.findall(r"(\w+)\(", source)) == set()


def test_the_manual_lists_the_entries_that_are_not_implemented(api):
    page = (ROOT / "docs/reference/onnxruntime.md").read_text()
    # Newer headers have further entries.
    known = api.names[: int(re.search(r"of the (\d+) entries", page)[1])]
    assert set(re.findall(r"`(\w+)`", page)) & set(known) == set(api.unimplemented) & set(known)


def test_the_library_exports_its_few_symbols_without_a_version():
    listed = output_of("nm", "--dynamic", "--defined-only", STAND_IN).splitlines()
    assert sorted(line.split()[-1] for line in listed if " A " not in line) == [
        "OrtGetApiBase",
        "OrtSessionOptionsAppendExecutionProvider_CPU",
        "OrtSessionOptionsAppendExecutionProvider_CUDA",
        "whimbrel_load_operators",
        "whimbrel_unimplemented_entries",
    ]


def test_it_is_installed_in_a_folder_of_its_own(prefix):
    found = sorted(str(path.relative_to(prefix).parent.name) for path in prefix.rglob("libonnxruntime*"))
    assert found == ["whimbrel-onnxruntime"] * 2
    (library,) = prefix.rglob("libonnxruntime.so")
    subprocess.run([sys.executable, "-c", f"import ctypes; ctypes.CDLL('{library}').OrtGetApiBase()"], check=True)
