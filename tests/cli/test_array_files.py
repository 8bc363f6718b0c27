import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from small_models import identity

BLOCK = np.arange(24).reshape(2, 3, 4)
TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npz(compression=zipfile.ZIP_STORED, **arrays):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, array in arrays.items():
            archive.writestr(f"{name}.npy", npy(array))
    return file.getvalue()


def passed_through(command, content):
    Path("input").write_bytes(content)
    command.text("run", "--input", "x=input", "--output-dir", ".")
    return np.load("y.npy")


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_is_read_in_both_byte_orders_and_both_layouts(command_on, dtype):
    command, x = command_on(identity(dtype)), (BLOCK * (1 + 2j if dtype[0] == "c" else 1)).astype(dtype)
    for saved in (x, np.asfortranarray(x).astype(x.dtype.newbyteorder(">"))):
        assert_array_equal(passed_through(command, npy(saved)), x, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("x", [BLOCK, np.array(5), np.zeros((2, 0), np.int64)], ids=["block", "scalar", "empty"])
def test_every_version_is_read(command_on, version, x):
    assert_array_equal(passed_through(command_on(identity(np.int64)), npy(x, version)), x, strict=True)


@pytest.mark.parametrize("dtype", ["<U8", ">U8", "S"])
def test_strings_keep_their_text(command_on, dtype):
    texts = np.array([["", "naïve"], ["日本語", "🐦"]])
    saved = np.char.encode(texts) if dtype == "S" else texts.astype(dtype)
    assert_array_equal(passed_through(command_on(identity(object)), npy(saved)), texts)


@pytest.mark.parametrize("zip64", [False, True])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_gives_the_array_of_that_name(command_on, monkeypatch, compression, zip64):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    x = np.random.default_rng(0).integers(0, 1 << 20, 100_000)
    assert_array_equal(passed_through(command_on(identity(np.int64)), npz(compression, other=BLOCK, x=x)), x)


DAMAGED = {
    "empty": (b"", "empty"),
    "short header": (npy(BLOCK)[:30], "cut short"),
    "short data": (npy(BLOCK)[:-1], "cut short"),
    "false shape": (npy(BLOCK).replace(b"(2, 3, 4), }        ", b"(9999999999, 3, 4),}"), "cut short"),
    "negative shape": (npy(BLOCK).replace(b"(2, 3", b"(2,-3"), "bad size"),
    "version": (npy(BLOCK).replace(b"NUMPY\x01", b"NUMPY\x09"), "version 9"),
    "rank": (b"\x93NUMPY\1\0\xa2\0{'descr': '<i8', 'shape': (" + b"1," * 66 + b")} ", "more than 64 dimensions"),
    "objects": (npy(np.array([{}])), "pickled"),
    "records": (npy(np.zeros(1, [("a", "i4")])), "records"),
    "dates": (npy(np.zeros(1, "M8[s]")), "M8"),
    "short archive": (npz(x=BLOCK)[:-30], "cut short"),
    "changed archive": (npz(x=BLOCK).replace(BLOCK.tobytes(), (BLOCK + 1).tobytes()), "checksum"),
    "other names": (npz(a=BLOCK, b=BLOCK), "named 'x'"),
}


@pytest.mark.parametrize(("content", "words"), DAMAGED.values(), ids=DAMAGED)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(command_on, content, words):
    Path("saved").write_bytes(content)
    line = command_on(identity(np.int64)).error("run", "--input", "x=saved")
    assert "InvalidArgument: saved: " in line
    assert words in line
