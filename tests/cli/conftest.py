import json
import subprocess

import onnx
import pytest

from small_models import BUILD


class Command:
    """Runs `whimbrel` on model.onnx in the current folder."""

    def __init__(self, model):
        if model is not None:
            onnx.save(model, "model.onnx")

    def _run(self, verb, arguments):
        command = [BUILD / "bin/whimbrel", verb, "model.onnx", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    def text(self, verb, *arguments):
        result = self._run(verb, arguments)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def json(self, verb, *arguments):
        return json.loads(self.text(verb, "--json", *arguments))

    def error(self, verb, *arguments):
        """The one line of a command that must fail."""
        result = self._run(verb, arguments)
        assert (result.returncode in (1, 2), result.stdout) == (True, "")
        (line,) = result.stderr.splitlines()
        return line


@pytest.fixture
def command_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command
