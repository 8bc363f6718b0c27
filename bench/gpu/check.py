"""Tests and races the GPU providers on this machine's best device, and prints a report. It needs no network."""

import json
import platform
import subprocess
import sys
import time
from pathlib import Path

import whimbrel
from bench.gpu.race import race

ROOT = Path(__file__).resolve().parents[2]
MOST_TEST_SECONDS = 360


def describe_device() -> None:
    with whimbrel.InferenceSession(ROOT / "examples/demo/digits.onnx", providers=["vulkan"]) as session:
        device = session.diagnostics()["device"]
    facts = {name: device[name] for name in ("name", "software", "timestamps", "features")}
    print(f"```json\n{json.dumps(facts, indent=1)}\n```\n\nProviders: {', '.join(whimbrel.get_available_providers())}")
    layers = Path("/usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json")
    print(f"\nThe validation layers are {'on in the tests' if layers.exists() else 'not installed'}.")


def run_tests() -> bool:
    """But for those that need the command, or another driver."""
    command = [sys.executable, "-m", "pytest", "tests/providers", "--tb=line", "-rfE", "-p", "no:cacheprovider"]
    command += [
        "-k",
        "not test_the_command and not test_the_server and not test_vulkan_devices",
        "-o",
        "addopts=--import-mode=importlib",
        "-q",
    ]
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=MOST_TEST_SECONDS)
    except subprocess.TimeoutExpired as late:
        print(f"They were stopped after {MOST_TEST_SECONDS} s.\n\n```\n{(late.stdout or b'').decode()[-2000:]}\n```")
        return False
    lines = [line[:300] for line in (done.stdout + done.stderr).splitlines() if not line.endswith("%]")]
    print("```", *lines[-60:], "```", sep="\n")
    return done.returncode == 0


def main() -> int:
    start = time.monotonic()
    print(f"# GPU check\n\n{whimbrel.get_build_info()}, on {platform.platform()}\n")
    if (commit := ROOT / "commit").exists():
        print(f"The kit was made from commit {commit.read_text()}")
    try:
        describe_device()
    except whimbrel.ProviderUnavailable as cause:
        print(f"FAILED: {cause}")
        return 1
    print("\n## Races")
    is_right = race(0, 1)
    print("\n## Tests\n")
    is_right &= run_tests()
    print(f"\n{'PASSED' if is_right else 'FAILED'}, in {time.monotonic() - start:.0f} s")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
