"""Sessions on Vulkan for tests, under the validation layers where those are installed."""

import ctypes
import functools
import json
import os
from pathlib import Path

import numpy as np
import pytest

import whimbrel
from graphs import assert_close, run
from small_models import BUILD, identity

VULKAN = "VulkanExecutionProvider"
CPU = "CPUExecutionProvider"
SHIM = BUILD / "tests/providers/shims/libvulkan_shim.so"
MANIFEST = Path(
    os.environ.get("VK_LAYER_PATH", "/usr/share/vulkan/explicit_layer.d"), "VkLayer_khronos_validation.json"
)
HAS_LAYERS = MANIFEST.exists()
LAYERS = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
# Newer layers warn of the older way to ask for synchronisation checks.
if HAS_LAYERS and json.loads(MANIFEST.read_text())["layer"]["api_version"].startswith(("1.2.", "1.3.")):
    LAYERS["VK_LAYER_ENABLES"] = "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"
else:
    LAYERS["VK_LAYER_VALIDATE_SYNC"] = "1"


@functools.cache
def has_vulkan():
    """A software device counts, although it is not listed."""
    try:
        return bool(on_vulkan(identity(np.float32)))
    except whimbrel.ProviderUnavailable:
        return False


@pytest.fixture(autouse=True)
def validated(capfd, monkeypatch):
    """Skips the test without a device, and fails it for any message of the layers."""
    if not has_vulkan():
        assert not os.environ.get("WHIMBREL_REQUIRE_VULKAN"), "there is no Vulkan device"
        pytest.skip("there is no Vulkan device")
    for name, value in LAYERS.items() if HAS_LAYERS else ():
        monkeypatch.setenv(name, value)
    yield
    assert "Validation" not in (printed := "".join(capfd.readouterr())), printed


class Shim:
    """The controls of vulkan_shim.h, for sessions that are opened with `library=SHIM`."""

    def __init__(self):
        self._library = ctypes.CDLL(str(SHIM))
        self._library.shim_count.restype = ctypes.c_long

    def __getattr__(self, name):
        function = getattr(self._library, f"shim_{name}")
        return lambda *given: function(*(x.encode() if isinstance(x, str) else ctypes.c_long(x) for x in given))


INTEGRATED, DISCRETE = 1, 2
DISGUISES = {
    "discrete": {"type": DISCRETE},
    "smallest": {
        "type": INTEGRATED,
        "invocations": 128,
        "shared_bytes": 16384,
        "groups": 65535,
        "range": 1 << 27,
        "alignment": 256,
        "bindings": 8,
        "extensions": 0,
        "subgroup_operations": 1,
        "sloppy": 1,
    },
}
"""What the device can be made to look like. The second is the least that Vulkan allows, with eight bindings."""

if disguise := os.environ.get("WHIMBREL_TEST_DISGUISE"):
    os.environ["WHIMBREL_VULKAN_LIBRARY"] = str(SHIM)
    for limit in DISGUISES[disguise].items():
        Shim().limit(*limit)


def on_vulkan(proto, optimize=True, options=None, **settings):
    options = options or whimbrel.SessionOptions()
    if not optimize:
        options.graph_optimization_level = whimbrel.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = proto if isinstance(proto, (bytes, Path)) else proto.SerializeToString()
    return whimbrel.InferenceSession(source, options, providers=[(VULKAN, settings)])


_keeper = []


def keep_context(session):
    """The next session then finds the device open, and the pipelines made."""
    _keeper[:] = [session]


def last_run(session, *names):
    counts = session.diagnostics()["device"]["last_run"]
    return tuple(counts[name] for name in names) if len(names) > 1 else counts[names[0]]


def features():
    return on_vulkan(identity(np.float32)).diagnostics()["device"]["features"]


def run_watched(session, feeds, names=None):
    options = whimbrel.RunOptions(events=[])
    return session.run(names, feeds, options), options.events


def assert_matches_cpu(proto, feeds, tolerance=1e-5, optimize=True, options=None):
    """Every node must run on the device. Integers must be equal. Gives the operators that ran."""
    session = on_vulkan(proto, optimize, options)
    keep_context(session)
    actual, events = run_watched(session, feeds)
    assert [event.op_type for event in events if event.provider != VULKAN] == []
    per_row = options is not None and options.per_row_quantization
    assert_close(actual, run(proto, feeds, optimize, per_row_quantization=per_row), tolerance)
    return [event.op_type for event in events]
