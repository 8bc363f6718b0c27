"""Fails if a file includes or imports what its folder may not know, or if files depend on each other in a circle."""

import ast
import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "whimbrel"
LAYERS = {
    "support": [""],
    "base": ["", "platform", "memory", "threads"],
    "cpu": [
        *("simd", "move", "convert", "activation", "elementwise", "reduce", "chain", "gemm", "conv", "plain"),
        *("int8", "blocks", "gguf", "attention", "recurrent", "resize", "fft", "ml", "random"),
    ],
    "model": ["files", "graph", "onnx"],
    "ops": [
        *("", "tensor", "math", "linear", "control", "recurrent", "transformer", "quant", "nn", "vision", "signal"),
        *("random", "ml", "text", "contrib"),
    ],
    "passes": ["analysis", "match", "simplify", "fuse", "quant", "batching", "rows", ""],
    "exec": [""],
    "providers": ["", "cpu", "cuda", "vulkan/shaders", "vulkan/device", "vulkan/kernels", "vulkan", "registry"],
    "session": ["loading", "running", ""],
    "tools": [""],
    "serving": [""],
}
"""The engine's layers, each with its folders; "" is the layer's own. A file may include those that come before it."""
DOORS = {
    "server": ["runtime", "config", "protocol", "models", "service", "http", "grpc", ""],
    "cli": [""],
    "text": ["", "tokenizer", "pipeline"],
    "c_api": ["", "text"],
    "onnxruntime_api": ["objects", "entries", "", "preload"],
    "python": [""],
    "examples": [""],
}
"""The ways in for users. Of the engine, they may include only the public headers and `support`."""
STRANGERS = {("model", "cpu")}
"""Pairs that the order would allow, but whose first knows nothing of its second."""
LAUNCHES = {("cli", "server")}
"""Doors whose first starts its second."""
TEST_HELPERS = {"ops/table", "providers/shims", "server/clients", "onnxruntime_api/conformance"}
"""The folders below a layer's tests that mirror no folder of its source."""

INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)[">]')

Room = tuple[str, str]
"""A layer, and a folder of it."""
Dependencies = dict[str, set[str]]


def room_of(path: Path) -> Room | None:
    """Of a path that is relative to the repository's root. A folder that is not listed belongs to the one above it."""
    layer, *inner = path.parent.parts[1:] if path.parts[0] in ("src", "include") else path.parts[:1]
    folders = (LAYERS | DOORS | {PUBLIC: [""]}).get(layer, [])
    candidates = ["/".join(inner[:depth]) for depth in range(len(inner), 0, -1)] or [""]
    return next(((layer, folder) for folder in candidates if folder in folders), None)


def may_include(room: Room, other: Room) -> bool:
    layer, other_layer = room[0], other[0]
    if other_layer == PUBLIC or (layer, other_layer) in LAUNCHES:
        return True
    if layer == other_layer:
        folders = (LAYERS | DOORS)[layer]
        return folders.index(other[1]) <= folders.index(room[1])
    if layer in DOORS:
        return other_layer == "support"
    if layer == PUBLIC or other_layer in DOORS or (layer, other_layer) in STRANGERS:
        return False
    return list(LAYERS).index(other_layer) < list(LAYERS).index(layer)


def unit_of(path: Path) -> str:
    """A header and the sources of its name are one unit.

    Not among the kernels, where a driver's header declares the types that the inner loops which it calls take.
    """
    return str(path) if path.is_relative_to("src/cpu") else str(path).split(".")[0]


def circles(dependencies: Dependencies) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter({name: needs - {name} for name, needs in dependencies.items()}).prepare()
    except graphlib.CycleError as error:
        yield "a circle: " + " -> ".join(reversed(error.args[1]))


def cpp_violations(root: Path) -> Iterator[str]:
    units: Dependencies = defaultdict(set)
    files = [file for top in ("include", "src", "python", "examples") for file in sorted((root / top).rglob("*"))]
    for file in files:
        if file.suffix not in (".h", ".inc", ".cpp", ".c"):
            continue
        name = file.relative_to(root)
        if (room := room_of(name)) is None:
            yield f"{name}: '{name.parent}' has no place among the layers in {Path(__file__).name}"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if not (include := INCLUDE.match(line)):
                continue
            bases = ([file.parent] if include[1] == '"' else []) + [root / "src", root / "include", root]
            if not (found := next((base / include[2] for base in bases if (base / include[2]).is_file()), None)):
                continue
            header = found.resolve().relative_to(root)
            units[unit_of(name)].add(unit_of(header))
            if (other := room_of(header)) and not may_include(room, other):
                own, its = ("/".join(filter(None, parts)) for parts in (room, other))
                yield f"{name}:{number}: {own} may not include {include[2]}, which belongs to {its}"
    yield from circles(units)


def python_violations(root: Path) -> Iterator[str]:
    """Imports inside functions, and those for type checking, count too."""
    files = {
        ".".join(file.relative_to(root / "python").with_suffix("").parts): file
        for file in (root / "python" / PUBLIC).rglob("*.py")
    }
    modules: Dependencies = defaultdict(set)
    for module, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                modules[module] |= {str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                modules[module] |= {alias.name for alias in node.names}
    yield from circles({module: needs & files.keys() for module, needs in modules.items()})


def test_violations(root: Path) -> Iterator[str]:
    for folder in sorted(file.parent.relative_to(root / "tests") for file in (root / "tests").glob("*/*/**/*.*")):
        is_mirrored = folder.parts[0] in (LAYERS | DOORS) and (root / "src" / folder.parts[0]).is_dir()
        is_exempt = str(folder) in TEST_HELPERS or folder.name == "__pycache__"
        if is_mirrored and not is_exempt and not (root / "src" / folder).is_dir():
            yield f"tests/{folder} mirrors no folder of src/"


def violations(root: Path) -> list[str]:
    return list(dict.fromkeys([*cpp_violations(root), *python_violations(root), *test_violations(root)]))


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parents[1])) or None)
