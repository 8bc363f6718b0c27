"""Fails if a C++ file includes a header from a folder that its own folder may not know."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "whimbrel"
LAYERS = [PUBLIC, "base", "cpu", "model", "ops", "passes", "exec", "providers", "session", "serving"]
"""Each may include those before it."""
DOORS = ["cli", "server", "c_api", "python", "examples"]
"""Each may include the public headers alone."""
STRANGERS = {("model", "cpu")}
"""Pairs that the order would allow, but whose first knows nothing of its second."""
LAUNCHES = {("cli", "server")}
"""Doors whose first starts its second."""

INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)[">]')


def folder_of(path: Path) -> str:
    """The layer of a path that is relative to the repository's root."""
    return path.parts[1] if path.parts[0] in ("src", "include") else path.parts[0]


def may_include(folder: str, other: str) -> bool:
    if other in (folder, PUBLIC) or (folder, other) in LAUNCHES:
        return True
    if folder in DOORS or other not in LAYERS or (folder, other) in STRANGERS:
        return False
    return LAYERS.index(other) < LAYERS.index(folder)


def violations(root: Path) -> Iterator[str]:
    files = [file for top in ("include", "src", "python", "examples") for file in sorted((root / top).rglob("*"))]
    for file in files:
        if file.suffix not in (".h", ".inc", ".cpp", ".c"):
            continue
        name = file.relative_to(root)
        folder = folder_of(name)
        if folder not in LAYERS + DOORS:
            yield f"{name}: '{folder}' has no place among the layers in {Path(__file__).name}"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if not (include := INCLUDE.match(line)):
                continue
            bases = ([file.parent] if include[1] == '"' else []) + [root / "src", root / "include", root]
            header = next((base / include[2] for base in bases if (base / include[2]).is_file()), None)
            if header and not may_include(folder, other := folder_of(header.resolve().relative_to(root))):
                yield f"{name}:{number}: {folder} may not include {include[2]}, which belongs to {other}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parents[1])) or None)
