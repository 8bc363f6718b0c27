"""The kernels' tests again, on devices of other kinds. Each needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from on_vulkan import LAYERS, features, on_vulkan, validated  # noqa: F401
from small_models import BUILD, identity

HERE = Path(__file__).parent
NEWER_MESA = BUILD.parent / "vulkan-device"


def environment(variables):
    """The child chooses the settings for its own layers."""
    return {name: value for name, value in os.environ.items() if name not in LAYERS} | variables


def passes(variables, *names):
    files = [HERE / f"test_vulkan_{name}.py" for name in names]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *files], env=environment(variables), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]


def features_with(variables):
    script = "from on_vulkan import features; print(features())"
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.check_output([sys.executable, "-c", script], env=environment(variables) | paths, text=True)


def test_as_a_discrete_gpu_with_another_subgroup_size():
    if "llvmpipe" not in on_vulkan(identity(np.float32)).diagnostics()["device"]["name"]:
        pytest.skip("only Mesa's software device can change its subgroups")
    size = 8 if features()["subgroup_size"] == 4 else 4
    variables = {"WHIMBREL_TEST_DISGUISE": "discrete", "LP_NATIVE_VECTOR_WIDTH": str(32 * size)}
    assert f"'subgroup_size': {size}" in features_with(variables)
    passes(variables, "conformance", "kernels", "transformers")


def test_under_the_smallest_limits_without_extensions_and_with_sloppy_division():
    variables = {"WHIMBREL_TEST_DISGUISE": "smallest"}
    assert "True" not in features_with(variables)
    passes(variables, "conformance", "kernels", "transformers")


@pytest.mark.skipif(not (NEWER_MESA / "conda-meta").exists(), reason="a newer Mesa has not been fetched")
@pytest.mark.parametrize("disguise", ["", "discrete"])
def test_with_cooperative_matrices(disguise):
    variables = {
        "VK_ICD_FILENAMES": str(next(NEWER_MESA.glob("share/vulkan/icd.d/lvp_icd.*json"))),
        "VK_LAYER_PATH": str(NEWER_MESA / "share/vulkan/explicit_layer.d"),
        "LD_LIBRARY_PATH": str(NEWER_MESA / "lib"),
        "WHIMBREL_TEST_DISGUISE": disguise,
    }
    assert "'cooperative_matrices': True" in features_with(variables)
    passes(variables, "halves")
