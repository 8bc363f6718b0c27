"""A pin covers every byte that a model reads."""

import hashlib
import json
import re
import subprocess

import numpy as np
import pytest

import whimbrel
from model.files.test_files import FEEDS, check, save
from small_models import BUILD


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "m.onnx", location="w.bin")


def digest(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def pins_of(path):
    return {"expected_sha256": digest(path), "expected_external_sha256": {"w.bin": digest(path.parent / "w.bin")}}


def load(path, **settings):
    return whimbrel.InferenceSession(path, whimbrel.SessionOptions(**settings))


def command(*arguments):
    return subprocess.run([BUILD / "bin/whimbrel", *arguments], capture_output=True, text=True)


def test_a_session_gives_the_pins_that_load_it_again(path):
    assert load(path).digests() == pins_of(path)
    check(load(path, **pins_of(path)))


@pytest.mark.parametrize("missing", ["expected_sha256", "expected_external_sha256"])
def test_a_pin_on_a_part_is_refused_with_what_to_add(path, missing):
    pins = pins_of(path)
    line = f"{missing}={json.dumps(pins.pop(missing))}"
    with pytest.raises(whimbrel.IntegrityError, match=re.escape(line)):
        load(path, **pins)


def test_pins_must_be_those_of_the_files(path):
    right, wrong = digest(path.parent / "w.bin"), digest(path)
    for pins in ({"w.bin": wrong}, {"other.bin": right}, {"w.bin": right, "other.bin": right}):
        with pytest.raises(whimbrel.IntegrityError, match=r"\.bin"):
            load(path, expected_sha256=digest(path), expected_external_sha256=pins)


def test_strict_limits_refuse_data_without_a_pin(path):
    with pytest.raises(whimbrel.LimitExceeded, match=r"w\.bin.*no pin"):
        load(path, limits=whimbrel.Limits.strict())
    check(load(path, limits=whimbrel.Limits.strict(), **pins_of(path)))


def test_the_command_prints_the_pins_that_it_takes(path):
    np.save(path.parent / "x.npy", FEEDS["x"])
    pin = f"w.bin={digest(path.parent / 'w.bin')}"
    assert pin in command("inspect", path).stdout
    assert (
        f"--external-sha256 {pin}"
        in command("run", path, "--input", path.parent / "x.npy", "--sha256", digest(path)).stderr
    )
    assert (
        command(
            "run", path, "--input", path.parent / "x.npy", "--sha256", digest(path), "--external-sha256", pin
        ).returncode
        == 0
    )
